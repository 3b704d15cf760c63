"""Routines that create, settle and describe the nodes of growing trees."""

from gpuforest.formulas.elementary import (
    HUGE,
    LOG_TWO,
    TINY,
    clip,
    log,
    maximum,
    minimum,
)
from gpuforest.formulas.fixed_point import scale_for
from gpuforest.formulas.layout import (
    CHILD,
    COLUMN_GROUPS,
    COUNT,
    DEPTH,
    DIRECTION,
    DRAWS,
    GAIN,
    GAIN_UNIT,
    GROUPS,
    KEY,
    L1_PENALTY,
    LEAST_GAIN,
    LEAST_WEIGHT,
    LOWER,
    MISSING_BIN,
    NEXT_BIN,
    NO_GAIN,
    NOISE_GAIN,
    OPEN,
    PENALTY,
    PLACE,
    POISSON,
    SLOT,
    SPLIT,
    SQUARED,
    START,
    TREE,
    UNIT,
    UPPER,
    VALUE_SCALE,
    VALUES,
    WEIGHT,
    WEIGHT_SCALE,
)
from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    integer,
    real,
    square_root,
    where,
)
from gpuforest.formulas.random import DRAW_STREAM, KEY_MASK, derive, tree_key
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    NO_SPLIT,
    cut_between,
)
from gpuforest.formulas.splitting import node_value, penalty_cost, soft_threshold
from gpuforest.kernels.measuring import NORM

# Entries of `limits` (float64), which all trees of a fit share.
(
    MAX_DEPTH,
    LEAST_TO_SPLIT,
    CLASS_OUTPUTS,  # 0 in regression.
    LEAST_LEAF_WEIGHT,
    LEAST_LEAF_SHARE,
    LEAST_DECREASE,  # Gain per unit of the root's weight; TINY for any gain at all.
    REGULARISATION,
    L1_REGULARISATION,
    LEAST_SPLIT_GAIN,
    ORDER_VARIANTS,  # Orders of columns that a tree picks among,
    ORDER_SHIFTS,  # the places at which it may start in one,
    ORDER_STRIDE,  # the entries between two orders,
    TREE_STRIDE,  # and those between two trees' orders.
    SEED,
    NOISE_PRICE,  # How many times the gain from noise a split by category needs.
    LIMIT_FIELDS,
) = range(16)


def _clear_node(
    node: Value,
    tree: Value,
    key: Value,
    limits: Value,
    nodes: Value,
    scores: Value,
    left_sums: Value,
) -> None:
    draw = derive(key, DRAW_STREAM)
    variant = (draw * integer(limits[ORDER_VARIANTS])) >> 31
    shift = (derive(draw, 0) * integer(limits[ORDER_SHIFTS])) >> 31
    order = tree * integer(limits[TREE_STRIDE]) + variant * integer(
        limits[ORDER_STRIDE]
    )
    nodes[node, DRAWS] = order + shift
    nodes[node, TREE] = tree
    nodes[node, KEY] = key
    nodes[node, CHILD] = 0
    nodes[node, SPLIT] = NO_SPLIT
    nodes[node, NEXT_BIN] = 0
    scores[node, GAIN] = NO_GAIN
    for channel in range(left_sums.shape[1]):
        left_sums[node, channel] = 0.0


def set_scales(
    unit: Value,
    criterion: Value,
    weight_scale: Value,
    value_scale: Value,
    limits: Value,
    units: Value,
) -> None:
    gain_unit = 1.0 / value_scale
    if criterion == SQUARED:
        gain_unit = weight_scale / value_scale / value_scale
    units[unit, WEIGHT_SCALE] = weight_scale
    units[unit, VALUE_SCALE] = value_scale
    units[unit, GAIN_UNIT] = gain_unit
    units[unit, PENALTY] = clip(limits[REGULARISATION] * weight_scale, 0.0, 2.0**200)
    l1 = limits[L1_REGULARISATION] * value_scale
    units[unit, L1_PENALTY] = clip(l1, 0.0, 2.0**200)


