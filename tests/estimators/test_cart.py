"""Single trees, against scikit-learn's and against sums over their own rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.estimators.common import every, make, namesake, output, weighted_table

CLASSIFIER, REGRESSOR = "DecisionTreeClassifier", "DecisionTreeRegressor"
# Rounding lets scikit-learn split a pure node of weighted rows.
NO_PURE_SPLITS = {"min_impurity_decrease": 1e-12}
criteria = pytest.mark.parametrize(
    ("name", "criterion"),
    [
        (CLASSIFIER, "gini"),
        (CLASSIFIER, "entropy"),
        (CLASSIFIER, "log_loss"),
        (REGRESSOR, "squared_error"),
        (REGRESSOR, "poisson"),
    ],
)


def positive_table(name, outputs=1):
    X, y, weights = weighted_table(name, classes=3)
    if outputs == 2:
        other = (X[:, 3] + X[:, 0] > 0) if name == CLASSIFIER else X[:, 3] - y / 4
        y = np.column_stack([y, other])
    return X, y if name == CLASSIFIER else np.exp(y / 3), weights


def assert_same_tree(name, X, y, weights, **parameters):
    parameters = NO_PURE_SPLITS | parameters
    ours = make(name, **parameters).fit(X, y, weights)
    theirs = namesake(name)(random_state=0, **parameters).fit(X, y, weights)
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 2
    assert ours.get_depth() == theirs.get_depth()
    for field in ("value", "impurity", "n_node_samples", "weighted_n_node_samples"):
        own, other = (getattr(m.tree_, field)[m.apply(X)] for m in (ours, theirs))
        assert_allclose(own, other, atol=1e-9, err_msg=field)
    return ours, theirs


@criteria
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 9},
        {"min_samples_leaf": 12},
        {"min_samples_leaf": 0.07},
        {"min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.06},
        {"min_impurity_decrease": 0.012},
        {"ccp_alpha": 0.012},
    ],
    ids=str,
)
def test_trees_are_scikit_learns(name, criterion, outputs, limit):
    X, y, weights = positive_table(name, outputs)
    ours, theirs = assert_same_tree(name, X, y, weights, criterion=criterion, **limit)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_allclose(
        ours.tree_.compute_feature_importances(normalize=False),
        theirs.tree_.compute_feature_importances(normalize=False),
        atol=1e-9,
    )
    if name == CLASSIFIER and outputs == 2:
        for own, other in zip(output(ours, X), output(theirs, X), strict=True):
            assert_allclose(own, other, atol=1e-9)


@pytest.mark.parametrize(
    ("outputs", "class_weight"),
    [(1, "balanced"), (1, {0: 3, 2: 0.5}), (2, "balanced"), (2, [{1: 4}, {0: 0.3}])],
)
def test_class_weights_are_scikit_learns(outputs, class_weight):
    X, y, weights = (part[:190] for part in positive_table(CLASSIFIER, outputs))
    assert_same_tree(CLASSIFIER, X, y, weights, class_weight=class_weight, max_depth=3)


@criteria
def test_the_pruning_path_is_scikit_learns(name, criterion):
    data = positive_table(name)
    settings = {"criterion": criterion, "min_samples_leaf": 8} | NO_PURE_SPLITS
    tree = make(name, **settings)
    path = tree.cost_complexity_pruning_path(*data)
    expected = namesake(name)(**settings).cost_complexity_pruning_path(*data)
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-10)
    assert_allclose(path.impurities, expected.impurities, atol=1e-10)
    assert not hasattr(tree, "tree_")


@pytest.mark.parametrize(
    ("name", "criterion"),
    [(CLASSIFIER, "gini"), (REGRESSOR, "squared_error"), (REGRESSOR, "absolute_error")],
)
def test_each_alpha_of_the_path_prunes_to_its_impurity(name, criterion):
    data = positive_table(name)
    tree = make(name, criterion=criterion, min_samples_leaf=4, **NO_PURE_SPLITS)
    path = tree.cost_complexity_pruning_path(*data)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        nodes = tree.set_params(ccp_alpha=alpha).fit(*data).tree_
        shares = nodes.weighted_n_node_samples / nodes.weighted_n_node_samples[0]
        is_leaf = nodes.children_left < 0
        assert (shares * nodes.impurity)[is_leaf].sum() == pytest.approx(impurity)
    assert nodes.node_count == 1


@every("DecisionTree")
def test_walking_the_arrays_gives_the_trees_answers(name):
    X, y, _ = weighted_table(name)
    X[:, 3] = np.arange(len(X)) % 5 + 5 * (y > np.median(y))
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    tree = make(name, categorical_features=[3]).fit(X, y)
    nodes = tree.tree_
    X = np.vstack([X, np.random.default_rng(1).normal(size=(50, 4))])
    X[-50:, 3] = np.arange(50) % 10
    visits, leaves = np.zeros((len(X), nodes.node_count), int), []
    for row, marks in zip(X, visits, strict=True):
        node = 0
        while nodes.children_left[node] >= 0:
            marks[node], value = 1, row[nodes.feature[node]]
            if np.isnan(value):
                goes_left = nodes.missing_go_to_left[node]
            elif nodes.is_categorical[node]:
                goes_left = value in nodes.left_levels(node)
            else:
                goes_left = value <= nodes.threshold[node]
            node = (nodes.children_left if goes_left else nodes.children_right)[node]
        marks[node] = 1
        leaves.append(node)
    assert nodes.is_categorical.any()
    for source in (tree, nodes):
        assert_array_equal(source.apply(X), leaves)
        assert_array_equal(source.decision_path(X).toarray(), visits)
    assert_array_equal(nodes.value[leaves, 0].squeeze(), output(tree, X))
    assert_array_equal(visits[:-50].sum(axis=0), nodes.n_node_samples)
    with pytest.raises(ValueError, match="read-only"):
        nodes.threshold[0] = 0.0


MONOTONIC = [
    *((f"{kind}Classifier", {}) for kind in ("DecisionTree", "HistGradientBoosting")),
    ("RandomForestClassifier", {"criterion": "entropy"}),
    ("ExtraTreesClassifier", {}),
    *(
        (f"{kind}Regressor", {"criterion": criterion})
        for kind in ("DecisionTree", "RandomForest", "ExtraTrees")
        for criterion in ("squared_error", "absolute_error", "poisson")
    ),
    *(
        ("HistGradientBoostingRegressor", {"loss": loss, "quantile": 0.8})
        for loss in ("squared_error", "absolute_error", "quantile", "huber", "gamma")
    ),
]


@pytest.mark.parametrize(("name", "settings"), MONOTONIC, ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_monotonic_constraints_hold(name, settings, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.random((500, 3)), columns=["up", "down", "free"])
    y = 3 * (X.up - X.down) + np.sin(15 * X.up) + np.sin(15 * X.down) + X.free
    y += 0.5 * random.normal(size=len(y))
    y = y > y.median() if name.endswith("Classifier") else np.exp(y / 3)
    X = X.mask(random.random(X.shape) < 0.05 * seed)

    def steps(model, column):
        grid = X.iloc[np.repeat(np.arange(40), 50)]
        grid = grid.assign(**{column: np.tile(np.linspace(0, 1, 50), 40)})
        return np.diff(output(model, grid).reshape(40, 50, -1)[:, :, -1])

    model = make(name, trees=20, **settings)
    assert steps(model.fit(X, y), "up").min() < 0
    model.set_params(monotonic_cst={"up": 1, "down": -1}).fit(X, y)
    assert steps(model, "up").min() >= -1e-15 < 0.01 < steps(model, "up").max()
    assert steps(model, "down").max() <= 1e-15
    assert steps(model, "free").min() < 0 < steps(model, "free").max()
    assert model.score(X, y) > 0.2
