"""From a table of numbers to bins: a byte for each cell, or for each sparse entry."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, to_host
from gpuforest.data import sparse
from gpuforest.data.edges import Binning, starts_of, without_padding
from gpuforest.data.libraries import is_host
from gpuforest.data.sparse import SparseBins, SparseCuts, Usual
from gpuforest.data.survey import sample_rows, survey
from gpuforest.data.table import FloatTable, Table
from gpuforest.data.zoom import Zoom
from gpuforest.formulas.entries import Entries
from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.formulas.primitives import Value
from gpuforest.formulas.routing import MAX_COLUMNS
from gpuforest.kernels.base import Kernels

# A feature with more levels than bins spans several columns, by falling frequency.
# Each keeps two bins for the levels before and after its own.
LEVELS_PER_COLUMN = BINS - 3
# The rarest levels share a bin. A column takes time and memory, so past the least span
# there is one more only for each 16 rows that its levels could have.
LEAST_SPAN_LIMIT, MAX_SPAN = 16, 64
# With this many sparse columns, none of them ever gets a byte for each row.
_MANY_SPARSE = 128


class Binned(NamedTuple):
    """Training data on the device."""

    binning: Binning
    # The columns that are not sparse, which come first.
    bins: Array  # (rows, columns padded to a multiple of 8) uint8
    by_column: Array  # (columns, rows) uint8
    centres: Array  # (columns, 256) float64: a typical value of each bin
    sparse: SparseBins | None = None
    nearly_constant: int = 0  # The last columns, whether or not they are sparse here.
    zoom: Zoom | None = None

    @property
    def model_binning(self) -> Binning:
        """The columns that the splits of finished trees refer to."""
        return self.binning if self.zoom is None else self.zoom.binning

    @property
    def n_rows(self) -> int:
        return int(self.bins.shape[0])

    @property
    def n_varied(self) -> int:
        """The first columns, which have a byte for each row on every device."""
        return self.binning.n_columns - self.nearly_constant

    def take(self, kernels: Kernels, rows: Array) -> "Binned":
        """Give some of the rows, named by int64 indices on the device."""
        xp = kernels.xp
        return self._replace(
            bins=kernels.asarray(xp.take(self.bins, rows, axis=0)),
            by_column=kernels.asarray(xp.take(self.by_column, rows, axis=1)),
            sparse=self.sparse and sparse.take(kernels, self.sparse, to_host(rows)),
        )

    def entries(self, kernels: Kernels) -> Entries:
        first, xp = int(self.by_column.shape[0]), kernels.xp
        if self.sparse is not None:
            return self.sparse.entries._replace(first=first)
        long, short = kernels.empty(0, xp.int64), kernels.empty(0, xp.int32)
        return Entries(first, long, short, short, long)

    def flat_centres(self, kernels: Kernels) -> Array:
        """Give all columns' centres, as `cut_between` reads them."""
        parts = [kernels.xp.reshape(self.centres, (-1,))]
        sizes = np.full(self.centres.shape[0], BINS)
        if self.sparse is not None:
            parts.append(self.sparse.centres)
            sizes = np.append(
                sizes, self.binning.bin_counts[-self.sparse.entries.defaults.shape[0] :]
            )
        firsts = len(sizes) + starts_of(sizes)[:-1]
        return kernels.xp.concat([kernels.asarray(firsts.astype(np.float64)), *parts])


def _check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"The model would need {columns:,} columns of bins; the limit is "
            f"{MAX_COLUMNS:,}."
        )


def _level_edges(levels: int, part: int) -> Array:
    first, last = 1, levels - 1
    if levels >= BINS:
        first = max(1, part * LEVELS_PER_COLUMN)
        last = min(last, (part + 1) * LEVELS_PER_COLUMN)
    edges = np.full(BINS, np.inf)
    edges[: last + 1 - first] = np.arange(first, last + 1) - 0.5
    return edges


