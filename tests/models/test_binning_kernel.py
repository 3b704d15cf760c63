"""The CPU's search for bins, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.models.test_compaction import CPU, binning_of

LARGEST = np.finfo(float).max
POOLS = [
    np.random.default_rng(0).normal(size=3000),
    1.7e9 + np.arange(3000.0),  # Runs of these round to one float32.
    np.array([-np.inf, -LARGEST, -1e39, -1e-320, 0.0, 1e-46, 1e-40, 1e39, LARGEST]),
]


@pytest.mark.parametrize("order", ["C", "F", "strided"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 17, 2000])
def test_values_at_and_beside_the_edges(rows, dtype, order):
    random, columns, X = np.random.default_rng(rows), [], np.empty((rows, len(POOLS)))
    for feature, pool in enumerate(map(np.sort, POOLS)):
        for count in (0, 1, 7, 8, 31, 32, 33, 40, 248, 254, 254):
            edges = random.choice(pool, min(count, len(pool)), replace=False)
            columns.append((feature, np.sort(edges)))
        for run in (pool[:508], pool[:2540], pool):
            columns += [(feature, run[at : at + 254]) for at in range(0, len(run), 254)]
        with np.errstate(over="ignore"):
            near = [np.nextafter(pool, side) for side in (-np.inf, np.inf)]
        special = np.repeat([np.nan, np.inf, -np.inf, -0.0], len(pool) // 9)
        X[:, feature] = random.choice(np.concatenate([pool, *near, special]), rows)
    with np.errstate(over="ignore"):
        X = X.astype(dtype, order="F" if order == "F" else "C")
    X = np.repeat(X, 2, axis=1)[:, ::2] if order == "strided" else X
    binning = binning_of(columns, len(POOLS))
    bins = np.empty((rows, binning.row_bytes), np.uint8)
    CPU.assign_bins(X, binning.sources, binning.starts, binning.edges, bins)
    for column, (feature, edges) in enumerate(columns):
        values = X[:, feature].astype(float)
        expected = np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))
        assert_array_equal(bins[:, column], expected)
