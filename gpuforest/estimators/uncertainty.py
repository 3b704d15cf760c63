"""Quantiles and prediction intervals, for forest regressors."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import like_input
from gpuforest.data.libraries import on_host
from gpuforest.estimators.bagged import Bagged, Grown
from gpuforest.estimators.base import on_one_state
from gpuforest.estimators.fitted import Fitted
from gpuforest.estimators.growth import ValueCriterion
from gpuforest.estimators.out_of_bag import tally_out_of_bag
from gpuforest.estimators.parameters import parameter, with_parameters
from gpuforest.estimators.tasks import Regressor
from gpuforest.estimators.training import Training
from gpuforest.explain.chances import standing_weights
from gpuforest.explain.intervals import (
    CRITERIA,
    calibrate,
    forest_intervals,
    with_moments,
)
from gpuforest.explain.leaf_targets import (
    LeafTargets,
    collect_leaf_targets,
    join_leaf_targets,
)
from gpuforest.explain.quantiles import forest_quantiles
from gpuforest.explain.state import (
    CALIBRATION,
    LEAF_TARGETS,
    QUANTILE_INTERVALS,
    calibration_of,
    leaf_targets_of,
)


def _read_levels(quantiles: Any) -> Array:
    levels = np.asarray(on_host(quantiles))
    is_numeric = levels.dtype.kind in "iuf" and levels.size and levels.ndim <= 1
    if not is_numeric or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(
            "quantiles must be a number from 0 to 1, or a list of such numbers; "
            f"got {quantiles!r}."
        )
    return levels.astype(np.float64)


def _without_single_output(answers: Array) -> Array:
    return answers[:, 0, ...] if answers.shape[1] == 1 else answers


@with_parameters
class Uncertainty(ValueCriterion, Regressor, Bagged):
    """Bagged regression trees that also tell how far the target may lie."""

    _: KW_ONLY
    store_leaf_targets: bool = parameter(
        False,
        "Keep the training targets of each leaf, for `predict_quantiles`.",
        "boolean",
    )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        goes_on = self.warm_start and self.__sklearn_is_fitted__()
        is_lacking = goes_on and leaf_targets_of(self._fitted.attributes) is None
        if self.store_leaf_targets and is_lacking:
            raise ValueError(
                "A warm start cannot switch store_leaf_targets on: the earlier trees "
                "did not keep theirs."
            )

    def _leaf_state(self, training: Training, grown: Grown) -> dict[str, Any]:
        if not self.store_leaf_targets:
            return {}
        model, first_tree, bags, weights = grown
        bins = model.bins(training.kernels, training.table)
        stored = collect_leaf_targets(
            training.kernels, model, first_tree, bins, training.targets, bags, weights
        )
        previous = training.previous
        earlier = None if previous is None else leaf_targets_of(previous.attributes)
        if earlier is not None:
            stored = join_leaf_targets([earlier, stored])
        return dict(zip(LEAF_TARGETS, stored, strict=True))

    def _out_of_bag(self, training: Training, fitted: Fitted) -> dict[str, Any]:
        criterion = CRITERIA.index(self.criterion)
        moments = with_moments(fitted.model, criterion)
        tally = tally_out_of_bag(training, moments, fitted.bags)
        means = tally._replace(raw=tally.raw[:, ::2].copy())
        attributes, rows = self._out_of_bag_scores(training, means), tally.is_scored
        if not rows.any():
            return attributes
        weights = None
        if training.weights is not None and fitted.bags is not None:
            trees = fitted.model.n_rounds
            weights = standing_weights(to_host(training.weights), fitted.bags, trees)[
                rows
            ]
        scored = (tally.raw[rows], tally.targets[rows], weights)
        limits = np.column_stack([tally.targets.min(axis=0), tally.targets.max(axis=0)])
        calibration = calibrate(fitted.model, criterion, *scored, limits)
        return attributes | dict(zip(CALIBRATION, calibration, strict=True))

    @on_one_state
    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Give quantiles of the target: (rows, quantiles), or (rows,) for one number.

        Several outputs take an axis after the rows. Needs `store_leaf_targets=True`.
        Each answer is a training target, and a higher quantile is never lower.
        """
        fitted, levels = self._fitted, _read_levels(quantiles)
        if (stored := leaf_targets_of(fitted.attributes)) is None:
            raise ValueError(
                "predict_quantiles needs a fit with store_leaf_targets=True."
            )
        kernels, table = self._open(X)
        with kernels.activate():
            key = (
                f"leaf targets on {kernels.name} {kernels.xp.__name__} {kernels.device}"
            )
            if key not in fitted.cache:
                fitted.cache[key] = LeafTargets(*map(kernels.asarray, stored))
            answers = forest_quantiles(
                kernels, fitted.model, fitted.cache[key], table, levels.reshape(-1)
            )
            answers = answers if levels.ndim else answers[:, :, 0]
            return like_input(_without_single_output(answers), X)

    @on_one_state
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Give bounds that hold this share of new targets: (rows, 2).

        Several outputs take an axis after the rows. Needs `oob_score=True`: the bounds
        are calibrated on out-of-bag residuals, within the training targets' range.
        """
        fitted = self._fitted
        if not isinstance(coverage, Real) or not 0.0 < float(coverage) < 1.0:
            raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}.")
        coverage = float(coverage)
        if (calibration := calibration_of(fitted.attributes)) is None:
            if QUANTILE_INTERVALS not in fitted.attributes:
                raise ValueError(
                    "predict_interval needs a fit with bootstrap=True and "
                    "oob_score=True that leaves some rows out of bag, to calibrate "
                    "on. predict_quantiles gives bounds that are not calibrated."
                )
            return self.predict_quantiles(X, [0.5 - coverage / 2, 0.5 + coverage / 2])
        if "moments" not in fitted.cache:
            fitted.cache["moments"] = with_moments(fitted.model, calibration.criterion)
        kernels, table = self._open(X)
        with kernels.activate():
            bounds = forest_intervals(
                kernels, fitted.cache["moments"], calibration, table, coverage
            )
            return like_input(_without_single_output(bounds), X)