def _transpose_row(row: Value, bins: Value, by_column: Value) -> None:
    for column in range(by_column.shape[0]):
        by_column[column, row] = bins[row, column]


def _kept(kernels: Kernels, table: Table) -> Table:
    """Upload host data once, where it fits, for the two passes that read it."""
    shape = (table.n_rows, table.n_features)
    if not (kernels.keeps_tables and is_host(table.origin)):
        return table
    whole = None
    for start, block in table.blocks(kernels.block_cells):
        if (
            whole is None
            and math.prod(shape) * block.itemsize > kernels.spare_bytes() // 2
        ):
            return table
        block = kernels.asarray(block)
        if block.shape == shape:
            return FloatTable(block)
        whole = kernels.empty(shape, block.dtype) if whole is None else whole
        whole[start : start + block.shape[0], :] = block
    return FloatTable(whole)


def bin_table(
    kernels: Kernels,
    table: Table,
    level_counts: Array,
    weights: Array | None = None,
    max_bins: int = BINS - 1,
    extra: Sequence[Table] = (),
    least_rows: int = 1,
) -> Binned:
    """Learn bins from a table's rows of positive weight, and bin all its rows.

    `level_counts` is 0 for a numeric feature. Rows of the `extra` tables are binned
    too, and follow the table's own. Only the bins need to fit on the device.
    `least_rows` is the size of the smallest leaf.

    Which columns there are, their order and their edges depend on the data alone. How
    they are stored may depend on the device.
    """
    features, usual = np.arange(table.n_features), Usual(np.empty(0, int), np.empty(0))
    if table.n_features > sparse.LEAST_COLUMNS:
        rows = sample_rows(kernels, table, weights, sparse.SAMPLE_ROWS)[0]
        usual = sparse.find_usual(table, rows, level_counts == 0)
        if len(usual.features) == table.n_features:  # The kernels need a dense column.
            usual = Usual(usual.features[1:], usual.values[1:])
    dense = np.setdiff1d(features, usual.features, assume_unique=True)
    if len(usual.features) >= _MANY_SPARSE:
        tables = [sparse.narrowed(part, dense) for part in (table, *extra)]
        places = np.arange(len(dense))
        data = _bin_dense(
            kernels, tables, level_counts[dense], places, weights, max_bins
        )
        binning = replace(
            data.binning,
            n_features=table.n_features,
            sources=dense[data.binning.sources].astype(np.int32),
        )
        parts = [sparse.unusual_entries(part, usual) for part in (table, *extra)]
        entries = scipy.sparse.vstack(parts, format="csc") if extra else parts[0]
        is_active = None
        if weights is not None or extra:
            is_active = np.zeros(data.n_rows, bool)
            is_active[: table.n_rows] = (
                True if weights is None else to_host(weights > 0.0)
            )
        cuts = sparse.cut_entries(entries, usual, is_active, max_bins, least_rows)
        return _with_sparse(kernels, data._replace(binning=binning), cuts)
    if len(usual.features) < sparse.LEAST_COLUMNS:
        return _bin_dense(
            kernels, [table, *extra], level_counts, features, weights, max_bins
        )
    order = np.concatenate([dense, usual.features])
    data = _bin_dense(kernels, [table, *extra], level_counts, order, weights, max_bins)
    data = data._replace(nearly_constant=len(usual.features))
    # Beside more dense columns, entries save less than their slower traversal costs.
    if kernels.reads_column_entries and len(usual.features) > len(dense):
        return _last_as_sparse(kernels, data, len(usual.features))
    return data


def _with_sparse(kernels: Kernels, data: Binned, cuts: SparseCuts | None) -> Binned:
    if cuts is None:
        return data
    own, count = data.binning, len(cuts.features)
    binning = Binning(
        own.n_features,
        np.append(own.sources, cuts.features.astype(np.int32)),
        np.append(own.is_category, np.zeros(count, bool)),
        np.append(own.starts, own.starts[-1] + cuts.starts[1:]),
        np.append(own.edges, cuts.edges),
    )
    _check_columns(binning.n_columns)
    sizes = binning.bin_counts[-count:]
    stored = sparse.store(kernels, cuts.codes, cuts.defaults, sizes, cuts.centres)
    return data._replace(binning=binning, sparse=stored, nearly_constant=count)


