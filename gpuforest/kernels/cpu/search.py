"""The split search: which item does what, and a node's walk through its columns."""

from typing import Any

from gpuforest.formulas.layout import (
    COLUMN_BINS,
    COUNT,
    GAIN,
    LEAST_WEIGHT,
    NEXT_BIN,
    NO_GAIN,
    OPEN,
    PENALTY,
    SET_BYTES,
    SLOT,
    SPLIT,
    TREE,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.routing import CATEGORY_SPLIT
from gpuforest.formulas.splitting import departs, drawn_column
from gpuforest.kernels.cpu.histograms import (
    add_gathered,
    add_rows,
    clear_stored,
    gather,
    list_by_counts,
    list_by_rows,
    list_channels,
    merge_stored,
    present_channels,
    rows_of,
)
from gpuforest.kernels.cpu.instructions import lock, unlock
from gpuforest.kernels.cpu.job import (
    BEST_DRAW,
    BEST_SET,
    BLOCK_ROWS,
    COLUMN_CELLS,
    FEW_ROWS,
    FINISHED_PARTS,
    LOCK,
    OCCUPIED,
    QUAD,
    TILE_COLUMNS,
    Division,
    Job,
)
from gpuforest.kernels.cpu.scan import Target, scan_column
from gpuforest.kernels.cpu.views import tail

PART_ROWS = 8192  # A part must have enough rows to pay for merging its histograms.
_CACHE_LINE = 64


def _is_constant(job: Job, node: int, rows: Any, count: int) -> bool:
    tree, sums = job.nodes[node, TREE], tail(job.sums, (node, 0))
    for position in range(count):
        own = tail(job.statistics, (tree, rows[position], 0))
        for field in range(1, job.statistics.shape[2]):
            if departs(
                own[field], own[0], sums[WEIGHT + field], sums[WEIGHT], sums[COUNT]
            ):
                return False
    return True


def _record(
    job: Job,
    target: Target,
    index: int,
    gain: float,
    draw: int,
    split: int,
    next_bin: int,
) -> None:
    """Write a worker's best split, unless another item has found a better one."""
    node, is_shared = target.node, job.tickets.shape[0] > 0
    ticket = tail(job.tickets, (index, 0))
    if is_shared:
        lock(ticket, LOCK)
    known = job.scores[node, GAIN]
    if gain > known or (gain == known and draw < ticket[BEST_DRAW]):
        if is_shared:
            ticket[BEST_DRAW] = draw
        job.scores[node, GAIN] = gain
        job.nodes[node, SPLIT], job.nodes[node, NEXT_BIN] = split, next_bin
        present = present_channels(job, target.worker)[0]
        for channel in range(target.used):
            job.left_sums[node, present[channel]] = job.channels[
                target.worker, 2, channel
            ]
        if split & CATEGORY_SPLIT:
            goes_left = tail(job.integers, (target.worker, BEST_SET))
            for byte in range(SET_BYTES):
                bits = 0
                for bit in range(8):
                    bits |= goes_left[8 * byte + bit] << bit
                job.sets[node, byte] = bits
    if is_shared:
        unlock(ticket, LOCK)


def _search_node(
    job: Job,
    worker: int,
    node: int,
    index: int,
    draws: tuple[int, int],
    columns: tuple[int, int],
    is_stored: bool,
) -> None:
    """Try those of a range of draws that fall in a range of columns."""
    search, tree = job.search, job.nodes[node, TREE]
    rows, count = rows_of(job, node)
    if search.stop_at_constant and _is_constant(job, node, rows, count):
        return
    used = list_channels(job, worker, node)
    width = max(used, QUAD)
    penalty, least_weight = job.units[tree, PENALTY], job.units[tree, LEAST_WEIGHT]
    target = Target(node, worker, used, width, penalty, least_weight)
    occupied, scratch = (
        tail(job.integers, (worker, OCCUPIED)),
        tail(job.cells, (worker, 0)),
    )
    # Take bins from whichever layout touches fewer cache lines.
    row_lines = min(search.draws, 1 + job.bins.shape[1] // _CACHE_LINE)
    by_row = search.draws * job.bins.shape[0] > row_lines * _CACHE_LINE * count
    stride = job.bins.shape[1] if by_row else 1
    bins = tail(job.bins, (0, 0)) if by_row else tail(job.by_column, (0, 0))
    column_stride = 1 if by_row else job.bins.shape[0]
    # A node of several blocks fills a batch of columns for each gathering of its rows.
    batch = 1
    if count > BLOCK_ROWS:
        batch = max(1, TILE_COLUMNS * QUAD // width)
    batch_start = batch_stop = 0

    best, best_draw, best_split, best_next = NO_GAIN, 0, 0, 0
    for draw in range(draws[0], draws[1]):
        # All splits of two rows have the same gain, so the first is the best.
        if best >= 0.0 and (draw >= search.draws or count == 2):
            break
        column = drawn_column(node, draw, job.nodes, job.orders, job.columns)
        if column < columns[0] or column >= columns[1]:
            continue
        if is_stored:
            cells = tail(job.histograms, (job.nodes[node, SLOT], column, 0))
        else:
            if draw >= batch_stop:
                is_gathered = batch_stop > 0 and count <= BLOCK_ROWS
                batch_start = draw
                batch_stop = max(min(draw + batch, draws[1], search.draws), draw + 1)
                for start in range(0, count, BLOCK_ROWS):
                    block, size = tail(rows, start), min(BLOCK_ROWS, count - start)
                    if not is_gathered:
                        gather(job, worker, tree, block, size, used)
                    other = column
                    for later in range(batch_stop - draw):
                        if later > 0:
                            other = drawn_column(
                                node, draw + later, job.nodes, job.orders, job.columns
                            )
                        if other >= 0:
                            codes = tail(bins, other * column_stride)
                            cells = tail(scratch, later * COLUMN_CELLS * width)
                            add_gathered(
                                job,
                                worker,
                                tree,
                                block,
                                size,
                                codes,
                                stride,
                                width,
                                cells,
                            )
            cells = tail(scratch, (draw - batch_start) * COLUMN_CELLS * width)
        in_use = job.columns[column, COLUMN_BINS]
        if is_stored or 3 * count > in_use:
            size = list_by_counts(job, worker, cells, width, in_use)
        else:
            codes = tail(bins, column * column_stride)
            size = list_by_rows(job, worker, rows, count, codes, stride)
        if size > 1:
            gain, split, next_bin = scan_column(job, target, column, cells, size, best)
            if gain > best:
                best, best_draw, best_split, best_next = gain, draw, split, next_bin
        if is_stored:
            continue
        if width == QUAD:
            for position in range(size):
                cell = tail(cells, occupied[position] * QUAD)
                cell[COUNT] = cell[WEIGHT] = cell[VALUES] = cell[VALUES + 1] = 0.0
        else:
            for position in range(size):
                cell = tail(cells, occupied[position] * width)
                for channel in range(width):
                    cell[channel] = 0.0
    if best >= 0.0:
        _record(job, target, index, best, best_draw, best_split, best_next)


def _has_histogram(job: Job, node: int) -> bool:
    return bool(job.nodes[node, OPEN] and job.sums[node, COUNT] > FEW_ROWS)


def _store_histograms(
    job: Job,
    worker: int,
    division: Division,
    index: int,
    tile: int,
    part: int,
    columns: tuple[int, int],
) -> bool:
    """Do a part of a root's or two siblings' histograms. Tell if it was the last."""
    built = other = division.first + index
    if division.run == 2:
        is_left = job.nodes[built, SLOT] >= division.first_slot
        built, other = (built, built + 1) if is_left else (built + 1, built)
    keeps_own = _has_histogram(job, built)
    is_subtracted = other != built and _has_histogram(job, other)
    if not (keeps_own or is_subtracted):
        return part == 0
    rows, count = rows_of(job, built)
    parts = max(1, min(division.parts, count // PART_ROWS))
    if part >= parts:
        return False
    first, width = columns[0], columns[1] - columns[0]
    own = tail(job.histograms, (job.nodes[built, SLOT], first, 0))
    inherited = tail(job.histograms, (job.nodes[other, SLOT], first, 0))
    scratch = tail(job.cells, (worker, 0))

    # A few rows are taken straight from the parent's histogram.
    is_direct = count <= FEW_ROWS
    cells = inherited if is_direct else (scratch if parts > 1 else own)
    if parts == 1 and not is_direct:
        clear_stored(job, first, width, own)
    start, stop = count * part // parts, count * (part + 1) // parts
    tree, sign = job.nodes[built, TREE], -1.0 if is_direct else 1.0
    add_rows(job, tree, tail(rows, start), stop - start, sign, first, width, cells)
    if parts > 1:
        ticket = tail(job.tickets, (index, 0))
        lock(ticket, LOCK)
        finished = ticket[FINISHED_PARTS + tile]
        ticket[FINISHED_PARTS + tile] = finished + 1
        merge_stored(job, first, width, finished > 0, own, 1.0, scratch, True)
        unlock(ticket, LOCK)
        if finished + 1 < parts:
            return False
    if is_subtracted and not is_direct:
        merge_stored(job, first, width, count > 0, inherited, -1.0, own, count < 0)
    return True


def search_item(item: int, worker: int, arguments: Any) -> None:
    job, division = arguments
    search, n_columns = job.search, job.columns.shape[0]
    part, rest = item % division.parts, item // division.parts
    tile, first = rest % division.tiles, rest // division.tiles * division.run
    is_stored = division.first_slot >= 0
    columns, draws = (0, n_columns), (division.first_draw, division.stop_draw)
    if is_stored:
        tiles = division.tiles
        columns = (n_columns * tile // tiles, n_columns * (tile + 1) // tiles)
        if not search.is_shuffled:
            draws = columns
        if not _store_histograms(job, worker, division, first, tile, part, columns):
            return
    for index in range(first, min(first + division.run, division.count)):
        node = division.first + index
        if not job.nodes[node, OPEN] or (
            division.first_draw and job.scores[node, GAIN] >= 0.0
        ):
            continue
        if division.tiles > 1 and not is_stored:
            tiles = division.tiles if job.sums[node, COUNT] > BLOCK_ROWS else 1
            if tile >= tiles:
                continue
            draws = (search.draws * tile // tiles, search.draws * (tile + 1) // tiles)
        has_histogram = is_stored and _has_histogram(job, node)
        _search_node(job, worker, node, index, draws, columns, has_histogram)
