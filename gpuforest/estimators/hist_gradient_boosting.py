"""Newton boosting of classes and of values."""

from typing import Any, TypeVar

from gpuforest.boosting.custom import CustomLoss
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.boosted import IDENTITY_LOSSES
from gpuforest.estimators.newton import HistGradientBoosting
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.tasks import Regressor, ScoringClassifier
from gpuforest.estimators.training import Given

Model = TypeVar("Model", bound=HistGradientBoosting)
_LOSSES = one_of(*IDENTITY_LOSSES, "poisson", "gamma", "tweedie")


def fit(
    self: Model,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    eval_set: Any = None,
    side_data: Any = None,
    side_data_val: Any = None,
) -> Model:
    """Boost. Early stopping watches X_val and y_val, if they are given.

    It sets `train_score_` and `validation_score_`, which hold the score (by default
    minus the loss) before the first round and after each. A scorer gets the rows'
    own weights, and no class weights. A warm start on other data begins them anew.

    `eval_set` lists (X, y) pairs to score in `eval_scores_`; they do not affect the
    model. `side_data` is a dict of arrays for a CustomLoss.
    """
    validation = Given(X_val, y_val, sample_weight_val, {"side_data": side_data_val})
    given = Given(X, y, sample_weight, {"side_data": side_data})
    return self._fit(given, validation, eval_set)


@with_parameters
class HistGradientBoostingClassifier(ScoringClassifier, HistGradientBoosting):
    """Newton boosting of class scores, with trees that take their best splits first.

    Each round adds one tree, or one for each of more than two classes.

    loss: "log_loss", or a CustomLoss.
    class_weight: Weights that multiply the rows' own: "balanced" to even out the
        classes, or a dict from label to weight.
    """

    loss: Any = parameter("log_loss", one_of("log_loss"), CustomLoss, kw_only=False)
    class_weight: Any = parameter(None, dict, one_of("balanced"), None)

    fit = fit

    def _class_weight_choice(self) -> Any:
        return self.class_weight


@with_parameters
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting):
    """Newton boosting of values, with trees that take their best splits first.

    loss: "squared_error", "absolute_error", "huber" or "quantile"; "poisson", "gamma"
        or "tweedie", which boost the logarithm of the mean; or a CustomLoss.
    quantile: The quantile to predict. For Huber's loss, the share of the residuals that
        count as squared, where None is 0.9.
    power: Tweedie's power, between Poisson's 1 and gamma's 2.
    """

    loss: Any = parameter("squared_error", _LOSSES, CustomLoss, kw_only=False)
    quantile: float | None = parameter(None, valid.between(0.0, 1.0), None)
    power: float = parameter(1.5, valid.between(1.0, 2.0))

    fit = fit

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("loss='quantile' needs a quantile between 0 and 1.")

    def _loss_shape(self) -> float:
        return self.power if self.loss == "tweedie" else self.quantile or 0.9
