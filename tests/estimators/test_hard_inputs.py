"""Ordinary numbers that break tree libraries."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score

import gpuforest
from tests.estimators.common import every, make, make_exact, output, table

LARGEST = np.finfo(np.float64).max


def assert_learns(name, column, y, **parameters):
    """A 0/1 target must be fitted from one column."""
    X = column[:, None]
    model = make_exact(name, **parameters).fit(X, y.astype(int))
    assert_allclose(model.predict(X), y, atol=0.01)


@every()
@pytest.mark.parametrize(
    "column",
    [
        1.7e9 + np.arange(60.0),
        1.0 + np.arange(60) * 2.0**-52,
        np.arange(60) * 5e-324,
        (np.arange(60) - 29.5) / 29.5 * LARGEST,
        2**62 + np.arange(60),
        np.uint64(2**64 - 60) + np.arange(60, dtype=np.uint64),
        np.datetime64("2024-01-01", "ns") + np.arange(60),
    ],
    ids=["epoch", "neighbours", "tiny", "huge", "int64", "uint64", "nanoseconds"],
)
def test_a_features_scale_and_offset_never_matter(name, column):
    assert_learns(name, np.tile(column, 20), np.tile(np.arange(60) >= 30, 20))


@every("Regressor")
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-9, 0), (1, 1e9), (1e-99, 0), (1e99, 0), (-1e9, -1e18)]
)
def test_a_targets_scale_and_offset_never_matter(name, scale, offset):
    X = np.random.default_rng(0).integers(20, size=(300, 3))
    step = 1.0 * (X[:, 0] > 6)
    plain = make(name).fit(X, step).predict(X)
    model = make(name).fit(X, step * scale + offset)
    assert_allclose((model.predict(X) - offset) / scale, plain, atol=1e-5)
    assert model.feature_importances_.argmax() == 0


@every("Regressor")
@pytest.mark.parametrize("scale", [1e-300, 1e200, LARGEST])
def test_targets_at_the_ends_of_float64_are_refused(name, scale):
    X = np.random.default_rng(0).integers(20, size=(300, 3))
    step = np.where(X[:, 0] > 6, 1.0, -1.0)
    with pytest.raises(ValueError, match=r"in y is .* Rescale"):
        make(name).fit(X, step * scale)


@every("HistGradientBoostingRegressor")
@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie"]
)
def test_a_targets_scale_never_matters_to_any_loss(name, loss, scale):
    X, y = table(name, rows=400)
    y = np.exp(y / 3)
    model = make(name, trees=30, loss=loss, early_stopping=True)
    plain = model.fit(X, y).score(X, y)
    assert model.fit(X, y * scale).score(X, y * scale) == pytest.approx(plain, abs=0.02)


@every()
@pytest.mark.parametrize("scale", [5e-324, 2.0**-40, 2.0**40, 2.0**1020])
def test_the_weights_scale_never_matters(name, scale):
    X, y = table(name)
    weights = np.random.default_rng(0).integers(1, 4, len(y)).astype(float)
    plain = output(make(name).fit(X, y, weights), X)
    assert_allclose(output(make(name).fit(X, y, weights * scale), X), plain, atol=1e-9)


@pytest.mark.parametrize("scale", [5e-324, 1e-200, LARGEST])
def test_class_weights_at_the_ends_of_float64_are_refused(scale):
    model = make("DecisionTreeClassifier")
    with pytest.raises(ValueError, match=r"largest class_weight is .* Rescale"):
        model.set_params(class_weight={0: scale, 1: scale}).fit([[0], [1]], [0, 1])


@every("Regressor")
@pytest.mark.parametrize("sign", [-1, 1])
def test_targets_and_weights_at_their_limits_together(name, sign):
    X, y = table(name)
    weights = np.random.default_rng(0).integers(1, 4, len(y)).astype(float)
    plain = make(name).fit(X, y, weights)
    scale = 2.0 ** (328 * sign)
    model = make(name).fit(X, y * scale, weights * 2.0 ** (196 * sign))
    assert_allclose(model.predict(X) / scale, plain.predict(X), atol=1e-9)
    assert_allclose(model.feature_importances_, plain.feature_importances_, atol=1e-9)


@every("BoostingRegressor")
def test_a_target_in_small_units_does_not_stop_early(name):
    X = np.random.default_rng(0).integers(20, size=(12_000, 2))
    step = 1.0 * (X[:, 0] > 6)
    model = make(name, trees=100, n_iter_no_change=10)
    plain = model.fit(X, step).predict(X)
    assert_allclose(model.fit(X, step * 1e-9).predict(X) * 1e9, plain, atol=1e-9)
    assert_allclose(plain, step, atol=0.02)


@every("TreeRegressor", "BoostingRegressor")
@pytest.mark.parametrize("outlier", [1e4, 1e9])
def test_one_outlier_leaves_other_rows_as_precise_as_float64_does(name, outlier):
    X = np.random.default_rng(0).integers(50, size=(5001, 2)).astype(float)
    y = np.where(X[:, 0] >= 25, 1.0, -1.0)
    X[0], y[0] = 99, outlier
    model = make(name, trees=50, min_samples_leaf=1)
    if "Boosting" in name:
        model.set_params(learning_rate=0.5, max_depth=3)
    reference = sklearn.tree.DecisionTreeRegressor()
    if "Boosting" in name:
        reference = sklearn.ensemble.GradientBoostingRegressor(
            n_estimators=50, learning_rate=0.5
        )
    assert_allclose(
        model.fit(X, y).predict(X[1:]), reference.fit(X, y).predict(X[1:]), atol=1e-5
    )


@every("ForestRegressor", "TreesRegressor", "BaggingRegressor", "BoostRegressor")
def test_one_outlier_does_not_blur_an_ensemble_of_trees(name):
    X = np.random.default_rng(0).integers(50, size=(5001, 2)).astype(float)
    y = np.where(X[:, 0] >= 25, 1.0, -1.0)
    X[0], y[0] = 99, 1e9
    errors = np.abs(make(name).fit(X, y).predict(X) - y)
    assert np.median(errors) < 1e-5


@every("BoostingClassifier", "BoostClassifier")
@pytest.mark.parametrize("classes", [2, 3])
def test_saturated_probabilities_stay_finite(name, classes):
    X = np.random.default_rng(0).integers(30, size=(150, 2))
    y = X[:, 0] % 15 * classes // 15
    model = make(name, trees=300, learning_rate=1.0)
    if name.startswith("Hist"):
        model.set_params(min_child_weight=0.0)
    if name.startswith("Ada"):
        model.set_params(estimator=make("DecisionTreeClassifier", max_depth=2))
    model.fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1.0)
    assert model.score(X, y) == 1.0
    assert np.isfinite(model.feature_importances_).all()
    assert model._fitted.model.trees.counts.min() > 0


@every("BoostingClassifier")
@pytest.mark.parametrize("classes", [2, 5])
def test_rare_classes_do_not_make_boosting_diverge(name, classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(18_000, 3))
    is_rare = random.logistic(size=len(X)) > 8 - 2 * X[:, 0]
    y = is_rare * random.integers(1, classes, len(X))
    model = make(name, trees=40, min_samples_leaf=20).fit(X[:9000], y[:9000])
    assert np.abs(model.decision_function(X)).max() < 50
    assert roc_auc_score(is_rare[9000:], -model.predict_proba(X[9000:])[:, 0]) > 0.75


@every("HistGradientBoostingRegressor")
def test_a_huge_count_among_zeros_does_not_overflow(name):
    X, y = np.arange(9000.0)[:, None] // 8999, np.zeros(9000)
    y[-1] = 1e6
    model = make(name, trees=100, loss="poisson", min_samples_leaf=1).fit(X, y)
    assert_allclose(model.predict([[0], [1]]), [0, 1e6], atol=1, rtol=0.01)


@every()
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, LARGEST, -LARGEST])
def test_infinities_are_apart_from_nan_and_the_largest_values(name, special):
    ends = [np.inf, -np.inf, np.nan, LARGEST, -LARGEST]
    column = np.concatenate([np.linspace(0, 9, 400), np.repeat(ends, 80)])
    y = np.isnan(column) if np.isnan(special) else column == special
    deeper = {"estimator": make("DecisionTree" + name[8:])} if "Ada" in name else {}
    assert_learns(name, column, y, **deeper)


@every()
@pytest.mark.parametrize("rows", [20_000, 100_000])
def test_a_small_far_cluster_is_found(name, rows):
    random = np.random.default_rng(0)
    column = random.normal(size=rows)
    y = np.isin(np.arange(rows), random.choice(rows, 30, replace=False))
    column[y] += 1000
    rate = {"learning_rate": 0.1} if name.endswith("BoostingClassifier") else {}
    model = make_exact(name, **rate).fit(column[:, None], y.astype(int))
    assert_allclose(model.predict(column[:, None]), y, atol=0.01)


@every()
def test_a_flag_on_25_of_two_million_rows_is_split_on(name):
    flag = np.zeros((2_000_000, 1), np.float32)
    flag[np.random.default_rng(0).choice(len(flag), 25, replace=False)] = 1
    model = make(name, trees=1).fit(flag, flag[:, 0].astype(np.int8))
    assert model.feature_importances_ == [1.0]
    assert not np.array_equal(*output(model, [[0.0], [1.0]]))


@every("Regressor")
@pytest.mark.parametrize("common", [0.0, 0.5, 1.0, np.nan])
def test_values_beside_a_common_one_get_the_spare_bins(name, common):
    column = np.full(20_000, common)
    column[:600] = np.linspace(0.001, 0.999, 600)
    y = np.zeros(len(column))
    y[:600] = np.sin(60 * column[:600])
    deeper = {"estimator": make("DecisionTreeRegressor")} if "Ada" in name else {}
    model = make_exact(name, **deeper).fit(column[:, None], y)
    assert model.score(column[:, None], y) > 0.9


@every()
@pytest.mark.parametrize("rows", [300, 40_000])
def test_rows_of_weight_zero_leave_no_trace(name, rows):
    X, y = table(name, rows=rows, classes=3)
    X[:, 3] = np.arange(rows) % 7
    weights = np.random.default_rng(1).uniform(0.5, 2, rows)
    weights[::10] = 0
    model = make(name, trees=3, categorical_features=[3])
    if "GradientBoosting" in name:
        model.set_params(subsample=0.7, n_iter_no_change=3)
    expected = output(model.fit(X, y, weights), X)
    changed_X, changed_y = X.copy(), y.copy()
    changed_X[::10], changed_y[::10] = [1e12, np.nan, -np.inf, 99], 10**12
    assert_array_equal(output(model.fit(changed_X, changed_y, weights), X), expected)
    kept = weights > 0
    assert_array_equal(output(model.fit(X[kept], y[kept], weights[kept]), X), expected)


@every()
@pytest.mark.parametrize("filler", [np.nan, 3.0, np.inf])
def test_an_empty_or_constant_column_is_ignored(name, filler):
    X, y = table(name)
    X[:, 3] = filler
    model = make(name).fit(X, y)
    expected = output(model, X)
    X[:, 3] = np.arange(len(X)) - 99
    assert_array_equal(output(model, X), expected)
    assert model.feature_importances_[3] == 0


@every("Forest", "Extra")
def test_a_node_draws_on_past_constant_columns(name):
    X = np.zeros((200, 100))
    X[:, 37], X[:, ::2] = np.arange(200) % 10, np.nan
    y = X[:, 37] % 2
    assert make(name, max_features=1).fit(X, y).score(X, y) == 1.0


@every("BoostingRegressor")
@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_a_target_of_mostly_zeros_does_not_stall_a_robust_loss(name, loss):
    column = np.arange(1000) % 40
    shape = {"quantile": 0.9} if name.startswith("Hist") else {}
    assert_learns(name, column, column == 39, loss=loss, **shape)


@every()
def test_with_nothing_to_split_on_the_prediction_is_constant(name):
    X, y = np.full((40, 2), [np.nan, 1.0]), np.arange(40) % 4 // 3
    model = make(name).fit(X, y)
    assert np.ptp(output(model, [[0, 0], [np.nan, 1], [5, np.nan]]), axis=0).max() == 0
    assert 0 <= model.predict(X)[0] < 0.5
    assert_array_equal(model.feature_importances_, 0)


@every("Regressor")
@pytest.mark.parametrize("rows", [1, 50])
def test_a_constant_target_is_predicted(name, rows):
    X = table(name, rows=rows)[0]
    assert_allclose(make(name).fit(X, np.full(rows, 0.1)).predict(X), 0.1, rtol=1e-15)


@every()
@pytest.mark.parametrize("larger", [0, 1])
def test_nan_first_met_at_predict_follows_the_larger_child(name, larger):
    y = np.repeat([larger, 1 - larger], [150, 50])
    weights = np.where(y == larger, 1.0, 1.5)
    model = make(name).fit(y[:, None], y, weights)
    assert_array_equal(output(model, [[np.nan]]), output(model, [[larger]]))
    model.set_params(categorical_features=[0]).fit(y[:, None], y, weights)
    assert_array_equal(output(model, [[np.nan], [7]]), output(model, [[larger]] * 2))


@every()
@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("y", np.nan, "y contains NaN"),
        ("y", np.inf, "y contains infinity"),
        ("sample_weight", np.nan, "sample_weight contains NaN"),
        ("sample_weight", np.inf, "sample_weight contains infinity"),
        ("sample_weight", -1.0, "Negative values in sample_weight"),
        ("sample_weight", 0.0, "Every sample_weight is zero"),
    ],
)
def test_bad_targets_and_weights_are_named(name, argument, value, message):
    X, y = table(name)
    arguments = {"y": y.astype(float), "sample_weight": np.zeros(len(y))}
    arguments["sample_weight"][3] = 1
    arguments[argument][3] = value
    with pytest.raises(ValueError, match=message):
        make(name).fit(X, **arguments)


@every()
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_an_implicit_zero_is_a_zero(name, kind):
    X, y = table(name)
    X[np.abs(X) < 0.6] = 0
    X[::17, 1] = np.nan
    expected = output(make(name).fit(X, y), X)
    model = make(name).fit(kind(X), y)
    assert_array_equal(output(model, X), expected)
    assert_array_equal(output(model, kind(X)), expected)


@every("Classifier")
@pytest.mark.parametrize(
    "labels",
    [[1, 2], [-1.0, 1.0], ["yes", "no"], [True, False], [2**62, 2**62 + 1, 7]],
    ids=str,
)
def test_labels_are_returned_as_given(name, labels):
    X = np.arange(120)[:, None] % len(labels)
    y = np.array(labels)[X[:, 0]]
    model = make_exact(name).fit(X, y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert_array_equal(model.predict(X), y, strict=True)
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], y)


@every("Classifier")
def test_a_class_of_one_row_is_kept_in_training(name):
    X, y = table(name)
    y[0] = 2
    model = make(name)
    if "GradientBoosting" in name:
        model.set_params(n_iter_no_change=2, validation_fraction=0.5)
    if name.startswith("Hist"):
        model.set_params(early_stopping=True)
    assert model.fit(X, y).predict_proba(X).shape == (len(X), 3)
    assert model.score(X, y) > 0.7


@every("TreeClassifier", "ForestClassifier", "HistGradientBoostingClassifier")
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_of_weight_zero_is_never_predicted(name, classes):
    X, y = table(name, classes=classes)
    model = make(name, class_weight={0: 0.0}).fit(X, y)
    assert model.predict_proba(X)[:, 0].max() < 1e-9
    assert model.score(X[y > 0], y[y > 0]) > 0.8


@every("ForestRegressor", "TreesRegressor", "BaggingRegressor")
def test_rows_never_left_out_are_nan_and_not_scored(name):
    X, y = table(name)
    model = make(name, trees=3, bootstrap=True, oob_score=True)
    with pytest.warns(UserWarning, match="drawn by every tree") as caught:
        model.fit(X, y + 1000)
    always = np.all([np.isin(range(200), s) for s in model.estimators_samples_], axis=0)
    assert f"{always.sum()} of 200 rows" in str(caught[0].message)
    assert_array_equal(np.isnan(model.oob_prediction_), always)
    expected = r2_score(y[~always] + 1000, model.oob_prediction_[~always])
    assert model.oob_score_ == pytest.approx(expected)
    assert expected > 0.5


@every("ForestClassifier", "TreesClassifier", "BaggingClassifier")
@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 500}])
def test_a_weighted_rare_class_is_still_left_out_of_bags(name, class_weight):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.arange(2000) < 40
    X[y, 0] += 3
    settings = {"class_weight": class_weight, "min_samples_leaf": 5}
    if name.startswith("Bagging"):
        settings = {"estimator": gpuforest.DecisionTreeClassifier(**settings)}
    model = make(name, trees=40, bootstrap=True, oob_score=True, **settings).fit(X, y)
    assert roc_auc_score(y, model.oob_decision_function_[:, 1]) > 0.9


@every("Regressor")
def test_a_column_of_identifiers_is_not_memorised(name):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"size": random.normal(size=400), "id": map(str, range(400))})
    y = 3 * X["size"] + random.normal(size=400) / 2
    assert make(name, trees=40).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.85


def test_a_tree_learns_many_levels_of_few_rows():
    X = pd.DataFrame({"level": map(str, np.arange(180) % 60)})
    y = np.tile(np.random.default_rng(0).integers(2, size=60), 3)
    assert_array_equal(make("DecisionTreeClassifier").fit(X, y).predict(X), y)
