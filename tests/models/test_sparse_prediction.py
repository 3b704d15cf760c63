"""Prediction reads a sparse matrix by its entries, and a frame by its used columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import gpuforest as gf
from gpuforest.arrays import to_host
from gpuforest.data.features import Feature
from gpuforest.data.table import FloatTable, SparseTable
from gpuforest.kernels.choice import choose_kernels
from gpuforest.kernels.cpu import CpuKernels
from tests.models.test_compaction import BINNING, USED, full_trees, hard_rows


@pytest.mark.parametrize("place", ["native", "array_api", "cuda"])
def test_entries_get_the_bins_of_the_dense_table(place, request, monkeypatch):
    model, X = full_trees(BINNING, 20, 7, USED).compacted(), hard_rows(300).origin
    X[np.random.default_rng(0).random(X.shape) < 0.7] = 0.0
    X[100:160] = 0.0
    columns = model.binning.n_columns
    expected = model.bins(CpuKernels(1), FloatTable(X))[:, :columns]
    if place == "cuda":
        request.getfixturevalue("gpu")
    choice = ("cuda", "native") if place == "cuda" else ("cpu", place)
    kernels = choose_kernels(*choice, 1, X)
    monkeypatch.setattr(kernels, "block_cells", 200)
    with kernels.activate():
        found = model.bins(kernels, SparseTable(scipy.sparse.csr_array(X), {}))
        assert_array_equal(to_host(found)[:, :columns], expected)


def counts(rows, features, seed):
    random = np.random.default_rng(seed)
    X = random.poisson(0.3, (rows, features)) * random.choice([-1, 1], features)
    return X, X[:, 0] + (X[:, 1] % 2) + 0.1 * X[:, 2:9].sum(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, bool])
def test_every_answer_is_that_of_the_dense_copy(dtype, monkeypatch):
    X, y = counts(400, 30, 0)
    X = X.astype(dtype)
    if dtype == np.int64:
        X[:, 0] += 2**60  # Zero is then far from the column's offset.
    model = gf.RandomForestRegressor(
        6, max_depth=4, categorical_features=[1, 25], store_leaf_targets=True
    )
    model.set_params(random_state=0, device="cpu").fit(X, y)
    new = X.copy()
    new[::3, 0] = 0
    monkeypatch.setattr(CpuKernels, "block_cells", 3000)
    for name in ("predict", "apply", "shap_values"):
        method = getattr(model, name)
        assert_array_equal(method(scipy.sparse.csc_array(new)), method(new))
    sparse = scipy.sparse.csr_matrix(X)
    for answer in (
        lambda X: list(model.staged_predict(X)),
        lambda X: model.predict_quantiles(X, [0.3]),
        lambda X: model.oob_permutation_importance(X, y).importances,
    ):
        assert_array_equal(answer(sparse), answer(X))


def test_duplicate_entries_add_up_and_the_matrix_is_left_alone():
    model = gf.DecisionTreeRegressor(device="cpu").fit([[0, 1], [0, 2]], [10, 20])
    X = scipy.sparse.csr_array(([1.0, 7.0, 1.0, 1.0], [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    assert model.predict(X).tolist() == [20, 10]
    assert X.indices.tolist() == [1, 0, 1, 1]


def test_levels_of_a_warm_start_are_read_from_entries():
    X, y = counts(300, 12, 1)
    model = gf.RandomForestRegressor(2, categorical_features=[1], warm_start=True)
    model.set_params(random_state=0, device="cpu").fit(X, y)
    X[::2, 1] = 9
    model.set_params(n_estimators=4).fit(X, y)
    assert len(model._fitted.model.recoding.columns)
    assert_array_equal(model.predict(scipy.sparse.csr_array(X)), model.predict(X))


def test_unused_columns_of_a_frame_are_not_encoded(monkeypatch):
    X = pd.DataFrame({"a": np.arange(80.0), "b": ["x", "y"] * 40, "c": [1, 2] * 40})
    tree = gf.RandomForestRegressor(1, max_depth=1, bootstrap=False, device="cpu")
    tree = tree.fit(X, X["a"] > 39)[0]
    encoded, encode = [], Feature._encode_rows
    monkeypatch.setattr(Feature, "_coded_reader", None)
    monkeypatch.setattr(
        Feature,
        "_encode_rows",
        lambda self, *rest: encoded.append(self.subject) or encode(self, *rest),
    )
    assert_array_equal(tree.predict(X), X["a"] > 39)
    assert encoded == ["column 'a'"]
