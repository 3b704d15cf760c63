"""Leading many rows through many trees, with a bit for each row.

A block's bins are first turned into *masks*, each of which marks the rows that pass one
test of one column. A threshold is a test of a bin's high and low four bits, so a column
needs at most 48 masks however many trees read it. A split then takes a few bitwise
operations for the whole block. As in `traversal`, a left child keeps its parent's
state, and rows walk on from the last state of a tree that is too large.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.formulas.layout import BINS, CHILD, SPLIT
from gpuforest.formulas.primitives import where
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    MISSING_LEFT,
)
from gpuforest.kernels.cpu.lanes import (
    bits_at,
    load,
    repeated_bytes,
    store,
)
from gpuforest.kernels.cpu.traversal import BLOCK_ROWS as WALKED_ROWS
from gpuforest.kernels.cpu.traversal import deliver, set_row, transpose, walk
from gpuforest.kernels.cpu.views import stack_bytes, stack_integers, tail

BLOCK_ROWS = 512
MASK_BYTES = 64  # Bit j of byte i is for row 64 j + i.
MOST_STATES = 2048  # A tree of more leaves is faster walked, below its top.
TOP_STATES = 256
_PROGRAM_STATES = 1 << 17
_QUEUE_LENGTH = 2 * MOST_STATES
_SET_LANES = 32
_PLANE_BYTES, _DIGIT_BYTES = 16 * MASK_BYTES, 2 * BLOCK_ROWS  # For 16-bit states.

# A row of `moves`: rows of state FROM go right if they are in ABOVE, or in both others.
_FROM, _ABOVE, _HIGH, _LOW, _MOVE_FIELDS = range(5)
# A row of `tests`: a bin passes if its BITS are from FIRST to MORE further, in a ring.
_COLUMN, _SET_ROW, _BITS, _FIRST, _MORE, _TEST_FIELDS = range(6)
# Places in `sizes`.
TREES, MASKS = range(2)
_NO_ROW, _EVERY_ROW, _FIXED_MASKS = range(3)
# A column's slots in `known`: by its high bits, those or missing, and by its low bits.
_OR_MISSING, _BY_LOW_BITS, _SLOTS = 16, 33, 49


class Program(NamedTuple):
    """The splits of some consecutive trees, as operations on masks."""

    sizes: Any
    ends: Any  # For each tree: the end of its states, and whether all are leaves.
    moves: Any  # For each state but a root: how it gets its rows. Masks are offsets.
    nodes: Any  # For each state.
    values: Any  # For each state: its node's first value.
    tests: Any  # For each mask.
    known: Any  # (columns, slots): the mask of each test, or 0 if it has none yet.


def is_worthwhile(rows: int, columns: int, paths: Any) -> bool:
    """Tell whether enough splits share each mask, and enough rows the set-up."""
    trees = len(paths.roots)
    is_large = trees >= 8 and rows >= 2 * BLOCK_ROWS and rows * trees >= 1 << 16
    return is_large and len(paths.links) >= 8 * columns


def empty_program(trees: int, columns: int) -> Program:
    states = min(trees * MOST_STATES, _PROGRAM_STATES)
    return Program(
        np.array([0, _FIXED_MASKS]),
        np.empty((trees, 2), np.int64),
        np.empty((states, _MOVE_FIELDS), np.int32),
        np.empty(states, np.int64),
        np.empty(states),
        np.empty((_FIXED_MASKS + 3 * states, _TEST_FIELDS), np.int32),
        np.zeros((columns, _SLOTS), np.int32),
    )


def _new_mask(program: Any, column: int, own_set: int, slot: int) -> int:
    mask: int = program.sizes[MASKS]
    program.sizes[MASKS] += 1
    test = tail(program.tests, (mask, 0))
    first = where(slot > _OR_MISSING, slot - _OR_MISSING, slot) * 16
    test[_COLUMN], test[_SET_ROW], test[_BITS] = column, own_set, BIN_MASK
    test[_FIRST], test[_MORE] = first, BINS - first - (slot < _OR_MISSING)
    if slot >= _BY_LOW_BITS:
        test[_BITS], test[_FIRST], test[_MORE] = 15, slot - _BY_LOW_BITS, 15
    return mask


def _mask(program: Any, column: int, slot: int) -> int:
    """Give the offset of a test's mask. Slot 0 is for all bins, and 16 for none."""
    if program.known[column, slot] == 0 and slot != 0 and slot != _OR_MISSING:
        program.known[column, slot] = _new_mask(program, column, -1, slot)
    mask: int = where(slot == 0, _EVERY_ROW, program.known[column, slot])
    return mask * MASK_BYTES


