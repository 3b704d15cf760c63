"""The best split of one column's histogram, found by a warp.

The warp lists the occupied bins, sorted if they are categories, and takes them 32 at a
time, so a small node or a column of few values costs little. Cells are int64, and are
summed as such: most GPUs run float64 at a small share of their speed.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpuforest.formulas.layout import (
    BINS,
    COLUMN_BINS,
    COUNT,
    GAIN,
    KEY,
    MISSING_BIN,
    NEXT_BIN,
    NO_GAIN,
    NOISE_GAIN,
    SET_BYTES,
    SPLIT,
    SUPPORT,
    UNIT,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.formulas.routing import (
    CATEGORY_SPLIT,
    cut_between,
    level_goes_left,
    pack_category_split,
    threshold_split,
)
from gpuforest.formulas.splitting import (
    category_rank,
    drawn_column,
    is_wanted,
    level_price,
    orders_levels,
    priced_gain,
    random_category_rank,
    random_fraction,
)
from gpuforest.kernels.cuda.candidates import (
    Left,
    candidate_gain,
    channel_term,
    count_present,
    is_present,
)
from gpuforest.kernels.cuda.collectives import (
    BLOCK,
    BLOCK_WARPS,
    WARP,
    afresh,
    from_lane,
    lane_index,
    lanes_where,
    marks_before,
    thread_index,
    warp_best,
    warp_scan,
    warp_sum,
)
from gpuforest.kernels.cuda.intrinsics import count_bits, short_range
from gpuforest.kernels.cuda.job import DRAW, FOLLOWING, PACKED, Job, Notes, variant

STATIC_BYTES = 9 * BLOCK_WARPS * BINS + BLOCK  # Of shared memory, at the most.


class Column(NamedTuple):
    """A node's histogram of one drawn column."""

    node: Value
    draw: Value
    number: Value
    cells: Value  # A plane of BINS for each channel.
    plane: Value  # The first of them.
    note: Value


class Bins(NamedTuple):
    """The occupied bins, in the order in which they are cut."""

    codes: Value
    start: Value
    size: Value


def column_of(job: Job, node: Value, draw: Value) -> Value:
    return np.int32(drawn_column(node, draw, job.nodes, job.orders, job.columns))


def _cell(column: Column, channel: Value, code: Value) -> Value:
    return column.cells[integer(np.int32(column.plane + channel)) * BINS + code]


def _code(bins: Bins, position: Value) -> Value:
    return np.int32(bins.codes[bins.start + min(position, bins.size - 1)])


def _list_occupied(job: Job, column: Column, codes: Value, start: Value) -> Value:
    size = np.int32(0)
    jit.syncwarp()
    for first in short_range(
        np.int32(0), job.columns[column.number, COLUMN_BINS], np.int32(WARP)
    ):
        code = first + lane_index()
        is_occupied = _cell(column, COUNT, code) > 0
        marks = lanes_where(is_occupied)
        if is_occupied:
            codes[start + size + marks_before(marks)] = np.uint8(code)
        size += count_bits(marks)
    jit.syncwarp()
    return size


def _sort_levels(
    job: Job, notes: Notes, column: Column, bins: Bins, channel: Value
) -> None:
    """Sort the levels by a channel, and note the price of doing so."""
    keys = jit.shared_memory(np.int64, BLOCK_WARPS * BINS)
    node = afresh(column.node)
    support = job.columns[column.number, SUPPORT]
    levels = np.int32(0)
    for position in short_range(lane_index(), bins.size, WARP):
        code = integer(_code(bins, position))
        count = _cell(column, COUNT, code)
        levels += count >= support
        if variant.random_cuts:
            rank = random_category_rank(
                integer(job.nodes[node, KEY]), column.number, code
            )
        else:
            rank = category_rank(
                code,
                real(count),
                real(_cell(column, WEIGHT, code)),
                real(_cell(column, channel, code)),
                job.sums[node, COUNT],
                job.sums[node, WEIGHT],
                job.sums[node, channel],
                job.smoothing,
                real(support),
            )
        keys[bins.start + position] = rank
    jit.syncwarp()
    for position in short_range(lane_index(), bins.size, WARP):
        rank = keys[bins.start + position]
        place = np.int32(0)
        for other in short_range(bins.start, bins.start + bins.size):
            place += keys[other] < rank
        bins.codes[bins.start + place] = np.uint8(rank & (BINS - 1))
    jit.syncwarp()
    noise_gain = job.units[job.nodes[node, UNIT], NOISE_GAIN]
    price = level_price(integer(warp_sum(levels)), integer(bins.size), noise_gain)
    if lane_index() == 0:
        notes.prices[column.note] = price
    jit.syncwarp()


