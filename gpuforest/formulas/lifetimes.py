"""Distributions of the noise in a log lifetime.

Each takes a standardised log time, and whether it is an event (1.0) or censored (0.0).
It gives minus the log likelihood, and its first two derivatives. For a censored time
that likelihood is the survival function.
"""

import math

from gpuforest.formulas.elementary import clip, exp, log, magnitude, maximum, minimum
from gpuforest.formulas.losses import logistic
from gpuforest.formulas.primitives import Value, where

Terms = tuple[Value, Value, Value]

_LOG_ROOT_TAU = 0.9189385332046728  # log(sqrt(2 pi))
_ROOT_TAU = math.sqrt(math.tau)
_MOST_LOG_HAZARD = 200.0


def _mills_ratio(size: Value) -> Value:
    """Give the normal tail beyond `size` >= 0 over the density there, to 12 digits.

    Times size + 4, it is smooth in t. The polynomial meets it at 18 Chebyshev points.
    """
    inverse = 1.0 / (size + 4.0)
    t = (size - 4.0) * inverse
    rest = 2.254795112e-06 + t * (1.50322699e-07 - t * 2.23777331e-07)
    rest = 1.112264752e-06 + t * (-1.4535078587e-05 + t * (-8.05394545e-07 + t * rest))
    rest = -4.410615631e-06 + t * (8.7917412556e-05 + t * rest)
    rest = 0.000334121837714 + t * (-0.000579208318762 + t * rest)
    rest = -0.008722272144522 + t * (0.004087843918652 + t * rest)
    rest = 0.151391760103383 + t * (-0.018900449722287 + t * rest)
    rest = 0.970409554949557 + t * (-0.46754096304088 + t * rest)
    return (1.89321906330798 + t * (-1.523770910819723 + t * rest)) * inverse


def normal_terms(z: Value, event: Value) -> Terms:
    half_square = 0.5 * z * z
    density = exp(-minimum(half_square, _MOST_LOG_HAZARD)) * (1.0 / _ROOT_TAU)
    ratio = _mills_ratio(magnitude(z))
    # Above zero, the survival function is taken over the density, lest both vanish.
    survival = where(z > 0.0, ratio, 1.0 - density * ratio)
    hazard = where(z > 0.0, 1.0, density) / survival
    surprise = half_square + _LOG_ROOT_TAU
    return (
        where(event > 0.0, surprise, where(z > 0.0, surprise, 0.0) - log(survival)),
        where(event > 0.0, z, hazard),
        where(event > 0.0, 1.0, clip(hazard * (hazard - z), 0.0, 1.0)),
    )


def logistic_terms(z: Value, event: Value) -> Terms:
    survival, failure = logistic(z)
    hazard = log(1.0 + exp(-magnitude(z))) + maximum(z, 0.0)
    return (
        (1.0 + event) * hazard - event * z,
        failure - event * survival,
        (1.0 + event) * failure * survival,
    )


def extreme_terms(z: Value, event: Value) -> Terms:
    """Gumbel's distribution of minima, under which the lifetime is Weibull's."""
    hazard = exp(minimum(z, _MOST_LOG_HAZARD))
    return (
        hazard + maximum(z - _MOST_LOG_HAZARD, 0.0) - event * z,
        hazard - event,
        hazard,
    )


DISTRIBUTIONS = {
    "normal": normal_terms,
    "logistic": logistic_terms,
    "extreme": extreme_terms,
}
