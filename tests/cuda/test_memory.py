"""What crosses between host and device, and what happens when memory is short."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.arrays import to_host
from tests.engine.cases import GROWTHS, forest, newton, table
from tests.engine.equality import METHODS, assert_same_trees


@pytest.mark.parametrize("growth", GROWTHS)
def test_device_input_stays_on_the_device(gpu, growth, monkeypatch):
    # The search for fine features reads a sample, which here must fill up as early.
    monkeypatch.setattr("gpuforest.data.detail._SAMPLE_ROWS", (300, 300))
    case = GROWTHS[growth]
    small = {"max_depth": 1, "max_leaf_nodes": None}
    reads = []
    for rows in (300, 300_000 if gpu.is_real else 3000):
        data = case.data(rows=rows, features=2, weighted=False)
        gpu.counters.reset()
        fitted = case.fit(data, gpu.upload, **small)
        assert fitted.device_.startswith("cuda:")
        X = gpu.upload(data.X)
        for method in (name for name in METHODS if hasattr(fitted, name)):
            assert gpu.holds(getattr(fitted, method)(X))
        assert all(map(gpu.holds, fitted.staged_predict(X)))
        reads.append(gpu.counters.read_bytes)
    assert 0 < reads[1] < reads[0] + rows // 2  # Not even a byte for each row.


def test_any_layout_and_dtype_on_the_device(gpu):
    case = GROWTHS["leaves"]
    data = case.data(rows=100)
    data = data._replace(X=np.round(3 * data.X).clip(-100, 100))
    expected = case.fit(data, device="cpu")
    for X in (
        gpu.upload(np.ascontiguousarray(data.X.T)).T,
        gpu.upload(np.repeat(data.X, 2, axis=1))[:, ::2],
        gpu.upload(data.X.astype(np.int8)),
    ):
        fitted = case.make().fit(X, data.y)
        assert_same_trees(fitted, expected)
        assert_array_equal(to_host(fitted.predict(X)), expected.predict(data.X))


def test_the_model_stays_on_the_device_but_not_in_a_pickle(gpu):
    case = GROWTHS["levels"]
    data = case.data()
    fitted, X = case.fit(data, device="cuda"), gpu.upload(data.unseen)
    before = pickle.dumps(fitted)
    first = to_host(fitted.predict(X))
    gpu.counters.reset()
    second = fitted.predict(X)
    assert gpu.counters.uploaded_bytes == gpu.counters.read_bytes == 0
    assert_array_equal(to_host(second), first)
    assert len(pickle.dumps(fitted)) == len(before)


def test_host_input_is_predicted_on_the_host(gpu):
    case = GROWTHS["levels"]
    data = case.data()
    fitted = case.fit(data, device="cuda")
    assert fitted.device_.startswith("cuda:")
    gpu.counters.reset()
    assert type(fitted.predict(data.unseen)) is np.ndarray
    assert gpu.counters.uploaded_bytes == gpu.counters.read_bytes == 0


def check_within(gpu, free, case, data):
    with gpu.only_free(free):
        fitted = case.fit(data, device="cuda")
    assert_same_trees(fitted, case.fit(data, device="cpu"))


def test_batches_of_trees_shrink_to_fit(gpu):
    rows, trees = (100_000, 200) if gpu.is_real else (2000, 64)
    case = forest("Classifier", table(rows, features=1, classes=2), max_depth=1)
    case.parameters["n_estimators"] = trees
    # Less than the trees' lists of rows and their weights would take all at once.
    check_within(gpu, 12 * rows * trees, case, case.data())


def test_histogram_buffers_shrink_to_fit(gpu):
    features, depth = (200, 10) if gpu.is_real else (8, 7)
    shape = table(20_000 if gpu.is_real else 150, features=features)
    case = newton("Regressor", shape, max_iter=2, max_depth=depth, min_samples_leaf=1)
    histogram_bytes = 2 ** (depth - 1) * features * 256 * 3 * 8
    check_within(gpu, histogram_bytes // 2, case, case.data())


def test_host_data_is_binned_in_chunks(gpu):
    shape = table(400_000, features=100) if gpu.is_real else table(1000, features=200)
    case = newton("Regressor", shape, max_iter=1, max_depth=1, max_features=0.1)
    data = case.data()
    if not gpu.is_real:
        data = case.data(rows=40_000, features=24)
    check_within(gpu, data.X.nbytes * 3 // 4, case, data)


@pytest.mark.parametrize(
    ("case", "free"),
    [
        (newton("Regressor", table(100_000, features=16)), 1 << 20),
        (newton("Classifier", table(4000, features=1, classes=200)), 6 << 20),
        (forest("Classifier", table(4000, features=1, classes=1000)), 6 << 20),
    ],
    ids=["bins", "a round", "a tree"],
)
def test_what_cannot_fit_is_refused_with_its_size(gpu, case, free):
    with gpu.only_free(free), pytest.raises(MemoryError, match="cuda:") as caught:
        case.fit(case.data(), device="cuda")
    sizes = re.search(r"needs ([\d,]+) bytes.* ([\d,]+) are free", str(caught.value))
    needed, left = (int(size.replace(",", "")) for size in sizes.groups())
    assert 0 < left < needed
