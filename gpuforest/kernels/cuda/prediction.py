"""Binning a table, and adding up its rows' leaves."""

import numpy as np
from cupyx import jit

from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.routing import COLUMN_SHIFT, find_bin, threshold_goes_right
from gpuforest.kernels.cuda.collectives import BLOCK, thread_index

STAGED_ROW_BYTES = 128  # Rows up to this long are copied to shared memory.


def assign_bins(
    block: Value, sources: Value, starts: Value, edges: Value, bin_words: Value
) -> None:
    """A thread bins eight columns of a row, so a warp searches the same edges."""
    chunk = integer(jit.blockIdx.x // np.uint32(bin_words.shape[1]))
    word = integer(jit.blockIdx.x) - chunk * bin_words.shape[1]
    row = chunk * BLOCK + thread_index()
    if row < block.shape[0]:
        codes = 0
        for byte in jit.range(8, unroll=True):
            column = min(8 * word + byte, sources.size - 1)
            code = find_bin(block[row, sources[column]], starts, edges, column)
            codes |= (code if column == 8 * word + byte else 0) << (8 * byte)
        bin_words[row, word] = codes


def _advance(
    node: Value, link: Value, row: Value, staged: Value, bin_words: Value
) -> Value:
    split = link >> 32
    column = split >> COLUMN_SHIFT
    if bin_words.shape[1] * 4 <= STAGED_ROW_BYTES:
        word = staged[(column >> 2) * BLOCK + thread_index()]
    else:
        word = bin_words[row, column >> 2]
    code = (word >> (8 * (column & 3))) & 255
    return node + (link & 0xFFFFFFFF) + integer(threshold_goes_right(split, code))


def add_leaf_values(
    bin_words: Value, roots: Value, links: Value, values: Value, totals: Value
) -> None:
    """A thread walks its row down two trees at once. No split may be by category.

    A link is one int64. Each thread keeps its row in a shared-memory bank of its own.
    """
    staged = jit.shared_memory(np.uint32, None)
    row = integer(jit.blockIdx.x) * BLOCK + thread_index()
    if row >= bin_words.shape[0]:
        return
    if bin_words.shape[1] * 4 <= STAGED_ROW_BYTES:
        for word in range(bin_words.shape[1]):
            staged[word * BLOCK + thread_index()] = bin_words[row, word]
    width = values.shape[1] + 0
    turns = totals.shape[1] // width
    for turn in range(turns):
        total = totals[row, turn * width]
        for tree in range(turn, roots.size, 2 * turns):
            has_second = tree + turns < roots.size
            node = roots[tree]
            other = roots[tree + turns] if has_second else node
            link = links[node, 0]
            other_link = links[other, 0]
            while (link | other_link) & 0xFFFFFFFF != 0:
                node = _advance(node, link, row, staged, bin_words)
                other = _advance(other, other_link, row, staged, bin_words)
                link = links[node, 0]
                other_link = links[other, 0]
            for second in range(1 + integer(has_second)):
                leaf = other if second == 1 else node
                total += values[leaf, 0]
                for channel in range(1, width):
                    totals[row, turn * width + channel] += values[leaf, channel]
        totals[row, turn * width] = total
