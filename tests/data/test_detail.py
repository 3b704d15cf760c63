"""Which features get more than 255 bins by default."""

import numpy as np
import pytest

from gpuforest.data.binning import bin_table
from gpuforest.data.detail import detailed_columns
from gpuforest.data.table import FloatTable
from gpuforest.kernels.cpu import CpuKernels

CPU = CpuKernels(1)


def chosen(X, y, classes=()):
    """Give the detailed ones of these columns, in a table with five flags as well."""
    X = np.column_stack([*X, *(np.arange(len(y)) % 2 for _ in range(5))])
    table = FloatTable(X.astype(float))
    data = bin_table(CPU, table, np.zeros(X.shape[1], int))
    columns, targets = np.arange(X.shape[1] - 5), y.reshape(len(y), -1)
    return detailed_columns(CPU, data, columns, table, None, targets, classes).tolist()


@pytest.mark.parametrize("rows", [700, 5000, 50_000])
@pytest.mark.parametrize("noise", ["normal", "standard_cauchy", "lognormal"])
def test_smooth_effects_and_noise_need_no_more_bins(rows, noise):
    random = np.random.default_rng(rows)
    X = random.normal(size=(12, rows))
    X[4:8], X[8:] = np.round(200 * X[4:8]), np.exp(X[8:])
    X[::3, ::7] = np.nan
    y = np.sin(2 * X[1]) + X[5] / 200 + np.log(X[10])
    assert chosen(X, y + getattr(random, noise)(size=rows)) == []


def test_a_rare_class_is_no_pattern():
    random = np.random.default_rng(0)
    X = random.integers(3000, size=(20, 20_000))
    assert chosen(X, 1 * (random.random(20_000) < 0.05 * (X[0] < 200)), (2,)) == []


@pytest.mark.parametrize(
    ("count", "rows"), [(400, 1200), (8000, 16_000), (50_000, 10**6)]
)
def test_an_id_is_found(count, rows):
    random = np.random.default_rng(1)
    X = random.integers(count, size=(2, rows))
    y = random.normal(size=count)[X[1]] + random.normal(size=rows)
    assert chosen(X, y) == [1]


def test_an_id_is_found_by_a_class_or_a_later_output():
    random = np.random.default_rng(2)
    X = random.integers(2000, size=(2, 8000))
    labels = 2 * (random.random(2000) < 0.5)[X[0]] + random.integers(2, size=8000)
    assert chosen(X, labels, (4,)) == [0]
    outputs = [np.ones(8000), random.normal(size=8000), 1e-200 * labels]
    assert chosen(X, np.column_stack(outputs)) == [0]


def test_a_few_outstanding_days_are_found():
    random = np.random.default_rng(3)
    days = random.integers(3000, size=100_000)
    assert chosen([days], 9.0 * (days % 600 == 77) + random.normal(size=100_000)) == [0]


def test_coordinates_are_found_together():
    random = np.random.default_rng(4)
    centres = random.random((2, 400))[:, random.integers(400, size=30_000)]
    X = centres + 0.002 * random.normal(size=centres.shape)
    blocks = (X // 0.001).astype(int)
    y = random.normal(size=(1100, 1100))[blocks[0], blocks[1]]
    assert chosen(X, y) == [0, 1]
