"""Bagging of decision trees, with pasting and random subspaces."""

from numbers import Integral
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.ensembles.sampling import FeatureBags
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.bagged import Bagged
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.tasks import Classifier, Regressor, staged_predict_proba
from gpuforest.estimators.training import Training
from gpuforest.estimators.trees import DecisionTree, chosen_tree


@with_parameters
class _Bagging(Bagged):
    """Copies of one tree, on samples of rows and features.

    estimator: A decision tree, ours or scikit-learn's, whose parameters every tree
        takes; its random_state aside. None is a fully grown one.
    n_estimators: The number of trees.
    max_features: Features drawn for each tree: a count, or a float share.
    bootstrap_features: Draw each tree's features with replacement.
    """

    estimator: Any = parameter(None, object, kw_only=False)
    n_estimators: int = parameter(10, at_least(1), kw_only=False)
    max_features: float = parameter(1.0, at_least(1), valid.SHARE)
    bootstrap_features: bool = parameter(False, "boolean")

    _pastes = True

    def _template(self) -> DecisionTree:
        return chosen_tree(self)

    def _feature_bags(self, training: Training) -> FeatureBags | None:
        features, draws = training.schema.n_features, self.max_features
        draws = int(draws if isinstance(draws, Integral) else max(1, draws * features))
        if draws > features:
            raise ValueError(
                f"max_features must be <= n_features, which is {features}."
            )
        if draws == features and not self.bootstrap_features:
            return None
        return FeatureBags(
            training.seed, features, draws, bool(self.bootstrap_features)
        )

    @property
    def estimators_features_(self) -> list[Array]:
        """For each tree, the features that it drew, in order."""
        fitted = self._fitted
        draw = fitted.feature_bags or (lambda tree: np.arange(fitted.schema.n_features))
        return list(map(draw, range(fitted.model.n_rounds)))


@with_parameters
class BaggingClassifier(Classifier, _Bagging):
    """Classification trees, each on its own sample of rows and of features.

    voting: "soft" averages the trees' probabilities. "hard" gives each tree one vote,
        and the shares of the votes as probabilities.
    """

    voting: str = parameter("soft", one_of("soft", "hard"))

    staged_predict_proba = staged_predict_proba

    def _votes(self) -> bool:
        return self.voting == "hard"


@with_parameters
class BaggingRegressor(Regressor, _Bagging):
    """The mean of regression trees, each on its own sample of rows and of features."""