def start_tree(
    tree: Value,
    first_tree: Value,
    criterion: Value,
    measures: Value,
    limits: Value,
    units: Value,
    nodes: Value,
    scores: Value,
    sums: Value,
    left_sums: Value,
) -> None:
    """Choose a tree's scales, and make its root, still with no rows."""
    weight_scale = scale_for(measures[tree, 0])
    is_regression = limits[CLASS_OUTPUTS] == 0.0
    value_scale = where(is_regression, scale_for(measures[tree, 1]), weight_scale)
    set_scales(tree, criterion, weight_scale, value_scale, limits, units)

    key = tree_key(integer(limits[SEED]), first_tree[0] + tree)
    _clear_node(tree, tree, key, limits, nodes, scores, left_sums)
    nodes[tree, PLACE] = 0
    nodes[tree, START] = 0
    nodes[tree, DEPTH] = 0
    nodes[tree, SLOT] = tree
    nodes[tree, UNIT] = tree
    for word in range(GROUPS, nodes.shape[1]):
        nodes[tree, word] = KEY_MASK
    scores[tree, LOWER] = -HUGE
    scores[tree, UPPER] = HUGE
    for channel in range(sums.shape[1]):
        sums[tree, channel] = 0.0


def may_split(
    node: Value, unit: Value, depth: Value, limits: Value, units: Value, sums: Value
) -> Value:
    weight = sums[node, WEIGHT]
    pure_outputs = 0.0 * weight
    for channel in range(VALUES, sums.shape[1]):
        pure_outputs = pure_outputs + where(sums[node, channel] == weight, 1.0, 0.0)
    outputs = limits[CLASS_OUTPUTS]
    return (
        (real(depth) < limits[MAX_DEPTH])
        & (sums[node, COUNT] >= limits[LEAST_TO_SPLIT])
        & (weight >= 2.0 * units[unit, LEAST_WEIGHT])
        & ((outputs == 0.0) | (pure_outputs < outputs))
    )


def _noise_gain(
    node: Value,
    criterion: Value,
    weight_norm: Value,
    value_norm: Value,
    limits: Value,
    sums: Value,
) -> Value:
    """Give what a split that owes nothing to the targets gains, on average."""
    weight = maximum(sums[node, WEIGHT], 1.0)
    typical_weight = weight_norm * weight_norm / weight
    mean_squares = 0.0 * weight
    for channel in range(VALUES, sums.shape[1]):
        mean = sums[node, channel] / weight
        mean_squares = mean_squares + mean * mean
    outputs = limits[CLASS_OUTPUTS]
    squares = where(
        outputs > 0.0, outputs * typical_weight, value_norm * value_norm / weight
    )
    variance = maximum(squares - mean_squares * typical_weight, 0.0)
    if criterion == SQUARED:
        return variance
    if criterion == POISSON:
        return 0.5 * variance / maximum(square_root(mean_squares), TINY)
    return 0.5 * (real(sums.shape[1] - VALUES) - outputs) * typical_weight


def set_limits(
    node: Value,
    tree: Value,
    criterion: Value,
    weight_norm: Value,
    value_norm: Value,
    limits: Value,
    units: Value,
    sums: Value,
) -> None:
    """Set the limits that depend on exact sums, for a node with units of its own."""
    root_weight = sums[tree, WEIGHT] / units[tree, WEIGHT_SCALE]
    least = maximum(limits[LEAST_LEAF_WEIGHT], limits[LEAST_LEAF_SHARE] * root_weight)
    units[node, LEAST_WEIGHT] = least * units[node, WEIGHT_SCALE]
    decrease = limits[LEAST_DECREASE]
    least_gain = decrease * root_weight / units[node, GAIN_UNIT]
    least_gain = where(decrease > TINY, least_gain, decrease)
    asked = limits[LEAST_SPLIT_GAIN] / maximum(units[node, GAIN_UNIT], TINY)
    units[node, LEAST_GAIN] = maximum(least_gain, asked)
    noise = _noise_gain(node, criterion, weight_norm, value_norm, limits, sums)
    price = limits[NOISE_PRICE]
    units[node, NOISE_GAIN] = where(price > 0.0, price * noise, 0.0)


