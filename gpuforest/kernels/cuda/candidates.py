"""One candidate split's gain and rank, shared by the two search kernels."""

from typing import NamedTuple

from gpuforest.formulas.layout import (
    COUNT,
    DIRECTION,
    LEAST_WEIGHT,
    LOWER,
    NO_GAIN,
    PENALTY,
    UPPER,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, real
from gpuforest.formulas.splitting import (
    constrained_gain,
    gain_term,
    large_enough,
    split_gain,
)


class Variant(NamedTuple):
    """The options that a search kernel is compiled for."""

    criterion: int
    random_cuts: bool
    constrained: bool
    has_categories: bool


def tie_order(
    draw: Value, ordering: Value, missing_right: Value, position: Value
) -> Value:
    """Pack what decides between equal gains. The position has 8 bits."""
    return (draw << 33) | (ordering << 9) | (missing_right << 8) | position


def side_term(
    criterion: Value,
    left: Value,
    total: Value,
    left_weight: Value,
    weight: Value,
    penalty: Value,
) -> Value:
    right_mass = (weight - left_weight) + penalty
    return gain_term(criterion, left, total, left_weight + penalty, right_mass)


def candidate_gain(
    criterion: Value,
    constrained: Value,
    terms: Value,
    left_count: Value,
    left_weight: Value,
    left_value: Value,
    node: Value,
    tree: Value,
    column: Value,
    least_count: Value,
    clipping_price: Value,
    columns: Value,
    units: Value,
    scores: Value,
    sums: Value,
) -> Value:
    right_count = sums[node, COUNT] - left_count
    right_weight = sums[node, WEIGHT] - left_weight
    least_weight = units[tree, LEAST_WEIGHT]
    if not (
        large_enough(left_count, left_weight, least_count, least_weight)
        and large_enough(right_count, right_weight, least_count, least_weight)
    ):
        return NO_GAIN
    penalty = units[tree, PENALTY]
    gain = split_gain(criterion, terms, left_weight + penalty, right_weight + penalty)
    if constrained:
        gain = constrained_gain(
            gain,
            left_value,
            sums[node, VALUES],
            left_weight + penalty,
            right_weight + penalty,
            penalty,
            real(columns[column, DIRECTION]),
            scores[node, LOWER],
            scores[node, UPPER],
            clipping_price,
        )
    return gain
