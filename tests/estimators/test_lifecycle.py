"""Fits that fail or are interrupted, progress bars, threads and forks."""

import pickle
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from gpuforest.estimators.base import Estimator
from gpuforest.tree.grower import Grower
from tests.estimators.common import every, make, output, size_name, table

ENSEMBLES = ("Boost", "Bagging", "Forest", "Extra")


def run_python(code, folder):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(code), str(folder)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@every()
@pytest.mark.parametrize("is_fitted", [False, True])
def test_ctrl_c_leaves_the_estimator_as_it_was(name, is_fitted, monkeypatch):
    X, y = table(name)
    model = make(name, n_jobs=1)
    if is_fitted:
        expected = output(model.fit(X, y), X)
        if "warm_start" in model.get_params():
            model.set_params(warm_start=True, **{size_name(name): 9})
    before, grow = pickle.dumps(model), Grower.grow

    def grow_and_interrupt(*arguments, **options):
        grow(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Grower, "grow", grow_and_interrupt)
        model.fit(X[::2] + 1, y[::2])
    assert pickle.dumps(model) == before
    if is_fitted:
        assert_array_equal(output(model, X), expected)
    else:
        with pytest.raises(NotFittedError):
            model.predict(X)
    assert model.fit(X, y).score(X, y) > 0.3


@every()
def test_a_refused_fit_leaves_the_estimator_as_it_was(name):
    X, y = table(name)
    model = make(name).fit(X, y)
    before = pickle.dumps(model)
    frame = pd.DataFrame({"a": X[:, 0], "b": [[0]] * len(X)})
    for arguments in ((frame, y), (frame[["a"]], y[1:]), (frame[["a"]], y, -np.abs(y))):
        with pytest.raises((TypeError, ValueError)):
            model.fit(*arguments)
        assert pickle.dumps(model) == before


@every("ForestRegressor")
def test_a_fault_after_the_last_tree_leaves_the_estimator_as_it_was(name):
    X, y = table(name)
    model = make(name, 40, oob_score=True).fit(X, y)
    score, expected = model.oob_score_, model.predict(X)
    with pytest.raises(ZeroDivisionError):
        model.set_params(oob_score=lambda y, guesses: 1 / 0).fit(X[:, :2], y)
    assert (model.oob_score_, model.n_features_in_) == (score, 4)
    assert_array_equal(model.predict(X), expected)


@every()
def test_a_new_fit_leaves_nothing_of_the_last(name):
    X, y = table(name)
    model, fresh = make(name, 30), make(name, 30)
    extras = {"oob_score": True, "bootstrap": True, "subsample": 0.5}
    extras = {key: extras[key] for key in extras.keys() & model.get_params()}
    model.set_params(**extras).fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), y)
    model.set_params(**fresh.get_params()).fit(X, y)
    assert vars(model).keys() == vars(fresh.fit(X, y)).keys()
    assert_array_equal(output(model, X), output(fresh, X))


@every()
def test_the_model_shares_no_memory_with_its_input(name):
    X, y = table(name)
    arrays = (X, y, np.arange(1.0, 201))
    copies = [array.copy() for array in arrays]
    model = make(name).fit(*arrays)
    before = pickle.dumps(model)
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)
        array[...] = 0
    assert pickle.dumps(model) == before


@every(*ENSEMBLES)
def test_verbose_shows_a_bar_with_the_time_left(name, capsys):
    X, y = table(name)
    make(name).fit(X, y)
    assert capsys.readouterr() == ("", "")
    make(name, verbose=1).fit(X, y)
    assert re.search(rf"{name}: 100%.* 5/5 \[\d+:\d+<\d+:\d+", capsys.readouterr().err)


@every()
def test_eight_threads_predict_at_once(name):
    X, y = table(name, rows=3000)
    fitted = make(name, n_jobs=2).fit(X, y)
    expected, model = output(fitted, X), pickle.loads(pickle.dumps(fitted))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda first: output(model, X[first:]), range(32)))
    for first, answer in enumerate(answers):
        assert_array_equal(answer, expected[first:])


def readers(model, X, y):
    """Give a call for each public method and property that reads the fit."""
    arguments = {
        "score": (X, y),
        "staged_score": (X, y),
        "oob_permutation_importance": (X, y),
        "predict_quantiles": (X, 0.3),
        "get_depth": (),
        "get_n_leaves": (),
    }
    starts = ("predict", "staged", "decision", "apply", "shap")
    for name in dir(model):
        if name in arguments or name.startswith(starts):
            yield lambda own, name=name: getattr(own, name)(*arguments.get(name, (X,)))
    yield lambda own: own.feature_importances_
    yield lambda own: getattr(own, "expected_value_", 0)
    yield lambda own: output(pickle.loads(pickle.dumps(own)), X)


def plain(answer):
    if isinstance(answer, tuple | Iterator):
        return list(map(plain, answer))
    return answer.toarray() if scipy.sparse.issparse(answer) else answer


@every()
def test_a_refit_in_the_middle_of_a_call_changes_no_answer(name, monkeypatch):
    X, y = table(name, rows=80)
    settings = {"bootstrap": True, "oob_score": True, "store_leaf_targets": True}
    settings = {key: settings[key] for key in settings.keys() & make(name).get_params()}
    model = make(name, 30 if settings else 3, **settings).fit(X, y)
    old, fitted = model._fitted, Estimator._fitted
    other, labels = table(name, rows=50, classes=3, seed=1)
    new = make(name, 2).fit(other[:, :3], labels)._fitted

    def read_and_refit(self):
        state = fitted.fget(self)
        model.__dict__ = vars(model) | {"_state": new}
        return state

    for read in readers(model, X, y):
        try:
            expected = plain(read(model._adopt(old)))
        except ValueError:
            assert name == "AdaBoostRegressor"  # It has no SHAP values.
            continue
        with monkeypatch.context() as patch:
            patch.setattr(Estimator, "_fitted", property(read_and_refit))
            found = plain(read(model))
        assert model._fitted is new
        np.testing.assert_equal(found, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_model_from_a_gpu_serves_in_forked_workers_without_cupy(gpu, tmp_path):
    name = "HistGradientBoostingRegressor"
    X, y = table(name, rows=60)
    model = make(name, 2, max_depth=2, device="cuda", n_jobs=2).fit(X, y)
    X = np.tile(X, (2000, 1))
    expected = make(name, 2, max_depth=2).fit(X[:60], y).predict(X)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, expected)))
    code = """
        import os, pathlib, pickle, sys, threading, warnings

        class NoCupy:
            def find_spec(self, name, *others):
                assert not name.startswith("cupy"), name

        sys.meta_path.insert(0, NoCupy())
        stored = pathlib.Path(sys.argv[1], "model").read_bytes()
        model, X, expected = pickle.loads(stored)
        assert threading.active_count() == 1 and model.device_.startswith("cuda")
        assert (model.predict(X) == expected).all()
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
        if os.fork() == 0:
            os._exit(int((model.predict(X) != expected).any()))
        assert os.wait()[1] == 0
    """
    run_python(code, tmp_path)
