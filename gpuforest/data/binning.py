"""From a table of numbers to one byte per cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.edges import Binning, without_padding
from gpuforest.data.libraries import is_host
from gpuforest.data.survey import survey
from gpuforest.data.table import FloatTable, Table
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.primitives import Value
from gpuforest.formulas.routing import MAX_COLUMNS
from gpuforest.kernels.base import Kernels

# A feature with more levels than bins spans several columns, by falling frequency.
# Each keeps two bins for the levels before and after its own.
LEVELS_PER_COLUMN = BINS - 3
# The rarest levels share a bin. A column takes time and memory, so past the least span
# there is one more only for each 16 rows that its levels could have.
LEAST_SPAN_LIMIT, MAX_SPAN = 16, 64


class Binned(NamedTuple):
    """Training data on the device."""

    binning: Binning
    bins: Array  # (rows, binning.row_bytes) uint8
    by_column: Array  # (columns, rows) uint8
    centres: Array  # (columns, 256) float64: a typical value of each bin

    @property
    def n_rows(self) -> int:
        return int(self.bins.shape[0])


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
) -> Binned:
    """Learn bins from a table's rows of positive weight, and bin all its rows.

    `level_counts` is 0 for a numeric feature. Rows of the `extra` tables are binned
    too, and follow the table's own. Only the bins need to fit on the device.
    """
    active = table.n_rows if weights is None else int(kernels.xp.count_nonzero(weights))
    limit = min(max(active // (16 * LEVELS_PER_COLUMN), LEAST_SPAN_LIMIT), MAX_SPAN)
    spans = np.minimum(-(-level_counts // LEVELS_PER_COLUMN), limit)
    spans[level_counts < BINS] = 1
    sources = np.repeat(np.arange(table.n_features, dtype=np.int32), spans)
    _check_columns(len(sources))
    rows = table.n_rows + sum(other.n_rows for other in extra)
    kernels.require(
        (2 * rows + 32 * BINS) * (len(sources) + 4),
        f"Binning {rows:,} rows of {table.n_features:,} features",
    )

    layout = (level_counts, spans, sources, weights, max_bins)
    return kernels.retrying(
        lambda: _bin(kernels, _kept(kernels, table), extra, *layout)
    )


def _bin(
    kernels: Kernels,
    table: Table,
    extra: Sequence[Table],
    level_counts: Array,
    spans: Array,
    sources: Array,
    weights: Array | None,
    max_bins: int,
) -> Binned:
    rows = table.n_rows + sum(other.n_rows for other in extra)
    edges = np.empty((len(sources), BINS))
    centres = np.tile(np.arange(float(BINS)), (len(sources), 1))
    is_category = level_counts[sources] > 0
    if not is_category.all():
        cuts = survey(kernels, table, sources[~is_category], weights, max_bins)
        edges[~is_category] = to_host(cuts.edges)
        centres[~is_category] = to_host(cuts.centres)
    firsts = np.cumsum(spans) - spans
    for column in np.flatnonzero(is_category):
        feature = sources[column]
        edges[column] = _level_edges(level_counts[feature], column - firsts[feature])
    binning = Binning(table.n_features, sources, is_category, *without_padding(edges))

    bins = kernels.zeros((rows, binning.row_bytes), kernels.xp.uint8)
    own, starts, edges = map(kernels.asarray, (sources, binning.starts, binning.edges))
    done = 0
    for part in (table, *extra):
        for _, block in part.blocks(kernels.block_cells):
            target = bins[done : done + block.shape[0], :]
            kernels.assign_bins(kernels.asarray(block), own, starts, edges, target)
            done += block.shape[0]
    by_column = kernels.empty((len(sources), rows), kernels.xp.uint8)
    kernels.each(_transpose_row, rows, bins, by_column)
    return Binned(binning, bins, by_column, kernels.asarray(centres))
