"""Fine bins: up to 65,535 for a feature, as `zoom` describes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, as_float64, to_host
from gpuforest.data.binning import Binned, bin_table
from gpuforest.data.cuts import edge_between
from gpuforest.data.detail import detailed_columns
from gpuforest.data.edges import Binning, starts_of
from gpuforest.data.limits import check_limit
from gpuforest.data.sparse import narrowed
from gpuforest.data.table import Table
from gpuforest.data.zoom import (
    LEVEL_BITS,
    MAX_FINE_BINS,
    NO_RANK,
    PERIOD,
    PHASE,
    SPAN_EDGES,
    Zoom,
    place_in_cycle,
)
from gpuforest.formulas.elementary import HUGE
from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.formulas.routing import MAX_COLUMNS
from gpuforest.kernels.base import Kernels

# A column with more values than bins uses nearly all its bins.
_CROWDED_BINS = BINS // 2
# Searching this many columns for one feature takes about as long as sorting it would.
_MOST_DEALT_COLUMNS = 64
_DEALT_PER_COLUMN = 4  # A wide table may grow by this factor.
_ORDINARY_BINS_IN_A_WINDOW = 16  # With fewer, a level between the two is worth having.


class Resolution(NamedTuple):
    """How finely a fit tells values apart."""

    max_bins: int | None  # None is the most where the targets show a need, else 255.
    targets: Array  # (rows, outputs) numbers, or codes of classes
    class_counts: tuple[int, ...]
    least_rows: int  # In a leaf.
    # A shallow tree has too few splits to zoom in by. So where that is affordable, a
    # feature's fine edges are dealt out to ordinary columns, which are all searched.
    tries_every_cut: bool


class _Fine(NamedTuple):
    column: int
    edges: Array
    centres: Array
    highest: Array  # The greatest value of each rank but the last.
    tops: Array
    ranks: Array  # On the device.

    @property
    def levels(self) -> int:
        """Give enough levels that each ordinary bin lies in a window of the last."""
        widest = max(
            int(np.diff(self.tops).max()),
            len(self.edges) * _ORDINARY_BINS_IN_A_WINDOW // (2 * PERIOD),
        )
        return 1 + sum(widest > PHASE << (LEVEL_BITS * level) for level in range(2))

    @property
    def hands(self) -> list[Array]:
        """Deal the numbers of the new edges out to as few columns as can hold them."""
        new = np.setdiff1d(np.arange(len(self.edges)), self.tops)
        count = -(-len(new) // SPAN_EDGES)
        return [new[first::count] for first in range(count)]


def bin_finely(
    kernels: Kernels,
    table: Table,
    level_counts: Array,
    weights: Array | None,
    wanted: Resolution,
    extra: Sequence[Table] = (),
) -> Binned:
    """Do as `bin_table`, and give more than 255 bins to the features that take them."""
    most = wanted.max_bins or MAX_FINE_BINS
    setting = (min(most, BINS - 1), extra, wanted.least_rows)
    data = bin_table(kernels, table, level_counts, weights, *setting)
    binning = data.binning
    is_crowded = ~binning.is_category & (binning.bin_counts > _CROWDED_BINS)
    columns = np.flatnonzero(is_crowded[: data.n_varied])
    if most < BINS or not len(columns):
        return data
    if wanted.max_bins is None:
        sample = (table, weights, wanted.targets, wanted.class_counts)
        columns = detailed_columns(kernels, data, columns, *sample)
        if not len(columns):
            return data
    kernels.require(
        32 * data.n_rows * (len(columns) + 1),
        f"Binning {len(columns):,} features of {data.n_rows:,} rows finely",
    )

    def refine() -> Binned:
        values = _read_features(kernels, (table, *extra), binning.sources[columns])
        active = None if weights is None else weights > 0.0

        def rank(own: Kernels, index: int) -> _Fine:
            column, line = int(columns[index]), as_float64(values[index, :])
            seen = line[: table.n_rows]
            distinct = _distinct(own, seen if active is None else seen[active])
            edges = _fine_edges(own, distinct, binning.edges_of(column), most)
            return _ranked(own, line, distinct, edges, binning, column)

        found = [
            fine
            for fine in kernels.map(rank, range(len(columns)))
            if len(fine.edges) >= BINS - 1
        ]
        found.sort(key=lambda fine: len(fine.edges))
        count = _affordable(found, data.n_varied) if wanted.tries_every_cut else 0
        added = [
            _dealt_column(fine, own) for fine in found[:count] for own in fine.hands
        ]
        dealt = _widened(kernels, data, added) if added else data
        return _with_zoom(kernels, dealt, found[count:]) if found[count:] else dealt

    return kernels.retrying(refine)


def _affordable(found: Sequence[_Fine], n_columns: int) -> int:
    """Count the first features whose edges can all be dealt to ordinary columns."""
    added = np.array([len(fine.hands) for fine in found])
    budget = max(_MOST_DEALT_COLUMNS, _DEALT_PER_COLUMN * n_columns)
    return int(np.sum((added <= _MOST_DEALT_COLUMNS) & (np.cumsum(added) <= budget)))


def _read_features(kernels: Kernels, tables: Sequence[Table], features: Array) -> Array:
    """Give (features, rows) values, of the tables one after another."""
    values = kernels.empty((len(features), sum(table.n_rows for table in tables)))
    done = 0
    for table in tables:
        for _, block in narrowed(table, features).blocks(kernels.block_cells):
            part = kernels.asarray(block)
            values[:, done : done + part.shape[0]] = as_float64(part).T
            done += part.shape[0]
    return values


def _distinct(kernels: Kernels, values: Array) -> Array:
    """Give the distinct values, rising, with neither NaN nor a negative zero."""
    xp = kernels.xp
    values = xp.sort(values[~xp.isnan(values)], stable=False) + 0.0
    return xp.concat([values[:1], values[1:][values[1:] != values[:-1]]])


def _fine_edges(kernels: Kernels, distinct: Array, coarse: Array, most: int) -> Array:
    """Add edges to the coarse ones: in every other gap, or in evenly many of them."""
    xp = kernels.xp
    taken = (
        to_host(xp.searchsorted(distinct, kernels.asarray(coarse), side="right")) - 1
    )
    free = distinct.shape[0] - 1 - len(taken)
    count = min(free, most - 1 - len(taken))
    picks = (2 * np.arange(count) + 1) * free // (2 * max(count, 1))
    gaps = picks + np.searchsorted(taken - np.arange(len(taken)), picks, side="right")
    below, above = (
        to_host(xp.take(distinct, kernels.asarray(gaps + side))) for side in range(2)
    )
    with np.errstate(invalid="ignore"):  # Between the two infinities.
        return np.sort(np.append(coarse, edge_between(below, above)))


def _ranked(
    kernels: Kernels,
    values: Array,
    distinct: Array,
    edges: Array,
    binning: Binning,
    column: int,
) -> _Fine:
    xp, on_device = kernels.xp, kernels.asarray(edges)
    stops = to_host(xp.searchsorted(distinct, on_device, side="right"))
    ends = (np.append(0, stops), np.append(stops, distinct.shape[0]) - 1)
    lowest, highest = (to_host(xp.take(distinct, kernels.asarray(end))) for end in ends)
    centres = 0.5 * lowest.clip(-HUGE, HUGE) + 0.5 * highest.clip(-HUGE, HUGE)
    coarse = binning.edges_of(column)
    tops = np.full(BINS, len(edges), np.int32)
    tops[: len(coarse) + 1] = np.append(NO_RANK, np.searchsorted(edges, coarse))
    ranks = xp.astype(xp.searchsorted(on_device, values), xp.int32)
    ranks = xp.where(xp.isnan(values), NO_RANK, ranks)
    return _Fine(column, edges, centres, highest[:-1], tops, ranks)


class _Column(NamedTuple):
    """A further column for a fine feature."""

    fine: _Fine
    edges: Array
    codes: Array  # Each rank's.
    centres: Array


def _inserted(binning: Binning, at: int, edges: Sequence[tuple[int, Array]]) -> Binning:
    """Give the binning with more columns, each for the feature of an earlier one."""
    check_limit(binning.n_columns + len(edges), MAX_COLUMNS, "The model", "columns")
    columns, parts = zip(*edges, strict=True)
    counts = np.insert(np.diff(binning.starts), at, [len(part) for part in parts])
    return Binning(
        binning.n_features,
        np.insert(binning.sources, at, binning.sources[list(columns)]),
        np.insert(binning.is_category, at, [False] * len(edges)),
        starts_of(counts),
        np.insert(binning.edges, binning.starts[at], np.concatenate(parts)),
    )


def _widened(kernels: Kernels, data: Binned, added: Sequence[_Column]) -> Binned:
    """Insert columns before the nearly constant ones, which may be stored apart."""
    xp, at, count = kernels.xp, data.n_varied, len(added)
    total = data.by_column.shape[0] + count
    kernels.require(2 * data.n_rows * total, f"Fine bins for {data.n_rows:,} rows")
    bins = kernels.zeros((data.n_rows, -(-total // 8) * 8), xp.uint8)
    by_column = kernels.empty((total, data.n_rows), xp.uint8)
    bins[:, :at], by_column[:at, :] = data.bins[:, :at], data.by_column[:at, :]
    for place, column in enumerate(added, at):
        codes = kernels.asarray(np.append(MISSING_BIN, column.codes).astype(np.uint8))
        by_column[place, :] = xp.take(codes, column.fine.ranks - NO_RANK)
    centres = [
        data.centres[:at, :],
        kernels.asarray(np.stack([column.centres for column in added])),
    ]
    if at + count < total:
        by_column[at + count :, :] = data.by_column[at:, :]
        centres.append(data.centres[at:, :])
    bins[:, at:total] = by_column[at:, :].T
    edges = [(column.fine.column, column.edges) for column in added]
    return data._replace(
        binning=_inserted(data.binning, at, edges),
        bins=bins,
        by_column=by_column,
        centres=xp.concat(centres),
    )


def _dealt_column(fine: _Fine, hand: Array) -> _Column:
    codes = 1 + np.searchsorted(hand, np.arange(len(fine.centres)))
    lowest, highest = np.append(0, hand + 1), np.append(hand, len(fine.edges))
    centres = np.zeros(BINS)
    centres[1 : len(hand) + 2] = (
        0.5 * fine.centres[lowest] + 0.5 * fine.centres[highest]
    )
    return _Column(fine, fine.edges[hand], codes, centres)


def _zoom_column(fine: _Fine, level: int, phase: int) -> _Column:
    """A code stands for other values in each window.

    So the edges only give the number of bins, and random cuts go by rank.
    """
    codes = 1 + place_in_cycle(np.arange(len(fine.centres)), level, phase) % PERIOD
    return _Column(fine, fine.edges[:SPAN_EDGES], codes, np.arange(float(BINS)))


def _with_zoom(kernels: Kernels, data: Binned, found: Sequence[_Fine]) -> Binned:
    first_zoom = data.n_varied
    first_span = data.binning.n_columns + 2 * sum(fine.levels for fine in found)
    features, centre = [], 0
    added: list[_Column] = []
    spans: list[tuple[int, Array]] = []
    for fine in found:
        firsts = (first_zoom + len(added), first_span + len(spans))
        features.append((fine.column, *firsts, fine.levels, len(fine.edges), centre))
        centre += len(fine.centres)
        added += [_zoom_column(fine, *place) for place in np.ndindex(fine.levels, 2)]
        for start in range(0, len(fine.edges), SPAN_EDGES):
            own = slice(start, start + SPAN_EDGES)
            spans += [(fine.column, fine.edges[own]), (fine.column, fine.highest[own])]
    data = _widened(kernels, data, added)
    zoom = Zoom(
        _inserted(data.binning, first_span, spans),
        np.array(features, np.int64),
        kernels.asarray(kernels.xp.stack([fine.ranks for fine in found])),
        kernels.asarray(np.stack([fine.tops for fine in found])),
        kernels.asarray(np.concatenate([fine.centres for fine in found])),
    )
    return data._replace(zoom=zoom)
