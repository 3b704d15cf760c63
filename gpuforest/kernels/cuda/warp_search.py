"""The split search of small nodes: a warp for each, and no histogram.

The warp divides into groups of just enough lanes for the node's rows. A group takes a
drawn column, and each lane tries the split that puts its own row last on the left.
"""

import functools
from collections.abc import Callable

import numpy as np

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
    OPEN,
    PENALTY,
    SPLIT,
    START,
    SUPPORT,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.formulas.routing import (
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    cut_between,
    follows_majority,
    pack_category_split,
    pack_split,
)
from gpuforest.formulas.splitting import (
    category_rank,
    drawn_column,
    random_category_rank,
    random_fraction,
)
from gpuforest.kernels.cuda.candidates import (
    Variant,
    candidate_gain,
    side_term,
    tie_order,
)
from gpuforest.kernels.cuda.collectives import (
    WARP,
    from_lane,
    lane_index,
    warp_best,
    warp_in_grid,
    warp_sum,
)

SMALL_ROWS = WARP
THREADS = 128


def _sum_where(mask: Value, amount: Value, count: Value) -> Value:
    """Sum the amounts of the rows in a mask. Lane i holds row i's."""
    total = 0.0
    for member in range(np.int32(count)):
        other = from_lane(amount, member)
        if (mask >> np.uint32(member)) & np.uint32(1):
            total += other
    return total


