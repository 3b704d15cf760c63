"""Elementary functions in plain arithmetic.

Libraries' `exp` and `log` differ between devices in the last bit. These are within a
few ulp of them, give the same bits everywhere, and vectorise on a CPU.
"""

import math

from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    binary_exponent,
    nearest,
    power_of_two,
    where,
)

HUGE = 2.0**1000  # Stands for infinity where arithmetic must stay finite.
TINY = 2.0**-1000
LOG_TWO = math.log(2.0)
ROOT_TWO = math.sqrt(2.0)
# log(2) in two parts. The first has 32 bits, so its product with an exponent is exact.
LOG_TWO_HEAD = 2977044471 / 2**32
LOG_TWO_TAIL = 1.9082149292705877e-10


def minimum(first: Value, second: Value) -> Value:
    return where(first < second, first, second)


def maximum(first: Value, second: Value) -> Value:
    return where(first > second, first, second)


def clip(value: Value, lower: Value, upper: Value) -> Value:
    return minimum(maximum(value, lower), upper)


def magnitude(value: Value) -> Value:
    return maximum(value, -value)


def sign(value: Value) -> Value:
    return where(value > 0.0, 1.0, where(value < 0.0, -1.0, 0.0))


def count_below(values: Value, line: Value, value: Value, inclusive: Value) -> Value:
    """Count a sorted line's values below, or up to, `value`. NaN sorts last."""
    low = 0 * line
    high = low + values.shape[1]
    while anywhere(low < high):
        middle = (low + high) >> 1
        other = values[line, minimum(middle, values.shape[1] - 1)]
        is_below = (low < high) & ((other < value) | ((other == value) & inclusive))
        low = where(is_below, middle + 1, low)
        high = where(is_below, high, middle)
    return low


def exp(value: Value) -> Value:
    """Give e ** value, saturating near 1e-300 and 1e300."""
    value = clip(value, -690.0, 690.0)
    twos = nearest(value * (1.0 / LOG_TWO))
    rest = (value - twos * LOG_TWO_HEAD) - twos * LOG_TWO_TAIL
    # Taylor's series to the 13th power; even and odd terms apart, to run side by side.
    square = rest * rest
    even = 1.0 / 40320 + square * (1.0 / 3628800 + square * (1.0 / 479001600))
    even = 0.5 + square * (1.0 / 24 + square * (1.0 / 720 + square * even))
    odd = 1.0 / 362880 + square * (1.0 / 39916800 + square * (1.0 / 6227020800))
    odd = 1.0 / 6 + square * (1.0 / 120 + square * (1.0 / 5040 + square * odd))
    return (1.0 + (rest + square * (even + rest * odd))) * power_of_two(twos)


def log(value: Value) -> Value:
    """Give the natural logarithm, saturating near ±693, so that 0 * log(0) is 0."""
    value = clip(value, TINY, HUGE)
    twos = binary_exponent(value * ROOT_TWO)
    rest = value * power_of_two(-twos)
    # log(rest) = 2 atanh(ratio), and ratio is within ±0.172.
    ratio = (rest - 1.0) / (rest + 1.0)
    square = ratio * ratio
    series = 1.0 / 15 + square * (1.0 / 17 + square * (1.0 / 19 + square * (1.0 / 21)))
    series = 1.0 / 9 + square * (1.0 / 11 + square * (1.0 / 13 + square * series))
    series = 1.0 / 3 + square * (1.0 / 5 + square * (1.0 / 7 + square * series))
    small = 2.0 * (ratio + ratio * square * series)
    return twos * LOG_TWO_HEAD + (small + twos * LOG_TWO_TAIL)
