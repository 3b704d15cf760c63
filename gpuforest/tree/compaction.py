"""Reduce a model's binning to the columns and thresholds that its splits use."""

from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning, runs_of, starts_of
from gpuforest.data.limits import check_limit
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    MAX_COLUMNS,
    MISSING_LEFT,
    NO_SPLIT,
)
from gpuforest.tree.recoding import Recoding

_COLUMN_EDGES = BINS - 2
_CHUNK_NODES = 1 << 15  # Temporary arrays stay small beside a large forest.
_LARGEST_TABLE = 1 << 24


class _Moved(NamedTuple):
    """New columns, and where some splits find their test in them."""

    binning: Binning
    columns: Array
    last_bins: Array


def _pooled(binning: Binning, columns: Array, last_bins: Array) -> _Moved:
    """Pool each feature's thresholds, and pack them into as few columns as can be."""
    places = binning.starts[columns] + last_bins - 1
    is_cut = (last_bins > 0) & (places < binning.starts[columns + 1])
    places = places[is_cut]
    features, firsts, owners = np.unique(
        binning.sources[columns], return_index=True, return_inverse=True
    )
    pairs = np.empty(len(places), complex)  # They sort by one part, then the other.
    pairs.real, pairs.imag = owners[is_cut], binning.edges[places]
    # Asking for indices selects the stable sort, which is quick on sorted runs.
    pairs, _, ranks = np.unique(pairs, return_index=True, return_inverse=True)
    gaps = np.full(len(pairs), np.inf)
    np.minimum.at(gaps, ranks, binning.gaps_at(columns[is_cut], places))

    bounds = np.searchsorted(pairs.real, np.arange(len(features) + 1))
    spans = np.maximum(-(-np.diff(bounds) // _COLUMN_EDGES), 1)
    starts = np.append(runs_of(bounds[:-1], spans, _COLUMN_EDGES), len(pairs))
    sources = np.repeat(features, spans)
    is_category = np.repeat(binning.is_category[columns[firsts]], spans)
    edges = pairs.imag.copy()
    pooled = Binning(binning.n_features, sources, is_category, starts, edges, gaps)

    # Any other split only asks whether the value is missing.
    columns = starts_of(spans)[owners]
    last_bins = np.where(last_bins > 0, np.diff(starts)[columns] + 1, 0)
    further, below = np.divmod(ranks - bounds[owners[is_cut]], _COLUMN_EDGES)
    columns[is_cut] += further
    last_bins[is_cut] = below + 1
    return _Moved(pooled, columns, last_bins)


def _merged(
    binning: Binning, recoding: Recoding, columns: Array
) -> tuple[Array, Array]:
    """Give one of each set of equal columns, and each column's place among those."""
    used, owners = np.unique(columns, return_inverse=True)
    keys = np.empty(len(used), object)
    for index, column in enumerate(used.tolist()):
        table = recoding.bins_of(column)
        keys[index] = (
            int(binning.sources[column]),
            b"" if table is None else table.tobytes(),
            binning.edges_of(column).tobytes(),
        )
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return used[firsts], places[owners]


def _compacted(
    binning: Binning, recoding: Recoding, splits: Array
) -> tuple[Binning, Recoding, Array]:
    """Give the least binning for some distinct splits, and those splits in it."""
    if not len(splits):  # A leaf reads the first column, so there has to be one.
        none = np.zeros(1, np.int64)
        return _pooled(binning, none, none).binning, Recoding.none(), splits
    columns, last_bins = splits >> COLUMN_SHIFT, splits & BIN_MASK
    # Sets and tables name bins of levels, so their columns keep every edge.
    is_whole = binning.is_category[columns] | np.isin(columns, recoding.columns)
    pooled = _pooled(binning, columns[~is_whole], last_bins[~is_whole])
    kept, places = _merged(binning, recoding, columns[is_whole])
    binning, first = (
        pooled.binning.joined(binning.taken(kept)),
        pooled.binning.n_columns,
    )
    check_limit(binning.n_columns, MAX_COLUMNS, "The model", "columns of bins")

    columns[is_whole], columns[~is_whole] = first + places, pooled.columns
    last_bins[~is_whole] = pooled.last_bins
    flags = splits & (MISSING_LEFT | CATEGORY_SPLIT)
    tables = {
        column: table
        for column, table in enumerate(map(recoding.bins_of, kept.tolist()), first)
        if table is not None
    }
    return binning, Recoding.of(tables), columns << COLUMN_SHIFT | flags | last_bins


def compact(
    binning: Binning, recoding: Recoding, splits: Array
) -> tuple[Binning, Recoding]:
    """Give the least binning for all nodes' splits, which are rewritten to match.

    The result depends only on what the splits ask, not on the columns that they read.
    """
    chunks = np.array_split(splits, len(splits) // _CHUNK_NODES + 1)
    size = binning.n_columns << COLUMN_SHIFT
    # A table of all possible splits is many times faster than sorting, if it is small.
    has_table = size <= min(16 * len(splits), _LARGEST_TABLE)
    if has_table:
        is_used = np.zeros(size, bool)
        for chunk in chunks:
            is_used[chunk.astype(np.intp)] = True
        old = np.flatnonzero(is_used).astype(np.int32)
    else:
        parts = [np.unique_counts(chunk).values for chunk in chunks]
        old = np.unique_counts(np.concatenate(parts)).values
    new, is_split = old.copy(), old != NO_SPLIT
    binning, recoding, new[is_split] = _compacted(binning, recoding, old[is_split])
    if has_table:
        table = np.empty(size, np.int32)
        table[old] = new
    for chunk in chunks:
        chunk[:] = table.take(chunk) if has_table else new[np.searchsorted(old, chunk)]
    return binning, recoding
