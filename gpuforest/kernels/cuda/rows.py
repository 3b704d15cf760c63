"""Passes over the trees' rows: measuring, planting and partitioning them."""

import numpy as np
from cupyx import jit

from gpuforest.formulas.elementary import magnitude
from gpuforest.formulas.fixed_point import row_amount, whole_value, whole_weight
from gpuforest.formulas.layout import (
    CHILD,
    COUNT,
    DEPTH,
    OPEN,
    SPLIT,
    START,
    TREE,
    VALUE_SCALE,
    VALUES,
    WEIGHT,
    WEIGHT_SCALE,
)
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.formulas.routing import COLUMN_SHIFT, goes_right
from gpuforest.formulas.splitting import departs
from gpuforest.kernels.cuda.collectives import (
    BLOCK,
    ROWS_PER_LANE,
    TILE_ROWS,
    WARP,
    block_scan,
    count_stripes,
    first_beyond,
    from_lane,
    lane_index,
    stripe_byte,
    thread_index,
    warp_in_grid,
    warp_sum,
)

CHUNK_ROWS = BLOCK * ROWS_PER_LANE


def _first_row(statistics: Value) -> tuple[Value, Value]:
    """Give the tree of this block's chunk, and this thread's first row in it."""
    chunks = (statistics.shape[1] + CHUNK_ROWS - 1) // CHUNK_ROWS
    tree = integer(jit.blockIdx.x) // chunks
    start = (integer(jit.blockIdx.x) - tree * chunks) * CHUNK_ROWS
    return tree, start + (thread_index() >> 5) * TILE_ROWS + lane_index()


def _add_block_sum(sums: Value, line: Value, field: Value, amount: Value) -> None:
    _, total = block_scan(amount)
    if thread_index() == 0:
        jit.atomic_add(sums, (line, field), total)


def measure(statistics: Value, sums: Value) -> None:
    tree, first = _first_row(statistics)
    weights = 0.0
    values = 0.0
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        row = first + stripe * WARP
        if row < statistics.shape[1]:
            weights += statistics[tree, row, 0]
            for field in range(1, statistics.shape[2]):
                values += magnitude(statistics[tree, row, field])
    _add_block_sum(sums, tree, 0, weights)
    _add_block_sum(sums, tree, 1, values)


def weighted_sum(values: Value, weights: Value, sums: Value) -> None:
    total = 0.0
    total_weight = 0.0
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        row = integer(jit.blockIdx.x) * CHUNK_ROWS + stripe * BLOCK + thread_index()
        if row < values.size:
            weight = weights[row] if weights.size > 0 else 1.0
            total += weight * values[row]
            total_weight += weight
    _add_block_sum(sums, 0, 0, total)
    _add_block_sum(sums, 0, 1, total_weight)


def plant(
    statistics: Value, labels: Value, units: Value, rows: Value, sums: Value
) -> None:
    """Chunks join a root's list as they finish: no sum depends on the rows' order."""
    claimed = jit.shared_memory(np.float64, 1)
    tree, first = _first_row(statistics)
    weight_scale = units[tree, WEIGHT_SCALE]
    value_scale = units[tree, VALUE_SCALE]
    marks = 0
    count = 0.0
    weights = 0.0
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        row = first + stripe * WARP
        if row < statistics.shape[1]:
            weight = whole_weight(statistics[tree, row, 0], weight_scale)
            statistics[tree, row, 0] = weight
            for field in range(1, statistics.shape[2]):
                value = statistics[tree, row, field]
                statistics[tree, row, field] = whole_value(value, value_scale)
            marks |= integer(weight > 0.0) << (8 * stripe)
            count += real(weight > 0.0)
            weights += weight
    _add_block_sum(sums, tree, WEIGHT, weights)
    for channel in range(sums.shape[1] - VALUES):
        total = 0.0
        for stripe in jit.range(ROWS_PER_LANE, unroll=True):
            if stripe_byte(marks, stripe) == 1:
                total += row_amount(
                    statistics, labels, tree, first + stripe * WARP, channel
                )
        _add_block_sum(sums, tree, VALUES + channel, total)

    through, block_count = block_scan(count)
    if thread_index() == 0:
        claimed[0] = jit.atomic_add(sums, (tree, COUNT), block_count)
    jit.syncthreads()
    position = integer(claimed[0] + from_lane(through - count, 0))
    before, totals = count_stripes(marks)
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        if stripe_byte(marks, stripe) == 1:
            rows[0, tree, position + stripe_byte(before, stripe)] = (
                first + stripe * WARP
            )
        position += stripe_byte(totals, stripe)


def close_constant(
    first: Value,
    count: Value,
    statistics: Value,
    rows: Value,
    nodes: Value,
    sums: Value,
) -> None:
    """A warp closes a node whose targets are all equal; mostly it stops at once."""
    node = first + warp_in_grid()
    if node >= first + count:
        return
    if nodes[node, OPEN] == 0:
        return
    tree = integer(nodes[node, TREE])
    size = sums[node, COUNT]
    for start in range(0, integer(size), WARP):
        position = nodes[node, START] + min(start + lane_index(), integer(size) - 1)
        row = rows[nodes[node, DEPTH] & 1, tree, position]
        differences = np.int32(0)
        for field in range(1, statistics.shape[2]):
            value = statistics[tree, row, field]
            total = sums[node, WEIGHT + field]
            if departs(
                value, statistics[tree, row, 0], total, sums[node, WEIGHT], size
            ):
                differences = np.int32(1)
        if warp_sum(differences) > 0:
            return
    jit.syncwarp()
    if lane_index() == 0:
        nodes[node, OPEN] = 0


