"""What the CPU's split search is given."""

from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.layout import BINS
from gpuforest.kernels.workspace import Search

QUAD = 4  # A cell of up to two value channels is one vector of four.
BLOCK_ROWS = 1024  # Rows whose amounts are gathered at once.
TILE_COLUMNS = 32  # Most columns whose histograms are filled at once.
PLANE = BINS + 8  # A column's cells. The extra ones keep columns off one cache set.
AHEAD = 24  # Rows between a prefetch and its use.
RANKED_ROWS = 128  # Up to here, a node's cells may go by rank, not by bin.
SCREENED_ROWS = 16  # Up to here, comparing all pairs of rows beats any histogram.

# Entries of a worker's `integers`.
OWN_BINS, RANKED_BINS, SORT_KEYS, ORDER, BEST_SET = range(0, 5 * PLANE, PLANE)
MEMBERS = 5 * PLANE  # Then the value channels present, and their inverse.

# Columns of `Packing.layout`.
FIRST_COLUMN, LOWEST_BIN, RADIX = range(3)

# Columns of `tickets`, which let several items work on one node.
LOCK, BEST_DRAW, FINISHED_PARTS = range(3)


class Packing(NamedTuple):
    """Neighbouring columns of few bins, as the digits of one byte.

    One add then serves a row's bins in all of them. The first is the highest digit.
    """

    codes: Array  # (rows, packs) uint8, or the plain bins if packing gains too little
    layout: (
        Array  # (columns + 1, 3) int64. FIRST_COLUMN goes by pack, the rest by column.
    )
    packs: int
    packed_rows: int  # Fewer do not pay for taking the packs' cells apart.
    few_rows: int  # Up to here, reading a node's rows beats scanning stored bins.


class Job(NamedTuple):
    search: Search
    bins: Array
    by_column: Array
    columns: Array
    centres: Array
    orders: Array
    labels: Array
    statistics: Array
    rows: Array
    units: Array
    nodes: Array
    scores: Array
    sums: Array
    left_sums: Array
    sets: Array
    histograms: Array  # (slots, columns, 3, bins): sums up to and including each bin
    packing: Packing
    tickets: Array  # (nodes of the step, 2 + tiles), or empty
    cells: Array  # (workers, ...) histograms, which are all zero between uses
    amounts: Array  # (workers, BLOCK_ROWS * QUAD)
    lefts: Array  # (workers, 2, channels, PLANE) left sums, and another order of them
    channels: Array  # (workers, 2, ...) a node's totals, and its best left sums
    integers: Array  # (workers, ...)


class Division(NamedTuple):
    """How a step is cut into items."""

    first: int
    size: int
    first_slot: int  # -1 unless the items fill stored histograms.
    run: int  # Nodes in an item.
    tiles: int  # Items that share a node's columns, or else its draws.
    parts: int  # Items that share a stored histogram's rows.
    first_draw: int
    stop_draw: int
    sparse_tiles: int = 0  # Of the tiles, the last ones.
