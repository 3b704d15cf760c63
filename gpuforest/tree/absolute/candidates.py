"""What each cut of each drawn column gains."""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import magnitude, maximum, minimum
from gpuforest.formulas.layout import (
    DIRECTION,
    KEY,
    LEAST_WEIGHT,
    MISSING_BIN,
    NO_GAIN,
    OPEN,
    SUPPORT,
    UNIT,
)
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where
from gpuforest.formulas.routing import cut_between
from gpuforest.formulas.splitting import (
    drawn_column,
    large_enough,
    random_fraction,
    squared_divisor,
    squared_term,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace
from gpuforest.tree.absolute.histograms import (
    BELOW,
    MASS,
    MOMENT,
    SIZE,
    code_of,
    own_sum,
)
from gpuforest.tree.absolute.sorting import Sorted
from gpuforest.tree.absolute.spans import (
    BLOCKS,
    CELLS,
    ENTRIES,
    NODE,
    ROWS,
    SHIFT,
    Spans,
    size_of,
)

# A row of `drawn` (int64), which has one for each draw of each node.
(
    COLUMN,  # -1 if there is nothing to search.
    IS_CATEGORY,
    HAS_MISSING,  # 1 if slot 0 holds the missing values of a numeric column.
    CUT_BIN,  # An extra tree's last left bin,
    CUT_SLOT,  # and the last occupied slot up to it. -1 if every cut is tried.
    _DRAWN_FIELDS,
) = range(6)

# A row of `merits` (float64), which has one for each cell of each draw.
(
    SAVING,  # Of error, in the node's whole weights.
    # Decides between equal savings, which are common: where most targets are one value,
    # no first split moves a median. It is the squared-error gain on the rows' signs.
    CONTRAST,
    MISSING_RIGHT,
    _MERIT_FIELDS,
) = range(4)


def is_better(
    saving: Value, contrast: Value, best_saving: Value, best_contrast: Value
) -> Value:
    is_tied = (saving == best_saving) & (saving >= 0.0)
    return (saving > best_saving) | (is_tied & (contrast > best_contrast))


def slot_after(
    count: Value, draw: Value, owner: Value, starts: Value, table: Value
) -> Value:
    """Give the slot of the row after the first `count`, or the last slot."""
    low = 0 * owner
    high = size_of(starts, owner, CELLS) - 1
    while anywhere(low < high):
        middle = (low + high) >> 1
        is_short = table[draw, starts[owner, ENTRIES] + middle, SIZE] <= count
        is_short = is_short & (low < high)
        low = where(is_short, middle + 1, low)
        high = where(is_short, high, middle)
    return low


def _survey(
    draw: Value,
    owner: Value,
    first_draw: Value,
    is_random: Value,
    starts: Value,
    nodes: Value,
    orders: Value,
    columns: Value,
    centres: Value,
    codes: Value,
    table: Value,
    drawn: Value,
) -> None:
    node, base = size_of(starts, owner, NODE), starts[owner, ENTRIES]
    column = drawn_column(node, first_draw + draw, nodes, orders, columns)
    drawn[draw, owner, COLUMN] = where(nodes[node, OPEN] == 1, column, -1)
    column = maximum(column, 0)
    is_numeric = columns[column, SUPPORT] == 0
    is_missing = is_numeric & (code_of(0, draw, owner, starts, codes) == MISSING_BIN)
    missing = where(is_missing, table[draw, base, SIZE], 0.0)
    drawn[draw, owner, IS_CATEGORY] = 1 - integer(is_numeric)
    drawn[draw, owner, HAS_MISSING] = integer(missing > 0.0)
    cut = 0 * column - 1
    slot = cut
    if is_random == 1:
        count = real(size_of(starts, owner, ROWS))
        low = slot_after(minimum(missing, count - 1.0), draw, owner, starts, table)
        high = slot_after(count - 1.0, draw, owner, starts, table)
        cut = cut_between(
            centres,
            column,
            code_of(low, draw, owner, starts, codes),
            code_of(high, draw, owner, starts, codes),
            random_fraction(integer(nodes[node, KEY]), column),
        )
        while anywhere(high - low > 1):
            middle = (low + high) >> 1
            is_left = code_of(middle, draw, owner, starts, codes) <= cut
            low = where(is_left, middle, low)
            high = where(is_left, high, middle)
        left = table[draw, base + low, SIZE]
        slot = where(is_numeric, slot_after(left - 1.0, draw, owner, starts, table), -1)
    drawn[draw, owner, CUT_BIN] = cut
    drawn[draw, owner, CUT_SLOT] = slot


def survey(
    kernels: Kernels,
    space: Workspace,
    spans: Spans,
    draws: range,
    codes: Array,
    table: Array,
) -> Array:
    """Describe the nodes' drawn columns: (draws, owners, fields)."""
    shape = (len(draws), spans.owners)
    drawn = kernels.empty((*shape, _DRAWN_FIELDS), kernels.xp.int64)
    settings = (draws.start, int(space.search.random_cuts), spans.starts)
    arrays = (space.nodes, space.orders, space.columns, space.centres, codes, table)
    kernels.each(_survey, shape, *settings, *arrays, drawn)
    return drawn


def left_sum(
    line: Value,
    base: Value,
    lowest: Value,
    last: Value,
    channel: Value,
    table: Value,
) -> Value:
    """Sum the slots from `lowest`, which is 0 or 1, to `last`."""
    skipped = where(lowest == 1, table[line, base, channel], 0.0)
    return table[line, base + last, channel] - skipped


def _walk(
    excess: Value,
    offset: Value,
    way: Value,
    is_left: Value,
    lowest: Value,
    last: Value,
    output: Value,
    draw: Value,
    owner: Value,
    starts: Value,
    slots: Value,
    weights: Value,
    distances: Value,
    scales: Value,
    table: Value,
) -> Value:
    """Give what one side saves, from the row at `offset` down (-1) or up (1).

    It takes the rows to a block's edge, then whole blocks, then the last one's rows.
    """
    first, shift = starts[owner, ROWS], size_of(starts, owner, SHIFT)
    line = output * slots.shape[1] + draw
    saving = 0.0 * excess
    for _ in range(2):
        block = offset >> shift
        is_going = excess > 0.0
        while anywhere(is_going):
            position = first + where(is_going, offset, 0)
            slot = slots[output, draw, position]
            is_own = ((slot >= lowest) & (slot <= last)) == is_left
            twice = real(is_going & is_own) * (2.0 * weights[output, position])
            moved = where(is_going, minimum(excess, twice), 0.0)
            saving = saving + moved * magnitude(distances[output, position])
            excess = excess - twice
            offset = offset + where(is_going, way, 0)
            is_going = (excess > 0.0) & (offset >> shift == block)
        is_going = excess > 0.0
        while anywhere(is_going):
            cells = size_of(starts, owner, CELLS)
            block = where(is_going, offset >> shift, -1)
            base = starts[owner, ENTRIES] + (block + 1) * cells
            weight = left_sum(line, base, lowest, last, MASS, table)
            moment = left_sum(line, base, lowest, last, MOMENT, table)
            end = base + cells - 1
            weight = where(is_left, weight, table[line, end, MASS] - weight)
            moment = where(is_left, moment, table[line, end, MOMENT] - moment)
            is_going = is_going & (excess > 2.0 * weight)
            scale = scales[output, starts[owner, BLOCKS] + maximum(block, 0)]
            saving = saving + where(is_going, 2.0 * moment / scale, 0.0)
            excess = excess - where(is_going, 2.0 * weight, 0.0)
            offset = offset + where(is_going, way * (1 << shift), 0)
    return saving


def _judge_cut(
    draw: Value,
    cell: Value,
    least_count: Value,
    least_kind: Value,
    starts: Value,
    owners: Value,
    nodes: Value,
    units: Value,
    columns: Value,
    drawn: Value,
    slots: Value,
    weights: Value,
    distances: Value,
    scales: Value,
    edges: Value,
    table: Value,
    merits: Value,
) -> None:
    """Judge the cut after a cell, with missing values on its left and on its right."""
    owner = owners[cell]
    last, base = cell - starts[owner, CELLS], starts[owner, ENTRIES]
    column, cut = drawn[draw, owner, COLUMN], drawn[draw, owner, CUT_SLOT]
    has_missing = drawn[draw, owner, HAS_MISSING] == 1
    count = real(size_of(starts, owner, ROWS))
    up_to = table[draw, base + last, SIZE]
    is_cut = (
        (column >= 0)
        & (drawn[draw, owner, IS_CATEGORY] >= least_kind)
        & ((cut < 0) | (last == cut) | (has_missing & (last == 0)))
        & (up_to < count)
        & (own_sum(draw, base, last, SIZE, table) > 0.0)
    )
    best_saving = 0.0 * count + NO_GAIN
    best_contrast = 0.0 * count
    missing_right = 0.0 * count
    lowest = 0
    while anywhere(is_cut):
        end = base + size_of(starts, owner, CELLS) - 1
        node = size_of(starts, owner, NODE)
        least_weight = units[nodes[node, UNIT], LEAST_WEIGHT]
        left_count = left_sum(draw, base, lowest, last, SIZE, table)
        left = left_sum(draw, base, lowest, last, MASS, table)
        right = table[draw, end, MASS] - left
        is_valid = (
            is_cut
            & large_enough(left_count, left, least_count, least_weight)
            & large_enough(count - left_count, right, least_count, least_weight)
        )
        saving = 0.0 * count
        contrast = 0.0 * count
        for output in range(slots.shape[0]):
            line = output * slots.shape[1] + draw
            left_signs = 0.0 * count
            signs = 0.0 * count
            rise = 0.0 * count  # Positive if the right side's median is the higher.
            for side in range(2):
                way = 2 * side - 1
                beyond = table[line, end, BELOW + side]
                on_left = left_sum(line, base, lowest, last, BELOW + side, table)
                left_signs = left_signs + real(way) * on_left
                signs = signs + real(way) * beyond
                # At most one side has an excess, since the node itself has none.
                is_left = 2.0 * on_left > left
                excess = maximum(2.0 * on_left - left, 2.0 * (beyond - on_left) - right)
                excess = where(is_valid, excess, 0.0)
                if anywhere(excess > 0.0):
                    rise = where(excess > 0.0, real(where(is_left, -way, way)), rise)
                    saving = saving + _walk(
                        excess,
                        edges[output, owner, side] + side - 1,
                        way,
                        is_left,
                        lowest,
                        last,
                        output,
                        draw,
                        owner,
                        starts,
                        slots,
                        weights,
                        distances,
                        scales,
                        table,
                    )
            contrast = contrast + squared_term(left_signs, signs, left, right)
            lean = (signs - left_signs) * left - left_signs * right
            direction = real(columns[maximum(column, 0), DIRECTION])
            is_valid = is_valid & (direction * where(rise == 0.0, lean, rise) >= 0.0)
        contrast = contrast / maximum(squared_divisor(left, right), 1.0)
        is_best = is_valid & is_better(saving, contrast, best_saving, best_contrast)
        best_saving = where(is_best, saving, best_saving)
        best_contrast = where(is_best, contrast, best_contrast)
        missing_right = where(is_best, real(lowest), missing_right)
        is_cut = is_cut & has_missing & (last > 0) & (lowest == 0)
        lowest += 1
    merits[draw, cell, SAVING] = best_saving
    merits[draw, cell, CONTRAST] = best_contrast
    merits[draw, cell, MISSING_RIGHT] = missing_right


def judge(
    kernels: Kernels,
    space: Workspace,
    spans: Spans,
    rows: Sorted,
    drawn: Array,
    slots: Array,
    table: Array,
    categories_only: bool,
) -> Array:
    """Give the merits of the cut after each cell: (draws, cells, fields)."""
    shape = (drawn.shape[0], spans.cells)
    merits = kernels.empty((*shape, _MERIT_FIELDS))
    kernels.each(
        _judge_cut,
        shape,
        space.search.least_count,
        int(categories_only),
        spans.starts,
        spans.cell_owners,
        space.nodes,
        space.units,
        space.columns,
        drawn,
        slots,
        rows.weights,
        rows.distances,
        rows.scales,
        rows.edges,
        table,
        merits,
    )
    return merits
