"""What a booster needs of its loss, built on the formulas of one row."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.formulas import losses as formulas
from gpuforest.formulas.elementary import exp, log
from gpuforest.formulas.losses import (
    largest_score,
    logistic,
    softmax_slope,
    total_odds,
)
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.tree.sums import Quantiles, exact_mean, group_sums, whole_weights

Link = Literal["identity", "log", "logit", "half_logit", "softmax"]
# How a leaf's value is found where the curvature does not give it.
LineSearch = Literal["quantile", "huber"]


class Rows(NamedTuple):
    """The arrays that a loss reads."""

    targets: Array  # (rows,) float64; a class is its code
    raw: Array  # (rows, trees per round)
    weights: Array  # (rows,), or empty if all are one
    shape: Array  # (1,) the loss's parameter


class Loss(ABC):
    link: Link = "identity"
    outputs = 1  # Trees per round.
    shape = 0.0
    line_search: LineSearch | None = None
    quantile = 0.5  # Of a leaf's residuals; for Huber's loss, of all their sizes.
    has_curvature = True  # Otherwise it is one everywhere.
    is_replayable = True  # Its slopes and values call nothing but the kernels.

    @abstractmethod
    def baseline(
        self, kernels: Kernels, targets: Array, weights: Array | None
    ) -> Array:
        """Give the best constant raw prediction, on the host."""

    @abstractmethod
    def fill_slopes(self, kernels: Kernels, rows: Rows, statistics: Array) -> None:
        """Write (outputs, rows, 2): weighted curvatures and residuals."""

    @abstractmethod
    def values(self, kernels: Kernels, rows: Rows) -> Array:
        """Give each row's loss, unweighted."""


def _weight_of(weights: Value, row: Value) -> Value:
    if weights.shape[0] == 0:
        return 1.0
    return weights[row]


@functools.cache
def _slope_routine(slope: Callable[..., Any]) -> Routine:
    # Flat arrays, so that a CPU can see the strides and vectorise.
    def fill_slope(
        row: Value,
        targets: Value,
        raw: Value,
        weights: Value,
        shape: Value,
        pairs: Value,
    ) -> None:
        residual, curvature = slope(targets[row], raw[row], shape[0])
        weight = _weight_of(weights, row)
        pairs[2 * row] = weight * curvature
        pairs[2 * row + 1] = weight * residual

    return fill_slope


@functools.cache
def _value_routine(value: Callable[..., Any]) -> Routine:
    def fill_value(
        row: Value, targets: Value, raw: Value, shape: Value, results: Value
    ) -> None:
        results[row] = value(targets[row], raw[row], shape[0])

    return fill_value


@dataclass(frozen=True)
class FormulaLoss(Loss):
    """A loss of one raw prediction, from its two formulas."""

    value: Callable[..., Any]
    slope: Callable[..., Any]
    link: Link = "identity"
    shape: float = 0.0
    line_search: LineSearch | None = None
    quantile: float = 0.5
    has_curvature: bool = True

    def baseline(
        self, kernels: Kernels, targets: Array, weights: Array | None
    ) -> Array:
        if self.line_search is not None:
            share = self.quantile if self.line_search == "quantile" else 0.5
            whole = _whole_or_ones(kernels, weights, targets.shape[0])
            return to_host(Quantiles(kernels, targets, whole).overall(share))
        return np.array([linked_mean(kernels, self.link, targets, weights)])

    def fill_slopes(self, kernels: Kernels, rows: Rows, statistics: Array) -> None:
        raw, pairs = (
            kernels.xp.reshape(array, (-1,)) for array in (rows.raw, statistics)
        )
        arrays = (rows.targets, raw, rows.weights, rows.shape, pairs)
        kernels.each(_slope_routine(self.slope), raw.shape[0], *arrays)

    def values(self, kernels: Kernels, rows: Rows) -> Array:
        raw = kernels.xp.reshape(rows.raw, (-1,))
        results = kernels.empty(raw.shape[0])
        arrays = (rows.targets, raw, rows.shape, results)
        kernels.each(_value_routine(self.value), raw.shape[0], *arrays)
        return results


_LEAST_SHARE = 1e-15  # Keeps the raw score of a class of no weight finite.


def linked_mean(
    kernels: Kernels, link: Link, targets: Array, weights: Array | None
) -> float:
    """Give the raw prediction that stands for the targets' mean."""
    mean = exact_mean(kernels, targets, weights)
    # A second pass removes the first one's rounding, which an offset magnifies.
    mean += exact_mean(kernels, targets - mean, weights)
    if link == "log":
        mean = math.log(max(mean, 1e-300))
    elif link != "identity":
        mean = min(max(mean, _LEAST_SHARE), 1.0 - _LEAST_SHARE)
        mean = math.log(mean / (1.0 - mean)) / (1 + (link == "half_logit"))
    return mean


def _whole_or_ones(kernels: Kernels, weights: Array | None, rows: int) -> Array:
    return (
        kernels.zeros(rows) + 1.0
        if weights is None
        else whole_weights(kernels, weights)
    )


