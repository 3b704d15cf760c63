"""Small estimators and tables for the tests in this folder."""

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.base import is_classifier

import gpuforest
from gpuforest import estimators

# The ranker and the survival model take other targets, and have tests of their own.
NAMES = [n for n in estimators.__all__ if n.endswith(("Classifier", "Regressor"))]


def every(*parts):
    """Run a test on each estimator whose name has one of the parts, or on all."""
    names = [name for name in NAMES if not parts or any(part in name for part in parts)]
    return pytest.mark.parametrize("name", names)


def size_name(name):
    return "max_iter" if name.startswith("Hist") else "n_estimators"


def make(name, trees=5, **parameters):
    """Give a seeded estimator of few trees, on the CPU."""
    defaults = {"random_state": 0, "device": "cpu"}
    if not name.startswith("DecisionTree"):
        defaults[size_name(name)] = trees
    if name.startswith("Hist"):
        defaults["min_samples_leaf"] = 5
    return getattr(gpuforest, name)(**defaults | parameters)


def make_exact(name, **parameters):
    """Give an estimator that fits a single step in a few rounds."""
    if "GradientBoosting" in name:
        rate = 1.0 if name.endswith("Regressor") else 0.5
        parameters = {"learning_rate": rate, "trees": 20} | parameters
    if name.startswith(("RandomForest", "ExtraTrees")):
        parameters = {"max_features": None} | parameters
    return make(name, **parameters)


def table(name, rows=200, classes=2, seed=0):
    """Give X, and a target that suits the estimator."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows)
    if name.endswith("Classifier"):
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    return X, y


def namesake(name):
    return getattr(sklearn.tree if "DecisionTree" in name else sklearn.ensemble, name)


def weighted_table(name, rows=240, classes=2, seed=0):
    """Give X with a bin for each value, y, and weights that leave no gains tied."""
    X, y = table(name, rows, classes, seed)
    weights = np.random.default_rng(seed + 1).uniform(0.5, 2.0, rows)
    return np.round(X * 16) / 16, y, weights


def output(model, X):
    """Give the finest thing that a model predicts."""
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)
