"""The emulator gives right answers for right kernels, and catches planted bugs."""

# ruff: noqa: E402

import numpy as np
import pytest

from tests.emulator.toolchain import KernelError, require_emulator

require_emulator()

import array_api_strict as xp
import cupy
from cupyx import jit

from gpuforest.arrays import to_host
from gpuforest.formulas.primitives import binary_exponent, nearest, power_of_two, where
from gpuforest.kernels.cuda.rewriting import over_items
from tests.cuda.planting import copy, empty, run, zeros
from tests.emulator.runtime import EmulatedRuntime

pytestmark = pytest.mark.usefixtures("needs_emulator")
ALL_LANES = 0xFFFFFFFF


@pytest.fixture(params=range(3))
def runtime(request):
    """A fault must show in whichever order threads run."""
    runtime = EmulatedRuntime(seed=request.param)
    with runtime.activate():
        yield runtime


def reverse_twice(skipped, values):
    tile = jit.shared_memory(np.int64, 64)
    thread = np.int64(jit.threadIdx.x)
    value = values[jit.blockIdx.x, thread]
    tile[thread] = 0
    jit.syncthreads()
    for step in range(2):
        tile[thread] = value
        if skipped == 3:
            jit.syncwarp()
        elif skipped != 1:
            jit.syncthreads()
        value = tile[63 - thread] + step
        if skipped != 2:
            jit.syncthreads()
    values[jit.blockIdx.x, thread] = value


def test_barriers_order_shared_memory(runtime):
    values = np.arange(192).reshape(3, 64)
    assert (run(runtime, reverse_twice, 3, 64, 0, values) == values + 1).all()


@pytest.mark.parametrize("skipped", [1, 2, 3], ids=["write", "read", "only syncwarp"])
def test_missing_barrier(runtime, skipped):
    with pytest.raises(KernelError, match=r"reverse_twice: .*missing barrier.* tile"):
        run(runtime, reverse_twice, 1, 64, skipped, zeros((1, 64)))


def swap_neighbours(synchronise, values):
    thread = jit.threadIdx.x
    value = values[thread ^ 1]
    if synchronise:
        jit.syncwarp()
    else:
        value = jit.shfl_sync(ALL_LANES, value, thread)
    values[thread] = value


def test_syncwarp_orders_a_warp_and_a_shuffle_does_not(runtime):
    values = np.arange(64)
    assert (run(runtime, swap_neighbours, 1, 64, True, values) == values ^ 1).all()
    with pytest.raises(KernelError, match="missing barrier"):
        run(runtime, swap_neighbours, 1, 64, False, values)


def barrier():
    jit.syncthreads()


def diverge(site, limit, output):
    thread = np.int64(jit.threadIdx.x)
    if site == 0 and thread < limit:
        jit.syncthreads()
    if site == 1:
        if thread < limit:
            barrier()
        else:
            barrier()
    if site == 2 and thread < limit:
        thread = jit.shfl_xor_sync(ALL_LANES, thread, 1)
    if site == 3:
        if thread >= limit:
            return
        jit.syncthreads()
    output[thread] = 1


@pytest.mark.parametrize(
    ("site", "limit", "kind"),
    [(site, limit, "barrier") for site in (0, 1) for limit in (5, 32)]
    + [(2, 40, "shuffle"), (3, 40, "barrier")],
)
def test_divergence(runtime, site, limit, kind):
    with pytest.raises(KernelError, match=f"diverge: divergent {kind}"):
        run(runtime, diverge, 2, 64, site, limit, zeros(64))
    assert run(runtime, diverge, 1, 64, site, 64, zeros(64)).all()


def test_whole_warps_may_return_or_skip_a_shuffle(runtime):
    assert run(runtime, diverge, 1, 96, 3, 32, zeros(96)).sum() == 32
    assert run(runtime, diverge, 1, 96, 2, 32, zeros(96)).all()


def pick(first, second, third, cube, output):
    output[0] = cube[first, second, third] + cube[first][second][third] + cube.shape[2]


@pytest.mark.parametrize(
    ("index", "axis"), [((2, 0, 0), 0), ((0, 3, 0), 1), ((0, 0, 4), 2), ((1, 1, -1), 2)]
)
def test_out_of_bounds_on_each_axis(runtime, index, axis):
    cube = runtime.upload(np.arange(48).reshape(4, 3, 4))[1:3, ...]
    with pytest.raises(KernelError, match=f"pick: out-of-bounds .*axis {axis} of cube"):
        run(runtime, pick, 1, 1, *index, cube, zeros(1))
    assert run(runtime, pick, 1, 1, 1, 2, 3, cube, zeros(1)) == 35 + 35 + 4


