"""Classification and regression trees: from targets and weights to a finished draft."""

import math

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.binning import Binned
from gpuforest.formulas.elementary import TINY
from gpuforest.formulas.primitives import Value, real
from gpuforest.kernels.base import Kernels
from gpuforest.tree.absolute import AbsoluteSearch, sort_targets
from gpuforest.tree.draft import NODE_WEIGHT, Draft
from gpuforest.tree.finishing import measure_impurity, node_sums, prune
from gpuforest.tree.grower import Grower
from gpuforest.tree.plan import Plan
from gpuforest.tree.sums import exact_mean


def _fill_statistics(
    tree: Value,
    row: Value,
    counts: Value,
    weights: Value,
    centred: Value,
    statistics: Value,
) -> None:
    weight = 1.0 + 0.0 * real(row)
    if weights.shape[0] > 0:  # One line for all trees, or one for each.
        weight = weights[tree if weights.shape[0] > 1 else 0 * tree, row]
    if counts.shape[0] > 0:
        weight = weight * real(counts[tree, row])
    statistics[tree, row, 0] = weight
    for output in range(centred.shape[1]):
        statistics[tree, row, 1 + output] = weight * centred[row, output]


def _round_centre(kernels: Kernels, targets: Array, weights: Array | None) -> float:
    """Give a number near the mean, round enough that subtracting it is mostly exact."""
    mean = exact_mean(kernels, targets, weights)
    spread = exact_mean(kernels, kernels.xp.abs(targets - mean), weights)
    grid = max(2.0 ** (math.frexp(spread)[1] - 1) * (spread > 0.0), math.ulp(mean))
    return round(mean / grid) * grid


class Cart:
    """Grows trees for fixed targets: (rows, outputs) float64, or int32 class codes."""

    def __init__(
        self,
        kernels: Kernels,
        data: Binned,
        plan: Plan,
        targets: Array,
        weights: Array | None,
    ) -> None:
        xp = kernels.xp
        self.data, self.plan, self.targets = data, plan, targets
        self.labels, self._centred = None, kernels.empty((0, 0))
        if plan.class_counts:
            firsts = np.cumsum((0, *plan.class_counts[:-1]), dtype=np.int32)
            self.labels = kernels.asarray(targets + kernels.asarray(firsts))
            return
        if plan.rules.criterion == "absolute_error":
            self._sorted = sort_targets(kernels, targets)
            # Its search reads only weights. Values of one keep the grower's units sane.
            self._centred = kernels.zeros(targets.shape) + 1.0
            return
        centres = [
            _round_centre(kernels, targets[:, output], weights)
            if plan.rules.criterion == "squared_error"
            else 0.0
            for output in range(plan.outputs)
        ]
        self._centres = kernels.asarray(np.array(centres))
        self._centred = kernels.asarray(targets - self._centres)
        active = targets if weights is None else targets[weights > 0.0]
        self._range = (xp.min(active, axis=0), xp.max(active, axis=0))

    def grow(
        self, grower: Grower, weights: Array | None, counts: Array | None = None
    ) -> Draft:
        """Grow the grower's next batch.

        `weights` is (rows,) or (trees, rows), and multiplies (trees, rows) `counts`.
        """
        kernels, xp, rules = grower.kernels, grower.kernels.xp, self.plan.rules
        statistics = grower.space.statistics
        weights = kernels.empty((0, 0)) if weights is None else weights
        arrays = (
            kernels.empty((0, 0), xp.int32) if counts is None else counts,
            weights[None, :] if weights.ndim == 1 else weights,
            self._centred,
        )
        kernels.each(_fill_statistics, statistics.shape[:2], *arrays, statistics)
        if self.plan.class_counts:
            draft = grower.grow()
            prune(grower, draft)
        elif rules.criterion == "absolute_error":
            draft = AbsoluteSearch(grower, self._sorted).grow()
            prune(grower, draft)
        else:
            draft = self._grow_means(grower)
            prune(grower, draft)
        return draft

    def _grow_means(self, grower: Grower) -> Draft:
        xp, statistics = grower.kernels.xp, grower.space.statistics
        # Outputs share one scale while growing, which may be coarse for a small one.
        unrounded = xp.asarray(statistics, copy=True) if self.plan.outputs > 1 else None
        draft = grower.grow()
        leaves = grower.find_leaves(draft)
        measure_impurity(grower, draft, leaves)
        if unrounded is not None:
            weights = xp.maximum(draft.measures[:, NODE_WEIGHT], TINY)
            for output in range(self.plan.outputs):
                sums = node_sums(grower, draft, unrounded[:, :, 1 + output], leaves)
                draft.values[:, output] = sums / weights
        # Rounding must not carry a mean outside the targets' range.
        lowest, highest = self._range
        draft.values[...] = xp.minimum(
            xp.maximum(draft.values + self._centres, lowest), highest
        )
        return draft
