"""Control of training: the best round, cutting, callbacks and validation sets."""

import io
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.metrics import (
    get_scorer,
    log_loss,
    make_scorer,
    mean_absolute_error,
    r2_score,
)

import gpuforest
from tests.estimators.common import every, make, output, size_name, table

IS_NEW = sklearn.__version__.split(".")[:2] != ["1", "9"]

ensembles = every("Bagging", "Forest", "ExtraTrees", "Boost")
boosters = every("GradientBoosting")


def reloaded(model):
    gpuforest.save(model, file := io.BytesIO())
    return gpuforest.load(io.BytesIO(file.getvalue()))


def stopping(name, patience, most=300, **settings):
    settings |= {"early_stopping": True} if name.startswith("Hist") else {}
    return make(name, most, n_iter_no_change=patience, learning_rate=0.6, **settings)


class Recorder(FitCallback):
    def __init__(self, last=None, fault=None):
        self.last, self.fault, self.events, self.models = last, fault, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("(" if context.parent else "[")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(")" if context.parent else "]")
        self.models.append(pickle.loads(pickle.dumps(fitted_estimator.set_callbacks())))
        if len(self.models) == self.last and self.fault:
            raise self.fault
        return len(self.models) == self.last


@boosters
def test_patience_does_not_change_a_model_whose_best_round_is_the_same(name):
    X, y = table(name, rows=400)
    short, long = (stopping(name, patience).fit(X, y) for patience in (25, 60))
    assert (
        short.best_iteration_ == long.best_iteration_ == len([*long.staged_predict(X)])
    )
    assert_array_equal(output(short, X), output(long, X))
    for model in (long, reloaded(long)):
        losses = model.eval_scores_["validation"]["loss"]
        assert len(losses) == model.best_iteration_ + 61
        assert np.argmin(losses) == model.best_iteration_
        assert len(model.train_score_) == len(losses) - ("Hist" not in name)
    assert make(name).fit(X, y).best_iteration_ is None


@boosters
def test_a_warm_start_goes_on_from_the_best_round(name):
    X, y = table(name, rows=400)
    whole = stopping(name, 20, subsample=0.7).fit(X, y)
    model = stopping(name, 20, whole.best_iteration_ + 3, subsample=0.7).fit(X, y)
    model.set_params(warm_start=True, **{size_name(name): 300}).fit(X, y)
    assert_array_equal(output(model, X), output(whole, X))
    assert_array_equal(reloaded(model).train_score_, whole.train_score_)


@ensembles
def test_a_truncated_ensemble_is_the_smaller_one(name):
    X, y = table(name, classes=3)
    whole, small = (make(name, size).fit(X, y) for size in (7, 3))
    cut = whole.truncated(3)
    for model in (cut, reloaded(cut), clone(cut).fit(X, y)):
        assert_array_equal(output(model, X), output(small, X))
        assert_array_equal(model.feature_importances_, small.feature_importances_)
    assert len([*whole.staged_predict(X)]) == 7
    if "Ada" not in name:
        cut.set_params(warm_start=True, **{size_name(name): 7}).fit(X, y)
        assert_array_equal(output(reloaded(cut), X), output(whole, X))
    for rounds in (0, 8, 2.0):
        with pytest.raises(ValueError, match="from 1 to the 7"):
            whole.truncated(rounds)


def test_a_truncated_forest_keeps_only_what_still_holds():
    name = "RandomForestRegressor"
    X, y = table(name)
    y, settings = np.column_stack([y, -y]), {"store_leaf_targets": True}
    whole = make(name, 40, oob_score=True, **settings).fit(X, y)
    cut, small = reloaded(whole.truncated(4)), make(name, 4, **settings).fit(X, y)
    assert_array_equal(cut.predict_quantiles(X, 0.3), small.predict_quantiles(X, 0.3))
    assert_array_equal(cut.oob_curve_, whole.oob_curve_[:4])
    assert not hasattr(cut, "oob_score_") and not hasattr(cut, "oob_prediction_")
    with pytest.raises(ValueError, match="predict_interval needs"):
        cut.predict_interval(X)


