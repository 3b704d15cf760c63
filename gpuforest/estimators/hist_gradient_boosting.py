"""Newton boosting of classes and of values."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.custom import CustomLoss
from gpuforest.boosting.data import Rows
from gpuforest.boosting.objectives import Objective, Quantile
from gpuforest.boosting.outputs import SeveralOutputs
from gpuforest.estimators import outputs
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.boosted import IDENTITY_LOSSES
from gpuforest.estimators.newton import HistGradientBoosting
from gpuforest.estimators.offsets import (
    HAS_OFFSET,
    read_offsets,
    require_offset,
    taking_offset,
)
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.tasks import Regressor, ScoringClassifier
from gpuforest.estimators.training import Given, Training
from gpuforest.kernels.base import Kernels

Model = TypeVar("Model", bound=HistGradientBoosting)
_LOSSES = one_of(*IDENTITY_LOSSES, "poisson", "gamma", "tweedie")


def fit(
    self: Model,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    offset_val: Any = None,
    eval_set: Any = None,
    side_data: Any = None,
    side_data_val: Any = None,
) -> Model:
    """Boost. Early stopping watches X_val and y_val, if they are given.

    It sets `train_score_` and `validation_score_`, which hold the score (by default
    minus the loss) before the first round and after each. A scorer gets the rows'
    own weights, and no class weights. A warm start on other data begins them anew.

    `offset` is a known part of each row's raw prediction, such as the logarithm of its
    exposure. Predictions then need it too, and X_val needs `offset_val`.

    `eval_set` lists (X, y) pairs to score in `eval_scores_`; they do not affect the
    model. `side_data` is a dict of arrays for a CustomLoss.
    """
    if offset is None and self.warm_start and self.__sklearn_is_fitted__():
        require_offset(self._fitted)
    given = Given(X, y, sample_weight, {"offset": offset, "side_data": side_data})
    extras = {"offset": offset_val, "side_data": side_data_val}
    return self._fit(given, Given(X_val, y_val, sample_weight_val, extras), eval_set)


def _read_extras(
    self: Any, kernels: Kernels, extras: Mapping[str, Any], n_rows: int
) -> dict[str, Any]:
    fields = HistGradientBoosting._read_extras(self, kernels, extras, n_rows)
    if (offset := extras.get("offset")) is not None:
        fields["offsets"] = read_offsets(kernels, offset, n_rows)
    return fields


def _first_attributes(self: Any, rows: Rows) -> dict[str, Any]:
    attributes: dict[str, Any] = {} if rows.offsets is None else {HAS_OFFSET: True}
    if self.loss == "quantile" and np.ndim(self.quantile):
        attributes["quantiles_"] = outputs.read_quantiles(self.quantile)
    return attributes


def _objective(self: Any, training: Training) -> Objective:
    columns = training.targets.shape[1]
    if self.loss == "quantile" and np.ndim(self.quantile):
        if columns > 1:
            raise ValueError(
                f"Several quantiles need one target, and y has {columns} columns."
            )
        parts = list(map(Quantile, outputs.read_quantiles(self.quantile)))
        objective: Objective = SeveralOutputs(parts, "sorted")
    else:
        objective = HistGradientBoosting._objective(self, training)
        if columns > 1:
            objective = outputs.for_each_column(objective, columns)
    has_l1 = self.l1_regularization > 0.0
    return outputs.with_leaves(objective, self.vector_leaves, training, has_l1)


@with_parameters
class HistGradientBoostingClassifier(ScoringClassifier, HistGradientBoosting):
    """Newton boosting of class scores, with trees that take their best splits first.

    Each round adds one tree, or one for each of more than two classes. The columns of a
    2-D y are labels, of two classes each.

    loss: "log_loss", or a CustomLoss.
    class_weight: Weights that multiply the rows' own: "balanced" to even out the
        classes, or a dict from label to weight.
    vector_leaves: Grow one tree a round, whose leaves have a value for every label or
        class, in place of a tree for each. "auto" does so for labels.
    """

    loss: Any = parameter("log_loss", one_of("log_loss"), CustomLoss, kw_only=False)
    class_weight: Any = parameter(None, dict, one_of("balanced"), None)
    vector_leaves: Any = parameter("auto", one_of("auto"), "boolean")

    _is_multi_output = True
    _read_extras, _objective = _read_extras, _objective
    _first_attributes = _first_attributes
    fit = fit
    predict = taking_offset(HistGradientBoosting.predict)
    score = taking_offset(HistGradientBoosting.score)
    staged_predict = taking_offset(HistGradientBoosting.staged_predict)
    staged_score = taking_offset(HistGradientBoosting.staged_score)
    predict_proba = taking_offset(ScoringClassifier.predict_proba)
    predict_log_proba = taking_offset(ScoringClassifier.predict_log_proba)
    decision_function = taking_offset(ScoringClassifier.decision_function)
    staged_predict_proba = taking_offset(ScoringClassifier.staged_predict_proba)
    staged_decision_function = taking_offset(ScoringClassifier.staged_decision_function)

    def _read_y(
        self, y: Any, n_rows: int, active: Array | None, classes: list[Array] | None
    ) -> tuple[list[Array] | None, Array]:
        classes, codes = super()._read_y(y, n_rows, active, classes)
        if classes is None or len(classes) == 1:
            return classes, codes
        if self.class_weight is not None:
            raise ValueError(
                f"class_weight needs one column of classes, and y has {len(classes)} "
                "labels. Weigh its rows with sample_weight."
            )
        return outputs.as_labels(classes, codes)

    def _class_weight_choice(self) -> Any:
        return self.class_weight


@with_parameters
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting):
    """Newton boosting of values, with trees that take their best splits first.

    The columns of a 2-D y are targets that one model fits.

    loss: "squared_error", "absolute_error", "huber" or "quantile"; "poisson", "gamma"
        or "tweedie", which boost the logarithm of the mean; or a CustomLoss.
    quantile: The quantile to predict, or an increasing list of them. For Huber's loss,
        the share of the residuals that count as squared, where None is 0.9.
    power: Tweedie's power, between Poisson's 1 and gamma's 2.
    vector_leaves: Grow one tree a round, whose leaves have a value for every target, in
        place of a tree for each. "auto" does so where the loss allows.
    """

    loss: Any = parameter("squared_error", _LOSSES, CustomLoss, kw_only=False)
    quantile: Any = parameter(None, valid.between(0.0, 1.0), "array-like", None)
    power: float = parameter(1.5, valid.between(1.0, 2.0))
    vector_leaves: Any = parameter("auto", one_of("auto"), "boolean")

    _is_multi_output = True
    _read_extras, _objective = _read_extras, _objective
    _first_attributes = _first_attributes
    fit = fit
    predict = taking_offset(HistGradientBoosting.predict)
    score = taking_offset(HistGradientBoosting.score)
    staged_predict = taking_offset(HistGradientBoosting.staged_predict)
    staged_score = taking_offset(HistGradientBoosting.staged_score)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("loss='quantile' needs a quantile between 0 and 1.")
        if np.ndim(self.quantile) and self.loss != "quantile":
            raise ValueError(
                f"Several quantiles need loss='quantile', and not {self.loss!r}."
            )

    def _metric(self, y: Any, predictions: Any, sample_weight: Any = None) -> float:  # type: ignore[override]
        if self._fitted.link != "sorted":
            return super()._metric(y, predictions, sample_weight)
        # A scorer sees the model before it has its final attributes.
        shares = self._fitted.attributes.get("quantiles_", self.quantile)
        return outputs.pinball_score(shares, y, predictions, sample_weight)

    def _loss_shape(self) -> float:
        return self.power if self.loss == "tweedie" else self.quantile or 0.9
