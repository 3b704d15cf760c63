"""Several quantiles, targets and labels, against separate models and brute force."""

import pickle
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import treelite
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import d2_pinball_score, log_loss, r2_score
from sklearn.model_selection import cross_val_predict, cross_val_score

import gpuforest as gf
from gpuforest import HistGradientBoostingClassifier as Classifier
from gpuforest import HistGradientBoostingRegressor as Regressor
from gpuforest.arrays import to_host
from gpuforest.boosting.leaf_quantiles import leaf_quantiles
from gpuforest.kernels.choice import choose_kernels
from tests.engine.equality import assert_same_model, assert_same_trees
from tests.estimators.test_custom_loss import Softmax

SMALL = {"max_iter": 5, "max_leaf_nodes": 6, "random_state": 0, "device": "cpu"}
RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(400, 4))
TARGETS = X[:, :3] + X[:, 3:] ** 2 * [1, 0, -1] + RANDOM.normal(0, 0.3, (len(X), 3))
LABELS = (TARGETS > [1.0, 0.5, -1.0]).astype(int)
WEIGHTS = RANDOM.uniform(0.5, 2.0, len(X)) * (np.arange(len(X)) % 9 > 0)
SHARES = [0.1, 0.5, 0.55]


class Task(NamedTuple):
    kind: type
    y: np.ndarray
    options: dict

    def make(self, **more):
        return self.kind(**SMALL | self.options | more)


SEPARATE = {"vector_leaves": False}
TASKS = {
    "quantiles": Task(
        Regressor, TARGETS[:, 0], {"loss": "quantile", "quantile": SHARES}
    ),
    "targets": Task(Regressor, TARGETS, {}),
    "counts": Task(Regressor, np.exp(TARGETS / 3).round(), {"loss": "poisson"}),
    "labels": Task(Classifier, LABELS, {}),
    "classes": Task(Classifier, TARGETS.argmax(axis=1), {"vector_leaves": True}),
    "separate targets": Task(Regressor, TARGETS, SEPARATE),
    "separate medians": Task(Regressor, TARGETS, {"loss": "absolute_error"}),
    "separate lasso": Task(Regressor, TARGETS, {"l1_regularization": 2.0}),
    "separate labels": Task(Classifier, LABELS, SEPARATE),
}
VECTORS = ["targets", "counts", "labels", "classes"]


@pytest.fixture
def buckets(monkeypatch):
    """Find leaves' quantiles as in a large table."""
    monkeypatch.setattr("gpuforest.boosting.leaf_quantiles._FEW_ROWS", 0)


def answer(model, rows=X, prefix=""):
    name = "predict_proba" if isinstance(model, Classifier) else "predict"
    return getattr(model, prefix + name)(rows)


def linked(name, raw):
    if name.endswith("labels"):
        return expit(raw)
    links = {"quantiles": np.sort, "counts": np.exp, "classes": lambda a: softmax(a, 1)}
    return links.get(name, np.asarray)(raw)


@pytest.mark.parametrize("kernel_set", ["native", "array_api"])
@pytest.mark.parametrize("spread", ["normal", "tied", "wild", "zeros"])
@pytest.mark.parametrize("rows", [100, 5000])
def test_leaf_quantiles_against_sorting(kernel_set, spread, rows):
    random, shape = np.random.default_rng(1), (2, rows)
    values = random.normal(size=shape)
    values = {
        "normal": values + 3.0,
        "tied": values.round(),
        "wild": values * 10.0 ** random.integers(-200, 100, shape),
        "zeros": values * (values > 1.5),
    }[spread]
    weights = random.integers(0, 4, shape).astype(float)
    leaves = 2 * random.integers(1, 5, shape, np.int32)
    shares = np.tile([0.5, 0.97], 5)
    kernels = choose_kernels("cpu", kernel_set, 1, values)
    found = leaf_quantiles(kernels, values, weights[:, :, None], leaves, shares)
    for node in range(2, 10):
        tree = node % 2
        rows = leaves[tree] + tree == node
        repeated = np.repeat(values[tree, rows], weights[tree, rows].astype(int))
        expected = np.quantile(repeated, shares[node], method="averaged_inverted_cdf")
        assert found[node] == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("weights", [None, WEIGHTS, 1e12 ** (X[:, 0] > 1)])
