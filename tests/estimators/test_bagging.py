"""Bagging and forests, rebuilt from their own trees and samples."""

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

from tests.estimators.common import every, make, namesake, output, weighted_table

FAMILIES = ("Bagging", "RandomForest", "ExtraTrees")
bagged = every(*FAMILIES)
classifiers = every(*(f"{family}Classifier" for family in FAMILIES))


def shallow(name, **parameters):
    """Give an ensemble whose leaves are mixed."""
    if name.startswith("Bagging"):
        tree = namesake("DecisionTree" + name[7:])(max_depth=3)
        return make(name, **{"estimator": tree} | parameters)
    return make(name, **{"max_depth": 3, "bootstrap": True} | parameters)


def draw_counts(model, rows):
    return np.array([np.bincount(s, minlength=rows) for s in model.estimators_samples_])


def tree_outputs(model, X):
    """Give (trees, rows, channels)."""
    outputs = np.array([output(tree, X).reshape(len(X), -1) for tree in model])
    if getattr(model, "voting", None) == "hard":
        return np.eye(model.n_classes_)[outputs.argmax(axis=2)]
    return outputs


@bagged
@pytest.mark.parametrize("max_samples", [None, 100, 0.5])
def test_each_tree_is_fitted_to_its_sample(name, max_samples):
    X, y, weights = weighted_table(name, classes=3)
    model = shallow(name, max_samples=max_samples).fit(X, y, weights)
    counts = draw_counts(model, len(y))
    size = {None: len(y), 100: 100, 0.5: int(weights.sum() / 2)}[max_samples]
    assert_array_equal(counts.sum(axis=1), size)
    assert len(np.unique(counts, axis=0)) == len(model) == 5
    targets = np.eye(3)[y] if is_classifier(model) else y[:, None]
    for tree, drawn in zip(model.estimators_, counts, strict=True):
        members = tree.decision_path(X).toarray().T * drawn
        assert_allclose(tree.tree_.weighted_n_node_samples, members.sum(axis=1))
        means = members @ targets / members.sum(axis=1, keepdims=True)
        assert_allclose(tree.tree_.value[:, 0], means, atol=1e-12)


@every("BaggingRegressor")
def test_bagged_trees_are_scikit_learns_on_the_same_rows_and_features(name):
    X, y, _ = weighted_table(name)
    model = shallow(name, max_features=0.5).fit(X, y)
    samples = zip(model.estimators_samples_, model.estimators_features_, strict=True)
    for tree, (rows, features) in zip(model, samples, strict=True):
        own = X[rows][:, features]
        twin = sklearn.tree.DecisionTreeRegressor(max_depth=3).fit(own, y[rows])
        assert len(set(features)) == 2
        assert_allclose(tree.predict(X[rows]), twin.predict(own))


@every("Bagging")
def test_pasting_and_features_drawn_with_replacement(name):
    X, y, _ = weighted_table(name)
    model = make(name, 30, bootstrap=False, max_samples=0.25, bootstrap_features=True)
    counts = draw_counts(model.fit(X, y), len(y))
    assert set(counts.sum(axis=1)) == {60} and counts.max() == 1
    assert min(len(set(features)) for features in model.estimators_features_) < 4
    for tree, features in zip(model, model.estimators_features_, strict=True):
        assert set(tree.tree_.feature) <= {-2, *features}
        assert tree.tree_.n_node_samples[0] == 60


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.arange(20.0)
    model = make("RandomForestRegressor", 500, max_depth=1)
    counts = draw_counts(model.fit(weights[:, None], weights, weights), 20).sum(axis=0)
    expected = counts.sum() * weights / weights.sum()
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


@every("ForestClassifier")
def test_a_balanced_subsample_evens_out_each_bag(name):
    X, y, _ = weighted_table(name, classes=5)
    model = make(name, class_weight="balanced_subsample").fit(X, np.minimum(y, 2))
    assert_allclose([tree.tree_.value[0, 0] for tree in model], 1 / 3)


