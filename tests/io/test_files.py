"""Saving and loading: nothing is lost, nothing runs, and a failure harms nothing."""

import copy
import datetime
import io
import os
import pickle
import stat
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import gpuforest as gf
from gpuforest.arrays import to_host
from gpuforest.io import container
from tests.io.models import NAMES, answers, fitted, labels, output, raw_table


def saved(model):
    file = io.BytesIO()
    gf.save(model, file)
    return file.getvalue()


def reloaded(model):
    return gf.load(io.BytesIO(saved(model)))


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


def numbers(rows=120, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return X, X[:, 0] + X[:, 1] ** 2


@pytest.mark.parametrize("copied", [reloaded, unpickled, copy.deepcopy])
@pytest.mark.parametrize("name", NAMES)
def test_a_copy_is_the_same_model(name, copied):
    model, X = fitted(name), raw_table(100, seed=1)[0]
    other = copied(model)
    assert type(other) is type(model) and repr(other) == repr(model)
    for method, answer in answers(model, X).items():
        np.testing.assert_array_equal(answers(other, X)[method], answer, strict=True)
    assert vars(other).keys() == vars(model).keys()
    for attribute in {*model._fitted.shown(), "feature_importances_"}:
        assert type(getattr(other, attribute)) is type(getattr(model, attribute))
        np.testing.assert_equal(getattr(other, attribute), getattr(model, attribute))
    for attribute in ("estimators_samples_", "estimators_features_"):
        np.testing.assert_equal(
            getattr(other, attribute, None), getattr(model, attribute, None)
        )
    assert saved(other) == saved(model)


@pytest.mark.parametrize("name", ["forest_classifier", "friedman_regressor"])
def test_an_ensembles_tree_is_saved_alone(name):
    tree, X = np.ravel(fitted(name).estimators_[:2])[1], raw_table(50)[0]
    np.testing.assert_array_equal(output(reloaded(tree), X), output(tree, X))


@pytest.mark.parametrize(
    "kind", [gf.RandomForestRegressor, gf.GradientBoostingRegressor]
)
def test_a_loaded_model_continues_a_warm_start(kind):
    (X, y), later = numbers(), numbers(seed=1)
    first = kind(n_estimators=3, warm_start=True, random_state=0).fit(X, y)
    second = reloaded(first)
    for model in (first, second):
        model.set_params(n_estimators=6).fit(*later)
    np.testing.assert_array_equal(reloaded(second).predict(X), first.predict(X))


@pytest.mark.parametrize(
    "names",
    [
        np.array([-3, 200], ">i2"),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float16),
        np.array([b"a", b"b\xff"]),
        np.array(["", "\ud800 lone", "😀"]),
        np.array(["NaN", "null", "x\0"], object),
        np.array([1, 2**70], object),
        np.array(["1999-01-01", "2999-01-01"], "M8[D]"),
        np.array([1, 2], "m8[ns]"),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_come_back_as_given(names):
    X, y = numbers()
    model = gf.DecisionTreeClassifier().fit(X, labels(y, names))
    answer = reloaded(model).predict(X)
    assert answer.tolist() == labels(y, names).tolist()
    assert answer.dtype.kind == names.dtype.kind


def test_levels_of_every_kind_are_kept():
    levels = ["a", 1, 2.5, np.inf, b"\xff", 2**80, datetime.date(2020, 1, 2), "\ud800"]
    X = np.array(levels * 3, object)[:, None]
    y = np.arange(len(X)) % len(levels)
    model = gf.DecisionTreeRegressor().fit(X, y)
    np.testing.assert_allclose(reloaded(model).predict(X), y, atol=1e-9)


def test_parameters_keep_their_meaning():
    X, y = raw_table(200)
    days = labels(y, np.array(["2020-01-01", "2021-01-01"], "M8[D]"))
    model = gf.HistGradientBoostingClassifier(
        max_iter=np.int64(3),
        learning_rate=np.float32(0.3),
        warm_start=np.False_,
        class_weight={pd.Timestamp("2020-01-01"): 3, days.max(): np.float64(0.5)},
        categorical_features=pd.Index(["town", "floor"]),
        monotonic_cst=np.array([1, 0, 0, 0, 0, 0]),
        interaction_cst=({"size", "town"}, range(1, 3), pl.Series([0, 4])),
        max_features=0.5,
        random_state=np.random.RandomState(4),
    ).fit(X, days)
    other = reloaded(model)
    assert other.interaction_cst == ({"size", "town"}, [1, 2], [0, 4])
    np.testing.assert_array_equal(
        output(other.fit(X, days), X), output(model.fit(X, days), X)
    )


class Squared(gf.CustomLoss):
    link = "log"

    def value(self, xp, y, raw):
        return (raw - xp.log(y)) ** 2 / 2

    def gradient(self, xp, y, raw):
        return raw - xp.log(y)


def worst_error(y, predictions):
    return np.abs(y - predictions).max()


def fitness(model, X, y):
    return model.score(X, y)


@pytest.mark.parametrize(
    ("model", "parameter", "name"),
    [
        (gf.HistGradientBoostingRegressor(Squared(), max_iter=3), "loss", "Squared"),
        (
            gf.HistGradientBoostingRegressor(
                max_iter=3, scoring=fitness, early_stopping=True
            ),
            "scoring",
            "fitness",
        ),
        (
            gf.RandomForestRegressor(40, oob_score=worst_error),
            "oob_score",
            "worst_error",
        ),
    ],
)
def test_code_is_left_out_and_asked_for_again(model, parameter, name):
    X, y = numbers()
    model = clone(model).set_params(random_state=0).fit(X, np.exp(y))
    other = reloaded(reloaded(model))
    with pytest.raises(ValueError, match=f"'{parameter}'.*<{name}, .* set it again>"):
        other.fit(X, np.exp(y))
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
    other.set_params(**{parameter: getattr(model, parameter)}).fit(X, np.exp(y))
    np.testing.assert_array_equal(other.predict(X), model.predict(X))


def test_what_needs_code_to_predict_is_refused_but_pickles():
    X, y = numbers()

    class Mine(gf.DecisionTreeRegressor):
        pass

    tree = gf.DecisionTreeRegressor()
    booster = gf.GradientBoostingRegressor(n_estimators=2, init=LinearRegression())
    for model, message in [
        (booster, "init is a sklearn.*LinearRegression. Use pickle"),
        (Mine(), "Mine. Use pickle"),
        (make_pipeline(clone(tree)), "Pipeline. Use pickle"),
        (GridSearchCV(tree, {"max_depth": [1]}, cv=2), "best_estimator_"),
    ]:
        with pytest.raises(TypeError, match=message):
            saved(model.fit(X, y))
    np.testing.assert_array_equal(unpickled(booster).predict(X), booster.predict(X))
    with pytest.raises(TypeError, match="model comes first"):
        gf.save("model.gpuforest", booster)


@pytest.fixture
def old_file(tmp_path):
    """A file that must be whole, and alone in its folder, after the test."""
    path = tmp_path / "model.gpuforest"
    gf.save(fitted("tree_regressor"), path)
    before = path.read_bytes()
    yield path
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left")])
@pytest.mark.parametrize(
    ("module", "step"), [(container, "_packed"), (os, "fsync"), (os, "replace")]
)
def test_a_failed_save_leaves_the_old_file(old_file, monkeypatch, module, step, error):
    def fail(*arguments):
        raise error

    model = fitted("newton_binary")
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(module, step, fail)
        gf.save(model, old_file)


def test_what_could_not_be_loaded_is_not_saved(old_file):
    with pytest.raises(NotFittedError):
        gf.save(gf.DecisionTreeRegressor(), old_file)
    spoiled = copy.copy(fitted("tree_regressor")).set_params(max_depth=-1)
    with pytest.raises(ValueError, match=r"cannot be saved.*max_depth"):
        gf.save(spoiled, old_file)


def test_a_wrong_path_is_named(tmp_path):
    model = fitted("tree_regressor")
    with pytest.raises(FileNotFoundError, match=r"absent.*model"):
        gf.save(model, tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="not a regular file"):
        gf.save(model, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_a_save_follows_links_and_keeps_permissions(tmp_path):
    private, link, plain = tmp_path / ("m" * 250), tmp_path / "link", tmp_path / "plain"
    plain.write_bytes(b"")
    gf.save(fitted("tree_regressor"), private)
    assert private.stat().st_mode == plain.stat().st_mode
    private.chmod(0o640)
    link.symlink_to(private)
    gf.save(fitted("newton_binary"), str(link))
    assert link.is_symlink() and stat.S_IMODE(private.stat().st_mode) == 0o640
    assert isinstance(gf.load(private), gf.HistGradientBoostingClassifier)


@pytest.mark.parametrize("classes", [0, 2, 26])
def test_a_forest_takes_a_third_of_scikit_learns_pickle(classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 5))
    y = X[:, 0] + random.normal(size=len(X))
    name = "RandomForestClassifier" if classes else "RandomForestRegressor"
    y = labels(y, range(classes)) if classes else y
    ours, theirs = (
        getattr(library, name)(100, random_state=0).fit(X, y)
        for library in (gf, ensemble)
    )
    assert 3 * len(saved(ours)) <= len(pickle.dumps(theirs))


@pytest.mark.parametrize("seed", range(4))
def test_arrays_keep_every_bit_across_blocks(seed, monkeypatch):
    monkeypatch.setattr(container, "BLOCK_WORDS", 64)
    random = np.random.default_rng(seed)
    arrays = {"nothing": np.zeros((0, 3)), "one": np.array(-0.0)}
    for dtype in ("f8", "i4", "u2", "u1", "S3", "m8[s]"):
        shape = (random.choice([1, 63, 64, 65, 200]), random.integers(1, 4))
        noise = random.bytes(np.prod(shape) * np.dtype(dtype).itemsize)
        arrays[dtype] = np.frombuffer(noise, dtype).reshape(shape).copy(order="F")
        arrays[dtype][random.random(shape) < seed / 3] = np.zeros((), dtype)
    file = io.BytesIO()
    container.write(file, {}, arrays)
    for name, array in container.read(io.BytesIO(file.getvalue()))[1].items():
        assert (array.dtype, array.shape) == (arrays[name].dtype, arrays[name].shape)
        assert array.tobytes() == arrays[name].tobytes()


def test_a_pickle_is_versioned_and_can_be_mapped(tmp_path):
    model, X = fitted("forest_regressor"), raw_table(50)[0]
    state = model.__getstate__()
    version, *stored = state["_state"]
    with pytest.raises(gf.ModelFileError, match=r"format 2.*Upgrade"):
        type(model)().__setstate__(state | {"_state": (version + 1, *stored)})
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(mapped.predict(X), model.predict(X))


def test_a_loaded_model_predicts_alike_on_every_kernel_set(gpu):
    X, y = numbers(60)
    X[:, 2] = np.arange(len(X)) % 4
    model = gf.RandomForestRegressor(2, max_depth=3, categorical_features=[2])
    expected = model.set_params(device="cpu").fit(X, y).predict(X)
    other = reloaded(model).set_params(device="auto")
    np.testing.assert_array_equal(to_host(other.predict(gpu.upload(X))), expected)
    other.set_params(kernels="array_api")
    np.testing.assert_array_equal(other.predict(X), expected)


SERVE = """
import pickle, sys, threading
sys.modules["cupy"] = sys.modules["cupyx"] = None
import numpy as np, gpuforest
models = gpuforest.load("model"), pickle.loads(open("pickle", "rb").read())
assert threading.active_count() == 1
np.save("answers", [model.predict(np.load("X.npy")) for model in models])
"""


def test_a_model_from_a_gpu_is_served_without_cupy(gpu, tmp_path):
    X, y = numbers(60)
    model = gf.RandomForestRegressor(2, max_depth=3, device="cuda")
    model.fit(gpu.upload(X), gpu.upload(y), gpu.upload(np.abs(y)))
    expected = to_host(model.predict(gpu.upload(X)))
    gf.save(model, tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    np.save(tmp_path / "X", X)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-c", SERVE], cwd=tmp_path, env=environment, check=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "answers.npy"), [expected] * 2)
