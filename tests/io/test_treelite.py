"""Treelite's own predictor is the oracle for the export."""

import json

import numpy as np
import pandas as pd
import pytest
import treelite
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gpuforest as gf
from tests.io.models import NAMES, fitted, output, raw_table

NOT_SUMS = ["adaboost_regressor", "friedman_classifier"]


def theirs(model, matrix, **options):
    return treelite.gtil.predict(gf.to_treelite(model), matrix, nthread=1, **options)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NOT_SUMS])
def test_treelite_predicts_the_same(name):
    model, X = fitted(name), raw_table(200, seed=1)[0]
    X.loc[::7, "town"], X.loc[::5, "sold"] = "unseen", pd.NaT
    answer, expected = theirs(model, gf.treelite_input(model, X)), output(model, X)
    answer = answer.reshape(len(X), -1)
    if name.endswith("binary"):
        expected = expected[:, 1:]
    elif name == "tree_classifier":  # The first output has one class less.
        assert not answer[:, 2].any()
        answer = np.delete(answer, 2, axis=1)
    # Treelite takes its softmax in float32.
    tolerance = 1e-6 if model._fitted.link == "softmax" else 1e-12
    np.testing.assert_allclose(answer, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(6))
def test_raw_matrices_reach_the_same_leaves(seed):
    """Cells are on cuts, infinite, missing, or levels that are rare or unseen."""
    random = np.random.default_rng(seed)
    pools = [
        [-np.inf, -1.0, 0.0, 1.0, np.inf, np.nan],
        [-np.inf, 4.0, np.nan],
        [3, 7, 10, 1000, np.nan][: 4 + seed % 2],
        3 * np.arange(600),
    ]
    X = np.column_stack([random.choice(pool, 1500) for pool in pools])
    kind = (gf.RandomForestRegressor, gf.ExtraTreesRegressor)[seed % 2]
    model = kind(2, categorical_features=[2, 3], random_state=seed, warm_start=True)
    model.fit(X, random.normal(size=len(X)))
    model.set_params(n_estimators=3).fit(X + np.array([0.25, 0, 0, 0]), X[:, 3] % 7)
    strays = [-np.inf, -0.5, 0.5, 1, 5, -3, np.nan]
    X = np.column_stack([random.choice([*pool, *strays], 2000) for pool in pools])
    X[:, 2:] = np.floor(X[:, 2:])
    leaves = treelite.gtil.predict_leaf(gf.to_treelite(model), X, nthread=1)
    np.testing.assert_array_equal(leaves, model.apply(X))


def test_the_margin_is_a_boosters_decision_function():
    model, X = fitted("newton_classifier"), raw_table(50)[0]
    margins = theirs(model, gf.treelite_input(model, X), pred_margin=True)
    np.testing.assert_allclose(margins[:, 0], model.decision_function(X), atol=1e-12)


def test_names_labels_and_statistics_survive_a_checkpoint():
    model = fitted("bagging_classifier")
    exported = treelite.Model.deserialize_bytes(gf.to_treelite(model).serialize_bytes())
    attributes = json.loads(exported.get_header_accessor().get_field("attributes"))
    assert attributes["features"] == list(model.feature_names_in_)
    assert attributes["classes"] == [["high", "low", "mid"]]
    assert sorted(attributes["levels"]["2"]) == ["_c", "b$", "d\n", "Ávila"]
    field, tree = exported.get_tree_accessor(1).get_field, model.estimators_[1].tree_
    np.testing.assert_array_equal(field("data_count"), tree.n_node_samples)
    np.testing.assert_array_equal(field("sum_hess"), tree.weighted_n_node_samples)
    np.testing.assert_array_equal(field("gain") > 0, tree.feature >= 0)


def test_one_class_and_no_split():
    X = np.zeros((5, 1))
    assert (theirs(gf.RandomForestClassifier(2).fit(X, ["a"] * 5), X) == 1).all()


def test_renumbered_numbers_are_warned_of():
    X = np.array([-1, 0.5, 2] * 5)[:, None]
    model = gf.DecisionTreeRegressor(categorical_features=[0]).fit(X, X[:, 0] ** 2)
    with pytest.warns(UserWarning, match="renumbered.*treelite_input"):
        answer = theirs(model, gf.treelite_input(model, X))
    np.testing.assert_allclose(answer.ravel(), X[:, 0] ** 2)


def test_large_integers_are_exact_or_refused():
    y = np.arange(40.0)
    X = pd.DataFrame({"id": 2**60 + 256 * np.arange(40)})
    model = gf.DecisionTreeRegressor().fit(X, y)
    np.testing.assert_allclose(theirs(model, X.to_numpy(float)).ravel(), y)
    for step in (1, 200):
        model.fit(pd.DataFrame({"id": 2**60 + step * np.arange(40)}), y)
        with pytest.raises(ValueError, match=r"float64.*'id'"):
            gf.to_treelite(model)


def test_what_treelite_cannot_hold_is_refused(monkeypatch):
    for name in NOT_SUMS:
        with pytest.raises(ValueError, match="only sums of trees"):
            gf.to_treelite(fitted(name))
    with pytest.raises(NotFittedError):
        gf.to_treelite(gf.RandomForestRegressor())
    with pytest.raises(TypeError, match="Expected a gpuforest estimator"):
        gf.to_treelite(LinearRegression())
    monkeypatch.setattr("gpuforest.io.treelite.free_host_bytes", lambda: 20_000)
    with pytest.raises(MemoryError, match="of 30 trees"):
        gf.to_treelite(fitted("forest_regressor"))
