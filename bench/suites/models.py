"""The models that several suites fit."""

from typing import Any

from bench.cases import Model

BOOSTERS = ("xgboost", "lightgbm", "sklearn")
FORESTS = ("onedal", "sklearn")


def booster(rounds: int, depth: int | None = None) -> Model:
    """Limit the depth, or else the leaves to 31.

    XGBoost cannot ask for a number of rows in a leaf, so nobody does, and a ridge
    penalty steadies the small leaves.
    """
    parameters = {
        "max_iter": rounds,
        "max_depth": depth,
        "max_leaf_nodes": None if depth else 31,
        "min_samples_leaf": 1,
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    return Model("HistGradientBoosting", parameters)


def forest(trees: int, **parameters: Any) -> Model:
    defaults = {"n_estimators": trees, "max_features": "sqrt"}
    return Model("RandomForest", defaults | parameters)
