"""The emulator counts and checks host code, and NVRTC's findings are reported."""

# ruff: noqa: E402

import shutil

import numpy as np
import pytest

from tests.emulator.toolchain import KernelError, require_emulator, transpile

require_emulator()

import array_api_compat
import array_api_strict as xp
from cupyx import jit

from gpuforest.arrays import to_host
from gpuforest.kernels.cuda.compiler import Source
from tests.cuda.planting import copy, empty
from tests.emulator.nvrtc import ARCHITECTURES, compile_for_gpu
from tests.emulator.runtime import EmulatedRuntime
from tests.emulator.specialisations import faults_of

pytestmark = pytest.mark.usefixtures("needs_emulator")


@pytest.fixture
def runtime():
    runtime = EmulatedRuntime()
    with runtime.activate():
        yield runtime


def test_accidental_transfers_raise(runtime):
    array = runtime.upload(np.ones(4))
    with pytest.raises(RuntimeError, match="device"):
        np.asarray(array)
    with pytest.raises(ValueError, match="different devices"):
        array + xp.ones(4)


def test_transfers_copy_and_views_do_not(runtime):
    host = np.arange(4)
    array = xp.asarray(host, device=runtime.device)
    before = to_host(array)
    runtime.reinterpret(array, xp.uint64)[:] = 9
    assert list(before) == list(host) == [0, 1, 2, 3]
    assert list(runtime.download(runtime.asarray(array[::2]))) == [9, 9]


def test_launches_and_bytes_are_counted(runtime):
    counters = runtime.counters
    array = runtime.upload(np.arange(100))
    counters.reset()
    library = array_api_compat.array_namespace(array)
    target = library.empty_like(array)
    library.reshape(array[:50], (5, 10))[0, 0]
    library.astype(array, xp.int64, copy=False)
    library.zeros(1000) + 1  # On the host.
    assert (counters.launches, counters.allocated_bytes) == (0, 800)
    runtime.launch(copy, 1, 128, [array, target])
    target += library.cumulative_sum(array)
    target[:] = 2 * array
    assert counters.kernels == {"copy": 1}
    assert (counters.launches, counters.host_reads) == (5, 0)
    assert (counters.allocated_bytes, counters.peak_bytes) == (2400, 2400)
    assert runtime.free_bytes() == (1 << 30) - 1600
    assert (copy, (("int64", 1), ("int64", 1)), 128) in runtime.launched


def test_host_reads_are_counted(runtime):
    array = runtime.upload(np.arange(4))
    for read in [
        lambda: float(array[0]),
        lambda: int(array[0]),
        lambda: bool(array[0] > 0),
        lambda: range(array[1]),
        lambda: array[: array[1]],
        lambda: to_host(array),
        lambda: runtime.download(array),
        lambda: array.to_device(xp.Device("CPU_DEVICE")),
        lambda: xp.nonzero(array),
        lambda: xp.unique_counts(array),
        lambda: array[array > 1],
        lambda: xp.repeat(array, array),
        lambda: xp.clip(array, 1, 2),
    ]:
        runtime.counters.reset()
        read()
        assert runtime.counters.host_reads == 1


def test_hooks_nest_and_are_removed():
    runtime, originals = EmulatedRuntime(), (xp.empty, type(xp.ones(1)).__add__)
    array = runtime.upload(np.ones(1))
    with runtime.watching():
        with runtime.activate():
            array + array
        array + array
    array + array
    assert runtime.counters.launches == 2
    assert (xp.empty, type(array).__add__) == originals


def test_running_out_of_memory(runtime):
    runtime.counters.capacity = 1000
    kept = empty(runtime, 100)
    with pytest.raises(KernelError, match="800 bytes wanted, 200 free"):
        kept = xp.zeros_like(kept)


def lean(index, counts):
    local = jit.shared_memory(np.uint32, 8)
    jit.atomic_add(local, index, counts[0])
    jit.syncthreads()
    counts[1] = local[0]


def wasteful(index, values, sums):
    local = jit.shared_memory(np.uint64, 8)
    jit.atomic_add(local, index, sums[0])
    jit.syncthreads()
    sums[1] = local[0]
    values[0] = values[1] * values[2] + values[3]


@pytest.fixture(scope="module")
def sources():
    return [
        transpile(lean, (("int64", 0), ("uint32", 1)), 1024),
        transpile(wasteful, (("int64", 0), ("float64", 1), ("uint64", 1)), 32),
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_kernel_gets_its_own_figures(sources, architecture):
    good, bad = compile_for_gpu(sources, architecture)
    assert f".target {architecture}" in good.ptx
    assert 0 < good.registers <= 64
    assert (good.static_shared_bytes, bad.static_shared_bytes) == (32, 64)


def test_what_the_compiler_made_badly_is_reported(sources):
    good, bad = sources
    fusing = tuple(option for option in bad.options if "fmad" not in option)
    loads = "".join(f"double x{n} = values[{n}];" for n in range(64))
    stores = "".join(f"values[{n}] = x{63 - n};" for n in range(64))
    code = (
        'extern "C" __global__ __launch_bounds__(1024) void crowded('
        f"volatile double* values) {{ {loads} {stores} }}"
    )
    planted = [bad._replace(options=fusing), Source("crowded", code, fusing)]
    faults = "; ".join(faults_of([good, *planted]))
    assert "lean" not in faults
    assert "crowded spills" in faults
    assert "wasteful has a compare-and-swap loop on sm_90" in faults
    assert "wasteful has a fused multiply-add on sm_75" in faults
    assert "fuse" not in "; ".join(faults_of([bad]))


def test_missing_compiler_skips_for_a_user_and_fails_in_ci(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match=r"needs g\+\+"):
        require_emulator()
    monkeypatch.setenv("CI", "1")
    with pytest.raises(pytest.fail.Exception, match=r"needs g\+\+"):
        require_emulator()
