"""Stored histograms of sparse columns: a cell for each bin but the default.

A cell holds the sums of its bin and of those farther from the default on its side, and
so is one side of a candidate split. A plain gain is the same for either side, so all
columns' cells are screened in one pass, as if they were a single column's.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.entries import BIN_BITS, Entries
from gpuforest.formulas.layout import MISSING_BIN, SLOT, SQUARED, TREE, VALUES
from gpuforest.kernels.cpu.histograms import by_channel, rows_of
from gpuforest.kernels.cpu.instructions import prefetch, quad
from gpuforest.kernels.cpu.job import PLANE, QUAD, Division, Job
from gpuforest.kernels.cpu.lanes import WIDTH, bits_of, load, reals, store
from gpuforest.kernels.cpu.scan import Planes, Target, best_by_lane, first_best
from gpuforest.kernels.cpu.sparse import Sparse
from gpuforest.kernels.cpu.stored import family_slots
from gpuforest.kernels.cpu.views import tail

# Columns of `Layout.columns` and of `Layout.tiles`.
FIRST_CELL, LOWEST_BIN = range(2)
FIRST_COLUMN, TILE_CELL, FIRST_FOLLOWER = range(3)


class Layout(NamedTuple):
    """A column's cells are its bins below the default rising, then those above falling.

    A tile is a run of columns for one thread.
    """

    columns: Array  # (sparse columns, 2) int64
    tiles: Array  # (tiles + 1, 3) int64
    cells: Array  # int32: each entry's
    row_starts: Array  # (rows * tiles + 1,) int64: a row's entries in a tile
    followers: Array  # int32: the cells that add the one before them
    owners: Array  # int32: each cell's sparse column
    has_missing: bool


NO_LAYOUT = Layout(
    np.empty((0, 2), np.int64),
    np.empty((1, 3), np.int64),
    np.empty(0, np.int32),
    np.empty(0, np.int64),
    np.empty(0, np.int32),
    np.empty(0, np.int32),
    False,
)


def lay_out(entries: Entries, tiles: int) -> Layout:
    defaults, bins = entries.defaults.astype(np.int64), np.diff(entries.cells)
    number, code = np.divmod(entries.codes[: entries.starts[-1]], 1 << BIN_BITS)
    lowest = np.ones(len(bins), np.int64)
    lowest[number[code == MISSING_BIN]] = MISSING_BIN
    sizes = bins - lowest - 1
    work = np.cumsum(np.bincount(number, minlength=len(bins)) + 8 * sizes)
    tile_of = np.minimum(work * tiles // max(work[-1], 1), tiles - 1)
    bounds = np.searchsorted(tile_of, np.arange(tiles + 1))
    before = np.concatenate([[0], np.cumsum(sizes)])
    tile_cells = np.concatenate(
        [[0], np.cumsum(-(-np.diff(before[bounds]) // WIDTH) * WIDTH)]
    )
    firsts = before[:-1] + (tile_cells - before[bounds])[tile_of]

    rising, falling = firsts - lowest, firsts + defaults - lowest + bins - 1
    cells = np.where(
        code < defaults[number], rising[number] + code, falling[number] - code
    )
    owners = np.repeat(np.arange(len(bins)), sizes)
    offsets = np.arange(len(owners)) - before[owners]
    places = firsts[owners] + offsets
    followers = places[(offsets != 0) & (offsets != (defaults - lowest)[owners])]
    by_place = np.zeros(tile_cells[-1], np.int32)
    by_place[places] = owners

    row_starts = entries.starts
    if tiles > 1:
        rows = np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts))
        counts = np.bincount(
            rows * tiles + tile_of[number], minlength=(len(row_starts) - 1) * tiles
        )
        row_starts = np.concatenate([[0], np.cumsum(counts)])
    return Layout(
        np.column_stack([firsts, lowest]),
        np.column_stack([bounds, tile_cells, np.searchsorted(followers, tile_cells)]),
        cells.astype(np.int32),
        row_starts,
        followers.astype(np.int32),
        by_place,
        bool((lowest == MISSING_BIN).any()),
    )


def store_entries(
    job: Job, sparse: Sparse, worker: int, division: Division, index: int, tile: int
) -> None:
    """Do a tile of a root's or two siblings' histograms."""
    built, own, inherited = family_slots(job, division, index)
    if own < 0 and inherited < 0:
        return
    layout, (rows, count) = sparse.stored, rows_of(job, built)
    pairs = tail(job.statistics, (job.nodes[built, TREE], 0, 0))
    cells, tiles = tail(sparse.cells, (worker, 0)), layout.tiles.shape[0] - 1
    starts = tail(layout.row_starts, tile)
    for position in range(count):
        prefetch(layout.cells, starts[rows[min(position + 4, count - 1)] * tiles])
        row = rows[position]
        amounts = quad(1.0, pairs[2 * row], pairs[2 * row + 1], 0.0)
        for entry in range(starts[row * tiles], starts[row * tiles + 1]):
            cell = layout.cells[entry] * QUAD
            store(cells, cell, load(cells, cell, QUAD) + amounts)
    for follower in range(
        layout.tiles[tile, FIRST_FOLLOWER], layout.tiles[tile + 1, FIRST_FOLLOWER]
    ):
        cell = layout.followers[follower] * QUAD
        store(cells, cell, load(cells, cell, QUAD) + load(cells, cell - QUAD, QUAD))

    stride = sparse.histograms.shape[2]
    added = tail(sparse.histograms, (max(own, 0), 0, 0))
    taken = tail(sparse.histograms, (max(inherited, 0), 0, 0))
    for start in range(
        layout.tiles[tile, TILE_CELL], layout.tiles[tile + 1, TILE_CELL], WIDTH
    ):
        eight = tail(cells, start * QUAD)
        sums = by_channel(
            load(eight, 0, WIDTH),
            load(eight, WIDTH, WIDTH),
            load(eight, 2 * WIDTH, WIDTH),
            load(eight, 3 * WIDTH, WIDTH),
        )
        for pair in range(QUAD):
            store(eight, pair * WIDTH, reals(0.0, WIDTH))
        for channel in range(VALUES + 1):
            cell = channel * stride + start
            if own >= 0:
                store(added, cell, sums[channel])
            if inherited >= 0:
                store(taken, cell, load(taken, cell, WIDTH) - sums[channel])


def _stored(job: Job, sparse: Sparse, target: Target, first: int, size: int) -> Planes:
    sums = tail(sparse.histograms, (job.nodes[target.node, SLOT], 0, first))
    return Planes(sums, sparse.histograms.shape[2], size, 0.0)


def is_screened(job: Job) -> bool:
    return bool(job.search.criterion == SQUARED and not job.search.constrained)


def best_of_tile(job: Job, sparse: Sparse, target: Target, tile: int) -> int:
    """Give the first column with the tile's best gain, or -1."""
    first, stop = (
        sparse.stored.tiles[tile, TILE_CELL],
        sparse.stored.tiles[tile + 1, TILE_CELL],
    )
    planes = _stored(job, sparse, target, first, stop - first)
    _, position = first_best(job, target, 0, planes, -1.0, True)
    if position < 0:
        return -1
    column: int = sparse.entries.first + sparse.stored.owners[first + position]
    return column


