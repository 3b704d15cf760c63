"""What the host offers."""

import functools
import os

import joblib
import psutil


def free_host_bytes() -> int:
    return int(psutil.virtual_memory().available)


def count_threads(n_jobs: int | None) -> int:
    """Give the threads to use. None means the usable cores, up to OMP_NUM_THREADS.

    joblib sets that variable in its workers, so a parallel search shares the cores.
    """
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores(os.getpid())
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


@functools.cache
def _usable_cores(process: int) -> int:
    """Count cores within affinity and container limits, once for each process."""
    return int(joblib.cpu_count())
