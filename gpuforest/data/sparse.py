"""Columns that are nearly constant, as the entries that differ from their usual value.

A sample of rows decides which they are, so a sparse matrix and its dense copy agree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, as_float64, namespace_of, to_host
from gpuforest.data.cuts import edge_between
from gpuforest.data.edges import starts_of
from gpuforest.data.libraries import device_of, move_like
from gpuforest.data.table import FloatTable, MatrixTable, SparseTable, Table
from gpuforest.formulas.entries import BIN_BITS, Entries
from gpuforest.formulas.layout import MISSING_BIN
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import ColumnEntries

SAMPLE_ROWS = 512
LEAST_COLUMNS = 8  # Fewer are not worth a second way of storing.
_MOST_FILLED = 1 / 8
_BLOCK_CELLS = 1 << 22
# With more cells than this in all, a node's histogram costs more than its rows.
_FEW_CELLS = 1 << 14
_LEAST_BINS = 8


class Usual(NamedTuple):
    """Some features, and the value that most rows have in each."""

    features: Array
    values: Array


class SparseBins(NamedTuple):
    """Binned sparse columns, on the device."""

    entries: Entries  # Its `first` is yet to be set.
    by_column: ColumnEntries | None
    centres: Array  # flat float64, laid out as `entries.cells` says


class SparseCuts(NamedTuple):
    features: Array
    starts: Array
    edges: Array
    centres: Array
    defaults: Array  # Each column's usual bin.
    codes: scipy.sparse.csc_array  # One more than each entry's bin.


def _plain_matrix(table: Table) -> scipy.sparse.csr_array | None:
    """Give a table's sparse matrix, if absent entries are zeros in numeric features."""
    if isinstance(table, SparseTable) and not table.has_offsets:
        return table.matrix
    return None


