"""Lists of work with running totals of its sizes, which need no scan.

One atomic add takes both a place in the list and a range of the total, so the two rise
together, in whatever order threads arrive.
"""

from typing import NamedTuple

from gpuforest.formulas.primitives import Value
from gpuforest.kernels.cuda.collectives import warp_in_grid
from gpuforest.kernels.cuda.intrinsics import atomic_add

_SIZE_BITS = 36


class Queue(NamedTuple):
    counters: Value  # (2,) int64, zero at first: length and total; then tickets taken
    items: Value  # int64
    ends: Value  # int64: the sizes up to and including each item's


def enqueue(queue: Queue, item: Value, size: Value) -> None:
    before = atomic_add(queue.counters, 0, (1 << _SIZE_BITS) + size)
    queue.items[before >> _SIZE_BITS] = item
    queue.ends[before >> _SIZE_BITS] = (before & ((1 << _SIZE_BITS) - 1)) + size


def length_of(counters: Value) -> Value:
    return counters[0] >> _SIZE_BITS


def total_of(queue: Queue) -> Value:
    return queue.counters[0] & ((1 << _SIZE_BITS) - 1)


def locate(queue: Queue, point: Value) -> tuple[Value, Value]:
    """Give the place of the item that holds a point of the total, and its start."""
    low = 0
    high = length_of(queue.counters) - 1
    while low < high:
        middle = (low + high) >> 1
        if queue.ends[middle] > point:
            high = middle
        else:
            low = middle + 1
    return low, queue.ends[low - 1] if low > 0 else 0


def enqueue_tiles(queue: Queue, index: Value, rows: Value, tile_rows: Value) -> None:
    """Queue an item's tiles after its first, so that small items need no atomic."""
    if rows > tile_rows:
        enqueue(queue, index, (rows - 1) // tile_rows)


def tile_of_warp(queue: Queue, count: Value) -> tuple[Value, Value]:
    """Give this warp's item, or -1, and its tile. First tiles come first."""
    point = warp_in_grid() - count
    index = -1
    tile = 0
    if point < 0:
        index = point + count
    elif point < total_of(queue):
        place, start = locate(queue, point)
        index = queue.items[place]
        tile = 1 + point - start
    return index, tile
