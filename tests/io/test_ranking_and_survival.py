"""Rankers and survival models are saved, explained and exported like the others."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest as gf
from tests.estimators.test_ranker import ranker, searches
from tests.estimators.test_survival import cohort, survival


@pytest.fixture(params=["ranker", "cox", "aft"])
def fit(request):
    if request.param == "ranker":
        X, y, qid = searches()
        return ranker().fit(X, y, qid=qid), X
    X, y = cohort()
    return survival(loss=request.param, distribution="logistic").fit(X, y), X


def test_a_file_and_a_pickle_give_the_same_answers(fit, tmp_path):
    model, X = fit
    gf.save(model, tmp_path / "model")
    for twin in (gf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (type(twin), twin.get_params()) == (type(model), model.get_params())
        assert_array_equal(twin.predict(X), model.predict(X))
        if hasattr(model, "event_times_"):
            twin.set_params(loss="cox", distribution="normal")  # Only a fit reads them.
            curves = (own.predict_survival_function(X) for own in (twin, model))
            assert_array_equal(*curves)


def test_shap_values_add_up_from_the_mean_prediction(fit):
    model, X = fit
    # A few rows are in no pair or risk set, and so in no tree's counts.
    assert model.expected_value_ == pytest.approx(model.predict(X).mean(), rel=0.02)
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(totals, model.predict(X), atol=1e-12)


def test_treelite_predicts_the_same(fit):
    treelite = pytest.importorskip("treelite")
    model, X = fit
    found = treelite.gtil.predict(gf.to_treelite(model), X)
    assert_allclose(found.ravel(), model.predict(X), atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "name", "spoil"),
    [
        ("cox", "baseline_hazard_", lambda hazards: hazards[1:]),
        ("cox", "baseline_hazard_", np.negative),
        ("cox", "event_times_", lambda times: times[::-1].copy()),
        ("aft", "scale_", lambda scale: -scale),
        ("aft", "_noise", lambda number: 3),
    ],
)
def test_damaged_curves_are_refused(loss, name, spoil, tmp_path):
    model = survival(loss=loss).fit(*cohort())
    known = model._fitted.attributes
    model._adopt(replace(model._fitted, attributes=known | {name: spoil(known[name])}))
    with pytest.raises(ValueError, match="stored model is not valid"):
        gf.save(model, tmp_path / "model")  # It makes the checks that `load` does.
