"""Newton boosting, against scikit-learn's and against leaf values worked out here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer, log_loss, mean_squared_error

from tests.estimators.common import make, namesake, output, weighted_table

CLASSIFIER = "HistGradientBoostingClassifier"
REGRESSOR = "HistGradientBoostingRegressor"
both = pytest.mark.parametrize("name", [CLASSIFIER, REGRESSOR])


def positive_table(name, **options):
    X, y, weights = weighted_table(name, **options)
    return X, y if name == CLASSIFIER else np.exp(y / 3), weights


@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        (REGRESSOR, 0, {}),
        (REGRESSOR, 0, {"loss": "poisson"}),
        (REGRESSOR, 0, {"loss": "gamma"}),
        (CLASSIFIER, 2, {}),
        (CLASSIFIER, 3, {}),
        (CLASSIFIER, 3, {"class_weight": {0: 3.0, 1: 1.0, 2: 0.5}}),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_leaf_nodes": 5, "learning_rate": 0.3},
        {"max_depth": 2, "l2_regularization": 7.0},
        {"interaction_cst": [[0, 1], [1, 2]]},
        {"interaction_cst": "pairwise"},
        {"interaction_cst": "no_interactions"},
    ],
    ids=str,
)
def test_smooth_losses_give_scikit_learns_model(name, classes, settings, options):
    X, y, weights = positive_table(name, classes=classes)
    X[::9, 1] = np.nan
    settings = {"max_iter": 6, "min_samples_leaf": 15} | settings | options
    ours = make(name, **settings).fit(X, y, weights)
    theirs = namesake(name)(**settings).fit(X, y, weights)
    # scikit-learn keeps its gradients in float32.
    assert_allclose(output(ours, X), output(theirs, X), atol=1e-6)
    method = "staged_decision_function" if name == CLASSIFIER else "staged_predict"
    own, other = (list(getattr(model, method)(X)) for model in (ours, theirs))
    assert_allclose(own, other, atol=1e-6)


def assert_steps(model, X, start, step_of, link=np.asarray):
    """Each round must move each leaf's rows by a tenth of their step."""
    before = np.full(len(X), start)
    for after in map(link, model.staged_predict(X)):
        steps = np.round(after - before, 10)
        assert len(set(steps)) > 2
        for rows in steps == np.unique(steps)[:, None]:
            assert_allclose(steps[rows], 0.1 * step_of(before, rows), atol=1e-9)
        before = after


@pytest.mark.parametrize("power", [1.2, 1.8])
def test_tweedie_takes_newtons_steps(power):
    X, y, weights = positive_table(REGRESSOR)
    y[y < 0.7] = 0.0

    def step_of(raw, rows):
        pull, push = y * np.exp((1 - power) * raw), np.exp((2 - power) * raw)
        hessians = (2 - power) * push + (power - 1) * pull
        return weights[rows] @ (pull - push)[rows] / (weights[rows] @ hessians[rows])

    model = make(REGRESSOR, loss="tweedie", power=power, max_depth=2)
    start = np.log(np.average(y, weights=weights))
    assert_steps(model.fit(X, y, weights), X, start, step_of, np.log)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
def test_robust_losses_search_each_leaf(loss):
    X, y, weights = weighted_table(REGRESSOR)

    def quantile(values, share, rows=slice(None)):
        options = {"method": "inverted_cdf", "weights": weights[rows]}
        return np.quantile(values[rows], share, **options)

    def step_of(raw, rows):
        step = quantile(y - raw, share, rows)
        if loss != "huber":
            return step
        delta = quantile(np.abs(y - raw), 0.7)
        pulls = np.clip(y - raw - step, -delta, delta)
        return step + np.average(pulls[rows], weights=weights[rows])

    share = 0.7 if loss == "quantile" else 0.5
    model = make(REGRESSOR, loss=loss, quantile=0.7, max_depth=2).fit(X, y, weights)
    assert_steps(model, X, quantile(y, share), step_of)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_quantile_has_its_share_of_rows_below_it(share):
    X, y, _ = weighted_table(REGRESSOR, rows=4000)
    model = make(REGRESSOR, 100, loss="quantile", quantile=share, max_depth=3)
    assert np.mean(y < model.fit(X, y).predict(X)) == pytest.approx(share, abs=0.01)


