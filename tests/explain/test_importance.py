"""Out-of-bag permutation importance, against a naive version and known answers."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gpuforest.explain import permutation
from tests.engine.tables import make_data
from tests.estimators.common import every, make, table
from tests.explain.common import bins_of, other_kernel_sets, settings_for, walk


@pytest.fixture
def pairs(monkeypatch):
    """Record (tree, row, donor) and the row's share, for every out-of-bag row."""
    recorded, make_pairs = [], permutation._pairs

    def record(kernels, seed, first_tree, *others):
        result = make_pairs(kernels, seed, first_tree, *others)
        recorded.extend(zip(result[0] + [first_tree, 0, 0], result[1], strict=True))
        return result

    monkeypatch.setattr(permutation, "_pairs", record)
    return recorded


def naive_importances(model, X, y, groups, pairs):
    """Swap each group's columns in, and walk from the root."""
    fitted, bins = model._fitted, bins_of(model, X)
    trees, sources = fitted.model.trees, fitted.model.binning.sources
    y, gains = y.reshape(len(y), -1), np.zeros((len(groups), trees.n_trees))

    def error(tree, row, codes):
        values = trees.values[walk(trees, tree, codes)]
        if fitted.classes is None:
            return np.mean((values - y[row]) ** 2)
        return np.mean(values.reshape(y.shape[1], -1).argmax(axis=1) != y[row])

    masks = [np.isin(sources, group) for group in groups]
    for (tree, row, donor), share in pairs:
        own, given = bins[[row, donor], : len(sources)]
        before = error(tree, row, own)
        for number, mask in enumerate(masks):
            after = error(tree, row, np.where(mask, given, own))
            gains[number, tree] += share * (after - before)
    return gains


@pytest.mark.parametrize(
    ("data", "groups"),
    [
        ({"missing": True, "weighted": True}, None),
        ({"classes": 3, "outputs": 2}, None),
        ({"features": 70, "outputs": 2}, None),  # Groups that share a mark.
        ({"rows": 700, "levels": (900,), "classes": 2}, [[0, 1], [1], [6, 2], [0]]),
    ],
)
def test_it_equals_walking_every_permuted_row(data, groups, pairs):
    X, y, weights, _ = make_data(**{"rows": 150} | data)
    name = "RandomForest" + ("Classifier" if "classes" in data else "Regressor")
    categories = [6] if "levels" in data else None
    model = make(name, 2, n_jobs=1, max_features=3, categorical_features=categories)
    result = model.fit(X, y, weights).oob_permutation_importance(
        X, y, feature_groups=groups
    )
    expected = naive_importances(model, X, y, groups or range(X.shape[1]), pairs)
    assert expected.any()
    np.testing.assert_allclose(result.importances, expected, atol=1e-10)
    np.testing.assert_allclose(result.importances_mean, expected.mean(1), atol=1e-10)
    np.testing.assert_allclose(result.importances_std, expected.std(1), atol=1e-10)


@pytest.mark.parametrize("groups", [None, np.arange(200) // 5])
def test_each_tree_permutes_exactly_its_out_of_bag_rows(groups, pairs):
    X, y = table("Regressor")
    model = make("BaggingRegressor", n_jobs=1).fit(X, y, groups=groups)
    model.oob_permutation_importance(X, y)
    trees, rows, donors = np.array([pair for pair, _ in pairs]).T
    assert np.mean(rows == donors) < 0.05
    for tree, drawn in enumerate(model.estimators_samples_):
        left_out = np.setdiff1d(np.arange(200), drawn)
        np.testing.assert_array_equal(rows[trees == tree], left_out)
        np.testing.assert_array_equal(np.sort(donors[trees == tree]), left_out)


@every("Bagging", "RandomForest", "ExtraTrees")
def test_many_valued_noise_scores_about_zero(name):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"signal": random.choice(["a", "b"], 1000), "noise": random.random(1000)}
    )
    y = np.where((X.signal == "a") ^ (random.random(1000) < 0.2), 7, 8)
    model = make(name, 30, bootstrap=True).fit(X, y)
    result = model.oob_permutation_importance(X, y)
    assert model.feature_importances_[1] > model.feature_importances_[0]
    assert result.names == ["signal", "noise"]
    assert abs(result.importances_mean[1]) < 0.2 * result.importances_mean[0]


def test_a_column_that_only_names_the_group_scores_zero_under_grouped_draws():
    random = np.random.default_rng(0)
    people = np.arange(2000) // 10
    X = random.normal(size=(200, 2))[people]
    y = X[:, 0] + random.normal(size=200)[people]
    leaky, honest = (
        make("RandomForestRegressor", 40)
        .fit(X, y, groups=groups)
        .oob_permutation_importance(X, y)
        .importances_mean
        for groups in (None, people)
    )
    assert leaky[1] > 0.8
    assert abs(honest[1]) < 0.2 < 1.0 < honest[0]


