"""Scans and reductions that a whole warp, or block of 256, must call together."""

import numpy as np
from cupyx import jit

from gpuforest.formulas.primitives import Value, integer

WARP = 32
ALL_LANES = 0xFFFFFFFF
BLOCK = 256
BLOCK_WARPS = BLOCK // WARP
ROWS_PER_LANE = 8
TILE_ROWS = WARP * ROWS_PER_LANE  # A warp takes these in 8 coalesced stripes.


def thread_index() -> Value:
    return integer(jit.threadIdx.x)


def lane_index() -> Value:
    return integer(jit.threadIdx.x) & (WARP - 1)


def warp_in_grid() -> Value:
    return (integer(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x) >> 5


def from_lane(value: Value, lane: Value) -> Value:
    return jit.shfl_sync(ALL_LANES, value, lane, width=WARP)


def warp_sum(value: Value) -> Value:
    for level in jit.range(5, unroll=True):
        value += jit.shfl_xor_sync(ALL_LANES, value, 1 << level, width=WARP)
    return value


def warp_scan(value: Value) -> Value:
    """Give the sum over this lane and those before it."""
    for level in jit.range(5, unroll=True):
        earlier = jit.shfl_up_sync(ALL_LANES, value, np.uint32(1 << level), width=WARP)
        if lane_index() >= 1 << level:
            value += earlier
    return value


def block_scan(value: Value) -> tuple[Value, Value]:
    """Give the float64 sum over this thread and those before it, and over all."""
    totals = jit.shared_memory(np.float64, BLOCK_WARPS)
    warp = thread_index() >> 5
    value = warp_scan(value)
    if lane_index() == WARP - 1:
        totals[warp] = value
    jit.syncthreads()
    total = 0.0
    for other in jit.range(BLOCK_WARPS, unroll=True):
        if other == warp:
            value += total
        total += totals[other]
    jit.syncthreads()
    return value, total


def is_better(
    gain: Value, order: Value, other_gain: Value, other_order: Value
) -> Value:
    return (gain > other_gain) | ((gain == other_gain) & (order < other_order))


def warp_best(gain: Value, order: Value) -> tuple[Value, Value]:
    """Give the greatest gain, with the lowest order among equals."""
    for level in jit.range(5, unroll=True):
        other_gain = jit.shfl_xor_sync(ALL_LANES, gain, 1 << level, width=WARP)
        other_order = jit.shfl_xor_sync(ALL_LANES, order, 1 << level, width=WARP)
        if is_better(other_gain, other_order, gain, order):
            gain = other_gain
            order = other_order
    return gain, order


def block_best(gain: Value, order: Value) -> tuple[Value, Value]:
    gains = jit.shared_memory(np.float64, BLOCK_WARPS)
    orders = jit.shared_memory(np.int64, BLOCK_WARPS)
    gain, order = warp_best(gain, order)
    if lane_index() == 0:
        gains[thread_index() >> 5] = gain
        orders[thread_index() >> 5] = order
    jit.syncthreads()
    for other in jit.range(BLOCK_WARPS, unroll=True):
        if is_better(gains[other], orders[other], gain, order):
            gain = gains[other]
            order = orders[other]
    jit.syncthreads()
    return gain, order


def count_stripes(marks: Value) -> tuple[Value, Value]:
    """Count a tile's marked rows, where a lane's mark for stripe j is bit 8 * j.

    Gives, a byte per stripe, the marks in earlier lanes, and in all lanes.
    """
    running = warp_scan(marks)
    return running - marks, from_lane(running, WARP - 1)


def stripe_byte(packed: Value, stripe: Value) -> Value:
    return (packed >> (8 * stripe)) & 255


def running_totals(sizes: Value, ends: Value) -> None:
    """A kernel of one block: a cumulative sum, cheaper to launch than a library's."""
    share = (sizes.size + BLOCK - 1) // BLOCK
    start = min(thread_index() * share, sizes.size)
    stop = min(start + share, sizes.size)
    own = 0
    for index in range(start, stop):
        own += sizes[index]
    through, _ = block_scan(np.float64(own))
    total = integer(through) - own
    for index in range(start, stop):
        total += sizes[index]
        ends[index] = total


def first_beyond(ends: Value, size: Value, value: Value) -> Value:
    """Give the first of `size` rising entries that exceeds `value`, else `size`."""
    low = 0
    high = size + 0
    while low < high:
        middle = (low + high) >> 1
        if ends[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low
