"""Sums over rows: `Kernels.measure`, sums by leaf, and running totals."""

import numpy as np
from cupyx import jit

from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.fixed_point import whole_value
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.kernels.cuda.collectives import (
    BLOCK,
    WARP,
    block_scan,
    lane_index,
    thread_index,
    warp_maximum,
    warp_sum,
)
from gpuforest.kernels.cuda.histograms import add_wide
from gpuforest.kernels.cuda.intrinsics import atomic_add
from gpuforest.kernels.measuring import (
    DIGITS,
    HIGH,
    LOW,
    PARTS,
    bounded_size,
    chunk_start,
    digit_scale,
    digits_of,
)

SHARED_LEAVES = 4096
LEAF_CHUNK_ROWS = 1 << 14


def _chunk(values: Value, chunks: Value) -> tuple[Value, Value, Value, Value]:
    """Give the block's line and chunk, the thread's first row, and the chunk's end."""
    chunk = integer(jit.blockIdx.x) % chunks
    start = chunk_start(chunk, chunks, values.shape[1] + 0) + thread_index()
    stop = chunk_start(chunk + 1, chunks, values.shape[1] + 0)
    return integer(jit.blockIdx.x) // chunks, chunk, start, stop


def _over_warps(value: Value, room: Value) -> Value:
    """Give each lane one warp's value, or zero."""
    jit.syncthreads()
    if lane_index() == 0:
        room[thread_index() >> 5] = value
    jit.syncthreads()
    return room[lane_index()] if lane_index() * WARP < jit.blockDim.x else 0 * value


def find_maxima(values: Value, maxima: Value) -> None:
    room = jit.shared_memory(np.float64, WARP)
    line, chunk, start, stop = _chunk(values, maxima.shape[1] + 0)
    first = 0.0
    others = 0.0
    for row in range(start, stop, integer(jit.blockDim.x)):
        first = maximum(first, bounded_size(values[line, row, 0]))
        for field in range(1, values.shape[2]):
            others = maximum(others, bounded_size(values[line, row, field]))
    for part in range(PARTS):
        largest = warp_maximum(first if part == 0 else others)
        largest = warp_maximum(_over_warps(largest, room))
        if thread_index() == 0:
            maxima[line, chunk, part] = largest


def _scale_of(maxima: Value, line: Value, part: Value) -> Value:
    largest = 0.0
    for chunk in range(lane_index(), maxima.shape[1] + 0, WARP):
        largest = maximum(largest, maxima[line, chunk, part])
    return digit_scale(warp_maximum(largest))


def add_digits(values: Value, is_signed: Value, maxima: Value, digits: Value) -> None:
    """The second part finds its rows in cache."""
    room = jit.shared_memory(np.int64, WARP)
    line, chunk, start, stop = _chunk(values, maxima.shape[1] + 0)
    for part in range(PARTS):
        scale = _scale_of(maxima, line, part)
        highs = 0.0
        lows = 0.0
        squares = 0.0
        for row in range(start, stop, integer(jit.blockDim.x)):
            for field in range(part, 1 if part == 0 else values.shape[2] + 0):
                high, low, square = digits_of(
                    values[line, row, field], scale, is_signed
                )
                highs += high
                lows += low
                squares += square
        for place in range(DIGITS):
            own = highs if place == HIGH else (lows if place == LOW else squares)
            total = warp_sum(_over_warps(warp_sum(integer(own)), room))
            if thread_index() == 0:
                digits[line, chunk, part * DIGITS + place] = total


def add_by_leaf(amounts: Value, scales: Value, leaves: Value, sums: Value) -> None:
    """A block sums a chunk of a tree's rows in shared memory, as few leaves are hot."""
    words = jit.shared_memory(np.uint32, 2 * SHARED_LEAVES)
    chunks = (amounts.shape[1] + LEAF_CHUNK_ROWS - 1) // LEAF_CHUNK_ROWS
    tree, _, start, stop = _chunk(amounts, chunks)
    for word in range(thread_index(), 2 * sums.size, BLOCK):
        words[word] = np.uint32(0)
    jit.syncthreads()
    for row in range(start, stop, BLOCK):
        amount = integer(whole_value(amounts[tree, row], scales[tree]))
        add_wide(words, tree + leaves[tree, row], amount)
    jit.syncthreads()
    for node in range(thread_index(), sums.size + 0, BLOCK):
        total = (integer(np.int32(words[2 * node + 1])) << 32) + words[2 * node]
        if total != 0:
            atomic_add(sums, node, real(total))


def running_totals(whole: Value, totals: Value) -> None:
    """A block takes a line."""
    line = integer(jit.blockIdx.x)
    before = 0
    for start in range(0, whole.shape[1] + 0, BLOCK):
        entry = start + thread_index()
        amount = integer(whole[line, entry]) if entry < whole.shape[1] else 0
        through, total = block_scan(amount)
        if entry < whole.shape[1]:
            totals[line, entry] = before + through
        before += total
