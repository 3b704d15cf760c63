"""Whole-number statistics, whose sums are exact in any order."""

from gpuforest.formulas.elementary import clip, maximum
from gpuforest.formulas.primitives import (
    Value,
    binary_exponent,
    nearest,
    power_of_two,
    where,
)


def scale_for(magnitudes: Value) -> Value:
    """Give the power of two that brings a sum of magnitudes just below 2 ** 52."""
    bounded = clip(magnitudes, 2.0**-900, 2.0**1000)
    return power_of_two(51.0 - binary_exponent(bounded))


def whole_weight(weight: Value, scale: Value) -> Value:
    return where(weight > 0.0, maximum(nearest(weight * scale), 1.0), 0.0)


def whole_value(value: Value, scale: Value) -> Value:
    return nearest(value * scale)


def row_amount(
    statistics: Value, labels: Value, tree: Value, row: Value, channel: Value
) -> Value:
    """Give what a row adds to value channel `channel`, counted from zero."""
    if labels.shape[1] == 0:
        return statistics[tree, row, 1 + channel]
    is_member = labels[row, 0] == channel
    for output in range(1, labels.shape[1]):
        is_member = is_member | (labels[row, output] == channel)
    return where(is_member, statistics[tree, row, 0], 0.0)