def _count_of(mask: Value) -> Value:
    """Count a uint32's set bits."""
    pairs = integer(mask) - ((mask >> 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333)
    return ((((nibbles + (nibbles >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 255


def _mask_up_to(key: Value, limit: Value, base: Value, count: Value) -> Value:
    """Give a bit for each row whose key, in this lane's group, is at most `limit`."""
    mask = np.uint32(0)
    for member in range(np.int32(count)):
        mask |= np.uint32(from_lane(key, base + member) <= limit) << np.uint32(member)
    return mask


def _lowest_above(code: Value, floor: Value, base: Value, count: Value) -> Value:
    lowest = np.int32(BINS - 1)
    for member in range(np.int32(count)):
        other = from_lane(code, base + member)
        if other > floor:
            lowest = min(lowest, other)
    return lowest


def _set_byte(code: Value, mask: Value, count: Value, others_left: Value) -> Value:
    """Give this lane's byte of a category set."""
    byte = 255 if others_left else 0
    for member in range(count):
        other = from_lane(code, member)
        if other >> 3 == lane_index():
            bit = 1 << (other & 7)
            byte = byte | bit if (mask >> member) & 1 else byte & (255 - bit)
    return np.uint8(byte)


@functools.cache
def warp_search_kernel(variant: Variant) -> Callable[..., None]:
    criterion, random_cuts, constrained, has_categories = variant

    def search_by_warp(
        first: Value,
        n_nodes: Value,
        bins: Value,
        draws: Value,
        order_length: Value,
        least_count: Value,
        clipping_price: Value,
        orderings: Value,
        smoothing: Value,
        columns: Value,
        centres: Value,
        orders: Value,
        labels: Value,
        statistics: Value,
        rows: Value,
        units: Value,
        nodes: Value,
        scores: Value,
        sums: Value,
        left_sums: Value,
        sets: Value,
    ) -> None:
        node = first + warp_in_grid()
        if node >= first + n_nodes:
            return
        count = integer(sums[node, COUNT])
        if nodes[node, OPEN] == 0 or count > SMALL_ROWS:
            return
        lane = lane_index()
        group_bits = 1
        while 1 << group_bits < count:
            group_bits += 1
        base = lane >> group_bits << group_bits
        tree = integer(nodes[node, TREE])
        position = nodes[node, START] + min(lane - base, count - 1)
        row = integer(rows[nodes[node, DEPTH] & 1, tree, position])
        own_weight = statistics[tree, row, 0]
        weight = sums[node, WEIGHT]
        penalty = units[tree, PENALTY]
        key = integer(nodes[node, KEY])

        gain = NO_GAIN
        tie = 0
        best_mask = np.uint32(0)
        best_split = 0
        best_gain = NO_GAIN
        best_tie = 0
        next_draw = 0
        while next_draw < order_length and best_gain < 0.0:
            draw = next_draw + (lane >> group_bits)
            next_draw = max(min(next_draw + (WARP >> group_bits), draws), next_draw + 1)
            column = drawn_column(
                node, min(draw, next_draw - 1), nodes, orders, columns
            )
            is_active = draw < next_draw and column >= 0
            column = max(column, 0)
            code = np.int32(bins[row, column])
            is_category = False
            if has_categories:
                is_category = columns[column, SUPPORT] > 0
            missing = np.uint32(0)
            has_missing = (
                warp_sum(np.int32(code == MISSING_BIN and not is_category)) > 0
            )
            if has_missing:
                missing = _mask_up_to(
                    code, -1 if is_category else MISSING_BIN, base, count
                )
            last_bin = code
            if random_cuts:
                lowest = _lowest_above(code, MISSING_BIN, base, count)
                highest = (
                    BINS - 1 - _lowest_above(np.int32(BINS - 1 - code), -1, base, count)
                )
                cut = cut_between(
                    centres, column, lowest, highest, random_fraction(key, column)
                )
                if code != MISSING_BIN and not is_category:
                    last_bin = np.int32(cut)

            for ordering in range(where(has_categories, orderings, 1)):
                if has_categories:
                    total = sums[node, VALUES + ordering]
                    is_ordered = labels.size == 0 or total > 0.0
                    if ordering > 0 and not is_ordered:
                        continue
                    is_usable = is_active and (
                        is_ordered if is_category else ordering == 0
                    )
                    rank = random_category_rank(key, column, integer(code))
                    if not random_cuts:
                        same = _mask_up_to(code, code, base, count)
                        same ^= _mask_up_to(code, code - 1, base, count)
                        amount = row_amount(statistics, labels, tree, row, ordering)
                        same_weight = _sum_where(same, own_weight, count)
                        same_value = _sum_where(same, amount, count)
                        rank = category_rank(
                            integer(code), real(_count_of(same)), same_weight,
                            same_value, real(count), weight, total, smoothing,
                            real(columns[column, SUPPORT]),
                        )  # fmt: skip
                    limit = rank if is_category else integer(last_bin)
                    through = _mask_up_to(
                        rank if is_category else integer(code), limit, base, count
                    )
                else:
                    is_usable = is_active
                    through = _mask_up_to(code, last_bin, base, count)
                place = _count_of(through)

                for side in range(1 + integer(has_missing)):
                    mask = through ^ missing if side == 1 else through
                    left_weight = _sum_where(mask, own_weight, count)
                    left_value = 0.0
                    terms = 0.0
                    for channel in range(sums.shape[1] - VALUES):
                        total = sums[node, VALUES + channel]
                        if labels.size > 0 and total == 0.0:
                            continue  # An absent class adds exactly nothing.
                        amount = row_amount(statistics, labels, tree, row, channel)
                        left = _sum_where(mask, amount, count)
                        if channel == 0:
                            left_value = left
                        terms += side_term(
                            criterion, left, total, left_weight, weight, penalty
                        )
                    if is_usable and place < count and (side == 0 or missing != 0):
                        left_count = real(_count_of(mask))
                        own_gain = candidate_gain(
                            criterion, constrained, terms, left_count, left_weight,
                            left_value, node, tree, column, least_count, clipping_price,
                            columns, units, scores, sums,
                        )  # fmt: skip
                        if own_gain > gain:
                            gain = own_gain
                            tie = tie_order(draw, ordering, side, place)
                            best_mask = mask
                            majority = follows_majority(left_count, real(count))
                            missing_left = side == 0 if missing != 0 else majority
                            best_split = pack_split(
                                column, integer(last_bin), missing_left
                            )
                            if is_category:
                                best_split = pack_category_split(column)
            # All splits of two rows have the same gain, so the first is the best.
            if next_draw >= draws or count == 2:
                best_gain, best_tie = warp_best(gain, tie * WARP + lane)

        if best_gain < 0.0:
            return
        mask = from_lane(best_mask, best_tie & (WARP - 1))
        split = from_lane(best_split, best_tie & (WARP - 1))
        code = np.int32(bins[row, split >> COLUMN_SHIFT])
        next_bin = _lowest_above(code, split & (BINS - 1), 0, count)
        left_count = real(_count_of(mask))
        if has_categories:
            if split & CATEGORY_SPLIT:
                majority = follows_majority(left_count, real(count))
                sets[node, lane] = _set_byte(code, mask, count, majority)
        for channel in range(WEIGHT, sums.shape[1] + 0):
            if labels.size > 0 and sums[node, channel] == 0.0:
                continue
            amount = own_weight
            if channel >= VALUES:
                amount = row_amount(statistics, labels, tree, row, channel - VALUES)
            left = _sum_where(mask, amount, count)
            if lane == 0:
                left_sums[node, channel] = left
        if lane == 0:
            left_sums[node, COUNT] = left_count
            scores[node, GAIN] = best_gain
            nodes[node, SPLIT] = split
            nodes[node, NEXT_BIN] = where(
                random_cuts, (split & (BINS - 1)) + 1, next_bin
            )

    return search_by_warp