@pytest.mark.parametrize("groups", [None, np.arange(4000) // 2])
def test_weights_count_as_repeated_rows(groups):
    random = np.random.default_rng(0)
    is_heavy = np.arange(4000) < 800
    X = np.column_stack([random.choice([-1.0, 1.0], (4000, 2)), is_heavy])
    y = np.where(is_heavy, X[:, 0], X[:, 1])
    model = make("RandomForestRegressor", 60)
    model.fit(X, y, np.where(is_heavy, 12.0, 1.0), groups=groups)
    # Heavy rows have 3/4 of the weight. A donor's sign differs half the time, at a cost
    # of 4; its kind differs 3/8 of the time, and then the wrong column does so too.
    found = model.oob_permutation_importance(X, y).importances_mean
    np.testing.assert_allclose(found, [1.5, 0.5, 0.75], atol=0.12)


@pytest.mark.parametrize("groups", [None, np.arange(200) // 4])
def test_rows_of_no_weight_leave_no_trace(groups):
    X, y = table("Regressor")
    weights = np.arange(200) % 3 * 1.0
    model = make("RandomForestRegressor").fit(X, y, weights, groups=groups)
    expected = model.oob_permutation_importance(X, y).importances
    X[weights == 0], y[weights == 0], weights[:] = 50.0, 1e12, 1.0
    found = pickle.loads(pickle.dumps(model)).oob_permutation_importance(X, y)
    np.testing.assert_array_equal(found.importances, expected)


def test_copies_of_a_column_are_measured_together():
    X, y = table("Regressor")
    X = pd.DataFrame(X[:, [0, 0, 1]], columns=["a", "b", "c"])
    model = make("RandomForestRegressor", 20, max_features=1).fit(X, y)
    single = model.oob_permutation_importance(X, y)
    named = model.oob_permutation_importance(
        X, y, feature_groups={"both": ["a", 1], "first": "a"}
    )
    listed = model.oob_permutation_importance(X, y, feature_groups=[("a", "b"), "c"])
    assert (named.names, listed.names) == (["both", "first"], ["a + b", "c"])
    assert named.importances_mean[0] > 1.5 * single.importances_mean.max()
    np.testing.assert_array_equal(named.importances[1], single.importances[0])
    np.testing.assert_array_equal(named.importances[0], listed.importances[0])


def test_the_seed_fixes_the_permutations():
    X, y = table("Classifier")
    y = np.array(["no", "yes"])[y]
    model = make("RandomForestClassifier", class_weight="balanced").fit(X, y)
    first, again, other = (
        model.oob_permutation_importance(X, y, random_state=seed).importances
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("groups", [[], "a", [[]], [[4]], [[-1]], [["a"]], [[True]], 3])
def test_bad_feature_groups_are_refused(groups):
    X, y = table("Regressor")
    model = make("BaggingRegressor", 1).fit(X, y)
    with pytest.raises(ValueError, match="feature_groups"):
        model.oob_permutation_importance(X, y, feature_groups=groups)


def test_other_data_than_the_fit_had_is_refused():
    X, y = table("Regressor")
    model = make("RandomForestRegressor", warm_start=True).fit(X, y)
    for data, message in [
        ((X[::-1], y[::-1]), "same order"),
        ((X[:50], y[:50]), "200 rows"),
        ((X, X[:, :2]), "2 outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.oob_permutation_importance(*data)
    model.set_params(n_estimators=6).fit(X[:50], y[:50])
    with pytest.raises(ValueError, match="warm start"):
        model.oob_permutation_importance(X[:50], y[:50])


def test_a_model_that_left_no_row_out_is_refused():
    X, y = table("Regressor", rows=10)
    with pytest.raises(ValueError, match="bootstrap=True"):
        make("ExtraTreesRegressor").fit(X, y).oob_permutation_importance(X, y)
    model = make("RandomForestRegressor", max_samples=1000).fit(X, y)
    with pytest.raises(ValueError, match="Lower max_samples"):
        model.oob_permutation_importance(X, y)


@other_kernel_sets
@pytest.mark.parametrize(
    "data", [{"weighted": True, "missing": True}, {"features": 40, "classes": 3}]
)
def test_kernel_sets_agree(data, place, request):
    settings, move = settings_for(place, request)
    X, y, weights, _ = make_data(120, levels=(5,), **data)
    name = "RandomForest" + ("Classifier" if "classes" in data else "Regressor")
    model = make(name, 3, max_depth=5, n_jobs=1, categorical_features=[X.shape[1] - 1])
    expected = model.fit(X, y, weights).oob_permutation_importance(X, y)
    found = model.set_params(**settings).oob_permutation_importance(move(X), move(y))
    np.testing.assert_array_equal(found.importances, expected.importances)


@pytest.mark.parametrize("cards", [(1, 1), (1, 0), (0, 1)])
def test_rows_may_lie_on_any_card(cards, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    X, y = table("Classifier", rows=60)
    model = make("RandomForestClassifier", 2, max_depth=2).fit(X, y, np.arange(60.0))
    expected = model.oob_permutation_importance(X, y).importances
    moved = []
    for card, array in zip(cards, (X, y), strict=True):
        with cupy.cuda.Device(card):
            moved.append(cupy.asarray(array))
    found = model.set_params(device="auto").oob_permutation_importance(*moved)
    np.testing.assert_array_equal(found.importances, expected)
