"""Leading blocks of rows to their leaves.

The top of a tree is swept: each split is tested on all rows of a block at once, a byte
a row, which beats following links while there are few splits. Below that, rows walk.
One row's walk is a chain of dependent loads, but the walks of a block overlap, and rows
that reach a leaf drop out of the block's list with no branch to mispredict.
"""

from typing import Any, NamedTuple

from gpuforest.formulas.layout import BINS, CHILD, SPLIT
from gpuforest.formulas.primitives import where
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    goes_right,
    left_run,
    threshold_goes_right,
)
from gpuforest.kernels.cpu.instructions import prefetch
from gpuforest.kernels.cpu.lanes import (
    bits_at,
    evens,
    joined,
    load,
    odds,
    repeated_bytes,
    store,
)
from gpuforest.kernels.cpu.views import stack_bytes, stack_integers, stack_reals, tail

BLOCK_ROWS = 256
_ROW_BITS = 8
_STATES = 256
_QUEUE_LENGTH = 2 * _STATES
# A move takes those rows of one state that go right to another state.
_COLUMN, _SET_ROW, _FIRST_BIN, _MORE_BINS, _FROM, _TO, _MOVE_FIELDS = range(7)
_MOVE_WORDS = _STATES * _MOVE_FIELDS
_FOUR_TIMES = 0x01010101
_SET_LANES = 32
_LINE_BYTES = 64


class _Top(NamedTuple):
    """The part of a tree that is swept."""

    moves: Any
    level_ends: Any  # In `moves`.
    levels: int
    nodes: Any  # For each state.
    states: int
    is_whole: bool


def set_row(paths: Any, node: int) -> int:
    row: int = paths.set_rows[node] if paths.set_rows.shape[0] > 0 else node
    return row


def _write_move(move: Any, paths: Any, node: int, old: int, new: int) -> bool:
    """Describe a node's split, and tell whether any row can go right."""
    split = paths.links[node, SPLIT]
    first, length = left_run(split)
    move[_COLUMN] = split >> COLUMN_SHIFT
    move[_SET_ROW] = set_row(paths, node) if split & CATEGORY_SPLIT else -1
    move[_FIRST_BIN] = ((first + length) & BIN_MASK) * _FOUR_TIMES
    move[_MORE_BINS] = (BINS - 1 - length) * _FOUR_TIMES
    if split & CATEGORY_SPLIT:  # Rows go right if their bit of the set is zero.
        move[_FIRST_BIN] = move[_MORE_BINS] = 0
    move[_FROM], move[_TO] = old * _FOUR_TIMES, new * _FOUR_TIMES
    return bool(length < BINS)


def _lay_out_top(
    paths: Any, tree: int, moves: Any, level_ends: Any, nodes: Any
) -> _Top:
    """Take splits breadth first. A left child keeps its parent's state."""
    queue = stack_integers(_QUEUE_LENGTH)
    nodes[0], queue[0] = paths.roots[tree], 0
    states, words, head, level, next_level = 1, 0, 0, -1, 0
    while head < 2 * states - 1:
        if head == next_level:
            level, next_level = level + 1, 2 * states - 1
            level_ends[level] = words
        state = queue[head]
        node = nodes[state]
        if paths.links[node, CHILD] > 0:
            if states == _STATES:
                break
            if _write_move(tail(moves, words), paths, node, state, states):
                words += _MOVE_FIELDS
            level_ends[level] = words
            left = node + paths.links[node, CHILD]
            nodes[state], nodes[states] = left, left + 1
            queue[2 * states - 1], queue[2 * states] = state, states
            states += 1
        head += 1
    return _Top(moves, level_ends, level + 1, nodes, states, head == 2 * states - 1)


def _sweep(top: _Top, sets: Any, codes: Any, stride: int, states: Any) -> None:
    """Give a full block its states. A row's bin is `codes[column * stride + row]`."""
    state, first_word = repeated_bytes(0, BLOCK_ROWS), 0
    members = stack_bytes(BLOCK_ROWS)
    for level in range(top.levels):
        before = state  # So that a level's moves do not wait for each other.
        for word in range(first_word, top.level_ends[level], _MOVE_FIELDS):
            move = tail(top.moves, word)
            column = tail(codes, move[_COLUMN] * stride)
            if move[_SET_ROW] >= 0:
                bitmap = load(tail(sets, (move[_SET_ROW], 0)), 0, _SET_LANES)
                for start in range(0, BLOCK_ROWS, _SET_LANES):
                    some = load(column, start, _SET_LANES)
                    store(members, start, bits_at(bitmap, some))
                column = members
            # One test for both kinds: LLVM takes apart flags that cross a branch.
            first = repeated_bytes(move[_FIRST_BIN], BLOCK_ROWS)
            more = repeated_bytes(move[_MORE_BINS], BLOCK_ROWS)
            is_right = load(column, 0, BLOCK_ROWS) - first <= more
            is_here = before == repeated_bytes(move[_FROM], BLOCK_ROWS)
            target = repeated_bytes(move[_TO], BLOCK_ROWS)
            state = where(is_here & is_right, target, state)
        first_word = top.level_ends[level]
    store(states, 0, state)


