"""Breiman's importance: the error that a tree gains when a feature is permuted.

Each tree permutes its own out-of-bag rows once, which gives every row a *donor*. A row
is walked down the tree, and is routed again only from the first split on each feature
that would send its donor the other way. Any other feature changes nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.ensembles.bagging import batches
from gpuforest.ensembles.out_of_bag import were_grown_on
from gpuforest.ensembles.sampling import Bags
from gpuforest.explain.chances import standing_weights
from gpuforest.formulas.elementary import count_below, maximum
from gpuforest.formulas.layout import CHILD, SPLIT
from gpuforest.formulas.primitives import (
    Value,
    add_at,
    anywhere,
    integer,
    nearest,
    real,
    where,
)
from gpuforest.formulas.random import ORDER_STREAM, bits_for, derive, shuffled, tree_key
from gpuforest.formulas.routing import COLUMN_SHIFT, find_leaf, step_down
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.sums import whole_weights

_MARKS = 32  # Bits with which a row remembers the groups that it has tried.
_WHOLE = 2.0**51  # A tree's greatest possible error, in fixed point.
_ROW_BYTES = 64  # Of working arrays, for each row of each tree in a batch.

# A row of `pairs` (int32), for each out-of-bag row of each tree in a batch.
TREE, ROW, DONOR = range(3)


class Rows(NamedTuple):
    """The training rows."""

    bins: Array
    targets: Array  # (rows, outputs) float64: values, or positions in the classes
    weights: Array | None  # (rows,) on the host


def _pair_up(
    item: Value,
    seed: Value,
    first_tree: Value,
    rows: Value,
    cells: Value,
    starts: Value,
    bits: Value,
    running: Value,
    pairs: Value,
    shares: Value,
) -> None:
    """Give a row its donor, and its share of the tree's out-of-bag weight.

    With weights, the permutation's places are spread evenly over the running weight,
    so that rows donate in proportion to theirs.
    """
    tree = cells[item] // rows
    row = cells[item] - tree * rows
    size = starts[tree + 1] - starts[tree]
    key = derive(tree_key(seed, first_tree + tree), ORDER_STREAM)
    place = shuffled(key, item - starts[tree], size, bits[tree])
    donor = cells[starts[tree] + place] - tree * rows
    share = 1.0 / real(size)
    if running.shape[0] > 0:
        total = running[tree, rows]
        point = (real(place) + 0.5) * share * total
        donor = count_below(running, tree, point, True) - 1
        share = (running[tree, row + 1] - running[tree, row]) / total
    pairs[item, TREE] = tree
    pairs[item, ROW] = row
    pairs[item, DONOR] = donor
    shares[item] = share


def _error(
    row: Value, leaf: Value, unit: Value, guesses: Value, targets: Value
) -> Value:
    """Give a squared error in units, or with no unit the wrong classes."""
    error = 0.0 * real(leaf)
    for output in range(targets.shape[1]):
        miss = guesses[leaf, output] - targets[row, output]
        if unit > 0.0:
            error = error + (miss * unit) * (miss * unit)
        else:
            error = error + real(miss != 0.0)
    return error


def _reroute(
    item: Value,
    unit: Value,
    pairs: Value,
    shares: Value,
    groups: Value,
    bins: Value,
    targets: Value,
    roots: Value,
    links: Value,
    sets: Value,
    set_rows: Value,
    guesses: Value,
    sums: Value,
) -> None:
    """Add what a row's error gains from each group of columns to its tree's sums."""
    tree = integer(pairs[item, TREE])
    row = integer(pairs[item, ROW])
    donor = integer(pairs[item, DONOR])
    node = roots[tree]
    own_leaf = find_leaf(row, node, bins, links, sets, set_rows)
    own_error = _error(row, own_leaf, unit, guesses, targets)
    scale = shares[item] * _WHOLE / real(targets.shape[1])
    tried = 0 * row
    while anywhere(node != own_leaf):
        child = step_down(row, node, bins, links, sets, set_rows)
        other = step_down(donor, node, bins, links, sets, set_rows)
        group = integer(groups[links[node, SPLIT] >> COLUMN_SHIFT])
        mark = 1 << (group & (_MARKS - 1))
        is_marked = tried & mark != 0
        is_due = (other != child) & (group >= 0)
        if sums.shape[1] <= _MARKS:
            is_due = is_due & (tried & mark == 0)
        if anywhere(is_due):
            # Groups may share a mark. A walk from the root then tells whether this
            # one has turned the row aside before.
            leaf = where(is_due, where(is_marked, roots[tree], other), own_leaf)
            is_first = leaf == other
            while anywhere(links[leaf, CHILD] > 0):
                is_swapped = groups[links[leaf, SPLIT] >> COLUMN_SHIFT] == group
                source = where(is_swapped, donor, row)
                leaf = step_down(source, leaf, bins, links, sets, set_rows)
                is_first = is_first | (leaf == other)
            gain = _error(row, leaf, unit, guesses, targets) - own_error
            amount = where(is_due & is_first, nearest(gain * scale), 0.0)
            add_at(sums, (tree, maximum(group, 0)), amount)
            tried = where(is_due, tried | mark, tried)
        node = child


def _layers(model: Model, groups: Sequence[Array]) -> list[Array]:
    """Give each column's group or -1, in as many layers as overlapping groups need."""
    layers: list[Array] = []
    for number, features in enumerate(groups):
        free = next((layer for layer in layers if (layer[features] < 0).all()), None)
        if free is None:
            layers.append(free := np.full(model.binning.n_features, -1, np.int32))
        free[features] = number
    return [layer[model.binning.sources] for layer in layers]


