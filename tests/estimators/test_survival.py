"""The survival booster, as a user meets it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuforest import HistGradientBoostingSurvival
from gpuforest.arrays import to_host
from tests.engine.equality import assert_same_model, assert_same_trees
from tests.estimators.test_control import Recorder

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
both_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


def survival(**parameters):
    defaults = {"max_iter": 10, "max_leaf_nodes": 4, "early_stopping": False}
    return HistGradientBoostingSurvival(random_state=0, **defaults | parameters)


def true_risk(X):
    return 1.0 * (X[:, 0] > 0) + 0.5 * (X[:, 1] > 0)


def cohort(rows=400, noise="extreme", seed=0):
    """Log times of scale 0.5, about half censored. Weibull's fit Cox's model too."""
    random = np.random.default_rng(seed)
    X = random.integers(-2, 4, (rows, 3)).astype(float)
    times = np.exp(
        0.5 * NOISES[noise].rvs(size=rows, random_state=random) - true_risk(X)
    )
    ends = random.exponential(0.6, rows)
    y = np.empty(rows, [("died", bool), ("days", float)])
    y["died"], y["days"] = times <= ends, np.minimum(times, ends)
    return X, y


@pytest.mark.parametrize(
    ("loss", "noise"), [("cox", "extreme"), *(("aft", name) for name in NOISES)]
)
def test_it_finds_the_true_curves(loss, noise):
    X, y = cohort(8000, noise)
    model = survival(loss=loss, distribution=noise, max_iter=60, max_leaf_nodes=3)
    times = np.array([0.1, 0.3, 0.6, 1.0])
    expected = NOISES[noise].sf((np.log(times) + true_risk(X)[:, None]) / 0.5)
    curves = model.fit(X, y).predict_survival_function(X, times)
    assert np.abs(curves - expected).mean() < 0.015
    if loss == "aft":
        assert model.scale_ == pytest.approx(0.5, rel=0.04)
        assert np.abs(model.predict(X) - true_risk(X)).mean() < 0.05


def test_with_no_features_to_go_on_cox_gives_nelson_and_aalens_curve():
    y = np.rec.fromarrays([[1, 1, 0, 1, 0, 1], [2, 2, 2, 5, 7, 0]])
    model = survival().fit(np.zeros((6, 1)), y)
    hazards = np.cumsum([1 / 6, 2 / 5, 1 / 2])
    assert_array_equal(model.event_times_, [0, 2, 5])
    assert_allclose(model.predict_survival_function([[0]]), [np.exp(-hazards)])
    between = model.predict_survival_function([[0]], [np.inf, 1.9, 2, 4])
    assert_allclose(between, [np.exp(-hazards[[2, 0, 1, 1]])])


@both_losses
def test_curves_fall_from_one_and_are_lower_at_more_risk(loss):
    X, y = cohort()
    model = survival(loss=loss).fit(X, y)
    times = [0.0, *model.event_times_, np.inf]
    curves = model.predict_survival_function(X[np.argsort(model.predict(X))], times)
    assert_array_equal(curves[:, 0], 1.0)
    assert (curves >= 0).all()
    assert np.diff(curves, axis=0).max() <= 0 >= np.diff(curves, axis=1).max()


@both_losses
def test_weights_count_as_repeated_rows(loss):
    X, y = cohort()
    y["days"] = np.ceil(y["days"] * 8)
    counts = np.arange(len(y)) % 4
    model = survival(loss=loss, min_samples_leaf=1, max_leaf_nodes=2)
    found = (
        model.fit(X, y, counts).predict_survival_function(X),
        model.score(X, y, counts),
    )
    repeated = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    assert_allclose(found[0], model.fit(*repeated).predict_survival_function(X), 1e-5)
    assert found[1] == pytest.approx(model.score(*repeated))


@both_losses
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_unit_of_time_does_not_matter(loss, unit):
    X, y = cohort()
    model = survival(loss=loss, early_stopping=True, max_iter=200)
    expected = model.fit(X, y).predict_survival_function(X)
    y["days"] *= unit
    assert_allclose(model.fit(X, y).predict_survival_function(X), expected, 1e-4, 1e-9)
    assert model.n_iter_ < 200


def test_y_may_be_two_columns():
    X, y = cohort()
    expected = survival().fit(X, y)
    for own in (pd.DataFrame(y), np.c_[y["died"], y["days"]], y.tolist()):
        assert_same_trees(survival().fit(X, own), expected)
        assert expected.score(X, own) == expected.score(X, y) > 0.7


@both_losses
def test_early_stopping_may_watch_concordance(loss):
    (X, y), (X_val, y_val) = cohort(), cohort(seed=1)
    model = survival(loss=loss, early_stopping=True, scoring=None)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    stages = [0.5, *model.staged_score(X_val, y_val)]
    assert_allclose(model.validation_score_[: len(stages)], stages)


@both_losses
def test_curves_can_be_fitted_to_other_rows(loss):
    (X, y), (X_new, y_new) = cohort(), cohort(seed=1)
    model = survival(loss=loss).fit(X, y)
    risks, curves = model.predict(X), model.predict_survival_function(X, 0.3)
    assert_array_equal(model.fit_curves(X, y).predict_survival_function(X, 0.3), curves)
    model.fit_curves(X_new, y_new)
    assert_array_equal(model.event_times_, np.sort(y_new["days"][y_new["died"]]))
    assert 0 < np.abs(model.predict_survival_function(X, 0.3) - curves).max() < 0.1
    assert_array_equal(model.predict(X), risks)


@both_losses
def test_a_truncated_model_needs_its_own_curves(loss):
    X, y = cohort()
    short = survival(loss=loss).fit(X, y).truncated(4)
    with pytest.raises(ValueError, match="fit_curves"):
        short.predict_survival_function(X)
    expected = survival(loss=loss, max_iter=4).fit(X, y).predict_survival_function(X)
    assert_array_equal(short.fit_curves(X, y).predict_survival_function(X), expected)


@both_losses
def test_a_callback_may_stop_the_fit(loss):
    (X, y), recorder = cohort(), Recorder(last=3)
    model = survival(loss=loss).set_callbacks(recorder).fit(X, y)
    expected = survival(loss=loss, max_iter=3).fit(X, y)
    assert_array_equal(recorder.models[2].predict(X), expected.predict(X))
    assert_array_equal(*(own.predict_survival_function(X) for own in (model, expected)))


@both_losses
def test_the_defaults_do_not_fit_noise(loss):
    X, y = np.random.default_rng(1).normal(size=(1000, 5)), cohort(1000)[1]
    model = HistGradientBoostingSurvival(loss, random_state=0).fit(X, y)
    assert model.predict_survival_function(X, 0.3).std() < 0.08
    assert model.event_times_.shape == (y["died"].sum(),)


@both_losses
def test_a_warm_start_goes_on(loss):
    X, y = cohort()
    model = survival(loss=loss, max_iter=4, warm_start=True).fit(X, y)
    curves = model.set_params(max_iter=10).fit(X, y).predict_survival_function(X)
    expected = survival(loss=loss).fit(X, y).predict_survival_function(X)
    # The scale is brought up to date between the two fits.
    assert_allclose(curves, expected, atol=0.0 if loss == "cox" else 0.02, rtol=0.0)
    with pytest.raises(ValueError, match="cannot change to loss"):
        model.set_params(loss="aft" if loss == "cox" else "cox", max_iter=12).fit(X, y)


def test_a_search_takes_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), survival(max_leaf_nodes=2))
    grid = {"histgradientboostingsurvival__max_iter": [1, 30]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*cohort())
    assert list(search.best_params_.values()) == [30]
    assert search.best_score_ > 0.7


@pytest.mark.parametrize("noise", [None, *NOISES])
def test_times_that_a_split_explains_exactly_stay_finite(noise):
    X = np.repeat([[0.0], [1.0], [2.0]], 30, axis=0)
    y = np.c_[X < 2, 1 + X]
    choice = {"loss": "aft", "distribution": noise} if noise else {}
    model = survival(**choice, learning_rate=1.0, max_iter=300).fit(X, y)
    assert model.score(X, y) == 1.0
    assert np.isfinite(model.predict_survival_function(X)).all()


def assert_same_as_on_the_cpu(loss, noise, move=np.asarray, **place):
    X, y = cohort(1200)
    y["days"] = np.ceil(y["days"] * 50)
    options = {"max_iter": 3, "subsample": 0.8, "early_stopping": True}
    ours, expected = (
        survival(loss=loss, distribution=noise, **options, **own).fit(X, y, X[:, 2] + 2)
        for own in (place, {"device": "cpu"})
    )
    assert_same_model(ours, expected, X, move)
    curves = to_host(ours.predict_survival_function(move(X[:20])))
    assert_array_equal(curves, expected.predict_survival_function(X[:20]))
    columns = move(np.c_[y["died"], y["days"]])
    assert ours.score(move(X), columns) == expected.score(X, y)
    curves = ours.fit_curves(move(X), columns).predict_survival_function(X[:20])
    assert_array_equal(
        curves, expected.fit_curves(X, y).predict_survival_function(X[:20])
    )


@pytest.mark.parametrize(
    ("loss", "noise"), [("cox", "normal"), *(("aft", name) for name in NOISES)]
)
def test_the_portable_kernels_give_the_same_model(loss, noise):
    assert_same_as_on_the_cpu(loss, noise, kernels="array_api")


@both_losses
def test_a_gpu_gives_the_same_model(gpu, loss):
    assert_same_as_on_the_cpu(loss, "normal", gpu.upload, device="cuda")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1.0, 2.0, 3.0], r"\(event, time\).*it has 1"),
        ([[1, 2], [1, 3]], "inconsistent numbers"),
        ([[1, 2], [1, -3], [0, 4]], "negative time, -3"),
        ([[1, 2], [1, np.nan], [0, 4]], r"y \(time\) contains NaN"),
        ([[1, 2], [1, 3], [0, np.inf]], r"y \(time\) contains infinity"),
        ([[1, 2], [np.nan, 3], [0, 4]], r"y \(event\) contains NaN"),
        ([[0, 2], [0, 3], [0, 4]], "no event"),
        (np.rec.fromarrays([[2.0, 3.0, 4.0], [True] * 3]), "event comes first"),
    ],
)
def test_a_bad_y_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        survival().fit(np.eye(3), y)


def test_other_bad_input_is_named():
    X, y = np.eye(3), [[1, 0], [0, 3], [0, 4]]
    with pytest.raises(ValueError, match="event at time 0"):
        survival(loss="aft").fit(X, y)
    with pytest.raises(ValueError, match="need an event"):
        survival().fit(X, y, [0, 1, 1])
    with pytest.raises(ValueError, match="need an event"):
        survival(early_stopping=True, validation_fraction=0.3).fit(X, y)
    model = survival().fit(X, y)
    with pytest.raises(ValueError, match="comparable pair"):
        model.score(X, [[0, 1], [0, 2], [1, 3]])
    for times in (-1, [np.nan], [[1, 2]], ["soon"]):
        with pytest.raises(ValueError, match="times must be"):
            model.predict_survival_function(X, times)