def _write_tests(program: Any, paths: Any, node: int, move: Any) -> None:
    split = paths.links[node, SPLIT]
    column, last = split >> COLUMN_SHIFT, split & BIN_MASK
    if split & CATEGORY_SPLIT:
        mask = _new_mask(program, column, set_row(paths, node), 0)
        move[_ABOVE], move[_HIGH], move[_LOW] = mask * MASK_BYTES, _NO_ROW, _NO_ROW
        return
    high, low = last >> 4, last & 15
    above = high + 1 + where(split & MISSING_LEFT != 0, 0, _OR_MISSING)
    move[_ABOVE] = _mask(program, column, above)
    move[_HIGH] = _mask(program, column, high)
    move[_LOW] = _mask(program, column, where(low < 15, _BY_LOW_BITS + low + 1, 16))


def write_program(item: int, worker: int, arguments: Any) -> None:
    """Lay out as many of the trees as fit, each breadth first."""
    most_states, paths, values, program = arguments
    queue, split_nodes = stack_integers(_QUEUE_LENGTH), stack_integers(MOST_STATES)
    end = 0
    for tree in range(paths.roots.shape[0]):
        if end + most_states > program.nodes.shape[0]:
            break
        nodes, moves = tail(program.nodes, end), tail(program.moves, (end, 0))
        nodes[0], queue[0] = paths.roots[tree], 0
        states, head = 1, 0
        while head < 2 * states - 1 and states < most_states:
            state = queue[head]
            node, head = nodes[state], head + 1
            child = paths.links[node, CHILD]
            # A leaf writes too, beyond the last state, to save a branch.
            moves[states * _MOVE_FIELDS + _FROM], split_nodes[states] = state, node
            nodes[state], nodes[states] = node + child, node + child + 1
            queue[2 * states - 1], queue[2 * states] = state, states
            states += child > 0
        is_whole = head == 2 * states - 1
        while not is_whole and states > TOP_STATES:
            states -= 1
            nodes[moves[states * _MOVE_FIELDS + _FROM]] = split_nodes[states]
        for state in range(1, states):
            move = tail(moves, state * _MOVE_FIELDS)
            move[_FROM] *= MASK_BYTES
            _write_tests(program, paths, split_nodes[state], move)
        for state in range(states * (values.shape[1] == 1)):
            program.values[end + state] = values[nodes[state], 0]
        end += states
        program.ends[tree, 0], program.ends[tree, 1] = end, is_whole
        program.sizes[TREES] = tree + 1


def _fill_masks(program: Any, sets: Any, codes: Any, masks: Any) -> None:
    zeros, members = repeated_bytes(0, MASK_BYTES), stack_bytes(BLOCK_ROWS)
    store(masks, _NO_ROW * MASK_BYTES, zeros)
    store(masks, _EVERY_ROW * MASK_BYTES, zeros - 1)
    for mask in range(_FIXED_MASKS, program.sizes[MASKS]):
        test = tail(program.tests, (mask, 0))
        column = tail(codes, test[_COLUMN] * BLOCK_ROWS)
        bits, first, more = test[_BITS], test[_FIRST], test[_MORE]
        if test[_SET_ROW] >= 0:  # Rows go right if their bit of the set is zero.
            bitmap = load(tail(sets, (test[_SET_ROW], 0)), 0, _SET_LANES)
            for start in range(0, BLOCK_ROWS, _SET_LANES):
                store(members, start, bits_at(bitmap, load(column, start, _SET_LANES)))
            column, more = members, 0
        found = zeros
        for bit in range(8):
            some = load(column, bit * MASK_BYTES, MASK_BYTES) & bits
            found = found | where(some - first <= more, zeros + (1 << bit), zeros)
        store(masks, mask * MASK_BYTES, found)


