"""Options of the test suite, and fixtures for a GPU: real, stand-in or emulated."""

import functools
import os
import re

import pytest

from tests import standin
from tests.cuda.real_card import RealCard, StandInCard, has_real_gpu
from tests.emulator.specialisations import faults_of, sources_of
from tests.emulator.toolchain import require_emulator
from tests.standin.forwarding import forward

# Of the tests that have `gpu`, those that run on the stand-in without --standin=all.
# Each new mix of options and dtypes has kernels to compile, so these keep to a few.
STANDIN_SAMPLE = re.compile(
    r"test_memory\.py|test_one_model\[standin-(forest-gini|newton-(binary|stopping))\]"
    r"|test_several_blocks_to_a_node|test_a_warm_start_may_change_device"
)


def pytest_addoption(parser):
    parser.addoption(
        "--emulate", action="store_true", help="behave as if there were no GPU"
    )
    parser.addoption(
        "--standin",
        choices=("all", "sample", "none"),
        default="sample",
        help="which GPU tests to run on the stand-in CUDA driver",
    )
    parser.addoption(
        "--seeds", type=int, default=40, help="how many random estimators to compare"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "standin: runs there, with --standin=all")
    if config.getoption("numprocesses", None):
        # The workers inherit this. Between them they fill the cores already.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@functools.cache
def _on_hardware(config):
    return not (config.getoption("emulate") or standin.is_active()) and has_real_gpu()


def _cards(config, fixtures):
    """Name what `gpu` is, in turn, for a test with these fixtures."""
    if "needs_emulator" in fixtures:
        return ["emulator"]
    if "needs_standin" in fixtures:
        return ["standin"]
    if _on_hardware(config):
        return ["hardware"]
    if standin.is_active() or "cupy" in fixtures:
        return ["standin"]
    return ["emulator", "standin"]


def pytest_generate_tests(metafunc):
    fixtures = metafunc.fixturenames
    if "gpu" in fixtures:
        metafunc.parametrize("gpu", _cards(metafunc.config, fixtures), indirect=True)
    if "case_seed" in fixtures:
        # On a GPU, most new mixes of options have kernels to compile.
        seeds = metafunc.config.getoption("seeds") // (5 if "gpu" in fixtures else 1)
        metafunc.parametrize("case_seed", range(seeds))


def _is_only_for_standin(item):
    fixtures = item.fixturenames
    uses_cupy = "cupy" in fixtures and not _on_hardware(item.config)
    return uses_cupy or "needs_standin" in fixtures


def _is_for_standin(item):
    has_card = "gpu" in item.fixturenames and item.callspec.params["gpu"] == "standin"
    return has_card or item.get_closest_marker("standin") or _is_only_for_standin(item)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if standin.is_active():
        return
    choice = config.getoption("standin")

    def is_kept(item):
        if choice == "all" or not _is_for_standin(item):
            return True
        is_sampled = _is_only_for_standin(item) or STANDIN_SAMPLE.search(item.nodeid)
        return choice == "sample" and is_sampled

    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)
    forward(config, items, _is_for_standin, [f"--seeds={config.getoption('seeds')}"])


@pytest.fixture(scope="session")
def every_launch():
    """After the last test, compile each kernel that was emulated for real GPUs."""
    launches = {}
    yield launches
    faults = faults_of(sources_of(launches)) if launches else []
    assert not faults, "NVRTC, on the kernels that all the tests launched"


@pytest.fixture
def gpu(request, every_launch):
    """The GPU that device="cuda" gets: a real one if there is one."""
    # A test that asks for this as it runs has no parameter for it.
    name = getattr(request, "param", None) or _cards(request.config, ())[0]
    if name != "emulator":
        kind = RealCard if name == "hardware" else StandInCard
        with kind().installed() as card:
            yield card
        return
    require_emulator()
    from tests.emulator.card import EmulatedCard  # It needs array-api-strict.

    with EmulatedCard().installed() as card:
        yield card
    every_launch.update(card.runtime.launched)


@pytest.fixture
def cupy():
    """The real CuPy: on a GPU if there is one, and else on the stand-in's two."""
    import cupy

    return cupy


@pytest.fixture
def needs_standin():
    """The test is sent to a process that has the stand-in, even if there is a GPU."""
    assert standin.is_active()


@pytest.fixture
def needs_hardware(pytestconfig):
    if not _on_hardware(pytestconfig):
        pytest.skip("needs a real GPU")


@pytest.fixture
def needs_emulator(pytestconfig):
    if standin.is_active():
        pytest.skip("runs in the emulator, and not on the stand-in")
    if _on_hardware(pytestconfig):
        pytest.skip("runs in the emulator: pass --emulate")
    require_emulator()
