"""Stored histograms: one sibling's from its rows, and the other's by subtraction.

They hold running sums, which subtract as well as cells do, and are ready to scan.
"""

from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.layout import BINS, COLUMN_BINS, COUNT, OPEN, SLOT, TREE
from gpuforest.kernels.cpu.histograms import no_sums, rows_of, take_quads
from gpuforest.kernels.cpu.instructions import lock, prefetch, quad, unlock
from gpuforest.kernels.cpu.job import (
    FINISHED_PARTS,
    FIRST_COLUMN,
    LOCK,
    LOWEST_BIN,
    PLANE,
    QUAD,
    RADIX,
    SCREENED_ROWS,
    TILE_COLUMNS,
    Division,
    Job,
    Packing,
)
from gpuforest.kernels.cpu.lanes import WIDTH, load, reals, store
from gpuforest.kernels.cpu.views import tail

PART_ROWS = 8192  # A part must have enough rows to pay for merging its histograms.
_PACK_ADDS = 384  # Taking a pack's cells apart costs as much as this many adds.
_AHEAD = 12  # Rows between a prefetch and its use.
_COLUMN = PLANE * QUAD


def pack_columns(bins: Array, by_column: Array) -> Packing:
    lowest = by_column.min(axis=1)
    radices = by_column.max(axis=1) - lowest.astype(np.int64) + 1
    firsts, cells = [], BINS + 1
    for column, radix in enumerate(radices.tolist()):
        cells *= radix
        if cells > BINS:
            firsts.append(column)
            cells = radix
    layout = np.zeros((len(by_column) + 1, 3), np.int64)
    few_rows = max(SCREENED_ROWS, int(radices.mean()) * 3 // 8)
    packed_rows = _PACK_ADDS * len(firsts) // max(len(by_column) - len(firsts), 1)
    if len(firsts) > 0.85 * len(by_column) or len(bins) < 2 * packed_rows:
        layout[:, FIRST_COLUMN] = np.arange(len(layout))
        return Packing(bins, layout, len(by_column), len(bins) + 1, few_rows)
    layout[: len(firsts) + 1, FIRST_COLUMN] = [*firsts, len(by_column)]
    layout[:-1, LOWEST_BIN], layout[:-1, RADIX] = lowest, radices
    codes = np.empty((len(bins), len(firsts)), np.uint8)
    for pack, first in enumerate(firsts):
        digits = by_column[first] - lowest[first]
        for column in range(first + 1, layout[pack + 1, FIRST_COLUMN]):
            digits *= np.uint8(radices[column] % BINS)
            digits += by_column[column] - lowest[column]
        codes[:, pack] = digits
    return Packing(codes, layout, len(firsts), packed_rows, few_rows)


def _add_rows(
    pairs: Any, rows: Any, count: int, table: Any, first: int, width: int, cells: Any
) -> None:
    """Add rows to the cells of `width` columns of a table, from `first` on."""
    row_bytes, bins = table.shape[1], tail(table, (0, first))
    for position in range(count):
        ahead = rows[min(position + _AHEAD, count - 1)]
        prefetch(bins, ahead * row_bytes)
        prefetch(bins, ahead * row_bytes + width - 1)
        prefetch(pairs, 2 * ahead)
        row = rows[position]
        codes = tail(bins, row * row_bytes)
        amounts = quad(1.0, pairs[2 * row], pairs[2 * row + 1], 0.0)
        for column in range(width):
            cell = column * _COLUMN + codes[column] * QUAD
            store(cells, cell, load(cells, cell, QUAD) + amounts)


def _take_digit(joint: Any, size: int, radix: int, cells: Any) -> None:
    """Sum a pack's cells by their highest digit, and fold that digit away."""
    block = size // radix
    for digit in range(radix):
        total = zeros = reals(0.0, QUAD)
        for rest in range(0, block * QUAD, QUAD):
            cell = load(joint, digit * block * QUAD + rest, QUAD)
            total += cell
            store(joint, digit * block * QUAD + rest, zeros)
            store(joint, rest, load(joint, rest, QUAD) + cell)
        store(cells, digit * QUAD, total)


def _hand_over(
    job: Job, column: int, cells: Any, own: int, inherited: int, is_first: bool
) -> None:
    """Empty a column's cells into slot `own` and out of slot `inherited`, unless -1."""
    stride, sums = job.histograms.shape[3], no_sums()
    added = tail(job.histograms, (max(own, 0), column, 0, 0))
    taken = tail(job.histograms, (max(inherited, 0), column, 0, 0))
    for start in range(0, job.columns[column, COLUMN_BINS], WIDTH):
        sums = take_quads(cells, start, sums)
        count, weight, value = start, start + stride, start + 2 * stride
        if own >= 0 and is_first:
            store(added, count, sums[0])
            store(added, weight, sums[1])
            store(added, value, sums[2])
        elif own >= 0:
            store(added, count, load(added, count, WIDTH) + sums[0])
            store(added, weight, load(added, weight, WIDTH) + sums[1])
            store(added, value, load(added, value, WIDTH) + sums[2])
        if inherited >= 0:
            store(taken, count, load(taken, count, WIDTH) - sums[0])
            store(taken, weight, load(taken, weight, WIDTH) - sums[1])
            store(taken, value, load(taken, value, WIDTH) - sums[2])


def has_histogram(job: Job, node: int) -> bool:
    return bool(job.nodes[node, OPEN] and job.sums[node, COUNT] > job.packing.few_rows)


def family_slots(job: Job, division: Division, index: int) -> tuple[int, int, int]:
    """Give the node that is summed, its slot, and its sibling's; -1 if not needed."""
    built = other = division.first + index
    if division.run == 2:
        is_left = job.nodes[built, SLOT] >= division.first_slot
        built, other = (built, built + 1) if is_left else (built + 1, built)
    own = job.nodes[built, SLOT] if has_histogram(job, built) else -1
    inherited = -1
    if other != built and has_histogram(job, other):
        inherited = job.nodes[other, SLOT]
    return built, own, inherited


def store_histograms(
    job: Job,
    worker: int,
    division: Division,
    index: int,
    tile: int,
    part: int,
    packs: tuple[int, int],
) -> bool:
    """Do a part of a root's or two siblings' histograms. Tell if it was the last."""
    built, own, inherited = family_slots(job, division, index)
    if own < 0 and inherited < 0:
        return part == 0
    rows, count = rows_of(job, built)
    parts = max(1, min(division.parts, count // PART_ROWS))
    if part >= parts:
        return False
    rows = tail(rows, count * part // parts)
    count = count * (part + 1) // parts - count * part // parts
    pairs = tail(job.statistics, (job.nodes[built, TREE], 0, 0))
    scratch, layout = tail(job.cells, (worker, 0)), job.packing.layout
    spare = tail(scratch, TILE_COLUMNS * _COLUMN)

    is_packed = count >= job.packing.packed_rows
    table, (start, stop) = job.packing.codes, packs
    if not is_packed:
        table = job.bins
        start, stop = layout[start, FIRST_COLUMN], layout[stop, FIRST_COLUMN]
    ticket, finished = tail(job.tickets, (index, 0)), 0
    # Parts have many rows, and so always make do with one turn of this loop.
    for first in range(start, stop, TILE_COLUMNS):
        width = min(TILE_COLUMNS, stop - first)
        _add_rows(pairs, rows, count, table, first, width, scratch)
        if parts > 1:
            lock(ticket, LOCK)
            finished = ticket[FINISHED_PARTS + tile]
            ticket[FINISHED_PARTS + tile] = finished + 1
        for pack in range(first, first + width):
            joint = cells = tail(scratch, (pack - first) * _COLUMN)
            low, high, size = pack, pack + 1, 1
            if is_packed:
                low, high = layout[pack, FIRST_COLUMN], layout[pack + 1, FIRST_COLUMN]
                for column in range(low, high):
                    size *= layout[column, RADIX]
            for column in range(low, high):
                if is_packed:
                    cells, radix = spare, layout[column, RADIX]
                    digits = tail(spare, layout[column, LOWEST_BIN] * QUAD)
                    _take_digit(joint, size, radix, digits)
                    size //= radix
                _hand_over(job, column, cells, own, inherited, finished == 0)
            store(joint, 0, reals(0.0, QUAD))
        if parts > 1:
            unlock(ticket, LOCK)
    return finished + 1 == parts
