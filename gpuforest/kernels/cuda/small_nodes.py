"""The split search of small nodes: a warp for each, and no histogram.

The warp divides into teams of just enough lanes for the node's rows. A team takes a
drawn column, and each lane tries the split that puts its own row last on the left. A
set of rows is a mask, with a bit for each.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpuforest.formulas.fixed_point import row_amount
from gpuforest.formulas.layout import (
    BINS,
    COUNT,
    DEPTH,
    GAIN,
    KEY,
    MISSING_BIN,
    NEXT_BIN,
    NO_GAIN,
    NOISE_GAIN,
    OPEN,
    SPLIT,
    START,
    SUPPORT,
    TREE,
    UNIT,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    cut_between,
    level_goes_left,
    pack_category_split,
    threshold_split,
)
from gpuforest.formulas.splitting import (
    category_rank,
    drawn_column,
    is_better,
    is_wanted,
    level_price,
    orders_levels,
    priced_gain,
    random_category_rank,
    random_fraction,
    tie_order,
)
from gpuforest.kernels.cuda.candidates import (
    Left,
    candidate_gain,
    channel_term,
    count_present,
    is_present,
)
from gpuforest.kernels.cuda.collectives import (
    BLOCK_WARPS,
    WARP,
    afresh,
    from_lane,
    lane_index,
    lanes_where,
    thread_index,
    warp_best,
    warp_in_grid,
)
from gpuforest.kernels.cuda.intrinsics import count_bits, short_range
from gpuforest.kernels.cuda.job import Job, bin_of, variant
from gpuforest.kernels.cuda.tags import tagged_label, tagged_weight

SMALL_ROWS = WARP


class Lane(NamedTuple):
    """A lane's node and row. Lane i of a team holds row i, or else the last."""

    node: Value
    count: Value  # int32
    team: Value  # Its first lane.
    row: Value
    weight: Value  # int64
    label: Value  # -1 unless the row has a tag.


class Best(NamedTuple):
    """Each warp's best split so far. It waits in shared memory, to spare registers."""

    gains: Value
    orders: Value
    masks: Value
    splits: Value


def _amount(job: Job, lane: Lane, channel: Value) -> Value:
    if lane.label >= 0:
        return lane.weight if lane.label == channel - VALUES else 0
    tree = job.nodes[afresh(lane.node), TREE]
    return integer(
        row_amount(job.statistics, job.labels, tree, lane.row, channel - VALUES)
    )


def _sum_of(lane: Lane, mask: Value, amount: Value) -> Value:
    total = 0
    for member in short_range(lane.count):
        other = from_lane(amount, member)
        if (mask >> np.uint32(member)) & np.uint32(1):
            total += other
    return real(total)


def _rows_where(lane: Lane, condition: Value) -> Value:
    return np.uint32(
        (integer(lanes_where(condition)) >> lane.team) & ((1 << lane.count) - 1)
    )


def _rows_up_to(lane: Lane, key: Value, limit: Value) -> Value:
    mask = np.uint32(0)
    for member in short_range(lane.count):
        mask |= np.uint32(from_lane(key, lane.team + member) <= limit) << np.uint32(
            member
        )
    return mask


def _lowest_above(lane: Lane, code: Value, floor: Value) -> Value:
    lowest = np.int32(BINS - 1)
    for member in short_range(lane.count):
        other = from_lane(code, lane.team + member)
        if other > floor:
            lowest = min(lowest, other)
    return lowest


def _random_cut(job: Job, lane: Lane, column: Value, code: Value) -> Value:
    lowest = _lowest_above(lane, code, MISSING_BIN)
    highest = BINS - 1 - _lowest_above(lane, np.int32(BINS - 1 - code), -1)
    fraction = random_fraction(integer(job.nodes[lane.node, KEY]), column)
    return np.int32(cut_between(job.centres, column, lowest, highest, fraction))


