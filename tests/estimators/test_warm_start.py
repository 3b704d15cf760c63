"""A warm start on other data than the earlier trees saw."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.estimators.common import every, make, output, size_name, table


@every("GradientBoosting")
def test_early_stopping_starts_afresh(name):
    X, y = table(name, rows=1500)
    settings = {"n_iter_no_change": 4, "learning_rate": 0.3, "warm_start": True}
    settings |= {"early_stopping": True} if name.startswith("Hist") else {}
    model = make(name, 500, **settings).fit(X, y)
    rounds = model._fitted.model.n_rounds
    changed = X[:, 3] > 0 if name.endswith("Classifier") else y + 5 * X[:, 3]
    # The second step must not look back at the scores of the first data either.
    for most in (rounds + 1, rounds + 60):
        model.set_params(**{size_name(name): most}).fit(X, changed * 1)
    assert model._fitted.model.n_rounds > rounds + 8
    assert model.score(X, changed * 1) > 0.97


@pytest.mark.parametrize("scoring", ["loss", "r2"])
def test_scores_go_on_only_with_the_same_data(scoring):
    name = "HistGradientBoostingRegressor"
    X, y = table(name)
    settings = {"early_stopping": True, "scoring": scoring, "subsample": 0.8}
    model = make(name, 3, warm_start=True, **settings).fit(X, y)
    whole = make(name, 6, **settings).fit(X, y)
    model.set_params(max_iter=6).fit(X, y)
    assert_array_equal(model.train_score_, whole.train_score_)
    assert_array_equal(model.validation_score_, whole.validation_score_)
    model.set_params(max_iter=8).fit(X, -y)
    assert len(model.train_score_) == len(model.validation_score_) == 3


@every("BoostingRegressor", "ForestRegressor", "TreesRegressor", "BaggingRegressor")
def test_new_levels_and_a_column_that_was_empty_are_learned(name):
    codes, flags = np.arange(480) // 60, np.arange(480) % 2
    X = pd.DataFrame({"port": [f"port {c}" for c in "hgfedcba"]}).iloc[codes]
    X["cargo"] = np.where(flags, "ore", "oil")
    y = codes * 3 % 8 + 4.0 * flags
    early = X[:240].assign(cargo=np.nan)
    model = make(name, 2, warm_start=True).fit(early, y[:240])
    before = model.predict(early)
    model.set_params(**{size_name(name): 80}).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    assert model.score(X, y) > 0.99
    assert_array_equal(list(model.staged_predict(X[:240]))[1], before)


@every("BoostingClassifier", "ForestClassifier")
def test_a_new_class_is_refused_with_the_remedy(name):
    X, y = table(name, classes=3)
    model = make(name, warm_start=True).fit(X[y < 2], y[y < 2])
    before = output(model, X)
    with pytest.raises(ValueError, match=r"labels \[2\].*without warm_start"):
        model.set_params(**{size_name(name): 9}).fit(X, y)
    assert_array_equal(output(model, X), before)
