"""Sparse columns on the CPU, at a cost that follows their entries.

A node that stores no histogram either links its rows' entries by column, or marks its
rows and reads the drawn columns' entries, whichever are fewer. A column with no entry
in the node is then known to be constant without being summed.
"""

from typing import Any, NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.entries import BIN_BITS, Entries, sparse_bin
from gpuforest.formulas.layout import (
    CHILD,
    COUNT,
    PLACE,
    SPLIT,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import integer
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    goes_right,
    threshold_goes_right,
)
from gpuforest.kernels.cpu.histograms import present_channels
from gpuforest.kernels.cpu.job import PLANE, SCREENED_ROWS, Job
from gpuforest.kernels.cpu.lanes import (
    WIDTH,
    last_everywhere,
    load,
    reals,
    running_sums,
    store,
)
from gpuforest.kernels.cpu.scan import Target
from gpuforest.kernels.cpu.views import tail
from gpuforest.kernels.workspace import ColumnEntries

MOST_LINKS = 1 << 16
_STAMP_SHIFT = 20  # A head is a stamp, then the place of a link.
_SEARCH_COST = (
    8  # Of finding an entry in a row, against that of reading a column's next.
)


class Sparse(NamedTuple):
    """What the search is given, where there are sparse columns."""

    entries: Entries
    by_column: ColumnEntries
    stored: Any  # A `stored_entries.Layout`.
    histograms: Array  # (slots, 3, cells)
    # For each worker. Nothing is cleared: only what bears the latest stamp counts.
    stamps: Array  # (workers, 8) int64
    marks: Array  # (workers, rows) int64: a stamp
    heads: Array  # (workers, sparse columns) int64: a column's latest link
    links: Array  # (workers, MOST_LINKS, 2) int64: the link before; the row and bin
    cells: Array  # (workers, cells * QUAD), all zero between uses


def index_node(sparse: Sparse, worker: int, rows: Any, count: int, draws: int) -> bool:
    """Link the node's entries and say so, or else mark its rows."""
    entries, stamp = sparse.entries, sparse.stamps[worker, 0] + 1
    sparse.stamps[worker, 0] = stamp
    size = entries.codes.shape[0]
    by_column = count + draws * size // entries.defaults.shape[0]
    total = MOST_LINKS
    if count <= SCREENED_ROWS or 2 * count * size < by_column * sparse.marks.shape[1]:
        total = 0
        for position in range(count):
            total += entries.starts[rows[position] + 1] - entries.starts[rows[position]]
    if total >= MOST_LINKS:
        marks = tail(sparse.marks, (worker, 0))
        for position in range(count):
            marks[rows[position]] = stamp
        return False
    heads, links = tail(sparse.heads, (worker, 0)), tail(sparse.links, (worker, 0, 0))
    place = 0
    for position in range(count):
        row = rows[position]
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            code = entries.codes[entry]
            number = code >> BIN_BITS
            links[2 * place] = heads[number]
            links[2 * place + 1] = row << BIN_BITS | code & BIN_MASK
            heads[number] = stamp << _STAMP_SHIFT | place
            place += 1
    return True


def _add_entry(job: Job, target: Target, row: int, code: int, lefts: Any) -> None:
    own = tail(job.statistics, (job.nodes[target.node, TREE], row, 0))
    places = present_channels(job, target.worker)[1]
    lefts[code] += 1.0
    lefts[WEIGHT * PLANE + code] += own[0]
    for output in range(job.labels.shape[1]):
        lefts[places[VALUES + job.labels[row, output]] * PLANE + code] += own[0]
    for field in range(1, job.statistics.shape[2]):
        lefts[(WEIGHT + field) * PLANE + code] += own[field]


def _next_marked(sparse: Sparse, worker: int, entry: int, stop: int) -> int:
    marks, stamp = tail(sparse.marks, (worker, 0)), sparse.stamps[worker, 0]
    while entry < stop and marks[sparse.by_column.rows[entry]] != stamp:
        entry += 1
    return entry


