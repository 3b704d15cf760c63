"""Messy frames and categorical features, through the estimators."""

import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import gpuforest
from tests.estimators.common import every, make, make_exact, output


def messy(name, rows=300):
    """Give a frame with gaps in every kind of column, and a target that uses all."""
    random = np.random.default_rng(0)
    codes = random.integers(4, size=(6, rows))
    X = pd.DataFrame(
        {
            "text": np.array(["north", "east", "south", "west"])[codes[0]],
            "category": pd.Categorical(np.array(list("dcba"))[codes[1]]),
            "count": pd.array(codes[2], "Int64"),
            "flag": pd.array(codes[3] > 1, "boolean"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(codes[4], "D"),
            "size": codes[5] * 1.0,
        }
    ).mask(random.random((rows, 6)) < 0.1)
    y = (codes % 3).sum(axis=0) + random.random(rows)
    return X, y > np.median(y) if name.endswith("Classifier") else y


@every()
def test_every_library_gives_the_same_model(name):
    X, y = messy(name)
    before = X.copy()
    model = make(name).fit(X, y)
    expected = output(model, X)
    assert list(model.feature_names_in_) == list(X)
    assert list(model.is_categorical_) == [True] * 2 + [False] * 4
    for other in (pl.from_pandas(X), pa.Table.from_pandas(X), X.astype(object)):
        assert_array_equal(output(model, other), expected)
        assert_array_equal(output(make(name).fit(other, y), X), expected)
    pd.testing.assert_frame_equal(X, before)


@every()
def test_one_row_predicts_as_it_does_in_a_batch(name):
    X, y = messy(name)
    model = make(name).fit(X, y)
    expected = output(model, X)
    for index in range(15):
        row = X.iloc[[index]]
        row = row.assign(category=row["category"].cat.remove_unused_categories())
        record = json.loads(row.drop(columns="day").to_json(orient="records"))[0]
        size, day = record.pop("size"), row["day"].item()
        record["day"] = None if pd.isna(day) else day.to_pydatetime()
        record["size"] = None if size is None else int(size)
        for single in (row, pd.DataFrame([record]), pl.DataFrame([record])):
            assert_array_equal(output(model, single)[0], expected[index])


@every()
@pytest.mark.parametrize("column", ["text", "category", "count", "flag", "day", "size"])
def test_every_kind_of_gap_is_missing_and_can_be_learned(name, column):
    X = messy(name)[0][[column]]
    y = X[column].isna().astype(int)
    model = make_exact(name).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)
    for gap, rows in itertools.product((None, np.nan, pd.NA, pd.NaT), (1, 40)):
        gaps = pd.DataFrame({column: [gap] * rows})
        assert_allclose(model.predict(gaps), 1, atol=0.01)


@every()
def test_an_unseen_level_is_missing_whatever_its_name(name):
    X, y = messy(name)
    for training in (X, X.fillna({"text": "north"})):
        model = make(name).fit(training, y)
        expected = output(model, X.assign(text=None))
        for level in ("", "aaa", "zzz", "nan", "northern"):
            assert_array_equal(output(model, X.assign(text=level)), expected)


@every()
def test_swapped_columns_are_named(name):
    X, y = messy(name)
    swapped = X[["text", "category", "size", "flag", "day", "count"]]
    with pytest.raises(ValueError, match="column 2 is 'size' and was 'count'"):
        make(name).fit(X, y).predict(swapped)


@every()
def test_a_set_of_levels_takes_one_split(name):
    codes = np.arange(1200) % 12
    X, y = pd.DataFrame({"code": pd.Categorical(codes)}), np.isin(codes, [1, 4, 5, 10])
    model = make_exact(name)
    if name.startswith("Bagging"):
        model.set_params(estimator=make("DecisionTree" + name[7:], max_depth=1))
    elif not name.startswith(("Ada", "Extra")):
        model.set_params(max_depth=1)
    assert_allclose(model.fit(X, y.astype(int)).predict(X), y, atol=0.01)


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("seed", range(5))
def test_a_categorical_split_is_the_best_of_all_subsets(task, seed):
    random = np.random.default_rng(seed)
    codes, weights = random.integers(7, size=200), random.uniform(0.5, 2, 200)
    y = random.random(7)[codes] + random.normal(size=200)
    y = 1 * (y > 0.5) if task == "Classifier" else y

    def spread(is_left):
        return sum(
            weights[side] @ (y[side] - np.average(y[side], weights=weights[side])) ** 2
            for side in (is_left, ~is_left)
        )

    subsets = (s for size in (1, 2, 3) for s in itertools.combinations(range(7), size))
    best = min(spread(np.isin(codes, subset)) for subset in subsets)
    tree = make(f"DecisionTree{task}", max_depth=1, categorical_features=[0])
    left = tree.fit(codes[:, None], y, weights).tree_.left_levels(0)
    assert spread(np.isin(codes, left)) == pytest.approx(best)
    assert_array_equal(tree.apply(codes[:, None]) == 1, np.isin(codes, left))