def test_empty_arrays(runtime):
    assert run(runtime, copy, 1, 32, zeros(0), zeros(0)).size == 0
    with pytest.raises(KernelError, match="out-of-bounds"):
        run(runtime, copy, 1, 32, zeros(0), zeros(1))


def halves(words, index):
    return words[2 * index], words[2 * index + 1], index


def poke_shared(static_index, written, read, output):
    small = jit.shared_memory(np.uint8, 16)
    longs = jit.shared_memory(np.int64, None)
    words = jit.shared_memory(np.uint32, None)
    small[static_index] = np.uint8(1)
    (longs + 1)[written - 1] = (7 << 32) + 5
    low, high, _ = halves(words, read)
    output[0], output[1] = low, high


def test_dynamic_shared_arrays_overlap_up_to_the_limit():
    runtime = EmulatedRuntime(shared_bytes=227 << 10)
    size = runtime.shared_bytes - 16
    arguments = 15, size // 8 - 1, size // 8 - 1, zeros(2)
    assert list(run(runtime, poke_shared, 1, 1, *arguments, shared_bytes=size)) == [
        5,
        7,
    ]
    with pytest.raises(KernelError, match=r"illegal launch: 16 static .* too many"):
        run(runtime, poke_shared, 1, 1, *arguments, shared_bytes=size + 1)


@pytest.mark.parametrize(
    ("indices", "fault"),
    [
        ((16, 0, 0), "out-of-bounds .* shared small"),
        ((0, 8, 0), "out-of-bounds .* shared longs"),
        ((0, 0, -1), "out-of-bounds .* shared words"),
        ((0, 0, 1), "read of unwritten memory.* shared words"),
    ],
)
def test_faults_in_shared_memory(runtime, indices, fault):
    run(runtime, poke_shared, 1, 1, 0, 1, 1, zeros(2), shared_bytes=64)
    with pytest.raises(KernelError, match=f"poke_shared: {fault}"):
        run(runtime, poke_shared, 1, 1, *indices, zeros(2), shared_bytes=64)


def histogram(plain, bins, counts):
    local = jit.shared_memory(np.uint32, 8)
    thread = jit.threadIdx.x
    if thread < 8:
        local[thread] = np.uint32(0)
    jit.syncthreads()
    for row in range(jit.grid(1), bins.size, jit.gridsize(1)):
        if plain == 1:
            local[bins[row]] += np.uint32(1)
        else:
            jit.atomic_add(local, bins[row], 1)
    if plain != 3:
        jit.syncthreads()
    if thread < 8:
        if plain == 2:
            counts[thread] += local[thread]
        else:
            jit.atomic_add(counts, thread, local[thread])


BINS = np.random.default_rng(0).integers(0, 8, 5000, np.uint8)


def test_atomics_do_not_race(runtime):
    counts = run(runtime, histogram, 3, 1024, 0, BINS, zeros(8, np.uint64))
    assert (counts == np.bincount(BINS)).all()


@pytest.mark.parametrize(
    ("plain", "place"),
    [(1, "within a block"), (2, "between blocks"), (3, "within a block")],
)
def test_update_that_should_be_atomic(runtime, plain, place):
    with pytest.raises(KernelError, match=f"histogram: data race {place}.* atomic"):
        run(runtime, histogram, 3, 1024, plain, BINS, zeros(8, np.uint64))


def test_race_through_overlapping_arguments(runtime):
    values = runtime.upload(np.arange(65))
    assert list(run(runtime, copy, 2, 32, values[:2], values[2:4])) == [0, 1]
    with pytest.raises(KernelError, match="data race"):
        run(runtime, copy, 2, 32, values[1:], values[:64])


def read_then_write(reader, writer, values):
    """Everyone reads; then one warp reads again, and one thread writes."""
    value = values[0]
    jit.syncthreads()
    if jit.threadIdx.x == reader or jit.threadIdx.x < 32:
        value = values[0]
    jit.syncwarp()
    if jit.grid(1) == writer:
        values[0] = value + 1


def test_one_unordered_reader_among_many_is_remembered(runtime):
    assert run(runtime, read_then_write, 1, 96, 0, 3, zeros(1)) == 1
    for blocks, reader in (1, 40), (2, 0):
        with pytest.raises(KernelError, match="data race"):
            run(runtime, read_then_write, blocks, 96, reader, 3, zeros(1))


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_unwritten_global_memory(runtime, dtype):
    target = zeros(8, dtype)
    source = xp.empty_like(runtime.upload(target))
    source[:3] = 0xAB  # The poison's own value is as good as any.
    runtime.launch(copy, 1, 32, [source[:3], source[3:6]])
    with pytest.raises(KernelError, match=r"copy: read of unwritten memory: item [67]"):
        run(runtime, copy, 1, 32, source, target)
    for read in xp.max, to_host, runtime.download, lambda array: array[7]:
        with pytest.raises(KernelError, match="read of unwritten memory"):
            read(source)
    assert int(xp.max(xp.take(source, runtime.upload(np.arange(6))))) == 0xAB
    source[6:] = source[:2]
    assert (run(runtime, copy, 1, 32, source, target) == 0xAB).all()


