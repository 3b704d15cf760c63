"""Ordered categories, and the levels that a warm start brings."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.tree.recoding import Recoding
from tests.estimators.common import every, make, make_exact, output, size_name

warm = every("Forest", "ExtraTrees", "Bagging", "GradientBoosting")
SIZES = ["XS", "S", "M", "L", "XL"]


def ordered(cells, order):
    return pd.DataFrame({"size": pd.Categorical(cells, order, ordered=True)})


def target(name, values):
    return values > np.median(values) if name.endswith("Classifier") else values


def copies_of(model, folder):
    gpuforest.save(model, folder / "model")
    return gpuforest.load(folder / "model"), pickle.loads(pickle.dumps(model))


def assert_treelite_agrees(model, X):
    matrix = gpuforest.treelite_input(model, X)
    theirs = treelite.gtil.predict(gpuforest.to_treelite(model), matrix, nthread=1)
    assert_allclose(theirs.ravel(), model.predict(X), atol=1e-12)


@every()
@pytest.mark.parametrize("count", [5, 400])
def test_an_ordered_category_is_split_as_its_positions(name, count, tmp_path):
    random = np.random.default_rng(0)
    order = np.array([f"level {number}" for number in random.permutation(count)])
    codes = random.integers(-1, count, 300)
    X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, order, ordered=True)})
    y = target(name, np.sin(3 * codes / count) + random.random(300))
    positions = np.where(codes < 0, np.nan, codes)[:, None]
    numeric = make(name).fit(positions, y)
    expected = output(numeric, np.append(np.arange(count), np.nan)[:, None])
    every_level = pd.DataFrame({"size": [*order, "unseen"]})
    enum = pl.from_pandas(X.astype(object)).cast(pl.Enum(order.tolist()))
    for frame in (X, enum, pa.Table.from_pandas(X)):
        model = make(name).fit(frame, y)
        assert_array_equal(output(model, every_level), expected)
    assert_array_equal(output(model, every_level[2:3]), expected[2:3])
    for copy in copies_of(model, tmp_path):
        assert_array_equal(output(copy, every_level), expected)


def test_arrow_chunks_join_their_orders():
    chunks = [
        pa.DictionaryArray.from_arrays([0, 1, 2], order, ordered=True)
        for order in (["XS", "M", "L"], ["M", "L", "XL"])
    ]
    model = make("DecisionTreeRegressor", max_depth=1)
    model.fit(pa.table({"size": pa.chunked_array(chunks)}), [0, 0, 1, 0, 1, 1])
    assert model.tree_.left_levels(0) == ["XS", "M"]


def test_naming_an_ordered_category_splits_it_by_sets():
    X, y = ordered(SIZES * 20, SIZES), [0, 1, 0, 1, 0] * 20
    model = make("DecisionTreeRegressor", max_depth=1)
    assert model.fit(X, y).score(X, y) < 0.5
    assert model.set_params(categorical_features=["size"]).fit(X, y).score(X, y) == 1


def test_ordered_splits_are_shown_by_level():
    X = ordered([*SIZES, None], SIZES)
    model = make("DecisionTreeRegressor").fit(X, [0, 0, 1, 1, 1, 0])
    assert model.tree_.is_categorical[0]
    assert model.tree_.left_levels(0) == ["XS", "S"]
    text = gpuforest.export_text(model)
    assert "size <= 'S' or missing: 3 rows" in text and "size > 'S': 3 rows" in text
    plot = pytest.importorskip("gpuforest.plot")
    assert "> 'S'" in [label.get_text() for label in plot.tree(model).texts]
    names = plot.shap_values(model, X[3:4]).get_yticklabels()
    pytest.importorskip("matplotlib.pyplot").close("all")
    assert names[0].get_text() == "size = 'L'"


@pytest.mark.parametrize("order", [SIZES, [30, 10, 20, 5, 7]], ids=["text", "numbers"])
def test_treelite_follows_an_order(order):
    X = ordered([*order, None] * 10, order)
    model = make("ExtraTreesRegressor").fit(X, np.arange(60) % 6 * 5 % 7)
    assert_treelite_agrees(model, X)


@every("ForestRegressor", "HistGradientBoostingRegressor")
def test_an_order_is_monotonic_through_a_warm_start(name):
    random, order = np.random.default_rng(0), [f"n{99 - place}" for place in range(30)]
    model = make(name, monotonic_cst={"size": 1}, warm_start=True)
    for trees, known in ((8, order[1::2]), (9, order)):
        codes = random.integers(len(known), size=500)
        X = ordered(np.array(known)[codes], known)
        model.set_params(**{size_name(name): trees})
        model.fit(X, codes + 5 * random.normal(size=500))
        steps = np.diff(model.predict(pd.DataFrame({"size": known})))
        assert steps.min() >= 0 and steps.sum() > 1


def shops(numbers, rows=600):
    """Give a frame of text levels with gaps, and a value for each level."""
    numbers = np.resize(numbers, rows)
    X = pd.DataFrame({"shop": [f"S{number}" for number in numbers]})
    is_gap = np.arange(rows) % 23 == 0
    return X.mask(is_gap[:, None]), np.where(is_gap, 20.0, numbers * 5 % 7)


def grown(model, trees, X, y):
    return model.set_params(**{size_name(type(model).__name__): trees}).fit(X, y)


@warm
@pytest.mark.parametrize("count", [6, 255, 300])
def test_old_trees_keep_their_leaves_when_levels_arrive(name, count, tmp_path):
    every_shop = shops(np.arange(3 * count), 3 * count)[0]
    model, leaves = make(name, warm_start=True), np.empty((3 * count, 0))
    for turn, numbers in enumerate([np.arange(count) * step for step in (1, 2, 3, 3)]):
        X, y = shops(numbers, 12 * count + 100)
        grown(model, 2 * turn + 2, X, target(name, y))
        now = model._leaves(every_shop)
        assert_array_equal(now[:, : leaves.shape[1]], leaves)
        leaves = now
    for copy in copies_of(model, tmp_path):
        assert_array_equal(output(copy, every_shop), output(model, every_shop))
    if name.endswith("Regressor"):
        assert_treelite_agrees(model, every_shop)
        totals = model.shap_values(every_shop[:9]).sum(axis=1) + model.expected_value_
        assert_allclose(totals, model.predict(every_shop[:9]))


@warm
@pytest.mark.parametrize("hold", ["text", "matrix", "ordered", "order lost"])
def test_new_trees_learn_new_levels(name, hold):
    def frame(numbers, has_order=True):
        if hold == "matrix":
            return numbers[:, None]
        if hold == "text" or not has_order:
            return pd.DataFrame({"size": [f"S{number}" for number in numbers]})
        return ordered(
            [f"S{n}" for n in numbers], [f"S{n}" for n in np.unique(numbers)]
        )

    first, later = np.arange(400) % 4 * 2, np.arange(800) % 8
    choice = [0] if hold == "matrix" else "from_dtype"
    model = make_exact(name, trees=1, warm_start=True, categorical_features=choice)
    model.fit(frame(first), first % 3 == 0)
    X, y = frame(later, hold != "order lost"), later % 3 == 0
    assert grown(model, 40, X, y).score(X, y) > 0.99


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize(
    "cells", [["a", "b"], [0.5, 7.0], pd.to_datetime(["2020-01-01", "2021-01-01"])]
)
def test_a_column_that_was_empty_is_learned(gap, cells, tmp_path):
    X = pd.DataFrame({"x": np.arange(200) % 5, "late": gap})
    model = make_exact("HistGradientBoostingRegressor", trees=2, warm_start=True)
    model.fit(X, X["x"])
    X["late"] = list(cells) * 100
    y = X["x"] + np.arange(200) % 2 * 9
    for copy in copies_of(grown(model, 5, X, y), tmp_path):
        assert_allclose(copy.predict(X), y, atol=1e-6)


def test_a_warm_start_adds_no_level_for_a_respelling_or_a_row_of_no_weight():
    model = make("RandomForestRegressor", warm_start=True)
    model.fit([["Oslo"], ["Rome"]], [0, 1]).set_params(n_estimators=6)
    model.fit([["OSLO"], ["rome "], ["Bern"]], [0, 1, 2], [1, 1, 0])
    assert model._fitted.schema.levels == (("Oslo", "Rome"),)


def test_kernel_sets_agree_on_recoded_levels(gpu):
    every_shop, answers = shops(np.arange(12))[0], []
    for place in ({}, {"kernels": "array_api"}, {"device": "cuda"}):
        model = make("HistGradientBoostingRegressor", 2, warm_start=True, **place)
        model.fit(*shops(np.arange(6)))
        answers.append(grown(model, 4, *shops(np.arange(3, 9))).predict(every_shop))
    assert_array_equal(answers[0], answers[1])
    assert_array_equal(answers[0], answers[2])


def test_damaged_tables_of_bins_are_refused():
    model = make("RandomForestRegressor", 1, warm_start=True).fit(*shops([1, 2]))
    fitted = grown(model, 2, *shops([3, 4]))._fitted
    arrays = fitted.model.recoding.to_arrays()
    for name, array in arrays.items():
        for damaged in (None, array[:-1], array + 0.0, np.append(array, array)):
            with pytest.raises(ValueError, match="recoded"):
                Recoding.from_arrays(
                    arrays | {name: damaged},
                    fitted.schema,
                    fitted.model.binning.sources,
                )
