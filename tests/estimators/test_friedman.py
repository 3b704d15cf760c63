"""Friedman's boosting, against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from tests.estimators.common import make, namesake, output, weighted_table

CLASSIFIER, REGRESSOR = "GradientBoostingClassifier", "GradientBoostingRegressor"
both = pytest.mark.parametrize("name", [CLASSIFIER, REGRESSOR])


def assert_same_model(name, classes, atol=1e-9, **settings):
    X, y, weights = weighted_table(name, classes=classes)
    settings = {"n_estimators": 6, "min_samples_leaf": 10} | settings
    ours = make(name, **settings).fit(X, y, weights)
    theirs = namesake(name)(**settings).fit(X, y, weights)
    methods = ["predict", "predict_proba", "decision_function"]
    for method in methods[: 3 if name == CLASSIFIER else 1]:
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=atol)
        own, other = (list(getattr(m, f"staged_{method}")(X)) for m in (ours, theirs))
        assert_allclose(np.squeeze(own), np.squeeze(other), atol=atol)
    assert_allclose(ours.train_score_, theirs.train_score_, atol=atol)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=atol)
    assert ours.apply(X).shape == theirs.apply(X).shape
    assert ours.estimators_.shape == theirs.estimators_.shape
    own, other = (model.estimators_[-1, -1].predict(X) for model in (ours, theirs))
    assert_allclose(own, other, atol=atol)
    if ours.init != "zero":
        assert_allclose(output(ours.init_, X), output(theirs.init_, X), atol=atol)


@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        (REGRESSOR, 0, {}),
        (REGRESSOR, 0, {"loss": "huber", "alpha": 0.7}),
        (CLASSIFIER, 2, {}),
        (CLASSIFIER, 2, {"loss": "exponential"}),
        (CLASSIFIER, 4, {}),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_leaf_nodes": 5, "learning_rate": 0.5},
        {"init": "zero"},
        {"ccp_alpha": 0.003},
        {"min_impurity_decrease": 0.003},
        {"min_weight_fraction_leaf": 0.15},
    ],
    ids=str,
)
def test_smooth_losses_give_scikit_learns_model(name, classes, settings, options):
    assert_same_model(name, classes, **settings, **options)


@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        (REGRESSOR, 0, {"init": Ridge()}),
        (CLASSIFIER, 2, {"init": LogisticRegression()}),
        (CLASSIFIER, 2, {"init": LogisticRegression(), "loss": "exponential"}),
        (CLASSIFIER, 3, {"init": LogisticRegression()}),
    ],
)
def test_boosting_from_another_estimator(name, classes, settings):
    # scikit-learn hands the estimator X as float32.
    assert_same_model(name, classes, atol=1e-4, **settings)


@pytest.mark.parametrize("init", [Ridge(), LogisticRegression])
def test_a_classifier_must_start_from_probabilities(init):
    with pytest.raises(ValueError, match="instance that has predict_proba"):
        make(CLASSIFIER, init=init).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("loss", "share"), [("absolute_error", 0.5), ("quantile", 0.8)]
)
def test_leaves_hold_quantiles_of_the_residuals(loss, share):
    X, y, weights = weighted_table(REGRESSOR)

    def quantile(values, weights):
        return np.quantile(values, share, method="inverted_cdf", weights=weights)

    model = make(REGRESSOR, loss=loss, alpha=share, min_samples_leaf=10)
    before = np.full(len(y), quantile(y, weights))
    for after in model.fit(X, y, weights).staged_predict(X):
        slopes = np.sign(y - before) * np.where(y > before, share, 1 - share)
        tree = namesake("DecisionTreeRegressor")(max_depth=3, min_samples_leaf=10)
        leaves = tree.fit(X, slopes, weights).apply(X)
        for rows in leaves == np.unique(leaves)[:, None]:
            step = 0.1 * quantile((y - before)[rows], weights[rows])
            assert_allclose((after - before)[rows], step, atol=1e-12)
        before = after


def test_a_subsample_is_drawn_without_replacement_and_scored_out_of_bag():
    # A full tree gives each drawn row a leaf, and so shows which rows were drawn.
    X, y = np.arange(100.0)[:, None], np.random.default_rng(0).normal(size=100)
    model = make(REGRESSOR, subsample=0.6, max_depth=None).fit(X, y)
    before, bags = np.full(100, y.mean()), set()
    for number, after in enumerate(model.staged_predict(X)):
        tree = model.estimators_[number, 0]
        drawn = np.abs(tree.predict(X) - (y - before)) < 1e-9
        assert drawn.sum() == tree.tree_.weighted_n_node_samples[0] == 60
        errors = (y - after) ** 2
        assert model.train_score_[number] == pytest.approx(errors[drawn].mean())
        assert model.oob_scores_[number] == pytest.approx(errors[~drawn].mean())
        if number == 0:
            first = np.mean((y - before)[~drawn] ** 2)
        before = after
        bags.add(drawn.tobytes())
    assert len(bags) == 5
    assert_allclose(model.oob_improvement_, -np.diff([first, *model.oob_scores_]))
    assert model.oob_score_ == model.oob_scores_[-1]


@pytest.mark.parametrize("patience", [1, 5])
@pytest.mark.parametrize("tol", [0.0, 0.01])
def test_early_stopping_waits_its_patience_and_keeps_the_best_round(patience, tol):
    X, y, _ = weighted_table(CLASSIFIER)
    seen = []

    class Spy(LogisticRegression):
        def fit(self, X, y):
            seen.append(X)
            return super().fit(X, y, np.full(len(y), 0.01))  # A weak start.

    model = make(CLASSIFIER, 500, n_iter_no_change=patience, tol=tol, init=Spy())
    model.set_params(validation_fraction=0.25).fit(X, y)
    held = ~(X[:, None] == seen[0]).all(axis=2).any(axis=1)
    assert_array_equal(np.bincount(y[held]), [30, 30])
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 180
    rounds, init = len(model.train_score_), Spy().fit(X[~held], y[~held])
    longer = make(CLASSIFIER, rounds, init=Spy()).fit(X[~held], y[~held])
    stages = [init.predict_proba(X[held]), *longer.staged_predict_proba(X[held])]
    losses = [2 * log_loss(y[held], stage) for stage in stages]
    stalls = [
        min(losses[number - patience + 1 : number + 1]) + tol
        >= losses[number - patience]
        for number in range(patience, len(losses))
    ]
    assert stalls[-1] and not any(stalls[:-1])
    assert model.n_estimators_ == model.best_iteration_ == np.argmin(losses)
    assert_allclose(output(model, X[held]), stages[model.n_estimators_])


@both
@pytest.mark.parametrize("settings", [{}, {"subsample": 0.5, "max_features": 2}])
def test_a_warm_start_gives_the_model_of_one_fit(name, settings):
    X, y, weights = weighted_table(name, classes=3)
    whole = make(name, 9, **settings).fit(X, y, weights)
    model = make(name, 4, warm_start=True, **settings).fit(X, y, weights)
    model.set_params(n_estimators=9).fit(X, y, weights)
    assert_array_equal(output(model, X), output(whole, X))
    for attribute in ["train_score_"] + ["oob_improvement_"] * bool(settings):
        assert_allclose(getattr(model, attribute), getattr(whole, attribute))


@both
def test_a_monitor_sees_each_round_and_may_stop_the_fit(name):
    X, y, _ = weighted_table(name)
    seen = []

    def monitor(number, estimator, details):
        predict = getattr(estimator, "decision_function", estimator.predict)
        assert_allclose(details["raw_predictions"][:, 0], predict(X))
        seen.append(output(estimator, X))
        return number == 2

    model = make(name, 10).fit(X, y, monitor=monitor)
    assert model.n_estimators_ == len(seen) == 3
    assert_array_equal(output(model, X), seen[-1])