@every("Classifier")
def test_sets_of_levels_part_many_classes(name):
    codes = np.arange(1600) % 40
    X, y = pd.DataFrame({"code": [f"{code:02}" for code in codes]}), codes * 7 % 4
    model = make_exact(name, trees=20)
    if name.startswith(("Decision", "Random", "Gradient", "Hist")):
        model.set_params(max_depth=3)
    if name.startswith("Ada"):
        model.set_params(estimator=make("DecisionTreeClassifier", max_depth=2))
    assert model.fit(X, y).score(X, y) == 1.0


def postcodes(signal, rows=24_000):
    random = np.random.default_rng(0)
    codes = random.integers(3000, size=rows)
    X = pd.DataFrame({"postcode": [f"P{code}" for code in codes]})
    X["area"] = random.normal(size=len(X))
    y = (
        signal * random.normal(size=3000)[codes]
        + X["area"]
        + random.normal(size=len(X))
    )
    return X[6000:], y[6000:], X[:6000], y[:6000]


@every()
def test_thousands_of_useless_levels_do_little_more_harm_than_noise(name):
    X, y, new_X, new_y = postcodes(signal=0)
    if name.endswith("Classifier"):
        y, new_y = y > 0, new_y > 0
    model = make(name)
    with_codes = model.fit(X, y).score(new_X, new_y)
    X, new_X = (part.assign(postcode=np.sin(part.index)) for part in (X, new_X))
    assert with_codes > model.fit(X, y).score(new_X, new_y) - 0.15


@pytest.mark.parametrize("signal", [0, 1])
def test_thousands_of_levels_do_not_leak_into_out_of_bag_scores(signal):
    X, y, new_X, new_y = postcodes(signal)
    model = make("RandomForestRegressor", trees=30, oob_score=True, min_samples_leaf=3)
    held_out = model.fit(X, y).score(new_X, new_y)
    assert held_out - 0.06 < model.oob_score_ < held_out + 0.02
    assert signal == 0 or held_out > r2_score(new_y, new_X["area"]) + 0.05


def test_boosting_learns_from_thousands_of_levels():
    X, y, new_X, new_y = postcodes(signal=1, rows=60_000)
    model = gpuforest.HistGradientBoostingRegressor(random_state=0, device="cpu")
    assert model.fit(X, y).score(new_X, new_y) > r2_score(new_y, new_X["area"]) + 0.05


@pytest.mark.parametrize("spoil", ["objects", "text"])
def test_measurements_that_text_has_spoilt_are_refused(spoil):
    y = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"income": y}).astype(object if spoil == "objects" else str)
    X.loc[150, "income"] = "?"
    with pytest.raises(ValueError, match=r"column 'income'.*such as '\?'"):
        make("DecisionTreeRegressor").fit(X, y)
    model = make("DecisionTreeRegressor", categorical_features=["income"])
    assert model.fit(X, y).is_categorical_.all()


@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4")], ids=str)
def test_fractional_levels_match_in_either_precision(dtypes, rows):
    y = np.arange(500) % 19
    X = np.round(y[:, None] / 10, 1)
    model = make("DecisionTreeRegressor", categorical_features=[0])
    model.fit(X.astype(dtypes[0]), y)
    assert_array_equal(model.predict(X[:rows].astype(dtypes[1])), y[:rows])


def test_arrow_chunks_may_each_have_a_dictionary():
    parts = [[f"{part}-{level}" for level in range(100)] + [None] for part in "abc"]
    small = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array(part).dictionary_encode("encode").cast(small) for part in parts]
    X, y = pa.table({"c": pa.chunked_array(chunks)}), np.arange(303.0)
    plain = pd.DataFrame({"c": np.concatenate(parts)})
    model = make("DecisionTreeRegressor")
    assert_array_equal(model.fit(X, y).predict(X), model.fit(plain, y).predict(plain))


def test_a_large_table_tells_more_levels_apart():
    codes = np.arange(120_000) % 6000
    X, y = pd.DataFrame({"c": pd.Categorical(codes)}), codes % 7
    assert make("DecisionTreeRegressor").fit(X, y).score(X, y) == 1.0
