"""Totals of any floats that come out the same in any order.

A first pass finds the largest magnitude. A second writes each number as two whole
digits below it, and adds those up as integers. Both give a result for each chunk of
rows, so neither needs atomics.
"""

from gpuforest.formulas.elementary import HUGE, clip, magnitude, maximum, minimum
from gpuforest.formulas.primitives import (
    Value,
    binary_exponent,
    integer,
    nearest,
    power_of_two,
    real,
    square_root,
    where,
)

DIGIT = 2.0**30
MOST_CHUNKS = 256
_LEAST_CHUNK_ROWS = 4096

# A line's first field is measured alone, as part 0, and all the others as part 1.
PARTS = 2
# A chunk's `digits` hold these for each part in turn.
HIGH, LOW, SQUARE, DIGITS = range(4)
# A row of `Kernels.measure`'s result has each part's total, then each part's norm.
NORM = PARTS


def count_chunks(rows: int) -> int:
    return min(MOST_CHUNKS, max(1, -(-rows // _LEAST_CHUNK_ROWS)))


def chunk_start(chunk: Value, chunks: Value, rows: Value) -> Value:
    return chunk * rows // chunks


def bounded_size(value: Value) -> Value:
    """Give a magnitude, which is HUGE for NaN and infinity."""
    return minimum(magnitude(value), HUGE)


def largest_of(maxima: Value, line: Value, part: Value) -> Value:
    largest = maxima[line, 0, part]
    for chunk in range(1, maxima.shape[1]):
        largest = maximum(largest, maxima[line, chunk, part])
    return largest


def digit_scale(largest: Value) -> Value:
    return power_of_two(29.0 - binary_exponent(clip(largest, 2.0**-900, HUGE)))


def digits_of(
    value: Value, scale: Value, is_signed: Value
) -> tuple[Value, Value, Value]:
    scaled = value * scale
    if not is_signed:
        scaled = magnitude(scaled)
    high = nearest(scaled)
    return high, nearest((scaled - high) * DIGIT), nearest(high * high * (1.0 / DIGIT))


def add_chunks(
    line: Value, part: Value, maxima: Value, digits: Value, measures: Value
) -> None:
    high = 0 * integer(line)
    low = high
    square = high
    for chunk in range(digits.shape[1]):
        high = high + digits[line, chunk, part * DIGITS + HIGH]
        low = low + digits[line, chunk, part * DIGITS + LOW]
        square = square + digits[line, chunk, part * DIGITS + SQUARE]
    largest = largest_of(maxima, line, part)
    scale = digit_scale(largest)
    total = (real(high) + real(low) * (1.0 / DIGIT)) / scale
    measures[line, part] = where(largest < HUGE, total, largest * largest)
    measures[line, NORM + part] = square_root(real(square) * DIGIT) / scale
