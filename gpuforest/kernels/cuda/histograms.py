"""The search of nodes that store no histograms, and are too large for a warp.

A row is read once for a whole group of drawn columns. One block takes a medium node,
whose cells never leave it. Blocks share the rows of large nodes, and add their cells
together in global memory. Between uses, all cells are zero.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpuforest.formulas.layout import (
    BINS,
    COUNT,
    DEPTH,
    GAIN,
    OPEN,
    START,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.splitting import is_wanted
from gpuforest.kernels.cuda.collectives import (
    BLOCK,
    BLOCK_WARPS,
    afresh,
    thread_index,
    warp_in_grid,
)
from gpuforest.kernels.cuda.intrinsics import atomic_add, short_range
from gpuforest.kernels.cuda.job import Job, Notes, bin_of, variant
from gpuforest.kernels.cuda.queues import Queue, enqueue, length_of, locate
from gpuforest.kernels.cuda.scan import (
    Column,
    choose_note,
    column_of,
    scan_column,
    start_note,
)
from gpuforest.kernels.cuda.stored import share_of
from gpuforest.kernels.cuda.tags import tagged_label, tagged_weight

MOST_GROUP = 32


class Group(NamedTuple):
    """A run of a node's draws, and the first plane of their cells."""

    node: Value
    first: Value
    size: Value
    plane: Value


class Scratch(NamedTuple):
    """Flat cells in global memory, as int64 and as their 32-bit halves."""

    cells: Value
    words: Value


def queue_unsplit(
    index: Value,
    first: Value,
    least: Value,
    most: Value,
    nodes: Value,
    scores: Value,
    sums: Value,
    queue: Queue,
) -> None:
    """Queue an open node with no split yet, of over `least` rows and up to `most`."""
    node = first + index
    count = integer(sums[node, COUNT])
    if nodes[node, OPEN] == 1 and scores[node, GAIN] < 0.0:
        if count > least and count <= most:
            enqueue(queue, node, count)


def _column_cells(job: Job) -> Value:
    return job.sums.shape[1] * BINS


def add_wide(words: Value, cell: Value, amount: Value) -> None:
    """Add to an int64 by its halves. A bootstrap's weights have no low one."""
    low = np.uint32(amount & 0xFFFFFFFF)
    high = np.uint32((amount >> 32) & 0xFFFFFFFF)
    if low != 0:
        before = jit.atomic_add(words, 2 * cell, low)
        high += np.uint32(before + low < before)
    jit.atomic_add(words, 2 * cell + 1, high)


def _add_rows(job: Job, group: Group, start: Value, stop: Value, words: Value) -> None:
    """Add some of a node's rows to a group's cells. All the block must call this."""
    drawn = jit.shared_memory(np.int32, MOST_GROUP)
    node = afresh(group.node)
    if thread_index() < group.size:
        draw = group.first + thread_index()
        drawn[thread_index()] = column_of(job, node, draw)
    jit.syncthreads()
    tree = integer(job.nodes[node, TREE])
    side = job.nodes[node, DEPTH] & 1
    offset = np.int32(job.nodes[node, START] + start)
    # Lanes begin at different columns, so that fewer of their atomics collide.
    member = np.int32(jit.threadIdx.x % np.uint32(group.size))
    for entry in short_range(thread_index(), stop - start, BLOCK):
        position = offset + entry
        row = job.rows[side, tree, position]
        weight = 0
        channel = VALUES
        if job.tags.size > 0:
            weight = tagged_weight(job.tags[side, tree, position])
            channel += tagged_label(job.tags[side, tree, position])
        elif job.labels.size > 0:
            channel += job.labels[row, 0]
        if weight == 0:
            weight = integer(job.statistics[tree, row, 0])
        value = weight if job.labels.size > 0 else integer(job.statistics[tree, row, 1])
        for _ in short_range(group.size):
            member = member + np.int32(1) if member + 1 < group.size else np.int32(0)
            if drawn[member] >= 0:
                plane = group.plane + member * job.sums.shape[1]
                cell = plane * BINS + bin_of(job, row, drawn[member])
                jit.atomic_add(words, 2 * cell, np.uint32(1))
                add_wide(words, cell + WEIGHT * BINS, weight)
                add_wide(words, cell + channel * BINS, value)
                for output in short_range(1, job.labels.shape[1]):
                    add_wide(
                        words, cell + (VALUES + job.labels[row, output]) * BINS, weight
                    )
                for field in short_range(2, job.statistics.shape[2]):
                    amount = integer(job.statistics[tree, row, field])
                    add_wide(words, cell + (WEIGHT + field) * BINS, amount)
    jit.syncthreads()


