"""A class for each loss, with all that a booster needs to know of it."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.boosting.data import Rows, weight_of
from gpuforest.boosting.leaf_quantiles import leaf_quantiles, summable_weights
from gpuforest.boosting.links import (
    LEAST_SHARE,
    Link,
    exponentiated,
    linked,
    softmax_odds,
)
from gpuforest.data.limits import check_counts
from gpuforest.formulas import losses as formulas
from gpuforest.formulas.elementary import TINY, log
from gpuforest.formulas.layout import CHILD
from gpuforest.formulas.losses import largest_score, softmax_derivatives, total_odds
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.tree import sums
from gpuforest.tree.draft import Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.sums import Quantiles, exact_mean, exact_sum, whole_weights

_DECILE_SAMPLE = 4096
_LONGEST_LOG_RATIO = 30.0  # Of two exposures, lest a row's weight round to zero.


def lowest_decile(values: Array) -> float:
    """Give roughly that of the positive values."""
    positive = values[values > 0.0]
    sample = positive[:: 1 + positive.shape[0] // _DECILE_SAMPLE]
    return float(namespace_of(values).sort(sample)[sample.shape[0] // 10])


class Objective(ABC):
    """One fit's loss. `raw` is always the rows' (rows, outputs) raw predictions."""

    name: str
    link: Link = "identity"
    outputs = 1
    trees = 1  # In a round. A leaf holds `outputs // trees` values.
    channels = 1  # Gradients of a row in the search for one tree's splits.
    has_hessian = True  # Otherwise it is one everywhere.
    reads_offsets = False  # `start` allows for them; else `starting_point` does.
    refits = False  # `refit` gives the leaves' values, in place of Newton's steps.
    # Whether `refit`, and the other methods of a round, call nothing but the kernels.
    refit_is_replayable = False
    is_replayable = True

    @property
    def longest_step(self) -> float:
        """Behind a link the hessian may vanish, and a free step would diverge."""
        return math.inf if self.link == "identity" else 4.0

    def check(self, rows: Rows) -> None:
        """Refuse targets that cannot be fitted."""
        if self.link == "log":
            check_counts(rows.targets, f"loss={self.name!r}")

    def for_binning(self, kernels: Kernels, rows: Rows) -> Rows:
        """Give the rows with the weights by which bins are to be evened out."""
        return rows

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        """Give a set of rows with whatever is worked out just once, in its `side`."""
        return rows

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        """Give the best constant raw prediction, on the host: (outputs,)."""
        targets = rows.targets[:, 0]
        mean = exact_mean(kernels, targets, rows.weights)
        # A second pass removes the first one's rounding, which an offset magnifies.
        mean += exact_mean(kernels, targets - mean, rows.weights)
        return np.array([linked(self.link, mean)])

    def adapt(self, kernels: Kernels, rows: Rows, raw: Array) -> None:  # noqa: B027
        """Set whatever in the loss itself follows the predictions."""

    def begin_round(self, grower: Grower, rows: Rows, raw: Array) -> None:
        """Look at the round's training rows, before their derivatives are asked for."""
        self.adapt(grower.kernels, rows, raw)

    @abstractmethod
    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        """Write (trees, rows, 1 + channels): weighted hessian and minus gradients."""

    @abstractmethod
    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        """Give each row's loss, unweighted. Their weighted mean is the metric."""

    def refit(
        self,
        grower: Grower,
        draft: Draft,
        leaves: Array,
        rows: Rows,
        raw: Array,
        rate: float,
    ) -> Draft:
        """Give the trees with better values in their leaves, times `rate`."""
        return draft

    def least_hessian(self, kernels: Kernels, rows: Rows) -> float:
        """Give the factor by which the targets' unit scales a small hessian."""
        return 1.0

    def loss_scale(self, kernels: Kernels, rows: Rows, first_loss: float) -> float:
        """Give the size of the loss, by which a tolerance shrinks."""
        return abs(first_loss) if self.link == "identity" else 1.0


@functools.cache
def _routines(
    value: Callable[..., Any], derivative: Callable[..., Any]
) -> tuple[Routine, Routine]:
    # Flat arrays, so that a CPU can see the strides and vectorise.
    def fill_loss(
        row: Value, targets: Value, raw: Value, shape: Value, results: Value
    ) -> None:
        results[row] = value(targets[row], raw[row], shape[0])

    def fill_derivatives(
        row: Value,
        targets: Value,
        raw: Value,
        shape: Value,
        pairs: Value,
        weights: Value,
    ) -> None:
        residual, hessian = derivative(targets[row], raw[row], shape[0])
        weight = weight_of(weights, row)
        pairs[2 * row] = weight * hessian
        pairs[2 * row + 1] = weight * residual

    return fill_loss, fill_derivatives


