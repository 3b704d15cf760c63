"""Splits against a brute-force search, and against scikit-learn.

Features have few values, so bins lose nothing, and weights are continuous, so only
splits that part the rows alike can tie.
"""

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import gpuforest
from tests.engine import brute_force

CRITERIA = {"gini": 3, "entropy": 4, "squared_error": 0, "poisson": 0}  # Classes.
LIMITS = [
    {},
    {"max_depth": 3},
    {"min_samples_leaf": 6},
    {"max_leaf_nodes": 2},
    {"max_leaf_nodes": 17},
    {"max_leaf_nodes": 12, "max_depth": 4, "min_samples_leaf": 3},
]


def make(rows, classes, seed, values=8, outputs=1, missing=0.1):
    random = np.random.default_rng(seed)
    X = random.integers(values, size=(rows, 3)).astype(float)
    scores = np.sin(X * 8 / values) @ random.normal(size=(3, outputs))
    y = np.exp((scores + random.normal(size=scores.shape)) / 2)
    if classes:
        y = np.argsort(np.argsort(y, axis=0), axis=0) * classes // rows
    X[:, :2][random.random((rows, 2)) < missing] = np.nan
    # Their sums are exact, or rounding would make scikit-learn split pure nodes.
    return X, y.squeeze(), random.integers(2**22, 2**26, rows) / 2**24


def groups_of(leaves):
    return {frozenset(np.flatnonzero(leaves == leaf)) for leaf in np.unique(leaves)}


def tree_of(module, criterion, **parameters):
    task = "Classifier" if CRITERIA[criterion] else "Regressor"
    kind = getattr(module, f"DecisionTree{task}")
    return kind(criterion=criterion, random_state=0, **parameters)


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_cart_equals_brute_force(criterion, limits):
    seed = LIMITS.index(limits)
    X, y, weights = make(90, CRITERIA[criterion], seed, outputs=1 + seed % 2)
    tree = tree_of(gpuforest, criterion, **limits).fit(X, y, weights)
    leaves = brute_force.grow(X, brute_force.cart_cost(criterion, y, weights), **limits)
    assert groups_of(tree.apply(X)) == set(map(frozenset, leaves))


def test_best_first_order_where_gains_hide_below_a_weak_split():
    """Steps split several leaves on a guess, and must find the strict order anyway."""
    X, y, weights = make(250, 0, seed=1, values=6, missing=0.0)
    y = y / 20 + (X[:, 0] + X[:, 1]) % 2 * (X[:, 2] > 2)
    cost = brute_force.cart_cost("squared_error", y, weights)
    for count in (3, 6, 11, 24, 45):
        tree = gpuforest.DecisionTreeRegressor(max_leaf_nodes=count).fit(X, y, weights)
        leaves = brute_force.grow(X, cost, max_leaf_nodes=count)
        assert groups_of(tree.apply(X)) == set(map(frozenset, leaves))


@pytest.mark.parametrize("classes", [0, 2])
def test_a_category_split_is_the_best_of_all_subsets(classes):
    criterion = "gini" if classes else "squared_error"
    for seed in range(4):
        X, y, weights = make(2000, classes, seed, values=6)
        X = X[:, :1]
        stump = tree_of(gpuforest, criterion, max_depth=1, categorical_features=[0])
        cost = brute_force.cart_cost(criterion, y, weights)
        _, *sides = brute_force.best_split(X, np.arange(len(X)), cost, categories=[0])
        assert groups_of(stump.fit(X, y, weights).apply(X)) == set(
            map(frozenset, sides)
        )


def test_each_tree_of_a_forest_is_the_best_for_its_bag():
    X, y, _ = make(100, 0, seed=2)
    forest = gpuforest.RandomForestRegressor(3, max_depth=3, random_state=0).fit(X, y)
    for tree, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        rows, counts = np.unique(bag, return_counts=True)
        cost = brute_force.cart_cost("squared_error", y[rows], counts)
        for leaf in brute_force.grow(X[rows], cost, max_depth=3):
            mean = np.average(y[rows[leaf]], weights=counts[leaf])
            assert_allclose(tree.predict(X[rows[leaf]]), mean)


@pytest.mark.parametrize(("penalty", "leaves", "depth"), [(0, 9, None), (3, None, 3)])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_newton_boosting_equals_brute_force(classes, penalty, leaves, depth):
    X, y, weights = make(150, classes, seed=3)
    limits = {"max_leaf_nodes": leaves, "max_depth": depth, "min_samples_leaf": 4}
    task = "Classifier" if classes else "Regressor"
    booster = getattr(gpuforest, f"HistGradientBoosting{task}")(
        max_iter=3, learning_rate=0.3, l2_regularization=penalty, **limits
    ).fit(X, y, weights)

    targets = np.eye(classes)[y, int(classes == 2) :] if classes else y[:, None]
    start = np.average(targets, axis=0, weights=weights)
    if classes:
        start = np.log(start / (1 - start) if classes == 2 else start)
    link = {0: np.copy, 2: expit, 3: lambda raw: softmax(raw, axis=1)}[classes]
    raw = np.tile(start, (len(X), 1))
    for _ in range(3):
        means = link(raw)
        for column, mean in enumerate(means.T):
            gradients = weights * (mean - targets[:, column])
            curvatures = weights * (mean * (1 - mean) if classes else 1)
            step = brute_force.newton_step(X, gradients, curvatures, penalty, **limits)
            raw[:, column] += 0.3 * step
    found = booster.predict_proba(X) if classes else booster.predict(X)[:, None]
    assert_allclose(found[:, int(classes == 2) :], link(raw), rtol=1e-8)


@pytest.mark.parametrize(
    "limits",
    [
        *LIMITS,
        {"max_leaf_nodes": 400},
        {"min_samples_split": 25, "min_weight_fraction_leaf": 0.002},
        {"min_impurity_decrease": 3e-4},
        {"ccp_alpha": 5e-4},
    ],
    ids=str,
)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_same_partition_as_scikit_learn(criterion, limits):
    X, y, weights = make(5000, CRITERIA[criterion], seed=len(str(limits)), values=250)
    ours, theirs = (
        tree_of(module, criterion, **limits).fit(X, y, weights)
        for module in (gpuforest, sklearn.tree)
    )
    assert groups_of(ours.apply(X)) == groups_of(theirs.apply(X))
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_same_booster_as_scikit_learn(classes):
    X, y, weights = make(3000, classes, seed=4, values=200)
    name = "HistGradientBoosting" + ("Classifier" if classes else "Regressor")
    ours, theirs = (
        getattr(module, name)(max_iter=5).fit(X, y, weights)
        for module in (gpuforest, sklearn.ensemble)
    )
    method = "predict_proba" if classes else "predict"
    # Its gradients are float32.
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-5)
