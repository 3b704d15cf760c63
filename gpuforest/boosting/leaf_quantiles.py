"""Exact quantiles of every leaf's residuals, which sort only a few of the rows.

Rows go into buckets that rise with the residual. A leaf's running weight shows which of
its buckets hold the quantile, and all its other rows count as just two.
"""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import HUGE, TINY, magnitude, maximum, minimum
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.sums import Quantiles, group_sums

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


def leaf_quantiles(
    kernels: Kernels, residuals: Array, whole: Array, leaves: Array, shares: Array
) -> Array:
    """Give each node's quantile at its own share; any value if it has no rows.

    `residuals`, their `whole` weights and their `leaves` are (trees, rows).
    """
    xp, (trees, rows), nodes = kernels.xp, residuals.shape, shares.shape[0]
    buckets = min(_MOST_BUCKETS, 1 + trees * rows // (_ROWS_PER_BUCKET * nodes))
    # The spread decides only how evenly the buckets fill.
    sample = xp.sort(xp.abs(residuals[:, :: 1 + rows // _SAMPLE]), axis=1)
    spreads = kernels.asarray(sample[:, sample.shape[1] * 3 // 4])
    cells = kernels.empty((trees, rows), xp.int64)
    kernels.each(_find_cell, (trees, rows), buckets, spreads, residuals, leaves, cells)
    residuals, whole, cells = (xp.reshape(a, (-1,)) for a in (residuals, whole, cells))

    weights = group_sums(kernels, whole, cells, nodes * buckets)
    weights = xp.reshape(weights, (nodes, buckets))
    through = xp.cumulative_sum(weights, axis=1)
    goals = shares[:, None] * through[:, -1:]
    is_below, is_above = through < goals, through - weights > goals
    is_near = xp.reshape(~(is_below | is_above), (-1,))
    near = xp.nonzero(xp.take(is_near, cells))[0]

    far, every = kernels.zeros(nodes) + HUGE, kernels.arange(0, nodes)
    outside = (xp.where(side, weights, 0.0) for side in (is_below, is_above))
    quantiles = Quantiles(
        kernels,
        xp.concat([xp.take(residuals, near), -far, far]),
        xp.concat([xp.take(whole, near), *(xp.sum(own, axis=1) for own in outside)]),
    )
    owners = xp.concat([xp.take(cells, near) // buckets, every, every])
    return quantiles.by_group(owners, nodes, shares)