def sum_sparse_column(
    job: Job,
    sparse: Sparse,
    target: Target,
    column: int,
    size: int,
    is_linked: bool,
    lefts: Any,
) -> bool:
    """Lay out a column's running sums, unless it is constant in the indexed node."""
    worker, number = target.worker, column - sparse.entries.first
    stamp, by_column = sparse.stamps[worker, 0], sparse.by_column
    link = sparse.heads[worker, number]
    entry = stop = 0
    if not is_linked:
        stop = by_column.starts[number + 1]
        entry = _next_marked(sparse, worker, by_column.starts[number], stop)
    if entry == stop and link >> _STAMP_SHIFT != stamp:
        return False
    for channel in range(target.used):
        for start in range(channel * PLANE, channel * PLANE + size, WIDTH):
            store(lefts, start, reals(0.0, WIDTH))
    links = tail(sparse.links, (worker, 0, 0))
    while entry < stop or link >> _STAMP_SHIFT == stamp:
        if is_linked:
            place = 2 * (link & ((1 << _STAMP_SHIFT) - 1))
            link, row, code = (
                links[place],
                links[place + 1] >> BIN_BITS,
                links[place + 1] & BIN_MASK,
            )
        else:
            row, code = by_column.rows[entry], by_column.codes[entry]
            entry = _next_marked(sparse, worker, entry + 1, stop)
        _add_entry(job, target, row, code, lefts)
    totals, default = (
        tail(job.channels, (worker, 0, 0)),
        sparse.entries.defaults[number],
    )
    for channel in range(target.used):
        own, running = tail(lefts, channel * PLANE), reals(0.0, WIDTH)
        for start in range(0, size, WIDTH):
            running = running_sums(load(own, start, WIDTH)) + last_everywhere(running)
            store(own, start, running)
        rest = totals[channel] - own[size - 1]
        if channel == COUNT and totals[COUNT] - rest < job.search.least_count:
            return False
        for code in range(default, (size + WIDTH - 1) & -WIDTH):
            own[code] += rest
    return True


def spread_column(
    entries: Entries,
    by_column: ColumnEntries,
    column: int,
    rows: Any,
    count: int,
    codes: Any,
) -> None:
    """Write some rows' bins of a sparse column where a dense one would have them."""
    number = column - entries.first
    start, stop = by_column.starts[number], by_column.starts[number + 1]
    if _SEARCH_COST * count < stop - start:
        for position in range(count):
            codes[rows[position]] = sparse_bin(entries, rows[position], column)
        return
    default = entries.defaults[number]
    for position in range(count):
        codes[rows[position]] = default
    for entry in range(start, stop):
        codes[by_column.rows[entry]] = by_column.codes[entry]


def sweep_tree(tree: int, worker: int, arguments: Any) -> None:
    """Find all rows' leaves a split at a time.

    A row's state is a node. The child that takes the default bin goes by its parent's
    state, so a sparse split touches only its column's entries.
    """
    dense, entries, by_column, links, sets, states, leaves = arguments
    own, n_rows = tail(leaves, (tree, 0)), leaves.shape[1]
    state_of, node_of = tail(states, (0, 0)), tail(states, (1, 0))
    for row in range(n_rows):
        own[row] = tree
    state_of[tree] = node_of[tree] = tree
    for node in range(links.shape[0]):
        if (
            links[node, TREE] != tree
            or links[node, PLACE] < 0
            or links[node, CHILD] == 0
        ):
            continue
        split, state = links[node, SPLIT], state_of[node]
        column, left = split >> COLUMN_SHIFT, node + links[node, CHILD]
        number, kept = column - entries.first, 0
        if number >= 0:
            kept = 0 + threshold_goes_right(split, entries.defaults[number])
        stays, moved = left + kept, left + 1 - kept
        state_of[stays], node_of[state] = state, stays
        state_of[moved] = node_of[moved] = moved
        if number >= 0:
            for entry in range(by_column.starts[number], by_column.starts[number + 1]):
                row = by_column.rows[entry]
                leaves_state = (
                    threshold_goes_right(split, by_column.codes[entry]) != kept
                )
                own[row] += (moved - state) * ((own[row] == state) & leaves_state)
            continue
        codes = tail(dense, (column, 0))
        if split & CATEGORY_SPLIT:
            for row in range(n_rows):
                is_right = goes_right(split, codes[row], sets, node)
                own[row] += (moved - state) * ((own[row] == state) & is_right)
            continue
        # Arithmetic, since a choice would become a branch around the store.
        for row in range(n_rows):
            is_right = threshold_goes_right(split, codes[row])
            own[row] += (moved - state) & -integer((own[row] == state) & is_right)
    for row in range(n_rows):
        own[row] = node_of[own[row]] - tree
