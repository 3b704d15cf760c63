"""Stored histograms: one sibling's from its rows, and the other's by subtraction.

They are flat int64, by slot, column, channel and bin. In shared memory only 32-bit
atomic adds are native, so a sum is two words there, and the carry goes to the high one.
"""

from typing import Any

import numpy as np
from cupyx import jit

from gpuforest.formulas.layout import (
    BINS,
    COLUMN_BINS,
    COUNT,
    DEPTH,
    OPEN,
    SLOT,
    START,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer
from gpuforest.kernels.cuda.collectives import (
    WARP,
    afresh,
    lane_index,
    thread_index,
    warp_in_grid,
)
from gpuforest.kernels.cuda.intrinsics import atomic_add, short_range
from gpuforest.kernels.cuda.job import Job, Notes
from gpuforest.kernels.cuda.queues import Queue, enqueue, locate, total_of
from gpuforest.kernels.cuda.scan import (
    Column,
    choose_note,
    column_of,
    scan_column,
    start_note,
)

THREADS = 1024
WORDS = 5  # For a bin: the count, and two each for the weight and the value.
COLUMN_CELLS = (VALUES + 1) * BINS
LEAST_SHARE = 1024  # Rows, below which a block's sums cost more to write than to make.

variant: Any = None  # Here, the columns that a block sums: 8, 16 or 32.


def sibling(node: Value, first: Value) -> Value:
    return integer(node) if first == 0 else first + ((node - first) ^ 1)


def queue_built(
    index: Value,
    first: Value,
    first_slot: Value,
    nodes: Value,
    sums: Value,
    queue: Queue,
) -> None:
    """Queue a node whose histogram is built, if it or its sibling is open."""
    node = first + index
    if nodes[node, SLOT] >= first_slot:
        if nodes[node, OPEN] + nodes[sibling(node, first), OPEN] > 0:
            enqueue(queue, node, integer(sums[node, COUNT]))


def share_of(queue: Queue, number: Value, shares: Value) -> tuple[Value, Value]:
    """Give an equal share of the queued rows, however unevenly nodes divide them."""
    total = total_of(queue)
    share = max((total + shares - 1) // shares, LEAST_SHARE)
    return number * share, min((number + 1) * share, total)


def _add_both(words: Value, cell: Value, gap: Value, low: Value, high: Value) -> None:
    before = jit.atomic_add(words, cell, low)
    jit.atomic_add(words, cell + gap, high + np.uint32(before + low < before))


def _add_row(
    words: Value,
    bin_words: Value,
    first_word: Value,
    row: Value,
    weight: Value,
    value: Value,
) -> None:
    """Lanes start at different columns. Of 32, each is a bank, so none collide."""
    thread = np.int32(jit.threadIdx.x)
    plane = BINS * variant
    weight_low = np.uint32(weight & 0xFFFFFFFF)
    weight_high = np.uint32((weight >> 32) & 0xFFFFFFFF)
    value_low = np.uint32(value & 0xFFFFFFFF)
    value_high = np.uint32((value >> 32) & 0xFFFFFFFF)
    for turn in jit.range(variant // 8, unroll=True):
        word = (turn + (thread >> 3)) & (variant // 8 - 1)
        if first_word + word < bin_words.shape[1]:
            codes = bin_words[row, first_word + word]
            for step in jit.range(8, unroll=True):
                byte = (step + thread) & 7
                cell = ((codes >> (8 * byte)) & 255) * variant + 8 * word + byte
                jit.atomic_add(words, cell, np.uint32(1))
                _add_both(words, cell + plane, plane, weight_low, weight_high)
                _add_both(words, cell + 3 * plane, plane, value_low, value_high)


def _hand_over(
    words: Value,
    histograms: Value,
    first_cell: Value,
    first_column: Value,
    columns: Value,
) -> None:
    """Four lanes take neighbouring bins, which fill a sector of global memory."""
    plane = BINS * variant
    for entry in range(thread_index(), plane, THREADS):
        local = (entry >> 2) & (variant - 1)
        code = (entry // (4 * variant)) * 4 + (entry & 3)
        cell = code * variant + local
        if first_column + local < columns and words[cell] != 0:
            target = first_cell + (first_column + local) * COLUMN_CELLS + code
            atomic_add(histograms, target, integer(words[cell]))
            for channel in jit.range(WEIGHT, VALUES + 1, unroll=True):
                low = cell + (2 * channel - 1) * plane
                amount = (integer(np.int32(words[low + plane])) << 32) + words[low]
                atomic_add(histograms, target + channel * BINS, amount)


def store_histograms(
    queue: Queue,
    columns: Value,
    slot_cells: Value,
    bin_words: Value,
    statistics: Value,
    rows: Value,
    nodes: Value,
    histograms: Value,
) -> None:
    """A block adds a share of the queued rows, for a tile of columns."""
    words = jit.shared_memory(np.uint32, None)
    thread = thread_index()
    tiles = (columns + variant - 1) // variant
    first_column = integer(jit.blockIdx.x) % tiles * variant
    start, stop = share_of(queue, jit.blockIdx.x // tiles, jit.gridDim.x // tiles)
    while start < stop:
        place, before = locate(queue, start)
        node = queue.items[place]
        end = min(stop, queue.ends[place])
        offset = nodes[node, START] - before
        tree = integer(nodes[node, TREE])
        side = nodes[node, DEPTH] & 1
        for cell in range(thread, WORDS * BINS * variant, THREADS):
            words[cell] = np.uint32(0)
        jit.syncthreads()
        upcoming = rows[side, tree, offset + min(start + thread, end - 1)]
        for position in range(start + thread, end, THREADS):
            row = upcoming
            upcoming = rows[side, tree, offset + min(position + THREADS, end - 1)]
            weight = integer(statistics[tree, row, 0])
            value = integer(statistics[tree, row, 1])
            _add_row(words, bin_words, first_column >> 3, row, weight, value)
        jit.syncthreads()
        _hand_over(
            words, histograms, nodes[node, SLOT] * slot_cells, first_column, columns
        )
        jit.syncthreads()
        start = end


def _first_plane(job: Job, node: Value, column: Value) -> Value:
    return np.int32((job.nodes[node, SLOT] * job.order_length + column) * (VALUES + 1))


def scan_stored(
    job: Job,
    notes: Notes,
    first: Value,
    first_slot: Value,
    runs: Value,
    histograms: Value,
) -> None:
    """A warp takes one of the `runs` into which a node's columns are divided.

    Each is subtracted even if it is not drawn, since a descendant may draw it.
    """
    note = np.int32(warp_in_grid())
    if note >= notes.gains.size:
        return
    node = np.int32(first + np.uint32(note) // np.uint32(runs))
    if job.nodes[node, OPEN] == 0:
        return
    length = job.order_length
    run = note - (node - first) * runs
    span = np.uint32(length + runs - 1) // np.uint32(runs)
    start_note(notes, note)
    for draw in short_range(run * span, min((run + 1) * span, length)):
        node = afresh(node)
        number = column_of(job, node, draw)
        if number < 0:
            continue
        plane = _first_plane(job, node, number)
        if job.nodes[node, SLOT] < first_slot:
            other = _first_plane(job, sibling(node, first), number)
            for code in short_range(
                lane_index(), job.columns[number, COLUMN_BINS], WARP
            ):
                for channel in jit.range(VALUES + 1, unroll=True):
                    amount = histograms[(other + channel) * BINS + code]
                    histograms[(plane + channel) * BINS + code] -= amount
        column = Column(node, draw, number, histograms, plane, note)
        scan_column(job, notes, column, False)


def choose_stored(
    index: Value, job: Job, notes: Notes, first: Value, runs: Value
) -> None:
    if job.nodes[first + index, OPEN] == 1:
        choose_note(job, notes, first + index, index * runs, (index + 1) * runs)
