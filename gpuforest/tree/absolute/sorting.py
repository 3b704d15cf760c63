"""Nodes' rows in the order of their targets, and each node's median and error."""

from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import clip, magnitude, maximum, minimum
from gpuforest.formulas.fixed_point import scale_for, whole_value
from gpuforest.formulas.layout import DEPTH, OPEN, START, TREE
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace
from gpuforest.tree.absolute.spans import (
    BLOCKS,
    NODE,
    ROWS,
    Spans,
    block_rows,
    size_of,
)

# A row of `summaries` (float64), which has one for each node of the growing trees.
ERROR = 0  # Mean absolute error, over rows and outputs.
FLOOR = 1  # Bounds on the median, from monotonic constraints.
CEILING = 2
MEDIANS = 3  # From here on, one for each output.

_RANK_MASK = 2**32 - 1


class Targets(NamedTuple):
    """A fit's targets, sorted once. Each array is (outputs, rows)."""

    values: Array  # Rising.
    rows: Array  # The row of each of those values.
    ranks: Array  # For each row, the index of its value.


class Sorted(NamedTuple):
    """Arrays are (outputs, positions) unless marked. `Spans` has nodes' positions."""

    rows: Array
    weights: Array  # Whole.
    distances: Array  # From the node's median, and negative below it.
    moments: Array  # Weight times the distance's size, whole in the block's scale.
    scales: Array  # (outputs, blocks)
    edges: Array  # (outputs, owners, 2): rows below the median, and not above it.


def sort_targets(kernels: Kernels, targets: Array) -> Targets:
    xp = kernels.xp
    lines = kernels.asarray(targets.T)
    rows = kernels.asarray(xp.argsort(lines, axis=1, stable=True))
    ranks = kernels.asarray(xp.argsort(rows, axis=1, stable=False))
    return Targets(kernels.asarray(xp.sort(lines, axis=1, stable=False)), rows, ranks)


def _list_keys(
    output: Value,
    block: Value,
    starts: Value,
    owners: Value,
    nodes: Value,
    rows: Value,
    ranks: Value,
    keys: Value,
) -> None:
    owner = owners[block]
    node = size_of(starts, owner, NODE)
    first, length = block_rows(starts, owner, block)
    side, tree = nodes[node, DEPTH] & 1, nodes[node, TREE]
    listed = nodes[node, START] + first - starts[owner, ROWS]
    line = output * starts.shape[0] + owner
    step = 0
    while anywhere(step < length):
        offset = minimum(step, length - 1)
        rank = ranks[output, rows[side, tree, listed + offset]]
        keys[output, first + offset] = (line << 32) | rank
        step += 1


def _unpack_key(
    output: Value,
    position: Value,
    starts: Value,
    nodes: Value,
    statistics: Value,
    keys: Value,
    all_values: Value,
    all_rows: Value,
    values: Value,
    rows: Value,
    weights: Value,
) -> None:
    key = keys[output * rows.shape[1] + position]
    node = size_of(starts, (key >> 32) - output * starts.shape[0], NODE)
    row = all_rows[output, key & _RANK_MASK]
    values[output, position] = all_values[output, key & _RANK_MASK]
    rows[output, position] = row
    weights[output, position] = statistics[nodes[node, TREE], row, 0]


def _reaching(goal: Value, first: Value, count: Value, running: Value) -> Value:
    """Give the offset of the row at which twice the running weight reaches `goal`."""
    low = 0 * count
    high = count - 1
    while anywhere(low < high):
        middle = (low + high) >> 1
        is_short = 2 * (running[first + middle + 1] - running[first]) < goal
        low = where(is_short, middle + 1, low)
        high = where(is_short, high, middle)
    return low


def _find_median(
    output: Value,
    owner: Value,
    starts: Value,
    values: Value,
    running: Value,
    summaries: Value,
) -> None:
    """Where a row brings the weight to exactly half, the next is averaged in."""
    first, count = starts[owner, ROWS], size_of(starts, owner, ROWS)
    flat = output * values.shape[1] + first
    weight = running[flat + count] - running[flat]
    low = values[output, first + _reaching(weight, flat, count, running)]
    high = values[output, first + _reaching(weight + 1, flat, count, running)]
    summaries[size_of(starts, owner, NODE), MEDIANS + output] = 0.5 * low + 0.5 * high


