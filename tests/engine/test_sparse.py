"""Sparse columns give the trees that bytes would, at the cost of their entries."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as sklearn_trees

import gpuforest
from gpuforest.data import binning, sparse
from gpuforest.kernels.cpu import CpuKernels
from tests.engine.cases import C, R, forest, friedman, newton, table, tree
from tests.engine.equality import assert_same_model, assert_same_trees
from tests.engine.tables import Data

CASES = {
    "tree": tree(R, {}, min_samples_leaf=2),
    "tree-entropy": tree(C, {"classes": 3}, criterion="entropy", max_depth=6),
    "tree-absolute": tree(R, {}, criterion="absolute_error", max_depth=2),
    "forest": forest(
        C, {"classes": 5, "weighted": True}, n_estimators=2, oob_score=True
    ),
    "extra": forest(R, {}, "ExtraTrees", n_estimators=2, max_features=0.2, max_depth=5),
    "bagging": forest(C, {"classes": 2}, "Bagging", n_estimators=1, max_features=0.5),
    "friedman": friedman(C, {"classes": 2}, n_estimators=2, subsample=0.7),
    "levels": newton(R, {"weighted": True}, max_iter=2),
    "gaps": newton(R, {"missing": True}, max_iter=2),
    "leaves": newton(C, {"classes": 3}, max_iter=1, max_depth=None, max_leaf_nodes=9),
    "drawn": newton(R, {}, max_iter=2, max_features=0.6, interaction_cst=[range(9)]),
    "few-drawn": newton(R, {}, max_iter=2, max_features=0.1),
    "held-out": newton(R, {}, max_iter=3, max_depth=2, early_stopping=True),
}


def counts(rows, features, classes=0, weighted=False, missing=False):
    """Give flags, signed amounts, a nearly constant column, and two dense ones."""
    random = np.random.default_rng(features)
    shape = (rows + 50, features)
    X = (random.random(shape) < np.geomspace(0.09, 0.01, features)) * 1.0
    X[:, ::3] *= np.round(3 * random.normal(size=shape))[:, ::3]
    X[:, 1::7] *= random.random(shape)[:, 1::7]
    X[:, 2] += 7.0
    X[:, 4:6] = random.normal(size=(rows + 50, 2))
    y = np.tanh(X) @ random.normal(size=features) + 0.1 * random.normal(size=rows + 50)
    if missing:
        is_missing = random.random(shape) < 0.01
        X[is_missing] = np.nan
        y += 3 * is_missing[:, 0]
    y = y[:rows].argsort().argsort() * classes // rows if classes else y[:rows]
    weights = random.integers(0, 4, rows) * 0.3 if weighted else None
    return Data(X[:rows], y, weights, X[rows:])


@pytest.mark.parametrize("name", CASES)
def test_entries_give_the_trees_that_bytes_give(name, monkeypatch):
    case = CASES[name]
    data = counts(3000, 40, **case.table)
    stored, store = [], sparse.store
    monkeypatch.setattr(
        sparse, "store", lambda *given: stored.append(1) or store(*given)
    )
    fits = [case.fit(data, device="cpu", n_jobs=threads) for threads in (1, 3)]
    assert stored
    stored.clear()
    monkeypatch.setattr(CpuKernels, "reads_column_entries", False)
    for fitted in fits:
        assert_same_model(fitted, case.fit(data, device="cpu"), data.unseen)
    assert not stored


@pytest.mark.parametrize("name", CASES)
def test_a_matrix_its_dense_copy_and_the_portable_kernels_agree(name):
    case = CASES[name]
    data = counts(400, 150, **case.table)
    expected = case.fit(data, device="cpu")
    matrix = data._replace(X=scipy.sparse.coo_array(data.X))
    assert_same_model(case.fit(matrix, device="cpu"), expected, data.unseen)
    assert_same_trees(case.fit(matrix, device="cpu", kernels="array_api"), expected)


@pytest.mark.parametrize("name", ["forest", "extra", "gaps", "leaves", "few-drawn"])
def test_the_gpu_agrees(gpu, name, monkeypatch):
    monkeypatch.setattr(binning, "_MANY_SPARSE", 8)
    case = CASES[name]
    data = counts(2500 if name == "few-drawn" else 250, 20, **case.table)
    fitted = case.fit(data, gpu.upload, device="cuda")
    assert_same_model(fitted, case.fit(data, device="cpu"), data.unseen, gpu.upload)


def test_splits_are_scikit_learns():
    X, y, _, _ = counts(600, 200)
    X = scipy.sparse.csr_array(X.round(1).astype(np.float32))
    ours, theirs = (
        module.DecisionTreeRegressor(max_depth=6, min_samples_leaf=3).fit(X, y)
        for module in (gpuforest, sklearn_trees)
    )
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_duplicates_and_stored_zeros_are_read_and_left_alone():
    X, y, _, _ = counts(300, 150)
    cells = scipy.sparse.csr_array(X)
    parts = (
        np.repeat(cells.data / 2, 2),
        np.repeat(cells.indices, 2),
        2 * cells.indptr,
    )
    halves = scipy.sparse.csr_array(parts, X.shape)
    halves.data[:40], before = 0.0, halves.nnz
    case = tree(R, table(0))
    assert_same_trees(case.make().fit(halves, y), case.make().fit(halves.toarray(), y))
    assert halves.nnz == before


@pytest.mark.parametrize("max_bins", [2, 3, 9])
def test_sparse_columns_keep_to_max_bins(max_bins):
    X, y, _, _ = counts(600, 200)
    fitted = tree(R, {}).make(max_bins=max_bins).fit(X, y).tree_
    used = {
        (f, t) for f, t in zip(fitted.feature, fitted.threshold, strict=True) if f >= 0
    }
    assert np.bincount([feature for feature, _ in used]).max() == max_bins - 1


@pytest.mark.parametrize(
    "case", [forest(C, {}, n_estimators=2), newton(C, {})], ids=["forest", "booster"]
)
def test_memory_follows_the_entries(case):
    def peak(rows, features):
        random = np.random.default_rng(0)
        cells = (
            random.integers(rows, size=30_000),
            random.integers(features, size=30_000),
        )
        X = scipy.sparse.csr_array((np.ones(30_000), cells), (rows, features))
        y = np.arange(rows) % 2
        tracemalloc.start()
        try:
            case.make(max_depth=3).fit(X, y)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(200, 500)  # Loads the kernels.
    assert peak(20_000, 100_000) < 20_000 * 100_000 // 50


def test_validation_rows_are_binned_like_the_others():
    X, y, _, _ = counts(600, 150)
    X = scipy.sparse.csr_array(X)
    fitted = newton(R, {}).make(early_stopping=True)
    fitted.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    staged = [
        0.5 * np.mean((y[400:] - own) ** 2) for own in fitted.staged_predict(X[400:])
    ]
    assert_allclose(-fitted.validation_score_[1:][: len(staged)], staged)
    assert_array_equal(fitted.predict(X), fitted.predict(X.toarray()))
