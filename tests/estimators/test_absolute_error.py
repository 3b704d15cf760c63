"""Trees of least absolute error, against brute force and scikit-learn."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.kernels.cpu import CpuKernels
from tests.engine.equality import assert_same_model
from tests.estimators.common import make, namesake, weighted_table

TREE, FOREST, EXTRA = (
    f"{kind}Regressor" for kind in ("DecisionTree", "RandomForest", "ExtraTrees")
)


def absolute(name=TREE, **parameters):
    return make(name, criterion="absolute_error", **parameters)


def medians(y, weights):
    return np.quantile(y, 0.5, axis=0, weights=weights, method="inverted_cdf")


def error(y, weights):
    return (weights @ np.abs(y - medians(y, weights))).sum()


def cuts(column):
    """Give every left side that a threshold can make."""
    missing = np.isnan(column)
    for value in np.unique(column[~missing]):
        yield column <= value
        if missing.any():
            yield (column <= value) | missing


def table(rows, outputs=1, kind="smooth", seed=0):
    """Give X with a bin for each value, (rows, outputs) targets, and weights."""
    random = np.random.default_rng(seed)
    X = random.integers(0, [40, 12, 3], (rows, 3)).astype(float)
    y = (X[:, :1] > 27) * 4.0 + np.sin(X[:, 1:2] + np.arange(outputs))
    y += random.standard_t(2, y.shape)
    weights = random.uniform(0.2, 3.0, rows)
    if kind == "ties":
        y, weights = np.round(y / 2), np.ones(rows)
    if kind == "missing":
        X[random.random(X.shape) < np.where(y[:, :1] > 1, 0.3, 0.05)] = np.nan
        weights[::7] = 0.0
    return X, y, weights


def nodes_and_rows(tree, X, weights):
    members = (tree.decision_path(X).toarray().T > 0) & (weights > 0)
    for node, rows in enumerate(members):
        child = tree.tree_.children_left[node]
        yield node, rows, members[child, rows] if child >= 0 else None


@pytest.mark.parametrize("kind", ["smooth", "ties", "missing"])
@pytest.mark.parametrize(
    ("rows", "outputs", "depth", "leaf"),
    [(50, 1, None, 1), (90, 3, None, 4), (700, 2, 4, 9), (5000, 1, 2, 1)],
)
def test_each_split_has_the_least_error(kind, rows, outputs, depth, leaf):
    X, y, weights = table(rows, outputs, kind)
    tree = absolute(max_depth=depth, min_samples_leaf=leaf).fit(X, y, weights)
    nodes = tree.tree_
    assert nodes.max_depth >= 2
    for node, own, left in nodes_and_rows(tree, X, weights):
        targets, shares = y[own], weights[own]
        least = error(targets, shares)
        found = (shares @ np.abs(targets - nodes.value[node, :, 0])).sum()
        assert found == pytest.approx(least)
        assert nodes.impurity[node] == pytest.approx(least / shares.sum() / outputs)
        assert nodes.weighted_n_node_samples[node] == pytest.approx(shares.sum())

        def after(side, targets=targets, shares=shares):
            return sum(error(targets[part], shares[part]) for part in (side, ~side))

        sides = [side for column in X[own].T for side in cuts(column)]
        sides = [side for side in sides if leaf <= side.sum() <= len(side) - leaf]
        if left is not None:
            assert least > 0
            assert leaf <= left.sum() <= len(left) - leaf
            assert after(left) == pytest.approx(min(map(after, sides)), rel=1e-11)
        elif depth is None:
            assert least == 0 or not sides


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 9},
        {"min_samples_leaf": 20},
        {"min_samples_split": 0.25},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.02},
        {"min_impurity_decrease": 0.02, "max_leaf_nodes": 30},
        {"ccp_alpha": 0.02, "max_depth": 4},
    ],
    ids=str,
)
def test_trees_are_scikit_learns(outputs, limit):
    X, y, weights = weighted_table(TREE)
    y = np.column_stack([y, X[:, 3] - y / 4])[:, :outputs]
    ours = absolute(**limit).fit(X, y, weights)
    theirs = namesake(TREE)(criterion="absolute_error", random_state=0, **limit)
    theirs.fit(X, y, weights)
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 2
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


def test_an_even_leaf_predicts_between_its_two_middle_values():
    assert absolute().fit(np.zeros((4, 1)), [1, 2, 4, 100]).predict([[0]]) == [3]


@pytest.mark.parametrize(
    "name", [TREE, FOREST, EXTRA, "BaggingRegressor", "AdaBoostRegressor"]
)
def test_a_rare_large_step_beats_a_common_small_one(name):
    random = np.random.default_rng(3)
    X = (random.random((600, 2)) < [0.5, 0.08]).astype(float)
    y = X @ [2.0, 300.0] + 0.05 * random.normal(size=600)
    model = absolute(max_depth=1)
    if name in (FOREST, EXTRA):
        model = absolute(name, max_depth=1, max_features=None)
    elif name != TREE:
        model = make(name, estimator=model)
    assert np.abs(model.fit(X, y).predict(X) - y).mean() < 1.2


@pytest.mark.parametrize("size", [1e12, 1e90])
def test_an_outlier_changes_no_split_that_it_cannot_move(size):
    X, y, _ = table(900)
    fits = []
    for value in (y.max() + 1, size):
        y[5] = value
        fits.append(absolute(min_samples_leaf=3).fit(X, y))
    assert_array_equal(*(fit.tree_.threshold for fit in fits))
    assert_array_equal(*(fit.predict(X) for fit in fits))


def test_small_steps_are_found_beside_a_huge_one():
    X, y, weights = table(600)
    far = X[:, 2] == 0
    alone = absolute(max_depth=3).fit(X[~far], y[~far], weights[~far])
    both = absolute(max_depth=4).fit(X, y + 1e12 * far[:, None], weights)
    assert_array_equal(both.predict(X[~far]), alone.predict(X[~far]))


def test_light_rows_are_split_as_if_the_heavy_were_absent():
    X, y, weights = table(600)
    heavy = X[:, 2] == 0
    alone = absolute(max_depth=3).fit(X[~heavy], y[~heavy], weights[~heavy])
    X[heavy, :2], y[heavy] = np.nan, 50.0
    both = absolute(max_depth=4).fit(X, y, np.where(heavy, 1e18, weights))
    assert_array_equal(both.predict(X[~heavy]), alone.predict(X[~heavy]))


def test_mostly_zero_targets_are_split_towards_the_others():
    """No single cut moves a median, so every first split gains nothing."""
    X = np.array(list(itertools.product(np.arange(7.0), repeat=4)))
    y = 7.0 * (X[:, 1:] > 4).all(axis=1)
    tree = absolute().fit(X, y)
    assert tree.get_n_leaves() == 4
    assert_array_equal(tree.predict(X), y)


@pytest.mark.parametrize("rows", [60, 2000])
@pytest.mark.parametrize("outputs", [1, 2])
def test_levels_are_parted_into_the_best_two_sets(rows, outputs):
    random = np.random.default_rng(5)
    codes = np.arange(rows) % 6
    # The levels that belong together are not all of those above the median.
    y = np.array([2.0, 90.0, 0.0, 3.0, 1.0, 4.0])[codes] + 0.1 * random.random(rows)
    y = np.column_stack([0.01 * random.random(rows), y])[:, -outputs:]
    X = np.column_stack([random.random(rows), np.where(codes == 3, np.nan, codes)])
    tree = absolute(max_depth=1, categorical_features=[1]).fit(X, y)
    ones = np.ones(rows)
    least = min(
        error(y[side], ones[side]) + error(y[~side], ones[~side])
        for size in (1, 2, 3)
        for levels in itertools.combinations(range(6), size)
        for side in [np.isin(codes, levels)]
    )
    assert np.abs(tree.predict(X).reshape(y.shape) - y).sum() == pytest.approx(least)
    unseen, usual = tree.predict([[0.5, 17.0], [0.5, 0.0]])
    assert_array_equal(unseen, usual)


@pytest.mark.parametrize("name", [TREE, EXTRA])
def test_more_columns_are_drawn_while_none_can_split(name):
    X = np.zeros((150, 30))
    X[:, 17] = y = np.arange(150.0)
    assert_array_equal(absolute(name, max_features=1).fit(X, y).predict(X), y)


@pytest.mark.parametrize("rows", [40, 400])
def test_random_cuts_lie_where_those_of_squared_error_do(rows):
    X, y, weights = table(rows, kind="missing")
    X = np.column_stack([X, X[:, 0]])
    X[:, 3] = np.nan_to_num(X[:, 3])
    shared = {"trees": 8, "max_depth": 3, "max_features": 1}
    ours = absolute(EXTRA, **shared).fit(X[:, 3:], y[:, 0], weights)
    theirs = make(EXTRA, **shared).fit(X[:, 3:], y[:, 0], weights)
    assert_array_equal(ours.apply(X[:, 3:]), theirs.apply(X[:, 3:]))
    # With missing values and levels too, each node holds the rows that it counted.
    model = absolute(EXTRA, categorical_features=[1]).fit(X, y[:, 0], weights)
    for tree in model.estimators_:
        counts = tree.decision_path(X[weights > 0]).toarray().sum(axis=0)
        assert_array_equal(counts, tree.tree_.n_node_samples)


@pytest.mark.parametrize("rows", [80, 900])
def test_a_monotonic_split_has_the_least_error_within_its_bounds(rows):
    X, y, weights = table(rows)
    y, directions = y[:, 0], [1, -1, 0]
    tree = absolute(max_depth=4, monotonic_cst=directions).fit(X, y, weights)
    nodes, bounds = tree.tree_, {0: (-np.inf, np.inf)}
    for node, own, left in nodes_and_rows(tree, X, weights):
        targets, shares, (lower, upper) = y[own], weights[own], bounds[node]
        assert nodes.value[node] == np.clip(medians(targets, shares), lower, upper)
        if left is None:
            continue

        def after(side, direction, y=targets, w=shares, limits=(lower, upper)):
            values = [np.clip(medians(y[s], w[s]), *limits) for s in (side, ~side)]
            if direction * (values[1] - values[0]) < 0:
                return np.inf
            return w @ np.abs(y - np.where(side, *values))

        least = min(
            after(side, direction)
            for column, direction in zip(X[own].T, directions, strict=True)
            for side in cuts(column)
            if not side.all()
        )
        direction = directions[nodes.feature[node]]
        assert after(left, direction) == pytest.approx(least)
        children = [nodes.children_left[node], nodes.children_right[node]]
        middle = nodes.value[children].mean()
        halves = [(lower, middle), (middle, upper)][:: direction or 1]
        bounds |= zip(
            children, halves if direction else [bounds[node]] * 2, strict=True
        )


CASES = {
    "levels": (TREE, 2, {"max_depth": 3, "categorical_features": [1]}),
    "bounded": (TREE, 1, {"max_leaf_nodes": 5, "monotonic_cst": [1, -1, 0]}),
    "forest": (FOREST, 1, {"trees": 2, "max_features": 1, "min_samples_leaf": 30}),
    "extra": (EXTRA, 1, {"trees": 2, "max_depth": 3, "categorical_features": [2]}),
}


def fit_case(case, rows, **settings):
    name, outputs, parameters = CASES[case]
    X, y, weights = table(rows, outputs, "missing")
    return absolute(name, **parameters | settings).fit(X, y.squeeze(), weights), X


@pytest.mark.parametrize("case", CASES)
def test_the_portable_kernels_give_the_same_trees(case):
    expected, X = fit_case(case, 420)
    assert_same_model(fit_case(case, 420, kernels="array_api")[0], expected, X)


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_gives_the_same_trees(gpu, case):
    expected, X = fit_case(case, 420)
    assert_same_model(fit_case(case, 420, device="cuda")[0], expected, X, gpu.upload)


@pytest.mark.parametrize("name", [TREE, FOREST, EXTRA])
def test_chunks_and_threads_leave_no_trace(name, monkeypatch):
    X, y, weights = table(500, 2, "ties")
    X = np.column_stack([X, X, np.zeros((500, 3))])
    model = {"trees": 2, "max_features": 3, "categorical_features": [1, 4]}
    expected = absolute(name, n_jobs=1, **model).fit(X, y, weights)
    monkeypatch.setattr(CpuKernels, "block_cells", 6000)
    monkeypatch.setattr("gpuforest.kernels.cpu.kernels._LEAST_SHARED_ITEMS", 64)
    assert_same_model(absolute(name, n_jobs=2, **model).fit(X, y, weights), expected, X)