def open_root(
    tree: Value,
    criterion: Value,
    measures: Value,
    limits: Value,
    units: Value,
    nodes: Value,
    sums: Value,
) -> None:
    weight_norm = measures[tree, NORM] * units[tree, WEIGHT_SCALE]
    value_norm = measures[tree, NORM + 1] * units[tree, VALUE_SCALE]
    set_limits(tree, tree, criterion, weight_norm, value_norm, limits, units, sums)
    nodes[tree, OPEN] = integer(may_split(tree, tree, 0, limits, units, sums))


def settle_split(
    index: Value,
    first: Value,
    centres: Value,
    units: Value,
    nodes: Value,
    scores: Value,
    sums: Value,
) -> None:
    """Drop a split that gains too little; move a threshold to its gap's middle."""
    node = first + index
    unit = nodes[node, UNIT]
    cost = penalty_cost(sums[node, VALUES], sums[node, WEIGHT], units[unit, PENALTY])
    gain = scores[node, GAIN] - cost
    is_kept = gain >= units[unit, LEAST_GAIN]
    # Best-first growth compares nodes, so their gains go in the root's units.
    own, root = units[unit, GAIN_UNIT], units[nodes[node, TREE], GAIN_UNIT]
    ratio = where(own == root, 1.0, own / maximum(root, TINY))  # Both may underflow.
    scores[node, GAIN] = where(is_kept, gain * ratio, NO_GAIN)
    split = integer(nodes[node, SPLIT])
    low = split & BIN_MASK
    has_gap = is_kept & (split & CATEGORY_SPLIT == 0) & (low != MISSING_BIN)
    high = where(has_gap, integer(nodes[node, NEXT_BIN]), low)
    last = cut_between(centres, split >> COLUMN_SHIFT, low, high, 0.5)
    nodes[node, SPLIT] = where(is_kept, split - low + last, NO_SPLIT)


def bounded_value(
    value: Value, weight: Value, penalty: Value, lower: Value, upper: Value
) -> Value:
    return clip(node_value(value, weight, penalty), lower, upper)


def child_bounds(
    side: Value, direction: Value, middle: Value, lower: Value, upper: Value
) -> tuple[Value, Value]:
    """Part a monotonic split's children at `middle`, between their two values."""
    return (
        where(direction == 2 * side - 1, middle, lower),
        where(direction == 1 - 2 * side, middle, upper),
    )


def add_children(
    index: Value,
    parents: Value,
    first: Value,
    first_slot: Value,
    is_final: Value,
    limits: Value,
    columns: Value,
    units: Value,
    nodes: Value,
    scores: Value,
    sums: Value,
    left_sums: Value,
) -> None:
    """Append a parent's children. Those of a parent with no split have no rows."""
    parent = maximum(parents[index], 0)
    left = first + 2 * index
    is_split = (parents[index] >= 0) & (scores[parent, GAIN] >= 0.0)
    nodes[where(is_split, parent, left), CHILD] = left - parent
    for channel in range(sums.shape[1]):
        share = left_sums[parent, channel]
        sums[left, channel] = where(is_split, share, 0.0)
        sums[left + 1, channel] = where(is_split, sums[parent, channel] - share, 0.0)

    tree = integer(nodes[parent, TREE])
    depth = nodes[parent, DEPTH] + 1
    column = nodes[parent, SPLIT] >> COLUMN_SHIFT
    direction = integer(columns[column, DIRECTION])
    lower = scores[parent, LOWER]
    upper = scores[parent, UPPER]
    unit = integer(nodes[parent, UNIT])
    penalty = units[unit, PENALTY]
    middle = 0.0 * penalty
    for side in range(2):
        value = soft_threshold(sums[left + side, VALUES], units[unit, L1_PENALTY])
        weight = sums[left + side, WEIGHT]
        middle = middle + 0.5 * bounded_value(value, weight, penalty, lower, upper)
    left_count = integer(sums[left, COUNT])
    smaller = integer(sums[left + 1, COUNT] < sums[left, COUNT])
    for side in range(2):
        child = left + side
        key = derive(integer(nodes[parent, KEY]), side)
        _clear_node(child, tree, key, limits, nodes, scores, left_sums)
        nodes[child, PLACE] = where(is_split & is_final, child, -1)
        nodes[child, START] = nodes[parent, START] + side * left_count
        nodes[child, DEPTH] = depth
        nodes[child, UNIT] = unit
        slot = integer(nodes[parent, SLOT])
        nodes[child, SLOT] = where(smaller == side, first_slot + index, slot)
        nodes[child, OPEN] = integer(may_split(child, unit, depth, limits, units, sums))
        for word in range(columns.shape[1] - COLUMN_GROUPS):
            groups = columns[column, COLUMN_GROUPS + word]
            nodes[child, GROUPS + word] = nodes[parent, GROUPS + word] & groups
        child_lower, child_upper = child_bounds(side, direction, middle, lower, upper)
        scores[child, LOWER] = child_lower
        scores[child, UPPER] = child_upper


