"""Meinshausen's quantile regression forest.

A row's distribution is the mean, over the trees, of that of the targets in its leaf. A
quantile is the least target at which that distribution reaches a *goal*, the wanted
share. Small leaves are pooled and sorted once for all goals; large ones are searched.
"""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.table import Table
from gpuforest.explain.leaf_targets import (
    RANK_SHIFT,
    SHARE_MASK,
    WHOLE_SHARE,
    LeafTargets,
)
from gpuforest.explain.quickselect import HIGH, LOW, WINDOW_FIELDS, quickselect
from gpuforest.formulas.elementary import minimum
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model

# Sorting this many of a leaf's entries takes as long as searching it for one goal.
SORTED_PER_GOAL = 16
# A run's third field is its first entry, which is mostly its only one. Fetching that
# tree by tree finds it in the cache.
FIRST = HIGH + 1
_PADDING = 1 << 62  # It sorts after any key.


def _find_run(
    tree: Value,
    row: Value,
    output: Value,
    outputs: Value,
    roots: Value,
    leaves: Value,
    starts: Value,
    entries: Value,
    runs: Value,
) -> None:
    run = (roots[tree] + leaves[tree, row]) * outputs + output
    runs[tree, row, LOW] = starts[run]
    runs[tree, row, HIGH] = starts[run + 1]
    runs[tree, row, FIRST] = entries[starts[run]]


def _pool(row: Value, first: Value, runs: Value, entries: Value, keys: Value) -> None:
    """List a row's entries, each with just its own share, and pad with at least one."""
    place = 0 * row
    for tree in range(runs.shape[0]):
        position = runs[tree, first + row, LOW] + 1
        stop = runs[tree, first + row, HIGH]
        entry = runs[tree, first + row, FIRST]
        keys[row, place] = entry
        place = place + 1
        while anywhere(position < stop):
            passed = entry & SHARE_MASK
            entry = entries[minimum(position, stop - 1)]
            keys[row, place] = entry - passed
            place = place + integer(position < stop)
            position = position + 1
    while anywhere(place < keys.shape[1]):
        keys[row, minimum(place, keys.shape[1] - 1)] = _PADDING
        place = place + 1


def _scan(row: Value, goals: Value, keys: Value, answers: Value) -> None:
    """Give the rank at which a row's sorted keys reach each of the rising goals."""
    place = 0 * row
    mass = 0 * row
    for level in range(goals.shape[0]):
        goal = goals[level]
        while anywhere(mass < goal):
            is_short = mass < goal
            mass = mass + where(is_short, keys[row, place] & SHARE_MASK, 0)
            place = place + integer(is_short)
        answers[row, level] = keys[row, place - 1] >> RANK_SHIFT


def _budget(kernels: Kernels) -> int:
    """Give the cells that one of a job's few working arrays may have."""
    return min(
        kernels.block_cells // 2, kernels.free_bytes() // (256 * kernels.threads)
    )


def _goal_ranks(kernels: Kernels, entries: Array, runs: Array, goals: Array) -> Array:
    """Give (rows, goals) ranks."""
    xp, (trees, rows, _) = kernels.xp, runs.shape
    answers = kernels.empty((rows, goals.shape[0]), xp.int64)
    bounds = xp.sum(runs, axis=0)
    most_entries = int(xp.max(bounds[:, HIGH] - bounds[:, LOW]))
    if most_entries > SORTED_PER_GOAL * goals.shape[0] * trees:
        windows = kernels.empty((rows, trees, WINDOW_FIELDS), xp.int64)
        kernels.each(quickselect, rows, goals, entries, runs, windows, answers)
        return answers
    step = max(_budget(kernels) // (8 * most_entries), 1)
    for start in range(0, rows, step):
        some = slice(start, min(start + step, rows))
        keys = kernels.empty((some.stop - start, most_entries + 1), xp.int64)
        kernels.each(_pool, keys.shape[0], start, runs, entries, keys)
        keys = kernels.asarray(xp.sort(keys, axis=1, stable=False))
        kernels.each(_scan, keys.shape[0], goals, keys, answers[some, :])
    return answers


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
    goals, columns = map(
        kernels.asarray, np.unique(goals.astype(np.int64), return_inverse=True)
    )

    def answer(own: Kernels, job: tuple[int, Array]) -> None:
        (first, bins), rows = job, job[1].shape[0]
        leaves = own.find_leaves(bins, paths)
        runs = own.empty((trees, rows, FIRST + 1), xp.int64)
        for output in range(outputs):
            arrays = (paths.roots, leaves, stored.starts, stored.entries, runs)
            own.each(_find_run, leaves.shape, output, outputs, *arrays)
            ranks = _goal_ranks(own, stored.entries, runs, goals)
            ranks = xp.reshape(xp.take(ranks, columns, axis=1), (-1,))
            values = xp.reshape(xp.take(stored.targets, ranks), (rows, -1))
            result[first : first + rows, output, :] = values

    step = max(_budget(kernels) // max(trees, len(levels)), 1)
    for block, bins in model.binned_blocks(kernels, table):
        rows = bins.shape[0]
        jobs = [
            (block.start + start, bins[start : min(start + step, rows), :])
            for start in range(0, rows, step)
        ]
        list(kernels.map(answer, jobs))
    return result