def _rank_level(
    job: Job, lane: Lane, column: Value, code: Value, channel: Value
) -> tuple[Value, Value]:
    """Give the rank of this row's level, and the price of sorting the levels."""
    node = afresh(lane.node)
    if variant.random_cuts:
        key = integer(job.nodes[node, KEY])
        return random_category_rank(key, column, integer(code)), 0.0
    same = _rows_up_to(lane, code, code) ^ _rows_up_to(lane, code, code - 1)
    support = job.columns[column, SUPPORT]
    is_first = integer(same) & ((1 << (lane_index() - lane.team)) - 1) == 0
    levels = count_bits(_rows_where(lane, is_first and count_bits(same) >= support))
    rank = category_rank(
        integer(code),
        real(count_bits(same)),
        _sum_of(lane, same, lane.weight),
        _sum_of(lane, same, _amount(job, lane, channel)),
        job.sums[node, COUNT],
        job.sums[node, WEIGHT],
        job.sums[node, channel],
        job.smoothing,
        real(support),
    )
    present = integer(count_bits(_rows_where(lane, is_first)))
    noise_gain = job.units[job.nodes[node, UNIT], NOISE_GAIN]
    return rank, level_price(integer(levels), present, noise_gain)


def _gain_of(job: Job, lane: Lane, column: Value, mask: Value) -> Value:
    node = afresh(lane.node)
    weight = _sum_of(lane, mask, lane.weight)
    terms = 0.0
    for channel in short_range(VALUES, job.sums.shape[1]):
        if is_present(job, node, channel):
            value = _sum_of(lane, mask, _amount(job, lane, channel))
            terms += channel_term(job, node, channel, value, weight)
    value = 0.0
    if variant.constrained:
        value = _sum_of(lane, mask, _amount(job, lane, VALUES))
    left = Left(real(count_bits(mask)), weight, value)
    return candidate_gain(job, afresh(node), column, left, terms)


def _try_draw(job: Job, lane: Lane, draw: Value, best: Best) -> None:
    """Each team of the warp may have another draw."""
    node = afresh(lane.node)
    drawn = drawn_column(node, draw, job.nodes, job.orders, job.columns)
    column = np.int32(max(drawn, 0))
    code = bin_of(job, lane.row, column)
    is_category = False
    if variant.has_categories:
        is_category = job.columns[column, SUPPORT] > 0
    missing = _rows_where(lane, code == MISSING_BIN and not is_category)
    sides = np.int32(2 if lanes_where(missing != 0) != 0 else 1)
    last_bin = code
    if variant.random_cuts:
        cut = _random_cut(job, lane, column, code)
        last_bin = code if code == MISSING_BIN else cut
    by_threshold = _rows_up_to(lane, code, last_bin)

    place = np.int32(-1)
    # Teams take their turns together: first both sides, then each order of levels.
    orders = job.sums.shape[1] - VALUES if lanes_where(is_category) != 0 else 0
    for turn in short_range(
        0 if lanes_where(not is_category) != 0 else sides, sides + orders
    ):
        through = by_threshold
        is_usable = not is_category and (turn == 0 or missing != 0)
        price = 0.0
        if variant.has_categories:
            if turn >= sides:
                if not is_present(job, node, VALUES + turn - sides):
                    continue
                place += 1
                key = integer(job.nodes[node, KEY])
                if not orders_levels(
                    place, count_present(job, node), job.orderings, key
                ):
                    continue
                rank, price = _rank_level(
                    job, lane, column, code, VALUES + turn - sides
                )
                through = _rows_up_to(lane, rank, rank)
                is_usable = is_category
        mask = through ^ missing if turn == 1 else through
        is_usable &= drawn >= 0 and count_bits(through) < lane.count
        gain = _gain_of(job, lane, column, mask)
        if variant.has_categories:
            gain = priced_gain(gain, price)
        own_order = tie_order(draw, turn, count_bits(mask)) * WARP + lane_index()
        gain, order = warp_best(gain if is_usable else NO_GAIN, own_order)
        warp = thread_index() >> 5
        is_best = is_better(gain, order, best.gains[warp], best.orders[warp])
        jit.syncwarp()
        if is_best and order == own_order:
            left_count = real(count_bits(mask))
            split = threshold_split(
                column, last_bin, missing != 0, turn, left_count, real(lane.count)
            )
            best.gains[warp] = gain
            best.orders[warp] = order
            best.masks[warp] = mask
            best.splits[warp] = pack_category_split(column) if is_category else split
        jit.syncwarp()