class Pointwise(Objective):
    """A loss of one raw prediction, given by two formulas of (target, raw, shape).

    One gives the loss, and the other minus its gradient, and its hessian.
    """

    pair: ClassVar[tuple[Callable[..., Any], Callable[..., Any]]]

    def __init__(self, shape: float = 0.0) -> None:
        self.shape = float(shape)

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        self._shape = kernels.zeros(1) + self.shape
        return rows

    def _flat(self, kernels: Kernels, *arrays: Array) -> list[Array]:
        return [kernels.xp.reshape(array, (-1,)) for array in arrays]

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        arrays = self._flat(kernels, rows.targets, raw, self._shape, statistics)
        weights = rows.weights_or_empty(kernels)
        kernels.each(_routines(*self.pair)[1], rows.n_rows, *arrays, weights)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        results = kernels.empty(rows.n_rows)
        arrays = self._flat(kernels, rows.targets, raw, self._shape)
        kernels.each(_routines(*self.pair)[0], rows.n_rows, *arrays, results)
        return results


class SquaredError(Pointwise):
    name, has_hessian = "squared_error", False
    pair = formulas.squared_value, formulas.squared_derivatives


class AbsoluteError(Pointwise):
    """Its gradient says nothing of a step's length, so a leaf takes a quantile."""

    name, refits, share = "absolute_error", True, 0.5
    pair = formulas.absolute_value, formulas.absolute_derivatives

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        whole = whole_weights(kernels, rows.weights_or_ones(kernels))
        quantiles = Quantiles(kernels, rows.targets[:, 0], whole)
        return to_host(quantiles.overall(self.share))

    def refit(
        self,
        grower: Grower,
        draft: Draft,
        leaves: Array,
        rows: Rows,
        raw: Array,
        rate: float,
    ) -> Draft:
        kernels, whole = grower.kernels, summable_weights(grower, draft, leaves)
        residuals = rows.targets[:, 0] - raw[:, 0]
        steps = self._steps(kernels, draft.links, leaves, residuals, whole)
        return with_leaf_values(draft, rate * steps)

    def _steps(
        self, kernels: Kernels, links: Array, leaves: Array, errors: Array, whole: Array
    ) -> Array:
        shares = kernels.zeros(links.shape[0]) + self.share
        return leaf_quantiles(kernels, errors[None, :], whole, leaves, shares)


class Quantile(AbsoluteError):
    name = "quantile"
    pair = formulas.quantile_value, formulas.quantile_derivatives

    def __init__(self, shape: float) -> None:
        self.shape = self.share = float(shape)


class Huber(AbsoluteError):
    """`shape` is the share of the residuals that count as squared."""

    name, is_replayable = "huber", False
    pair = formulas.huber_value, formulas.huber_derivatives

    def adapt(self, kernels: Kernels, rows: Rows, raw: Array) -> None:
        """Set the threshold to that quantile, or where it is zero to the mean."""
        xp = kernels.xp
        sizes = xp.abs(rows.targets[:, 0] - raw[:, 0])
        whole = whole_weights(kernels, rows.weights_or_ones(kernels))
        quantile = Quantiles(kernels, sizes, whole).overall(self.shape)
        mean = exact_sum(kernels, sizes * whole) / exact_sum(kernels, whole)
        self._shape[...] = xp.where(quantile > 0.0, quantile, mean)

    def _steps(
        self, kernels: Kernels, links: Array, leaves: Array, errors: Array, whole: Array
    ) -> Array:
        """Take one step from each leaf's median."""
        xp, medians = kernels.xp, super()._steps(kernels, links, leaves, errors, whole)
        whole = whole[0, :, 0]
        excess = errors - xp.take(medians, leaves[0, :])
        pulls = xp.minimum(xp.maximum(excess, -self._shape), self._shape) * whole
        pull, weight = (
            sums.leaf_sums(kernels, amounts[None, :], leaves, links)
            for amounts in (pulls, whole)
        )
        return medians + pull / xp.maximum(weight, TINY)


