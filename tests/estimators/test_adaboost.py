"""AdaBoost, against a worked example, its theory, and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.estimators.common import make, namesake, weighted_table

CLASSIFIER, REGRESSOR = "AdaBoostClassifier", "AdaBoostRegressor"


def test_a_worked_example():
    """Ten points on a line, labelled + + + - - - + + + -.

    The first stump cuts at 2.5 and misses 6, 7 and 8: 3/10. They then weigh 1/6 each,
    and the others 1/14. The second cuts at 8.5 and misses 3, 4 and 5: 3/14. The third
    cuts at 5.5 and misses 0, 1, 2 and 9, which by then weigh 1/22 each: 2/11.
    """
    X, y = np.arange(10)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = make(CLASSIFIER, 3).fit(X, y)
    assert [tree.tree_.threshold[0] for tree in model] == [2.5, 8.5, 5.5]
    assert_allclose(model.estimator_errors_, [3 / 10, 3 / 14, 2 / 11])
    assert_allclose(model.estimator_weights_, np.log([7 / 3, 11 / 3, 9 / 2]))
    assert list(model.staged_score(X, y)) == [0.7, 0.7, 1.0]


@pytest.mark.parametrize("seed", range(3))
def test_the_training_error_is_under_the_exponential_bound(seed):
    X, y, weights = weighted_table(CLASSIFIER, seed=seed)
    model = make(CLASSIFIER, 60).fit(X, y, weights)
    errors = model.estimator_errors_
    bounds = np.cumprod(2 * np.sqrt(errors * (1 - errors)))
    assert (errors < 0.5).all()
    assert (1 - np.array(list(model.staged_score(X, y, weights))) <= bounds).all()
    # The bound is itself the mean exponential loss of the vote.
    votes = np.array([np.where(tree.predict(X) == y, 1, -1) for tree in model])
    margins = np.cumsum(model.estimator_weights_[:, None] / 2 * votes, axis=0)
    assert_allclose(np.average(np.exp(-margins), axis=1, weights=weights), bounds)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("learning_rate", [1.0, 0.3])
@pytest.mark.parametrize("class_weight", [None, {0: 1.5}])
def test_samme_is_scikit_learns(classes, learning_rate, class_weight):
    X, y, weights = weighted_table(CLASSIFIER, classes=classes)
    tree = namesake("DecisionTreeClassifier")(
        max_depth=2, min_samples_leaf=15, class_weight=class_weight
    )
    settings = {"n_estimators": 8, "learning_rate": learning_rate, "estimator": tree}
    ours = make(CLASSIFIER, **settings).fit(X, y, weights)
    theirs = namesake(CLASSIFIER)(**settings).fit(X, y, weights)
    for name in ("estimator_errors_", "estimator_weights_", "feature_importances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    for name in ("predict", "predict_proba", "decision_function"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9)
        own, other = (list(getattr(m, f"staged_{name}")(X)) for m in (ours, theirs))
        assert_allclose(own, other, atol=1e-9)


def test_boosting_ends_at_chance_or_at_a_perfect_tree():
    with pytest.raises(ValueError, match="no better than chance"):
        make(CLASSIFIER).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    # Reweighting leaves the only possible tree at exactly one half.
    assert make(CLASSIFIER).fit([[0]] * 3, [0, 0, 1]).estimator_errors_ == [
        pytest.approx(1 / 3)
    ]
    assert make(CLASSIFIER).fit([[0], [1]], [0, 1]).estimator_errors_ == [0.0]


@pytest.mark.parametrize(("rounds", "learning_rate"), [(1500, 1.0), (60, 3.0)])
def test_weights_may_spread_beyond_float64(rounds, learning_rate):
    X = np.arange(30)[:, None]
    y = X[:, 0] // 10 % 2
    y[-1] = 1
    model = make(CLASSIFIER, rounds, learning_rate=learning_rate).fit(X, y)
    strengths = model.estimator_weights_
    assert len(strengths) == rounds and np.isfinite(strengths).all()
    assert strengths.sum() > np.log(np.finfo(float).max)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1.0)
    assert learning_rate > 2 or model.score(X, y) == 1.0


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("learning_rate", [1.0, 0.5])
def test_r2_follows_druckers_rule(loss, learning_rate):
    X, y, weights = weighted_table(REGRESSOR)
    model = make(REGRESSOR, 12, loss=loss, learning_rate=learning_rate)
    predictions = np.array([tree.predict(X) for tree in model.fit(X, y, weights)])
    errors, strengths = [], []
    for tree, own in zip(model, predictions, strict=True):
        weights = weights / weights.sum()
        # A bootstrap by these weights has their mean, within its standard error.
        spread = np.sqrt(weights @ (y - weights @ y) ** 2 / len(y))
        assert abs(tree.tree_.value[0, 0, 0] - weights @ y) < 4 * spread
        losses = np.abs(own - y) / np.abs(own - y).max()
        shapes = {"square": losses**2, "exponential": 1 - np.exp(-losses)}
        losses = shapes.get(loss, losses)
        errors.append(weights @ losses)
        beta = errors[-1] / (1 - errors[-1])
        strengths.append(-learning_rate * np.log(beta))
        weights = weights * beta ** (learning_rate * (1 - losses))
    assert_allclose(model.estimator_errors_, errors)
    assert_allclose(model.estimator_weights_, strengths)
    for trees, stage in enumerate(model.staged_predict(X), 1):
        options = {"axis": 0, "method": "inverted_cdf", "weights": strengths[:trees]}
        assert_array_equal(stage, np.quantile(predictions[:trees], 0.5, **options))
    assert trees == 12
    assert_array_equal(model.predict(X), stage)
