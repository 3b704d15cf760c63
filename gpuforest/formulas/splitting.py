"""What a split gains, whether it is allowed, and what a node predicts.

Sums are whole numbers below 2 ** 53, so float64 adds and subtracts them exactly. A
split's gain is `split_gain` of its `gain_term`s, added over value channels in order.
Among equal gains the first in `tie_order` wins.
"""

from gpuforest.formulas.elementary import HUGE, clip, log, magnitude, maximum, minimum
from gpuforest.formulas.layout import (
    COLUMN_GROUPS,
    DRAWS,
    GROUPS,
    NO_GAIN,
    POISSON,
    SQUARED,
    ZOOM,
)
from gpuforest.formulas.primitives import Value, integer, real, square_root, where
from gpuforest.formulas.random import CUT_STREAM, ORDER_STREAM, derive, uniform

# Sorting K levels of pure noise gains about 0.64 (K - 1) times what a fixed split does.
# The margin is in standard deviations of that, roughly.
_NOISE_PER_LEVEL = 0.64
_NOISE_MARGIN = 2.0
_THIN_LEVELS = 5


def tie_order(draw: Value, turn: Value, position: Value) -> Value:
    """Order a node's candidates, as a search that goes through them in turn would.

    A turn is an ordering of categories, or for a numeric column 0 with missing values
    left and 1 with them right. The position has 8 bits.
    """
    return (integer(draw) << 32) | (turn << 8) | position


def is_better(
    gain: Value, order: Value, other_gain: Value, other_order: Value
) -> Value:
    return (gain > other_gain) | ((gain == other_gain) & (order < other_order))


def is_wanted(draw: Value, draws: Value, best_gain: Value) -> Value:
    """Tell whether a draw is tried: past the usual ones, only while none can split."""
    return (draw < draws) | (best_gain < 0.0)


def node_value(value: Value, weight: Value, penalty: Value) -> Value:
    return value / maximum(weight + penalty, 1.0)


def squared_term(
    left: Value, total: Value, left_mass: Value, right_mass: Value
) -> Value:
    """Give the children's difference in means, times both masses, squared.

    A mass is a weight plus the penalty. Unlike the usual difference of squared sums,
    this does not cancel when the node's mean is far from zero.
    """
    difference = left * right_mass - (total - left) * left_mass
    return difference * difference


def squared_divisor(left_mass: Value, right_mass: Value) -> Value:
    return (left_mass * right_mass) * (left_mass + right_mass)


def penalty_cost(value: Value, weight: Value, penalty: Value) -> Value:
    """Give what L2 regularisation takes from the gain of any split of a node."""
    return (
        value
        * node_value(value, weight, penalty)
        * penalty
        / (maximum(weight + 2.0 * penalty, 1.0))
    )


def divergence(criterion: Value, value: Value, weight: Value, mean: Value) -> Value:
    """Give the loss added by predicting `mean` for rows with these sums."""
    if criterion == SQUARED:
        excess = value - weight * mean
        return excess * excess / maximum(weight, 1.0)
    return where(value > 0.0, value * log(value / (weight * mean)), 0.0)


def gain_term(
    criterion: Value, left: Value, total: Value, left_mass: Value, right_mass: Value
) -> Value:
    if criterion == SQUARED:
        return squared_term(left, total, left_mass, right_mass)
    mean = total / (left_mass + right_mass)
    term = divergence(criterion, left, left_mass, mean) + divergence(
        criterion, total - left, right_mass, mean
    )
    if criterion == POISSON:  # A child may not predict a rate of zero.
        term = where((left > 0.0) & (left < total), term, -HUGE)
    return term


def split_gain(
    criterion: Value, terms: Value, left_mass: Value, right_mass: Value
) -> Value:
    if criterion == SQUARED:
        return terms / squared_divisor(left_mass, right_mass)
    return where(terms <= -HUGE, NO_GAIN, maximum(terms, 0.0))


def large_enough(
    count: Value, weight: Value, least_count: Value, least_weight: Value
) -> Value:
    return (count >= least_count) & (weight >= least_weight)


def soft_threshold(value: Value, l1: Value) -> Value:
    """Give what L1 regularisation leaves of a sum of gradients."""
    return value - clip(value, -l1, l1)


def _allowed_value(
    value: Value, mass: Value, l1: Value, lower: Value, upper: Value
) -> tuple[Value, Value, Value]:
    """Give a node's free value, its allowed one, and what the difference costs."""
    inverse = 1.0 / mass  # A second division would overflow a GPU thread's registers.
    free = value * inverse
    allowed = clip(soft_threshold(value, l1) * inverse, lower, upper)
    excess = free - allowed
    return free, allowed, excess * excess * mass + 2.0 * l1 * magnitude(allowed)