def _record(job: Job, lane: Lane, gain: Value, mask: Value, split: Value) -> None:
    node = afresh(lane.node)
    code = bin_of(job, lane.row, split >> COLUMN_SHIFT)
    left_count = real(count_bits(mask))
    next_bin = (split & BIN_MASK) + 1
    if not variant.random_cuts:
        next_bin = _lowest_above(lane, code, split & BIN_MASK)
    if variant.has_categories:
        if split & CATEGORY_SPLIT:  # Each lane makes a byte of the set.
            count = real(lane.count)
            byte = 255 * integer(level_goes_left(False, False, left_count, count))
            for member in short_range(lane.count):
                other = from_lane(code, member)
                if other >> 3 == lane_index():
                    is_before = (mask >> member) & 1 == 1
                    is_left = integer(
                        level_goes_left(True, is_before, left_count, count)
                    )
                    byte = (byte & ~(1 << (other & 7))) | (is_left << (other & 7))
            job.sets[node, lane_index()] = np.uint8(byte)
    for channel in short_range(WEIGHT, job.sums.shape[1]):
        if is_present(job, node, channel):
            amount = lane.weight if channel == WEIGHT else _amount(job, lane, channel)
            left = _sum_of(lane, mask, amount)
            if lane_index() == 0:
                job.left_sums[node, channel] = left
    if lane_index() == 0:
        job.left_sums[node, COUNT] = left_count
        job.scores[node, GAIN] = gain
        job.nodes[node, SPLIT] = split
        job.nodes[node, NEXT_BIN] = next_bin


def search_small(job: Job, first: Value, n_nodes: Value) -> None:
    node = np.int32(first + warp_in_grid())
    if warp_in_grid() >= n_nodes:
        return
    count = np.int32(job.sums[node, COUNT])
    if job.nodes[node, OPEN] == 0 or count > SMALL_ROWS:
        return
    bits = np.int32(1)
    while 1 << bits < count:
        bits += 1
    team = np.int32(lane_index() >> bits << bits)
    tree = integer(job.nodes[node, TREE])
    side = job.nodes[node, DEPTH] & 1
    position = job.nodes[node, START] + min(lane_index() - team, count - 1)
    row = job.rows[side, tree, position]
    weight = 0
    label = np.int32(-1)
    if job.tags.size > 0:
        weight = tagged_weight(job.tags[side, tree, position])
        label = np.int32(tagged_label(job.tags[side, tree, position]))
    if weight == 0:
        weight = integer(job.statistics[tree, row, 0])
    lane = Lane(node, count, team, row, weight, label)

    gains = jit.shared_memory(np.float64, BLOCK_WARPS)
    orders = jit.shared_memory(np.int64, BLOCK_WARPS)
    masks = jit.shared_memory(np.uint32, BLOCK_WARPS)
    splits = jit.shared_memory(np.int32, BLOCK_WARPS)
    best = Best(gains, orders, masks, splits)
    warp = thread_index() >> 5
    if lane_index() == 0:
        gains[warp] = NO_GAIN
        orders[warp] = 0
    jit.syncwarp()
    start = np.int32(0)
    while start < job.order_length and is_wanted(start, job.draws, gains[warp]):
        stop = np.int32(max(min(start + (WARP >> bits), job.draws), start + 1))
        _try_draw(job, lane, np.int32(min(start + (team >> bits), stop - 1)), best)
        start = stop
        if count == 2 and gains[warp] >= 0.0:
            break  # All splits of two rows gain the same, so the first is the best.
    if gains[warp] >= 0.0:
        _record(job, lane, gains[warp], masks[warp], splits[warp])