def walk(paths: Any, codes: Any, row_bytes: int, count: int, leaves: Any) -> None:
    """Take a block's rows from the nodes in `leaves` to their leaves."""
    walking, following = stack_integers(BLOCK_ROWS), stack_integers(BLOCK_ROWS)
    links, fields = tail(paths.links, (0, 0)), paths.links.shape[1]
    for row in range(count):
        walking[row] = leaves[row] << _ROW_BITS | row
    has_sets = paths.sets.shape[0] > 0
    while count > 0:
        kept = 0
        for position in range(count):
            entry = walking[position]
            node, row = entry >> _ROW_BITS, entry & (BLOCK_ROWS - 1)
            child, split = links[node * fields + CHILD], links[node * fields + SPLIT]
            code = codes[row * row_bytes + (split >> COLUMN_SHIFT)]
            if has_sets:
                step = child + goes_right(split, code, paths.sets, set_row(paths, node))
            else:
                step = child + threshold_goes_right(split, code)
            prefetch(links, (node + child) * fields)
            leaves[row], following[kept] = node, entry + (step << _ROW_BITS)
            kept += child != 0
        walking, following, count = following, walking, kept


def deliver(place: Any, leaves: Any, values: Any, totals: Any, results: Any) -> None:
    """Store a block's leaves in `results`, or if that is empty, add up their values."""
    tree, root, start, count, output = place
    width, outputs, own = (
        values.shape[1],
        totals.shape[1],
        tail(totals, (start, output)),
    )
    if results.shape[0] > 0:
        for row in range(count):
            results[tree, start + row] = leaves[row] - root
    elif width < 4:
        for channel in range(width):
            for row in range(count):
                own[row * outputs + channel] += values[leaves[row], channel]
    else:
        for row in range(count):
            leaf, total = tail(values, (leaves[row], 0)), tail(own, row * outputs)
            for channel in range(0, width - 3, 4):
                store(total, channel, load(total, channel, 4) + load(leaf, channel, 4))
            for channel in range(width & -4, width):
                total[channel] += leaf[channel]


def _four_rows(words: Any, stride: int) -> Any:
    first = joined(load(words, 0, 8), load(words, stride, 8))
    return joined(first, joined(load(words, 2 * stride, 8), load(words, 3 * stride, 8)))


def _transpose_line(bins: Any, first: int, count: int, codes: Any, stride: int) -> None:
    row_bytes, square = bins.shape[1], stack_bytes(64)
    for column in range(0, row_bytes, 8):
        target = tail(codes, column * stride)
        for row in range(0, count - 7, 8):
            words = tail(bins, (first + row, column))
            upper = _four_rows(words, row_bytes)
            lower = _four_rows(tail(words, 4 * row_bytes), row_bytes)
            for _ in range(3):
                upper, lower = evens(upper, lower), odds(upper, lower)
            store(square, 0, joined(upper, lower))
            for line in range(8):
                store(target, line * stride + row, load(square, 8 * line, 8))
        for cell in range(8 * (count & -8), 8 * count):
            row, line = cell >> 3, cell & 7
            target[line * stride + row] = bins[first + row, column + line]


def transpose(bins: Any, first: int, count: int, codes: Any, stride: int) -> None:
    """Copy some rows' bins by column, in squares of eight, a cache line at a time."""
    for start in range(0, count, _LINE_BYTES):
        rows = min(_LINE_BYTES, count - start)
        _transpose_line(bins, first + start, rows, tail(codes, start), stride)


def _by_column(
    bins: Any, by_column: Any, scratch: Any, worker: int, first: int, stop: int
) -> tuple[Any, int]:
    """Give a chunk's bins by column, and their stride: 0 if it is not to be swept."""
    if by_column.shape[0] > 0:
        return tail(by_column, (0, first)), by_column.shape[1]
    codes, stride = tail(scratch, (worker, 0, 0)), scratch.shape[2]
    if stride > 0:
        transpose(bins, first, stop - first, codes, stride)
    return codes, stride


def traverse(item: int, worker: int, arguments: Any) -> None:
    """Take a chunk of rows through one tree at a time, while the tree is in cache."""
    chunk, bins, by_column, scratch, paths, values, totals, results = arguments
    first, stop = item * chunk, min((item + 1) * chunk, bins.shape[0])
    codes, stride = _by_column(bins, by_column, scratch, worker, first, stop)
    moves, nodes = stack_integers(_MOVE_WORDS), stack_integers(_STATES)
    states, leaves = stack_bytes(BLOCK_ROWS), stack_integers(BLOCK_ROWS)
    top_values, level_ends = stack_reals(_STATES), stack_integers(_STATES)
    width, outputs, output = values.shape[1], totals.shape[1], 0
    is_swept = stride > 0 and stop - first >= BLOCK_ROWS
    for tree in range(paths.roots.shape[0]):
        root, top = paths.roots[tree], _Top(moves, level_ends, 0, nodes, 0, False)
        if is_swept:
            top = _lay_out_top(paths, tree, moves, level_ends, nodes)
        if top.is_whole and width == 1:
            for state in range(top.states):
                top_values[state] = values[nodes[state], 0]
        for start in range(first, stop, BLOCK_ROWS):
            count, own = min(BLOCK_ROWS, stop - start), tail(totals, (start, output))
            # The scratch has room for a whole last block, and `by_column` has not.
            is_full = is_swept and (count == BLOCK_ROWS or by_column.shape[0] == 0)
            if is_full:
                _sweep(top, paths.sets, tail(codes, start - first), stride, states)
                if top.is_whole and width == 1:
                    for row in range(count):
                        own[row * outputs] += top_values[states[row]]
                    continue
            for row in range(count):
                leaves[row] = nodes[states[row]] if is_full else root
            if not (is_full and top.is_whole):
                walk(paths, tail(bins, (start, 0)), bins.shape[1], count, leaves)
            deliver((tree, root, start, count, output), leaves, values, totals, results)
        output = output + width if output + width < outputs else 0
