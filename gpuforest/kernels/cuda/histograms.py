"""Histograms in shared memory.

Only 32-bit atomic adds are native there, so a sum is two words, and the carry goes to
the high one.
"""

import functools
from collections.abc import Callable

import numpy as np
from cupyx import jit

from gpuforest.formulas.layout import (
    BINS,
    COUNT,
    DEPTH,
    OPEN,
    SLOT,
    START,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer, real
from gpuforest.kernels.cuda.collectives import BLOCK, first_beyond, thread_index

STORING_THREADS = 1024
STORED_WORDS = 5  # For a bin: the count, and two each for the weight and the value.
LEAST_SHARE = 1024  # Rows, below which a block's sums cost more to write than to make.
TILE_CHANNELS = 16  # Channels of one column that a block sums in one pass.
_ROWS_IN_FLIGHT = 4


def _add_wide(words: Value, cell: Value, gap: Value, amount: Value) -> None:
    """Add an int64 to the low word at `cell`, and the high one `gap` further on."""
    low = np.uint32(amount & 0xFFFFFFFF)
    high = np.uint32((amount >> 32) & 0xFFFFFFFF)
    if low != 0:
        before = jit.atomic_add(words, cell, low)
        high += np.uint32(before + low < before)
    if high != 0:
        jit.atomic_add(words, cell + gap, high)


def _read_wide(words: Value, cell: Value, gap: Value) -> Value:
    return real(np.int32(words[cell + gap])) * 2.0**32 + real(words[cell])


def built_node(index: Value, first: Value, first_slot: Value, nodes: Value) -> Value:
    """Give root `index`, or the one of pair `index` whose histogram is built."""
    if first == 0:
        return index + 0
    left = first + 2 * index
    return left + integer(nodes[left, SLOT] < first_slot)


def count_built_rows(
    index: Value,
    first: Value,
    first_slot: Value,
    nodes: Value,
    sums: Value,
    sizes: Value,
) -> None:
    node = built_node(index, first, first_slot, nodes)
    sibling = node if first == 0 else first + ((node - first) ^ 1)
    is_needed = nodes[node, OPEN] + nodes[sibling, OPEN] > 0
    sizes[index] = integer(sums[node, COUNT]) if is_needed else 0


@functools.cache
def storing_kernel(tile_columns: int) -> Callable[..., None]:
    """Make the kernel that adds rows to stored histograms, 8, 16 or 32 columns a block.

    Blocks take equal shares of all the step's rows, however unevenly nodes divide them.
    A thread loads its row's statistics and bins once. Each lane starts at a different
    column, and with 32 of them a column is a bank, so lanes never collide.
    """
    plane = BINS * tile_columns
    tile_words = tile_columns // 8

    def store_histograms(
        first: Value,
        first_slot: Value,
        ends: Value,
        bin_words: Value,
        statistics: Value,
        rows: Value,
        nodes: Value,
        histograms: Value,
    ) -> None:
        words = jit.shared_memory(np.uint32, None)
        thread = thread_index()
        tiles = (bin_words.shape[1] + tile_words - 1) // tile_words
        shares = integer(jit.gridDim.x) // tiles
        first_word = integer(jit.blockIdx.x) % tiles * tile_words
        total = ends[ends.size - 1]
        share = max((total + shares - 1) // shares, LEAST_SHARE)
        start = integer(jit.blockIdx.x) // tiles * share
        stop = min(start + share, total)
        while start < stop:
            index = first_beyond(ends, ends.size, start)
            node = built_node(index, first, first_slot, nodes)
            offset = nodes[node, START] - (ends[index - 1] if index > 0 else 0)
            end = min(stop, ends[index])
            tree = integer(nodes[node, TREE])
            side = nodes[node, DEPTH] & 1
            for cell in range(thread, STORED_WORDS * plane, STORING_THREADS):
                words[cell] = np.uint32(0)
            jit.syncthreads()

            upcoming = rows[side, tree, offset + min(start + thread, end - 1)]
            for position in range(start + thread, end, STORING_THREADS):
                row = upcoming
                later = min(position + STORING_THREADS, end - 1)
                upcoming = rows[side, tree, offset + later]
                weight = integer(statistics[tree, row, 0])
                value = integer(statistics[tree, row, 1])
                for turn in jit.range(tile_words, unroll=True):
                    word = (turn + (thread >> 3)) & (tile_words - 1)
                    if first_word + word < bin_words.shape[1]:
                        codes = bin_words[row, first_word + word]
                        for step in jit.range(8, unroll=True):
                            byte = (step + thread) & 7
                            code = (codes >> (8 * byte)) & 255
                            cell = code * tile_columns + 8 * word + byte
                            jit.atomic_add(words, cell, np.uint32(1))
                            _add_wide(words, cell + plane, plane, weight)
                            _add_wide(words, cell + 3 * plane, plane, value)
            jit.syncthreads()

            # Four lanes take neighbouring bins, which fill a sector of global memory.
            slot = first_slot + index
            for entry in range(thread, plane, STORING_THREADS):
                local = (entry >> 2) & (tile_columns - 1)
                code = (entry // (4 * tile_columns)) * 4 + (entry & 3)
                cell = code * tile_columns + local
                column = 8 * first_word + local
                if column < histograms.shape[1] and words[cell] != 0:
                    jit.atomic_add(histograms, (slot, column, code), real(words[cell]))
                    for channel in jit.range(WEIGHT, VALUES + 1, unroll=True):
                        amount = _read_wide(
                            words, cell + (2 * channel - 1) * plane, plane
                        )
                        target = (slot, column, channel * BINS + code)
                        jit.atomic_add(histograms, target, amount)
            jit.syncthreads()
            start = end

    return store_histograms


def _add_to_tile(
    words: Value, tile: Value, channel: Value, code: Value, amount: Value
) -> None:
    if channel // TILE_CHANNELS == tile:
        cell = (channel % TILE_CHANNELS) * 2 * BINS + code
        _add_wide(words, cell, BINS, integer(amount))


def _add_row(
    words: Value,
    tile: Value,
    code: Value,
    tree: Value,
    row: Value,
    statistics: Value,
    labels: Value,
) -> None:
    weight = statistics[tree, row, 0]
    if tile == 0:
        jit.atomic_add(words, code, np.uint32(1))
    _add_to_tile(words, tile, WEIGHT, code, weight)
    for output in range(labels.shape[1]):
        _add_to_tile(words, tile, VALUES + labels[row, output], code, weight)
    for field in range(1, statistics.shape[2]):
        _add_to_tile(words, tile, WEIGHT + field, code, statistics[tree, row, field])


def fill_tile(
    words: Value,
    tile: Value,
    node: Value,
    column: Value,
    skipped: Value,
    by_column: Value,
    statistics: Value,
    labels: Value,
    rows: Value,
    nodes: Value,
    sums: Value,
) -> None:
    """Sum a node's rows for one column and tile of channels, but not in bin `skipped`.

    The node's totals give that bin, which saves atomics that would all collide where
    most rows share a value.
    """
    channels = min(sums.shape[1] - tile * TILE_CHANNELS, TILE_CHANNELS)
    jit.syncthreads()
    for cell in range(thread_index(), channels * 2 * BINS, BLOCK):
        words[cell] = np.uint32(0)
    jit.syncthreads()
    tree = integer(nodes[node, TREE])
    side = nodes[node, DEPTH] & 1
    stop = nodes[node, START] + integer(sums[node, COUNT])
    for start in range(
        nodes[node, START] + thread_index(), stop, _ROWS_IN_FLIGHT * BLOCK
    ):
        # Several rows' bins are loaded before any is used, to overlap their latency.
        codes = 0
        for turn in jit.range(_ROWS_IN_FLIGHT, unroll=True):
            row = rows[side, tree, min(start + turn * BLOCK, stop - 1)]
            codes |= integer(by_column[column, row]) << (8 * turn)
        for turn in jit.range(_ROWS_IN_FLIGHT, unroll=True):
            code = (codes >> (8 * turn)) & 255
            if start + turn * BLOCK < stop and code != skipped:
                row = rows[side, tree, start + turn * BLOCK]
                _add_row(words, tile, code, tree, row, statistics, labels)
    jit.syncthreads()


def read_cell(
    words: Value,
    histograms: Value,
    slot: Value,
    column: Value,
    channel: Value,
    code: Value,
) -> Value:
    """Read a stored histogram, or with `slot` -1, the tile that holds the channel."""
    if slot >= 0:
        return histograms[slot, column, channel * BINS + code]
    return _read_wide(words, (channel % TILE_CHANNELS) * 2 * BINS + code, BINS)
