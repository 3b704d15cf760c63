"""The best split of many nodes, by sorting and cumulative sums.

A *group* is one node's drawn column, and a *cell* is an occupied bin of a group. Cells
are put in order within their groups, and each is the last on the left of a candidate.
"""

from typing import NamedTuple

from gpuforest.arrays import Array, namespace_of
from gpuforest.formulas import splitting
from gpuforest.formulas.entries import bin_at
from gpuforest.formulas.layout import (
    BINS,
    COUNT,
    DIRECTION,
    GAIN,
    KEY,
    L1_PENALTY,
    LEAST_WEIGHT,
    LOWER,
    MISSING_BIN,
    NEXT_BIN,
    NO_GAIN,
    NOISE_GAIN,
    PENALTY,
    SET_BYTES,
    SPLIT,
    SUPPORT,
    UNIT,
    UPPER,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import integer, real, where
from gpuforest.formulas.routing import (
    cut_between,
    level_goes_left,
    pack_category_split,
    threshold_split,
)
from gpuforest.kernels.array_api.indexing import (
    Indexed,
    indexed,
    run_starts,
    running_sums,
    sum_by_key,
)
from gpuforest.kernels.array_api.segments import amounts, expand, members
from gpuforest.kernels.workspace import Workspace


class _Cells(NamedTuple):
    group: Array
    node: Array
    column: Array
    code: Array
    sums: Array  # (cells, channels)


def _drawn(space: Workspace, node: Array, draw: Array) -> Array:
    tables = (Indexed(space.nodes), Indexed(space.orders), Indexed(space.columns))
    return splitting.drawn_column(node, draw, *tables)


def _histograms(space: Workspace, chosen: Array, draws: Array) -> _Cells | None:
    xp, width = namespace_of(chosen), draws.shape[0]
    rows = members(space, chosen)
    column = _drawn(space, rows.node[:, None], draws[None, :])
    entry, offset = xp.nonzero(column >= 0)
    if entry.shape[0] == 0:
        return None
    cell = (xp.take(rows.row, entry), column[column >= 0])
    code = bin_at(Indexed(space.bins), indexed(space.entries), *cell)
    keys = (xp.take(rows.owner, entry) * width + offset) * BINS + code
    row_amounts = xp.take(amounts(space, rows.tree, rows.row), entry, axis=0)
    keys, sums = sum_by_key(keys, row_amounts)
    group = keys // BINS
    node = xp.take(chosen, group // width)
    column = _drawn(space, node, xp.take(draws, group % width))
    return _Cells(group, node, column, keys % BINS, sums)


def _category_ranks(space: Workspace, cells: _Cells, channel: int) -> Array:
    search, totals = space.search, Indexed(space.sums)
    if search.random_cuts:
        key = Indexed(space.nodes)[cells.node, KEY]
        return splitting.random_category_rank(key, cells.column, cells.code)
    return splitting.category_rank(
        cells.code,
        cells.sums[:, COUNT],
        cells.sums[:, WEIGHT],
        cells.sums[:, channel],
        totals[cells.node, COUNT],
        totals[cells.node, WEIGHT],
        totals[cells.node, channel],
        search.smoothing,
        real(Indexed(space.columns)[cells.column, SUPPORT]),
    )


def _gains(space: Workspace, cells: _Cells, left: Array) -> Array:
    search, node = space.search, cells.node
    totals = namespace_of(node).take(space.sums, node, axis=0)
    right = totals - left
    unit = Indexed(space.nodes)[node, UNIT]
    units, scores = Indexed(space.units), Indexed(space.scores)
    penalty, least_weight = units[unit, PENALTY], units[unit, LEAST_WEIGHT]
    masses = (left[:, WEIGHT] + penalty, right[:, WEIGHT] + penalty)
    terms = 0.0
    for channel in range(VALUES, left.shape[1]):
        pair = (left[:, channel], totals[:, channel])
        terms = terms + splitting.gain_term(search.criterion, *pair, *masses)
    gain = splitting.split_gain(search.criterion, terms, *masses)
    if search.constrained:
        gain = splitting.constrained_gain(
            gain,
            left[:, VALUES],
            totals[:, VALUES],
            *masses,
            penalty,
            units[unit, L1_PENALTY],
            real(Indexed(space.columns)[cells.column, DIRECTION]),
            scores[node, LOWER],
            scores[node, UPPER],
            search.clipping_price,
        )
    for side in (left, right):
        sizes = (side[:, COUNT], side[:, WEIGHT], search.least_count, least_weight)
        gain = where(splitting.large_enough(*sizes), gain, NO_GAIN)
    return gain


class _Candidates(NamedTuple):
    """Splits, each with the run of sorted cells whose bins a category set needs."""

    group: Array
    node: Array
    gain: Array
    split: Array
    next_bin: Array
    left: Array
    sets: Array


def _take(candidates: _Candidates, indices: Array) -> _Candidates:
    xp = namespace_of(indices)
    return _Candidates(*(xp.take(field, indices, axis=0) for field in candidates))


def _first_best(gain: Array, owner: Array) -> Array:
    """Give the index of each owner's greatest gain, the earliest among equals."""
    xp = namespace_of(gain)
    order = xp.argsort(-gain, stable=True)
    order = xp.take(order, xp.argsort(xp.take(owner, order), stable=True))
    return xp.take(order, run_starts(xp.take(owner, order))[:-1])


def _category_sets(cells: _Cells, starts: Array, best: Array, *counts: Array) -> Array:
    """Give each group's set, from its last left cell and its left and total counts."""
    xp, groups = namespace_of(best), best.shape[0]
    marks = xp.zeros((groups, BINS), dtype=xp.int64, device=best.device)
    group, offset = expand(starts[1:] - starts[:-1])
    is_left = xp.take(starts, group) + offset <= xp.take(best, group)
    Indexed(marks)[group, cells.code] = 1 + integer(is_left)
    bits = level_goes_left(marks > 0, marks == 2, *(count[:, None] for count in counts))
    shifts = xp.arange(8, dtype=xp.int64, device=best.device)
    return xp.sum(xp.reshape(integer(bits), (groups, SET_BYTES, 8)) << shifts, axis=2)


def _gives_order(space: Workspace, node: Array, channel: int) -> Array:
    """Tell for each node whether a value channel sorts its categories."""
    xp = namespace_of(node)
    values = xp.take(space.sums, node, axis=0)[:, VALUES:]
    is_present = (values != 0.0) | (space.labels.shape[1] == 0)
    place, present = (
        xp.sum(integer(flags), axis=1)
        for flags in (is_present[:, :channel], is_present)
    )
    orderings = 0 * node + space.search.orderings
    key = Indexed(space.nodes)[node, KEY]
    return is_present[:, channel] & splitting.orders_levels(
        place, present, orderings, key
    )


def _prices(space: Workspace, cells: _Cells, first: Array, last: Array) -> Array:
    """Give the price of each cell's group, which lies from `first` to `last`."""
    xp, support = namespace_of(first), Indexed(space.columns)[cells.column, SUPPORT]
    running = running_sums((support > 0) & (cells.sums[:, COUNT] >= real(support)))
    levels = xp.take(running, last + 1) - xp.take(running, first)
    unit = Indexed(space.nodes)[cells.node, UNIT]
    present = where(support > 0, last + 1 - first, 0)
    return splitting.level_price(
        levels, present, Indexed(space.units)[unit, NOISE_GAIN]
    )


def _best_of_groups(
    space: Workspace, cells: _Cells, ordering: int
) -> list[_Candidates]:
    """Give each group's best split with missing values left, and then right."""
    xp, search = namespace_of(cells.node), space.search
    is_category = Indexed(space.columns)[cells.column, SUPPORT] > 0
    rank = cells.code
    if search.has_categories:
        rank = where(
            is_category, _category_ranks(space, cells, VALUES + ordering), rank
        )
        order = xp.argsort(rank, stable=True)
        order = xp.take(order, xp.argsort(xp.take(cells.group, order), stable=True))
        cells = _Cells(*(xp.take(field, order, axis=0) for field in cells))
        rank = xp.take(rank, order)
    starts = run_starts(cells.group)
    run, offset = expand(starts[1:] - starts[:-1])
    first, last = xp.take(starts, run), xp.take(starts, run + 1) - 1
    following = xp.minimum(first + offset + 1, last)
    running = running_sums(cells.sums)
    left = real(running[1:, :] - xp.take(running, first, axis=0))
    has_missing = (xp.take(cells.code, first) == MISSING_BIN) & ~is_category
    missing = xp.take(cells.sums, first, axis=0) * real(has_missing)[:, None]

    usable = rank != xp.take(rank, following)
    price = 0.0
    if search.has_categories:
        is_ordered = _gives_order(space, cells.node, ordering)
        usable = usable & (
            (is_category & is_ordered) | (~is_category & (ordering == 0))
        )
        price = _prices(space, cells, first, last)
    last_bin, next_bin = cells.code, xp.take(cells.code, following)
    if search.random_cuts:
        lowest = xp.take(cells.code, xp.minimum(first + integer(has_missing), last))
        key = Indexed(space.nodes)[cells.node, KEY]
        fraction = splitting.random_fraction(key, cells.column)
        span = (lowest, xp.take(cells.code, last), fraction)
        cut = cut_between(Indexed(space.centres), cells.column, *span)
        is_free = is_category | (cells.code == MISSING_BIN)
        usable = usable & (is_free | ((cells.code <= cut) & (cut < next_bin)))
        last_bin = where(is_free, last_bin, cut)
        next_bin = last_bin + 1

    found = []
    count = Indexed(space.sums)[cells.node, COUNT]
    sides = ((left, usable), (left - missing, usable & has_missing))
    for turn, (side, allowed) in enumerate(sides):
        gain = splitting.priced_gain(_gains(space, cells, side), price)
        gain = where(allowed, gain, NO_GAIN)
        best = _first_best(gain, cells.group)
        counts = (side[:, COUNT], count)
        split = where(
            is_category,
            pack_category_split(cells.column),
            threshold_split(
                cells.column, last_bin, has_missing, turn + 0 * run, *counts
            ),
        )
        fields = (cells.group, cells.node, gain, split, next_bin, side, count)
        winners = _take(_Candidates(*fields), best)
        if search.has_categories:
            counts = (winners.left[:, COUNT], winners.sets)
            winners = winners._replace(
                sets=_category_sets(cells, starts, best, *counts)
            )
        found.append(winners)
    return found


def search_nodes(space: Workspace, chosen: Array, draws: Array) -> None:
    """Record the chosen nodes' best valid splits among these draws."""
    xp, search = namespace_of(chosen), space.search
    cells = _histograms(space, chosen, draws)
    if cells is None:
        return
    channels = space.sums.shape[1] - VALUES if search.has_categories else 1
    parts = [
        part
        for ordering in range(channels)
        if ordering == 0 or xp.any(_gives_order(space, chosen, ordering))
        for part in _best_of_groups(space, cells, ordering)
    ]
    found = _Candidates(*(xp.concat(field) for field in zip(*parts, strict=True)))
    found = _take(found, xp.argsort(found.group, stable=True))
    found = _take(found, _first_best(found.gain, found.node))
    found = _take(found, xp.nonzero(found.gain >= 0.0)[0])

    Indexed(space.scores)[found.node, GAIN] = found.gain
    Indexed(space.nodes)[found.node, SPLIT] = found.split
    Indexed(space.nodes)[found.node, NEXT_BIN] = found.next_bin
    rows = [(space.left_sums, found.left), (space.sets, found.sets)]
    for table, values in rows[: 1 + search.has_categories]:
        fields = xp.arange(table.shape[1], device=chosen.device)
        Indexed(table)[found.node[:, None], fields[None, :]] = values
