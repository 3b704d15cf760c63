"""scikit-learn classes: parameters in, fitted attributes out."""

from gpuforest.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuforest.estimators.bagging import BaggingClassifier, BaggingRegressor
from gpuforest.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from gpuforest.estimators.hist_gradient_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gpuforest.estimators.ranker import HistGradientBoostingRanker
from gpuforest.estimators.survival import HistGradientBoostingSurvival
from gpuforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRanker",
    "HistGradientBoostingRegressor",
    "HistGradientBoostingSurvival",
    "RandomForestClassifier",
    "RandomForestRegressor",
]

for _name in __all__:  # So that pickles name public paths alone.
    globals()[_name].__module__ = "gpuforest"