def _scan_run(
    job: Job,
    notes: Notes,
    group: Group,
    cells: Value,
    note: Value,
    run: Value,
    runs: Value,
) -> None:
    """Have a warp scan one of the `runs` into which a group is divided."""
    start_note(notes, note)
    span = np.uint32(group.size + runs - 1) // np.uint32(runs)
    for member in short_range(run * span, min((run + 1) * span, group.size)):
        draw = np.int32(group.first + member)
        number = column_of(job, afresh(group.node), draw)
        if number >= 0:
            plane = np.int32(group.plane + member * job.sums.shape[1])
            column = Column(group.node, draw, number, cells, plane, note)
            scan_column(job, notes, column, True)


def _clear_shared(cells: Value, size: Value) -> None:
    for cell in short_range(thread_index(), size, BLOCK):
        cells[cell] = 0


def search_medium(
    job: Job, notes: Notes, queue: Queue, width: Value, scratch: Scratch
) -> None:
    """Blocks take queued nodes until none is left, and `width` draws at a time."""
    tickets = jit.shared_memory(np.int64, 1)
    plane = np.int32(0)
    if variant.fits_shared:
        cells = jit.shared_memory(np.int64, None)
        words = jit.shared_memory(np.uint32, None)
        if jit.blockIdx.x >= length_of(queue.counters):
            return
        _clear_shared(cells, width * _column_cells(job))
    else:
        cells = scratch.cells
        words = scratch.words
        plane = np.int32(jit.blockIdx.x * width * job.sums.shape[1])
    first_note = np.int32(jit.blockIdx.x * BLOCK_WARPS)
    warp = np.int32(thread_index() >> 5)
    while True:
        if thread_index() == 0:
            tickets[0] = atomic_add(queue.counters, 1, 1)
        jit.syncthreads()
        if tickets[0] >= length_of(queue.counters):
            return
        node = np.int32(queue.items[tickets[0]])
        first = np.int32(0)
        while first < job.order_length and is_wanted(
            first, job.draws, job.scores[node, GAIN]
        ):
            limit = job.draws if first < job.draws else job.order_length
            group = Group(node, first, np.int32(min(width, limit - first)), plane)
            _add_rows(job, group, 0, integer(job.sums[node, COUNT]), words)
            _scan_run(job, notes, group, cells, first_note + warp, warp, BLOCK_WARPS)
            jit.syncthreads()
            node = afresh(node)
            if thread_index() == 0:
                choose_note(job, notes, node, first_note, first_note + BLOCK_WARPS)
            jit.syncthreads()
            first += group.size


def add_large(
    job: Job, queue: Queue, first: Value, draws: Value, width: Value, scratch: Scratch
) -> None:
    """A block adds a share of the queued rows, for `width` of a pass's `draws`."""
    groups = (draws + width - 1) // width
    skipped = jit.blockIdx.x % groups * width
    size = min(width, draws - skipped)
    start, stop = share_of(queue, jit.blockIdx.x // groups, jit.gridDim.x // groups)
    if variant.fits_shared:
        cells = jit.shared_memory(np.int64, None)
        words = jit.shared_memory(np.uint32, None)
    while start < stop:
        place, before = locate(queue, start)
        end = min(stop, queue.ends[place])
        plane = (place * draws + skipped) * job.sums.shape[1]
        if variant.fits_shared:
            _clear_shared(cells, size * _column_cells(job))
            group = Group(queue.items[place], first + skipped, size, 0)
            _add_rows(job, group, start - before, end - before, words)
            for cell in range(thread_index(), size * _column_cells(job), BLOCK):
                if cells[cell] != 0:
                    atomic_add(scratch.cells, plane * BINS + cell, cells[cell])
        else:
            group = Group(queue.items[place], first + skipped, size, plane)
            _add_rows(job, group, start - before, end - before, scratch.words)
        start = end


def scan_large(
    job: Job,
    notes: Notes,
    queue: Queue,
    first: Value,
    draws: Value,
    runs: Value,
    cells: Value,
) -> None:
    note = np.int32(warp_in_grid())
    place = np.uint32(note) // np.uint32(runs)
    if place < length_of(queue.counters):
        group = Group(
            np.int32(queue.items[place]),
            first,
            draws,
            np.int32(place * draws * job.sums.shape[1]),
        )
        _scan_run(job, notes, group, cells, note, note - place * runs, runs)


def choose_large(
    place: Value, job: Job, notes: Notes, queue: Queue, runs: Value
) -> None:
    if place < length_of(queue.counters):
        choose_note(job, notes, queue.items[place], place * runs, (place + 1) * runs)