def read_stored_column(
    job: Job,
    sparse: Sparse,
    target: Target,
    column: int,
    size: int,
    best: float,
    lefts: Any,
) -> bool:
    """Lay out a column's running sums, unless it cannot beat `best`."""
    number = column - sparse.entries.first
    lowest, default = (
        sparse.stored.columns[number, LOWEST_BIN],
        sparse.entries.defaults[number],
    )
    first = sparse.stored.columns[number, FIRST_CELL]
    planes = _stored(job, sparse, target, first, size - lowest - 1)
    if lowest != MISSING_BIN and is_screened(job):
        # Lanes past the column's end can only let it through in vain.
        gains = best_by_lane(job, target, 0, planes, best, True)[0]
        if bits_of(gains > best) == 0:
            return False
    totals = tail(job.channels, (target.worker, 0, 0))
    for channel in range(VALUES + 1):
        own, cells = (
            tail(lefts, channel * PLANE),
            tail(planes.sums, channel * planes.stride),
        )
        own[MISSING_BIN] = 0.0
        for code in range(lowest, default):
            own[code] = cells[code - lowest]
        for code in range(default, size - 1):
            own[code] = totals[channel] - cells[default - lowest + size - 2 - code]
        for code in range(size - 1, (size + WIDTH - 1) & -WIDTH):
            own[code] = totals[channel]
    return True