def _carried(
    notes: Notes,
    column: Column,
    channel: Value,
    code: Value,
    start: Value,
    skips: Value,
) -> Value:
    """Give a channel's left sum. The last lane keeps its total between stripes."""
    before = -_cell(column, channel, MISSING_BIN) if skips else 0
    is_last = lane_index() == WARP - 1
    if start > 0 and is_last:
        before = notes.carries[column.note, channel]
    left = from_lane(before, WARP - 1) + warp_scan(_cell(column, channel, code))
    if is_last:
        notes.carries[column.note, channel] = left
    return left


def _best_position(
    job: Job,
    notes: Notes,
    column: Column,
    bins: Bins,
    skips: Value,
    cut: Value,
) -> tuple[Value, Value]:
    """Give the greatest gain and its last left position. `skips` sends missing right.

    A `cut` that is not negative is the only threshold tried.
    """
    counts = np.int32(-_cell(column, COUNT, MISSING_BIN) if skips else 0)
    weights = -_cell(column, WEIGHT, MISSING_BIN) if skips else 0
    values = -_cell(column, VALUES, MISSING_BIN) if skips else 0
    best = NO_GAIN
    best_position = np.int32(0)
    for start in short_range(0, bins.size - 1, WARP):
        node = afresh(column.node)
        position = np.int32(start + lane_index())
        code = _code(bins, position)
        counts += warp_scan(np.int32(_cell(column, COUNT, code)))
        weights += warp_scan(_cell(column, WEIGHT, code))
        values += warp_scan(_cell(column, VALUES, code))
        terms = 0.0
        for channel in short_range(VALUES, job.sums.shape[1]):
            if is_present(job, node, channel):
                value = values
                if channel > VALUES:
                    value = _carried(notes, column, channel, code, start, skips)
                terms += channel_term(job, node, channel, real(value), real(weights))
        is_usable = position < bins.size - 1
        if variant.random_cuts:
            if cut >= 0 and code != MISSING_BIN:
                is_usable &= code <= cut and cut < _code(bins, position + 1)
        node = afresh(node)
        number = afresh(column.number)
        note = afresh(column.note)
        if is_usable:
            left = Left(real(counts), real(weights), real(values))
            gain = candidate_gain(job, node, number, left, terms)
            if variant.has_categories and not variant.random_cuts:
                if job.columns[number, SUPPORT] > 0:
                    gain = priced_gain(gain, notes.prices[note])
            if gain > best:
                best = gain
                best_position = position
        counts = from_lane(counts, WARP - 1)
        weights = from_lane(weights, WARP - 1)
        values = from_lane(values, WARP - 1)
    return warp_best(best, best_position)


def _note_set(
    notes: Notes, note: Value, bins: Bins, last: Value, left_count: Value, count: Value
) -> None:
    """Each lane makes a byte."""
    byte = 255 * integer(level_goes_left(False, False, left_count, count))
    for position in short_range(bins.size):
        code = _code(bins, position)
        if code >> 3 == lane_index():
            is_left = level_goes_left(True, position <= last, left_count, count)
            byte = (byte & ~(1 << (code & 7))) | (integer(is_left) << (code & 7))
    notes.sets[note, lane_index()] = np.uint8(byte)


def _note_sums(
    job: Job, notes: Notes, column: Column, bins: Bins, first: Value, last: Value
) -> Value:
    """Note the sums of the positions from `first` to `last`, and give their count."""
    node = afresh(column.node)
    note = afresh(column.note)
    count = 0.0
    for channel in short_range(job.sums.shape[1]):
        total = 0
        if is_present(job, node, channel):
            for position in short_range(first + lane_index(), last + 1, WARP):
                total += _cell(column, channel, _code(bins, position))
            total = warp_sum(total)
        if lane_index() == 0:
            notes.sums[note, channel] = real(total)
        if channel == COUNT:
            count = real(total)
    return count


