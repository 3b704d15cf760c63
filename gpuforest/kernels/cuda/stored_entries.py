"""Stored histograms where there are sparse columns.

In a slot, each of those has three planes of just its own bins, after the other columns.
Only entries are added to them. To be scanned, a column of either kind is copied to
planes of the usual size, and the default bin gets what the others leave of the node.
"""

import numpy as np
from cupyx import jit

from gpuforest.formulas.entries import BIN_BITS
from gpuforest.formulas.layout import (
    BINS,
    COLUMN_BINS,
    DEPTH,
    OPEN,
    SLOT,
    START,
    TREE,
    VALUES,
)
from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.routing import BIN_MASK
from gpuforest.kernels.cuda.collectives import (
    BLOCK_WARPS,
    WARP,
    afresh,
    lane_index,
    warp_in_grid,
    warp_sum,
)
from gpuforest.kernels.cuda.intrinsics import atomic_add, short_range
from gpuforest.kernels.cuda.job import Job, Notes
from gpuforest.kernels.cuda.queues import Queue, locate, total_of
from gpuforest.kernels.cuda.scan import Column, column_of, scan_column, start_note
from gpuforest.kernels.cuda.stored import COLUMN_CELLS, sibling

_CHANNELS = VALUES + 1


def _planes(job: Job, column: Value) -> tuple[Value, Value]:
    """Give where a column begins in a slot, and the size of its planes."""
    start = min(column, job.first) * COLUMN_CELLS
    size = BINS
    if column >= job.first:
        start += _CHANNELS * job.cells[column - job.first]
        size = integer(job.columns[column, COLUMN_BINS])
    return start, size


def store_entries(job: Job, queue: Queue, histograms: Value) -> None:
    """Warps take the queued rows in turn, and lanes a row's entries."""
    warps = integer(jit.gridDim.x) * BLOCK_WARPS
    for point in range(warp_in_grid(), total_of(queue), warps):
        place, before = locate(queue, point)
        node = queue.items[place]
        tree = job.nodes[node, TREE]
        position = job.nodes[node, START] + point - before
        row = job.rows[job.nodes[node, DEPTH] & 1, tree, position]
        slot = job.nodes[node, SLOT]
        for entry in range(job.starts[row] + lane_index(), job.starts[row + 1], WARP):
            start, size = _planes(job, job.first + (job.codes[entry] >> BIN_BITS))
            cell = start + (job.codes[entry] & BIN_MASK)
            atomic_add(histograms, (slot, cell), 1)
            for field in jit.range(2, unroll=True):
                amount = integer(job.statistics[tree, row, field])
                atomic_add(histograms, (slot, cell + (1 + field) * size), amount)


def _copy_column(
    job: Job, column: Column, first: Value, first_slot: Value, histograms: Value
) -> None:
    node = column.node
    start, size = _planes(job, column.number)
    slot = job.nodes[node, SLOT]
    for channel in short_range(_CHANNELS):
        target = (integer(column.plane) + channel) * BINS
        total = 0
        for code in short_range(
            lane_index(), job.columns[column.number, COLUMN_BINS], WARP
        ):
            cell = start + channel * size + code
            amount = histograms[slot, cell]
            if slot < first_slot:
                amount -= histograms[job.nodes[sibling(node, first), SLOT], cell]
                histograms[slot, cell] = amount
            column.cells[target + code] = amount
            total += amount
        total = warp_sum(total)
        if column.number >= job.first:
            usual = job.defaults[column.number - job.first]
            if lane_index() == usual & (WARP - 1):
                column.cells[target + usual] = integer(job.sums[node, channel]) - total


def scan_entries(
    job: Job,
    notes: Notes,
    first: Value,
    first_slot: Value,
    runs: Value,
    histograms: Value,
    cells: Value,
) -> None:
    """As `scan_stored`, but warps take notes in turn, each with its own `cells`."""
    warp = np.int32(warp_in_grid())
    span = np.uint32(job.order_length + runs - 1) // np.uint32(runs)
    for note in short_range(warp, notes.gains.size, jit.gridDim.x * BLOCK_WARPS):
        node = np.int32(first + np.uint32(note) // np.uint32(runs))
        if job.nodes[node, OPEN] == 0:
            continue
        start = (note - (node - first) * runs) * span
        start_note(notes, note)
        for draw in short_range(start, min(start + span, job.order_length)):
            node = afresh(node)
            number = column_of(job, node, draw)
            if number >= 0:
                column = Column(
                    node, draw, number, cells, np.int32(warp * _CHANNELS), note
                )
                jit.syncwarp()
                _copy_column(job, column, first, first_slot, histograms)
                scan_column(job, notes, column, True)
