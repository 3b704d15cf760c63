"""From raw predictions to means and probabilities, and back."""

import math
from typing import Literal

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import exp
from gpuforest.formulas.losses import largest_score, logistic, total_odds
from gpuforest.formulas.primitives import Value
from gpuforest.kernels.base import Kernels

# "sorted" puts a row's quantiles in order, and "logits" is a logit for each label.
Link = Literal["identity", "sorted", "log", "logit", "half_logit", "logits", "softmax"]
LEAST_SHARE = 1e-15  # Keeps the raw score of a class of no weight finite.


def linked(link: Link, mean: float) -> float:
    """Give the raw prediction that stands for one mean."""
    if link == "identity":
        return mean
    if link == "log":
        return math.log(max(mean, 1e-300))
    mean = min(max(mean, LEAST_SHARE), 1.0 - LEAST_SHARE)
    return math.log(mean / (1.0 - mean)) / (1 + (link == "half_logit"))


def _subtract_largest(row: Value, raw: Value, results: Value) -> None:
    largest = largest_score(raw, row)
    for label in range(raw.shape[1]):
        results[row, label] = raw[row, label] - largest


def _exponentiate_cell(cell: Value, values: Value) -> None:
    values[cell] = exp(values[cell])


def exponentiated(kernels: Kernels, values: Array) -> Array:
    """Take the exponential in place."""
    cells = kernels.xp.reshape(values, (-1,))  # A flat pass vectorises on a CPU.
    kernels.each(_exponentiate_cell, cells.shape[0], cells)
    return values


def softmax_odds(kernels: Kernels, raw: Array) -> Array:
    """Give each class's probability over that of the row's likeliest."""
    shortfalls = kernels.empty(raw.shape)
    kernels.each(_subtract_largest, raw.shape[0], raw, shortfalls)
    return exponentiated(kernels, shortfalls)


def _store_probabilities(row: Value, factor: Value, raw: Value, results: Value) -> None:
    negative, positive = logistic(factor * raw[row, 0])
    results[row, 0] = negative
    results[row, 1] = positive


def _store_probability(cell: Value, raw: Value, results: Value) -> None:
    results[cell] = logistic(raw[cell])[1]


def _normalise_odds(row: Value, odds: Value) -> None:
    factor = 1.0 / total_odds(odds, row)
    for label in range(odds.shape[1]):
        odds[row, label] *= factor


def inverse_link(kernels: Kernels, link: Link, raw: Array) -> Array:
    """Turn (rows, outputs) raw predictions into means, or class probabilities."""
    if link == "identity":
        return raw
    if link == "sorted":
        return kernels.xp.sort(raw, axis=1)
    if link == "log":
        return exponentiated(kernels, kernels.xp.asarray(raw, copy=True))
    if link == "softmax":
        results = softmax_odds(kernels, raw)
        kernels.each(_normalise_odds, raw.shape[0], results)
    elif link == "logits":
        results = kernels.empty(raw.shape)
        cells = [kernels.xp.reshape(array, (-1,)) for array in (raw, results)]
        kernels.each(_store_probability, cells[0].shape[0], *cells)
    else:
        results = kernels.empty((raw.shape[0], 2))
        factor = 1.0 if link == "logit" else 2.0
        kernels.each(_store_probabilities, raw.shape[0], factor, raw, results)
    return results
