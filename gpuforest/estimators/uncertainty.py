"""Quantiles and prediction intervals, for forest regressors."""

from numbers import Real
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import like_input
from gpuforest.data.libraries import on_host
from gpuforest.estimators.bagged import Grown
from gpuforest.estimators.base import Estimator, on_one_state, squeezed
from gpuforest.estimators.out_of_bag import Metric, oob_attributes, tally_out_of_bag
from gpuforest.estimators.training import Training
from gpuforest.explain import intervals, state
from gpuforest.explain import leaf_targets as leaves
from gpuforest.explain.chances import standing_weights
from gpuforest.explain.quantiles import forest_quantiles
from gpuforest.fitted import Fitted


def _read_levels(quantiles: Any) -> Array:
    levels = np.asarray(on_host(quantiles))
    is_numeric = levels.dtype.kind in "iuf" and levels.size and levels.ndim <= 1
    if not is_numeric or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(
            "quantiles must be a number from 0 to 1, or a list of such numbers; "
            f"got {quantiles!r}."
        )
    return levels.astype(np.float64)


def leaf_targets(training: Training, grown: Grown) -> dict[str, Any]:
    """Give the attributes that hold each leaf's targets, in old trees and new."""
    kernels, (model, first_tree, bags, weights) = training.kernels, grown
    rows = (model.bins(kernels, training.table), training.targets, bags, weights)
    stored = leaves.collect_leaf_targets(kernels, model, first_tree, *rows)
    previous = training.previous
    if previous and (earlier := state.leaf_targets_of(previous.attributes)):
        stored = leaves.join_leaf_targets([earlier, stored])
    return dict(zip(state.LEAF_TARGETS, stored, strict=True))


def calibrated(
    training: Training, fitted: Fitted, criterion: str, metric: Metric
) -> dict[str, Any]:
    """Give the out-of-bag attributes, with those that calibrate intervals."""
    model, kind = fitted.model, intervals.CRITERIA.index(criterion)
    tally = tally_out_of_bag(training, fitted, intervals.with_moments(model, kind))
    means = tally._replace(raw=tally.raw[:, ::2].copy())
    attributes, rows = oob_attributes(training, means, metric), tally.is_scored
    if not rows.any():
        return attributes
    weights, targets = None, to_host(training.targets)
    if training.weights is not None and fitted.bags is not None:
        own = to_host(training.weights)
        weights = standing_weights(own, fitted.bags, model.n_rounds)[rows]
    limits = np.column_stack([targets.min(axis=0), targets.max(axis=0)])
    scored = (tally.raw[rows], targets[rows], weights, limits)
    calibration = intervals.calibrate(model, kind, *scored)
    return attributes | dict(zip(state.CALIBRATION, calibration, strict=True))


@on_one_state
def predict_quantiles(self: Estimator, X: Any, quantiles: Any) -> Array:
    """Give quantiles of the target: (rows, quantiles), or (rows,) for one number.

    Several outputs take an axis after the rows. Needs `store_leaf_targets=True`.
    Each answer is a training target, and a higher quantile is never lower.
    """
    fitted, levels = self._fitted, _read_levels(quantiles)
    if (stored := state.leaf_targets_of(fitted.attributes)) is None:
        raise ValueError("predict_quantiles needs a fit with store_leaf_targets=True.")
    kernels, table = self._open(X)
    with kernels.activate():
        key = f"leaf targets on {kernels.name} {kernels.xp.__name__} {kernels.device}"
        own = fitted.kept(
            key, lambda: leaves.LeafTargets(*map(kernels.asarray, stored))
        )
        answers = forest_quantiles(kernels, fitted.model, own, table, levels.ravel())
        answers = answers if levels.ndim else answers[:, :, 0]
        return like_input(squeezed(answers), X)


@on_one_state
def predict_interval(self: Estimator, X: Any, coverage: float = 0.9) -> Array:
    """Give bounds that hold this share of new targets: (rows, 2).

    Several outputs take an axis after the rows. Needs `oob_score=True`: the bounds
    are calibrated on out-of-bag residuals, within the training targets' range.
    """
    fitted = self._fitted
    if not isinstance(coverage, Real) or not 0.0 < float(coverage) < 1.0:
        raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}.")
    coverage = float(coverage)
    if (calibration := state.calibration_of(fitted.attributes)) is None:
        if state.QUANTILE_INTERVALS not in fitted.attributes:
            raise ValueError(
                "predict_interval needs a fit with bootstrap=True and "
                "oob_score=True that leaves some rows out of bag, to calibrate "
                "on. predict_quantiles gives bounds that are not calibrated."
            )
        return self.predict_quantiles(X, [0.5 - coverage / 2, 0.5 + coverage / 2])
    source = (fitted.model, calibration.criterion)
    moments = fitted.kept("moments", lambda: intervals.with_moments(*source))
    kernels, table = self._open(X)
    with kernels.activate():
        bounds = intervals.forest_intervals(
            kernels, moments, calibration, table, coverage
        )
        return like_input(squeezed(bounds), X)
