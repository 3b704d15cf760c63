"""One candidate split's gain, shared by the two ways of searching."""

from typing import NamedTuple

from gpuforest.formulas.layout import (
    COUNT,
    DIRECTION,
    L1_PENALTY,
    LEAST_WEIGHT,
    LOWER,
    NO_GAIN,
    PENALTY,
    UNIT,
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
from gpuforest.kernels.cuda.intrinsics import short_range
from gpuforest.kernels.cuda.job import Job, variant


class Left(NamedTuple):
    """The sums on a candidate's left."""

    count: Value
    weight: Value
    value: Value  # Of the first channel, which constraints bind.


def is_present(job: Job, node: Value, channel: Value) -> Value:
    """An absent class adds exactly nothing to any gain."""
    return job.labels.size == 0 or job.sums[node, channel] != 0.0


def count_present(job: Job, node: Value) -> Value:
    present = 0
    for channel in short_range(VALUES, job.sums.shape[1]):
        present += is_present(job, node, channel)
    return present


def _masses(job: Job, node: Value, left_weight: Value) -> tuple[Value, Value]:
    penalty = job.units[job.nodes[node, UNIT], PENALTY]
    return left_weight + penalty, (job.sums[node, WEIGHT] - left_weight) + penalty


def channel_term(
    job: Job, node: Value, channel: Value, left: Value, left_weight: Value
) -> Value:
    left_mass, right_mass = _masses(job, node, left_weight)
    total = job.sums[node, channel]
    return gain_term(variant.criterion, left, total, left_mass, right_mass)


def candidate_gain(
    job: Job, node: Value, column: Value, left: Left, terms: Value
) -> Value:
    unit = job.nodes[node, UNIT]
    least_weight = job.units[unit, LEAST_WEIGHT]
    right_count = job.sums[node, COUNT] - left.count
    right_weight = job.sums[node, WEIGHT] - left.weight
    if not (
        large_enough(left.count, left.weight, job.least_count, least_weight)
        and large_enough(right_count, right_weight, job.least_count, least_weight)
    ):
        return NO_GAIN
    left_mass, right_mass = _masses(job, node, left.weight)
    gain = split_gain(variant.criterion, terms, left_mass, right_mass)
    if variant.constrained:
        gain = constrained_gain(
            gain,
            left.value,
            job.sums[node, VALUES],
            left_mass,
            right_mass,
            job.units[unit, PENALTY],
            job.units[unit, L1_PENALTY],
            real(job.columns[column, DIRECTION]),
            job.scores[node, LOWER],
            job.scores[node, UPPER],
            job.clipping_price,
        )
    return gain
