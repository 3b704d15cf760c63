"""Where to cut sorted samples of numeric columns into bins.

Each boundary between two distinct values gets a score: half from the rows on its two
sides, and half from sqrt(rows * gap). The second half finds small, distant clusters
and long tails, which plain quantiles lump together. Cuts are evenly spaced in the
running total of the scores, capped so that no boundary takes more than one. A column
with few distinct values therefore gets a cut at every boundary.
"""

import math
import sys
from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import TINY, clip, count_below, maximum, minimum
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    integer,
    nearest,
    real,
    square_root,
    where,
)
from gpuforest.kernels.base import Kernels

LARGEST = sys.float_info.max
_RESOLUTION = 2.0**40  # Scores are whole numbers, so that their sums are exact.
_CAPPING_ROUNDS = 8

# Columns of `Cuts.extents`.
LEAST, GREATEST, HALF_RANGE, PRESENT = range(4)


class Cuts(NamedTuple):
    edges: Array  # (columns, 256): bins' upper limits, then infinity
    centres: Array  # (columns, 256): midway between a bin's sampled values
    is_exact: Array  # (columns,) whether each sampled value has a bin to itself
    extents: Array  # (columns, 4): extremes, half the finite range, values present


def _mass_before(masses: Value, column: Value, position: Value) -> Value:
    if masses.shape[1] == 0:
        return real(position)
    return masses[column, position]


def _measure_column(
    column: Value, infinity: Value, values: Value, extents: Value
) -> None:
    last = values.shape[1] - 1
    present = count_below(values, column, infinity, True)
    lowest = values[column, minimum(count_below(values, column, -infinity, True), last)]
    highest = values[
        column, maximum(count_below(values, column, infinity, False) - 1, 0)
    ]
    half_range = 0.5 * highest - 0.5 * lowest
    extents[column, LEAST] = values[column, 0]
    extents[column, GREATEST] = values[column, maximum(present - 1, 0)]
    extents[column, HALF_RANGE] = where(half_range > TINY, half_range, TINY)
    extents[column, PRESENT] = real(present)


def _score_boundary(
    column: Value,
    position: Value,
    values: Value,
    masses: Value,
    extents: Value,
    by_mass: Value,
    by_gap: Value,
) -> None:
    """Score the boundary after a position, or give it 0 if no other value follows."""
    last = values.shape[1] - 1
    below = values[column, position]
    above = values[column, minimum(position + 1, last)]
    is_boundary = below < above
    start = position + 0 * column
    stop = minimum(start + 2, last + 1)
    repeats = values[column, maximum(position - 1, 0)] == below
    repeats = repeats | (values[column, minimum(position + 2, last)] == above)
    if anywhere(is_boundary & repeats):
        start = count_below(values, column, below, False)
        stop = count_below(values, column, above, True)
    mass = _mass_before(masses, column, stop) - _mass_before(masses, column, start)
    mass = mass / _mass_before(masses, column, integer(extents[column, PRESENT]))
    gap = minimum((0.5 * above - 0.5 * below) / extents[column, HALF_RANGE], 1.0)
    # An infinity counts as a hundredth of the rows, a range away: sure of a cut.
    is_endless = (below < -LARGEST) | (above > LARGEST)
    spread = square_root(where(is_endless, 0.01, mass * gap))
    by_mass[column, position] = where(is_boundary, nearest(mass * _RESOLUTION), 0.0)
    by_gap[column, position] = where(
        is_boundary, nearest(spread * _RESOLUTION) + 1.0, 0.0
    )


def _blend_scores(
    column: Value, position: Value, ratios: Value, by_mass: Value, scores: Value
) -> None:
    scores[column, position] += nearest(by_mass[column, position] * ratios[column])


def _place_cut(
    column: Value,
    cut: Value,
    most_cuts: Value,
    infinity: Value,
    values: Value,
    running: Value,
    steps: Value,
    extents: Value,
    edges: Value,
    centres: Value,
) -> None:
    """Make the bin that ends at cut number `cut`, or the last one, or none."""
    last = maximum(integer(extents[column, PRESENT]) - 1, 0)
    step = steps[column]
    before = count_below(running, column, (real(cut) - 0.5) * step, False)
    position = count_below(running, column, (real(cut) + 0.5) * step, False)
    is_cut = (position < last) & (cut < most_cuts)
    lowest = values[column, minimum(where(cut > 0, before + 1, 0), last)]
    below = values[column, where(is_cut, position, last)]
    above = values[column, minimum(position + 1, last)]
    middle = 0.5 * below + 0.5 * above
    edge = where(above > LARGEST, LARGEST, where(middle < above, middle, below))
    edges[column, cut] = where(is_cut, maximum(edge, below), infinity)
    centre = clip(0.5 * lowest + 0.5 * below, lowest, below)
    centres[column, (cut + 1) & (BINS - 1)] = where(centre == centre, centre, 0.0)


def _cap(kernels: Kernels, scores: Array, cuts: int) -> tuple[Array, Array]:
    """Find each column's spacing: the cap at which `cuts` spacings fit the total."""
    xp = kernels.xp
    is_exact = xp.count_nonzero(scores, axis=1) <= cuts
    steps = xp.where(is_exact, 1.0, xp.floor(xp.sum(scores, axis=1) / cuts))
    is_settled = is_exact
    for _ in range(_CAPPING_ROUNDS):
        if xp.all(is_settled):
            break
        capped = xp.astype(
            xp.count_nonzero(scores > steps[:, None], axis=1), xp.float64
        )
        rest = xp.sum(xp.minimum(scores, steps[:, None]), axis=1) - capped * steps
        lower = xp.maximum(xp.floor(rest / xp.maximum(cuts - capped, 1.0)), 1.0)
        was_settled, is_settled = is_settled, is_settled | (lower > 0.98 * steps)
        steps = xp.where(was_settled, steps, lower)
    return steps, is_exact


def find_cuts(
    kernels: Kernels, sample: Array, weights: Array | None, max_bins: int
) -> Cuts:
    """Cut a (columns, rows) float sample, whose rows have whole-number weights."""
    xp, shape = kernels.xp, sample.shape
    masses = kernels.empty((0, 0))
    if weights is None:
        values = xp.sort(sample, axis=1, stable=False)
    else:
        order = xp.argsort(sample, axis=1, stable=False)
        values = xp.take_along_axis(sample, order, axis=1)
        masses = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), shape)
        masses = xp.cumulative_sum(masses, axis=1, include_initial=True)
    values = kernels.asarray(xp.astype(values, xp.float64, copy=False))
    masses = kernels.asarray(masses)

    extents = kernels.empty((shape[0], 4))
    kernels.each(_measure_column, shape[0], math.inf, values, extents)
    by_mass, scores = kernels.empty(shape), kernels.empty(shape)
    kernels.each(_score_boundary, shape, values, masses, extents, by_mass, scores)
    ratios = xp.sum(scores, axis=1) / xp.maximum(xp.sum(by_mass, axis=1), 1.0)
    kernels.each(_blend_scores, shape, ratios, by_mass, scores)
    steps, is_exact = _cap(kernels, scores, max_bins - 1)
    running = xp.cumulative_sum(xp.minimum(scores, steps[:, None]), axis=1)

    edges, centres = kernels.empty((shape[0], BINS)), kernels.empty((shape[0], BINS))
    arrays = (values, kernels.asarray(running), steps, extents, edges, centres)
    kernels.each(_place_cut, edges.shape, max_bins - 1, math.inf, *arrays)
    return Cuts(edges, centres, is_exact, extents)
