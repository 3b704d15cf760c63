"""Passes over the trees' rows: listing them, looking for variation, and partitioning.

No sum depends on the order of a node's rows, so each warp claims room with an atomic
add, and one pass is enough.
"""

from typing import Any

import numpy as np
from cupyx import jit

from gpuforest.formulas.entries import Entries, sparse_bin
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
    WARP,
    block_scan,
    from_lane,
    lane_index,
    lanes_where,
    marks_before,
    thread_index,
    warp_sum,
)
from gpuforest.kernels.cuda.intrinsics import atomic_add, count_bits
from gpuforest.kernels.cuda.queues import Queue, enqueue_tiles, tile_of_warp
from gpuforest.kernels.cuda.tags import make_tag

STRIPES = 8  # A warp loads this many runs of 32 rows before it uses any.
CHUNK_ROWS = BLOCK * STRIPES
CONSTANT_TILE_ROWS = 2048

variant: Any = None  # Here, whether there are sparse columns.


def _clear(stale: Value) -> None:
    """Zero the histograms that are built next, which spares a launch of its own."""
    first = integer(jit.blockIdx.x) * BLOCK + thread_index()
    for cell in range(first, stale.size + 0, integer(jit.gridDim.x) * BLOCK):
        stale[cell] = 0


def _add_block_sum(sums: Value, line: Value, field: Value, amount: Value) -> None:
    _, total = block_scan(integer(amount))
    if thread_index() == 0:
        atomic_add(sums, (line, field), real(total))


def start_roots(
    statistics: Value,
    labels: Value,
    units: Value,
    rows: Value,
    tags: Value,
    sums: Value,
    stale: Value,
) -> None:
    claimed = jit.shared_memory(np.float64, 1)
    _clear(stale)
    chunks = (statistics.shape[1] + CHUNK_ROWS - 1) // CHUNK_ROWS
    tree = integer(jit.blockIdx.x) // chunks
    if tree >= statistics.shape[0]:
        return
    first = (jit.blockIdx.x - tree * chunks) * CHUNK_ROWS
    first += (thread_index() >> 5) * WARP * STRIPES + lane_index()
    marks = np.uint32(0)
    weights = 0.0
    for stripe in jit.range(STRIPES, unroll=True):
        row = first + stripe * WARP
        if row < statistics.shape[1]:
            weight = whole_weight(statistics[tree, row, 0], units[tree, WEIGHT_SCALE])
            statistics[tree, row, 0] = weight
            for field in range(1, statistics.shape[2]):
                value = statistics[tree, row, field]
                statistics[tree, row, field] = whole_value(
                    value, units[tree, VALUE_SCALE]
                )
            marks |= np.uint32(integer(weight > 0.0) << stripe)
            weights += weight
    _add_block_sum(sums, tree, WEIGHT, weights)
    for channel in range(sums.shape[1] - VALUES):
        total = 0.0
        for stripe in jit.range(STRIPES, unroll=True):
            if (marks >> stripe) & 1:
                total += row_amount(
                    statistics, labels, tree, first + stripe * WARP, channel
                )
        _add_block_sum(sums, tree, VALUES + channel, total)

    through, block_count = block_scan(integer(count_bits(marks)))
    if thread_index() == 0:
        claimed[0] = atomic_add(sums, (tree, COUNT), real(block_count))
    jit.syncthreads()
    position = integer(claimed[0]) + from_lane(through - count_bits(marks), 0)
    for stripe in jit.range(STRIPES, unroll=True):
        listed = lanes_where((marks >> stripe) & 1 == 1)
        if (marks >> stripe) & 1:
            row = first + stripe * WARP
            rows[0, tree, position + marks_before(listed)] = row
            if tags.size > 0:
                tag = make_tag(labels[row, 0], integer(statistics[tree, row, 0]))
                tags[0, tree, position + marks_before(listed)] = tag
        position += count_bits(listed)


def queue_open(
    index: Value, first: Value, nodes: Value, sums: Value, queue: Queue
) -> None:
    count = integer(sums[first + index, COUNT]) * nodes[first + index, OPEN]
    enqueue_tiles(queue, index, count, CONSTANT_TILE_ROWS)


