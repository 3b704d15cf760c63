"""Fits that between them reach every family, criterion, loss and way of growing.

A GPU compiles its split search for each mix of criterion, random cuts, constraints
and categories, so the cases keep to a few mixes.
"""

import warnings
from typing import NamedTuple

import numpy as np

import gpuforest
from tests.engine.tables import make_data


class Case(NamedTuple):
    estimator: str
    parameters: dict
    table: dict  # Arguments of `make_data`.

    def data(self, **changes):
        return make_data(**self.table | changes)

    def make(self, **changes):
        first = self.table.get("features", 6)
        categories = list(range(first, first + len(self.table.get("levels", ()))))
        common = {"random_state": 0, "categorical_features": categories or None}
        return getattr(gpuforest, self.estimator)(**common | self.parameters | changes)

    def fit(self, data, move=lambda array: array, **changes):
        """Fit on the data, after `move` has taken each array to its place."""
        weights = None if data.weights is None else move(data.weights)
        with warnings.catch_warnings():
            # A few rows are in every bag of a small forest.
            warnings.filterwarnings("ignore", ".*(OOB|out.of.bag)", UserWarning)
            return self.make(**changes).fit(move(data.X), move(data.y), weights)


def case(estimator, table, **parameters):
    return Case(estimator, parameters, table)


def tree(task, table, **parameters):
    return case(f"DecisionTree{task}", table, **parameters)


def forest(task, table, family="RandomForest", **parameters):
    return case(family + task, table, **{"n_estimators": 3} | parameters)


def friedman(task, table, **parameters):
    defaults = {"n_estimators": 4, "max_depth": 2, "learning_rate": 0.5}
    return case(f"GradientBoosting{task}", table, **defaults | parameters)


def newton(task, table, **parameters):
    defaults = {"max_iter": 4, "max_depth": 3, "max_leaf_nodes": None}
    defaults |= {"min_samples_leaf": 3, "learning_rate": 0.5, "early_stopping": False}
    return case(f"HistGradientBoosting{task}", table, **defaults | parameters)


def table(rows, **options):
    return {"rows": rows} | options


def messy(rows, **options):
    return table(rows, missing=True, weighted=True) | options


C, R = "Classifier", "Regressor"
LEVELS = {"levels": (4, 40)}
RISING = [1, -1, 0, 0, 1, 0]
STOPPING = {"n_iter_no_change": 2, "tol": 0.02, "validation_fraction": 0.3}

