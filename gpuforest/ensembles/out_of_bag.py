"""Predictions of each training row by the trees that did not see it."""

import math
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import DeviceArray, HostArray, to_host
from gpuforest.data.table import Table
from gpuforest.ensembles.sampling import Bags
from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.fixed_point import whole_value
from gpuforest.formulas.layout import CHILD
from gpuforest.formulas.primitives import Value, anywhere, real, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.sums import group_sums, line_scales


class Tally(NamedTuple):
    raw: HostArray  # (rows, value channels) on the host; NaN if never left out
    curve: HostArray  # (trees,) the error of the rows left out so far
    is_scored: HostArray  # Left out by some tree, and of positive weight.


def were_grown_on(
    kernels: Kernels,
    model: Model,
    bags: Bags,
    bins: DeviceArray,
    active: DeviceArray | None,
) -> bool:
    """Tell the training rows from others, or another order, which fill other leaves."""
    trees, paths = model.trees, model.resident(kernels).paths
    for tree in {0, trees.n_trees - 1}:
        nodes = slice(*trees.offsets[tree : tree + 2])
        roots = paths.roots[tree : tree + 1]
        leaves = kernels.find_leaves(bins, paths._replace(roots=roots))[0, :]
        is_drawn = bags.counts(kernels, tree, 1)[0, :] > 0
        drawn = real(is_drawn if active is None else is_drawn & active)
        found = group_sums(kernels, drawn, leaves, int(nodes.stop - nodes.start))
        # A class of no weight is drawn, and yet is not counted.
        is_short = to_host(found) < trees.counts[nodes]
        if (is_short & (trees.links[nodes, CHILD] == 0)).any():
            return False
    return True


def _tally_row(
    row: Value,
    output: Value,
    first: Value,
    stop: Value,
    is_classification: Value,
    targets: Value,
    counts: Value,
    roots: Value,
    leaves: Value,
    values: Value,
    totals: Value,
    tallies: Value,
    errors: Value,
    is_scored: Value,
) -> None:
    """Add a batch's trees to one output of a row, noting its error after each."""
    target = targets[row, output]
    tally = tallies[row, output]
    error = 0.0 * tally
    for tree in range(leaves.shape[0]):
        is_out = counts[tree, row] == 0
        if anywhere(is_out):
            leaf = roots[tree] + leaves[tree, row]
            for channel in range(first, stop):
                totals[row, channel] += where(is_out, values[leaf, channel], 0.0)
            tally = tally + real(is_out)
        best = totals[row, first]
        guess = best / maximum(tally, 1.0)
        if is_classification:
            guess = 0.0 * best
            for channel in range(first + 1, stop):
                guess = where(totals[row, channel] > best, real(channel - first), guess)
                best = maximum(totals[row, channel], best)
            error = real(guess != target)
        else:
            error = (guess - target) * (guess - target)
        errors[tree, row] = where(tally > 0.0, error, 0.0)
        is_scored[tree, row] = tally > 0.0
    tallies[row, output] = tally


def out_of_bag(
    kernels: Kernels,
    model: Model,
    table: Table,
    bags: Bags,
    targets: DeviceArray,
    class_counts: tuple[int, ...] = (),
    active: DeviceArray | None = None,
) -> Tally:
    """The curve's error is the mean squared error, or the misclassification rate.

    Rows outside the mask `active` are predicted, but add nothing to the curve.
    """
    xp, rows, trees = kernels.xp, table.n_rows, model.trees.n_trees
    resident, bags = model.resident(kernels), bags.on(kernels)
    bins = model.bins(kernels, table)
    targets = kernels.asarray(xp.astype(targets, xp.float64))
    n_outputs = targets.shape[1]
    widths = class_counts or (model.trees.values.shape[1] // n_outputs,) * n_outputs
    bounds = np.cumsum((0, *widths)).tolist()
    totals, tallies = kernels.zeros((rows, bounds[-1])), kernels.zeros(targets.shape)
    size = max(1, min(kernels.batch_rows, kernels.free_bytes() // 64) // rows)
    error_sums, scored = np.zeros(trees), np.zeros(trees)
    for start in range(0, trees, size):
        batch = slice(start, min(start + size, trees))
        roots = resident.paths.roots[batch]
        counts = bags.counts(kernels, start, roots.shape[0])
        leaves = kernels.find_leaves(bins, resident.paths._replace(roots=roots))
        errors, is_scored = (
            kernels.empty(leaves.shape),
            kernels.empty(leaves.shape, xp.bool),
        )
        inputs = (targets, counts, roots, leaves, resident.values)
        for output in range(len(widths)):
            channels = (output, bounds[output], bounds[output + 1], bool(class_counts))
            outputs = (totals, tallies, errors, is_scored)
            kernels.each(_tally_row, rows, *channels, *inputs, *outputs)
            if active is not None:
                errors[...] = xp.where(active, errors, 0.0)
                is_scored &= active
            scales = line_scales(kernels, errors)
            sums = xp.sum(whole_value(errors, scales[:, None]), axis=1)
            error_sums[batch] += to_host(sums / scales)
            scored[batch] += to_host(xp.count_nonzero(is_scored, axis=1))
    curve = np.divide(error_sums, scored, out=np.full(trees, np.nan), where=scored > 0)
    tally = tallies[:, :1]
    raw = to_host(totals / xp.where(tally > 0.0, tally, math.nan))
    return Tally(raw, curve, ~np.isnan(raw[:, 0]) & (active is None or to_host(active)))
