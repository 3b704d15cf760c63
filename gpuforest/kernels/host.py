"""What the host offers."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import joblib
import psutil

# A fork waits for this lock. Hold it around imports and compilers, whose own locks
# would stay taken for ever in the child.
no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire,
        after_in_parent=no_fork.release,
        after_in_child=no_fork.release,
    )

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _MemoryGroup(NamedTuple):
    """A control group's files, whose names differ between versions 1 and 2."""

    limit: Path
    usage: Path
    statistics_prefix: str

    def free_bytes(self) -> int:
        words = self.usage.with_name("memory.stat").read_text().split()
        statistics = dict(zip(words[::2], words[1::2], strict=True))
        # The usage counts cached files, which the kernel drops to make room.
        cached = sum(
            int(statistics.get(self.statistics_prefix + name, 0))
            for name in ("active_file", "inactive_file")
        )
        return int(self.limit.read_text()) - int(self.usage.read_text()) + cached


def _memory_groups() -> Iterator[_MemoryGroup]:
    """Yield the process's groups, and those above them, whose limits bind it too."""
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        # A container may see its own group as the root, under the host's name for it.
        for place in (group, *group.parents):
            if not controllers:
                folder = _CGROUPS / place
                yield _MemoryGroup(folder / "memory.max", folder / "memory.current", "")
            elif "memory" in controllers.split(","):
                folder = _CGROUPS / "memory" / place
                limit = folder / "memory.limit_in_bytes"
                yield _MemoryGroup(limit, folder / "memory.usage_in_bytes", "total_")


@functools.cache
def _limited_groups(process: int) -> list[_MemoryGroup]:
    """Find the groups that allow less than the host has, once for each process."""
    found, total = [], psutil.virtual_memory().total
    with contextlib.suppress(OSError):
        for group in _memory_groups():
            with contextlib.suppress(OSError, ValueError):  # No file, or "max".
                if int(group.limit.read_text()) < total:
                    found.append(group)
    return found


def _room_under_limits() -> Iterator[int]:
    for group in _limited_groups(os.getpid()):
        with contextlib.suppress(OSError, ValueError):
            yield group.free_bytes()
    if sys.platform == "linux":  # Elsewhere these limits are absent or not enforced.
        import resource

        for kind, used in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                yield limit - getattr(psutil.Process().memory_info(), used)


def free_host_bytes() -> int:
    """Give the memory that is free, within a container's limit and `ulimit`'s."""
    return max(0, min([int(psutil.virtual_memory().available), *_room_under_limits()]))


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