def test_quantiles_are_the_separate_models_in_order(weights):
    y, options = TARGETS[:, 0], SMALL | {"loss": "quantile", "max_iter": 25}
    model = Regressor(quantile=SHARES, **options).fit(X, y, weights)
    separate = np.column_stack(
        [Regressor(quantile=q, **options).fit(X, y, weights).predict(X) for q in SHARES]
    )
    assert (np.diff(separate) < 0).any()
    assert_allclose(model.predict(X), np.sort(separate), atol=1e-12)
    assert all((np.diff(stage) >= 0).all() for stage in model.staged_predict(X))
    columns = zip(np.sort(separate).T, SHARES, strict=True)
    scores = [d2_pinball_score(y, column, alpha=share) for column, share in columns]
    assert model.score(X, y) == pytest.approx(np.mean(scores))


def test_a_list_of_one_quantile_gives_a_column():
    model = Regressor("quantile", quantile=(0.3,), **SMALL).fit(X, TARGETS[:, 0])
    assert pickle.loads(pickle.dumps(model)).predict(X).shape == (len(X), 1)
    assert model.quantiles_.tolist() == [0.3]


def test_quantiles_may_be_monotonic():
    model = TASKS["quantiles"].make(monotonic_cst=[0, 0, 0, 1], max_iter=20)
    line = np.outer(np.linspace(-3, 3, 50), [0, 0, 0, 1])
    steps = np.diff(model.fit(X, TARGETS[:, 0]).predict(line), axis=0)
    assert steps.min() >= 0.0 and steps.max() > 0.0


@pytest.mark.parametrize("name", [name for name in TASKS if "separate" in name])
def test_a_tree_for_each_output_equals_separate_models(name):
    task = TASKS[name]
    model = task.make().fit(X, task.y, WEIGHTS)
    assert model.n_trees_per_iteration_ == 3
    for own, column in zip(answer(model).T, task.y.T, strict=True):
        expected = answer(task.make().fit(X, column, WEIGHTS))
        assert_allclose(own, expected.reshape(len(X), -1)[:, -1], atol=1e-12)


@pytest.mark.parametrize("heavy", [1.0, 1e13])
@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_leaf_takes_newtons_step_for_each_output(name, heavy):
    task, weights = TASKS[name], WEIGHTS * heavy ** (X[:, 0] > 1)
    model = task.make(l2_regularization=0.7, max_iter=3).fit(X, task.y, weights)
    assert model.n_trees_per_iteration_ == 1
    y = np.eye(3)[task.y] if name == "classes" else task.y
    raw = np.tile(model._fitted.model.baseline, (len(X), 1))
    assert_allclose(linked(name, raw)[0], np.average(y, 0, weights), atol=1e-12)
    stages = answer(model, prefix="staged_")
    for leaves, stage in zip(model._leaves(X).T, stages, strict=True):
        means, same = linked(name, raw), (leaves[:, None] == leaves) * weights
        hessians = {"targets": 1 + 0 * means, "counts": means}
        hessians = hessians.get(name, means * (1 - means))
        steps = same @ (y - means) / (same @ hessians + 0.7)
        raw += 0.1 * (steps if name == "targets" else steps.clip(-4, 4))
        assert len(set(leaves)) > 2
        assert_allclose(stage, linked(name, raw), atol=1e-9)


def test_vector_leaves_fit_every_target_whatever_its_unit():
    units = np.array([1e9, 1.0, 1e-9])
    y = np.column_stack([TARGETS * units, np.full(len(X), 0.1)])
    model = Regressor(**SMALL | {"max_iter": 150, "min_samples_leaf": 5})
    found = model.fit(X[:300], y[:300]).predict(X[300:])
    assert r2_score(y[300:, :3], found[:, :3], multioutput="raw_values").min() > 0.75
    assert_allclose(found[:, 3], 0.1)