def check_averages(model, X):
    outputs = tree_outputs(model, X)
    stages = np.cumsum(outputs, axis=0) / np.arange(1, len(model) + 1)[:, None, None]
    assert_allclose(output(model, X), stages[-1].squeeze(), atol=1e-12)
    if is_classifier(model):
        assert_allclose(list(model.staged_predict_proba(X)), stages, atol=1e-12)
        assert_array_equal(list(model.staged_predict(X)), stages.argmax(axis=2))
    else:
        assert_allclose(list(model.staged_predict(X)), stages.squeeze(), atol=1e-12)


def check_out_of_bag(model, X, y):
    is_out = draw_counts(model, len(y))[:, :, None] == 0
    totals = np.cumsum(tree_outputs(model, X) * is_out, axis=0)
    curve, y = [], y.reshape(len(y), -1)
    for total, tally in zip(totals, np.cumsum(is_out, axis=0), strict=True):
        seen = tally[:, 0] > 0
        means = total[seen] / tally[seen]
        if is_classifier(model):
            curve.append(np.mean(means.argmax(axis=1) != y[seen, 0]))
        else:
            curve.append(np.mean((means - y[seen]) ** 2))
    assert_allclose(model.oob_curve_, curve)
    if is_classifier(model):
        assert_allclose(model.oob_decision_function_, means, atol=1e-12)
        assert model.oob_score_ == accuracy_score(y, means.argmax(axis=1))
    else:
        assert_allclose(model.oob_prediction_, means.squeeze(), atol=1e-12)
        assert model.oob_score_ == pytest.approx(r2_score(y, means))


@bagged
def test_predictions_are_means_of_the_trees(name):
    X, y, weights = weighted_table(name, classes=3)
    model = shallow(name, trees=40, oob_score=True).fit(X, y, weights)
    check_averages(model, X)
    check_out_of_bag(model, X, y)
    importances = np.mean([tree.feature_importances_ for tree in model], axis=0)
    assert_allclose(model.feature_importances_, importances)
    assert_array_equal(model.apply(X).T, [tree.apply(X) for tree in model])
    paths, firsts = model.decision_path(X)
    third = paths[:, firsts[2] : firsts[3]]
    assert_array_equal(third.toarray(), model[2].decision_path(X).toarray())


@classifiers
def test_hard_voting_counts_votes(name):
    X, y, _ = weighted_table(name, classes=3)
    model = shallow(name, trees=40, oob_score=True, voting="hard").fit(X, y)
    check_averages(model, X)
    check_out_of_bag(model, X, y)
    votes = model.predict_proba(X) * 40
    assert_allclose(votes, np.round(votes))


@every("ForestRegressor", "BaggingRegressor")
def test_several_outputs(name):
    X, y, _ = weighted_table(name)
    y = np.column_stack([y, 100 * X[:, 3]])
    model = shallow(name, trees=40, oob_score=True).fit(X, y)
    check_averages(model, X)
    check_out_of_bag(model, X, y)
    model.set_params(oob_score=mean_absolute_error).fit(X, y)
    assert model.oob_score_ == mean_absolute_error(y, model.oob_prediction_)


@classifiers
def test_several_outputs_of_text_labels(name):
    X = weighted_table(name)[0]
    codes = np.column_stack([X[:, 0] > 0, np.digitize(X[:, 1], [-0.5, 0.5])])
    y = np.array(["low", "mid", "top"])[codes]
    model = make(name, 40, bootstrap=True, oob_score=True).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert [part.shape[1] for part in model.predict_proba(X)] == [2, 3]
    guesses = model.oob_decision_function_.argmax(axis=1)
    assert model.oob_score_ == np.mean((guesses == codes).all(axis=1)) > 0.85
    assert model.oob_curve_[-1] == pytest.approx(np.mean(guesses != codes))


@bagged
def test_a_warm_start_gives_the_model_of_one_fit(name):
    X, y, weights = weighted_table(name)
    whole = shallow(name, trees=40, oob_score=True).fit(X, y, weights)
    model = shallow(name, trees=3, warm_start=True).fit(X, y, weights)
    model.set_params(n_estimators=40, oob_score=True).fit(X, y, weights)
    assert_array_equal(output(model, X), output(whole, X))
    assert_array_equal(model.oob_curve_, whole.oob_curve_)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        model.fit(X, y, weights)
    with pytest.raises(ValueError, match="must be larger or equal"):
        model.set_params(n_estimators=39).fit(X, y, weights)


