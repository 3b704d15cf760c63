"""Class weights, and sample weights that differ by orders of magnitude."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, recall_score

from tests.engine.equality import assert_same_model
from tests.estimators.common import make, namesake
from tests.explain.common import other_kernel_sets, settings_for

FOREST, NEWTON = "RandomForestClassifier", "HistGradientBoostingClassifier"
PASTING = {"bootstrap": False, "max_samples": 300}


def rare_class(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.1
    return random.normal(size=(rows, 6)) + 0.45 * y[:, None], y


def recall(model):
    X, y = rare_class(4000, 1)
    return recall_score(y, model.predict(X))


def draw_counts(model, rows):
    return np.array([np.bincount(s, minlength=rows) for s in model.estimators_samples_])


@pytest.mark.parametrize("name", [FOREST, "ExtraTreesClassifier"])
@pytest.mark.parametrize("class_weight", ["balanced", {True: 60}])
def test_class_weights_raise_recall_as_in_scikit_learn(name, class_weight):
    X, y = rare_class(1000)
    settings = {"class_weight": class_weight, "bootstrap": True}
    gaps = []
    for seed in range(3):
        ours = make(name, 100, oob_score=True, random_state=seed, **settings).fit(X, y)
        theirs = namesake(name)(random_state=seed, **settings).fit(X, y)
        gaps.append(recall(ours) - recall(theirs))
    assert abs(np.mean(gaps)) < 0.06
    assert np.isfinite(ours.oob_decision_function_).all()
    unseen, truth = rare_class(4000, 1)
    expected = ours.predict_proba(unseen)[truth, 1].mean()
    assert ours.oob_decision_function_[y, 1].mean() == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("name", "settings", "groups"),
    [
        (FOREST, {"class_weight": {True: 30}}, np.arange(1000) // 2),
        ("BaggingClassifier", {}, None),
        ("BaggingClassifier", PASTING, None),
    ],
)
def test_every_way_of_drawing_heeds_class_weights(name, settings, groups):
    X, y = rare_class(1000)
    unweighted = {key: settings[key] for key in settings.keys() - {"class_weight"}}
    plain = make(name, 40, **unweighted).fit(X, y, groups=groups)
    if name != FOREST:
        tree = sklearn.tree.DecisionTreeClassifier(class_weight={True: 30})
        settings = settings | {"estimator": tree}
    model = make(name, 40, **settings).fit(X, y, groups=groups)
    assert recall(model) > recall(plain) + 0.08


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ({}, None),
        ({}, np.arange(600) // 3),
        (PASTING, None),
        ({"max_samples": 0.9}, None),
    ],
)
def test_heavy_rows_miss_a_tree_in_ten_and_keep_their_weight(settings, groups):
    y = 1.0 * (np.arange(600) < 30)
    weights = 1.0 + 39.0 * y
    model = make("BaggingRegressor", 60, **settings)
    model.fit(np.zeros((600, 1)), y, weights, groups=groups)
    counts = draw_counts(model, 600)
    assert (counts[:, :30].reshape(6, 10, 30) == 0).any(axis=1).all()
    assert (counts == 0).any(axis=0).all() and not np.ptp(counts.sum(axis=1))
    assert model.predict([[0]]) == pytest.approx(
        np.average(y, weights=weights), abs=0.02
    )


def test_a_balanced_subsample_draws_as_balanced_weights_do():
    X, y = rare_class(1000)
    even, balanced, plain = (
        make(FOREST, 40, class_weight=choice).fit(X, y)
        for choice in ("balanced_subsample", "balanced", None)
    )
    assert_array_equal(even.estimators_samples_, balanced.estimators_samples_)
    assert recall(even) > 1.5 * recall(plain)


def test_pasting_draws_in_proportion_to_the_weights():
    weights = np.arange(40.0)
    model = make("BaggingRegressor", 600, bootstrap=False, max_samples=10)
    counts = draw_counts(model.fit(np.zeros((40, 1)), weights, weights), 40)
    assert counts.max() == 1 and set(counts.sum(axis=1)) == {10}
    expected = counts.sum() * weights / weights.sum()
    assert (np.abs(counts.sum(axis=0) - expected) <= 4 * np.sqrt(expected)).all()


def test_a_tree_gets_rows_even_if_all_are_heavy():
    model = make("RandomForestRegressor", 100, max_samples=50)
    counts = draw_counts(model.fit([[0], [1], [2]], [0, 1, 2], [2, 3, 0]), 3)
    assert set(counts[:, :2].sum(axis=1)) == {50}


@pytest.mark.parametrize("settings", [{}, PASTING])
def test_rows_of_no_weight_and_batches_do_not_change_what_is_withheld(settings):
    X, y = rare_class(600)
    weights = np.where(y, 50.0, np.arange(600) % 4)
    kept = weights > 0
    model = make("BaggingClassifier", 7, warm_start=True, **settings).fit(X, y, weights)
    model.set_params(n_estimators=23).fit(X, y, weights)
    twin = make("BaggingClassifier", 23, **settings).fit(
        X[kept], y[kept], weights[kept]
    )
    assert_array_equal(draw_counts(model, 600)[:, kept], draw_counts(twin, kept.sum()))


def test_importance_does_not_count_errors_by_class_weight():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    y = X[:, 0] > np.quantile(X[:, 0], 0.9)
    model = make(FOREST, 20, class_weight="balanced", max_features=None).fit(X, y)
    found = model.oob_permutation_importance(X, y).importances_mean
    assert_allclose(found, [2 * 0.1 * 0.9, 0], atol=0.02)


@other_kernel_sets
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("bootstrap", [True, False])
def test_kernel_sets_agree_on_heavy_rows(bootstrap, place, request):
    settings, move = settings_for(place, request)
    X, y = rare_class(60)
    weights, groups = 1.0 + 20.3 * y, None if bootstrap else np.arange(60) // 2
    tree = sklearn.tree.DecisionTreeRegressor(max_depth=2)
    shared = {"bootstrap": bootstrap, "oob_score": bootstrap, "max_samples": 20}
    expected, model = (
        make("BaggingRegressor", 4, estimator=tree, **shared, **own).fit(
            rows, X[:, 0] ** 3, weights, groups=groups
        )
        for own, rows in (({"n_jobs": 1}, X), (settings, move(X)))
    )
    assert_same_model(model, expected, X, move)
    if bootstrap:
        assert_array_equal(model.oob_curve_, expected.oob_curve_)


@pytest.mark.parametrize("is_held_out", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_scorer_gets_the_rows_as_given(is_held_out, is_weighted):
    (X, y), (X_val, y_val) = rare_class(600), rare_class(300, 1)
    calls = []

    def scorer(model, X, y, sample_weight=None):
        calls.append((X, sample_weight))
        return average_precision_score(
            y, model.decision_function(X), sample_weight=sample_weight
        )

    options = {} if is_held_out else {"X_val": X_val, "y_val": y_val}
    if is_weighted:
        options["sample_weight"] = np.abs(X[:, 5])
        options |= {} if is_held_out else {"sample_weight_val": np.abs(X_val[:, 5])}
    model = make(NEWTON, class_weight="balanced", scoring=scorer, early_stopping=True)
    model.fit(X, y, **options)
    assert len(calls) == 12 and len(calls[1][0]) == (60 if is_held_out else 300)
    for rows, weights in calls:
        assert_array_equal(weights, np.abs(rows[:, 5]) if is_weighted else None)
    assert model.predict_proba(X)[:, 1].mean() > 0.3
    if not is_held_out:
        weights = options.get("sample_weight_val")
        assert model.validation_score_[model.best_iteration_] == scorer(
            model, X_val.copy(), y_val, weights
        )


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
def test_a_few_heavy_rows_do_not_stop_the_others_from_splitting(loss):
    X = np.random.default_rng(0).integers(10, size=(1000, 2))
    X[:5] = -1
    y = 1 + 1 * ((X[:, 0] > 4) & (X[:, 1] > 2))
    name = NEWTON if loss == "log_loss" else "HistGradientBoostingRegressor"
    model = make(name, 60, loss=loss).fit(X, y, np.where(X[:, 0] < 0, 1e9, 1.0))
    assert_allclose(model.predict(X), y, atol=0.02)


def test_a_heavy_rare_class_does_not_stop_the_other_from_splitting():
    X = np.arange(1000)[:, None] // 20
    y = X[:, 0] == 30
    model = make(NEWTON, 60, class_weight={True: 1e5}).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_a_few_huge_counts_do_not_stop_the_others_from_splitting():
    X = np.random.default_rng(0).integers(10, size=(1000, 1))
    X[:20] = -1
    y = np.where(X[:, 0] < 0, 1e8, 1 + 3 * (X[:, 0] > 4))
    model = make("HistGradientBoostingRegressor", 60, loss="poisson", learning_rate=0.5)
    assert_allclose(model.fit(X, y).predict(X), y, rtol=0.01)