# A stable partition. A parent of one tile takes one warp. Larger ones have their tiles
# marked and counted first, so that each tile then knows where its rows go.


def _rows_to_move(parent: Value, nodes: Value, sums: Value) -> Value:
    if parent < 0:
        return 0
    left = parent + nodes[parent, CHILD]
    if left == parent:
        return 0
    if nodes[left, OPEN] + nodes[left + 1, OPEN] == 0:
        return 0
    return integer(sums[parent, COUNT])


def count_tiles(
    index: Value, parents: Value, nodes: Value, sums: Value, tiles: Value
) -> None:
    count = _rows_to_move(parents[index], nodes, sums)
    tiles[index] = (count + TILE_ROWS - 1) // TILE_ROWS if count > TILE_ROWS else 0


def _mark_left(
    parent: Value,
    offset: Value,
    count: Value,
    by_column: Value,
    nodes: Value,
    sets: Value,
    rows: Value,
) -> Value:
    split = integer(nodes[parent, SPLIT])
    side = nodes[parent, DEPTH] & 1
    tree = integer(nodes[parent, TREE])
    start = integer(nodes[parent, START])
    marks = 0
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        # Reading past the end is avoided by repeating a row, so that loads can overlap.
        position = offset + stripe * WARP + lane_index()
        row = rows[side, tree, start + min(position, count - 1)]
        code = integer(by_column[split >> COLUMN_SHIFT, row])
        is_left = (position < count) & (not goes_right(split, code, sets, parent))
        marks |= integer(is_left) << (8 * stripe)
    return marks


def _first_tile(index: Value, tile_ends: Value) -> Value:
    return tile_ends[index - 1] if index > 0 else 0


def mark_tiles(
    parents: Value,
    tile_ends: Value,
    by_column: Value,
    nodes: Value,
    sums: Value,
    sets: Value,
    rows: Value,
    owners: Value,
    tile_marks: Value,
    lefts: Value,
) -> None:
    tile = warp_in_grid()
    if tile >= lefts.size:
        return
    index = 0
    left = np.int32(0)
    if tile < tile_ends[tile_ends.size - 1]:
        index = first_beyond(tile_ends, tile_ends.size, tile)
        parent = parents[index]
        offset = (tile - _first_tile(index, tile_ends)) * TILE_ROWS
        count = integer(sums[parent, COUNT])
        marks = _mark_left(parent, offset, count, by_column, nodes, sets, rows)
        bits = 0
        for stripe in jit.range(ROWS_PER_LANE, unroll=True):
            bits |= stripe_byte(marks, stripe) << stripe
            left += np.int32(stripe_byte(marks, stripe))
        tile_marks[tile, lane_index()] = np.uint8(bits)
        left = warp_sum(left)
    if lane_index() == 0:
        owners[tile] = index
        lefts[tile] = left


def move_rows(
    parents: Value,
    tile_ends: Value,
    by_column: Value,
    nodes: Value,
    sums: Value,
    sets: Value,
    rows: Value,
    owners: Value,
    tile_marks: Value,
    left_ends: Value,
) -> None:
    """The first warps take large parents' tiles; the rest, a small parent each."""
    tile = warp_in_grid()
    index = tile - owners.size
    if index >= parents.size or (index < 0 and tile >= tile_ends[tile_ends.size - 1]):
        return
    parent = parents[owners[tile] if index < 0 else index]
    count = _rows_to_move(parent, nodes, sums)
    offset = 0
    lefts = 0
    marks = 0
    if index < 0:
        first_tile = _first_tile(owners[tile], tile_ends)
        offset = (tile - first_tile) * TILE_ROWS
        lefts = _first_tile(tile, left_ends) - _first_tile(first_tile, left_ends)
        bits = integer(tile_marks[tile, lane_index()])
        for stripe in jit.range(ROWS_PER_LANE, unroll=True):
            marks |= ((bits >> stripe) & 1) << (8 * stripe)
    elif count == 0 or count > TILE_ROWS:
        return
    else:
        marks = _mark_left(parent, offset, count, by_column, nodes, sets, rows)

    side = nodes[parent, DEPTH] & 1
    tree = integer(nodes[parent, TREE])
    start = integer(nodes[parent, START])
    left_count = integer(sums[parent + nodes[parent, CHILD], COUNT])
    before, totals = count_stripes(marks)
    for stripe in jit.range(ROWS_PER_LANE, unroll=True):
        position = offset + stripe * WARP + lane_index()
        if position < count:
            target = lefts + stripe_byte(before, stripe)
            if stripe_byte(marks, stripe) == 0:
                target = left_count + position - target
            rows[1 - side, tree, start + target] = rows[side, tree, start + position]
        lefts += stripe_byte(totals, stripe)
