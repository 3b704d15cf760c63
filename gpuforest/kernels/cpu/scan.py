"""The best split of one column, from its planes of running sums.

Each position in a plane is a candidate's left side. One that adds no rows repeats the
candidate before it, and so never wins. Candidates that the bins' own order does not
give are laid out in a second set of planes, for the same scan.
"""

from typing import Any, NamedTuple

from gpuforest.formulas.elementary import HUGE, maximum, minimum
from gpuforest.formulas.layout import (
    BINS,
    COLUMN_BINS,
    COUNT,
    DIRECTION,
    KEY,
    L1_PENALTY,
    LOWER,
    MISSING_BIN,
    NO_GAIN,
    SQUARED,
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
from gpuforest.formulas.splitting import (
    category_rank,
    constrained_gain,
    gain_term,
    large_enough,
    level_price,
    orders_levels,
    priced_gain,
    random_category_rank,
    random_fraction,
    split_gain,
    squared_divisor,
    squared_term,
)
from gpuforest.kernels.cpu.instructions import count_bits, quad
from gpuforest.kernels.cpu.job import BEST_SET, ORDER, PLANE, SORT_KEYS, Job
from gpuforest.kernels.cpu.lanes import (
    WIDTH,
    bits_of,
    evens,
    first_lane,
    joined,
    load,
    odds,
    reals,
    store,
)
from gpuforest.kernels.cpu.views import tail

_LAST_KEY = 2**63 - 1


class Target(NamedTuple):
    """The node being searched."""

    node: int
    worker: int
    used: int  # Channels that hold anything.
    penalty: float
    least_weight: float
    noise_gain: float


class Planes(NamedTuple):
    """Running sums. They are valid up to the next multiple of the lanes' width."""

    sums: Any
    stride: int  # From one channel to the next.
    size: int
    price: float  # What a candidate's gain must reach.


def greatest(lanes: Any) -> Any:
    for _ in range(3):
        lanes = maximum(evens(lanes, lanes), odds(lanes, lanes))
    return lanes


def _general_gain(
    job: Job, target: Target, column: int, planes: Planes, start: int, masses: Any
) -> Any:
    search, totals = job.search, tail(job.channels, (target.worker, 0, 0))
    left_mass, right_mass = masses
    terms = reals(0.0, WIDTH)
    for channel in range(VALUES, target.used):
        left = load(planes.sums, channel * planes.stride + start, WIDTH)
        terms += gain_term(
            search.criterion, left, totals[channel], left_mass, right_mass
        )
    gain = split_gain(search.criterion, terms, left_mass, right_mass)
    if not search.constrained:
        return gain
    return constrained_gain(
        gain,
        load(planes.sums, VALUES * planes.stride + start, WIDTH),
        totals[VALUES],
        left_mass,
        right_mass,
        target.penalty,
        job.units[job.nodes[target.node, UNIT], L1_PENALTY],
        real(job.columns[column, DIRECTION]),
        job.scores[target.node, LOWER],
        job.scores[target.node, UPPER],
        search.clipping_price,
    )


def best_by_lane(
    job: Job, target: Target, column: int, planes: Planes, best: float, is_plain: bool
) -> tuple[Any, Any]:
    """Give each lane's greatest gain, at least `best`, and the start that had it."""
    sums, stride, size, price = planes
    totals = tail(job.channels, (target.worker, 0, 0))
    all_count, all_weight, total = totals[COUNT], totals[WEIGHT], totals[VALUES]
    least_count, least_weight = job.search.least_count, target.least_weight
    gains, starts = reals(best, WIDTH), reals(0.0, WIDTH)
    for start in range(0, size, WIDTH):
        count, weight = load(sums, start, WIDTH), load(sums, stride + start, WIDTH)
        right_weight = all_weight - weight
        is_valid = large_enough(
            minimum(count, all_count - count),
            minimum(weight, right_weight),
            least_count,
            least_weight,
        )
        left_mass, right_mass = weight + target.penalty, right_weight + target.penalty
        if is_plain:
            left = load(sums, VALUES * stride + start, WIDTH)
            terms = squared_term(left, total, left_mass, right_mass)
            channel = VALUES + 1
            while channel < target.used:
                left = load(sums, channel * stride + start, WIDTH)
                terms += squared_term(left, totals[channel], left_mass, right_mass)
                channel += 1
            divisor = squared_divisor(left_mass, right_mass)
            # Rounding keeps order, so this spares the division and loses no winner.
            if bits_of(is_valid & (terms >= best * divisor)) == 0:
                continue
            gain = terms / divisor
        elif bits_of(is_valid) == 0:
            continue
        else:
            masses = (left_mass, right_mass)
            gain = _general_gain(job, target, column, planes, start, masses)
            gain = priced_gain(gain, price)
        is_better = where(is_valid, gain, NO_GAIN) > gains
        gains = where(is_better, gain, gains)
        starts = where(is_better, real(start), starts)
    return gains, starts


def first_best(
    job: Job, target: Target, column: int, planes: Planes, best: float, is_plain: bool
) -> tuple[float, int]:
    """Give the first greatest gain and its position, or `best` and -1."""
    gains, starts = best_by_lane(job, target, column, planes, best, is_plain)
    if bits_of(gains > best) == 0:
        return best, -1
    top = greatest(gains)
    positions = starts + joined(quad(0.0, 1.0, 2.0, 3.0), quad(4.0, 5.0, 6.0, 7.0))
    first = greatest(where(gains == top, -positions, -HUGE))
    return first_lane(top), -integer(first_lane(first))


def _first_beyond(planes: Planes, count: float) -> int:
    """Give the first position with more than `count` rows on its left."""
    position = 0
    for start in range(0, planes.size, WIDTH):
        position += count_bits(bits_of(load(planes.sums, start, WIDTH) <= count))
    return position


def _cell(planes: Planes, channel: int, position: int) -> float:
    sums = tail(planes.sums, channel * planes.stride)
    cell: float = sums[position] - (sums[position - 1] if position > 0 else 0.0)
    return cell


def _order_categories(
    job: Job, target: Target, column: int, planes: Planes, bins: Any, by: int, out: Any
) -> Planes:
    """Lay out the occupied categories by channel `by`."""
    search, worker = job.search, target.worker
    keys = tail(job.integers, (worker, SORT_KEYS))
    order, totals = (
        tail(job.integers, (worker, ORDER)),
        tail(job.channels, (worker, 0, 0)),
    )
    size = levels = 0
    for position in range(planes.size):
        keys[size], count = position, _cell(planes, COUNT, position)
        size += count > 0.0
        levels += count >= job.columns[column, SUPPORT]
    for entry in range(size):
        position = keys[entry]
        if search.random_cuts:
            key = job.nodes[target.node, KEY]
            rank = random_category_rank(key, column, bins[position])
        else:
            rank = category_rank(
                bins[position],
                _cell(planes, COUNT, position),
                _cell(planes, WEIGHT, position),
                _cell(planes, by, position),
                totals[COUNT],
                totals[WEIGHT],
                totals[by],
                search.smoothing,
                real(job.columns[column, SUPPORT]),
            )
        keys[entry] = rank * BINS + position
    for entry in range(size, size + WIDTH):
        keys[entry] = _LAST_KEY
    for entry in range(size):  # Counting lower keys has no branch to mispredict.
        place = 0
        for start in range(0, size, WIDTH):
            place += count_bits(bits_of(load(keys, start, WIDTH) < keys[entry]))
        order[place] = keys[entry]
    for channel in range(target.used):
        total = 0.0
        for place in range(size):
            total += _cell(planes, channel, order[place] & (BINS - 1))
            out[channel * PLANE + place] = total
    store(out, size, reals(0.0, WIDTH))  # With no rows on its left, none is valid.
    return Planes(out, PLANE, size, level_price(levels, size, target.noise_gain))


def _send_missing_right(job: Job, target: Target, planes: Planes, out: Any) -> None:
    """Take position 0 from every left side. Parting it from all others is not new."""
    all_count = job.channels[target.worker, 0, COUNT]
    for channel in range(target.used):
        sums = tail(planes.sums, channel * planes.stride)
        missing = sums[0]
        for start in range(0, planes.size, WIDTH):
            left = load(sums, start, WIDTH)
            if channel == COUNT:
                left = where(left < all_count, left, missing)
            store(out, channel * PLANE + start, left - missing)


def _cut_at_random(
    job: Job, target: Target, column: int, planes: Planes, bins: Any, missing: float
) -> tuple[int, int]:
    """Give an extra tree's last left bin and its position."""
    highest = _first_beyond(planes, job.channels[target.worker, 0, COUNT] - 1.0)
    last = lowest = min(_first_beyond(planes, missing), highest)
    fraction = random_fraction(job.nodes[target.node, KEY], column)
    cut = cut_between(job.centres, column, bins[lowest], bins[highest], fraction)
    if planes.size == job.columns[column, COLUMN_BINS]:  # Positions are bins.
        return cut, cut
    for position in range(lowest + 1, highest):
        is_occupied = planes.sums[position] > planes.sums[position - 1]
        last = where(is_occupied & (bins[position] <= cut), position, last)
    return cut, last


def _keep_two(
    target: Target, planes: Planes, missing: float, last: int, out: Any
) -> None:
    """Lay out just the missing values' split, and the one at position `last`."""
    store(out, 0, reals(0.0, WIDTH))
    for channel in range(target.used):
        sums = tail(planes.sums, channel * planes.stride)
        out[channel * PLANE] = sums[0] if missing > 0.0 else 0.0
        out[channel * PLANE + 1] = sums[last]


def scan_column(
    job: Job, target: Target, column: int, planes: Planes, bins: Any, best: float
) -> tuple[float, int, int]:
    """Give the gain, split and next bin of a split that beats `best`, else `best`.

    `bins` gives the bin of each position that adds rows.
    """
    search, worker = job.search, target.worker
    out, best_left = (
        tail(job.lefts, (worker, 1, 0, 0)),
        tail(job.channels, (worker, 1, 0)),
    )
    is_category = job.columns[column, SUPPORT] > 0
    missing = planes.sums[0] if bins[0] == MISSING_BIN else 0.0
    split = next_bin = cut = last = 0
    if search.random_cuts and not is_category:
        cut, last = _cut_at_random(job, target, column, planes, bins, missing)

    # A numeric column is scanned with missing values left, then right; a categorical
    # one, in the order that each value channel gives.
    for turn in range(target.used - VALUES if is_category else 1 + (missing > 0.0)):
        own = planes
        if is_category:
            key = job.nodes[target.node, KEY]
            if not orders_levels(turn, target.used - VALUES, search.orderings, key):
                continue
            own = _order_categories(
                job, target, column, planes, bins, VALUES + turn, out
            )
        else:
            if search.random_cuts:
                _keep_two(target, planes, missing, last, out)
                own = Planes(out, PLANE, 2, 0.0)
            if turn == 1:
                _send_missing_right(job, target, own, out)
                own = Planes(out, PLANE, own.size, 0.0)
        if search.criterion == SQUARED and not search.constrained and own.price == 0.0:
            best, winner = first_best(job, target, column, own, best, True)
        else:
            best, winner = first_best(job, target, column, own, best, False)
        if winner < 0:
            continue

        for channel in range(target.used):
            best_left[channel] = own.sums[channel * own.stride + winner]
        left_count, count = best_left[COUNT], job.channels[worker, 0, COUNT]
        if is_category:
            goes_left = tail(job.integers, (worker, BEST_SET))
            for code in range(BINS):
                goes_left[code] = level_goes_left(False, False, left_count, count)
            for place in range(own.size):
                position = job.integers[worker, ORDER + place] & (BINS - 1)
                goes_left[bins[position]] = level_goes_left(
                    True, place <= winner, left_count, count
                )
            split = pack_category_split(column)
            continue
        last_bin, next_bin = cut, cut + 1
        if winner == 0 or not search.random_cuts:
            last_bin = bins[winner]
            next_bin = bins[_first_beyond(planes, planes.sums[winner])]
        split = threshold_split(
            column, last_bin, missing > 0.0, turn, left_count, count
        )
    return best, split, next_bin
