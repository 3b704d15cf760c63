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

import numpy as np

from gpuforest.arrays import Array, as_float64, to_host
from gpuforest.formulas.elementary import (
    HUGE,
    TINY,
    clip,
    count_below,
    maximum,
    minimum,
)
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.primitives import (
    Value,
    add_at,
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
_CHUNKS = 64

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
    return where(position > 0, masses[column, maximum(position - 1, 0)], 0.0)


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


def edge_between(below: Value, above: Value) -> Value:
    middle = 0.5 * below + 0.5 * above
    edge = where(above > LARGEST, LARGEST, where(middle < above, middle, below))
    return maximum(edge, below)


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
    edges[column, cut] = where(is_cut, edge_between(below, above), infinity)
    centre = clip(0.5 * lowest + 0.5 * below, lowest, below)
    centres[column, (cut + 1) & (BINS - 1)] = where(centre == centre, centre, 0.0)


def _tally_chunk(
    column: Value, chunk: Value, caps: Value, scores: Value, tallies: Value
) -> None:
    """Cap a chunk's scores. Tally their total, those capped, and those above zero."""
    length, cap = scores.shape[1], caps[column]
    span = (length + _CHUNKS - 1) // _CHUNKS
    total = 0.0 * cap
    capped = total
    positive = total
    for offset in range(span):
        is_inside = chunk * span + offset < length
        if anywhere(is_inside):
            position = minimum(chunk * span + offset, length - 1)
            score = scores[column, position]
            kept = minimum(score, cap)
            total = total + where(is_inside, kept, 0.0)
            capped = capped + real(is_inside & (score > cap))
            positive = positive + real(is_inside & (score > 0.0))
            if anywhere(score > cap):
                scores[column, position] = kept
    add_at(tallies, (column, 0), total)
    add_at(tallies, (column, 1), capped)
    add_at(tallies, (column, 2), positive)


def _tally(kernels: Kernels, scores: Array, caps: Array | None = None) -> Array:
    """Give `_tally_chunk`'s three lines of sums, on the host."""
    columns = scores.shape[0]
    caps = kernels.asarray(np.full(columns, HUGE) if caps is None else caps)
    tallies = kernels.zeros((columns, 3))
    kernels.each(_tally_chunk, (columns, _CHUNKS), caps, scores, tallies)
    return to_host(tallies).T


def _cap(kernels: Kernels, scores: Array, cuts: int) -> tuple[Array, Array]:
    """Cap each column's scores so that `cuts` caps fit their total; give the caps."""
    total, _, boundaries = _tally(kernels, scores)
    is_exact = boundaries <= cuts
    steps, is_settled = np.where(is_exact, 1.0, np.floor(total / cuts)), is_exact
    for turn in range(_CAPPING_ROUNDS + 1):
        total, capped, _ = _tally(kernels, scores, steps)
        if is_settled.all() or turn == _CAPPING_ROUNDS:
            break
        lower = np.floor((total - capped * steps) / np.maximum(cuts - capped, 1.0))
        lower = np.clip(lower, 1.0, steps)
        was_settled, is_settled = is_settled, is_settled | (lower > 0.98 * steps)
        steps = np.where(was_settled, steps, lower)
    return kernels.asarray(steps), kernels.asarray(is_exact)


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
        masses = kernels.running_totals(masses)
    values = kernels.asarray(as_float64(values))
    masses = kernels.asarray(masses)

    extents = kernels.empty((shape[0], 4))
    kernels.each(_measure_column, shape[0], math.inf, values, extents)
    by_mass, scores = kernels.empty(shape), kernels.empty(shape)
    kernels.each(_score_boundary, shape, values, masses, extents, by_mass, scores)
    ratios = _tally(kernels, scores)[0] / np.maximum(_tally(kernels, by_mass)[0], 1.0)
    kernels.each(_blend_scores, shape, kernels.asarray(ratios), by_mass, scores)
    steps, is_exact = _cap(kernels, scores, max_bins - 1)
    running = kernels.running_totals(scores)

    edges, centres = kernels.empty((shape[0], BINS)), kernels.empty((shape[0], BINS))
    arrays = (values, kernels.asarray(running), steps, extents, edges, centres)
    kernels.each(_place_cut, edges.shape, max_bins - 1, math.inf, *arrays)
    return Cuts(edges, centres, is_exact, extents)
