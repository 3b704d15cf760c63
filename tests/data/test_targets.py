"""Targets, labels, weights and groups, against NumPy and scikit-learn."""

import json
from decimal import Decimal

import array_api_strict as strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from gpuforest import data
from gpuforest.arrays import to_host

DEVICE = strict.Device("device1")


def on_device(values):
    return strict.asarray(values, device=DEVICE)


@pytest.mark.parametrize(
    "labels",
    [
        [2, 1, 2],
        [-5, 9, 0],
        [2**62 + 1, 2**62, 0],
        [True, False, True],
        [3.0, -1.0, 1e12],
        ["b", "a", "b"],
    ],
)
@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pd.array,
        pl.Series,
        pa.array,
        lambda labels: np.array(labels, dtype=object),
    ],
)
def test_labels_come_back_as_given(labels, convert):
    classes, codes = data.read_labels(convert(labels), 3, "Model")
    assert repr(classes[0].tolist()) == repr(sorted(set(labels)))
    assert codes.dtype == np.int32 and codes.shape == (3, 1)
    state, arrays = data.classes_to_state(classes)
    assert all(array.dtype != object for array in arrays.values())
    restored = data.classes_from_state(json.loads(json.dumps(state)), arrays)
    assert restored[0].dtype == classes[0].dtype
    assert repr(data.decode_labels(restored, codes, [[0]]).tolist()) == repr(labels)


@pytest.mark.parametrize("dtype", ["i1", "u1", "u8", "f4", "?"])
@pytest.mark.parametrize("convert", [np.asarray, on_device])
def test_labels_keep_dtype_and_device(dtype, convert):
    labels = np.array([[127, 0], [-128, 3], [0, 3]]).astype(dtype)
    y = convert(labels)
    classes, codes = data.read_labels(y, 3, "Model", multi_output=True)
    assert_array_equal(classes[0], np.unique(labels[:, 0]), strict=True)
    decoded = data.decode_labels(classes, codes, y)
    assert decoded.device == codes.device == y.device
    assert_array_equal(to_host(decoded), labels, strict=True)


def test_outputs_of_different_types():
    y = pd.DataFrame({"a": ["x", "y"], "b": [2, 1]})
    classes, codes = data.read_labels(y, 2, "Model", multi_output=True)
    assert data.decode_labels(classes, codes, y).tolist() == [["x", 2], ["y", 1]]


def test_date_labels():
    days = np.array(["2020-01-02", "2020-01-01"], dtype="M8[D]")
    for y in (days, days.tolist()):
        classes, codes = data.read_labels(y, 2, "Model")
        assert_array_equal(data.decode_labels(classes, codes, [[0]]), days)


def test_regression_targets():
    for y in ([1, 2], pd.array([1, 2]), [Decimal(1), 2], on_device([1, 2])):
        targets = data.read_targets(y, 2, "Model")
        assert_array_equal(to_host(targets), np.array([[1.0], [2.0]]), strict=True)
    assert targets.device == DEVICE
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert data.read_targets(pl.DataFrame([1, 2]), 2, "Model").shape == (2, 1)
    both = data.read_targets([[1, 2], [3, 4]], 2, "Model", multi_output=True)
    assert both.tolist() == [[1, 2], [3, 4]]
    for y in (["a", "b"], np.array([1, 2], dtype="m8[s]")):
        with pytest.raises(ValueError, match="y must hold numbers"):
            data.read_targets(y, 2, "Model")


@pytest.mark.parametrize("reader", [data.read_targets, data.read_labels])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1, np.nan], "y contains NaN"),
        (on_device([1, np.nan]), "y contains NaN"),
        (pd.array([1, None]), "y contains NaN"),
        (pl.Series(["a", None]), "y contains NaN"),
        ([1, pd.NA], "y contains NaN"),
        (np.ma.array([1, 2], mask=[0, 1]), "y contains NaN"),
        ([1, np.inf], "y contains infinity"),
        ([1j, 2], "Complex data not supported"),
        ([1, 2, 3], "inconsistent numbers of samples"),
        (np.ones((2, 2)), "y should be a 1d array"),
        (np.ones((2, 1, 1)), "one entry per row"),
    ],
)
def test_bad_y(reader, y, message):
    with pytest.raises(ValueError, match=message):
        reader(y, 2, "Model")


def test_bad_labels():
    for y, message in (
        ([0.5, 1], "continuous"),
        ([2**60, 0.5], "continuous"),
        (["a", 1], "mixes number and text"),
        (np.arange(10_001), "10,001 classes"),
    ):
        with pytest.raises(ValueError, match=message):
            data.read_labels(y, len(y), "Model")
    for state, stored in (([None], None), ([None], [2, 1]), ([[]], None), ({}, [1])):
        with pytest.raises(ValueError, match="classes"):
            data.classes_from_state(state, {"classes_0": stored})


def test_sample_weight():
    assert data.read_weights(None, 2) is None
    assert data.read_weights(3, 2).tolist() == [3.0, 3.0]
    assert data.read_weights(pd.Series([True, False]), 2).tolist() == [1.0, 0.0]
    assert data.read_weights(on_device([1, 2]), 2).device == DEVICE
    for bad in ([1, np.nan], [1, np.inf], [1, -1], [0, 0], 0, [1], [[1], [1]], "ab"):
        with pytest.raises(ValueError, match="sample_weight"):
            data.read_weights(bad, 2)


@pytest.mark.parametrize("convert", [np.asarray, on_device])
def test_class_weight(convert):
    y = np.random.default_rng(0).integers(1, 4, size=(50, 2))
    classes, codes = data.read_labels(convert(y), 50, "Model", multi_output=True)
    for choice in ("balanced", [{1: 2.0}, {1: 1, 2: 0, 3: 5, 4: 9}]):
        got = data.expand_class_weight(choice, classes, codes)
        assert got.device == codes.device
        assert_allclose(to_host(got), compute_sample_weight(choice, y), rtol=1e-15)
    zeros = dict.fromkeys([1, 2, 3], 0)
    for bad in ("even", {1: 2}, [{}, {9: 1}], [{}, {1: -1}], [{}, zeros]):
        with pytest.raises(ValueError, match="class_weight"):
            data.expand_class_weight(bad, classes, codes)


def test_balanced_weights_do_not_depend_on_order_or_device():
    random = np.random.default_rng(0)
    y, weights = random.integers(3, size=500), random.lognormal(0, 5, size=500)
    expected = compute_class_weight(
        "balanced", classes=np.arange(3), y=y, sample_weight=weights
    )[y]
    classes, codes = data.read_labels(y, 500, "Model")
    got = data.expand_class_weight("balanced", classes, codes, weights)
    assert_allclose(got, expected, rtol=1e-12)
    flipped = on_device(codes[::-1])
    other = data.expand_class_weight("balanced", classes, flipped, weights[::-1])
    assert_array_equal(to_host(other)[::-1], got)


def test_groups():
    for groups in (
        ["b", "a", "b"],
        pl.Series([2.5, 1.5, 2.5]),
        pd.Categorical(["b", "a", "b"], ["z", "b", "a"]),
        on_device([10**12, 3, 10**12]),
    ):
        codes, count = data.read_groups(groups, 3)
        assert (to_host(codes).tolist(), count) == ([1, 0, 1], 2)
    for convert in (list, pd.Series):
        codes, count = data.read_groups(convert([(1, "a"), (1, "b"), (1, "a")]), 3)
        assert (codes.tolist(), count) == ([0, 1, 0], 2)
    with pytest.raises(ValueError, match="groups contains NaN"):
        data.read_groups(["a", None], 2)
