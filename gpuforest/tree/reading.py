"""Bin a table for a finished model, reading only the features that the model uses."""

from collections.abc import Iterator

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning, runs_of, starts_of
from gpuforest.data.table import SparseTable, Table
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.primitives import Value
from gpuforest.formulas.routing import find_bin
from gpuforest.kernels.base import Kernels
from gpuforest.tree.recoding import Recoding

_RUN_ROWS = 1 << 16  # Small blocks are joined up to this, to share the trees' set-up.
_SPARSE_ROWS = 1 << 12  # Filling more costs more than the runs' set-up saves.
_ENTRY_CELLS = 8  # A stored entry's working arrays take as much as this many cells.


def _bin_entry(
    entry: Value,
    rows: Value,
    columns: Value,
    values: Value,
    starts: Value,
    edges: Value,
    as_bytes: Value,
    bins: Value,
) -> None:
    column = columns[entry]
    bins[rows[entry], column] = as_bytes[find_bin(values[entry], starts, edges, column)]


def _blank_entry(
    entry: Value, rows: Value, columns: Value, blank: Value, bins: Value
) -> None:
    bins[rows[entry], columns[entry]] = blank[0, columns[entry]]


class BinReader:
    """A model's binning on one device."""

    def __init__(self, kernels: Kernels, binning: Binning, recoding: Recoding) -> None:
        move, self._binning = kernels.asarray, binning
        self._sources, self._places = move(binning.sources), move(binning.places)
        self._edges = (move(binning.starts), move(binning.edges))
        self._recoding = recoding.moved(move)

    def blocks(self, kernels: Kernels, table: Table) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive runs of rows, with bins that last until the next run."""
        if isinstance(table, SparseTable) and not self._recoding.columns.shape[0]:
            return self._sparse_blocks(kernels, table)
        return self._dense_blocks(kernels, table)

    def _dense_blocks(
        self, kernels: Kernels, table: Table
    ) -> Iterator[tuple[slice, Array]]:
        sources, row_bytes = self._sources, self._binning.row_bytes
        if table.n_features > len(self._binning.features):
            table = table.narrowed(self._binning.features)
            if table.n_features == len(self._binning.features):
                sources = self._places
        # A run's bins take at most the bytes of a block of float32.
        most_rows = 4 * kernels.block_cells // row_bytes or 1
        cells = min(kernels.block_cells, most_rows * table.n_features)
        first = stop = 0
        for start, block in table.blocks(cells):
            end = start + block.shape[0]
            if start == stop:
                first, stop = start, end
                if end < table.n_rows:
                    joined = min(most_rows, _RUN_ROWS) // (end - start) or 1
                    stop = min(start + joined * (end - start), table.n_rows)
                own = bins = kernels.empty((stop - start, row_bytes), kernels.xp.uint8)
            if end - start < stop - first:
                own = bins[start - first : end - first, :]
            kernels.assign_bins(block, sources, *self._edges, own)
            self._recoding.assign_bins(kernels, block, sources, own)
            if end == stop:
                yield slice(first, stop), bins

    def _sparse_blocks(
        self, kernels: Kernels, table: SparseTable
    ) -> Iterator[tuple[slice, Array]]:
        """Fill one block with the bins of zero; write and undo only stored entries."""
        binning, move = self._binning, kernels.asarray
        zeros = table.zeros(binning.features)
        cells = max(binning.row_bytes // 8, _ENTRY_CELLS * table.entries_per_row)
        step = min(max(kernels.block_cells // cells, 1), _SPARSE_ROWS)
        step = -(-table.n_rows // -(-table.n_rows // step))  # So that no run is short.
        blank = kernels.zeros((1, binning.row_bytes), kernels.xp.uint8)
        kernels.assign_bins(zeros[None, :], self._places, *self._edges, blank)
        bins = kernels.empty((step, binning.row_bytes), kernels.xp.uint8)
        bins[...] = blank

        # A GPU's routine cannot cast to a byte, so it looks one up.
        search = (*self._edges, move(np.arange(BINS, dtype=np.uint8)))
        spans = np.bincount(binning.places)
        firsts, by_feature = starts_of(spans), np.argsort(binning.places, stable=True)
        for start in range(0, table.n_rows, step):
            run = slice(start, min(start + step, table.n_rows))
            rows, places, values = table.entries(run, binning.features)
            ranks = places
            if len(spans) < binning.n_columns:
                counts = spans[places]
                ranks = runs_of(firsts[places], counts)
                rows, values = np.repeat(rows, counts), np.repeat(values, counts)
            entries = (len(rows), move(rows), move(by_feature[ranks]))
            kernels.each(_bin_entry, *entries, move(values), *search, bins)
            yield run, bins[: run.stop - start, :]
            if run.stop < table.n_rows:
                kernels.each(_blank_entry, *entries, blank, bins)
