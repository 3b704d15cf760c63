"""Options of the test suite, and fixtures for a GPU, real or emulated."""

import os

import pytest

from tests.cuda.cards import EmulatedCard, RealCard, has_real_gpu
from tests.emulator import require_emulator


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
        metafunc.parametrize("case_seed", range(metafunc.config.getoption("seeds")))


@pytest.fixture(scope="session")
def on_hardware(pytestconfig):
    return not pytestconfig.getoption("emulate") and has_real_gpu()


@pytest.fixture
def gpu(on_hardware):
    """The GPU that device="cuda" gets: a real one if there is one."""
    if not on_hardware:
        require_emulator()
    with (RealCard if on_hardware else EmulatedCard)().installed() as card:
        yield card


@pytest.fixture
def needs_hardware(on_hardware):
    if not on_hardware:
        pytest.skip("needs a real GPU")


@pytest.fixture
def needs_emulator(on_hardware):
    if on_hardware:
        pytest.skip("runs in the emulator: pass --emulate")
    require_emulator()
