"""Random forests and extremely randomised trees."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from gpuforest.estimators.bagged import Bagged, Voting
from gpuforest.estimators.growth import CLASS_WEIGHT_MEANING, ClassCriterion
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.trees import DecisionTree, tree_like
from gpuforest.estimators.uncertainty import Uncertainty


class _Forest(Bagged):
    _splitter: ClassVar[str] = "best"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError("max_samples cannot be set if bootstrap=False.")

    def _template(self) -> DecisionTree:
        return tree_like(self, self._is_classifier, splitter=self._splitter)


@with_parameters
class _ForestClassifier(ClassCriterion, Voting, _Forest):
    """A forest of classification trees."""

    _: KW_ONLY
    max_features: Any = "sqrt"
    class_weight: Any = parameter(
        None,
        f'{CLASS_WEIGHT_MEANING} A bootstrap draws by them. "balanced_subsample" '
        'draws as "balanced" does, and then evens out each sample exactly.',
        dict,
        list,
        one_of("balanced", "balanced_subsample"),
        None,
    )


@with_parameters
class _ForestRegressor(Uncertainty, _Forest):
    """A forest of regression trees."""

    _: KW_ONLY
    max_features: Any = 1.0


@with_parameters
class RandomForestClassifier(_ForestClassifier):
    """Breiman's forest: trees on bootstrap samples, with features drawn for each split.

    Its probabilities are the mean of the trees'.
    """


@with_parameters
class RandomForestRegressor(_ForestRegressor):
    """Breiman's forest: trees on bootstrap samples, with features drawn for each split.

    Its prediction is the mean of the trees'.
    """


@with_parameters
class ExtraTreesClassifier(_ForestClassifier):
    """A forest that tries one random cut of each drawn feature.

    Its probabilities are the mean of the trees'.
    """

    _: KW_ONLY
    bootstrap: bool = False

    _splitter = "random"


@with_parameters
class ExtraTreesRegressor(_ForestRegressor):
    """A forest that tries one random cut of each drawn feature.

    Its prediction is the mean of the trees'.
    """

    _: KW_ONLY
    bootstrap: bool = False

    _splitter = "random"
