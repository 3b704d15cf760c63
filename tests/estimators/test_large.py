"""Sizes at which 32 bits give out."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuforest.data.binning import Binned
from gpuforest.data.edges import Binning
from gpuforest.estimators import trees
from tests.estimators.common import make


def test_more_rows_than_float32_can_count():
    X = np.zeros((2**24 + 1000, 1), np.float32)
    X[-500:] = 1
    y = X[:, 0] + np.float32(1e6)
    y[::2] += 0.5
    model = make("RandomForestRegressor", 1, max_depth=1, bootstrap=False).fit(X, y)
    assert model[0].tree_.n_node_samples.tolist() == [len(X), 2**24 + 500, 500]
    assert_array_equal(model.predict([[0], [1]]), [1e6 + 0.25, 1e6 + 1.25])


def test_a_signal_in_the_last_of_more_than_two_to_the_31_cells(monkeypatch):
    """The bins are made here, since pages that nobody writes take no memory.

    Only the last rows have any weight, and only the last column varies.
    """
    rows, columns = 2**16 + 2**10, 2**15
    y = np.arange(rows) >= rows - 20
    weights = np.arange(rows) >= rows - 50
    starts, edges = np.arange(columns + 1), np.full(columns, 0.5)
    sources = np.arange(columns, dtype=np.int32)
    binning = Binning(columns, sources, np.zeros(columns, bool), starts, edges)
    bins, by_column = (
        np.zeros(s, np.uint8) for s in ((rows, columns), (columns, rows))
    )
    bins[-50:, -1] = by_column[-1, -50:] = 1 + y[-50:]
    centres = np.tile(np.arange(256.0) - 1, (columns, 1))
    data = Binned(binning, bins, by_column, centres)
    monkeypatch.setattr(trees, "bin_finely", lambda *arguments: data)

    X = np.broadcast_to(np.float32(0), (rows, columns))
    new_X = np.zeros((2, columns))
    new_X[1, -1] = 1
    for name in ("DecisionTreeClassifier", "DecisionTreeRegressor"):
        model = make(name).fit(X, y, weights)
        assert model.tree_.n_node_samples.tolist() == [50, 30, 20]
        assert_array_equal(model.tree_.impurity[1:], 0)
        assert_array_equal(model.predict(new_X), [0, 1])