def test_atomic_update_of_unwritten_memory(runtime):
    with pytest.raises(KernelError, match=r"unwritten memory: .* of counts"):
        run(runtime, histogram, 1, 1024, 0, BINS, empty(runtime, 8, xp.uint64))


def test_illegal_launches(runtime):
    array = runtime.upload(zeros(8))
    for blocks, threads, shared, source, reason in [
        (0, 32, 0, array, "0 blocks"),
        (1, 1025, 0, array, "1025 threads"),
        (1, 32, (48 << 10) + 1, array, "49153 bytes of shared"),
        (1, 32, 0, array[::2], "source is not contiguous"),
        (1, 32, 0, zeros(8), "source is a host array"),
        (1, 32, 0, xp.zeros(8), "source is a host array"),
        (1, 32, 0, array[0], "source has 0 dimensions"),
        (1, 32, 0, np.float64(1), "source is of the unsupported type"),
        (1, 32, 0, None, "source is of the unsupported type"),
        (1, 32, 0, 2**63, "source does not fit"),
    ]:
        with pytest.raises(KernelError, match=f"copy: illegal launch: {reason}"):
            runtime.launch(copy, blocks, threads, [source, array], shared)
    assert not runtime.counters.kernels


def shuffles(values, output):
    thread = jit.threadIdx.x
    output[0, thread] = jit.shfl_sync(ALL_LANES, values[thread], 7)
    output[1, thread] = jit.shfl_up_sync(ALL_LANES, values[thread], 3)
    output[2, thread] = jit.shfl_down_sync(ALL_LANES, values[thread], 3)
    output[3, thread] = jit.shfl_xor_sync(ALL_LANES, values[thread], 5)
    output[4, thread] = jit.shfl_sync(ALL_LANES, values[thread], 9, width=8)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float64"])
def test_shuffles(runtime, dtype):
    values = np.random.default_rng(0).integers(2**62, size=64).astype(dtype)
    thread = np.arange(64)
    lane = thread % 32
    up, down = thread - 3 * (lane >= 3), thread + 3 * (lane < 29)
    sources = np.array([thread - lane + 7, up, down, thread ^ 5, thread // 8 * 8 + 1])
    output = run(runtime, shuffles, 1, 64, values, zeros((5, 64), dtype))
    assert (output == values[sources]).all()


def arithmetic(item, whole, divisor, real, scale, output):
    output[item, 0] = whole[item] // divisor
    output[item, 1] = whole[item] % divisor
    output[item, 2] = min(whole[item] ** 2, 3) + max(real[item], scale)
    output[item, 3] = cupy.absolute(whole[item]) + cupy.sqrt(cupy.absolute(real[item]))
    output[item, 4] = where(cupy.isnan(real[item]), np.inf, nearest(real[item]))
    output[item, 5] = binary_exponent(3.0 * power_of_two(whole[item]))


def test_arithmetic_matches_numpy(runtime):
    whole, real = np.arange(-20, 20), np.append(np.arange(-19, 20) / 2, np.nan)
    arguments = 40, 1, whole, -7, real, 0.1, zeros((40, 6), float)
    output = run(runtime, over_items(arithmetic, 1), 2, 32, *arguments)
    expected = [
        whole // -7,
        whole % -7,
        np.minimum(whole**2, 3) + np.maximum(real, 0.1),
        abs(whole) + np.sqrt(abs(real)),
        np.where(np.isnan(real), np.inf, np.rint(real)),
        whole + 1,
    ]
    np.testing.assert_array_equal(output.T, expected)


def extremes(values, output):
    value = values[jit.grid(1)]
    jit.atomic_min(output, 0, value)
    jit.atomic_max(output, 1, value)
    jit.atomic_or(output, 2, value)
    output[4 + jit.atomic_add(output, 3, 1)] = value


def test_seeds_change_the_order_of_atomics():
    values = np.arange(64, dtype=np.int32) + 2
    start = np.array([99] + [0] * 67, np.int32)
    first, second = (
        run(EmulatedRuntime(seed=seed), extremes, 2, 32, values, start)
        for seed in (0, 1)
    )
    assert list(first[:4]) == list(second[:4]) == [2, 65, 127, 64]
    assert sorted(first[4:]) == list(values)
    assert list(first) != list(second)