def constrained_gain(
    gain: Value,
    left: Value,
    total: Value,
    left_mass: Value,
    right_mass: Value,
    penalty: Value,
    l1: Value,
    direction: Value,
    lower: Value,
    upper: Value,
    clipping_price: Value,
) -> Value:
    """Apply monotonic constraints and L1, which bind the first value channel.

    The children's values are shrunk, clipped to the node's bounds, and kept in order.
    """
    mass = left_mass + right_mass - penalty
    left_free, left_value, left_cost = _allowed_value(left, left_mass, l1, lower, upper)
    free, value, cost = _allowed_value(total - left, right_mass, l1, lower, upper)
    step = value - left_value
    allowed = (direction * step >= 0.0) & ((step != 0.0) | (free - left_free == 0.0))
    free, value, own_cost = _allowed_value(total, mass, l1, lower, upper)
    kept = gain - clipping_price * ((left_cost + cost) - own_cost)
    return where(allowed & (gain >= 0.0) & (kept >= 0.0), kept, NO_GAIN)


def departs(
    value: Value, weight: Value, total: Value, node_weight: Value, count: Value
) -> Value:
    """Tell if a row's target differs from its node's mean by more than rounding."""
    mean = total / node_weight
    rounding = (1.0 + magnitude(mean)) * (1.0 + weight * count / node_weight)
    return magnitude(value - weight * mean) > rounding


def drawn_column(
    node: Value, draw: Value, nodes: Value, orders: Value, columns: Value
) -> Value:
    """Give a node's `draw`-th column, or -1 if it may not be used there."""
    column = integer(orders[nodes[node, DRAWS] + draw])
    words = columns.shape[1] - COLUMN_GROUPS
    if words > 0:
        shared = 0 * column
        for word in range(words):
            groups = columns[maximum(column, 0), COLUMN_GROUPS + word]
            shared = shared | (groups & nodes[node, GROUPS + word])
        column = where(shared != 0, column, -1)
    if nodes.shape[1] > GROUPS + words:  # Some features are fine.
        place = columns[maximum(column, 0), ZOOM]
        column = where((column >= 0) & (place > 0), integer(nodes[node, place]), column)
    return column


def random_fraction(key: Value, column: Value) -> Value:
    """Give how far through a node's range of a column an extra tree cuts."""
    return uniform(derive(key, CUT_STREAM), column)


def category_rank(
    code: Value,
    count: Value,
    weight: Value,
    value: Value,
    node_count: Value,
    node_weight: Value,
    node_total: Value,
    smoothing: Value,
    support: Value,
) -> Value:
    """Give the int64 by which a category is sorted. No two are equal.

    Categories go by their mean's distance from the node's, shrunk as if `smoothing`
    average rows were added. Those with under `support` rows lie in the middle, in the
    order of their codes, which like a numeric column's owes nothing to the target.
    """
    excess = value - weight * (node_total / node_weight)
    distance = excess / (weight + smoothing * (node_weight / node_count))
    rank = integer(distance / (1.0 + magnitude(distance)) * 2.0**44)
    return where(count >= support, rank, 0) * 512 + code


def orders_levels(place: Value, present: Value, orderings: Value, key: Value) -> Value:
    """Tell whether the `place`-th of a node's value channels gives levels an order.

    Each order is scored on every channel, so of many channels a node draws a few.
    """
    shift = where(orderings > 1, derive(key, ORDER_STREAM), 0)
    return (place + shift) % maximum(present, 1) < orderings


def level_price(sorted_levels: Value, levels: Value, noise_gain: Value) -> Value:
    """Give the gain that a node's levels, of which some are sorted, find in noise.

    Those too thin to be sorted still offer places to cut, and so count as a few.
    """
    free = real(maximum(maximum(sorted_levels, minimum(levels, _THIN_LEVELS)) - 2, 0))
    return (_NOISE_PER_LEVEL * free + _NOISE_MARGIN * square_root(free)) * noise_gain


def priced_gain(gain: Value, price: Value) -> Value:
    """Admit a gain that meets its price. Charging it would hold back real effects."""
    return where(gain >= price, gain, NO_GAIN)


def random_category_rank(key: Value, column: Value, code: Value) -> Value:
    """Sort an extra tree's categories, without looking at the target."""
    return derive(derive(derive(key, CUT_STREAM), column), code) * 512 + code
