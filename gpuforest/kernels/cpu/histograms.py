"""Summing a node's rows by bin, one drawn column after another.

Its rows are gathered once, and its cells hold only the value channels that are present
in it. Up to four channels lie side by side, and more in a plane each. A small node's
cells go by the bin's rank among its rows, so that it pays for rows and not for bins.
"""

from typing import Any

from gpuforest.formulas.layout import COUNT, DEPTH, START, TREE, VALUES, WEIGHT
from gpuforest.formulas.primitives import integer, where
from gpuforest.kernels.cpu.instructions import address_of, count_bits, prefetch, quad
from gpuforest.kernels.cpu.job import (
    AHEAD,
    BLOCK_ROWS,
    MEMBERS,
    PLANE,
    QUAD,
    RANKED_BINS,
    RANKED_ROWS,
    Job,
)
from gpuforest.kernels.cpu.lanes import (
    WIDTH,
    bits_of,
    evens,
    joined,
    last_everywhere,
    load,
    odds,
    reals,
    repeated_bytes,
    running_sums,
    store,
)
from gpuforest.kernels.cpu.views import stack_bytes, tail

_HALF = RANKED_ROWS // 2
# Adds to one cell wait for each other, so a column of few bins gets four copies.
COPY_CELLS = 32


def rows_of(job: Job, node: int) -> tuple[Any, int]:
    nodes = job.nodes
    start = (nodes[node, DEPTH] & 1, nodes[node, TREE], nodes[node, START])
    return tail(job.rows, start), integer(job.sums[node, COUNT])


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
    return used


def gather(job: Job, worker: int, tree: int, rows: Any, count: int, used: int) -> None:
    """Copy a block of rows' amounts to where they can be read in order."""
    amounts = tail(job.amounts, (worker, 0))
    members = tail(job.integers, (worker, MEMBERS))
    fields, outputs = job.statistics.shape[2], job.labels.shape[1]
    statistics, labels = tail(job.statistics, (tree, 0, 0)), tail(job.labels, (0, 0))
    present, places = present_channels(job, worker)
    bins, row_bytes = tail(job.bins, (0, 0)), job.bins.shape[1]
    first_class = present[VALUES] - VALUES
    # The rows that follow a node's own are, for the most part, the next nodes'.
    last = (address_of(tail(job.rows, (2, 0, 0)), 0) - address_of(rows, 0)) // 4 - 1
    for position in range(count):
        row, ahead = rows[position], rows[min(position + AHEAD, last)]
        prefetch(bins, ahead * row_bytes)
        prefetch(statistics, ahead * fields)
        prefetch(labels, ahead * outputs)
        weight = statistics[row * fields]
        first = second = 0.0
        if outputs == 0:
            first = statistics[row * fields + 1]
            second = statistics[row * fields + 2] if fields > 2 else 0.0
        elif used <= QUAD:  # An open node of two classes has a single output.
            first = weight * (labels[row] == first_class)
            second = weight - first
        else:
            for output in range(outputs):
                channel = VALUES + labels[row * outputs + output]
                members[position * outputs + output] = places[channel] * PLANE
        store(amounts, position * QUAD, quad(1.0, weight, first, second))


def _add_quad(cells: Any, cell: int, amounts: Any, position: int) -> None:
    sums = load(cells, cell * QUAD, QUAD) + load(amounts, position * QUAD, QUAD)
    store(cells, cell * QUAD, sums)


def _add_class(cells: Any, cell: int, plane: int, amounts: Any, position: int) -> None:
    weight = amounts[position * QUAD + WEIGHT]
    cells[cell] += 1.0
    cells[PLANE + cell] += weight
    cells[plane + cell] += weight


def _add_one(
    job: Job,
    worker: int,
    tree: int,
    rows: Any,
    position: int,
    used: int,
    cells: Any,
    cell: int,
) -> None:
    amounts = tail(job.amounts, (worker, 0))
    if used <= QUAD:
        _add_quad(cells, cell, amounts, position)
        return
    weight, outputs = amounts[position * QUAD + WEIGHT], job.labels.shape[1]
    members = tail(job.integers, (worker, MEMBERS))
    if outputs == 1:
        _add_class(cells, cell, members[position], amounts, position)
        return
    cells[cell] += 1.0
    cells[PLANE + cell] += weight
    for output in range(outputs):
        cells[members[position * outputs + output] + cell] += weight
    for field in range(1, job.statistics.shape[2]):
        amount = job.statistics[tree, rows[position], field]
        cells[(WEIGHT + field) * PLANE + cell] += amount