def test_many_rare_labels_in_sparse_words():
    random = np.random.default_rng(0)
    words = random.random((1500, 60)) < 0.03
    y = random.random((1500, 40)) < np.where(words[:, :40], 0.8, 0.002)
    rows, options = scipy.sparse.csr_array(words * 1.0), {"max_leaf_nodes": 31}
    model = Classifier(**SMALL | options | {"max_iter": 40}).fit(rows[:1000], y[:1000])
    truth, found = y[1000:].ravel(), model.predict_proba(rows[1000:]).ravel()
    assert log_loss(truth, found) < 0.5 * log_loss(truth, 0 * found + truth.mean())


@pytest.mark.parametrize("name", TASKS)
def test_files_explanations_and_treelite(name, tmp_path, recwarn):
    task = TASKS[name]
    model = task.make().fit(X, task.y)
    expected = answer(model)
    assert expected.shape == (len(X), 3)
    gf.save(model, tmp_path / "model")
    for twin in (gf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_model(twin, model, X)
        assert twin.score(X, task.y) == model.score(X, task.y)
    raw = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(linked(name, raw), expected, atol=1e-12)
    theirs = treelite.gtil.predict(gf.to_treelite(model), X, nthread=1).reshape(-1, 3)
    if name == "quantiles":
        assert "Sort each row" in str(recwarn.pop(UserWarning).message)
        theirs = np.sort(theirs)
    assert_allclose(theirs, expected, atol=1e-6 if name == "classes" else 1e-12)
    assert not recwarn


@pytest.mark.parametrize("name", TASKS)
def test_a_warm_start_equals_one_fit(name):
    task = TASKS[name]
    model = task.make(max_iter=2, warm_start=True, subsample=0.8).fit(X, task.y)
    model.set_params(max_iter=5).fit(X, task.y)
    assert_array_equal(answer(model), answer(task.make(subsample=0.8).fit(X, task.y)))


@pytest.mark.parametrize("name", ["quantiles", "targets", "labels"])
def test_early_stopping_watches_the_mean_loss(name):
    task = TASKS[name]
    model = task.make(max_iter=500, learning_rate=0.5, n_iter_no_change=3)
    held = {"X_val": X[300:], "y_val": task.y[300:], "sample_weight_val": WEIGHTS[300:]}
    model.fit(X[:300], task.y[:300], **held)
    assert 1 < model.n_iter_ < 100
    found = model.shap_values(X[300:]).sum(axis=1) + model.expected_value_
    y = task.y[300:].reshape(100, -1)
    losses = {
        "quantiles": (y - found) * (np.array(SHARES) - (y < found)),
        "targets": 0.5 * (y - found) ** 2,
        "labels": np.logaddexp(0, found) - y * found,
    }[name]
    expected = np.average(losses.mean(axis=1), weights=WEIGHTS[300:])
    assert model.validation_score_[model.n_iter_] == pytest.approx(-expected)
    model = task.make(scoring=None).fit(X[:300], task.y[:300], **held)
    expected = model.score(*held.values())
    assert model.validation_score_[model.n_iter_] == pytest.approx(expected)


# Replayed rounds with a subsample, then best-first ones with rescaled weights.
GROWTHS = [
    ({"max_depth": 2, "max_leaf_nodes": None, "subsample": 0.8}, None),
    ({"max_leaf_nodes": 3}, WEIGHTS * 1e13 ** (X[:, 0] > 1)),
]


def fits(name, growth, move=np.asarray, **place):
    task, (options, weights) = TASKS[name], GROWTHS[growth]
    offset = move(0.1 * TARGETS[::-1].copy())
    model = task.make(max_iter=3, early_stopping=True, **options | place)
    model.fit(move(X), move(task.y), weights, offset=offset)
    return model, model.predict(move(X), offset=offset)


@pytest.mark.parametrize("growth", range(2))
@pytest.mark.parametrize("name", ["quantiles", *VECTORS, "separate labels"])
def test_the_portable_kernels_give_the_same_model(name, growth, buckets):
    (found, first), (expected, second) = (
        fits(name, growth, kernels=kernels) for kernels in ("array_api", "native")
    )
    assert_same_trees(found, expected)
    assert_array_equal(found.validation_score_, expected.validation_score_)
    assert_array_equal(first, second)


@pytest.mark.parametrize(("name", "growth"), [("quantiles", 0), ("labels", 0)])
def test_a_gpu_gives_the_same_model(gpu, name, growth, buckets):
    found, first = fits(name, growth, gpu.upload, device="cuda")
    expected, second = fits(name, growth)
    assert found.device_.startswith("cuda")
    assert_same_trees(found, expected)
    assert_array_equal(found.validation_score_, expected.validation_score_)
    assert_array_equal(to_host(first), second)


def test_a_custom_loss_may_have_vector_leaves():
    task = TASKS["classes"]
    own, named = (
        task.make(loss=loss).fit(X, task.y) for loss in (Softmax(), "log_loss")
    )
    assert_allclose(answer(own), answer(named), atol=1e-9)


def test_a_tree_as_text_shows_whose_values_it_adds():
    vector, separate = (
        gf.export_text(TASKS[name].make().fit(X, LABELS), 1)
        for name in ("labels", "separate labels")
    )
    assert "for " not in vector and re.search(r"adds \S+, \S+, \S+", vector)
    assert "Tree 1 of 15, for output 1" in separate


@pytest.mark.parametrize(("label", "sign"), [(None, 1), (0, -1)])
def test_a_plot_explains_the_chosen_label(label, sign):
    model, ax = TASKS["labels"].make().fit(X, LABELS), Figure().subplots()
    gf.plot.shap_values(model, X[:1], output=2, label=label, ax=ax)
    widths = sorted(bar.get_width() for bar in ax.patches)
    assert_allclose(
        widths, np.sort(sign * model.shap_values(X[:1])[0, :, 2]), atol=1e-12
    )


def test_labels_keep_their_values():
    frame = pd.DataFrame(np.where(LABELS, "yes", "no")).assign(never="no", always="yes")
    model = Classifier(**SMALL | {"max_iter": 40}).fit(X, frame)
    assert model.classes_.tolist() == [0, 1, 2, 3, 4]
    chances = model.predict_proba(X)
    assert_allclose(chances[:, 3:], [[0, 1]] * len(X), atol=1e-9)
    assert_allclose(chances, expit(model.decision_function(X)))
    assert_array_equal(model.predict(X), np.where(chances > 0.5, "yes", "no"))
    assert model.score(X, frame) > 0.6


@pytest.mark.parametrize("labels", [2, 3])
def test_labels_in_scikit_learns_tools(labels):
    model, y = Classifier(**SMALL | {"max_iter": 20}), LABELS[:, :labels]
    assert cross_val_score(model, X, y, scoring="roc_auc", cv=2).min() > 0.85
    chances = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert chances.shape == y.shape


QUANTILE = {"loss": "quantile", "quantile": SHARES}


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        *(
            (Regressor("quantile", quantile=bad), TARGETS[:, 0], "increasing order")
            for bad in (
                [],
                [0.9, 0.1],
                [0.5, 0.5],
                [0.5, 1.0],
                [np.nan],
                ["a"],
                [[0.5]],
            )
        ),
        (Regressor("huber", quantile=SHARES), TARGETS[:, 0], "need loss='quantile'"),
        (Regressor(**QUANTILE), TARGETS, "need one target"),
        (Regressor(vector_leaves=True, **QUANTILE), TARGETS[:, 0], "needs a hessian"),
        (Regressor("huber"), TARGETS, "'huber' fits one target"),
        (Regressor("poisson"), LABELS * [1, 0, 1], "all zeros"),
        (Regressor(monotonic_cst=[1, 0, 0, 0]), TARGETS, "multiple outputs"),
        (Classifier(), LABELS.cumsum(axis=1), "column 1 has 3"),
        (Classifier(), 0 * LABELS, "column 0 has 1"),
        (Classifier(class_weight="balanced"), LABELS, "class_weight needs one column"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_later_input_must_have_the_same_outputs():
    with pytest.raises(ValueError, match="2 outputs in validation, and had 3"):
        Regressor().fit(X, TARGETS, X_val=X, y_val=TARGETS[:, :2])
    for name, change in (("targets", SEPARATE), ("quantiles", {"quantile": [0.5]})):
        model = TASKS[name].make(warm_start=True).fit(X, TASKS[name].y)
        with pytest.raises(ValueError, match="A warm start cannot change"):
            model.set_params(max_iter=6, **change).fit(X, TASKS[name].y)
