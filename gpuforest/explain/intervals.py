"""Prediction intervals of a regression forest, calibrated on out-of-bag residuals.

A row's *scale* is the standard deviation of the training targets that share its leaves,
plus a floor. Each training row's *score* is its absolute residual over its scale, both
from the trees that did not draw it. An interval reaches as many scales to either side
of the prediction as hold the wanted share of the scores, but not past the range of the
training targets.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.data.table import Table
from gpuforest.formulas.elementary import TINY
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model

CRITERIA = ("squared_error", "absolute_error", "poisson")
# Of the mean absolute residual. Trees that happen to agree do not prove a row certain.
FLOOR_SHARE = 0.25


class Calibration(NamedTuple):
    criterion: int  # In CRITERIA: what the nodes' impurity measures.
    floors: Array  # (outputs,)
    scores: Array  # (outputs, rows), rising
    shares: Array  # (outputs, rows): a new row's chance of a score up to this one
    limits: Array  # (outputs, 2): the least and greatest training target


def with_moments(model: Model, criterion: int) -> Model:
    """Follow each output's value with the mean square of the node's targets.

    Squares are taken about the first root's value, so that they cancel little.
    """
    values, impurity = model.trees.values, model.trees.impurity[:, None]
    squares = np.square(values - values[0])
    if CRITERIA[criterion] == "poisson":  # Half the deviance.
        variances = 2.0 * impurity * values
    elif CRITERIA[criterion] == "absolute_error":  # As for normal noise.
        variances = math.pi / 2.0 * np.square(impurity)
    else:
        variances = impurity
    if values.shape[1] > 1 and CRITERIA[criterion] != "poisson":
        # Impurity is a mean over the outputs, whose sizes may differ.
        sizes = squares.mean(axis=0)
        variances = variances * (sizes / max(sizes.mean(), TINY))
    moments = np.stack([values, squares + variances], axis=2)
    return model.with_values(moments.reshape(len(values), -1))


def _deviations(moments: Array, centres: Array) -> Array:
    xp, shifts = namespace_of(moments), moments[:, ::2] - centres
    return xp.sqrt(xp.maximum(moments[:, 1::2] - shifts * shifts, 0.0))


def calibrate(
    model: Model,
    criterion: int,
    moments: Array,
    targets: Array,
    weights: Array | None,
    limits: Array,
) -> Calibration:
    """Score host rows by their out-of-bag means of `with_moments`' values."""
    residuals = np.abs(targets - moments[:, ::2])
    weights = np.ones(len(targets)) if weights is None else weights / weights.max()
    typical = np.average(residuals, axis=0, weights=weights)
    floors = np.maximum(FLOOR_SHARE * typical, TINY)
    scores = (residuals / (_deviations(moments, model.trees.values[0]) + floors)).T
    order = np.argsort(scores, axis=1, kind="stable")
    # The new row counts too, and may have the highest score.
    total = weights.sum() + np.average(weights, weights=weights)
    held = np.tile(weights, (len(scores), 1))
    for limit in limits.T:
        # A lone extreme lies outside the other rows' range, where no interval reaches.
        is_extreme = (targets == limit).T
        held[is_extreme & (is_extreme.sum(axis=1, keepdims=True) == 1)] = 0.0
    shares = np.cumsum(np.take_along_axis(held, order, 1), axis=1) / total
    scores = np.take_along_axis(scores, order, 1)
    return Calibration(criterion, floors, scores, shares, limits)


def _multiples(calibration: Calibration, coverage: float) -> Array:
    scores, shares = calibration.scores, calibration.shares
    places = np.count_nonzero(shares < coverage - 1e-12, axis=1)
    if places.max() == scores.shape[1]:
        most = math.floor(1e6 * shares[:, -1].min()) / 1e6
        raise ValueError(
            f"coverage={coverage} is more than {scores.shape[1]:,} out-of-bag rows can "
            f"vouch for: it must be at most {most}."
        )
    return scores[np.arange(len(scores)), places]


def forest_intervals(
    kernels: Kernels,
    moments: Model,
    calibration: Calibration,
    table: Table,
    coverage: float,
) -> Array:
    """Give (rows, outputs, 2) bounds, from the model that `with_moments` made."""
    multiples = kernels.asarray(_multiples(calibration, coverage))
    means = moments.totals(kernels, table) / float(moments.trees.n_trees)
    scales = _deviations(means, kernels.asarray(moments.trees.values[0, ::2]))
    reach = multiples * (scales + kernels.asarray(calibration.floors))
    xp, limits = kernels.xp, kernels.asarray(calibration.limits)
    bounds = xp.stack([means[:, ::2] - reach, means[:, ::2] + reach], axis=2)
    return xp.minimum(xp.maximum(bounds, limits[:, :1]), limits[:, 1:])
