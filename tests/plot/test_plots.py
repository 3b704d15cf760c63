"""Each picture is rendered, and its marks are read back and compared with the model."""

import functools
import io
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.metrics import confusion_matrix, mean_squared_error

import gpuforest as gf
from gpuforest import plot
from tests.io.models import NAMES, fitted, labels, raw_table

X, Y = raw_table(80, seed=1)
THREE = labels(Y, ["low", "mid", "high"])


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def shown(ax):
    """Render the figure, and give the lines of text that are in it as text."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    texts = ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")
    return [text.text for text in texts]


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_a_tree_shows_each_node_once_and_none_overlaps():
    model = fitted("tree_regressor")
    ax = plot.tree(model, max_depth=None)
    texts, view = "\n".join(shown(ax)), model.tree_
    for node in range(view.node_count):
        top = X.columns[view.feature[node]]
        if view.feature[node] < 0:
            top = f"{view.value[node, 0, 0]:.4g}"
        assert f"{top}\n{view.n_node_samples[node]} rows" in texts
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 2 * view.node_count - 1
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_branch_lists_its_levels():
    towns = pd.DataFrame({"town": [*"aabcdefghi", None]})
    model = gf.DecisionTreeRegressor().fit(towns, [1] * 5 + [0] * 5 + [1])
    texts = sorted(plot.tree(model).texts, key=lambda text: text.get_position())
    sides = {texts[0].get_text(): texts[1], texts[3].get_text(): texts[4]}
    assert {branch: leaf.get_text() for branch, leaf in sides.items()} == {
        "'a'\n'b'\nand 2 more\nor missing": "1\n6 rows",
        "other levels": "0\n5 rows",
    }


@pytest.mark.parametrize("name", NAMES)
def test_every_family_has_a_tree_and_importances(name):
    model, (left, right) = fitted(name), plt.subplots(1, 2)[1]
    assert len(plot.tree(model, max_depth=1, ax=left).texts) == 5
    assert plot.importances(model, top=2, ax=right) is right
    best = np.argsort(-model.feature_importances_, kind="stable")[:2]
    assert rows(right) == list(X.columns[best])
    assert widths(right) == list(model.feature_importances_[best])
    assert len(plt.get_fignums()) == 1


def test_error_curves():
    forest, booster = fitted("forest_regressor"), fitted("newton_regressor")
    ax = plot.error_curve(forest)
    plot.error_curve(forest, X, pl.Series(Y), label="test", ax=ax)
    np.testing.assert_array_equal(
        ax.lines[0].get_data(), [range(1, 31), forest.oob_curve_]
    )
    errors = [mean_squared_error(Y, stage) for stage in forest.staged_predict(X)]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), errors)
    assert {"out of bag", "test", "Mean squared error"} <= set(shown(ax))
    training, validation = (
        line.get_ydata() for line in plot.error_curve(booster).lines
    )
    np.testing.assert_array_equal(training, -booster.train_score_[1:])
    np.testing.assert_array_equal(validation, -booster.validation_score_[1:])
    friedman = fitted("friedman_regressor")
    curves = [line.get_ydata() for line in plot.error_curve(friedman).lines]
    np.testing.assert_array_equal(curves, [friedman.train_score_, friedman.oob_scores_])
    voter = fitted("adaboost_classifier")
    (line,) = plot.error_curve(voter, X, list(THREE)).lines
    np.testing.assert_allclose(1 - line.get_ydata(), list(voter.staged_score(X, THREE)))


@pytest.mark.parametrize(
    ("model", "metric", "title"),
    [
        (gf.HistGradientBoostingClassifier(max_iter=3), metrics.log_loss, "Log loss"),
        (
            gf.GradientBoostingRegressor(n_estimators=3, loss="quantile", alpha=0.8),
            functools.partial(metrics.mean_pinball_loss, alpha=0.8),
            "Loss (quantile)",
        ),
        (
            gf.HistGradientBoostingRegressor(max_iter=3),
            mean_squared_error,
            "Mean squared error",
        ),
        (
            gf.RandomForestRegressor(3, criterion="poisson", max_depth=2),
            metrics.mean_poisson_deviance,
            "Mean Poisson deviance",
        ),
    ],
)
def test_an_error_curve_shows_the_models_own_loss(model, metric, title):
    is_classes = hasattr(model, "predict_proba")
    y = THREE if is_classes else np.abs(Y) + 1
    model.set_params(device="cpu").fit(X, y)
    stages = model.staged_predict_proba(X) if is_classes else model.staged_predict(X)
    ax = plot.error_curve(model, X, y)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [metric(y, p) for p in stages])
    assert ax.get_ylabel() == title
    (line,) = plot.error_curve(model, X, y, measure="error").lines
    error = metrics.zero_one_loss if is_classes else mean_squared_error
    assert line.get_ydata()[-1] == pytest.approx(error(y, model.predict(X)))


def test_recorded_curves_go_on_past_the_best_round():
    model = gf.HistGradientBoostingRegressor(early_stopping=True, learning_rate=1.0)
    model.set_params(device="cpu", random_state=0).fit(X, Y)
    rounds, losses = plot.error_curve(model).lines[1].get_data()
    assert rounds[0] == 1 and rounds[np.argmin(losses)] == model.n_iter_ < rounds[-1]


def test_permutation_importances():
    model = fitted("forest_regressor")
    ours = model.oob_permutation_importance(*raw_table())
    theirs = permutation_importance(model, X, Y, n_repeats=2, random_state=0)
    for result, names in [(ours, None), (theirs, X.columns)]:
        ax = plot.importances(result, names=names)
        order = np.argsort(-result.importances_mean, kind="stable")
        assert rows(ax) == list(X.columns[order])
        assert widths(ax) == list(result.importances_mean[order])
        whiskers = np.ptp(ax.collections[0].get_segments(), axis=1)[:, 0]
        np.testing.assert_allclose(
            whiskers, 2 * result.importances_std[order], atol=1e-12
        )


def test_predicted_against_observed():
    model, both = fitted("extra_regressor"), np.column_stack([Y, Y**2])
    ax = plot.predictions(model, X, both, output=1)
    pairs = np.column_stack([Y**2, model.predict(X)[:, 1]])
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), pairs)
    model, truth = fitted("newton_classifier"), np.where(Y > 4, "new", THREE)
    ax = plot.predictions(model, X, pd.Series(truth, dtype="category"))
    counts = confusion_matrix(truth, model.predict(X), labels=[*model.classes_, "new"])
    assert [int(text.get_text()) for text in ax.texts] == list(counts[:, :3].ravel())
    assert rows(ax) == ["high", "low", "mid", "(other)"]


@pytest.mark.parametrize(
    ("name", "options", "choose"),
    [
        ("forest_regressor", {}, lambda values: values),
        ("extra_regressor", {"output": 1}, lambda values: values[..., 1]),
        ("extra_classifier", {}, lambda values: values[..., 1]),
        ("newton_binary", {"label": False}, lambda values: -values),
        ("newton_classifier", {"label": "mid"}, lambda values: values[..., 2]),
        ("tree_classifier", {"output": 1, "label": 6}, lambda values: values[..., 3]),
    ],
)
def test_shap_marks_and_bars(name, options, choose):
    model = fitted(name)
    values = choose(model.shap_values(X))
    ax = plot.shap_values(model, X, top=3, **options)
    assert rows(ax) == list(X.columns[np.argsort(-np.abs(values).mean(axis=0))[:3]])
    for row, (marks, column) in enumerate(zip(ax.collections, rows(ax), strict=True)):
        across, down = marks.get_offsets().T
        np.testing.assert_array_equal(across, values[:, X.columns.get_loc(column)])
        assert np.abs(down - row).max() < 0.5
        is_dark = X[column].isna() | (column in ("town", "floor"))
        np.testing.assert_array_equal(np.ma.getmaskarray(marks.get_array()), is_dark)
    ax = plot.shap_values(model, X[:1], top=3, **options)
    assert (
        sum(widths(ax)) == pytest.approx(values[0].sum()) and rows(ax)[-1] == "3 more"
    )


def test_intervals():
    model = fitted("forest_regressor")
    ax = plot.intervals(model, X, Y, coverage=0.8)
    lower, upper = model.predict_interval(X, 0.8).T
    order, band = np.argsort(model.predict(X), kind="stable"), ax.patches[0].get_data()
    np.testing.assert_array_equal(
        [band.baseline, band.values], [lower[order], upper[order]]
    )
    is_held = (lower <= Y) & (upper >= Y)
    assert sorted(ax.collections[1].get_offsets()[:, 1]) == sorted(Y[~is_held])
    assert {"80% interval", f"observed inside ({is_held.mean():.1%})"} <= set(shown(ax))
    assert not plot.intervals(model, X[:1]).collections


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("_$a^$", "_$a^$"),
        (r"$\x$ \$", r"$\x$ \$"),
        ("<b>&\n\0", r"<b>&\n\x00"),
    ],
)
def test_users_text_stays_text(text, seen):
    table = pd.DataFrame({text: [text, "plain"] * 10})
    truth = [text, "!"] * 10
    model = gf.GradientBoostingClassifier(n_estimators=2).fit(table, truth)
    quoted = repr(text)
    for draw, expected in [
        (lambda: plot.tree(model), [seen, f"Tree 0 of 2, for class {quoted}"]),
        (lambda: plot.importances(model), [seen]),
        (lambda: plot.predictions(model, table, truth), [seen, seen]),
        (
            lambda: plot.shap_values(model, table),
            [seen, f"SHAP value for class {quoted}"],
        ),
        (lambda: plot.shap_values(model, table[:1]), [f"{seen} = {quoted}"]),
        (
            lambda: plot.error_curve(model, ax=plot.error_curve(model, label=text)),
            [seen],
        ),
    ]:
        texts = shown(draw())
        assert all(texts.count(line) >= expected.count(line) for line in expected)


def test_arrays_on_a_gpu_give_the_same_marks(gpu):
    numbers = np.random.default_rng(0).normal(size=(30, 2))
    model = gf.RandomForestRegressor(2, max_depth=2, device="cpu")
    model.fit(numbers, numbers[:, 0]).set_params(device="auto")
    marks = [
        plot.predictions(model, move(numbers), move(numbers[:, 0].copy())).collections[
            0
        ]
        for move in (np.asarray, gpu.upload)
    ]
    np.testing.assert_array_equal(marks[0].get_offsets(), marks[1].get_offsets())


def test_a_wrong_call_is_explained_and_opens_no_figure():
    forest, call = fitted("forest_regressor"), functools.partial
    deep = gf.DecisionTreeRegressor().fit(*raw_table())
    for draw, message in [
        (call(plot.tree, deep, max_depth=None), "Lower max_depth"),
        (call(plot.tree, deep, max_depth=-1), "max_depth must be"),
        (call(plot.tree, gf.DecisionTreeRegressor()), "not fitted"),
        (call(plot.error_curve, deep), "needs an ensemble"),
        (call(plot.error_curve, forest, X), "both X and y"),
        (call(plot.error_curve, forest, X, Y, measure="mae"), "measure must be"),
        (call(plot.error_curve, forest, X, Y, offset=0), "takes no 'offset'"),
        (call(plot.error_curve, fitted("newton_binary")), "kept no error curve"),
        (call(plot.importances, [0.5, 0.5]), "Expected a gpuforest estimator"),
        (call(plot.importances, forest, names=["a"]), "1 names for 6"),
        (call(plot.importances, forest, top=0), "top must be"),
        (call(plot.predictions, forest, X, Y[1:]), "inconsistent numbers"),
        (call(plot.predictions, fitted("extra_regressor"), X, Y), "output must choose"),
        (
            call(plot.shap_values, fitted("newton_classifier"), X),
            "'high', 'low', 'mid'",
        ),
        (call(plot.shap_values, forest, X, label=1), "a regressor has none"),
        (call(plot.intervals, deep, X), "need a forest regressor"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            draw()
    assert not plt.get_fignums()
