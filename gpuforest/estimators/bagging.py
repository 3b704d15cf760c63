"""Bagging of decision trees, with pasting and random subspaces."""

from dataclasses import KW_ONLY
from numbers import Integral

import numpy as np

from gpuforest.arrays import Array
from gpuforest.ensembles.sampling import FeatureBags
from gpuforest.estimators.bagged import Bagged, Voting
from gpuforest.estimators.parameters import SHARE, at_least, parameter, with_parameters
from gpuforest.estimators.tasks import Regressor
from gpuforest.estimators.training import Training
from gpuforest.estimators.trees import DecisionTree, TreeChoice


@with_parameters
class _Bagging(Bagged, TreeChoice):
    """Copies of one tree, on samples of rows and features."""

    n_estimators: int = 10
    _: KW_ONLY
    bootstrap_features: bool = parameter(
        False, "Draw each tree's features with replacement.", "boolean"
    )
    max_features: float = parameter(
        1.0,
        "Features drawn for each tree: a count, or a float share.",
        at_least(1),
        SHARE,
    )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._template()

    def _template(self) -> DecisionTree:
        return self._chosen_tree()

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
class BaggingClassifier(Voting, _Bagging):
    """Classification trees, each on its own sample of rows and of features.

    By default they are fully grown. Its probabilities are the mean of the trees'.
    """


@with_parameters
class BaggingRegressor(Regressor, _Bagging):
    """Regression trees, each on its own sample of rows and of features.

    By default they are fully grown. Its prediction is the mean of the trees'.
    """
