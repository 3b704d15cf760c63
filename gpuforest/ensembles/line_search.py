"""Leaf values that minimise the loss itself, after a tree is grown on its slopes."""

from gpuforest.arrays import Array
from gpuforest.ensembles.losses import Loss, Rows
from gpuforest.formulas.elementary import TINY
from gpuforest.kernels.base import Kernels
from gpuforest.tree.draft import NODE_WEIGHT, Draft
from gpuforest.tree.finishing import node_sums
from gpuforest.tree.grower import Grower
from gpuforest.tree.sums import Quantiles, exact_sum, leaf_sums, whole_weights


def newton_steps(
    grower: Grower, draft: Draft, leaves: Array, curvatures: Array
) -> Array:
    """Give each leaf's residual over its curvature, from its mean residual."""
    xp, classes = grower.kernels.xp, leaves.shape[0]
    residuals = draft.values[:, 0] * draft.measures[:, NODE_WEIGHT]
    sums = node_sums(grower, draft, curvatures, leaves)
    steps = residuals / xp.where(sums > 0.0, sums, float("inf"))
    # Friedman's factor allows for the softmax's one redundant degree of freedom.
    return steps * ((classes - 1) / classes) if classes > 1 else steps


def huber_threshold(kernels: Kernels, rows: Rows, share: float) -> Array:
    """Give a quantile of the residuals' sizes, or their mean where that is zero."""
    sizes = kernels.xp.abs(rows.targets - rows.raw[:, 0])
    weights = whole_weights(kernels, rows.weights)
    quantile = Quantiles(kernels, sizes, weights).overall(share)
    mean = exact_sum(kernels, sizes * weights) / exact_sum(kernels, weights)
    return kernels.xp.where(quantile > 0.0, quantile, mean)


def robust_steps(
    kernels: Kernels,
    loss: Loss,
    draft: Draft,
    leaves: Array,
    residuals: Array,
    weights: Array,
    delta: Array,
) -> Array:
    """Give each leaf's quantile, or for Huber's loss one step from its median.

    `weights` are whole numbers.
    """
    xp, size = kernels.xp, draft.links.shape[0]
    share = loss.quantile if loss.line_search == "quantile" else 0.5
    steps = Quantiles(kernels, residuals, weights).by_group(leaves[0, :], size, share)
    if loss.line_search == "huber":
        excess = residuals - xp.take(steps, leaves[0, :])
        pulls = xp.minimum(xp.maximum(excess, -delta), delta) * weights
        pull, weight = (
            leaf_sums(kernels, amounts[None, :], leaves, draft.links)
            for amounts in (pulls, weights)
        )
        steps = steps + pull / xp.maximum(weight, TINY)
    return steps