class Tweedie(Pointwise):
    """`shape` is the power. The loss grows as the targets' unit to two less that."""

    name, link = "tweedie", "log"
    pair = formulas.tweedie_value, formulas.tweedie_derivatives

    def for_binning(self, kernels: Kernels, rows: Rows) -> Rows:
        """An exposure counts as it would if it weighed the row's rate."""
        if rows.offsets is None:
            return rows
        xp, logs = kernels.xp, (2.0 - self.shape) * rows.offsets[:, 0]
        logs = xp.clip(logs - xp.max(logs), -_LONGEST_LOG_RATIO, None)
        exposures = exponentiated(kernels, kernels.asarray(logs))
        return replace(rows, weights=exposures * rows.weights_or_ones(kernels))

    def least_hessian(self, kernels: Kernels, rows: Rows) -> float:
        targets, weights = rows.targets[:, 0], rows.weights
        active = None if weights is None else kernels.xp.sign(weights)
        small = lowest_decile(targets if active is None else targets * active)
        return math.pow(
            min(small, exact_mean(kernels, targets, active)), 2.0 - self.shape
        )

    def loss_scale(self, kernels: Kernels, rows: Rows, first_loss: float) -> float:
        """The loss itself has an arbitrary offset."""
        mean = exact_mean(kernels, rows.targets[:, 0], rows.weights)
        return math.pow(mean, 2.0 - self.shape)


class Poisson(Tweedie):
    name = "poisson"
    pair = formulas.poisson_value, formulas.poisson_derivatives

    def __init__(self, shape: float = 1.0) -> None:
        self.shape = 1.0


class Gamma(Pointwise):
    name, link = "gamma", "log"
    pair = formulas.gamma_value, formulas.gamma_derivatives

    def check(self, rows: Rows) -> None:
        check_counts(rows.targets, "loss='gamma'", allows_zero=False)


class Logistic(Pointwise):
    name, link = "log_loss", "logit"
    pair = formulas.logistic_value, formulas.logistic_derivatives


class Exponential(Pointwise):
    name, link = "exponential", "half_logit"
    pair = formulas.exponential_value, formulas.exponential_derivatives

    def check(self, rows: Rows) -> None:
        if (classes := int(namespace_of(rows.targets).max(rows.targets)) + 1) > 2:
            raise ValueError(
                f"loss='exponential' is only suitable for two classes, and y has "
                f"{classes}. Use loss='log_loss'."
            )


def _fill_softmax_derivatives(
    row: Value, targets: Value, odds: Value, weights: Value, statistics: Value
) -> None:
    factor = 1.0 / total_odds(odds, row)
    target, weight = targets[row, 0], weight_of(weights, row)
    for label in range(odds.shape[1]):
        is_label = target == real(label)
        residual, hessian = softmax_derivatives(is_label, odds[row, label] * factor)
        statistics[label, row, 0] = weight * hessian
        statistics[label, row, 1] = weight * residual


def _fill_softmax_loss(
    row: Value, targets: Value, raw: Value, odds: Value, results: Value
) -> None:
    own = raw[row, integer(targets[row, 0])]
    results[row] = log(total_odds(odds, row)) + (largest_score(raw, row) - own)


class Softmax(Objective):
    name, link = "log_loss", "softmax"

    def __init__(self, classes: int) -> None:
        self.outputs = self.trees = classes

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        whole = whole_weights(kernels, rows.weights_or_ones(kernels))
        labels = integer(rows.targets[:, 0])
        sizes = to_host(sums.group_sums(kernels, whole, labels, self.outputs))
        scores = np.log(np.maximum(sizes / sizes.sum(), LEAST_SHARE))
        return scores - scores.mean()

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        odds, weights = softmax_odds(kernels, raw), rows.weights_or_empty(kernels)
        arrays = (rows.targets, odds, weights, statistics)
        kernels.each(_fill_softmax_derivatives, rows.n_rows, *arrays)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        results = kernels.empty(rows.n_rows)
        arrays = (rows.targets, raw, softmax_odds(kernels, raw), results)
        kernels.each(_fill_softmax_loss, rows.n_rows, *arrays)
        return results


def with_leaf_values(draft: Draft, values: Array) -> Draft:
    """Put a value in each leaf, in place, from an array with one for every node."""
    is_leaf = draft.links[:, CHILD] == 0
    draft.values[:, 0] = namespace_of(values).where(is_leaf, values, draft.values[:, 0])
    return draft


_REGRESSION = (SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie)
_BY_NAME = {kind.name: kind for kind in (*_REGRESSION, Logistic, Exponential)}


def named_objective(name: str, shape: float, classes: int) -> Objective:
    is_softmax = name == "log_loss" and classes > 2
    return Softmax(classes) if is_softmax else _BY_NAME[name](shape)
