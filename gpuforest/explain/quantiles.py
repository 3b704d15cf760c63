"""Meinshausen's quantile regression forest.

A row's distribution is the mean, over the trees, of that of the targets in its leaf.
A quantile is the least target at which that distribution reaches the wanted share.

It is found by quickselect over the leaves' sorted runs. A *window* is the part of a
run that may still hold it. Each round cuts every window at one pivot, by bisection, and
keeps one side. So the work grows with the trees, and only as the log of a leaf's size.
"""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.table import Table
from gpuforest.explain.leaf_targets import WHOLE_SHARE, LeafTargets
from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model

# A window's fields. PASSED is its leaf's share that lies below it.
LOW, HIGH, PASSED, CUT = range(4)


def _find_run(
    tree: Value,
    row: Value,
    output: Value,
    outputs: Value,
    roots: Value,
    leaves: Value,
    starts: Value,
    runs: Value,
) -> None:
    run = (roots[tree] + leaves[tree, row]) * outputs + output
    runs[row, tree, LOW] = starts[run]
    runs[row, tree, HIGH] = starts[run + 1]


def _cut_windows(
    row: Value,
    count: Value,
    pivot: Value,
    targets: Value,
    shares: Value,
    windows: Value,
) -> Value:
    """Note where each window passes the pivot, and give their share up to there."""
    mass = 0 * count
    position = 0 * count
    while anywhere(position < count):
        is_live = position < count
        first = windows[row, position, LOW]
        cut = first
        beyond = where(is_live, windows[row, position, HIGH], first)
        while anywhere(cut < beyond):
            middle = where(cut < beyond, (cut + beyond) >> 1, 0)
            is_below = (cut < beyond) & (targets[middle] <= pivot)
            beyond = where(is_below | (cut == beyond), beyond, middle)
            cut = where(is_below, middle + 1, cut)
        windows[row, position, CUT] = cut
        part = shares[maximum(cut - 1, 0)] - windows[row, position, PASSED]
        mass = mass + where(cut > first, part, 0)
        position = position + 1
    return mass


def _narrow_windows(
    row: Value,
    count: Value,
    pivot: Value,
    goes_down: Value,
    targets: Value,
    shares: Value,
    windows: Value,
) -> Value:
    """Keep what is below the pivot, or above it. Give the number of windows left."""
    kept = 0 * count
    position = 0 * count
    while anywhere(position < count):
        low = windows[row, position, LOW]
        high = windows[row, position, HIGH]
        passed = windows[row, position, PASSED]
        cut = windows[row, position, CUT]
        last = maximum(cut - 1, 0)
        high = where(goes_down, cut - integer(targets[last] == pivot), high)
        moves_up = (cut > low) & (goes_down == False)  # noqa: E712
        low = where(moves_up, cut, low)
        windows[row, kept, LOW] = low
        windows[row, kept, HIGH] = maximum(high, low)
        windows[row, kept, PASSED] = where(moves_up, shares[last], passed)
        kept = kept + integer((position < count) & (low < high))
        position = position + 1
    return kept


def _select(
    row: Value,
    goals: Value,
    targets: Value,
    shares: Value,
    runs: Value,
    windows: Value,
    answers: Value,
) -> None:
    trees = runs.shape[1]
    for level in range(goals.shape[0]):
        for tree in range(trees):
            windows[row, tree, LOW] = runs[row, tree, LOW]
            windows[row, tree, HIGH] = runs[row, tree, HIGH]
            windows[row, tree, PASSED] = 0
        count = trees + 0 * row
        goal = goals[level] + 0 * row
        answer = 0.0 * targets[0 * row]
        while anywhere(count > 0):
            middle = windows[row, count >> 1, LOW] + windows[row, count >> 1, HIGH]
            pivot = targets[where(count > 0, middle >> 1, 0)]
            mass = _cut_windows(row, count, pivot, targets, shares, windows)
            goes_down = mass >= goal
            answer = where(goes_down, pivot, answer)
            goal = where(goes_down, goal, goal - mass)
            count = _narrow_windows(
                row, count, pivot, goes_down, targets, shares, windows
            )
        answers[row, level] = answer


def forest_quantiles(
    kernels: Kernels, model: Model, stored: LeafTargets, table: Table, levels: Array
) -> Array:
    """Give (rows, outputs, levels) quantiles. `stored` is on the kernels' device."""
    xp, trees, outputs = kernels.xp, model.trees.n_trees, len(model.baseline)
    paths = model.resident(kernels).paths
    kernels.require(
        8 * table.n_rows * outputs * len(levels),
        f"Holding the quantiles of {table.n_rows:,} rows",
    )
    result = kernels.empty((table.n_rows, outputs, len(levels)))
    # A unit for each tree allows for rounding, where a share is reached exactly.
    goals = np.maximum(np.ceil(levels * (trees * WHOLE_SHARE)) - trees, 1.0)
    goals = kernels.asarray(goals.astype(np.int64))
    step = max(min(kernels.block_cells // 4, kernels.free_bytes() // 256) // trees, 1)
    for rows, bins in model.binned_blocks(kernels, table):
        for start in range(0, bins.shape[0], step):
            some = bins[start : min(start + step, bins.shape[0]), :]
            count, first = some.shape[0], rows.start + start
            leaves = kernels.find_leaves(some, paths)
            runs = kernels.empty((count, trees, 2), xp.int64)
            windows = kernels.empty((count, trees, CUT + 1), xp.int64)
            answers = kernels.empty((count, len(levels)))
            for output in range(outputs):
                found = (paths.roots, leaves, stored.starts, runs)
                kernels.each(_find_run, leaves.shape, output, outputs, *found)
                entries = (stored.targets, stored.shares)
                kernels.each(_select, count, goals, *entries, runs, windows, answers)
                result[first : first + count, output, :] = answers
    return result