def add_by_bin(
    job: Job,
    worker: int,
    tree: int,
    rows: Any,
    count: int,
    used: int,
    codes: Any,
    stride: int,
    has_copies: bool,
    cells: Any,
) -> None:
    """Add the gathered rows to one column's cells. A bin is `codes[row * stride]`."""
    copy, done = where(has_copies, COPY_CELLS, 0), 0
    amounts = tail(job.amounts, (worker, 0))
    members = tail(job.integers, (worker, MEMBERS))
    # Where loads wait for the addresses of earlier stores, four rows wait once.
    while done + 4 <= count and (used <= QUAD or job.labels.shape[1] == 1):
        first = codes[rows[done] * stride] + 0
        second = codes[rows[done + 1] * stride] + copy
        third = codes[rows[done + 2] * stride] + 2 * copy
        fourth = codes[rows[done + 3] * stride] + 3 * copy
        if used <= QUAD:
            _add_quad(cells, first, amounts, done)
            _add_quad(cells, second, amounts, done + 1)
            _add_quad(cells, third, amounts, done + 2)
            _add_quad(cells, fourth, amounts, done + 3)
        else:
            planes = (
                members[done],
                members[done + 1],
                members[done + 2],
                members[done + 3],
            )
            _add_class(cells, first, planes[0], amounts, done)
            _add_class(cells, second, planes[1], amounts, done + 1)
            _add_class(cells, third, planes[2], amounts, done + 2)
            _add_class(cells, fourth, planes[3], amounts, done + 3)
        done += 4
    for position in range(done, count):
        cell = codes[rows[position] * stride] + (position & 3) * copy
        _add_one(job, worker, tree, rows, position, used, cells, cell)


def add_by_rank(
    job: Job,
    worker: int,
    tree: int,
    rows: Any,
    count: int,
    used: int,
    codes: Any,
    stride: int,
    cells: Any,
) -> None:
    """Add each gathered row to the cell that counts the rows in lower bins."""
    own, bins = stack_bytes(RANKED_ROWS), tail(job.integers, (worker, RANKED_BINS))
    store(own, 0, repeated_bytes(-1, RANKED_ROWS))
    for position in range(count):
        own[position] = codes[rows[position] * stride]
    first, second = load(own, 0, _HALF), load(own, _HALF, _HALF)
    for position in range(count):
        code = own[position]
        rank = count_bits(bits_of(first < code))
        if count > _HALF:
            rank += count_bits(bits_of(second < code))
        bins[rank] = code
        _add_one(job, worker, tree, rows, position, used, cells, rank)


def merge_copies(cells: Any, size: int, used: int) -> None:
    span = QUAD if used <= QUAD else 1
    for plane in range(1 if used <= QUAD else used):
        for start in range(plane * PLANE, plane * PLANE + size * span, WIDTH):
            total = load(cells, start, WIDTH)
            for copy in range(1, 4):
                total += load(cells, start + copy * COPY_CELLS * span, WIDTH)
                store(cells, start + copy * COPY_CELLS * span, reals(0.0, WIDTH))
            store(cells, start, total)


def no_sums() -> Any:
    zeros = reals(0.0, WIDTH)
    return zeros, zeros, zeros, zeros


def _take_pair(cells: Any, cell: int, before: Any) -> tuple[Any, Any]:
    first = before + load(cells, cell * QUAD, QUAD)
    second = first + load(cells, cell * QUAD + QUAD, QUAD)
    store(cells, cell * QUAD, reals(0.0, WIDTH))
    return joined(first, second), second


def by_channel(first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Turn four pairs of cells into eight lanes for each channel."""
    early, late = evens(first, second), evens(third, fourth)
    early_odd, late_odd = odds(first, second), odds(third, fourth)
    return (
        evens(early, late),
        evens(early_odd, late_odd),
        odds(early, late),
        odds(early_odd, late_odd),
    )


def take_quads(cells: Any, start: int, before: Any) -> Any:
    """Empty eight cells, and give each channel's running sums, on from `before`."""
    first, total = _take_pair(cells, start, reals(-0.0, QUAD))
    second, total = _take_pair(cells, start + 2, total)
    third, total = _take_pair(cells, start + 4, total)
    fourth, total = _take_pair(cells, start + 6, total)
    sums = by_channel(first, second, third, fourth)
    return (
        sums[0] + last_everywhere(before[0]),
        sums[1] + last_everywhere(before[1]),
        sums[2] + last_everywhere(before[2]),
        sums[3] + last_everywhere(before[3]),
    )


def take_left_sums(cells: Any, size: int, used: int, lefts: Any) -> None:
    """Empty a column's cells into a plane of running sums for each channel."""
    if used <= QUAD:
        sums = no_sums()
        for start in range(0, size, WIDTH):
            sums = take_quads(cells, start, sums)
            store(lefts, start, sums[0])
            store(lefts, PLANE + start, sums[1])
            store(lefts, 2 * PLANE + start, sums[2])
            if used == QUAD:
                store(lefts, 3 * PLANE + start, sums[3])
        return
    for channel in range(used):
        running = reals(0.0, WIDTH)
        for start in range(channel * PLANE, channel * PLANE + size, WIDTH):
            running = running_sums(load(cells, start, WIDTH)) + last_everywhere(running)
            store(lefts, start, running)
            store(cells, start, reals(0.0, WIDTH))