def find_usual(table: Table, rows: Array, is_numeric: Array) -> Usual:
    """Find the numeric features that have one value in nearly all of these rows."""
    most = _MOST_FILLED * len(rows)
    if (matrix := _plain_matrix(table)) is None:
        sample = to_host(table.take(rows))
        filled = np.count_nonzero(sample != 0.0, axis=0)
    else:
        sample = matrix[rows, :]
        filled = np.bincount(
            sample.indices[sample.data != 0], minlength=table.n_features
        )
    others = np.flatnonzero(is_numeric & (filled >= len(rows) - most))
    values, is_sparse = np.zeros(table.n_features), is_numeric & (filled <= most)
    if len(others):
        rest = sample[:, others] if matrix is None else sample[:, others].toarray()
        rest = np.sort(rest.T.astype(np.float64), axis=1)
        middle = values[others] = rest[:, len(rows) // 2]
        is_sparse[others] = np.count_nonzero(rest != middle[:, None], axis=1) <= most
    return Usual(np.flatnonzero(is_sparse), values[is_sparse])


def narrowed(table: Table, features: Array) -> Table:
    """Give a table of just these features, even where all could be read for free."""
    if isinstance(table, FloatTable):
        table = MatrixTable(table.origin, {})
    return table.narrowed(features)


def _scan_blocks(
    table: Table, usual: Usual, features: Array
) -> Iterator[tuple[Array, ...]]:
    """Yield the row, column and value of each cell that is unusual in `features`."""
    values = np.zeros(table.n_features)
    values[features] = usual.values[np.searchsorted(usual.features, features)]
    numbers = np.full(table.n_features, -1)
    numbers[features] = np.searchsorted(usual.features, features)
    for start, block in table.blocks(_BLOCK_CELLS):
        xp = namespace_of(block)
        with device_of(block):
            if not isinstance(block, np.ndarray):  # A device may flush small float32.
                block = as_float64(block)
            differs = block != xp.astype(move_like(values, block), block.dtype)
            cells = xp.nonzero(
                xp.reshape(differs & move_like(numbers >= 0, block), (-1,))
            )[0]
            found = to_host(xp.take(xp.reshape(block, (-1,)), cells))
        row, feature = np.divmod(to_host(cells), table.n_features)
        yield start + row, numbers[feature], found


def unusual_entries(table: Table, usual: Usual) -> scipy.sparse.csc_array:
    """Give the cells that differ from their usual values, zeros too, by column."""
    shape, matrix = (table.n_rows, len(usual.features)), _plain_matrix(table)
    if matrix is None:
        parts = list(_scan_blocks(table, usual, usual.features))
    else:
        entries = scipy.sparse.csc_array(matrix[:, usual.features], dtype=np.float64)
        entries.eliminate_zeros()
        full = np.flatnonzero(usual.values)
        if not len(full):
            return entries
        cells = entries.tocoo()
        is_kept = usual.values[cells.col] == 0.0
        parts = [(cells.row[is_kept], cells.col[is_kept], cells.data[is_kept])]
        own = Usual(np.arange(len(full)), usual.values[full])
        scanned = _scan_blocks(narrowed(table, usual.features[full]), own, own.features)
        parts += [(rows, full[columns], found) for rows, columns, found in scanned]
    rows, columns, found = map(np.concatenate, zip(*parts, strict=True))
    return scipy.sparse.csc_array((found.astype(np.float64), (rows, columns)), shape)


def _owners(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _changes(*keys: Array) -> Array:
    """Give where each run of equal keys begins."""
    is_new = np.zeros(len(keys[0]), bool)
    is_new[:1] = True
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_new)


def _distinct(
    columns: Array, values: Array, usual: Array
) -> tuple[Array, Array, Array]:
    """Give each column's distinct values, rising, and their entries: none if usual."""
    runs = _changes(columns, values)  # A flag's entries collapse before the sort.
    counts = np.concatenate(
        [np.diff(runs, append=len(values)), np.zeros(len(usual), int)]
    )
    columns = np.concatenate([columns[runs], np.arange(len(usual))])
    values = np.concatenate([values[runs], usual])
    order = np.lexsort((values, columns))
    columns, values = columns[order], values[order]
    runs = _changes(columns, values)
    return columns[runs], values[runs], np.add.reduceat(counts[order], runs)


def _is_cut(columns: Array, counts: Array, most_bins: Array) -> Array:
    """Tell after which distinct values a bin ends, the last of a column included.

    The usual value has a bin to itself, and the others share the rest evenly.
    """
    firsts = _changes(columns)
    before = np.cumsum(counts) - counts
    totals = np.maximum(np.add.reduceat(counts, firsts), 1)
    groups = (
        (before - before[firsts][columns]) * (most_bins - 2)[columns] // totals[columns]
    )
    is_usual, is_last = counts == 0, np.diff(columns, append=-1) != 0
    is_exact = (np.diff(firsts, append=len(columns)) <= most_bins)[columns]
    # With only two bins, the usual value joins those below it if any lie above.
    is_before_usual = np.roll(is_usual & (is_last | (most_bins > 2)[columns]), -1)
    return (
        is_last
        | is_exact
        | is_usual
        | is_before_usual
        | (np.diff(groups, append=0) != 0)
    )


def _find_bins(starts: Array, edges: Array, columns: Array, values: Array) -> Array:
    below, counts = np.zeros(len(values), np.int64), np.diff(starts)
    first, count = starts[columns], counts[columns]
    padded = np.append(edges, np.inf)
    for bit in reversed(range(int(counts.max()).bit_length())):
        probe = below + (1 << bit)
        is_above = (probe <= count) & (
            padded[first + np.minimum(probe, count) - 1] < values
        )
        below = np.where(is_above, probe, below)
    return np.where(np.isnan(values), MISSING_BIN, below + 1)


def cut_entries(
    entries: scipy.sparse.csc_array,
    usual: Usual,
    is_active: Array | None,
    max_bins: int,
    least_rows: int,
) -> SparseCuts | None:
    """Bin entries by their active rows, leaving out columns that can fill no leaf."""
    counts = np.diff(entries.indptr)
    if is_active is not None:
        counts = np.bincount(
            _owners(entries.indptr)[is_active[entries.indices]], minlength=len(counts)
        )
    kept = np.flatnonzero(counts >= least_rows)
    if not len(kept):
        return None
    if len(kept) < len(counts):
        entries, counts = entries[:, kept], counts[kept]
    owners, is_known = _owners(entries.indptr), ~np.isnan(entries.data)
    if is_active is not None:
        is_known &= is_active[entries.indices]
    columns, values, sizes = _distinct(
        owners[is_known], entries.data[is_known], usual.values[kept]
    )
    most_bins = np.full(len(kept), max_bins)
    if len(values) > _FEW_CELLS and least_rows >= 6:
        most_bins = np.minimum(
            np.maximum(counts // (least_rows // 3), _LEAST_BINS), max_bins
        )

    lasts = np.flatnonzero(_is_cut(columns, sizes, most_bins))
    lowest, highest = values[np.append(0, lasts[:-1] + 1)], values[lasts]
    inner = np.flatnonzero(np.diff(columns[lasts]) == 0)
    with np.errstate(all="ignore"):
        edges = edge_between(highest[inner], lowest[inner + 1])
        middles = np.nan_to_num(np.clip(0.5 * lowest + 0.5 * highest, lowest, highest))
    starts = starts_of(np.bincount(columns[lasts[inner]], minlength=len(kept)))
    centres = np.insert(middles, _changes(columns[lasts]), 0.0)  # The missing bins'.
    defaults = _find_bins(starts, edges, np.arange(len(kept)), usual.values[kept])
    codes = _find_bins(starts, edges, owners, entries.data)
    codes = np.where(codes == defaults[owners], 0, codes + 1).astype(np.int16)
    binned = scipy.sparse.csc_array(
        (codes, entries.indices, entries.indptr), entries.shape
    )
    binned.eliminate_zeros()
    return SparseCuts(usual.features[kept], starts, edges, centres, defaults, binned)


def entries_of_bytes(by_column: Array) -> tuple[Array, scipy.sparse.csc_array]:
    """Give host columns of bins as their commonest bins, and as `SparseCuts.codes`."""
    defaults = np.array([np.bincount(column).argmax() for column in by_column])
    cells = np.flatnonzero(by_column != defaults.astype(np.uint8)[:, None])
    codes = by_column.reshape(-1)[cells].astype(np.int16) + 1
    starts = np.searchsorted(cells, np.arange(len(by_column) + 1) * by_column.shape[1])
    parts = (codes, cells % by_column.shape[1], starts)
    return defaults, scipy.sparse.csc_array(parts, by_column.shape[::-1])


def store(
    kernels: Kernels,
    codes: scipy.sparse.csc_array,
    defaults: Array,
    bin_counts: Array,
    centres: Array,
) -> SparseBins:
    by_row = codes.tocsr()
    packed = by_row.indices.astype(np.int32) << BIN_BITS | by_row.data - 1
    # One more entry, which belongs to no row, lets a search read past any row's last.
    arrays = (
        by_row.indptr.astype(np.int64),
        np.append(packed, np.int32(0)),
        defaults.astype(np.int32),
        starts_of(bin_counts),
    )
    by_column = None
    if kernels.reads_column_entries:
        by_column = ColumnEntries(
            codes.indptr.astype(np.int64),
            codes.indices.astype(np.int32),
            (codes.data - 1).astype(np.uint8),
        )
    return SparseBins(
        Entries(0, *map(kernels.asarray, arrays)), by_column, kernels.asarray(centres)
    )


def take(kernels: Kernels, stored: SparseBins, rows: Array) -> SparseBins:
    starts, packed, defaults, cells = map(to_host, stored.entries[1:])
    columns, codes = np.divmod(packed[:-1], 1 << BIN_BITS)
    by_row = scipy.sparse.csr_array(
        (codes + 1, columns, starts), (len(starts) - 1, len(defaults))
    )
    return store(
        kernels, by_row[rows].tocsc(), defaults, np.diff(cells), stored.centres
    )