def _measure_block(
    output: Value,
    block: Value,
    starts: Value,
    owners: Value,
    summaries: Value,
    values: Value,
    weights: Value,
    running: Value,
    distances: Value,
    moments: Value,
    scales: Value,
    errors: Value,
) -> None:
    """Clipping targets to the bounds adds a constant to any allowed value's error."""
    owner = owners[block]
    node = size_of(starts, owner, NODE)
    first, length = block_rows(starts, owner, block)
    median = summaries[node, MEDIANS + output]
    lower, upper = summaries[node, FLOOR], summaries[node, CEILING]
    centre = clip(median, lower, upper)
    farthest = maximum(
        centre - clip(values[output, first], lower, upper),
        clip(values[output, first + length - 1], lower, upper) - centre,
    )
    flat = output * values.shape[1] + first
    scale = scale_for(real(running[flat + length] - running[flat]) * farthest)
    error = 0.0 * median
    step = 0
    while anywhere(step < length):
        position = first + minimum(step, length - 1)
        value, weight = values[output, position], weights[output, position]
        distance = clip(value, lower, upper) - centre
        distances[output, position] = distance
        moments[output, position] = whole_value(weight * magnitude(distance), scale)
        error = error + where(step < length, weight * magnitude(value - median), 0.0)
        step += 1
    scales[output, block] = scale
    errors[output, block] = error


def count_below(
    limit: Value,
    side: Value,
    output: Value,
    first: Value,
    count: Value,
    distances: Value,
) -> Value:
    """Count a node's distances below `limit`, and with `side` 1 those at it too."""
    low = 0 * count
    high = count
    while anywhere(low < high):
        middle = (low + high) >> 1
        distance = distances[output, first + minimum(middle, count - 1)]
        is_below = (low < high) & (
            (distance < limit) | ((distance == limit) & (side == 1))
        )
        low = where(is_below, middle + 1, low)
        high = where(is_below, high, middle)
    return low


def _summarise(
    owner: Value,
    starts: Value,
    running: Value,
    distances: Value,
    errors: Value,
    edges: Value,
    summaries: Value,
    nodes: Value,
) -> None:
    """Find the median's rows and the error, and close a node of equal targets."""
    node = size_of(starts, owner, NODE)
    first, count = starts[owner, ROWS], size_of(starts, owner, ROWS)
    blocks = size_of(starts, owner, BLOCKS)
    error = 0.0 * real(count)
    differing = 0 * count
    for output in range(errors.shape[0]):
        below = count_below(0.0, 0, output, first, count, distances)
        up_to = count_below(0.0, 1, output, first, count, distances)
        edges[output, owner, 0] = below
        edges[output, owner, 1] = up_to
        differing = differing + count - (up_to - below)
        step = 0
        while anywhere(step < blocks):
            block = starts[owner, BLOCKS] + minimum(step, blocks - 1)
            error = error + where(step < blocks, errors[output, block], 0.0)
            step += 1
    weight = real(running[first + count] - running[first])
    summaries[node, ERROR] = error / (weight * real(errors.shape[0]))
    nodes[node, OPEN] = where(differing > 0, integer(nodes[node, OPEN]), 0)


class Sorting:
    """Sorts some nodes' rows, and puts their medians in `summaries`."""

    def __init__(
        self,
        kernels: Kernels,
        space: Workspace,
        spans: Spans,
        targets: Targets,
        summaries: Array,
    ) -> None:
        self._kernels, self._space = kernels, space
        self._spans, self._summaries = spans, summaries
        xp, outputs, starts = kernels.xp, targets.rows.shape[0], spans.starts
        shape = (outputs, spans.rows)
        keys = kernels.empty(shape, xp.int64)
        lists = (spans.block_owners, space.nodes, space.rows, targets.ranks)
        kernels.each(_list_keys, (outputs, spans.blocks), starts, *lists, keys)
        keys = xp.sort(xp.reshape(keys, (-1,)), stable=False)

        self._values, self._weights = kernels.empty(shape), kernels.empty(shape)
        self._rows = kernels.empty(shape, xp.int32)
        sources = (space.nodes, space.statistics, keys, targets.values, targets.rows)
        lines = (self._values, self._rows, self._weights)
        kernels.each(_unpack_key, shape, starts, *sources, *lines)
        # Differences within a node stay exact even where this wraps around.
        whole = xp.astype(xp.reshape(self._weights, (-1,)), xp.int64)
        self._running = xp.cumulative_sum(whole, include_initial=True)
        arrays = (starts, self._values, self._running, summaries)
        kernels.each(_find_median, (outputs, spans.owners), *arrays)

    def centred(self) -> Sorted:
        """Measure rows from the medians, within the bounds that `summaries` has now."""
        kernels, spans, shape = self._kernels, self._spans, self._rows.shape
        by_block = (shape[0], spans.blocks)
        distances, moments = kernels.empty(shape), kernels.empty(shape)
        scales, errors = kernels.empty(by_block), kernels.empty(by_block)
        edges = kernels.empty((shape[0], spans.owners, 2), kernels.xp.int64)
        kernels.each(
            _measure_block,
            by_block,
            spans.starts,
            spans.block_owners,
            self._summaries,
            self._values,
            self._weights,
            self._running,
            distances,
            moments,
            scales,
            errors,
        )
        arrays = (self._running, distances, errors, edges, self._summaries)
        kernels.each(_summarise, spans.owners, spans.starts, *arrays, self._space.nodes)
        return Sorted(self._rows, self._weights, distances, moments, scales, edges)