def _guesses(
    kernels: Kernels, model: Model, targets: Array, class_counts: tuple[int, ...]
) -> tuple[Array, float]:
    """Give the nodes' predictions, and a unit that brings any residual below one."""
    values = model.trees.values
    if class_counts:
        parts = np.split(values, np.cumsum(class_counts)[:-1], axis=1)
        winners = np.stack([part.argmax(axis=1) for part in parts], axis=1)
        return kernels.asarray(winners.astype(np.float64)), 0.0
    lowest = np.minimum(values.min(axis=0), to_host(kernels.xp.min(targets, axis=0)))
    highest = np.maximum(values.max(axis=0), to_host(kernels.xp.max(targets, axis=0)))
    exponent = math.frexp((highest - lowest).max())[1]
    return model.resident(kernels).values, 2.0 ** -max(exponent, -1000)


def _uneven_weights(
    kernels: Kernels, bags: Bags, weights: Array | None
) -> Array | None:
    """Give whole weights for out-of-bag rows, unless all would have the same."""
    if weights is None:
        return None
    weights = standing_weights(weights, bags, 1)
    if np.ptp(weights[weights > 0.0]) == 0.0:
        return None
    return whole_weights(kernels, kernels.asarray(weights))


def _pairs(
    kernels: Kernels, seed: int, first_tree: int, is_out: Array, weights: Array | None
) -> tuple[Array, Array, Array]:
    """Give a batch's pairs and their shares, and on the host each tree's number."""
    xp, (trees, rows) = kernels.xp, is_out.shape
    cells = xp.nonzero(xp.reshape(is_out, (-1,)))[0]
    starts = xp.searchsorted(cells, kernels.arange(0, trees + 1) * rows)
    sizes, count = np.diff(to_host(starts)), cells.shape[0]
    bits = np.array([bits_for(size) for size in sizes.tolist()])
    running = kernels.empty((0, 0))
    if weights is not None:
        kept = xp.where(is_out, weights, 0.0)
        running = xp.cumulative_sum(kept, axis=1, include_initial=True)
    pairs, shares = kernels.empty((count, 3), xp.int32), kernels.empty(count)
    inputs = map(kernels.asarray, (cells, starts, bits, running))
    kernels.each(_pair_up, count, seed, first_tree, rows, *inputs, pairs, shares)
    return pairs, shares, sizes


def permutation_gains(
    kernels: Kernels,
    model: Model,
    bags: Bags,
    rows: Rows,
    class_counts: tuple[int, ...],
    groups: Sequence[Array],
    seed: int,
) -> Array:
    """Give (groups, trees) gains in mean squared error or misclassification rate.

    A group lists features that are permuted together. Trees that left no row out are
    skipped. The result is on the host.
    """
    n_rows, trees = bags.n_rows, model.trees.n_trees
    kernels.require(8 * trees * len(groups), "Holding each tree's importances")
    weights = _uneven_weights(kernels, bags, rows.weights)
    paths, bags = model.resident(kernels).paths, bags.on(kernels)
    active = np.ones(n_rows, bool) if rows.weights is None else rows.weights > 0.0
    active = kernels.asarray(active)
    if not were_grown_on(kernels, model, bags, rows.bins, active):
        raise ValueError(
            "Out-of-bag importance needs the X and y that were given to fit, with "
            "their rows in the same order; these rows do not match the trees."
        )
    jobs = batches(kernels, range(trees), n_rows, _ROW_BYTES * n_rows)
    guesses, unit = _guesses(kernels, model, rows.targets, class_counts)
    layers = [kernels.asarray(layer) for layer in _layers(model, groups)]

    def measure(own: Kernels, batch: range) -> Array:
        is_out = (bags.counts(own, batch.start, len(batch)) == 0) & active
        pairs, shares, sizes = _pairs(own, seed, batch.start, is_out, weights)
        some = paths._replace(roots=paths.roots[batch.start : batch.stop])
        sums = own.zeros((len(batch), len(groups)))
        for layer in layers:
            arrays = (pairs, shares, layer, rows.bins, rows.targets, *some, guesses)
            own.each(_reroute, pairs.shape[0], unit, *arrays, sums)
        return to_host(sums)[sizes > 0]

    gains = np.concatenate(list(kernels.map(measure, jobs))).T / _WHOLE
    return gains / unit / unit if unit else gains
