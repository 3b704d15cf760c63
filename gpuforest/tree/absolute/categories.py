"""Put a categorical column's levels in an order, of which every cut is a candidate.

Levels go by their rows' mean rank among the node's targets. Unlike their mean target,
an outlier cannot move that; unlike their mean sign, it tells apart the levels that lie
wholly on one side of the median.
"""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import maximum, minimum
from gpuforest.formulas.layout import KEY, SUPPORT
from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    integer,
    nearest,
    real,
    where,
)
from gpuforest.formulas.random import ORDER_STREAM, derive
from gpuforest.formulas.splitting import category_rank, random_category_rank
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace
from gpuforest.tree.absolute.candidates import COLUMN
from gpuforest.tree.absolute.histograms import (
    MASS,
    MOMENT,
    SIZE,
    Slots,
    code_of,
    own_sum,
)
from gpuforest.tree.absolute.sorting import Sorted, count_below
from gpuforest.tree.absolute.spans import (
    CELLS,
    ENTRIES,
    NODE,
    ROWS,
    Spans,
    block_rows,
    size_of,
)

_ABSENT = 1 << 62  # The rank of a cell with no rows.


def _weigh_ranks(
    output: Value,
    block: Value,
    starts: Value,
    owners: Value,
    weights: Value,
    distances: Value,
    amounts: Value,
) -> None:
    owner = owners[block]
    start, count = starts[owner, ROWS], size_of(starts, owner, ROWS)
    first, length = block_rows(starts, owner, block)
    step = 0
    while anywhere(step < length):
        position = first + minimum(step, length - 1)
        distance = distances[output, position]
        below = count_below(distance, 0, output, start, count, distances)
        up_to = count_below(distance, 1, output, start, count, distances)
        share = real(below + up_to - count) / real(count)
        amounts[output, position] = nearest(weights[output, position] * share)
        step += 1


def with_ranks(kernels: Kernels, spans: Spans, rows: Sorted) -> Sorted:
    """Put in place of the moments each row's weight times its rank, from -1 to 1."""
    amounts = kernels.empty(rows.moments.shape)
    arrays = (spans.starts, spans.block_owners, rows.weights, rows.distances, amounts)
    kernels.each(_weigh_ranks, rows.scales.shape, *arrays)
    return rows._replace(moments=amounts)


def _rank_cell(
    draw: Value,
    cell: Value,
    turn: Value,
    turns: Value,
    is_random: Value,
    smoothing: Value,
    starts: Value,
    owners: Value,
    nodes: Value,
    columns: Value,
    drawn: Value,
    codes: Value,
    table: Value,
    ranks: Value,
) -> None:
    owner = owners[cell]
    slot, base = cell - starts[owner, CELLS], starts[owner, ENTRIES]
    last = base + size_of(starts, owner, CELLS) - 1
    column = maximum(drawn[draw, owner, COLUMN], 0)
    code = code_of(slot, draw, owner, starts, codes)
    key = integer(nodes[size_of(starts, owner, NODE), KEY])
    # Of more outputs than there are turns, each node takes a few at random.
    outputs = codes.shape[0] + 0
    output = (turn + integer(outputs > turns) * derive(key, ORDER_STREAM)) % outputs
    line = output * codes.shape[1] + draw
    count = own_sum(line, base, slot, SIZE, table)
    rank = random_category_rank(key, column, code)
    if is_random == 0:
        rank = category_rank(
            code,
            count,
            maximum(own_sum(line, base, slot, MASS, table), 1.0),
            own_sum(line, base, slot, MOMENT, table),
            table[line, last, SIZE],
            table[line, last, MASS],
            table[line, last, MOMENT],
            smoothing,
            real(columns[column, SUPPORT]),
        )
    ranks[draw, cell] = where(count > 0.0, rank, _ABSENT)


def _place_cell(
    draw: Value,
    cell: Value,
    starts: Value,
    owners: Value,
    columns: Value,
    drawn: Value,
    ranks: Value,
    places: Value,
) -> None:
    owner = owners[cell]
    first, rank = starts[owner, CELLS], ranks[draw, cell]
    is_category = columns[maximum(drawn[draw, owner, COLUMN], 0), SUPPORT] > 0
    cells = where(is_category & (rank != _ABSENT), size_of(starts, owner, CELLS), 0)
    place = where(is_category, 0, cell - first)
    step = 0
    while anywhere(step < cells):
        other = ranks[draw, where(step < cells, first + step, cell)]
        place = place + integer(other < rank)
        step += 1
    places[draw, cell] = where(rank == _ABSENT, -1, place)


def _move_rows(
    draw: Value,
    block: Value,
    starts: Value,
    owners: Value,
    places: Value,
    slots: Value,
    moved: Value,
) -> None:
    owner = owners[block]
    first, length = block_rows(starts, owner, block)
    for output in range(slots.shape[0]):
        step = 0
        while anywhere(step < length):
            position = first + minimum(step, length - 1)
            cell = starts[owner, CELLS] + slots[output, draw, position]
            moved[output, draw, position] = places[draw, cell]
            step += 1


def reorder(
    kernels: Kernels,
    space: Workspace,
    spans: Spans,
    drawn: Array,
    slots: Slots,
    table: Array,
    turn: int,
) -> tuple[Array, Array]:
    """Order levels by the ranks of this turn's output, which `table` has summed.

    Gives each cell's new slot, or -1 if it is empty, and then each row's.
    """
    xp, search, draws = kernels.xp, space.search, drawn.shape[0]
    shape, layout = (draws, spans.cells), (spans.starts, spans.cell_owners)
    ranks, places = kernels.empty(shape, xp.int64), kernels.empty(shape, xp.int64)
    settings = (turn, search.orderings, int(search.random_cuts), search.smoothing)
    arrays = (space.nodes, space.columns, drawn, slots.codes, table, ranks)
    kernels.each(_rank_cell, shape, *settings, *layout, *arrays)
    kernels.each(_place_cell, shape, *layout, space.columns, drawn, ranks, places)
    moved = kernels.empty(slots.of_rows.shape, xp.int16)
    lists = (spans.starts, spans.block_owners, places, slots.of_rows, moved)
    kernels.each(_move_rows, (draws, spans.blocks), *lists)
    return places, moved
