"""Boosting losses of one row, on the scale of the raw prediction.

Each loss has a value, and derivatives: the residual (the negative gradient) and the
hessian. `shape` is the loss's one parameter, where it has any. Terms that depend on the
target alone are left out.
"""

from gpuforest.formulas.elementary import (
    clip,
    exp,
    log,
    magnitude,
    maximum,
    minimum,
    sign,
)
from gpuforest.formulas.primitives import Value, where

Derivatives = tuple[Value, Value]


def squared_value(target: Value, raw: Value, shape: Value) -> Value:
    return 0.5 * (target - raw) * (target - raw)


def squared_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    return target - raw, 1.0


def absolute_value(target: Value, raw: Value, shape: Value) -> Value:
    return magnitude(target - raw)


def absolute_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    return sign(target - raw), 1.0


def quantile_value(target: Value, raw: Value, shape: Value) -> Value:
    return maximum(shape * (target - raw), (shape - 1.0) * (target - raw))


def quantile_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    # A row that is fitted exactly pulls neither way, or ties could stall the fit.
    return where(target > raw, shape, where(target < raw, shape - 1.0, 0.0)), 1.0


def huber_value(target: Value, raw: Value, shape: Value) -> Value:
    distance = magnitude(target - raw)
    near = minimum(distance, shape)
    return near * (distance - 0.5 * near)


def huber_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    return clip(target - raw, -shape, shape), 1.0


def poisson_value(target: Value, raw: Value, shape: Value) -> Value:
    return exp(raw) - target * raw


def poisson_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    mean = exp(raw)
    return target - mean, mean


def gamma_value(target: Value, raw: Value, shape: Value) -> Value:
    return raw + target * exp(-raw)


def gamma_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    ratio = target * exp(-raw)
    return ratio - 1.0, ratio


def tweedie_value(target: Value, raw: Value, shape: Value) -> Value:
    """`shape` is the power, strictly between 1 and 2."""
    pull = target * exp((1.0 - shape) * raw)
    return exp((2.0 - shape) * raw) / (2.0 - shape) - pull / (1.0 - shape)


def tweedie_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    pull = target * exp((1.0 - shape) * raw)
    push = exp((2.0 - shape) * raw)
    return pull - push, (2.0 - shape) * push + (shape - 1.0) * pull


def logistic(raw: Value) -> tuple[Value, Value]:
    """Give the probabilities of classes 0 and 1, each to full relative precision."""
    odds = exp(-magnitude(raw))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    return where(raw > 0.0, smaller, larger), where(raw > 0.0, larger, smaller)


def logistic_value(target: Value, raw: Value, shape: Value) -> Value:
    return log(1.0 + exp(-magnitude(raw))) + (maximum(raw, 0.0) - target * raw)


def logistic_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    negative, positive = logistic(raw)
    return where(target > 0.5, negative, -positive), negative * positive


def exponential_value(target: Value, raw: Value, shape: Value) -> Value:
    return exp((1.0 - 2.0 * target) * raw)


def exponential_derivatives(target: Value, raw: Value, shape: Value) -> Derivatives:
    value = exponential_value(target, raw, shape)
    return (2.0 * target - 1.0) * value, value


def largest_score(raw: Value, row: Value) -> Value:
    largest = raw[row, 0]
    for label in range(1, raw.shape[1]):
        largest = maximum(largest, raw[row, label])
    return largest


def total_odds(odds: Value, row: Value) -> Value:
    total = odds[row, 0]
    for label in range(1, odds.shape[1]):
        total = total + odds[row, label]
    return total


def softmax_derivatives(is_label: Value, probability: Value) -> Derivatives:
    return where(is_label, 1.0, 0.0) - probability, probability * (1.0 - probability)
