"""AdaBoost: SAMME for classes, and AdaBoost.R2 for values."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.links import inverse_link
from gpuforest.data import Table
from gpuforest.ensembles.adaboost import (
    RegressionLoss,
    adaboost,
    tree_predictions,
    vote_margins,
    weighted_median,
)
from gpuforest.estimators.ensemble import ScoringClassifier, WithMembers
from gpuforest.estimators.fitted import Additive
from gpuforest.estimators.parameters import (
    POSITIVE,
    at_least,
    one_of,
    parameter,
    with_parameters,
)
from gpuforest.estimators.tasks import Regressor
from gpuforest.estimators.training import product
from gpuforest.estimators.trees import DecisionTree, TreeChoice
from gpuforest.kernels.base import Kernels


@with_parameters
class _AdaBoost(WithMembers, TreeChoice):
    """Trees that each attend to the rows that the earlier ones got wrong."""

    _: KW_ONLY
    learning_rate: float = parameter(1.0, "A factor on each tree's weight.", POSITIVE)
    n_estimators: int = parameter(
        50,
        "The most trees. Boosting ends sooner at a tree that is perfect, or no better "
        "than chance.",
        at_least(1),
    )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._template()

    def _template(self) -> DecisionTree:
        return self._chosen_tree(max_depth=1 if self._is_classifier else 3)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost, starting from the rows' weights."""
        with self._training(X, y, sample_weight) as training:
            template = self._template()
            class_weights = training.class_weights(template._class_weight)
            weights = product(training.weights, class_weights)
            cart = template._cart(training, weights, prices_levels=True)
            with self._progress(self.n_estimators, "tree") as progress:
                result = adaboost(
                    training.kernels,
                    cart,
                    int(self.n_estimators),
                    float(self.learning_rate),
                    training.weights,
                    class_weights,
                    getattr(self, "loss", "linear"),
                    progress,
                )
        link = {(): "identity", (2,): "logit"}.get(training.class_counts, "softmax")
        attributes = {
            "estimator_weights_": result.strengths,
            "estimator_errors_": result.errors,
        }
        return self._adopt(
            training.fitted(result.model, link=link, attributes=attributes)
        )

    @property
    def _strengths(self) -> Array:
        return self._fitted.attributes["estimator_weights_"]

    def _impurity_decreases(self) -> Array:
        return self._fitted.model.feature_gains(self._strengths, as_shares=True)


@with_parameters
class AdaBoostClassifier(ScoringClassifier, _AdaBoost):
    """Discrete AdaBoost, and SAMME for many classes: a weighted vote of trees.

    By default they are stumps. After `fit`, `estimator_errors_` holds each tree's
    weighted error, and `estimator_weights_` its weight in the vote.
    """

    def _additive_form(self) -> Additive:
        fitted = self._fitted
        if "additive" not in fitted.cache:
            margins = vote_margins(fitted.model, self._strengths)
            fitted.cache["additive"] = Additive(
                margins, float(np.cumsum(self._strengths)[-1])
            )
        form: Additive = fitted.cache["additive"]
        return form

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        stages = self._additive_form().model.staged_totals(kernels, table)
        divisors = np.cumsum(self._strengths).tolist()
        return (totals / total for totals, total in zip(stages, divisors, strict=True))

    def _class_shares(self, kernels: Kernels, raw: Array) -> Array:
        rivals = max(1.0, raw.shape[1] - 1.0)
        return inverse_link(kernels, self._fitted.link, raw / rivals)


@with_parameters
class AdaBoostRegressor(Regressor, _AdaBoost):
    """Drucker's AdaBoost.R2: the weighted median of trees on weighted bootstraps.

    By default their depth is 3. After `fit`, `estimator_errors_` holds each tree's
    weighted loss, and `estimator_weights_` its weight in the median.
    """

    _: KW_ONLY
    loss: RegressionLoss = parameter(
        "linear",
        "How a row's error, as a share of the largest, becomes its loss: "
        '"linear", "square" or "exponential".',
        one_of("linear", "square", "exponential"),
    )

    def _additive_form(self) -> None:
        return None

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        blocks = tree_predictions(kernels, self._fitted.model, table)
        medians = [weighted_median(kernels, block, self._strengths) for block in blocks]
        return kernels.xp.concat(medians)[:, None]

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        blocks = list(tree_predictions(kernels, self._fitted.model, table))
        for trees in range(1, len(self._strengths) + 1):
            strengths = self._strengths[:trees]
            medians = [
                weighted_median(kernels, block[:, :trees], strengths)
                for block in blocks
            ]
            yield kernels.xp.concat(medians)[:, None]