def choose_leaves(
    tree: Value, width: Value, ranking: Value, nodes: Value, chosen: Value
) -> None:
    """List the first `width` ranked nodes that have no children yet, then -1."""
    for place in range(width):
        chosen[tree * width + place] = -1
    seen = 0 * tree
    for rank in range(ranking.shape[1]):
        node = ranking[tree, rank]
        is_taken = (node >= 0) & (nodes[maximum(node, 0), CHILD] == 0) & (seen < width)
        if anywhere(is_taken):
            entry = tree * width + minimum(seen, width - 1)
            chosen[entry] = where(is_taken, node, chosen[entry])
            seen = seen + integer(is_taken)


def place_children(tree: Value, rank: Value, ranking: Value, nodes: Value) -> None:
    """Admit a ranked node's children to the finished tree."""
    parent = ranking[tree, rank]
    if anywhere(parent >= 0):
        left = parent + nodes[maximum(parent, tree), CHILD]
        for side in range(2):
            child = where(parent >= 0, left + side, tree)
            nodes[child, PLACE] = where(parent >= 0, 2 * rank + 1 + side, 0)


def advance(index: Value, amount: Value, counters: Value) -> None:
    counters[index] += amount


def describe_node(
    node: Value,
    criterion: Value,
    class_outputs: Value,
    shrinkage: Value,
    units: Value,
    nodes: Value,
    scores: Value,
    sums: Value,
    links: Value,
    measures: Value,
    values: Value,
) -> None:
    """Write a node in real units. `Draft` has the meaning of the outputs."""
    child = integer(nodes[node, CHILD])
    is_split = (child > 0) & (nodes[node + child, PLACE] >= 0)
    unit = nodes[node, UNIT]
    links[node, CHILD] = where(is_split, child, 0)
    links[node, SPLIT] = where(is_split, integer(nodes[node, SPLIT]), NO_SPLIT)
    links[node, TREE] = nodes[node, TREE]
    links[node, PLACE] = nodes[node, PLACE]

    weight = sums[node, WEIGHT]
    penalty = units[unit, PENALTY]
    ratio = units[unit, WEIGHT_SCALE] / units[unit, VALUE_SCALE]
    lower = scores[node, LOWER]
    upper = scores[node, UPPER]
    impurity = 0.0 * weight
    for channel in range(values.shape[1]):
        values[node, channel] = node_value(sums[node, VALUES + channel], weight, 0.0)
    if class_outputs > 0:
        for channel in range(values.shape[1]):
            share = values[node, channel]
            if criterion == SQUARED:
                impurity = impurity + share * (1.0 - share)
            else:
                impurity = impurity - share * log(share) * (1.0 / LOG_TWO)
        impurity = impurity / real(class_outputs)
        if values.shape[1] == 2:  # Only two classes can be bounded.
            values[node, 0] = clip(values[node, 0], lower, upper)
            values[node, 1] = clip(values[node, 1], 1.0 - upper, 1.0 - lower)
    else:
        for channel in range(values.shape[1]):
            total = soft_threshold(
                sums[node, VALUES + channel], units[unit, L1_PENALTY]
            )
            mean = node_value(total, weight, 0.0) * ratio
            value = bounded_value(total, weight, penalty, lower, upper) * ratio
            values[node, channel] = value * shrinkage
            # The quadratic model of the loss, at this value.
            shrunk = value * (1.0 + penalty / maximum(weight, 1.0))
            impurity = impurity + value * (shrunk - 2.0 * mean)
    measures[node, 0] = sums[node, COUNT]
    measures[node, 1] = weight / units[unit, WEIGHT_SCALE]
    measures[node, 2] = impurity
