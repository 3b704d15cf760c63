"""The routine that takes rows through a traversal, and adds up their Shapley values.

Let each feature be known with probability t, independently. A feature's Shapley value
is the integral, over t from 0 to 1, of the expected prediction's derivative by that
feature's own probability. The expectation is that of a random walk down the tree, which
turns left at a split with probability

    share + known(t) * pull

`share` is the left child's part of the cover. `pull` is 1 - share if the row goes left
and -share if it goes right, but 0 if the walk has already parted from the row at a
split on this feature, which proves the feature unknown. Otherwise, if the earlier such
splits left a part z of the cover, Bayes' rule gives

    known(t) = t / (t + z * (1 - t))

So the split adds to its feature's derivative

    reach * known'(t) * pull * (mean of the left subtree - mean of the right)

where `reach` is the probability of getting there. It is found on the way down and the
means on the way up, at each quadrature point. Only probabilities and averages occur, so
nothing overflows or is amplified at any depth.

The order of the splits is the same for all rows. A tile's rows, its lanes, are the last
axis of all scratch: a CPU vectorises over them, and a GPU's accesses coalesce.
"""

from gpuforest.explain.shap_traversals import (
    EARLIER_SHARE,
    EARLIER_SLOT,
    FEATURE,
    FINISHED,
    IDLE,
    LEAVES,
    LEFT_SHARE,
    NODE,
    PARENT,
    SLOT,
    STOP_SPLIT,
)
from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.formulas.routing import COLUMN_SHIFT, goes_right


def _known(chance: Value, earlier_share: Value) -> tuple[Value, Value]:
    """Give known(t) and its derivative."""
    inverse = 1.0 / (chance + earlier_share * (1.0 - chance))
    return chance * inverse, earlier_share * inverse * inverse


def _route(
    tile: Value,
    first: Value,
    count: Value,
    stop: Value,
    row_tile: Value,
    codes: Value,
    sets: Value,
    set_rows: Value,
    stops: Value,
    shares: Value,
    follows: Value,
    pulls: Value,
) -> None:
    """Find the pull, and for each child whether the feature may still be known."""
    split = integer(stops[stop, STOP_SPLIT])
    column = split >> COLUMN_SHIFT
    set_row = 0 * stop
    if set_rows.shape[0] > 0:
        set_row = integer(set_rows[stops[stop, NODE]])
    level = integer(stops[stop, SLOT]) >> 1
    earlier = integer(stops[stop, EARLIER_SLOT])
    share = shares[stop, LEFT_SHARE]
    for offset in range(count):
        lane = first + offset
        code = integer(codes[row_tile, column, lane])
        both = follows[tile, earlier, lane]
        left = where(goes_right(split, code, sets, set_row), 0.0, both)
        follows[tile, 2 * level + 2, lane] = left
        follows[tile, 2 * level + 3, lane] = both - left
        pulls[tile, level, lane] = left - share * both


def _arrive(
    tile: Value,
    first: Value,
    count: Value,
    stop: Value,
    stops: Value,
    shares: Value,
    rule: Value,
    pulls: Value,
    reach: Value,
) -> None:
    """Find a stop's reach from its parent's."""
    points = rule.shape[0]
    slot = integer(stops[stop, SLOT])
    parent = integer(stops[stop, PARENT])
    level = slot >> 1
    above = maximum(level - 1, 0)
    is_right = slot & 1 == 1
    share = shares[parent, LEFT_SHARE]
    share = where(is_right, 1.0 - share, share)
    earlier_share = shares[parent, EARLIER_SHARE]
    for point in range(points):
        known, _ = _known(rule[point, 0], earlier_share)
        known = where(is_right, -known, known)
        for offset in range(count):
            lane = first + offset
            turn = share + known * pulls[tile, above, lane]
            reach[tile, level * points + point, lane] = (
                reach[tile, above * points + point, lane] * turn
            )


def _finish(
    tile: Value,
    first: Value,
    count: Value,
    stop: Value,
    first_channel: Value,
    channels: Value,
    values: Value,
    stops: Value,
    shares: Value,
    rule: Value,
    pulls: Value,
    reach: Value,
    means: Value,
    sums: Value,
) -> None:
    """Find a stop's mean from its children's, and credit its feature."""
    points = rule.shape[0]
    slot = integer(stops[stop, SLOT])
    level = slot >> 1
    left_leaf = integer(stops[stop, LEAVES])
    right_leaf = integer(stops[stop, LEAVES + 1])
    share = shares[stop, LEFT_SHARE]
    earlier_share = shares[stop, EARLIER_SHARE]
    first_sum = integer(stops[stop, FEATURE]) * channels
    slot_cells = points * channels
    for point in range(points):
        known, slope = _known(rule[point, 0], earlier_share)
        weight = rule[point, 1] * slope
        for channel in range(channels):
            left_value = values[maximum(left_leaf, 0), first_channel + channel]
            right_value = values[maximum(right_leaf, 0), first_channel + channel]
            cell = point * channels + channel
            below = (2 * level + 2) * slot_cells + cell
            for offset in range(count):
                lane = first + offset
                left = where(left_leaf < 0, means[tile, below, lane], left_value)
                right = means[tile, below + slot_cells, lane]
                right = where(right_leaf < 0, right, right_value)
                pull = pulls[tile, level, lane]
                gap = left - right
                mean = right + (share + known * pull) * gap
                credit = reach[tile, level * points + point, lane] * weight * pull * gap
                means[tile, slot * slot_cells + cell, lane] = mean
                sums[tile, first_sum + channel, lane] += credit


def sweep(
    tile: Value,
    first: Value,
    count: Value,
    start: Value,
    steps: Value,
    first_channel: Value,
    channels: Value,
    codes: Value,
    sets: Value,
    set_rows: Value,
    values: Value,
    legs: Value,
    stops: Value,
    shares: Value,
    rule: Value,
    follows: Value,
    pulls: Value,
    reach: Value,
    means: Value,
    sums: Value,
) -> None:
    """Take some lanes of a tile `steps` stops further along its leg, from `start`."""
    leg = tile // codes.shape[0]
    row_tile = tile - leg * codes.shape[0]
    for step in range(steps):
        stop = legs[leg] + start + step
        stop = where(stop < legs[leg + 1], stop, IDLE)
        if anywhere(stop != IDLE):
            _arrive(tile, first, count, stop, stops, shares, rule, pulls, reach)
            _route(
                tile,
                first,
                count,
                stop,
                row_tile,
                codes,
                sets,
                set_rows,
                stops,
                shares,
                follows,
                pulls,
            )
        pending = integer(stops[stop, FINISHED])
        while anywhere(pending > 0):
            stop = where(pending > 0, stop, IDLE)
            _finish(
                tile,
                first,
                count,
                stop,
                first_channel,
                channels,
                values,
                stops,
                shares,
                rule,
                pulls,
                reach,
                means,
                sums,
            )
            stop = integer(stops[stop, PARENT])
            pending = pending - 1