@ensembles
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_callback_sees_each_round_and_may_stop_the_fit(name, n_jobs):
    X, y = table(name, classes=3)
    recorder = Recorder(last=3)
    model = make(name, 8, n_jobs=n_jobs).set_callbacks(recorder).fit(X, y)
    assert "".join(recorder.events) == "setup[()()()]teardown"
    for rounds, seen in zip((1, 2, 3, 3), recorder.models, strict=True):
        assert_array_equal(output(seen, X), output(make(name, rounds).fit(X, y), X))
    assert_array_equal(output(reloaded(model), X), output(recorder.models[-1], X))


@every("GradientBoostingRegressor")
def test_a_model_seen_midway_can_be_saved_with_fine_bins(name):
    X = np.arange(2000.0)[:, None]
    y, recorder = np.sin(X[:, 0] / 2) + X[:, 0] // 777, Recorder(last=2)
    model = make(name, max_bins=4000).set_callbacks(recorder).fit(X, y)
    assert_array_equal(reloaded(recorder.models[1]).predict(X), model.predict(X))


@every("BoostingRegressor", "ForestRegressor")
def test_a_callback_stops_a_gpu_at_the_same_round(name, gpu):
    X, y = table(name, rows=60)
    model = make(name, 6, max_depth=1, device="cuda").set_callbacks(Recorder(last=2))
    expected = make(name, 2, max_depth=1).fit(X, y).predict(X)
    assert_array_equal(model.fit(X, y).predict(X), expected)


@ensembles
def test_a_callback_that_raises_is_torn_down_and_leaves_no_fit(name):
    recorder = Recorder(last=2, fault=ZeroDivisionError)
    model = make(name).set_callbacks(recorder)
    before = vars(model).copy()
    with pytest.raises(ZeroDivisionError):
        model.fit(*table(name))
    assert recorder.events[-1] == "teardown" and vars(model) == before


def test_a_round_ends_with_the_latest_scores():
    class Reader(Recorder):
        def on_fit_task_end(self, estimator, context):
            self.models += [context.scores["0 loss"]] if context.parent else []

    name, reader = "GradientBoostingRegressor", Reader()
    X, y = table(name)
    model = make(name).set_callbacks(reader).fit(X, y, eval_set=[(X, -y)])
    assert_array_equal(reader.models, model.eval_scores_["0"]["loss"][1:])


def test_early_stopping_leaves_no_task_open():
    name, recorder = "HistGradientBoostingRegressor", Recorder()
    model = stopping(name, 2).set_callbacks(recorder).fit(*table(name))
    rounds = len(model.validation_score_) - 1
    assert "".join(recorder.events) == f"setup[{'()' * rounds}]teardown"
    assert [seen.n_iter_ for seen in recorder.models[-2:]] == [rounds, rounds - 2]


@pytest.mark.skipif(not IS_NEW, reason="needs scikit-learn 1.10's monitor")
def test_scikit_learns_monitor_gets_weights_and_validation_rows():
    name = "HistGradientBoostingRegressor"
    X, y = table(name)
    weights = np.arange(200.0)

    def logged(monitor, **arguments):
        model = make(name, 3).set_callbacks(monitor).fit(X, y, weights, **arguments)
        logs = monitor.get_logs()
        return model, logs.val_scores if arguments else logs.train_scores

    model, rows = logged(ScoringMonitor(scoring_train="r2"))
    expected = [r2_score(y, p, sample_weight=weights) for p in model.staged_predict(X)]
    assert_allclose(
        [row["r2"] for row in rows if row["task_name"] == "round"], expected
    )
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model, rows = logged(monitor, X_val=X[:50], y_val=y[:50])
    expected = list(model.staged_score(X[:50], y[:50]))
    assert_allclose(
        [row["r2"] for row in rows if row["task_name"] == "round"], expected
    )