def _sweep(moves: Any, states: int, masks: Any, members: Any) -> None:
    """Find the rows of each state."""
    store(members, 0, repeated_bytes(-1, MASK_BYTES))
    for state in range(1, states):
        move = tail(moves, state * _MOVE_FIELDS)
        source = move[_FROM]
        right = load(masks, move[_HIGH], MASK_BYTES) & load(
            masks, move[_LOW], MASK_BYTES
        )
        here = load(members, source, MASK_BYTES)
        right = here & (right | load(masks, move[_ABOVE], MASK_BYTES))
        store(members, source, here - right)
        store(members, state * MASK_BYTES, right)


def _number_rows(members: Any, states: int, digits: Any) -> None:
    """Write each row's state: a block of low bytes, then one of high if need be.

    The upper half of the states has the highest bit, and then joins the lower half.
    """
    zeros, planes = repeated_bytes(0, MASK_BYTES), stack_bytes(_PLANE_BYTES)
    bits = 0
    while 1 << bits < states:
        bits += 1
    for bit in range(bits - 1, -1, -1):
        half, plane = MASK_BYTES << bit, zeros
        for place in range(half, min(2 * half, states * MASK_BYTES), MASK_BYTES):
            upper = load(members, place, MASK_BYTES)
            store(
                members, place - half, load(members, place - half, MASK_BYTES) | upper
            )
            plane = plane | upper
        store(planes, bit * MASK_BYTES, plane)
    for byte in range(1 + (bits > 8)):
        for part in range(8):
            number, flag = zeros, zeros + (1 << part)
            for bit in range(min(bits, 8 * byte + 8) - 1, 8 * byte - 1, -1):
                is_set = load(planes, bit * MASK_BYTES, MASK_BYTES) & flag == flag
                number = number + number - where(is_set, zeros - 1, zeros)
            store(digits, byte * BLOCK_ROWS + part * MASK_BYTES, number)


def traverse_block(item: int, worker: int, arguments: Any) -> None:
    """Take a block of rows through a program's trees, as `traversal.traverse` does."""
    output, program, scratch, bins, paths, values, totals, results = arguments
    first, outputs = item * BLOCK_ROWS, totals.shape[1]
    rows, width = min(BLOCK_ROWS, bins.shape[0] - first), values.shape[1]
    members = tail(scratch, (worker, 0, 0))
    masks = tail(members, MOST_STATES * MASK_BYTES)
    codes = tail(masks, program.sizes[MASKS] * MASK_BYTES)
    transpose(bins, first, rows, codes, BLOCK_ROWS)
    _fill_masks(program, paths.sets, codes, masks)
    digits, leaves, end = stack_bytes(_DIGIT_BYTES), stack_integers(WALKED_ROWS), 0
    for tree in range(program.sizes[TREES]):
        begin, end, is_whole = end, program.ends[tree, 0], program.ends[tree, 1] != 0
        _sweep(tail(program.moves, (begin, 0)), end - begin, masks, members)
        _number_rows(members, end - begin, digits)
        if is_whole and width == 1 and end - begin <= BINS:
            own, top_values = tail(totals, (first, output)), tail(program.values, begin)
            for row in range(rows):
                own[row * outputs] += top_values[digits[row]]
        else:
            high_byte = where(end - begin > BINS, BINS, 0)
            for start in range(0, rows, WALKED_ROWS):
                count, low = min(WALKED_ROWS, rows - start), tail(digits, start)
                for row in range(count):
                    state = low[row] + high_byte * low[BLOCK_ROWS + row]
                    leaves[row] = program.nodes[begin + state]
                if not is_whole:
                    walked = tail(bins, (first + start, 0))
                    walk(paths, walked, bins.shape[1], count, leaves)
                place = (tree, paths.roots[tree], first + start, count, output)
                deliver(place, leaves, values, totals, results)
        output = output + width if output + width < outputs else 0


def scratch_lines(program: Program, columns: int) -> int:
    """Give the masks' worth of memory that each thread needs."""
    return int(MOST_STATES + program.sizes[MASKS] + columns * BLOCK_ROWS // MASK_BYTES)