@bagged
def test_a_warm_start_on_other_rows_keeps_the_old_trees(name):
    X, y, _ = weighted_table(name)
    model = shallow(name, warm_start=True).fit(X[:100], y[:100])
    before = tree_outputs(model, X)
    model.set_params(n_estimators=8).fit(X[100:] * 1.1, y[100:])
    assert_array_equal(tree_outputs(model, X)[:5], before)
    check_averages(model, X)
    with pytest.raises(ValueError, match="need the rows"):
        model.set_params(n_estimators=9, oob_score=True).fit(X, y)


@every("ForestRegressor", "BaggingClassifier")
def test_groups_are_drawn_whole_and_keep_out_of_bag_scores_honest(name):
    X, _, noise = weighted_table(name, rows=80)
    groups = np.repeat([f"person {number}" for number in range(80)], 4)
    X, y = np.repeat(X, 4, axis=0), np.repeat(1 * (noise > np.median(noise)), 4)
    model = make(name, 40, oob_score=True)
    assert model.fit(X, y).oob_score_ > 0.8
    assert model.fit(X, y, groups=groups).oob_score_ < 0.65
    counts = draw_counts(model, len(y)).reshape(40, 80, 4)
    assert not np.ptp(counts, axis=2).any()
    assert_array_equal(counts[:, :, 0].sum(axis=1), 80)
    check_out_of_bag(model, X, y)


@every("Bagging", "AdaBoost")
def test_a_trees_parameters_are_adopted(name):
    X, y, _ = weighted_table(name)
    kind = "DecisionTree" + name.removeprefix("Bagging").removeprefix("AdaBoost")
    settings = {"max_leaf_nodes": 5, "min_samples_leaf": 9, "splitter": "random"}
    ours = make(name, estimator=make(kind, **settings)).fit(X, y)
    theirs = make(name, estimator=namesake(kind)(**settings)).fit(X, y)
    assert_array_equal(output(ours, X), output(theirs, X))
    for tree in theirs:
        assert tree.get_n_leaves() <= 5 and tree.tree_.n_node_samples.min() >= 9
    theirs.set_params(estimator__max_leaf_nodes=3).fit(X, y)
    assert max(tree.get_n_leaves() for tree in theirs) == 3
    assert not hasattr(theirs.estimator, "tree_")
    with pytest.raises(ValueError, match=f"use sklearn.ensemble.{name}"):
        make(name, estimator=sklearn.linear_model.SGDClassifier()).fit(X, y)
    with pytest.raises(ValueError, match=f"Set max_bins on the {name}"):
        make(name, estimator=make(kind, max_bins=9), max_bins=5).fit(X, y)
    coarse = output(make(name, estimator=make(kind), max_bins=5).fit(X, y), X)
    for own, shared in ((5, "auto"), (255, 5)):
        both = make(name, estimator=make(kind, max_bins=own), max_bins=shared)
        assert_array_equal(output(both.fit(X, y), X), coarse)


def test_a_warm_start_on_reordered_rows_has_no_out_of_bag_score():
    X, y, _ = weighted_table("RandomForestRegressor", rows=200)
    model = make("RandomForestRegressor", trees=30, oob_score=True, warm_start=True)
    model.fit(X, y).set_params(n_estimators=31)
    with pytest.raises(ValueError, match="in the same order"):
        model.fit(X[::-1], y[::-1])
    assert len(model.fit(X, y).oob_curve_) == 31


def test_groups_may_be_a_multi_index():
    X, y, _ = weighted_table("RandomForestRegressor", rows=200)
    index = pd.MultiIndex.from_arrays([np.arange(200) % 7, np.arange(200) % 3])
    first, second = (
        make("RandomForestRegressor").fit(X, y, groups=groups).predict(X)
        for groups in (index, list(index))
    )
    assert_array_equal(first, second)
