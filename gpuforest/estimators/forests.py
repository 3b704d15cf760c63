"""Random forests and extremely randomised trees."""

from typing import Any

from gpuforest.estimators import tasks, uncertainty
from gpuforest.estimators.bagged import Bagged, Grown
from gpuforest.estimators.bagging import BaggingClassifier
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.training import Training
from gpuforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.explain.state import leaf_targets_of
from gpuforest.fitted import Fitted


@with_parameters
class _ForestClassifier(tasks.Classifier, Bagged):
    """A forest of classification trees.

    n_estimators: The number of trees.
    class_weight: Weights that multiply the rows' own: "balanced" to even out the
        classes, a dict from label to weight, or a list with a dict for each output. A
        bootstrap draws by them. "balanced_subsample" draws as "balanced" does, and then
        evens out each sample exactly.
    """

    _declared = BaggingClassifier._declared | DecisionTreeClassifier._declared
    n_estimators: int = parameter(100, at_least(1), kw_only=False)
    criterion: str = "gini"
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    max_features: Any = "sqrt"
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    class_weight: Any = parameter(
        None, dict, list, one_of("balanced", "balanced_subsample"), None
    )
    voting: str = "soft"

    staged_predict_proba = tasks.staged_predict_proba
    _votes = BaggingClassifier._votes


@with_parameters
class _ForestRegressor(tasks.Regressor, Bagged):
    """A forest of regression trees.

    n_estimators: The number of trees.
    store_leaf_targets: Keep the training targets of each leaf, for `predict_quantiles`.
    """

    _declared = DecisionTreeRegressor._declared
    n_estimators: int = parameter(100, at_least(1), kw_only=False)
    criterion: str = "squared_error"
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    max_features: Any = 1.0
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    store_leaf_targets: bool = parameter(False, "boolean")

    predict_quantiles = uncertainty.predict_quantiles
    predict_interval = uncertainty.predict_interval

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
        keeps = self.store_leaf_targets
        return uncertainty.leaf_targets(training, grown) if keeps else {}

    def _out_of_bag(self, training: Training, fitted: Fitted) -> dict[str, Any]:
        return uncertainty.calibrated(
            training, fitted, self.criterion, self._oob_metric
        )


@with_parameters
class RandomForestClassifier(_ForestClassifier):
    """Breiman's forest: trees on bootstrap samples, with features drawn for each split.

    Its probabilities are the mean of the trees'.
    """


@with_parameters
class RandomForestRegressor(_ForestRegressor):
    """The mean of trees on bootstrap samples, with features drawn for each split."""


@with_parameters
class ExtraTreesClassifier(_ForestClassifier):
    """A forest that tries one random cut of each drawn feature."""

    bootstrap: bool = False
    _splitter = "random"


@with_parameters
class ExtraTreesRegressor(_ForestRegressor):
    """A forest that tries one random cut of each drawn feature."""

    bootstrap: bool = False
    _splitter = "random"