@every("GradientBoostingClassifier")
@pytest.mark.parametrize("stops", [False, True])
def test_several_metrics_on_several_sets(name, stops, capsys):
    X, y = table(name, rows=400, classes=3)
    y, weights = np.array(list("abc"))[y], np.arange(100.0)
    sets = {"one": (X[200:300], y[200:300]), "two": (X[300:], y[300:], weights)}
    plain = stopping(name, 50, 4) if stops else make(name, 4)
    model = clone(plain).set_params(eval_metric=["loss", "f1_macro"], verbose=1)
    model.fit(X[:200], y[:200], eval_set=sets)
    assert_array_equal(output(model, X), output(plain.fit(X[:200], y[:200]), X))
    scores, shown = reloaded(model).eval_scores_, capsys.readouterr().err
    assert list(scores) == ["validation"] * stops + ["one", "two"]
    assert f"two f1_macro={scores['two']['f1_macro'][-1]:.3g}" in shown
    for rounds in (1, model.best_iteration_ or 4):
        stage = model.truncated(rounds)
        for key, (own_X, own_y, *own) in sets.items():
            options = {"sample_weight": own[0]} if own else {}
            loss = log_loss(own_y, stage.predict_proba(own_X), **options)
            f1 = get_scorer("f1_macro")(stage, own_X, own_y, **options)
            assert_allclose([line[rounds] for line in scores[key].values()], [loss, f1])


def test_a_set_is_scored_with_the_init_estimator():
    name = "GradientBoostingRegressor"
    X, y = table(name)
    metrics = {"mae": make_scorer(mean_absolute_error), "half": "loss"}
    model = make(name, init=make("DecisionTreeRegressor", max_depth=1))
    model.set_params(eval_metric=metrics).fit(X[:99], y[:99], eval_set=[(X, y)])
    errors = y - list(model.staged_predict(X))
    assert_allclose(model.eval_scores_["0"]["mae"][1:], np.abs(errors).mean(axis=1))
    assert_allclose(model.eval_scores_["0"]["half"][1:], np.mean(errors**2, axis=1) / 2)


@pytest.mark.parametrize("where", [{"kernels": "array_api"}, {"device": "cuda"}])
def test_every_kernel_set_gives_the_same_scores(where, gpu):
    name = "HistGradientBoostingRegressor"
    X, y = table(name, rows=90)
    sets = [(X[:20], y[:20]), (X[20:50], y[20:50], np.arange(30))]
    model = stopping(name, 1, 6, max_depth=1, max_leaf_nodes=None, subsample=0.8)
    expected = clone(model).fit(X, y, eval_set=sets)
    model.set_params(**where).fit(X, y, eval_set=sets)
    np.testing.assert_equal(model.eval_scores_, expected.eval_scores_)
    assert model.best_iteration_ == expected.best_iteration_


@boosters
@pytest.mark.parametrize(
    ("settings", "sets", "message"),
    [
        ({}, lambda X, y: (X, y), r"eval_set\[0\] must be \(X, y\)"),
        ({}, lambda X, y: [{"X": X, "y": y, "w": y}], "among the keys"),
        ({}, lambda X, y: {"test": (X, y[1:])}, r"In eval_set\['test'\]"),
        ({"eval_metric": "loss"}, lambda X, y: None, "needs an eval_set"),
        ({"eval_metric": [len]}, lambda X, y: [(X, y)], "takes names"),
        ({"eval_metric": "auk"}, lambda X, y: [(X, y)], "auk"),
    ],
)
def test_a_bad_set_or_metric_is_named(name, settings, sets, message):
    X, y = table(name, rows=40)
    with pytest.raises(ValueError, match=message):
        make(name, **settings).fit(X, y, eval_set=sets(X, y))


def test_a_fit_keeps_no_copy_of_its_model_on_the_device():
    name = "RandomForestClassifier"
    fitted = make(name, 40, oob_score=True).fit(*table(name))._fitted
    assert not fitted.model._residents and not fitted.cache
