"""The split search with a block for each node and drawn column, and a thread per bin.

The kernel runs twice. First each block notes its column's best gain. Then a block per
node picks the best of those, or tries further columns if there is none, and scans the
winner once more to record it.
"""

import functools
from collections.abc import Callable

import numpy as np
from cupyx import jit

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
    SET_BYTES,
    SLOT,
    SPLIT,
    START,
    SUPPORT,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.formulas.routing import (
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
    BLOCK,
    block_best,
    block_scan,
    first_beyond,
    is_better,
    thread_index,
)
from gpuforest.kernels.cuda.histograms import TILE_CHANNELS, fill_tile, read_cell

_UNOCCUPIED = 1 << 54  # A rank after any category's.


def _sort_bins(rank: Value) -> Value:
    """Give the bin at this thread's place by rank."""
    keys = jit.shared_memory(np.int64, BINS)
    key = rank * BINS + thread_index()
    keys[thread_index()] = key
    jit.syncthreads()
    place = 0
    for other in range(BINS):
        place += integer(keys[other] < key)
    jit.syncthreads()
    keys[place] = key
    jit.syncthreads()
    key = keys[thread_index()]
    jit.syncthreads()
    return key & (BINS - 1)


def _write_set(sets: Value, node: Value, code: Value, goes_left: Value) -> None:
    sides = jit.shared_memory(np.int32, BINS)
    sides[code] = np.int32(goes_left)
    jit.syncthreads()
    if thread_index() < SET_BYTES:
        bits = 0
        for bit in range(8):
            bits |= sides[8 * thread_index() + bit] << bit
        sets[node, thread_index()] = np.uint8(bits)


def _left_of(cell: Value, total: Value, skipped: Value) -> Value:
    """Sum a channel up to this thread's bin, restoring the bin that was skipped."""
    left, counted = block_scan(cell)
    return left + (total - counted) if thread_index() >= skipped else left


def _holds_all(left_counts: Value, code: Value, count: Value) -> Value:
    return left_counts[code] - left_counts[code - 1] == count


def _subtract_sibling(
    node: Value, first: Value, column: Value, nodes: Value, histograms: Value
) -> None:
    sibling_slot = nodes[first + ((node - first) ^ 1), SLOT]
    for cell in range(thread_index(), histograms.shape[2], BLOCK):
        histograms[nodes[node, SLOT], column, cell] -= histograms[
            sibling_slot, column, cell
        ]
    jit.syncthreads()


def _best_noted(index: Value, gains: Value, ties: Value) -> tuple[Value, Value]:
    gain = NO_GAIN
    tie = 0
    for draw in range(thread_index(), gains.shape[1], BLOCK):
        if is_better(gains[index, draw], ties[index, draw], gain, tie):
            gain = gains[index, draw]
            tie = ties[index, draw]
    return block_best(gain, tie)


