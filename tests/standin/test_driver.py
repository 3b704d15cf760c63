"""The stand-in counts what is done, and refuses what a GPU would."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from tests import standin

pytestmark = pytest.mark.usefixtures("needs_standin")

SOURCE = r"""
extern "C" {
__global__ void add(long long* values, long long step) { values[threadIdx.x] += step; }
__global__ void halve(double* values) { values[threadIdx.x] = values[threadIdx.x] / 3; }
__global__ void follow(int** pointer) { **pointer = 1; }
__global__ void overrun(int* out, int place) {
  __shared__ volatile int cells[8];
  *out = cells[place];
}
__global__ void deadlock() { if (threadIdx.x) __syncthreads(); else __syncwarp(); }
}
"""
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


@pytest.fixture
def kernel(cupy):
    return cupy.RawModule(code=SOURCE).get_function


@pytest.fixture
def add(kernel):
    function = kernel("add")
    return lambda values, step=1: function((1,), (values.size,), (values, step))


@pytest.fixture
def values(cupy):
    return cupy.zeros(4, np.int64)


def captured(cupy, work, mode=GLOBAL, non_blocking=True):
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(mode)
        work()
        return stream.end_capture()


def test_counts(cupy, kernel, add):
    halve = kernel("halve")
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        with standin.counting() as counts:
            values = cupy.asarray(np.arange(64))
            with standin.counting() as inner:
                add(values)
            halve((3, 2), (5,), (cupy.zeros(128),))
            assert values[:3].get().tolist() == [1, 2, 3]
        assert inner.kernels == {"add": 1}
    shapes = [(each.name, each.blocks, each.threads) for each in counts.launches]
    assert shapes == [("add", 1, 64), ("halve", 6, 5)]
    assert counts.float64_instructions == {"add": 0, "halve": 30}
    assert (counts.uploaded_bytes, counts.downloaded_bytes) == (512, 24)
    assert (counts.memsets, counts.syncs, counts.mallocs) == (1, 1, 2)
    assert counts.peak_bytes == counts.peak_used_bytes == 512 + 1024


def test_skipped_kernels_are_counted(cupy, add, values):
    with standin.skipping_kernels(keep=["cupy_*"]), standin.counting() as counts:
        add(values, 10)
        values += 1
    add(values, 100)
    assert (values.tolist(), len(counts.launches)) == ([101] * 4, 2)


def test_a_card_runs_out_of_memory(cupy):
    cupy.get_default_memory_pool().free_all_blocks()
    with standin.card_memory(standin.live_bytes() + (3 << 20)):
        held = cupy.empty(2 << 20, np.uint8)
        assert cupy.cuda.Device().mem_info[0] == 1 << 20
        with pytest.raises(MemoryError):
            cupy.empty_like(held)
    assert cupy.empty_like(held).nbytes == 2 << 20


def test_faults_of_a_kernel(cupy, kernel, add, values):
    with cupy.cuda.Device(1):
        foreign = cupy.zeros(4, np.int64)
    on_host = np.zeros(1, np.int32)

    def follow(address):
        kernel("follow")((1,), (1,), (cupy.array([address]),))

    faults = {
        "argument on another card": lambda: add(foreign),
        r"host address \(0\)": lambda: follow(0),
        "misaligned": lambda: follow(values.data.ptr + 2),
        "address on another card": lambda: follow(foreign.data.ptr),
        "host address": lambda: follow(on_host.ctypes.data),
        "out of bounds": lambda: kernel("overrun")((1,), (1,), (values, np.int32(8))),
        "deadlocked": lambda: kernel("deadlock")((1,), (32,), ()),
        "many threads": lambda: kernel("deadlock")((1,), (1025,), ()),
        "many blocks": lambda: kernel("deadlock")((1, 65536), (1,), ()),
        "much shared": lambda: kernel("deadlock")((1,), (1,), (), shared_mem=50_000),
    }
    for message, work in faults.items():
        with pytest.raises(RuntimeError, match=message):
            work()


def test_a_graph_replays_what_was_captured(cupy, add, values):
    copy = cupy.zeros_like(values)

    def work():
        copy.data.memset_async(0, copy.nbytes)
        add(copy, 5)
        add(values, 7)
        copy[:2].data.copy_from_device_async(values.data, 16)

    graph = captured(cupy, work)
    assert values.tolist() == [0] * 4
    graph.upload()
    with standin.counting() as counts:
        graph.launch()
        graph.launch()
    assert copy.tolist() == [14, 14, 5, 5]
    assert (counts.graph_launches, len(counts.host_calls)) == (2, 2)
    assert (counts.kernels, counts.memsets) == ({"add": 4}, 2)
    with cupy.cuda.Device(1), pytest.raises(RuntimeError, match="another card"):
        graph.launch()


def _on_default_stream(cupy, values):
    cupy.cuda.runtime.memsetAsync(values.data.ptr, 0, 8, 0)


def _transfer(cupy, target, source):
    cupy.cuda.runtime.memcpyAsync(
        target, source, 8, 4, cupy.cuda.get_current_stream().ptr
    )


_HOST = np.zeros(1)
ALWAYS_ILLEGAL = {
    "stream": lambda cupy, _: cupy.cuda.get_current_stream().synchronize(),
    "card": lambda cupy, _: cupy.cuda.Device().synchronize(),
    "event": lambda cupy, _: cupy.cuda.get_current_stream().record().synchronize(),
    "read": lambda cupy, values: _transfer(cupy, _HOST.ctypes.data, values.data.ptr),
    "upload": lambda cupy, values: _transfer(cupy, values.data.ptr, _HOST.ctypes.data),
    "default stream": _on_default_stream,
    "sort": lambda _, values: values.sort(),
}


def check_refusal(cupy, work, mode):
    with cupy.cuda.Stream() as stream:
        stream.begin_capture(mode)
        with pytest.raises(RuntimeError, match="captur"):
            work()
        with pytest.raises(RuntimeError, match="invalidated"):
            stream.end_capture()
        stream.synchronize()  # It can be used again.


@pytest.mark.parametrize("call", ALWAYS_ILLEGAL)
def test_an_illegal_call_invalidates_a_capture(cupy, values, call):
    check_refusal(cupy, lambda: ALWAYS_ILLEGAL[call](cupy, values), RELAXED)


def test_only_relaxed_capture_may_allocate(cupy):
    runtime, addresses = cupy.cuda.runtime, []

    def allocate():
        addresses.append(runtime.malloc(64))

    def allocate_in_a_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(allocate).result()

    captured(cupy, allocate, RELAXED)
    captured(cupy, allocate_in_a_thread, THREAD_LOCAL)
    check_refusal(cupy, allocate, THREAD_LOCAL)
    check_refusal(cupy, allocate_in_a_thread, GLOBAL)
    check_refusal(cupy, lambda: runtime.free(addresses[0]), GLOBAL)
    assert len(addresses) == 2


def test_a_forked_stream_must_be_joined(cupy, add, values):
    side = cupy.cuda.Stream(non_blocking=True)

    def fork():
        side.wait_event(cupy.cuda.get_current_stream().record())
        with side:
            add(values)

    def fork_and_join():
        fork()
        cupy.cuda.get_current_stream().wait_event(side.record())

    captured(cupy, fork_and_join).launch()
    assert values.tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="not joined"):
        captured(cupy, fork)
    earlier = side.record()
    check_refusal(cupy, lambda: cupy.cuda.get_current_stream().wait_event(earlier), 2)


@pytest.mark.parametrize("fate", ["pooled", "reused", "freed", "freed in a thread"])
def test_a_replay_on_freed_memory_fails(cupy, add, fate):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc if fate != "freed" else None):
        arrays = [cupy.zeros(4, np.int64)]
        address = arrays[0].data.ptr
        graph = captured(cupy, lambda: add(arrays[0][1:]))
        graph.launch()
        if fate == "freed in a thread":
            thread = threading.Thread(target=arrays.clear)
            thread.start()
            thread.join()
        arrays.clear()
        if fate == "reused":
            arrays.append(cupy.zeros(4, np.int64))
            assert arrays[0].data.ptr == address
        with pytest.raises(RuntimeError, match="freed memory, in kernel add"):
            graph.launch()


def test_events_are_in_order(cupy, add, values):
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    add(values)
    end.record()
    assert cupy.cuda.get_elapsed_time(start, end) > 0


def test_a_spawned_process_has_the_cards_too():
    count = "__import__('cupy').cuda.runtime.getDeviceCount()"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(eval, count).result() == 2
