"""Options of the test suite, and fixtures for a GPU, real or emulated."""

import os

import pytest

from tests.cuda.real_card import RealCard, has_real_gpu
from tests.emulator.specialisations import faults_of, sources_of
from tests.emulator.toolchain import require_emulator


def pytest_addoption(parser):
    parser.addoption(
        "--emulate", action="store_true", help="use the emulator even if there is a GPU"
    )
    parser.addoption(
        "--seeds", type=int, default=40, help="how many random estimators to compare"
    )


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers inherit this. Between them they fill the cores already.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_generate_tests(metafunc):
    if "case_seed" in metafunc.fixturenames:
        # On a GPU, most new mixes of options have kernels to compile.
        seeds = metafunc.config.getoption("seeds")
        seeds //= 5 if "gpu" in metafunc.fixturenames else 1
        metafunc.parametrize("case_seed", range(seeds))


@pytest.fixture(scope="session")
def on_hardware(pytestconfig):
    return not pytestconfig.getoption("emulate") and has_real_gpu()


@pytest.fixture(scope="session")
def every_launch():
    """After the last test, compile each kernel that was emulated for real GPUs."""
    launches = {}
    yield launches
    faults = faults_of(sources_of(launches)) if launches else []
    assert not faults, "NVRTC, on the kernels that all the tests launched"


@pytest.fixture
def gpu(on_hardware, every_launch):
    """The GPU that device="cuda" gets: a real one if there is one."""
    if on_hardware:
        with RealCard().installed() as card:
            yield card
        return
    require_emulator()
    from tests.emulator.card import EmulatedCard  # It needs array-api-strict.

    with EmulatedCard().installed() as card:
        yield card
    every_launch.update(card.runtime.launched)


@pytest.fixture
def needs_hardware(on_hardware):
    if not on_hardware:
        pytest.skip("needs a real GPU")


@pytest.fixture
def needs_emulator(on_hardware):
    if on_hardware:
        pytest.skip("runs in the emulator: pass --emulate")
    require_emulator()
