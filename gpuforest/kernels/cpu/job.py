"""What the CPU's split search is given."""

from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.layout import BINS
from gpuforest.kernels.workspace import Search

QUAD = 4  # A cell of up to two value channels is one vector of four.
BLOCK_ROWS = 1024  # Rows whose amounts are gathered at once.
TILE_COLUMNS = 32  # Most columns whose histograms are filled at once.
COLUMN_CELLS = BINS + 2  # The extra two keep columns off each other's cache sets.
FEW_ROWS = 96  # Up to here, reading a node's rows beats scanning stored bins.

# Entries of a worker's `integers`.
OCCUPIED, SORT_KEYS, BEST_SET, MASK, BATCH = 0, BINS, 2 * BINS, 3 * BINS, 3 * BINS + 8
MEMBERS = BATCH + TILE_COLUMNS  # Then the value channels present, and their inverse.

# Columns of `tickets`, which let several items work on one node.
LOCK, BEST_DRAW, FINISHED_PARTS = range(3)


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
    histograms: Array  # (slots, columns, cells * QUAD)
    cells: Array  # (workers, ...) histograms, which are all zero between uses
    amounts: Array  # (workers, BLOCK_ROWS * QUAD)
    channels: Array  # (workers, 3, ...) a node's totals, and running and best left sums
    integers: Array  # (workers, ...)
    tickets: Array  # (nodes of the step, 2 + tiles), or empty


class Division(NamedTuple):
    """How a step is cut into items."""

    first: int
    count: int
    first_slot: int  # -1 unless the items fill stored histograms.
    run: int  # Nodes in an item.
    tiles: int  # Items that share a node's columns, or else its draws.
    parts: int  # Items that share a stored histogram's rows.
    first_draw: int
    stop_draw: int
