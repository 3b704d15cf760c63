"""Running sums over a drawn column's cells, for each block of a node's sorted rows."""

from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import maximum, minimum
from gpuforest.formulas.entries import Entries, bin_at
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where
from gpuforest.formulas.splitting import drawn_column
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace
from gpuforest.tree.absolute.sorting import Sorted
from gpuforest.tree.absolute.spans import (
    BLOCKS,
    BY_ROW,
    CELLS,
    ENTRIES,
    NODE,
    ROWS,
    Spans,
    block_rows,
    size_of,
)

# An entry of a histogram (whole float64), over its cell and those before it.
(
    SIZE,  # Rows.
    MASS,  # Their weight,
    BELOW,  # that of those below the node's median,
    ABOVE,  # and above it.
    MOMENT,
    CHANNELS,
) = range(6)


class Slots(NamedTuple):
    """Both are (outputs, draws, positions) int16."""

    of_rows: Array
    # Where a node has a cell for each row, its bins in rising order. Rows of one bin
    # all take the first of their cells.
    codes: Array


def code_of(
    slot: Value, draw: Value, owner: Value, starts: Value, codes: Value
) -> Value:
    by_row = size_of(starts, owner, BY_ROW)
    code = integer(codes[0, draw, starts[owner, ROWS] + by_row * slot])
    return where(by_row == 1, code, slot)


def own_sum(
    line: Value, base: Value, slot: Value, channel: Value, table: Value
) -> Value:
    """Give one cell's sum, without those before it."""
    before = table[line, base + maximum(slot - 1, 0), channel]
    return table[line, base + slot, channel] - where(slot > 0, before, 0.0)


def _read_bins(
    block: Value,
    draw: Value,
    first_draw: Value,
    starts: Value,
    owners: Value,
    nodes: Value,
    orders: Value,
    columns: Value,
    bins: Value,
    entries: Entries,
    rows: Value,
    found: Value,
    slots: Value,
) -> None:
    owner = owners[block]
    node = size_of(starts, owner, NODE)
    column = maximum(drawn_column(node, first_draw + draw, nodes, orders, columns), 0)
    first, length = block_rows(starts, owner, block)
    for output in range(rows.shape[0]):
        step = 0
        while anywhere(step < length):
            position = first + minimum(step, length - 1)
            code = bin_at(bins, entries, rows[output, position], column)
            found[output, draw, position] = code
            slots[output, draw, position] = code
            step += 1


def _rank_row(
    draw: Value,
    cell: Value,
    starts: Value,
    owners: Value,
    found: Value,
    slots: Value,
    codes: Value,
) -> None:
    """Rank the row of a cell, where each has one. Other nodes' slots are their bins."""
    owner = owners[cell]
    by_row = size_of(starts, owner, BY_ROW)
    first = starts[owner, ROWS]
    count = by_row * size_of(starts, owner, ROWS)
    offset = by_row * (cell - starts[owner, CELLS])
    if anywhere(by_row == 1):
        for output in range(found.shape[0]):
            code = integer(found[output, draw, first + offset])
            lower = 0 * code
            earlier = 0 * code
            step = 0
            while anywhere(step < count):
                other = found[output, draw, first + where(step < count, step, offset)]
                lower = lower + integer(other < code)
                earlier = earlier + integer((other == code) & (step < offset))
                step += 1
            slots[output, draw, first + offset] = where(by_row == 1, lower, code)
            codes[output, draw, first + lower + earlier] = code


def find_slots(
    kernels: Kernels, space: Workspace, spans: Spans, rows: Sorted, draws: range
) -> Slots:
    shape = (rows.rows.shape[0], len(draws), spans.rows)
    found, of_rows = (kernels.empty(shape, kernels.xp.int16) for _ in range(2))
    slots = Slots(of_rows, kernels.zeros(shape, kernels.xp.int16))
    kernels.each(
        _read_bins,
        (spans.blocks, len(draws)),
        draws.start,
        spans.starts,
        spans.block_owners,
        space.nodes,
        space.orders,
        space.columns,
        space.bins,
        space.entries,
        rows.rows,
        found,
        of_rows,
    )
    arrays = (spans.starts, spans.cell_owners, found, *slots)
    kernels.each(_rank_row, (len(draws), spans.cells), *arrays)
    return slots


def _accumulate(
    line: Value,
    first: Value,
    stride: Value,
    count: Value,
    is_running: Value,
    table: Value,
) -> None:
    """Sum `count` entries: each with those before it, or else all into the first."""
    size = 0.0 * real(first)
    mass, below, above, moment = size, size, size, size
    step = 0
    while anywhere(step < count):
        entry = first + minimum(step, count - 1) * stride
        size = where(step < count, size + table[line, entry, SIZE], size)
        mass = where(step < count, mass + table[line, entry, MASS], mass)
        below = where(step < count, below + table[line, entry, BELOW], below)
        above = where(step < count, above + table[line, entry, ABOVE], above)
        moment = where(step < count, moment + table[line, entry, MOMENT], moment)
        target = where(is_running == 1, entry, first)
        table[line, target, SIZE] = size
        table[line, target, MASS] = mass
        table[line, target, BELOW] = below
        table[line, target, ABOVE] = above
        table[line, target, MOMENT] = moment
        step += 1


def _sum_block(
    draw: Value,
    block: Value,
    starts: Value,
    owners: Value,
    slots: Value,
    weights: Value,
    distances: Value,
    moments: Value,
    table: Value,
) -> None:
    owner = owners[block]
    first, length = block_rows(starts, owner, block)
    cells = size_of(starts, owner, CELLS)
    number = block - starts[owner, BLOCKS] + integer(size_of(starts, owner, BLOCKS) > 1)
    base = starts[owner, ENTRIES] + number * cells
    for output in range(slots.shape[0]):
        line = output * slots.shape[1] + draw
        step = 0
        while anywhere(step < length):
            position = first + minimum(step, length - 1)
            entry = base + slots[output, draw, position]
            used = real(step < length)
            weight = used * weights[output, position]
            distance = distances[output, position]
            table[line, entry, SIZE] += used
            table[line, entry, MASS] += weight
            table[line, entry, BELOW] += where(distance < 0.0, weight, 0.0)
            table[line, entry, ABOVE] += where(distance > 0.0, weight, 0.0)
            table[line, entry, MOMENT] += used * moments[output, position]
            step += 1
        _accumulate(line, base, 1, cells, 1, table)


def _add_blocks(
    line: Value, cell: Value, starts: Value, owners: Value, table: Value
) -> None:
    owner = owners[cell]
    blocks, cells = size_of(starts, owner, BLOCKS), size_of(starts, owner, CELLS)
    entry = starts[owner, ENTRIES] + cell - starts[owner, CELLS]
    if anywhere(blocks > 1):
        _accumulate(line, entry, cells, where(blocks > 1, blocks + 1, 1), 0, table)


def sum_cells(kernels: Kernels, spans: Spans, rows: Sorted, slots: Array) -> Array:
    """Give the histograms: (lines, entries, channels), by output and then draw.

    A whole node's MOMENT means something only if its blocks' moments share a scale.
    """
    outputs, draws, _ = slots.shape
    table = kernels.zeros((outputs * draws, spans.entries, CHANNELS))
    arrays = (spans.block_owners, slots, rows.weights, rows.distances, rows.moments)
    kernels.each(_sum_block, (draws, spans.blocks), spans.starts, *arrays, table)
    if spans.blocks > spans.owners:
        shape = (outputs * draws, spans.cells)
        kernels.each(_add_blocks, shape, spans.starts, spans.cell_owners, table)
    return table
