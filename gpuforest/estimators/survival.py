"""Boosting of the risk of an event, from times of which some are censored."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.cox import Cox, proportional_curves, weighted_events
from gpuforest.boosting.data import Part, Rows
from gpuforest.boosting.failure_time import FailureTime, accelerated_curves
from gpuforest.data import like_input, read_weights
from gpuforest.data.libraries import device_of, on_host
from gpuforest.data.lifetimes import EVENT, TIME, read_lifetimes
from gpuforest.estimators.base import on_one_state, pinned
from gpuforest.estimators.concordance import concordance
from gpuforest.estimators.newton import HistGradientBoosting
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.training import Given, Training
from gpuforest.explain.shap import Cover
from gpuforest.formulas.lifetimes import DISTRIBUTIONS
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model

_EVENTS_TO_STOP_EARLY = 100


@with_parameters
class HistGradientBoostingSurvival(HistGradientBoosting):
    """Newton boosting of risk, where y is a structured array of (event, time).

    Risk is the logarithm of Cox's hazard ratio, or minus that of the typical time.

    loss: "cox" for proportional hazards, or "aft" for accelerated failure time.
    distribution: Under "aft", the noise in the logarithm of time: "normal", "logistic",
        or "extreme" for Weibull times.
    early_stopping: Stop when the score stalls. "auto" does so with X_val or from 100
        events on, since overfitted risks give curves that are far too sure.
    scoring: What early stopping watches: "loss", None for concordance, or a scorer.
    """

    loss: str = parameter("cox", one_of("cox", "aft"), kw_only=False)
    distribution: str = parameter("normal", one_of(*DISTRIBUTIONS))
    early_stopping: Any = parameter("auto", one_of("auto"), "boolean")
    scoring: Any = parameter("loss", one_of("loss"), callable, None)

    _is_classifier = False

    def _read_y(
        self, y: Any, n_rows: int, active: Array | None, classes: list[Array] | None
    ) -> tuple[None, Array]:
        return None, read_lifetimes(y, n_rows)

    def _objective(self, training: Training) -> Cox | FailureTime:
        earlier = {} if training.previous is None else training.previous.attributes
        if earlier and ("_noise" in earlier) != (self.loss == "aft"):
            raise ValueError(
                f"A warm start cannot change to loss={self.loss!r}, whose risks are on "
                "another scale than those of the earlier trees."
            )
        if self.loss == "cox":
            return Cox()
        scale = earlier.get("scale_", 1.0)
        return FailureTime(training.kernels, self.distribution, scale)

    def _is_worth_stopping(self, training: Training, rows: Rows) -> bool:
        events = training.kernels.xp.count_nonzero(weighted_events(rows))
        return int(events) >= _EVENTS_TO_STOP_EARLY

    def _strata(self, training: Training) -> Array:
        return training.targets[:, EVENT]

    def _for_scorer(self, training: Training, rows: Rows) -> tuple[Any, dict[str, Any]]:
        y = np.empty(rows.n_rows, [("event", bool), ("time", np.float64)])
        y["event"], y["time"] = to_host(rows.targets).T
        return y, {}

    def _shap_cover(self) -> Cover:
        return "counts"

    def _first_attributes(self, rows: Rows) -> dict[str, Any]:
        noise = list(DISTRIBUTIONS).index(self.distribution)
        return {"_noise": noise} if self.loss == "aft" else {}

    def _final_attributes(
        self, training: Training, rows: Rows, model: Model, part: Part | None
    ) -> dict[str, Any]:
        raw = part.raw if part else model.totals(training.kernels, training.table)
        noise = self._first_attributes(rows).get("_noise")
        return _curve_attributes(training.kernels, rows, raw, noise, model.n_rounds)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Boost, and estimate the curves. Held-out rows take their share of events."""
        validation = Given(X_val, y_val, sample_weight_val)
        return self._fit(Given(X, y, sample_weight), validation, eval_set)

    def fit_curves(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the baseline hazard or `scale_` anew, and leave the trees alone."""
        twin, fitted = pinned(self)
        kernels, table = twin._open(X)
        with device_of(y, sample_weight):
            targets = read_lifetimes(y, table.n_rows)
            weights = read_weights(sample_weight, table.n_rows)
        with kernels.activate():
            weights = None if weights is None else kernels.asarray(weights)
            rows = Rows(kernels.asarray(targets), weights)
            raw = fitted.model.totals(kernels, table)
            noise, rounds = fitted.attributes.get("_noise"), fitted.model.n_rounds
            attributes = _curve_attributes(kernels, rows, raw, noise, rounds)
        return self._adopt(replace(fitted, attributes=fitted.attributes | attributes))

    @on_one_state
    def predict_survival_function(self, X: Any, times: Any = None) -> Array:
        """Give each row's chance of having no event by each time: (rows, times).

        With no `times`, they are `event_times_`.
        """
        known = self._fitted.attributes
        if known.get("_curve_rounds") != self._fitted.model.n_rounds:
            raise ValueError(
                "This model is only a part of a fit, and has no survival curves of its "
                "own. Call fit_curves(X, y) on it first."
            )
        times = known["event_times_"] if times is None else _read_times(times)
        kernels, table = self._open(X)
        with kernels.activate():
            purpose = f"Survival at {len(times):,} times for {table.n_rows:,} rows"
            kernels.require(8 * table.n_rows * len(times), purpose)
            raw = self._raw(kernels, table, X)
            if "_noise" in known:
                noise = (list(DISTRIBUTIONS)[known["_noise"]], known["scale_"])
                curves = accelerated_curves(
                    kernels, *noise, raw, kernels.asarray(times)
                )
            else:
                passed = np.searchsorted(known["event_times_"], times, side="right")
                hazards = np.append(0.0, known["baseline_hazard_"])[passed]
                curves = proportional_curves(kernels, raw, kernels.asarray(hazards))
            return like_input(curves, X)

    @staticmethod
    def _metric(y: Any, predictions: Any, sample_weight: Any = None) -> float:
        risks = on_host(predictions)
        events, times = read_lifetimes(on_host(y), len(risks)).T
        weights = read_weights(on_host(sample_weight), len(risks))
        weights = np.ones(len(risks)) if weights is None else weights
        return concordance(events > 0.0, times, risks, weights)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give Harrell's concordance index."""
        return self._metric(y, self.predict(X), sample_weight)


def _curve_attributes(
    kernels: Kernels, rows: Rows, raw: Array, noise: int | None, rounds: int
) -> dict[str, Any]:
    """Give what turns risks into curves. `noise` numbers a distribution, or is Cox."""
    if noise is None:
        times, hazards = Cox().baseline_hazard(
            kernels, Cox().prepare(kernels, rows), raw
        )
        own: dict[str, Any] = {"baseline_hazard_": hazards}
    else:
        objective = FailureTime(kernels, list(DISTRIBUTIONS)[noise])
        scale = objective.best_scale(kernels, objective.prepare(kernels, rows), raw)
        times = np.unique(to_host(rows.targets[:, TIME][weighted_events(rows) > 0.0]))
        own = {"scale_": scale}
    return own | {"event_times_": times, "_curve_rounds": rounds}


def _read_times(times: Any) -> Array:
    found = np.atleast_1d(on_host(times))
    if found.ndim != 1 or found.dtype.kind not in "iuf" or not (found >= 0).all():
        raise ValueError(
            f"times must be a list of numbers, none negative or NaN; got {times!r}."
        )
    return found.astype(np.float64)