def find_variation(
    first: Value,
    queue: Queue,
    statistics: Value,
    rows: Value,
    nodes: Value,
    sums: Value,
    varies: Value,
) -> None:
    """A warp looks in a tile for a target unlike the rest; mostly it stops at once."""
    index, tile = tile_of_warp(queue, varies.size + 0)
    if index < 0:
        return
    node = first + index
    size = sums[node, COUNT]
    tree = integer(nodes[node, TREE])
    stop = min(integer(size), (tile + 1) * CONSTANT_TILE_ROWS) * nodes[node, OPEN]
    for start in range(tile * CONSTANT_TILE_ROWS, stop, WARP):
        position = nodes[node, START] + min(start + lane_index(), stop - 1)
        row = rows[nodes[node, DEPTH] & 1, tree, position]
        differs = False
        for field in range(1, statistics.shape[2]):
            value = statistics[tree, row, field]
            total = sums[node, WEIGHT + field]
            differs |= departs(
                value, statistics[tree, row, 0], total, sums[node, WEIGHT], size
            )
        if lanes_where(differs) != 0:
            if lane_index() == 0:
                atomic_add(varies, index, 1)
            return


def close_constant(index: Value, first: Value, varies: Value, nodes: Value) -> None:
    if varies[index] == 0:
        nodes[first + index, OPEN] = 0


def _rows_to_move(parent: Value, nodes: Value, sums: Value) -> Value:
    if parent < 0:
        return 0
    left = parent + nodes[parent, CHILD]
    if left == parent:
        return 0
    if nodes[left, OPEN] + nodes[left + 1, OPEN] == 0:
        return 0
    return integer(sums[parent, COUNT])


def queue_parent(
    index: Value,
    parents: Value,
    tile_rows: Value,
    nodes: Value,
    sums: Value,
    queue: Queue,
    cursors: Value,
) -> None:
    cursors[index] = 0
    enqueue_tiles(queue, index, _rows_to_move(parents[index], nodes, sums), tile_rows)


def _bin_by_column(
    by_column: Value, entries: Entries, row: Value, column: Value
) -> Value:
    if variant:
        if column >= entries.first:
            return sparse_bin(entries, row, column)
    return integer(by_column[column, row])


def partition(
    parents: Value,
    tile_rows: Value,
    queue: Queue,
    cursors: Value,
    by_column: Value,
    entries: Entries,
    nodes: Value,
    sums: Value,
    sets: Value,
    rows: Value,
    tags: Value,
    stale: Value,
) -> None:
    """A warp marks a tile's left rows, claims room for both sides, and moves them.

    A cursor holds the right rows so far in its high half, and the left in its low.
    """
    _clear(stale)
    index, tile = tile_of_warp(queue, parents.size + 0)
    if index < 0:
        return
    parent = parents[index]
    count = _rows_to_move(parent, nodes, sums)
    if count == 0:
        return
    size = min(count - tile * tile_rows, tile_rows)
    split = integer(nodes[parent, SPLIT])
    side = nodes[parent, DEPTH] & 1
    tree = integer(nodes[parent, TREE])
    first = nodes[parent, START] + tile * tile_rows
    marks = np.uint32(0)
    for start in range(0, size, STRIPES * WARP):
        for stripe in jit.range(STRIPES, unroll=True):
            # Repeating the last row avoids a branch, so that the loads can overlap.
            offset = start + stripe * WARP + lane_index()
            row = rows[side, tree, first + min(offset, size - 1)]
            code = _bin_by_column(by_column, entries, row, split >> COLUMN_SHIFT)
            is_left = (offset < size) & (not goes_right(split, code, sets, parent))
            marks |= np.uint32(integer(is_left) << (offset >> 5))

    lefts = integer(warp_sum(count_bits(marks)))
    claimed = 0
    if count > tile_rows and lane_index() == 0:
        claimed = atomic_add(cursors, index, ((size - lefts) << 32) | lefts)
    claimed = from_lane(claimed, 0)
    left = nodes[parent, START] + (claimed & 0xFFFFFFFF)
    right = nodes[parent + nodes[parent, CHILD] + 1, START] + (claimed >> 32)
    for start in range(0, size, WARP):
        is_left = (marks >> (start >> 5)) & 1 == 1
        stripe_marks = lanes_where(is_left)
        before = marks_before(stripe_marks)
        if start + lane_index() < size:
            source = first + start + lane_index()
            target = left + before if is_left else right + lane_index() - before
            rows[1 - side, tree, target] = rows[side, tree, source]
            if tags.size > 0:
                tags[1 - side, tree, target] = tags[side, tree, source]
        left += count_bits(stripe_marks)
        right += WARP - count_bits(stripe_marks)
