"""Peak memory in a fit, beyond the input, polled in the same way for everyone."""

import gc
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import psutil
from threadpoolctl import threadpool_limits

from bench.cases import Case, Entries, Entry, Options, one_by_one
from bench.contenders import create
from bench.timing import WARM_UP_ROWS, load, seconds_of, synchronise, warm_up
from bench.worker import Worker

_ready: list[Callable[[], None]] = []  # In a fresh process: the fit to measure.


def peak_during(
    work: Callable[[], Any], used_bytes: Callable[[], int], interval: float
) -> tuple[int, Any]:
    """Give the most by which `used_bytes` rises during the work, and its result."""
    samples, done = [used_bytes()], threading.Event()

    def poll() -> None:
        while not done.wait(interval):
            samples.append(used_bytes())

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        result = work()
    finally:
        done.set()
        poller.join()
    return max(*samples, used_bytes()) - samples[0], result


def _prepare(case: Case, name: str, options: Options, path: Path) -> int:
    X, y, _, _, classes = joblib.load(path)
    small = case.model.sized(2)
    create(name, small, classes, options).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    threadpool_limits(options.threads)  # Only now is the contender's OpenMP loaded.
    contender = create(name, case.model, classes, options)
    _ready.append(lambda: contender.fit(X, y))
    gc.collect()
    return os.getpid()


def _fit(options: Options) -> float:
    return seconds_of(_ready[0], options)


def host_memory(case: Case, names: list[str], options: Options) -> Entries:
    """Watch the resident memory of a fresh process for each contender."""
    split = load(case.data, options)

    def measure(name: str) -> Entry:
        # Here first, so that the fresh process finds our kernels compiled.
        small = split._replace(X=split.X[:100_000], y=split.y[:100_000])
        warm_up(case, name, small, options)
        with Worker() as worker:
            process = psutil.Process(worker.call(_prepare, case, name, options, path))
            peak, seconds = peak_during(
                lambda: worker.call(_fit, options),
                lambda: process.memory_info().rss,
                interval=0.003,
            )
        return {"value": peak, "seconds": seconds}

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "split")
        joblib.dump(split, path)
        return one_by_one(names, measure)


def device_memory(case: Case, names: list[str], options: Options) -> Entries:
    """Watch what the driver has handed out, from a new pool, in an untimed fit."""
    import cupy

    split = load(case.data, options)

    def used_bytes() -> int:
        free, total = cupy.cuda.runtime.memGetInfo()
        return total - free

    def measure(name: str) -> Entry:
        warm_up(case, name, split, options)
        gc.collect()
        synchronise(options)
        cupy.get_default_memory_pool().free_all_blocks()
        contender = create(name, case.model, split.classes, options)
        # The old pool has room between its live arrays, which would go uncounted.
        with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            peak, _ = peak_during(
                lambda: contender.fit(split.X, split.y), used_bytes, interval=0.0005
            )
        return {"value": peak}

    return one_by_one(names, measure)