def _last_as_sparse(kernels: Kernels, data: Binned, count: int) -> Binned:
    """Store the last columns of bins on the host as entries."""
    first, sizes = data.binning.n_columns - count, data.binning.bin_counts[-count:]
    defaults, codes = sparse.entries_of_bytes(data.by_column[first:])
    if (defaults == MISSING_BIN).any():  # The sample misled.
        return data
    centres = data.centres[first:][np.arange(BINS) < sizes[:, None]]
    stored = sparse.store(kernels, codes, defaults, sizes, centres)
    bins = kernels.zeros((data.n_rows, -(-first // 8) * 8), np.uint8)
    bins[:, :first] = data.bins[:, :first]
    by_column, centres = data.by_column[:first].copy(), data.centres[:first]
    return Binned(data.binning, bins, by_column, centres, stored, count)


def _bin_dense(
    kernels: Kernels,
    tables: Sequence[Table],
    level_counts: Array,
    order: Array,
    weights: Array | None,
    max_bins: int,
) -> Binned:
    """Give every cell a byte, with the features' columns in this order."""
    table, rows = tables[0], sum(part.n_rows for part in tables)
    active = table.n_rows if weights is None else int(kernels.xp.count_nonzero(weights))
    limit = min(max(active // (16 * LEVELS_PER_COLUMN), LEAST_SPAN_LIMIT), MAX_SPAN)
    spans = np.minimum(-(-level_counts // LEVELS_PER_COLUMN), limit)
    spans[level_counts < BINS] = 1
    sources = np.repeat(order.astype(np.int32), spans[order])
    _check_columns(len(sources))
    kernels.require(
        (2 * rows + 32 * BINS) * (len(sources) + 4),
        f"Binning {rows:,} rows of {table.n_features:,} features",
    )

    def bin_all() -> Binned:
        own = _kept(kernels, table)
        binning, centres = _learn(
            kernels, own, level_counts, sources, weights, max_bins
        )
        bins = kernels.zeros((rows, binning.row_bytes), kernels.xp.uint8)
        rule, done = (
            [*map(kernels.asarray, (sources, binning.starts, binning.edges))],
            0,
        )
        for part in (own, *tables[1:]):
            for _, block in part.blocks(kernels.block_cells):
                target = bins[done : done + block.shape[0], :]
                kernels.assign_bins(block, rule[0], rule[1], rule[2], target)
                done += block.shape[0]
        by_column = kernels.empty((len(sources), rows), kernels.xp.uint8)
        kernels.each(_transpose_row, rows, bins, by_column)
        return Binned(binning, bins, by_column, kernels.asarray(centres))

    return kernels.retrying(bin_all)


def _learn(
    kernels: Kernels,
    table: Table,
    level_counts: Array,
    sources: Array,
    weights: Array | None,
    max_bins: int,
) -> tuple[Binning, Array]:
    edges = np.empty((len(sources), BINS))
    centres = np.tile(np.arange(float(BINS)), (len(sources), 1))
    is_category = level_counts[sources] > 0
    if not is_category.all():
        numeric = np.flatnonzero(~is_category)
        numeric = numeric[np.argsort(sources[numeric])]
        cuts = survey(kernels, table, sources[numeric], weights, max_bins)
        edges[numeric], centres[numeric] = to_host(cuts.edges), to_host(cuts.centres)
    part = 0
    for column in np.flatnonzero(is_category):
        part = part + 1 if column and sources[column - 1] == sources[column] else 0
        edges[column] = _level_edges(level_counts[sources[column]], part)
    return Binning(
        table.n_features, sources, is_category, *without_padding(edges)
    ), centres
