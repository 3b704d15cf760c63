"""Where each of some nodes has its share of the search's flat arrays.

A node's index among those nodes is its *owner* number. For one drawn column it has a
*cell* for each bin, or for each row if that takes fewer; a cell's *slot* is its index
in the node. A histogram has an *entry* for each cell of each block of rows, after one
for each cell of the whole node. A node of a single block has only the latter.
"""

from typing import NamedTuple

from gpuforest.arrays import Array, to_host
from gpuforest.formulas.elementary import maximum, minimum
from gpuforest.formulas.layout import COUNT, OPEN
from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    binary_exponent,
    integer,
    where,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace

# A row of `Spans.starts` (int64): sums over earlier owners. `size_of` gives one's own.
(
    ROWS,
    BLOCKS,
    CELLS,
    ENTRIES,
    NODE,
    SHIFT,  # A block has 2 ** SHIFT rows.
    BY_ROW,  # 1 if there is a cell for each row.
    _FIELDS,
) = range(8)

_LEAST_SHIFT = 7


class Spans(NamedTuple):
    starts: Array  # (owners + 1, 7) int64
    block_owners: Array  # (blocks,) int64
    cell_owners: Array  # (cells,) int64
    owners: int
    rows: int
    blocks: int
    cells: int
    entries: int


def size_of(starts: Value, owner: Value, field: Value) -> Value:
    return starts[owner + 1, field] - starts[owner, field]


def block_rows(starts: Value, owner: Value, block: Value) -> tuple[Value, Value]:
    """Give the position of a block's first row, and its number of rows."""
    length = 1 << size_of(starts, owner, SHIFT)
    first = starts[owner, ROWS] + (block - starts[owner, BLOCKS]) * length
    return first, minimum(length, starts[owner + 1, ROWS] - first)


def _measure(
    line: Value, bins: Value, chosen: Value, nodes: Value, sums: Value, sizes: Value
) -> None:
    """Give the sizes of the owner before `line`, and so zeros on the first line."""
    node = chosen[maximum(line - 1, 0)]
    count = sums[node, COUNT]
    rows = integer(count)
    # Blocks of about sqrt(rows) balance the histograms' size against the walks' length.
    shift = maximum((integer(binary_exponent(count)) >> 1) + 1, _LEAST_SHIFT)
    blocks = ((rows - 1) >> shift) + 1
    is_open = nodes[node, OPEN] == 1
    # A node of one block can afford to rank its rows by comparing all pairs.
    by_row = is_open & (blocks == 1) & (rows < bins)
    cells = where(by_row, rows, where(is_open, bins, 1))
    used = integer(line > 0)
    sizes[line, ROWS] = used * rows
    sizes[line, BLOCKS] = used * blocks
    sizes[line, CELLS] = used * cells
    sizes[line, ENTRIES] = used * cells * (blocks + integer(blocks > 1))
    sizes[line, NODE] = used * node
    sizes[line, SHIFT] = used * shift
    sizes[line, BY_ROW] = used * integer(by_row)


def _find_owner(item: Value, field: Value, starts: Value, owners: Value) -> None:
    low = 0 * item
    high = low + (starts.shape[0] - 1)
    while anywhere(high - low > 1):
        middle = (low + high) >> 1
        is_reached = starts[middle, field] <= item
        low = where(is_reached, middle, low)
        high = where(is_reached, high, middle)
    owners[item] = low


def lay_out(kernels: Kernels, space: Workspace, chosen: Array, bins: int) -> Spans:
    """Make room for the chosen nodes, which have rows, and columns of up to `bins`."""
    xp, owners = kernels.xp, chosen.shape[0]
    sizes = kernels.empty((owners + 1, _FIELDS), xp.int64)
    kernels.each(_measure, owners + 1, bins, chosen, space.nodes, space.sums, sizes)
    starts = xp.cumulative_sum(sizes, axis=0)
    rows, blocks, cells, entries = to_host(starts[-1, :NODE]).tolist()
    block_owners = kernels.empty(blocks, xp.int64)
    cell_owners = kernels.empty(cells, xp.int64)
    kernels.each(_find_owner, blocks, BLOCKS, starts, block_owners)
    kernels.each(_find_owner, cells, CELLS, starts, cell_owners)
    return Spans(
        starts, block_owners, cell_owners, owners, rows, blocks, cells, entries
    )
