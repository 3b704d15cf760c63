"""The split search: which item does what, and a node's walk through its columns."""

from typing import Any

from gpuforest.formulas.layout import (
    COLUMN_BINS,
    COLUMN_GROUPS,
    COUNT,
    GAIN,
    LEAST_WEIGHT,
    NEXT_BIN,
    NO_GAIN,
    NOISE_GAIN,
    OPEN,
    PENALTY,
    SET_BYTES,
    SLOT,
    SPLIT,
    TREE,
    UNIT,
    WEIGHT,
)
from gpuforest.formulas.routing import CATEGORY_SPLIT
from gpuforest.formulas.splitting import departs, drawn_column, is_better, is_wanted
from gpuforest.kernels.cpu.histograms import (
    COPY_CELLS,
    add_by_bin,
    add_by_rank,
    gather,
    list_channels,
    merge_copies,
    present_channels,
    rows_of,
    take_left_sums,
)
from gpuforest.kernels.cpu.instructions import lock, unlock
from gpuforest.kernels.cpu.job import (
    BEST_DRAW,
    BEST_SET,
    BLOCK_ROWS,
    FIRST_COLUMN,
    LOCK,
    OWN_BINS,
    PLANE,
    QUAD,
    RANKED_BINS,
    RANKED_ROWS,
    TILE_COLUMNS,
    Division,
    Job,
)
from gpuforest.kernels.cpu.lanes import WIDTH
from gpuforest.kernels.cpu.scan import Planes, Target, scan_column
from gpuforest.kernels.cpu.screen import can_screen, screen
from gpuforest.kernels.cpu.sparse import index_node, sum_sparse_column
from gpuforest.kernels.cpu.stored import has_histogram, store_histograms
from gpuforest.kernels.cpu.stored_entries import (
    best_of_tile,
    is_screened,
    read_stored_column,
    store_entries,
)
from gpuforest.kernels.cpu.views import tail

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
    known_draw = ticket[BEST_DRAW] if is_shared else 0
    if is_better(gain, draw, job.scores[node, GAIN], known_draw):
        if is_shared:
            ticket[BEST_DRAW] = draw
        job.scores[node, GAIN] = gain
        job.nodes[node, SPLIT], job.nodes[node, NEXT_BIN] = split, next_bin
        present = present_channels(job, target.worker)[0]
        for channel in range(target.used):
            job.left_sums[node, present[channel]] = job.channels[
                target.worker, 1, channel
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


def _bins_of(job: Job, column: int, count: int) -> tuple[Any, int]:
    """Give a column's bins and their stride, in the layout that touches fewer lines."""
    draws, (n_rows, row_bytes) = job.search.draws, job.bins.shape
    row_lines = min(draws, 1 + row_bytes // _CACHE_LINE)
    if draws * n_rows > row_lines * _CACHE_LINE * count:
        return tail(job.bins, (0, column)), row_bytes
    return tail(job.by_column, (column, 0)), 1


def _has_copies(job: Job, column: int, count: int, used: int) -> bool:
    bins: int = job.columns[column, COLUMN_BINS]
    return bins <= COPY_CELLS and count > max(RANKED_ROWS, 2 * bins * used)


def _add_batch(
    job: Job, target: Target, first: int, stop: int, is_gathered: bool
) -> None:
    """Fill the cells of a run of draws, gathering each block of rows just once."""
    node, worker, used = target.node, target.worker, target.used
    tree, (rows, count) = job.nodes[node, TREE], rows_of(job, node)
    for start in range(0, count, BLOCK_ROWS):
        block, size = tail(rows, start), min(BLOCK_ROWS, count - start)
        if not is_gathered:
            gather(job, worker, tree, block, size, used)
        for draw in range(first, stop):
            column = drawn_column(node, draw, job.nodes, job.orders, job.columns)
            if 0 <= column < job.by_column.shape[0]:
                codes, stride = _bins_of(job, column, count)
                cells = tail(
                    job.cells, (worker, (draw - first) * PLANE * max(used, QUAD))
                )
                copies = _has_copies(job, column, count, used)
                add_by_bin(
                    job, worker, tree, block, size, used, codes, stride, copies, cells
                )


def _sparse_draws(
    job: Job, sparse: Any, target: Target, draws: tuple[int, int], tile: int
) -> tuple[int, int]:
    """Narrow a stored tile's draws to its best column, where they are in order."""
    has_groups = job.columns.shape[1] > COLUMN_GROUPS
    if (
        job.search.is_shuffled
        or has_groups
        or sparse.stored.has_missing
        or not is_screened(job)
    ):
        return draws
    column = best_of_tile(job, sparse, target, tile)
    return column, column + (column >= 0)


def _search_node(
    job: Job,
    sparse: Any,
    worker: int,
    node: int,
    index: int,
    draws: tuple[int, int],
    columns: tuple[int, int],
    is_stored: bool,
    sparse_tile: int,
) -> None:
    """Try those of a range of draws that fall in a range of columns.

    Where `sparse` is None, Numba leaves out the code for it.
    """
    search, tree = job.search, job.nodes[node, TREE]
    rows, count = rows_of(job, node)
    if search.stop_at_constant and _is_constant(job, node, rows, count):
        return
    used = list_channels(job, worker, node)
    units = tail(job.units, (job.nodes[node, UNIT], 0))
    target = Target(
        node, worker, used, units[PENALTY], units[LEAST_WEIGHT], units[NOISE_GAIN]
    )
    is_gathered = count <= BLOCK_ROWS and not is_stored
    if is_gathered:
        gather(job, worker, tree, rows, count, used)
    batch = 1 if is_gathered else max(1, TILE_COLUMNS * QUAD // max(used, QUAD))
    batch_start = batch_stop = screened = wanted = 0
    is_whole = columns[1] - columns[0] == job.columns.shape[0]
    if can_screen(job, count) and (is_whole or not search.is_shuffled):
        screened = min(draws[1], search.draws)

    is_indexed = is_linked = False
    if sparse is not None:  # noqa: SIM102 (Numba needs this test alone)
        if is_stored and sparse_tile >= 0:
            draws = _sparse_draws(job, sparse, target, draws, sparse_tile)

    best, best_draw, best_split, best_next = NO_GAIN, 0, 0, 0
    for draw in range(draws[0], draws[1]):
        # All splits of two rows have the same gain, so the first is the best.
        if not is_wanted(draw, search.draws, best) or (best >= 0.0 and count == 2):
            break
        if draw < screened:
            lane = (draw - draws[0]) % WIDTH
            if lane == 0:
                wanted = screen(job, target, rows, count, draw, screened, best)
            if not wanted >> lane & 1:
                continue
        column = drawn_column(node, draw, job.nodes, job.orders, job.columns)
        if column < columns[0] or column >= columns[1]:
            continue
        size, bins = (
            job.columns[column, COLUMN_BINS],
            tail(job.integers, (worker, OWN_BINS)),
        )
        if column >= job.by_column.shape[0]:
            lefts, is_varied = tail(job.lefts, (worker, 0, 0, 0)), False
            if sparse is not None:
                if not (is_stored or is_indexed):
                    is_linked = index_node(
                        sparse, worker, rows, count, min(draws[1] - draw, search.draws)
                    )
                    is_indexed = True
                if is_stored:
                    is_varied = read_stored_column(
                        job, sparse, target, column, size, best, lefts
                    )
                else:
                    is_varied = sum_sparse_column(
                        job, sparse, target, column, size, is_linked, lefts
                    )
            if not is_varied:
                continue
            planes = Planes(lefts, PLANE, size, 0.0)
        elif is_stored:
            lefts = tail(job.histograms, (job.nodes[node, SLOT], column, 0, 0))
            planes = Planes(lefts, job.histograms.shape[3], size, 0.0)
        else:
            lefts, cells = (
                tail(job.lefts, (worker, 0, 0, 0)),
                tail(job.cells, (worker, 0)),
            )
            if count < size and count <= RANKED_ROWS:
                codes, stride = _bins_of(job, column, count)
                add_by_rank(job, worker, tree, rows, count, used, codes, stride, cells)
                size, bins = count, tail(job.integers, (worker, RANKED_BINS))
            else:
                if draw >= batch_stop:
                    batch_start = draw
                    batch_stop = max(
                        min(draw + batch, draws[1], search.draws), draw + 1
                    )
                    _add_batch(job, target, draw, batch_stop, is_gathered)
                cells = tail(cells, (draw - batch_start) * PLANE * max(used, QUAD))
                if _has_copies(job, column, count, used):
                    merge_copies(cells, size, used)
            take_left_sums(cells, size, used, lefts)
            planes = Planes(lefts, PLANE, size, 0.0)
        gain, split, next_bin = scan_column(job, target, column, planes, bins, best)
        if gain > best:
            best, best_draw, best_split, best_next = gain, draw, split, next_bin
    if best >= 0.0:
        _record(job, target, index, best, best_draw, best_split, best_next)


def _do_item(item: int, worker: int, job: Job, division: Division, sparse: Any) -> None:
    search, n_columns = job.search, job.columns.shape[0]
    part, rest = item % division.parts, item // division.parts
    tile, first = rest % division.tiles, rest // division.tiles * division.run
    is_stored, tiles = division.first_slot >= 0, division.tiles - division.sparse_tiles
    columns, draws = (0, n_columns), (division.first_draw, division.stop_draw)
    sparse_tile = tile - tiles
    if sparse is not None:  # noqa: SIM102
        if sparse_tile >= 0:
            if part > 0:
                return
            store_entries(job, sparse, worker, division, first, sparse_tile)
            bounds, dense = sparse.stored.tiles, sparse.entries.first
            columns = (
                dense + bounds[sparse_tile, 0],
                dense + bounds[sparse_tile + 1, 0],
            )
    if is_stored and sparse_tile < 0:
        layout, n_packs = job.packing.layout, job.packing.packs
        packs = (n_packs * tile // tiles, n_packs * (tile + 1) // tiles)
        columns = (layout[packs[0], FIRST_COLUMN], layout[packs[1], FIRST_COLUMN])
        if not store_histograms(job, worker, division, first, tile, part, packs):
            return
    if is_stored and not search.is_shuffled:
        draws = columns
    for index in range(first, min(first + division.run, division.size)):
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
        is_ready = is_stored and has_histogram(job, node)
        _search_node(
            job, sparse, worker, node, index, draws, columns, is_ready, sparse_tile
        )


def search_item(item: int, worker: int, arguments: Any) -> None:
    _do_item(item, worker, *arguments)
