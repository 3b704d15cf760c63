"""An offset is checked against fits that need none: of rates, and of differences."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import mean_poisson_deviance, r2_score
from sklearn.model_selection import KFold, cross_val_score

import gpuforest as gf
from gpuforest import HistGradientBoostingClassifier as Classifier
from gpuforest import HistGradientBoostingRegressor as Regressor

SMALL = {"max_iter": 8, "max_leaf_nodes": 6, "random_state": 0, "device": "cpu"}
RANDOM = np.random.default_rng(3)
X = RANDOM.integers(0, 12, (600, 3)).astype(float)
EXPOSURE = RANDOM.lognormal(0.0, 1.0, len(X))
OFFSET = np.log(EXPOSURE)
COUNTS = RANDOM.poisson(EXPOSURE * np.exp(0.2 * X[:, 0] - 0.1 * X[:, 1])).astype(float)
WEIGHTS = RANDOM.uniform(0.5, 2.0, len(X))


@pytest.fixture(scope="module")
def poisson():
    return Regressor("poisson", **SMALL).fit(X, COUNTS, offset=OFFSET)


@pytest.mark.parametrize(
    ("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)]
)
def test_log_exposure_equals_weighted_rates(loss, power):
    y = COUNTS + (loss == "gamma")
    model = Regressor(loss, max_bins=5, **SMALL).fit(X, y, WEIGHTS, offset=OFFSET)
    rates = Regressor(loss, max_bins=5, **SMALL)
    rates.fit(X, y / EXPOSURE, WEIGHTS * EXPOSURE ** (2 - power))
    assert_allclose(model.predict(X, offset=0), rates.predict(X), rtol=1e-9)
    expected = EXPOSURE * rates.predict(X)
    assert_allclose(model.predict(X, offset=OFFSET), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "absolute_error"}, {"loss": "quantile", "quantile": [0.25, 0.75]}],
)
def test_without_a_link_it_equals_fitting_the_difference(options):
    y, offset = COUNTS + OFFSET, 5.0 * np.sin(np.arange(len(X)))
    settings = SMALL | options | {"max_iter": 1}  # Later signs hang on rounding.
    model = Regressor(**settings).fit(X, y + offset, offset=offset)
    expected = Regressor(**settings).fit(X, y).predict(X)
    assert_allclose(model.predict(X, offset=0), expected, atol=1e-9)
    assert_allclose(model.predict(X, offset=offset).T, expected.T + offset, atol=1e-9)


@pytest.mark.parametrize("spread", [0.5, 12.0])
@pytest.mark.parametrize("kind", ["two", "many", "labels"])
def test_a_classifier_starts_with_the_right_totals(kind, spread):
    codes = COUNTS.astype(int)
    y = {"two": codes % 2, "many": codes % 3, "labels": codes[:, None] > [0, 2, 4]}[
        kind
    ]
    shape = len(X) if kind == "two" else (len(X), 3)
    offset = np.random.default_rng(0).normal(40.0, spread, shape)
    model = Classifier(**SMALL | {"max_iter": 1, "learning_rate": 1e-12})
    chances = model.fit(X, y, offset=offset).predict_proba(X, offset=offset)
    totals = y.sum(axis=0) if kind == "labels" else np.bincount(y)
    assert_allclose(chances.sum(axis=0), totals, rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_each_method_of_a_classifier_takes_it(classes):
    y = COUNTS.astype(int) % classes
    offset = OFFSET if classes == 2 else OFFSET[:, None] * [1, 0, -1]
    model = Classifier(**SMALL).fit(X, y, offset=offset)
    scores = model.decision_function(X, offset=0) + offset
    chances = (
        softmax(scores, axis=1) if classes > 2 else expit(scores[:, None] * [-1, 1])
    )
    answers = {
        "decision_function": scores,
        "predict_proba": chances,
        "predict": chances.argmax(axis=1),
    }
    for name, expected in answers.items():
        assert_allclose(getattr(model, name)(X, offset=offset), expected)
        *_, last = getattr(model, f"staged_{name}")(X, offset=offset)
        assert_allclose(last, expected)
    assert_allclose(model.predict_log_proba(X, offset=offset), np.log(chances))
    *_, last = model.staged_score(X, y, offset=offset)
    assert last == model.score(X, y, offset=offset) == np.mean(answers["predict"] == y)


def test_a_model_refuses_to_forget_its_offset(poisson, tmp_path):
    gf.save(poisson, tmp_path / "model")
    loaded = gf.load(tmp_path / "model").set_params(warm_start=True, max_iter=9)
    assert_array_equal(loaded.predict(X, offset=1), poisson.predict(X, offset=1))
    for call in (
        lambda: loaded.predict(X),
        lambda: loaded.score(X, COUNTS),
        lambda: next(loaded.staged_predict(X)),
        lambda: loaded.fit(X, COUNTS),
    ):
        with pytest.raises(ValueError, match=r"offset=0 .* unit rate"):
            call()
    assert loaded.set_params(warm_start=False).fit(X, COUNTS).predict(X).min() > 0


def test_explanations_and_treelite_leave_it_out(poisson):
    import treelite

    rates = poisson.predict(X, offset=0)
    totals = poisson.shap_values(X).sum(axis=1) + poisson.expected_value_
    assert_allclose(np.exp(totals), rates)
    with pytest.warns(UserWarning, match="offset=0"):
        exported = gf.to_treelite(poisson)
    assert_allclose(treelite.gtil.predict(exported, X, nthread=1).ravel(), rates)


def test_a_warm_start_equals_one_fit(poisson):
    model = Regressor("poisson", **SMALL | {"max_iter": 3, "warm_start": True})
    model.fit(X, COUNTS, offset=pd.Series(OFFSET)).set_params(max_iter=8)
    model.fit(X, COUNTS, offset=OFFSET.tolist())
    assert_allclose(model.predict(X, offset=0), poisson.predict(X, offset=0))


@pytest.mark.parametrize("scoring", ["loss", "neg_mean_poisson_deviance"])
def test_validation_rows_have_their_own(scoring):
    model = Regressor("poisson", scoring=scoring, **SMALL)
    held = {"X_val": X[400:], "y_val": COUNTS[400:], "offset_val": OFFSET[400:]}
    model.fit(X[:400], COUNTS[:400], offset=OFFSET[:400], **held)
    means = next(model.staged_predict(X[400:], offset=OFFSET[400:]))
    loss = np.mean(means - COUNTS[400:] * np.log(means))
    if scoring != "loss":
        loss = mean_poisson_deviance(COUNTS[400:], means)
    assert model.validation_score_[1] == pytest.approx(-loss)


def test_held_out_rows_keep_theirs():
    """The offset explains everything, so any row without its own shows in the loss."""
    model = Regressor(early_stopping=True, **SMALL).fit(X, OFFSET + 2, offset=OFFSET)
    assert_allclose(model.validation_score_, 0.0, atol=1e-20)


def test_an_eval_set_and_the_error_curve_take_it():
    rows = {"X": X, "y": COUNTS, "offset": OFFSET}
    model = Regressor("poisson", **SMALL).fit(**rows, eval_set=[rows])
    stages = model.staged_predict(X, offset=OFFSET)
    expected = [np.mean(means - COUNTS * np.log(means)) for means in stages]
    assert_allclose(model.eval_scores_["0"]["loss"][1:], expected)
    (line,) = gf.plot.error_curve(model, **rows, ax=Figure().subplots()).lines
    assert_allclose(line.get_ydata(), expected)
    with pytest.raises(ValueError, match="unit rate"):
        model.truncated(2).predict(X)
    with pytest.raises(ValueError, match="with the key 'offset'"):
        model.fit(**rows, eval_set=[(X, COUNTS)])


class OwnPoisson(gf.CustomLoss):
    link = "log"

    def value(self, xp, y, raw):
        return xp.exp(raw) - y * raw

    def gradient(self, xp, y, raw):
        return xp.exp(raw) - y

    def hessian(self, xp, y, raw):
        return xp.exp(raw)


def test_a_custom_loss_starts_beside_it(poisson):
    model = Regressor(OwnPoisson(), **SMALL).fit(X, COUNTS, offset=OFFSET + 9)
    assert_allclose(model.predict(X, offset=9), poisson.predict(X, offset=0), rtol=1e-6)


def test_metadata_routing_splits_it():
    expected = [
        r2_score(
            COUNTS[test],
            Regressor("poisson", **SMALL)
            .fit(X[train], COUNTS[train], offset=OFFSET[train])
            .predict(X[test], offset=OFFSET[test]),
        )
        for train, test in KFold(2).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model = Regressor("poisson", **SMALL).set_fit_request(offset=True)
        model.set_score_request(offset=True)
        scores = cross_val_score(model, X, COUNTS, cv=2, params={"offset": OFFSET})
    assert_allclose(scores, expected)


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (OFFSET[1:], "offset have inconsistent numbers of samples"),
        (np.where(COUNTS > 0, OFFSET, -np.inf), "offset contains infinity"),
        (np.nan, "offset contains NaN"),
        (["long"] * len(X), "offset must hold numbers"),
        (np.ones((len(X), 2)), "offset needs a column for each .* has 2"),
    ],
)
def test_a_bad_offset_is_named(poisson, offset, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**SMALL).fit(X, COUNTS, offset=offset)
    with pytest.raises(ValueError, match=message):
        poisson.predict(X, offset=offset)


def test_offsets_that_do_not_pair_up_are_refused():
    with pytest.raises(ValueError, match="offset_val"):
        Regressor().fit(X, COUNTS, offset=OFFSET, X_val=X, y_val=COUNTS)
    with pytest.raises(ValueError, match="offset_val"):
        Regressor().fit(X, COUNTS, X_val=X, y_val=COUNTS, offset_val=OFFSET)
    with pytest.raises(ValueError, match="a column for each of the model's 3"):
        Classifier().fit(X, COUNTS % 3, offset=OFFSET)