def _store_shortfalls(row: Value, raw: Value, results: Value) -> None:
    largest = largest_score(raw, row)
    for label in range(raw.shape[1]):
        results[row, label] = raw[row, label] - largest


def _exponentiate(cell: Value, values: Value) -> None:
    values[cell] = exp(values[cell])


def _odds(kernels: Kernels, raw: Array) -> Array:
    """Give each class's probability over that of the row's likeliest."""
    odds = kernels.empty(raw.shape)
    kernels.each(_store_shortfalls, raw.shape[0], raw, odds)
    cells = kernels.xp.reshape(odds, (-1,))  # A flat pass vectorises on a CPU.
    kernels.each(_exponentiate, cells.shape[0], cells)
    return odds


def _fill_softmax_slopes(
    row: Value, targets: Value, odds: Value, weights: Value, statistics: Value
) -> None:
    factor = 1.0 / total_odds(odds, row)
    target, weight = targets[row], _weight_of(weights, row)
    for label in range(odds.shape[1]):
        is_label = target == real(label)
        residual, curvature = softmax_slope(is_label, odds[row, label] * factor)
        statistics[label, row, 0] = weight * curvature
        statistics[label, row, 1] = weight * residual


def _fill_softmax_value(
    row: Value, targets: Value, raw: Value, odds: Value, results: Value
) -> None:
    own = raw[row, integer(targets[row])]
    results[row] = log(total_odds(odds, row)) + (largest_score(raw, row) - own)


@dataclass(frozen=True)
class SoftmaxLoss(Loss):
    outputs: int
    link: Link = "softmax"

    def baseline(
        self, kernels: Kernels, targets: Array, weights: Array | None
    ) -> Array:
        whole = _whole_or_ones(kernels, weights, targets.shape[0])
        sizes = to_host(group_sums(kernels, whole, integer(targets), self.outputs))
        scores = np.log(np.maximum(sizes / sizes.sum(), _LEAST_SHARE))
        return scores - scores.mean()

    def fill_slopes(self, kernels: Kernels, rows: Rows, statistics: Array) -> None:
        arrays = (rows.targets, _odds(kernels, rows.raw), rows.weights, statistics)
        kernels.each(_fill_softmax_slopes, rows.raw.shape[0], *arrays)

    def values(self, kernels: Kernels, rows: Rows) -> Array:
        results = kernels.empty(rows.raw.shape[0])
        arrays = (rows.targets, rows.raw, _odds(kernels, rows.raw), results)
        kernels.each(_fill_softmax_value, results.shape[0], *arrays)
        return results


def named_loss(name: str, shape: float = 0.0, classes: int = 0) -> Loss:
    """Give a built-in loss. `shape` is a quantile, Huber's too, or Tweedie's power."""
    if name == "log_loss" and classes > 2:
        return SoftmaxLoss(classes)
    kinds: dict[str, tuple[str, dict[str, Any]]] = {
        "squared_error": ("squared", {"has_curvature": False}),
        "absolute_error": ("absolute", {"line_search": "quantile"}),
        "quantile": ("quantile", {"line_search": "quantile", "quantile": shape}),
        "huber": ("huber", {"line_search": "huber", "quantile": shape}),
        "poisson": ("poisson", {"link": "log"}),
        "gamma": ("gamma", {"link": "log"}),
        "tweedie": ("tweedie", {"link": "log"}),
        "log_loss": ("logistic", {"link": "logit"}),
        "exponential": ("exponential", {"link": "half_logit"}),
    }
    stem, options = kinds[name]
    value, slope = (getattr(formulas, f"{stem}_{part}") for part in ("value", "slope"))
    return FormulaLoss(value, slope, shape=float(shape), **options)


def _store_mean(row: Value, raw: Value, results: Value) -> None:
    results[row, 0] = exp(raw[row, 0])


def _store_two_probabilities(
    row: Value, factor: Value, raw: Value, results: Value
) -> None:
    negative, positive = logistic(factor * raw[row, 0])
    results[row, 0] = negative
    results[row, 1] = positive


def _normalise(row: Value, odds: Value) -> None:
    factor = 1.0 / total_odds(odds, row)
    for label in range(odds.shape[1]):
        odds[row, label] *= factor


def inverse_link(kernels: Kernels, link: Link, raw: Array) -> Array:
    """Turn (rows, outputs) raw predictions into means, or class probabilities."""
    if link == "identity":
        return raw
    rows = raw.shape[0]
    if link == "softmax":
        results = _odds(kernels, raw)
        kernels.each(_normalise, rows, results)
    elif link == "log":
        results = kernels.empty(raw.shape)
        kernels.each(_store_mean, rows, raw, results)
    else:
        results = kernels.empty((rows, 2))
        factor = 1.0 if link == "logit" else 2.0
        kernels.each(_store_two_probabilities, rows, factor, raw, results)
    return results