CASES = {
    "tree-gini": tree(C, table(257, classes=2)),
    "tree-squared": tree(R, messy(300), min_samples_leaf=2),
    "tree-entropy": tree(C, messy(255, classes=3, **LEVELS), criterion="entropy"),
    "tree-poisson": tree(
        R, messy(200, positive=True), criterion="poisson", monotonic_cst=RISING
    ),
    "tree-absolute": tree(R, messy(129), criterion="absolute_error", max_depth=4),
    "tree-best-first": tree(C, messy(300, classes=3), max_leaf_nodes=19),
    "tree-pruned": tree(R, table(200), ccp_alpha=0.01, min_impurity_decrease=0.002),
    "tree-limits": tree(
        C,
        messy(250, classes=3),
        class_weight="balanced",
        min_weight_fraction_leaf=0.02,
        min_samples_split=10,
        max_bins=7,
    ),
    "tree-outputs": tree(R, messy(150, outputs=3), max_depth=5),
    "tree-label-outputs": tree(C, table(150, classes=3, outputs=2), max_depth=5),
    "tree-many-classes": tree(C, table(330, features=3, classes=41), max_depth=4),
    "tree-many-levels": tree(R, table(1500, features=1, levels=(400,)), max_depth=2),
    "forest-gini": forest(
        C, table(300, classes=7, dtype=np.float32), n_estimators=12, oob_score=True
    ),
    "forest-squared": forest(
        R, messy(200), n_estimators=20, max_depth=3, max_features=2, oob_score=True
    ),
    "forest-categories": forest(C, messy(300, classes=3, **LEVELS)),
    "forest-best-first": forest(R, table(300), max_leaf_nodes=9, max_samples=0.5),
    "forest-monotonic": forest(C, messy(200, classes=2), monotonic_cst=RISING),
    "forest-votes": forest(
        C, table(150, classes=3), voting="hard", class_weight="balanced_subsample"
    ),
    "forest-wide": forest(C, table(90, features=263, classes=2), max_depth=3),
    "extra-gini": forest(C, messy(200, classes=3, **LEVELS), "ExtraTrees"),
    "extra-squared": forest(R, table(150, **LEVELS), "ExtraTrees", max_depth=4),
    "bagging-gini": forest(C, messy(150, classes=2), "Bagging", max_features=0.5),
    "bagging-squared": forest(
        R, table(100), "Bagging", bootstrap=False, max_samples=0.7
    ),
    "samme": case("AdaBoostClassifier", messy(200, classes=3), n_estimators=5),
    "adaboost-r2": case("AdaBoostRegressor", messy(200), n_estimators=3),
    "friedman-squared": friedman(R, table(257), subsample=0.6),
    "friedman-absolute": friedman(R, messy(150), loss="absolute_error"),
    "friedman-huber": friedman(R, table(150), loss="huber", subsample=0.8),
    "friedman-quantile": friedman(R, messy(150), loss="quantile", alpha=0.8),
    "friedman-log": friedman(C, messy(200, classes=3), max_features=2),
    "friedman-exponential": friedman(C, table(200, classes=2), loss="exponential"),
    "friedman-stopping": friedman(
        R, table(200, features=2), n_estimators=40, max_depth=1, **STOPPING
    ),
    "newton-squared": newton(R, table(1025, dtype=np.float32), max_depth=4),
    "newton-binary": newton(C, messy(511, classes=2), l2_regularization=2.0),
    "newton-multiclass": newton(C, table(200, features=3, classes=5), max_depth=2),
    "newton-best-first": newton(
        C, messy(400, classes=2), max_iter=2, max_depth=None, max_leaf_nodes=13
    ),
    "newton-unlimited": newton(
        R, table(300), max_iter=2, max_depth=None, min_samples_leaf=20
    ),
    "newton-categories": newton(R, messy(400, features=2, **LEVELS), subsample=0.7),
    "newton-wide": newton(
        R, table(70, features=131), max_iter=1, max_depth=2, max_features=0.6
    ),
    "newton-poisson": newton(
        R, table(200, positive=True), loss="poisson", max_features=0.3
    ),
    "newton-gamma": newton(R, messy(150, features=2, positive=True), loss="gamma"),
    "newton-tweedie": newton(R, table(150, features=2, positive=True), loss="tweedie"),
    "newton-absolute": newton(R, table(150, features=2), loss="absolute_error"),
    "newton-huber": newton(R, messy(150, features=2), loss="huber"),
    "newton-constraints": newton(
        R,
        messy(250),
        loss="quantile",
        quantile=0.3,
        monotonic_cst=RISING,
        interaction_cst=[[0, 1], [1, 2, 3]],
    ),
    "newton-stopping": newton(
        C,
        table(200, features=2, classes=2),
        max_iter=40,
        max_depth=1,
        early_stopping=True,
        **STOPPING,
    ),
}

# Three ways to grow: by whole levels, to any depth, and leaf by leaf.
GROWTHS = {
    "levels": newton(R, messy(300), max_iter=2),
    "forest": forest(C, messy(300, classes=3), n_estimators=2),
    "leaves": newton(R, table(300), max_iter=1, max_depth=None, max_leaf_nodes=8),
}

# Enough rows for sampled bins, stored histograms, and nodes that threads share.
LARGE_CASES = {
    "tree": tree(R, messy(35_001, features=3), min_samples_leaf=30),
    "tree-classes": tree(C, table(20_000, features=4, classes=2), max_depth=12),
    "tree-best-first": tree(R, table(9_000, features=3), max_leaf_nodes=300),
    "forest": forest(C, messy(18_000, classes=9, **LEVELS), n_estimators=1),
    "forest-all-features": forest(
        R, table(12_000, features=3), n_estimators=2, max_depth=9, oob_score=True
    ),
    "extra": forest(R, messy(18_000, features=2), "ExtraTrees", max_depth=5),
    "friedman": friedman(R, table(34_000, features=2), n_estimators=2, loss="huber"),
    "levels": newton(C, messy(66_000, features=3, classes=2), max_iter=2, max_depth=6),
    "levels-plain": newton(
        R, table(34_000, features=5, dtype=np.float32), max_iter=2, max_depth=8
    ),
    "classes": newton(C, table(17_000, features=2, classes=4), max_iter=2),
    "wide": newton(R, table(4_500, features=70), max_iter=1, max_depth=4),
    "leaves": newton(
        C,
        table(34_000, features=2, classes=2, **LEVELS),
        max_iter=2,
        max_depth=None,
        max_leaf_nodes=31,
    ),
}
