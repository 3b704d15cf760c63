"""The ranker, as a user meets it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuforest import HistGradientBoostingRanker, HistGradientBoostingRegressor
from tests.engine.equality import assert_same_model, assert_same_trees
from tests.estimators.test_control import Recorder


def ranker(**parameters):
    defaults = {"max_iter": 10, "min_samples_leaf": 5, "max_leaf_nodes": 8}
    return HistGradientBoostingRanker(random_state=0, **defaults | parameters)


def searches(queries=60, longest=40, seed=0):
    """Give X, relevance and qid, with the queries' rows mixed.

    The last feature lifts a whole query, so it says nothing of the order within one.
    """
    random = np.random.default_rng(seed)
    sizes = random.integers(2, longest, queries)
    qid = random.permutation(np.repeat(np.arange(queries), sizes))
    X = np.c_[random.normal(size=(len(qid), 3)), random.integers(6, size=queries)[qid]]
    merit = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=len(qid))
    return X, np.digitize(merit, [0.0, 1.0]) + 3 * X[:, 3], qid


def test_it_learns_the_order_within_queries():
    (X, y, qid), (X_new, y_new, qid_new) = searches(), searches(seed=1)
    model = ranker(max_iter=30).fit(X, y, qid=qid)
    regressor = HistGradientBoostingRegressor(max_iter=10, max_leaf_nodes=8).fit(X, y)
    ours, pointwise = (
        np.mean(
            [
                ndcg_score([2 ** y_new[own] - 1], [each.predict(X_new[own])], k=10)
                for own in qid_new == np.arange(60)[:, None]
            ]
        )
        for each in (model, regressor)
    )
    assert ours > max(0.94, pointwise + 0.05)
    assert model.score(X_new, y_new, qid=qid_new) == pytest.approx(ours)
    stages = list(model.staged_score(X_new, y_new, qid=qid_new))
    assert len(stages) == 30
    assert stages[0] < stages[-1] == pytest.approx(ours)


def test_queries_may_be_mixed_or_named_in_any_way():
    X, y, qid = searches()
    expected, order = ranker().fit(X, y, qid=qid), np.argsort(qid, kind="stable")
    assert_same_trees(ranker().fit(X[order], y[order], qid=qid[order]), expected)
    names = pd.Series([f"user {number:02}" for number in qid])
    for own in (names, names.astype("category"), list(names), qid * 10**15, qid / 7):
        assert_same_trees(ranker().fit(X, y, qid=own), expected)


def test_rows_sorted_by_relevance_give_nothing_away():
    """Features that tie every score must not inherit the order of the rows."""
    qid, y = np.divmod(np.arange(4000), 20)
    X = np.zeros((4000, 1))
    model = ranker(early_stopping=True).fit(X, y // 5, qid=qid)
    assert model.score(X, y // 5, qid=qid) == pytest.approx(
        model.score(X, y[::-1] // 5, qid=qid)
    )
    assert_allclose(model.validation_score_, model.score(X, y // 5, qid=qid))


def test_a_weight_belongs_to_a_query_and_zero_drops_a_row():
    X, y, qid = searches()
    is_contrary = qid % 2 == 1
    y = np.where(is_contrary, y.max() - y, y)
    for weight, favoured in ((0.01, ~is_contrary), (100.0, is_contrary)):
        model = ranker().fit(X, y, np.where(is_contrary, weight, 1.0), qid=qid)
        scores = [model.score(X, y, own, qid=qid) for own in (favoured, ~favoured)]
        assert scores[0] > scores[1] + 0.2
    kept = np.arange(len(y)) % 3 > 0
    dropped = ranker().fit(X[kept], y[kept], qid=qid[kept])
    assert_allclose(ranker().fit(X, y, kept, qid=qid).predict(X), dropped.predict(X))


def test_early_stopping_holds_out_whole_queries():
    X, y, qid = searches()
    X, seen = np.c_[X, qid], []

    def scoring(model, X, y, qid):
        seen.append(X[:, -1])
        return model.score(X, y, qid=qid)

    options = {"early_stopping": True, "max_iter": 200, "validation_fraction": 0.2}
    by_loss = ranker(**options).fit(X, y, qid=qid)
    by_scorer = ranker(**options, scoring=scoring).fit(X, y, qid=qid)
    training, held = map(set, seen[:2])
    assert (len(training), len(held), len(training | held)) == (48, 12, 60)
    assert len(seen[0]) + len(seen[1]) == len(y)
    assert by_loss.n_iter_ < 200
    assert_allclose(by_loss.validation_score_, by_scorer.validation_score_)
    assert_allclose(by_loss.train_score_, by_scorer.train_score_)


def test_validation_rows_have_queries_of_their_own():
    (X, y, qid), (X_val, y_val, qid_val) = searches(), searches(20, seed=1)
    weights = 1.0 + qid_val
    given = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights}
    model = ranker(ndcg_at=3).fit(X, y, qid=qid, **given, qid_val=qid_val)
    stages = list(model.staged_score(X_val, y_val, weights, qid=qid_val))
    assert_allclose(model.validation_score_[1 : len(stages) + 1], stages)
    assert_same_trees(model, ranker(max_iter=model.n_iter_).fit(X, y, qid=qid))
    with pytest.raises(ValueError, match="needs qid_val"):
        model.fit(X, y, qid=qid, **given)


def test_further_sets_are_scored_by_query():
    (X, y, qid), (X_new, y_new, qid_new) = searches(), searches(20, seed=1)
    sets = {"new": {"X": X_new, "y": y_new, "qid": qid_new}}
    model = ranker().fit(X, y, qid=qid, eval_set=sets)
    stages = list(model.staged_score(X_new, y_new, qid=qid_new))
    assert_allclose(-model.eval_scores_["new"]["loss"][1:], stages)


def test_a_callback_may_stop_the_fit():
    (X, y, qid), recorder = searches(), Recorder(last=3)
    model = ranker().set_callbacks(recorder).fit(X, y, qid=qid)
    for own in (model, recorder.models[2], ranker().fit(X, y, qid=qid).truncated(3)):
        assert_array_equal(
            own.predict(X), ranker(max_iter=3).fit(X, y, qid=qid).predict(X)
        )


def test_a_warm_start_goes_on_as_one_fit_would():
    X, y, qid = searches()
    model = ranker(max_iter=4, warm_start=True, subsample=0.7).fit(X, y, qid=qid)
    model.set_params(max_iter=10).fit(X, y, qid=qid)
    expected = ranker(subsample=0.7).fit(X, y, qid=qid)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_a_search_routes_qid_through_a_pipeline():
    X, y, qid = searches()
    pipeline = make_pipeline(StandardScaler(), ranker())
    grid = {"histgradientboostingranker__max_iter": [1, 10]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), error_score="raise")
        search.fit(X, y, groups=qid, qid=qid)
    assert list(search.best_params_.values()) == [10]
    train, test = next(GroupKFold(2).split(X, y, qid))
    first = clone(ranker()).fit(X[train], y[train], qid=qid[train])
    assert search.cv_results_["split0_test_score"][1] == pytest.approx(
        first.score(X[test], y[test], qid=qid[test])
    )


def small_fit(move=np.asarray, **parameters):
    X, y, qid = searches(40, 30)
    options = {"ndcg_at": 2, "truncation_level": 3, "early_stopping": True}
    model = ranker(max_iter=3, subsample=0.8, **options, **parameters)
    return model.fit(move(X), move(y), move(1.0 + qid % 3), qid=move(qid)), X


def test_the_portable_kernels_give_the_same_model():
    assert_same_model(small_fit(kernels="array_api")[0], *small_fit(device="cpu"))


def test_a_gpu_gives_the_same_model(gpu):
    model, (expected, X) = (
        small_fit(gpu.upload, device="cuda")[0],
        small_fit(device="cpu"),
    )
    assert_same_model(model, expected, X, gpu.upload)
    _, y, qid = searches(40, 30)
    found = model.score(gpu.upload(X), gpu.upload(y), qid=gpu.upload(qid))
    assert found == expected.score(X, y, qid=qid)


def test_threads_give_the_same_model():
    X, y, qid = searches(2500, 9)
    qid[:5000] = 0
    models = (ranker(max_iter=3, n_jobs=n).fit(X, y, qid=qid) for n in (1, 3))
    assert_same_model(*models, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qid": None}, "needs qid"),
        ({"qid": [0, 0, 1]}, "X and qid have inconsistent"),
        ({"qid": [0, 0, 1, np.nan]}, "qid contains NaN or missing"),
        ({"qid": ["a", "a", None, "b"]}, "qid contains NaN or missing"),
        ({"qid": [0, 1, 2, 3]}, "No query has rows of different relevance"),
        ({"y": [0, 0, 2, 2]}, "No query has rows of different relevance"),
        ({"y": [0, 1, -1, 2]}, "must not be negative"),
        ({"y": [0, 1, np.nan, 2]}, "y contains NaN"),
        ({"y": [0, 1, 0, 250]}, "gain='linear'"),
        ({"sample_weight": [1, 1, 2, 3]}, "same sample_weight"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"X": np.eye(4), "y": [0, 1, 0, 2], "qid": [0, 0, 1, 1]}
    with pytest.raises(ValueError, match=message):
        ranker().fit(**given | change)
    if "No query" not in message:
        with pytest.raises(ValueError, match=message):
            ranker().fit(**given).score(**given | change)


def test_one_query_cannot_be_held_out():
    X, y, qid = searches(1)
    with pytest.raises(ValueError, match="too few"):
        ranker(early_stopping=True).fit(X, y, qid=qid)
