"""Several targets, labels or quantiles, each with a tree of its own in every round."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.data import Rows, weight_of
from gpuforest.boosting.leaf_quantiles import leaf_quantiles, summable_weights
from gpuforest.boosting.links import Link
from gpuforest.boosting.objectives import (
    AbsoluteError,
    Objective,
    Pointwise,
    with_leaf_values,
)
from gpuforest.formulas.elementary import minimum
from gpuforest.formulas.layout import TREE
from gpuforest.formulas.primitives import Value, real
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.tree.draft import Draft
from gpuforest.tree.grower import Grower


def _target_of(targets: Value, row: Value, output: Value) -> Value:
    """Quantiles share their one column."""
    return targets[row, minimum(output, targets.shape[1] - 1)]


@functools.cache
def _routines(
    value: Callable[..., Any], derivative: Callable[..., Any]
) -> tuple[Routine, Routine]:
    def fill_mean_loss(
        row: Value, targets: Value, raw: Value, shapes: Value, results: Value
    ) -> None:
        total = 0.0 * real(row)
        for output in range(raw.shape[1]):
            target = _target_of(targets, row, output)
            total = total + value(target, raw[row, output], shapes[output])
        results[row] = total * (1.0 / real(raw.shape[1] + 0))

    def fill_output_derivatives(
        row: Value,
        targets: Value,
        raw: Value,
        shapes: Value,
        weights: Value,
        statistics: Value,
    ) -> None:
        weight = weight_of(weights, row)
        for output in range(raw.shape[1]):
            target = _target_of(targets, row, output)
            residual, hessian = derivative(target, raw[row, output], shapes[output])
            statistics[output, row, 0] = weight * hessian
            statistics[output, row, 1] = weight * residual

    return fill_mean_loss, fill_output_derivatives


def _fill_residuals(row: Value, targets: Value, raw: Value, residuals: Value) -> None:
    for output in range(raw.shape[1]):
        residuals[output, row] = _target_of(targets, row, output) - raw[row, output]


class SeveralOutputs(Objective):
    """The mean of losses of one kind, one for each output."""

    def __init__(self, parts: Sequence[Pointwise], link: Link) -> None:
        self._parts, self.link, first = parts, link, parts[0]
        self.outputs = self.trees = len(parts)
        self.name, self.has_hessian = first.name, first.has_hessian
        self.refits = first.refits

    @property
    def longest_step(self) -> float:
        return self._parts[0].longest_step

    def _by_output(self, rows: Rows) -> list[tuple[Pointwise, Rows]]:
        columns = (min(k, rows.targets.shape[1] - 1) for k in range(self.outputs))
        return [
            (part, replace(rows, targets=rows.targets[:, column : column + 1]))
            for part, column in zip(self._parts, columns, strict=True)
        ]

    def check(self, rows: Rows) -> None:
        self._parts[0].check(rows)

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        self._shapes = kernels.asarray(np.array([part.shape for part in self._parts]))
        return rows

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        starts = [part.start(kernels, own) for part, own in self._by_output(rows)]
        return np.concatenate(starts)

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        arrays = (rows.targets, raw, self._shapes, rows.weights_or_empty(kernels))
        routine = _routines(*self._parts[0].pair)[1]
        kernels.each(routine, rows.n_rows, *arrays, statistics)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        results = kernels.empty(rows.n_rows)
        arrays = (rows.targets, raw, self._shapes, results)
        kernels.each(_routines(*self._parts[0].pair)[0], rows.n_rows, *arrays)
        return results

    def refit(
        self,
        grower: Grower,
        draft: Draft,
        leaves: Array,
        rows: Rows,
        raw: Array,
        rate: float,
    ) -> Draft:
        kernels, xp = grower.kernels, grower.kernels.xp
        whole = summable_weights(grower, draft, leaves)
        residuals = kernels.empty(leaves.shape)
        kernels.each(_fill_residuals, rows.n_rows, rows.targets, raw, residuals)
        shares = [part.share for part in self._parts if isinstance(part, AbsoluteError)]
        by_node = xp.take(kernels.asarray(np.array(shares)), draft.links[:, TREE])
        steps = leaf_quantiles(kernels, residuals, whole, leaves, by_node)
        return with_leaf_values(draft, rate * steps)

    def least_hessian(self, kernels: Kernels, rows: Rows) -> float:
        pairs = self._by_output(rows)
        return min(part.least_hessian(kernels, own) for part, own in pairs)

    def loss_scale(self, kernels: Kernels, rows: Rows, first_loss: float) -> float:
        pairs = self._by_output(rows)
        return fmean(part.loss_scale(kernels, own, first_loss) for part, own in pairs)
