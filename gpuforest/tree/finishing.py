"""Passes over a grown draft: impurity from the rows, monotonic values, and pruning.

A node's children are in a later step than the node, so a pass takes the steps in order.
"""

from typing import Any

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import HUGE, TINY, clip, maximum
from gpuforest.formulas.layout import (
    CHILD,
    DIRECTION,
    GAIN_UNIT,
    PLACE,
    SPLIT,
    TREE,
    UNIT,
    VALUE_SCALE,
    VALUES,
    WEIGHT,
    WEIGHT_SCALE,
)
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.formulas.routing import COLUMN_SHIFT, NO_SPLIT
from gpuforest.formulas.splitting import divergence, node_value
from gpuforest.kernels.base import Routine
from gpuforest.tree.draft import NODE_IMPURITY, NODE_WEIGHT, Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.nodes import child_bounds
from gpuforest.tree.sums import leaf_sums


def _upwards(grower: Grower, routine: Routine, *arguments: Any) -> None:
    for step in reversed(grower.steps):
        grower.kernels.each(routine, step.size, step.first, *arguments)


def _downwards(grower: Grower, routine: Routine, *arguments: Any) -> None:
    for step in grower.steps:
        grower.kernels.each(routine, step.size, step.first, *arguments)


def _children(node: Value, links: Value) -> tuple[Value, Value, Value]:
    """Tell whether a node is split, and give its children, or itself twice."""
    child = integer(links[node, CHILD])
    return child > 0, node + child, node + child + integer(child > 0)


def _add_up(index: Value, first: Value, links: Value, sums: Value) -> None:
    node = first + index
    is_split, left, right = _children(node, links)
    sums[node] = where(is_split, sums[left] + sums[right], sums[node])


def node_sums(grower: Grower, draft: Draft, amounts: Array, leaves: Array) -> Array:
    """Sum (trees, rows) amounts, each a multiple of its row's weight, in every node."""
    kernels, xp, units = grower.kernels, grower.kernels.xp, grower.space.units
    if not grower.rescales:
        sums = leaf_sums(kernels, amounts, leaves, draft.links)
    else:  # In their own weights' scales, light leaves are as large as heavy ones.
        scales = units[: draft.links.shape[0], WEIGHT_SCALE]
        scales = scales / xp.take(scales, draft.links[:, TREE])
        homes = xp.reshape(leaves + draft.roots[:, None], (-1,))
        amounts = amounts * xp.reshape(xp.take(scales, homes), leaves.shape)
        sums = leaf_sums(kernels, amounts, leaves, draft.links) / scales
    _upwards(grower, _add_up, draft.links, sums)
    return sums


def _divergence_from(
    node: Value, child: Value, criterion: Value, units: Value, nodes: Value, sums: Value
) -> Value:
    """Give the real loss that predicting a node's means adds in its child."""
    own, other = nodes[child, UNIT], nodes[node, UNIT]
    change = (units[own, VALUE_SCALE] / units[other, VALUE_SCALE]) / (
        units[own, WEIGHT_SCALE] / units[other, WEIGHT_SCALE]
    )
    total = 0.0 * change
    for channel in range(VALUES, sums.shape[1]):
        mean = node_value(sums[node, channel], sums[node, WEIGHT], 0.0) * change
        total = total + divergence(
            criterion, sums[child, channel], sums[child, WEIGHT], mean
        )
    return total * units[own, GAIN_UNIT]


def _row_divergence(
    tree: Value,
    row: Value,
    criterion: Value,
    statistics: Value,
    leaves: Value,
    sums: Value,
    amounts: Value,
) -> None:
    leaf = tree + leaves[tree, row]
    weight = statistics[tree, row, 0]
    total = 0.0 * weight
    for field in range(1, statistics.shape[2]):
        mean = node_value(sums[leaf, WEIGHT + field], sums[leaf, WEIGHT], 0.0)
        total = total + divergence(
            criterion, statistics[tree, row, field], weight, mean
        )
    amounts[tree, row] = total


def _node_divergence(
    index: Value,
    first: Value,
    criterion: Value,
    units: Value,
    nodes: Value,
    sums: Value,
    links: Value,
    spread: Value,
    measures: Value,
) -> None:
    """A node's loss is its children's, plus what their means' difference adds."""
    node = first + index
    is_split, left, right = _children(node, links)
    total = spread[left] + spread[right]
    total = total + _divergence_from(node, left, criterion, units, nodes, sums)
    total = total + _divergence_from(node, right, criterion, units, nodes, sums)
    own = spread[node] * units[nodes[node, UNIT], GAIN_UNIT]
    total = maximum(where(is_split, total, own), 0.0)
    spread[node] = total
    weight = maximum(measures[node, NODE_WEIGHT], TINY) * real(sums.shape[1] - VALUES)
    measures[node, NODE_IMPURITY] = total / weight