def start_note(notes: Notes, note: Value) -> None:
    if lane_index() == 0:
        notes.gains[note] = NO_GAIN


def scan_column(job: Job, notes: Notes, column: Column, empties: Value) -> None:
    """Note a split that gains more than the note's, if the draw is wanted.

    With `empties`, all the cells are left at zero.
    """
    codes = jit.shared_memory(np.uint8, BLOCK_WARPS * BINS)
    node = afresh(column.node)
    start = np.int32((thread_index() >> 5) * BINS)
    bins = Bins(codes, start, _list_occupied(job, column, codes, start))
    is_category = False
    if variant.has_categories:
        is_category = job.columns[column.number, SUPPORT] > 0
    has_missing = _code(bins, 0) == MISSING_BIN and not is_category
    cut = np.int32(-1)
    if variant.random_cuts:
        if not is_category:
            lowest = _code(bins, integer(has_missing))
            fraction = random_fraction(integer(job.nodes[node, KEY]), column.number)
            cut = cut_between(
                job.centres, column.number, lowest, _code(bins, BINS), fraction
            )

    turns = job.sums.shape[1] - VALUES if is_category else 1 + integer(has_missing)
    place = np.int32(-1)
    for turn in short_range(
        turns
        if bins.size > 1 and is_wanted(column.draw, job.draws, notes.gains[column.note])
        else 0
    ):
        node = afresh(node)
        if variant.has_categories:
            if is_category:
                if not is_present(job, node, VALUES + turn):
                    continue
                place += 1
                key = integer(job.nodes[node, KEY])
                if not orders_levels(
                    place, count_present(job, node), job.orderings, key
                ):
                    continue
                _sort_levels(job, notes, column, bins, VALUES + turn)
        side = 0 if is_category else turn
        gain, last = _best_position(job, notes, column, bins, side == 1, cut)
        note = afresh(column.note)
        is_best = gain > notes.gains[note]
        jit.syncwarp()
        if is_best:
            node = afresh(node)
            left_count = _note_sums(job, notes, column, bins, side, last)
            count = job.sums[node, COUNT]
            last_bin = _code(bins, last)
            following = _code(bins, last + 1)
            if variant.random_cuts:
                last_bin = last_bin if last_bin == MISSING_BIN else cut
                following = last_bin + 1
            split = threshold_split(
                column.number, last_bin, has_missing, side, left_count, count
            )
            if variant.has_categories:
                if is_category:
                    split = pack_category_split(column.number)
                    _note_set(notes, note, bins, last, left_count, count)
            if lane_index() == 0:
                notes.gains[note] = gain
                notes.splits[note, DRAW] = column.draw
                notes.splits[note, PACKED] = split
                notes.splits[note, FOLLOWING] = following
        jit.syncwarp()

    if empties:
        node = afresh(node)
        for channel in short_range(job.sums.shape[1]):
            plane = integer(afresh(column.plane)) + channel
            if is_present(job, node, channel):
                for position in short_range(lane_index(), bins.size, WARP):
                    column.cells[plane * BINS + _code(bins, position)] = 0


def choose_note(job: Job, notes: Notes, node: Value, first: Value, stop: Value) -> None:
    """Give a node the best of some notes, which are in the order of their draws."""
    best = job.scores[node, GAIN]
    chosen = -1
    for note in range(first, stop):
        if notes.gains[note] > best:
            if is_wanted(notes.splits[note, DRAW], job.draws, best):
                best = notes.gains[note]
                chosen = note
    if chosen >= 0:
        job.scores[node, GAIN] = best
        job.nodes[node, SPLIT] = notes.splits[chosen, PACKED]
        job.nodes[node, NEXT_BIN] = notes.splits[chosen, FOLLOWING]
        for channel in short_range(job.sums.shape[1]):
            job.left_sums[node, channel] = notes.sums[chosen, channel]
        if notes.splits[chosen, PACKED] & CATEGORY_SPLIT:
            for byte in short_range(SET_BYTES):
                job.sets[node, byte] = notes.sets[chosen, byte]
