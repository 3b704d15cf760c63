"""Scans and reductions that a whole warp, or block of 256, must call together."""

import numpy as np
from cupyx import jit

from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.splitting import is_better
from gpuforest.kernels.cuda.intrinsics import ballot, count_bits

WARP = 32
ALL_LANES = 0xFFFFFFFF
BLOCK = 256
BLOCK_WARPS = BLOCK // WARP


def thread_index() -> Value:
    return integer(jit.threadIdx.x)


def lane_index() -> Value:
    return integer(jit.threadIdx.x) & (WARP - 1)


def warp_in_grid() -> Value:
    return (integer(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x) >> 5


def from_lane(value: Value, lane: Value) -> Value:
    return jit.shfl_sync(ALL_LANES, value, lane, width=WARP)


def afresh(value: Value) -> Value:
    """Give back what all lanes share, in a way that the compiler cannot see through.

    It would work out each address that follows from it early, and run out of registers.
    """
    return from_lane(value, 0)


def lanes_where(condition: Value) -> Value:
    """Give a uint32 with a bit for each lane that meets the condition."""
    return ballot(np.uint32(ALL_LANES), condition)


def marks_before(marks: Value) -> Value:
    """Count the bits of the lanes before this one."""
    return count_bits(marks & np.uint32((1 << lane_index()) - 1))


def warp_maximum(value: Value) -> Value:
    for level in jit.range(5, unroll=True):
        value = maximum(
            value, jit.shfl_xor_sync(ALL_LANES, value, 1 << level, width=WARP)
        )
    return value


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
    """Give the int64 sum over this thread and those before it, and over all."""
    totals = jit.shared_memory(np.int64, BLOCK_WARPS)
    warp = thread_index() >> 5
    value = warp_scan(value)
    if lane_index() == WARP - 1:
        totals[warp] = value
    jit.syncthreads()
    total = 0
    for other in jit.range(BLOCK_WARPS, unroll=True):
        if other == warp:
            value += total
        total += totals[other]
    jit.syncthreads()
    return value, total


def warp_best(gain: Value, order: Value) -> tuple[Value, Value]:
    """Give the greatest gain, with the lowest order among equals."""
    for level in jit.range(5, unroll=True):
        other_gain = jit.shfl_xor_sync(ALL_LANES, gain, 1 << level, width=WARP)
        other_order = jit.shfl_xor_sync(ALL_LANES, order, 1 << level, width=WARP)
        if is_better(other_gain, other_order, gain, order):
            gain = other_gain
            order = other_order
    return gain, order