def measure_impurity(grower: Grower, draft: Draft, leaves: Array) -> None:
    """Fill in a regression's impurity, which its sums alone do not give."""
    kernels, space = grower.kernels, grower.space
    criterion, amounts = space.search.criterion, kernels.empty(leaves.shape)
    arrays = (grower.statistics_in(leaves), leaves, space.sums, amounts)
    kernels.each(_row_divergence, leaves.shape, criterion, *arrays)
    spread = leaf_sums(kernels, amounts, leaves, draft.links)
    tables = (space.units, space.nodes, space.sums, draft.links, spread)
    _upwards(grower, _node_divergence, criterion, *tables, draft.measures)


def _average_up(
    index: Value, first: Value, links: Value, measures: Value, values: Value
) -> None:
    node = first + index
    is_split, left, right = _children(node, links)
    share = measures[right, NODE_WEIGHT] / maximum(measures[node, NODE_WEIGHT], TINY)
    mean = values[left, 0] + share * (values[right, 0] - values[left, 0])
    values[node, 0] = where(is_split, mean, values[node, 0])


def _bound_down(
    index: Value,
    first: Value,
    columns: Value,
    links: Value,
    bounds: Value,
    values: Value,
) -> None:
    node = first + index
    is_split, left, right = _children(node, links)
    lower, upper = bounds[node, 0], bounds[node, 1]
    middle = 0.5 * clip(values[left, 0], lower, upper)
    middle = middle + 0.5 * clip(values[right, 0], lower, upper)
    direction = columns[links[node, SPLIT] >> COLUMN_SHIFT, DIRECTION]
    direction = where(is_split, integer(direction), 0)
    values[node, 0] = clip(values[node, 0], lower, upper)
    for side in range(2):
        child = left + side * (right - left)
        child_lower, child_upper = child_bounds(side, direction, middle, lower, upper)
        bounds[child, 0] = child_lower
        bounds[child, 1] = child_upper


def enforce_monotonic(grower: Grower, draft: Draft) -> None:
    """Clip leaf values that were refitted after growth back into monotonic order."""
    _upwards(grower, _average_up, draft.links, draft.measures, draft.values)
    bounds = grower.kernels.zeros((draft.links.shape[0], 2)) + HUGE
    bounds[:, 0] = -HUGE
    arrays = (grower.space.columns, draft.links, bounds, draft.values)
    _downwards(grower, _bound_down, *arrays)


def _risk(node: Value, links: Value, measures: Value) -> Value:
    share = measures[node, NODE_WEIGHT] / measures[links[node, TREE], NODE_WEIGHT]
    return share * measures[node, NODE_IMPURITY]


def _cheapest_up(
    index: Value,
    first: Value,
    alpha: Value,
    links: Value,
    measures: Value,
    costs: Value,
    is_cut: Value,
) -> None:
    node = first + index
    is_split, left, right = _children(node, links)
    risk = _risk(node, links, measures)
    costs[node] = risk + alpha
    below = costs[left] + costs[right]
    is_kept = is_split & (below < risk + alpha)
    costs[node] = where(is_kept, below, risk + alpha)
    is_cut[node] = integer(is_kept) == 0


def _cut_down(index: Value, first: Value, is_cut: Value, links: Value) -> None:
    node = first + index
    is_split, left, right = _children(node, links)
    is_leaf = is_cut[node] | (links[node, PLACE] < 0)
    links[left, PLACE] = where(is_split & is_leaf, -1, integer(links[left, PLACE]))
    links[right, PLACE] = where(is_split & is_leaf, -1, integer(links[right, PLACE]))
    links[node, SPLIT] = where(is_leaf, NO_SPLIT, integer(links[node, SPLIT]))
    links[node, CHILD] = where(is_leaf, 0, left - node)


def prune(grower: Grower, draft: Draft) -> bool:
    """Keep the smallest subtree of least impurity plus `ccp_alpha` for each leaf.

    Tells if it had to look.
    """
    alpha, kernels = float(grower.plan.rules.ccp_alpha), grower.kernels
    if alpha == 0.0:
        return False
    size = draft.links.shape[0]
    is_cut = kernels.empty(size, kernels.xp.bool)
    arrays = (draft.links, draft.measures, kernels.empty(size), is_cut)
    _upwards(grower, _cheapest_up, alpha, *arrays)
    _downwards(grower, _cut_down, is_cut, draft.links)
    return True
