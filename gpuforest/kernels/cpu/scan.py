"""The best split of one column, from its cells and the list of its occupied bins."""

from typing import Any, NamedTuple

from gpuforest.formulas.layout import (
    BINS,
    COUNT,
    DIRECTION,
    IS_CATEGORY,
    KEY,
    LOWER,
    MISSING_BIN,
    SQUARED,
    UPPER,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import real
from gpuforest.formulas.routing import (
    cut_between,
    follows_majority,
    pack_category_split,
    pack_split,
)
from gpuforest.formulas.splitting import (
    category_rank,
    constrained_gain,
    gain_term,
    large_enough,
    random_category_rank,
    random_fraction,
    split_gain,
    squared_divisor,
    squared_term,
)
from gpuforest.kernels.cpu.histograms import present_channels
from gpuforest.kernels.cpu.job import BEST_SET, OCCUPIED, QUAD, SORT_KEYS, Job
from gpuforest.kernels.cpu.views import tail


class Target(NamedTuple):
    """The node being searched."""

    node: int
    worker: int
    used: int  # Channels of a cell that hold anything.
    width: int  # Channels of a cell.
    penalty: float
    least_weight: float


def _both_large(
    job: Job, target: Target, totals: Any, count: float, weight: float
) -> bool:
    least_count, least_weight = job.search.least_count, target.least_weight
    right = (totals[COUNT] - count, totals[WEIGHT] - weight)
    return bool(
        large_enough(count, weight, least_count, least_weight)
        & large_enough(right[0], right[1], least_count, least_weight)
    )


def _scan_plain(
    job: Job, target: Target, cells: Any, first: int, stop: int, best: float
) -> tuple[float, int]:
    """The common case, in registers: squared error, two channels at most, no options."""
    occupied = tail(job.integers, (target.worker, OCCUPIED))
    totals = tail(job.channels, (target.worker, 0, 0))
    total_weight, total, other_total = (
        totals[WEIGHT],
        totals[VALUES],
        totals[VALUES + 1],
    )
    count = weight = value = other = 0.0
    winner = -1
    for position in range(first, stop):
        cell = tail(cells, occupied[position] * QUAD)
        count += cell[COUNT]
        weight += cell[WEIGHT]
        value += cell[VALUES]
        left_mass = weight + target.penalty
        right_mass = (total_weight - weight) + target.penalty
        terms = squared_term(value, total, left_mass, right_mass)
        if target.used == QUAD:
            other += cell[VALUES + 1]
            terms += squared_term(other, other_total, left_mass, right_mass)
        gain = terms / squared_divisor(left_mass, right_mass)
        if gain > best and _both_large(job, target, totals, count, weight):
            best, winner = gain, position
    return best, winner


def _scan_any(
    job: Job,
    target: Target,
    column: int,
    cells: Any,
    first: int,
    stop: int,
    only: int,
    best: float,
) -> tuple[float, int]:
    """Unless `only` is -1, it is the one position besides the missing bin's to try."""
    search, worker = job.search, target.worker
    occupied, keys = (
        tail(job.integers, (worker, OCCUPIED)),
        tail(job.integers, (worker, SORT_KEYS)),
    )
    totals, left = (
        tail(job.channels, (worker, 0, 0)),
        tail(job.channels, (worker, 1, 0)),
    )
    is_category = job.columns[column, IS_CATEGORY]
    for channel in range(target.used):
        left[channel] = 0.0
    winner = -1
    for position in range(first, stop):
        cell = tail(cells, occupied[position] * target.width)
        for channel in range(target.used):
            left[channel] += cell[channel]
        if only >= 0 and position != only and occupied[position] != MISSING_BIN:
            continue
        if is_category and keys[position] >> 8 == keys[position + 1] >> 8:
            continue
        if not _both_large(job, target, totals, left[COUNT], left[WEIGHT]):
            continue
        left_mass = left[WEIGHT] + target.penalty
        right_mass = (totals[WEIGHT] - left[WEIGHT]) + target.penalty
        terms = 0.0
        for channel in range(VALUES, target.used):
            terms += gain_term(
                search.criterion, left[channel], totals[channel], left_mass, right_mass
            )
        gain = split_gain(search.criterion, terms, left_mass, right_mass)
        if search.constrained:
            gain = constrained_gain(
                gain,
                left[VALUES],
                totals[VALUES],
                left_mass,
                right_mass,
                target.penalty,
                real(job.columns[column, DIRECTION]),
                job.scores[target.node, LOWER],
                job.scores[target.node, UPPER],
                search.clipping_price,
            )
        if gain > best:
            best, winner = gain, position
    return best, winner


def _sort_categories(
    job: Job, target: Target, column: int, cells: Any, size: int, channel: int
) -> None:
    search, worker = job.search, target.worker
    occupied, keys = (
        tail(job.integers, (worker, OCCUPIED)),
        tail(job.integers, (worker, SORT_KEYS)),
    )
    totals = tail(job.channels, (worker, 0, 0))
    for position in range(size):
        code = occupied[position]
        cell = tail(cells, code * target.width)
        if search.random_cuts:
            rank = random_category_rank(job.nodes[target.node, KEY], column, code)
        else:
            rank = category_rank(
                code,
                cell[COUNT],
                cell[WEIGHT],
                cell[channel],
                totals[COUNT],
                totals[WEIGHT],
                totals[channel],
                search.smoothing,
                search.support,
            )
        keys[position] = rank * BINS + code
    gap = 40  # Shell's sort, with gaps 40, 13, 4 and 1.
    while gap > 0:
        for position in range(gap, size):
            key, hole = keys[position], position
            while hole >= gap and keys[hole - gap] > key:
                keys[hole] = keys[hole - gap]
                hole -= gap
            keys[hole] = key
        gap //= 3
    for position in range(size):
        occupied[position] = keys[position] & (BINS - 1)


def _note_winner(job: Job, target: Target, cells: Any, first: int, winner: int) -> bool:
    """Keep the left sums, and tell whether the left side has more rows."""
    occupied = tail(job.integers, (target.worker, OCCUPIED))
    left = tail(job.channels, (target.worker, 2, 0))
    for channel in range(target.used):
        total = 0.0
        for position in range(first, winner + 1):
            total += cells[occupied[position] * target.width + channel]
        left[channel] = total
    return bool(follows_majority(left[COUNT], job.channels[target.worker, 0, COUNT]))


def scan_column(
    job: Job, target: Target, column: int, cells: Any, size: int, best: float
) -> tuple[float, int, int]:
    """Give the gain, split and next bin of a split that beats `best`, else `best`."""
    search, worker = job.search, target.worker
    occupied = tail(job.integers, (worker, OCCUPIED))
    is_category = job.columns[column, IS_CATEGORY] == 1
    has_missing = not is_category and occupied[0] == MISSING_BIN
    split = next_bin = 0
    only = cut = -1
    if search.random_cuts and not is_category:
        fraction = random_fraction(job.nodes[target.node, KEY], column)
        only = 1 if has_missing else 0
        cut = cut_between(
            job.centres, column, occupied[only], occupied[size - 1], fraction
        )
        while only < size - 1 and occupied[only + 1] <= cut:
            only += 1
    is_plain = target.width == QUAD and search.criterion == SQUARED
    is_plain = is_plain and not (
        is_category or search.constrained or search.random_cuts
    )

    # A numeric column is scanned with missing values left, then right; a categorical
    # one, in the order that each value channel gives.
    for turn in range(target.used - VALUES if is_category else 1 + has_missing):
        first = 0 if is_category else turn
        if is_category:
            if (
                present_channels(job, worker)[0][VALUES + turn]
                >= VALUES + search.orderings
            ):
                break
            _sort_categories(job, target, column, cells, size, VALUES + turn)
        if is_plain:
            best, winner = _scan_plain(job, target, cells, first, size - 1, best)
        else:
            best, winner = _scan_any(
                job, target, column, cells, first, size - 1, only, best
            )
        if winner < 0:
            continue
        majority = _note_winner(job, target, cells, first, winner)
        last_bin, next_bin = occupied[winner], occupied[winner + 1]
        if is_category:
            goes_left = tail(job.integers, (worker, BEST_SET))
            for code in range(BINS):
                goes_left[code] = majority
            for position in range(size):
                goes_left[occupied[position]] = position <= winner
            split = pack_category_split(column)
        else:
            if winner == only:
                last_bin, next_bin = cut, cut + 1
            split = pack_split(column, last_bin, turn == 0 if has_missing else majority)
    return best, split, next_bin
