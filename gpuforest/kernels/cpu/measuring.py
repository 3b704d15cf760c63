"""The two passes of `Kernels.measure`.

With one or two fields, a lane always meets the same one. With more, cells go singly.
"""

from typing import Any

from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.primitives import integer
from gpuforest.kernels.cpu.lanes import WIDTH, load, reals, store
from gpuforest.kernels.cpu.views import stack_reals, tail
from gpuforest.kernels.measuring import (
    DIGITS,
    PARTS,
    bounded_size,
    chunk_start,
    digit_scale,
    digits_of,
    largest_of,
)

_SUMS = DIGITS * WIDTH


def _cells_of(item: int, values: Any, chunks: int) -> tuple[Any, int, int]:
    """Give a chunk's cells, their number, and how many of them go by lanes."""
    _, rows, fields = values.shape
    start = chunk_start(item % chunks, chunks, rows)
    size = (chunk_start(item % chunks + 1, chunks, rows) - start) * fields
    return (
        tail(values, (item // chunks, start, 0)),
        size,
        (size & -WIDTH) * (fields < 3),
    )


def find_maxima(item: int, worker: int, arguments: Any) -> None:
    values, maxima = arguments
    fields, chunks = values.shape[2], maxima.shape[1]
    cells, size, by_lanes = _cells_of(item, values, chunks)
    largest, lanes = reals(0.0, WIDTH), stack_reals(WIDTH)
    for start in range(0, by_lanes, WIDTH):
        largest = maximum(largest, bounded_size(load(cells, start, WIDTH)))
    store(lanes, 0, largest)
    own = tail(maxima, (item // chunks, item % chunks, 0))
    own[0] = own[1] = 0.0
    for lane in range(WIDTH):
        own[min(lane % fields, 1)] = maximum(own[min(lane % fields, 1)], lanes[lane])
    for row in range(by_lanes, size, fields):
        for field in range(fields):
            part = min(field, 1)
            own[part] = maximum(own[part], bounded_size(cells[row + field]))


def add_digits(item: int, worker: int, arguments: Any) -> None:
    values, is_signed, maxima, digits = arguments
    fields, chunks = values.shape[2], maxima.shape[1]
    cells, size, by_lanes = _cells_of(item, values, chunks)
    line, scales, sums = item // chunks, stack_reals(WIDTH), stack_reals(_SUMS)
    for part in range(PARTS):
        scales[part] = digit_scale(largest_of(maxima, line, min(part, fields - 1)))
    for lane in range(PARTS, WIDTH):
        scales[lane] = scales[lane & 1]
    scale = load(scales, 0, WIDTH)
    highs = lows = squares = reals(0.0, WIDTH)
    for start in range(0, by_lanes, WIDTH):
        high, low, square = digits_of(load(cells, start, WIDTH), scale, is_signed)
        highs, lows, squares = highs + high, lows + low, squares + square
    store(sums, 0, highs)
    store(sums, WIDTH, lows)
    store(sums, 2 * WIDTH, squares)
    own = tail(digits, (line, item % chunks, 0))
    for place in range(DIGITS):
        own[place] = own[DIGITS + place] = 0
        for lane in range(WIDTH):
            part = min(lane % fields, 1)
            own[part * DIGITS + place] += integer(sums[place * WIDTH + lane])
    for row in range(by_lanes, size, fields):
        for field in range(fields):
            part = min(field, 1)
            wholes = digits_of(cells[row + field], scales[part], is_signed)
            for place in range(DIGITS):
                own[part * DIGITS + place] += integer(wholes[place])
