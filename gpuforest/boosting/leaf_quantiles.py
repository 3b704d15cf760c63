"""Exact quantiles of every leaf's residuals, which sort only a few of the rows.

Rows go into buckets that rise with the residual. A leaf's running weight shows which of
its buckets hold the quantile, and all its other rows count as just two.
"""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import HUGE, TINY, magnitude, maximum, minimum
from gpuforest.formulas.primitives import Value, add_at, integer, real, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.draft import Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.sums import Quantiles

_FEW_ROWS = 8192  # Fewer are sorted sooner than narrowed down.
_MOST_BUCKETS = 128
_ROWS_PER_BUCKET = 8
_SAMPLE = 64


def _find_cell(
    tree: Value,
    row: Value,
    buckets: Value,
    spreads: Value,
    residuals: Value,
    leaves: Value,
    cells: Value,
) -> None:
    # Each operation is monotonic even as rounded, so the buckets are in exact order.
    spread, residual = maximum(spreads[tree], TINY), residuals[tree, row]
    tail = 0.5 * (spread / (spread + magnitude(residual)))
    place = where(residual < 0.0, tail, 1.0 - tail) * real(buckets)
    bucket = integer(minimum(place, real(buckets) - 1.0))
    cells[tree, row] = (tree + leaves[tree, row]) * buckets + bucket


def _add_to_cell(
    tree: Value, row: Value, cells: Value, whole: Value, weights: Value
) -> None:
    add_at(weights, integer(cells[tree, row]), whole[tree, row, 0])


def _mark(entry: Value, cells: Value, is_near: Value, marks: Value) -> None:
    marks[entry] = is_near[cells[entry]]


def summable_weights(grower: Grower, draft: Draft, leaves: Array) -> Array:
    """Give the rows' whole weights, such that all leaves' together fit int64."""
    whole = grower.statistics_in(leaves)
    scales = draft.links.shape[0] if grower.rescales else grower.trees
    if (excess := scales.bit_length() - 10) > 0:
        whole = grower.kernels.xp.ceil(whole[:, :, :1] * 0.5**excess)
    return whole


def leaf_quantiles(
    kernels: Kernels, residuals: Array, whole: Array, leaves: Array, shares: Array
) -> Array:
    """Give each node's quantile at its own share; any value if it has no rows.

    `residuals` and `leaves` are (trees, rows). `whole` has a third axis, whose first
    entry is the row's weight.
    """
    xp, (trees, rows), nodes = kernels.xp, residuals.shape, shares.shape[0]
    values, amounts = (xp.reshape(array, (-1,)) for array in (residuals, whole))
    fields = whole.shape[2]
    if trees * rows < _FEW_ROWS:
        owners = leaves + kernels.arange(0, trees)[:, None]
        quantiles = Quantiles(kernels, values, amounts[::fields])
        return quantiles.by_group(xp.reshape(owners, (-1,)), nodes, shares)

    buckets = min(_MOST_BUCKETS, 1 + trees * rows // (_ROWS_PER_BUCKET * nodes))
    # The spread decides only how evenly the buckets fill.
    sample = xp.sort(xp.abs(residuals[:, :: 1 + rows // _SAMPLE]), axis=1)
    spreads = kernels.asarray(sample[:, sample.shape[1] * 3 // 4])
    cells = kernels.empty((trees, rows), xp.int64)
    kernels.each(_find_cell, (trees, rows), buckets, spreads, residuals, leaves, cells)
    weights = kernels.zeros(nodes * buckets)
    kernels.each(_add_to_cell, (trees, rows), cells, whole, weights)
    weights, cells = xp.reshape(weights, (nodes, buckets)), xp.reshape(cells, (-1,))
    through = xp.cumulative_sum(weights, axis=1)
    goals = shares[:, None] * through[:, -1:]
    is_below, is_above = through < goals, through - weights > goals
    is_near = xp.reshape(~(is_below | is_above), (-1,))
    marks = kernels.empty(trees * rows, xp.bool)
    kernels.each(_mark, trees * rows, cells, is_near, marks)
    near = xp.nonzero(marks)[0]

    far, every = kernels.zeros(nodes) + HUGE, kernels.arange(0, nodes)
    below, above = (
        xp.sum(xp.where(side, weights, 0.0), axis=1) for side in (is_below, is_above)
    )
    quantiles = Quantiles(
        kernels,
        xp.concat([xp.take(values, near), -far, far]),
        xp.concat([xp.take(amounts, near * fields), below, above]),
    )
    owners = xp.concat([xp.take(cells, near) // buckets, every, every])
    return quantiles.by_group(owners, nodes, shares)