def test_min_child_weight_bounds_a_leafs_hessian():
    X, y = np.arange(100)[:, None], np.arange(100) < 50
    y[:10] = ~y[:10]
    y[-10:] = ~y[-10:]

    def smallest_leaf(least):
        model = make(CLASSIFIER, 1, min_child_weight=least).fit(X, y)
        scores = model.decision_function(X)
        return np.diff([-1, *np.flatnonzero(np.diff(scores)), 99]).min()

    # Each row starts with a hessian of one quarter.
    assert [smallest_leaf(least) for least in (2.5, 2.6, 12.6)] == [10, 11, 100]


def test_a_subsample_grows_each_tree_on_that_share_of_the_rows():
    X, y = np.arange(100.0)[:, None], np.random.default_rng(0).normal(size=100)
    settings = {"learning_rate": 1.0, "min_samples_leaf": 1, "max_leaf_nodes": None}
    model = make(REGRESSOR, 1, subsample=0.3, **settings).fit(X, y)
    assert np.isclose(model.predict(X), y).sum() == 30


def test_max_features_draws_features_for_each_split():
    X, y, _ = weighted_table(REGRESSOR)
    model = make(REGRESSOR, 1, max_depth=1, max_features=0.25)
    roots = [
        model.set_params(random_state=seed).fit(X, y).feature_importances_.argmax()
        for seed in range(60)
    ]
    assert np.bincount(roots, minlength=4).min() > 5


def best_penalised_tree(X, pulls, weights, l1, l2, least_gain, depth):
    """Give each row's value in the greedy tree, by trying every cut."""

    def value_and_score(rows):
        pull = np.sign(pulls[rows].sum()) * max(abs(pulls[rows].sum()) - l1, 0.0)
        return pull / (weights[rows].sum() + l2), pull**2 / (weights[rows].sum() + l2)

    value, score = value_and_score(slice(None))
    values = np.full(len(X), value)
    cuts = [x <= edge for x in X.T for edge in np.unique(x)[:-1]]
    gains = [value_and_score(c)[1] + value_and_score(~c)[1] - score for c in cuts]
    if depth and cuts and max(gains) > least_gain:
        for side in (cuts[np.argmax(gains)], ~cuts[np.argmax(gains)]):
            rows = (X[side], pulls[side], weights[side])
            values[side] = best_penalised_tree(*rows, l1, l2, least_gain, depth - 1)
    return values


@pytest.mark.parametrize(
    ("l1", "l2", "gain"), [(4, 0, 0), (25, 3, 0), (0, 2, 9), (3, 1, 5), (1e4, 0, 0)]
)
def test_l1_and_the_least_gain_give_the_best_penalised_tree(l1, l2, gain):
    X, y, weights = weighted_table(REGRESSOR, rows=150)
    settings = {"learning_rate": 1.0, "min_samples_leaf": 1, "max_depth": 4}
    model = make(REGRESSOR, 1, l2_regularization=l2, **settings)
    plain = model.fit(X, y, weights).predict(X)
    model.set_params(l1_regularization=l1, min_split_gain=gain).fit(X, y, weights)
    mean = np.average(y, weights=weights)
    values = best_penalised_tree(X, weights * (y - mean), weights, l1, l2, gain, 4)
    assert_allclose(model.predict(X), mean + values, atol=1e-9)
    assert len(set(model.predict(X))) < len(set(plain))


def test_l1_takes_a_tree_for_each_target():
    X, y, _ = weighted_table(REGRESSOR)
    model = make(REGRESSOR, l1_regularization=2.0)
    alone = model.fit(X, -y).predict(X)
    assert_allclose(model.fit(X, np.column_stack([y, -y])).predict(X)[:, 1], alone)
    with pytest.raises(ValueError, match="l1_regularization needs"):
        model.set_params(vector_leaves=True).fit(X, np.column_stack([y, -y]))


def test_each_tree_draws_its_own_features():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 6))
    y = np.digitize(X.sum(axis=1), [-1, 1])
    model = make(CLASSIFIER, 20, max_features_per_tree=0.3).fit(X, y)._fitted.model
    features = np.split(model.split_features(), model.trees.offsets[1:-1])
    used = [frozenset(own[own >= 0]) for own in features]
    assert set(map(len, used)) == {2} and len(set(used)) > 11
    assert len(set(used[:3])) > 1  # The trees of one round differ too.


