"""AdaBoost: SAMME for classes, and AdaBoost.R2 for values."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.links import inverse_link
from gpuforest.data import Table
from gpuforest.ensembles import adaboost
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.ensemble import WithMembers
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.tasks import Regressor, ScoringClassifier
from gpuforest.estimators.training import Given, product
from gpuforest.estimators.trees import DecisionTree, chosen_tree
from gpuforest.fitted import Additive, Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model


@with_parameters
class _AdaBoost(WithMembers):
    """Trees that each attend to the rows that the earlier ones got wrong.

    estimator: A decision tree, ours or scikit-learn's, whose parameters every tree
        takes; its random_state aside. None is a stump, or for values a tree of depth 3.
    n_estimators: The most trees. Boosting ends sooner at a tree that is perfect, or no
        better than chance.
    learning_rate: A factor on each tree's weight.
    """

    estimator: Any = parameter(None, object, kw_only=False)
    n_estimators: int = parameter(50, at_least(1))
    learning_rate: float = parameter(1.0, valid.POSITIVE)

    def _template(self) -> DecisionTree:
        return chosen_tree(self, max_depth=1 if self._is_classifier else 3)

    def _row_loss(self) -> adaboost.RegressionLoss:
        return "linear"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost, starting from the rows' weights."""
        with self._training(X, y, sample_weight) as training:
            template = self._template()
            class_weights = training.class_weights(template._class_weight_choice())
            weights = product(training.weights, class_weights)
            cart = template._cart(training, weights, noise_price=1.3)
            link = {(): "identity", (2,): "logit"}.get(training.class_counts, "softmax")
            size = (int(self.n_estimators), float(self.learning_rate))
            rows = (training.weights, class_weights)

            def state() -> Fitted:
                model, strengths, errors = so_far()
                kept = {"estimator_weights_": strengths, "estimator_errors_": errors}
                return training.fitted(model, link=link, attributes=kept)

            with self._progress(
                Given(X, y, sample_weight), size[0], "tree"
            ) as progress:
                for so_far in adaboost.adaboost(  # noqa: B007 (`state` reads it)
                    training.kernels, cart, *size, *rows, self._row_loss()
                ):
                    if progress.end(state):
                        break
                return self._finish(state())

    def _cut_attributes(self, fitted: Fitted, model: Model) -> dict[str, Any]:
        return {name: own[: model.n_rounds] for name, own in fitted.attributes.items()}

    @property
    def _strengths(self) -> Array:
        return self._fitted.attributes["estimator_weights_"]

    def _impurity_decreases(self) -> Array:
        return self._fitted.model.feature_gains(self._strengths, as_shares=True)


@with_parameters
class AdaBoostClassifier(ScoringClassifier, _AdaBoost):
    """Discrete AdaBoost, and SAMME for many classes: a weighted vote of trees.

    After `fit`, `estimator_errors_` holds each tree's weighted error, and
    `estimator_weights_` its weight in the vote.
    """

    def _additive_form(self) -> Additive:
        source = (self._fitted.model, self._strengths)
        margins = self._fitted.kept("margins", lambda: adaboost.vote_margins(*source))
        return Additive(margins, float(np.cumsum(self._strengths)[-1]))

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

    After `fit`, `estimator_errors_` holds each tree's weighted loss, and
    `estimator_weights_` its weight in the median.

    loss: How a row's error, as a share of the largest, becomes its loss: "linear",
        "square" or "exponential".
    """

    loss: adaboost.RegressionLoss = parameter(
        "linear", one_of("linear", "square", "exponential")
    )

    def _row_loss(self) -> adaboost.RegressionLoss:
        return self.loss

    def _additive_form(self) -> None:
        return None

    def _medians(self, kernels: Kernels, blocks: Iterable[Array], trees: int) -> Array:
        strengths, median = self._strengths[:trees], adaboost.weighted_median
        medians = [median(kernels, block[:, :trees], strengths) for block in blocks]
        return kernels.xp.concat(medians)[:, None]

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        blocks = adaboost.tree_predictions(kernels, self._fitted.model, table)
        return self._medians(kernels, blocks, len(self._strengths))

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        blocks = list(adaboost.tree_predictions(kernels, self._fitted.model, table))
        for trees in range(1, len(self._strengths) + 1):
            yield self._medians(kernels, blocks, trees)
