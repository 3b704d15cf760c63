"""Summing a node's rows by bin.

Stored histograms are filled a row at a time, for many columns. Any other node's rows
are gathered once, and then summed for one drawn column after another. Its cells hold
only the value channels that are present in it.
"""

from typing import Any

from gpuforest.formulas.layout import (
    COLUMN_BINS,
    COUNT,
    DEPTH,
    START,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import integer, where
from gpuforest.kernels.cpu.instructions import add_quad, count_bits, prefetch
from gpuforest.kernels.cpu.job import BLOCK_ROWS, MASK, MEMBERS, OCCUPIED, QUAD, Job
from gpuforest.kernels.cpu.views import tail

_AHEAD = 12  # Rows between a prefetch and its use.


def rows_of(job: Job, node: int) -> tuple[Any, int]:
    nodes = job.nodes
    start = (nodes[node, DEPTH] & 1, nodes[node, TREE], nodes[node, START])
    return tail(job.rows, start), integer(job.sums[node, COUNT])


def add_rows(
    job: Job,
    tree: int,
    rows: Any,
    count: int,
    sign: float,
    first_column: int,
    columns: int,
    cells: Any,
) -> None:
    """Add or subtract rows, in the stored histograms of consecutive columns."""
    stride, row_bytes = job.histograms.shape[2], job.bins.shape[1]
    bins, pairs = tail(job.bins, (0, first_column)), tail(job.statistics, (tree, 0, 0))
    for position in range(count):
        ahead = rows[min(position + _AHEAD, count - 1)]
        prefetch(bins, ahead * row_bytes)
        prefetch(bins, ahead * row_bytes + columns - 1)
        prefetch(pairs, 2 * ahead)
        row = rows[position]
        codes = tail(bins, row * row_bytes)
        weight, value = sign * pairs[2 * row], sign * pairs[2 * row + 1]
        for column in range(columns):
            add_quad(
                cells, column * stride + codes[column] * QUAD, sign, weight, value, 0.0
            )


def merge_stored(
    job: Job,
    first_column: int,
    columns: int,
    kept: bool,
    target: Any,
    sign: float,
    source: Any,
    clears_source: bool,
) -> None:
    """Add or subtract stored histograms, to the target's or, unless `kept`, to none."""
    for column in range(columns):
        start = column * job.histograms.shape[2]
        stop = start + job.columns[first_column + column, COLUMN_BINS] * QUAD
        if kept:
            for cell in range(start, stop):
                target[cell] += sign * source[cell]
        else:
            for cell in range(start, stop):
                target[cell] = source[cell]
        if clears_source:
            for cell in range(start, stop):
                source[cell] = 0.0


def clear_stored(job: Job, first_column: int, columns: int, cells: Any) -> None:
    for column in range(columns):
        start = column * job.histograms.shape[2]
        for cell in range(job.columns[first_column + column, COLUMN_BINS] * QUAD):
            cells[start + cell] = 0.0


def present_channels(job: Job, worker: int) -> tuple[Any, Any]:
    """Give the scratch lists from a cell's channels to the node's, and back."""
    first = MEMBERS + BLOCK_ROWS * job.labels.shape[1]
    second = first + job.sums.shape[1]
    return tail(job.integers, (worker, first)), tail(job.integers, (worker, second))


def list_channels(job: Job, worker: int, node: int) -> int:
    """Note the node's channels and their totals, and give how many a cell needs.

    An absent class adds exactly nothing to any gain.
    """
    present, places = present_channels(job, worker)
    totals = tail(job.channels, (worker, 0, 0))
    used = 0
    for channel in range(job.sums.shape[1]):
        total = job.sums[node, channel]
        present[used], places[channel], totals[used] = channel, used, total
        used += (total != 0.0) | (job.labels.shape[1] == 0)
    totals[used] = 0.0
    return used


def gather(job: Job, worker: int, tree: int, rows: Any, count: int, used: int) -> None:
    """Copy a block of rows' amounts to where they can be read in order."""
    amounts, members = (
        tail(job.amounts, (worker, 0)),
        tail(job.integers, (worker, MEMBERS)),
    )
    fields, outputs = job.statistics.shape[2], job.labels.shape[1]
    statistics, labels = tail(job.statistics, (tree, 0, 0)), tail(job.labels, (0, 0))
    present, places = present_channels(job, worker)
    bins, row_bytes = tail(job.bins, (0, 0)), job.bins.shape[1]
    first_class = present[VALUES] - VALUES
    for position in range(count):
        row = rows[position]
        prefetch(bins, row * row_bytes)
        weight = statistics[row * fields]
        first = second = 0.0
        if outputs == 0:
            first = statistics[row * fields + 1]
            second = statistics[row * fields + 2] if fields > 2 else 0.0
        elif used <= QUAD:  # An open node of two classes has a single output.
            first = where(labels[row] == first_class, weight, 0.0)
            second = weight - first
        else:
            for output in range(outputs):
                channel = VALUES + labels[row * outputs + output]
                members[position * outputs + output] = places[channel]
        cell = position * QUAD
        amounts[cell + COUNT], amounts[cell + WEIGHT] = 1.0, weight
        amounts[cell + VALUES], amounts[cell + VALUES + 1] = first, second


def add_gathered(
    job: Job,
    worker: int,
    tree: int,
    rows: Any,
    count: int,
    codes: Any,
    stride: int,
    width: int,
    cells: Any,
) -> None:
    """Add the gathered rows to one column's cells. A row's bin is `codes[row * stride]`."""
    amounts, members = (
        tail(job.amounts, (worker, 0)),
        tail(job.integers, (worker, MEMBERS)),
    )
    outputs = job.labels.shape[1]
    if width == QUAD:
        for position in range(count):
            own = tail(amounts, position * QUAD)
            cell = codes[rows[position] * stride] * QUAD
            add_quad(cells, cell, own[0], own[1], own[2], own[3])
    elif outputs == 1:
        for position in range(count):
            cell = codes[rows[position] * stride] * width
            weight = amounts[position * QUAD + WEIGHT]
            cells[cell + COUNT] += 1.0
            cells[cell + WEIGHT] += weight
            cells[cell + members[position]] += weight
    else:
        for position in range(count):
            row = rows[position]
            cell, weight = (
                codes[row * stride] * width,
                amounts[position * QUAD + WEIGHT],
            )
            cells[cell + COUNT] += 1.0
            cells[cell + WEIGHT] += weight
            for output in range(outputs):
                cells[cell + members[position * outputs + output]] += weight
            for field in range(1, job.statistics.shape[2]):
                cells[cell + WEIGHT + field] += job.statistics[tree, row, field]


def list_by_counts(job: Job, worker: int, cells: Any, width: int, bins: int) -> int:
    """List the occupied bins, rising, and give their number."""
    occupied, size = tail(job.integers, (worker, OCCUPIED)), 0
    for code in range(bins):
        occupied[size] = code
        size += cells[code * width + COUNT] > 0.0
    return size


def list_by_rows(
    job: Job, worker: int, rows: Any, count: int, codes: Any, stride: int
) -> int:
    """Do the same in time proportional to the rows, and with no branch on their bins.

    A bin's place in the list is the number of set bits below its own, in a mask.
    """
    occupied, mask = (
        tail(job.integers, (worker, OCCUPIED)),
        tail(job.integers, (worker, MASK)),
    )
    for word in range(4):
        mask[word] = 0
    for position in range(count):
        code = codes[rows[position] * stride]
        mask[code >> 6] |= 1 << (code & 63)
    size = 0
    for word in range(4):
        mask[4 + word] = size
        size += count_bits(mask[word])
    for position in range(count):
        code = codes[rows[position] * stride]
        below = count_bits(mask[code >> 6] & ~(-1 << (code & 63)))
        occupied[mask[4 + (code >> 6)] + below] = code
    return size