@functools.cache
def block_search_kernel(variant: Variant) -> Callable[..., None]:
    criterion, random_cuts, constrained, has_categories = variant

    def search_by_block(
        is_recording: Value,
        first: Value,
        first_slot: Value,
        fewest_rows: Value,
        chosen: Value,
        gains: Value,
        ties: Value,
        by_column: Value,
        histograms: Value,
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
        words = jit.shared_memory(np.uint32, None)
        left_counts = jit.shared_memory(np.float64, BINS)
        thread = thread_index()
        # Every stored column must be subtracted, even if it is not drawn.
        width = 1 if is_recording else (order_length if first_slot >= 0 else draws)
        index = integer(jit.blockIdx.x // np.uint32(width))
        draw = integer(jit.blockIdx.x) - index * width
        node = first + (chosen[index] if chosen.size > 0 else index)
        if nodes[node, OPEN] == 0 or sums[node, COUNT] < fewest_rows:
            return
        tree = integer(nodes[node, TREE])
        slot = integer(nodes[node, SLOT]) if first_slot >= 0 else -1
        count = sums[node, COUNT]
        weight = sums[node, WEIGHT]
        penalty = units[tree, PENALTY]
        winner = -1  # The tie order of the split to record.
        if is_recording:
            noted_gain, noted_tie = _best_noted(index, gains, ties)
            draw = draws
            if noted_gain >= 0.0:
                winner = noted_tie
                draw = winner >> 33

        while draw < order_length:
            column = drawn_column(node, draw, nodes, orders, columns)
            if not is_recording and column >= 0 and slot >= 0 and slot < first_slot:
                _subtract_sibling(node, first, column, nodes, histograms)
            if not is_recording and draw >= draws:
                return
            gain = NO_GAIN
            tie = 0
            turns = integer(column >= 0)
            is_category = False
            if has_categories:
                is_category = columns[max(column, 0), SUPPORT] > 0
                turns *= orderings if is_category else 1
            skipped = BINS
            if column >= 0 and slot < 0 and not is_category:
                row = rows[nodes[node, DEPTH] & 1, tree, nodes[node, START]]
                if by_column[column, row] != MISSING_BIN:
                    skipped = integer(by_column[column, row])
            tile = -1

            for ordering in range(turns):
                if winner >= 0 and ordering != (winner >> 9) & 0xFFFFFF:
                    continue
                if (
                    is_category
                    and labels.size > 0
                    and sums[node, VALUES + ordering] == 0.0
                ):
                    continue
                # One loop reads all channels: count, weight and the ordering's, to rank
                # categories; then count, weight and every value, to sum them in order.
                code = thread
                cell_count = 0.0
                cell_weight = 0.0
                left_count = 0.0
                left_weight = 0.0
                left_value = 0.0
                missing_count = 0.0
                missing_weight = 0.0
                missing_value = 0.0
                terms = 0.0
                terms_missing_right = 0.0
                is_winner = winner >= 0 and thread == winner & 255
                is_missing_right = winner >= 0 and (winner >> 8) & 1 == 1
                for turn in range(-3 if is_category else 0, sums.shape[1] + 0):
                    channel = (
                        turn if turn >= 0 else turn + 3 + ordering * integer(turn == -1)
                    )
                    total = sums[node, channel]
                    if labels.size > 0 and total == 0.0:
                        continue  # An absent class adds exactly nothing.
                    if slot < 0 and tile != channel // TILE_CHANNELS:
                        tile = channel // TILE_CHANNELS
                        fill_tile(
                            words, tile, node, column, skipped, by_column,
                            statistics, labels, rows, nodes, sums,
                        )  # fmt: skip
                    cell = read_cell(words, histograms, slot, column, channel, code)
                    if channel == COUNT:
                        cell_count = cell
                    if has_categories:
                        if turn == -2:
                            cell_weight = cell
                        if turn == -1:
                            rank = _UNOCCUPIED
                            if cell_count > 0.0 and random_cuts:
                                key = integer(nodes[node, KEY])
                                rank = random_category_rank(key, column, code)
                            elif cell_count > 0.0:
                                rank = category_rank(
                                    code, cell_count, cell_weight, cell,
                                    count, weight, total, smoothing,
                                    real(columns[column, SUPPORT]),
                                )  # fmt: skip
                            code = _sort_bins(rank)
                        if turn < 0:
                            continue

                    left = _left_of(cell, total, skipped)
                    missing = 0.0
                    if not is_category:
                        missing = read_cell(words, histograms, slot, column, channel, 0)
                    if is_winner:
                        left_sums[node, channel] = (
                            left - missing if is_missing_right else left
                        )
                    if channel == COUNT:
                        left_count = left
                        missing_count = missing
                        left_counts[thread] = left
                        jit.syncthreads()
                        if skipped < BINS and _holds_all(left_counts, skipped, count):
                            break
                    elif channel == WEIGHT:
                        left_weight = left
                        missing_weight = missing
                    else:
                        if channel == VALUES:
                            left_value = left
                            missing_value = missing
                        terms += side_term(
                            criterion, left, total, left_weight, weight, penalty
                        )
                        if missing_count > 0.0:
                            terms_missing_right += side_term(
                                criterion, left - missing, total,
                                left_weight - missing_weight, weight, penalty,
                            )  # fmt: skip

                is_occupied = cell_count > 0.0 or thread == skipped
                is_usable = is_occupied
                if random_cuts:
                    if not is_category and thread != MISSING_BIN:
                        lowest = min(
                            first_beyond(left_counts, BINS, missing_count), BINS - 1
                        )
                        highest = first_beyond(left_counts, BINS, count - 1.0)
                        fraction = random_fraction(integer(nodes[node, KEY]), column)
                        cut = cut_between(centres, column, lowest, highest, fraction)
                        is_usable = thread == cut
                if is_usable and left_count < count:
                    for side in range(1 + integer(missing_count > 0.0)):
                        own_gain = candidate_gain(
                            criterion, constrained,
                            terms_missing_right if side == 1 else terms,
                            left_count - missing_count if side == 1 else left_count,
                            left_weight - missing_weight if side == 1 else left_weight,
                            left_value - missing_value if side == 1 else left_value,
                            node, tree, column, least_count, clipping_price,
                            columns, units, scores, sums,
                        )  # fmt: skip
                        if own_gain > gain:
                            gain = own_gain
                            tie = tie_order(draw, ordering, side, thread)

                if winner >= 0:
                    majority = follows_majority(left_counts[winner & 255], count)
                    split = pack_category_split(column)
                    if has_categories:
                        if is_category:
                            goes_left = (
                                thread <= winner & 255 if is_occupied else majority
                            )
                            _write_set(sets, node, code, goes_left)
                    if is_winner:
                        if not is_category:
                            missing_left = (
                                not is_missing_right
                                if missing_count > 0.0
                                else majority
                            )
                            split = pack_split(column, thread, missing_left)
                        next_bin = first_beyond(left_counts, BINS, left_count)
                        scores[node, GAIN] = gain
                        nodes[node, SPLIT] = split
                        nodes[node, NEXT_BIN] = where(random_cuts, thread + 1, next_bin)
                    return
                jit.syncthreads()

            gain, tie = block_best(gain, tie)
            if not is_recording:
                if thread == 0:
                    gains[index, draw] = gain
                    ties[index, draw] = tie
                return
            if gain >= 0.0:
                winner = tie
            else:
                draw += 1

    return search_by_block