@pytest.mark.parametrize("where", [{"kernels": "array_api"}, {"device": "cuda"}])
@pytest.mark.parametrize("name", [CLASSIFIER, REGRESSOR])
def test_penalties_and_drawn_features_are_the_same_everywhere(name, where, gpu):
    X, y, weights = weighted_table(name, rows=120, classes=3)
    X[:, 3] = np.arange(120) % 7
    settings = {"max_depth": 3, "max_leaf_nodes": None, "categorical_features": [3]}
    settings |= {"max_features_per_tree": 0.75, "min_split_gain": 0.4}
    settings |= {"l1_regularization": 1.5}
    if name == REGRESSOR:
        settings |= {"monotonic_cst": [1, 0, 0, 0], "max_features": 0.5}
    expected = make(name, 4, **settings).fit(X, y, weights)
    model = make(name, 4, **settings | where).fit(X, y, weights)
    assert_array_equal(output(model, X), output(expected, X))


def test_interactions_may_be_named():
    X, y, _ = weighted_table(REGRESSOR)
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = make(REGRESSOR, interaction_cst=[["a", "c"]]).fit(frame, y)
    numbered = make(REGRESSOR, interaction_cst=[[0, 2], [1, 3]]).fit(X, y)
    assert_array_equal(named.predict(frame), numbered.predict(X))


@both
@pytest.mark.parametrize("by_loss", [True, False])
def test_early_stopping_on_given_rows(name, by_loss):
    X, y, weights = weighted_table(name, rows=400, classes=3)
    scoring = "neg_log_loss" if name == CLASSIFIER else "neg_mean_absolute_error"
    settings = {"scoring": "loss" if by_loss else scoring, "learning_rate": 0.5}
    settings |= {"max_iter": 200, "n_iter_no_change": 4, "early_stopping": True}
    held = {"X_val": X[250:], "y_val": y[250:], "sample_weight_val": weights[250:]}
    training = (X[:250], y[:250], weights[:250])
    model = make(name, **settings).fit(*training, **held)
    scores = model.validation_score_
    assert len(scores) == len(model.train_score_) < 100
    assert model.n_iter_ == model.best_iteration_ == np.argmax(scores)
    stalls = [
        scores[last - 3 : last + 1].max() <= scores[last - 4] + 1e-7
        for last in range(4, len(scores))
    ]
    assert stalls[-1] and not any(stalls[:-1])

    for rounds in (1, model.n_iter_):
        plain = make(name, rounds, learning_rate=0.5).fit(*training)
        for history, part in ((scores, held.values()), (model.train_score_, training)):
            own_X, own_y, own = part
            if by_loss:
                loss = log_loss if name == CLASSIFIER else mean_squared_error
                expected = -loss(own_y, output(plain, own_X), sample_weight=own)
                expected /= 1 + (name == REGRESSOR)
            else:
                expected = get_scorer(scoring)(plain, own_X, own_y, sample_weight=own)
            assert history[rounds] == pytest.approx(expected)
    assert_array_equal(output(model, X), output(plain, X))


@both
def test_early_stopping_is_on_for_large_tables_or_given_rows(name):
    X, y, _ = weighted_table(name, rows=10_001)
    assert make(name, 1).fit(X, y).do_early_stopping_
    small = make(name, 1).fit(X[1:], y[1:])
    assert not small.do_early_stopping_ and small.validation_score_.shape == (0,)
    assert make(name, 1).fit(X[:99], y[:99], X_val=X, y_val=y).do_early_stopping_
    with pytest.raises(ValueError, match="early_stopping is False"):
        make(name, early_stopping=False).fit(X, y, X_val=X, y_val=y)
    model = make(name, early_stopping=True, validation_fraction=None).fit(X, y)
    assert (len(model.train_score_), len(model.validation_score_)) == (6, 0)


@both
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"subsample": 0.5, "max_features": 0.5},
        {"max_features_per_tree": 0.5},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_a_warm_start_gives_the_model_of_one_fit(name, settings):
    X, y, weights = weighted_table(name, classes=3)
    whole = make(name, 9, **settings).fit(X, y, weights)
    model = make(name, 4, warm_start=True, **settings).fit(X, y, weights)
    model.set_params(max_iter=9).fit(X, y, weights)
    assert_array_equal(output(model, X), output(whole, X))
    assert_array_equal(model.validation_score_, whole.validation_score_)


@pytest.mark.parametrize(
    ("loss", "lowest"), [("poisson", -1.0), ("tweedie", -1.0), ("gamma", 0.0)]
)
def test_targets_outside_a_losss_range_are_refused(loss, lowest):
    with pytest.raises(ValueError, match=f"loss='{loss}' requires .* holds {lowest}"):
        make(REGRESSOR, loss=loss).fit([[0], [1]], [lowest, 5.0])
