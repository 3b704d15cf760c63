"""Passes over the trees' rows: listing them in the roots, and partitioning them."""

from typing import Any

from gpuforest.formulas.fixed_point import whole_value, whole_weight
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
from gpuforest.formulas.primitives import integer, real, where
from gpuforest.formulas.routing import (
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    goes_right,
    threshold_goes_right,
)
from gpuforest.kernels.cpu.instructions import atomic_add, lock, unlock
from gpuforest.kernels.cpu.sparse import spread_column
from gpuforest.kernels.cpu.views import stack_bytes, tail

CHUNK_ROWS = 4096  # Rows that stay in cache between two loops.
_RUN_ROWS = 256


def _chunk(item: int, rows: int) -> tuple[int, int, int]:
    chunks = (rows + CHUNK_ROWS - 1) // CHUNK_ROWS
    start = item % chunks * CHUNK_ROWS
    return item // chunks, start, min(start + CHUNK_ROWS, rows)


def start_roots_chunk(item: int, worker: int, arguments: Any) -> None:
    """Chunks join a root's list as they finish: no sum depends on the rows' order."""
    statistics, labels, units, rows, sums, locks, scratch = arguments
    tree, start, stop = _chunk(item, statistics.shape[1])
    own = tail(scratch, (worker, 0))
    for channel in range(sums.shape[1]):
        own[channel] = 0.0
    weight_scale, value_scale = units[tree, WEIGHT_SCALE], units[tree, VALUE_SCALE]
    count, weights = 0, 0.0
    if statistics.shape[2] == 2:
        pairs, values = tail(statistics, (tree, 0, 0)), 0.0
        for row in range(start, stop):
            pairs[2 * row] = whole_weight(pairs[2 * row], weight_scale)
            pairs[2 * row + 1] = whole_value(pairs[2 * row + 1], value_scale)
        for row in range(start, stop):
            count += pairs[2 * row] > 0.0
            weights += pairs[2 * row]
            values += pairs[2 * row + 1]
        own[VALUES] = values
    else:
        for row in range(start, stop):
            weight = whole_weight(statistics[tree, row, 0], weight_scale)
            statistics[tree, row, 0] = weight
            count += weight > 0.0
            weights += weight
            for output in range(labels.shape[1]):
                own[VALUES + labels[row, output]] += weight
            for field in range(1, statistics.shape[2]):
                value = whole_value(statistics[tree, row, field], value_scale)
                statistics[tree, row, field] = value
                own[WEIGHT + field] += value
    own[COUNT], own[WEIGHT] = real(count), weights

    lock(locks, tree)
    listed = tail(rows, (0, tree, integer(sums[tree, COUNT])))
    for channel in range(sums.shape[1]):
        sums[tree, channel] += own[channel]
    unlock(locks, tree)
    if count == stop - start:
        for position in range(count):
            listed[position] = start + position
        return
    position, row = 0, start
    while position < count:
        listed[position] = row
        position += statistics[tree, row, 0] > 0.0
        row += 1


def _divide(
    source: Any,
    count: int,
    split: int,
    codes: Any,
    sets: Any,
    parent: int,
    divided: Any,
    rights: int,
) -> int:
    """Copy left rows to the start of `divided`, and others to `rights`. Count the left.

    All of a run's bins are loaded before any row is stored. A load may otherwise wait
    to learn where the store before it goes, and so for that row's cache miss.
    """
    sides, lefts = stack_bytes(_RUN_ROWS), 0
    for start in range(0, count, _RUN_ROWS):
        own, size = tail(source, start), min(_RUN_ROWS, count - start)
        if split & CATEGORY_SPLIT:
            for entry in range(size):
                sides[entry] = goes_right(split, codes[own[entry]], sets, parent)
        else:
            for entry in range(size):
                sides[entry] = threshold_goes_right(split, codes[own[entry]])
        for entry in range(size):
            is_right = sides[entry]
            divided[where(is_right != 0, rights, lefts)] = own[entry]
            lefts, rights = lefts + 1 - is_right, rights + is_right
    return lefts


def _codes_of(
    by_column: Any, sparse: Any, worker: int, column: int, rows: Any, count: int
) -> Any:
    """Give a column's bins by row, of which those of `rows` are sure to be there."""
    if sparse is not None:  # noqa: SIM102 (Numba needs this test alone)
        if column >= by_column.shape[0]:
            codes = tail(sparse[2], (worker, 0))
            spread_column(sparse[0], sparse[1], column, rows, count, codes)
            return codes
    return tail(by_column, (column, 0))


def partition_item(item: int, worker: int, arguments: Any) -> None:
    """An item is a run of parents, or one of several parts of a single parent.

    Parts divide a chunk at a time, then claim room for its two sides.
    """
    (
        run,
        parts,
        parents,
        by_column,
        nodes,
        sums,
        sets,
        rows,
        cursors,
        scratch,
        sparse,
    ) = arguments
    first, part = item // parts * run, item % parts
    for index in range(first, min(first + run, parents.shape[0])):
        parent = parents[index]
        left = parent + nodes[parent, CHILD] if parent >= 0 else parent
        if left == parent or not (nodes[left, OPEN] or nodes[left + 1, OPEN]):
            continue
        side, tree, start = (
            nodes[parent, DEPTH] & 1,
            nodes[parent, TREE],
            nodes[parent, START],
        )
        source, target = (
            tail(rows, (side, tree, start)),
            tail(rows, (1 - side, tree, start)),
        )
        count, left_count = integer(sums[parent, COUNT]), integer(sums[left, COUNT])
        split = nodes[parent, SPLIT]
        is_shared = parts > 1 and count > CHUNK_ROWS
        position, stop = 0, count if part == 0 else 0
        divided, right_start = target, left_count
        if is_shared:
            position, stop = count * part // parts, count * (part + 1) // parts
            divided, right_start = tail(scratch, (worker, 0)), CHUNK_ROWS
        own = tail(source, position)
        codes = _codes_of(
            by_column, sparse, worker, split >> COLUMN_SHIFT, own, stop - position
        )
        while position < stop:
            end = min(position + CHUNK_ROWS, stop) if is_shared else stop
            size = end - position
            lefts = _divide(
                tail(source, position),
                size,
                split,
                codes,
                sets,
                parent,
                divided,
                right_start,
            )
            rights, position = size - lefts, end
            if is_shared:
                claimed = atomic_add(cursors, index, (rights << 32) | lefts)
                for entry in range(lefts):
                    target[(claimed & 0xFFFFFFFF) + entry] = divided[entry]
                for entry in range(rights):
                    target[left_count + (claimed >> 32) + entry] = divided[
                        CHUNK_ROWS + entry
                    ]
