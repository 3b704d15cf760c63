"""What the stand-in's cards were asked to do."""

import contextlib
import ctypes
import itertools
import math
from collections import Counter
from ctypes import c_char_p, c_uint32, c_uint64
from typing import NamedTuple

from tests.standin.installation import driver

_QUEUED = ("kernel", "memset", "copy", "upload", "download", "sort", "graph")


class _Record(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("name", c_char_p),
        ("bytes", c_uint64),
        ("stream", c_uint64),
        ("card", c_uint32),
        ("is_replayed", c_uint32),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("float64_instructions", c_uint64),
    )


class Operation(NamedTuple):
    # One of _QUEUED; or sync, module, instantiate, malloc, free, pin or unpin; or take
    # or return, for a block of one of CuPy's pools.
    kind: str
    name: str  # A kernel's. For a transfer, "pinned" or "pageable".
    bytes: int  # For a kernel, its dynamic shared memory.
    stream: int  # 0 is the default stream.
    card: int
    is_replayed: bool  # It was a node of a graph.
    blocks: int
    threads: int
    # Arithmetic, comparisons and conversions, summed over the threads. PTX has one
    # instruction for a division or a root, where a GPU needs many.
    float64_instructions: int


def _number(kind):
    return property(lambda self: len(self.of(kind)))


def _total(kind):
    return property(lambda self: sum(each.bytes for each in self.of(kind)))


def _peak(more, less):
    def peak(self):
        steps = [o.bytes if o.kind == more else -o.bytes for o in self.of(more, less)]
        return max(itertools.accumulate(steps, initial=0))

    return property(peak)


class Counts:
    """The operations of a `with` block. Peaks are above what was held at its start."""

    def __init__(self, operations=()):
        self.operations = list(operations)

    def of(self, *kinds):
        return [each for each in self.operations if each.kind in kinds]

    @property
    def launches(self):
        """Every kernel that ran, alone or in a graph."""
        return self.of("kernel")

    @property
    def kernels(self):
        return Counter(launch.name for launch in self.launches)

    @property
    def float64_instructions(self):
        totals = Counter()
        for launch in self.launches:
            totals[launch.name] += launch.float64_instructions
        return totals

    @property
    def host_calls(self):
        """What the host put on a stream. A whole graph is one call."""
        return [each for each in self.of(*_QUEUED) if not each.is_replayed]

    memsets, graph_launches = _number("memset"), _number("graph")
    syncs, mallocs, modules = _number("sync"), _number("malloc"), _number("module")
    uploaded_bytes, downloaded_bytes = _total("upload"), _total("download")
    peak_bytes = _peak("malloc", "free")  # Taken from the driver.
    peak_used_bytes = _peak("take", "return")  # Taken from CuPy's pools.
    peak_pinned_bytes = _peak("pin", "unpin")


@contextlib.contextmanager
def counting():
    """Give a `Counts`, which is filled when the block ends. Blocks may nest."""
    counts, first, size = Counts(), driver().standin_start_log(), c_uint64()
    try:
        yield counts
    finally:
        address = driver().standin_stop_log(first, ctypes.byref(size))
        counts.operations = [
            Operation(
                record.kind.decode(),
                record.name.decode(),
                record.bytes,
                record.stream,
                record.card,
                bool(record.is_replayed),
                math.prod(record.grid),
                math.prod(record.block),
                record.float64_instructions,
            )
            for record in (_Record * size.value).from_address(address or 0)
        ]
