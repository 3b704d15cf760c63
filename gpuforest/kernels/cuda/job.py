"""The records that the search kernels are given. See `rewriting`."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.formulas.entries import Entries, bin_at
from gpuforest.formulas.layout import SQUARED
from gpuforest.formulas.primitives import Value


class Variant(NamedTuple):
    """The options that a search kernel is compiled for."""

    criterion: int = 0
    random_cuts: bool = False
    constrained: bool = False
    has_categories: bool = False
    has_sparse: bool = False
    fits_shared: bool = False  # Whether a column's cells do.

    @property
    def blocks_at_once(self) -> int:
        """Three leave a thread 80 registers: too few for constrained logarithms."""
        return 2 if self.constrained and self.criterion != SQUARED else 3


variant: Any = None


class Job(NamedTuple):
    """The fields of `Search` and of `Workspace` by these names."""

    draws: Value
    order_length: Value
    least_count: Value
    clipping_price: Value
    orderings: Value
    smoothing: Value
    bins: Value
    columns: Value
    centres: Value
    orders: Value
    labels: Value
    statistics: Value
    rows: Value
    tags: Value
    units: Value
    nodes: Value
    scores: Value
    sums: Value
    left_sums: Value
    sets: Value
    # Those of `Entries`, since a record cannot hold another.
    first: Value
    starts: Value
    codes: Value
    defaults: Value
    cells: Value


def bin_of(job: Job, row: Value, column: Value) -> Value:
    if variant.has_sparse:
        entries = Entries(job.first, job.starts, job.codes, job.defaults, job.cells)
        return np.int32(bin_at(job.bins, entries, row, column))
    else:
        return np.int32(job.bins[row, column])


class Notes(NamedTuple):
    """The best split that each warp has found, in a run of one node's draws."""

    gains: Value  # (notes,) float64
    splits: Value  # (notes, 3) int32: DRAW, PACKED and FOLLOWING
    sums: Value  # (notes, channels) float64: the left sums
    sets: Value  # (notes, 32) uint8, or empty
    prices: Value  # (notes,) float64: that of the levels being scanned
    carries: Value  # (notes, channels) int64: room for a scan's running sums


DRAW, PACKED, FOLLOWING = range(3)
