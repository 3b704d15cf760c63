"""A fixed-point scale for each node, where weights spread too widely for one a tree.

Beside heavy rows, light ones round to a unit or two. Once a split has parted them from
the heavy ones, their node rounds them again, as finely as its own sums allow.
"""

import math

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import HUGE, clip, magnitude, minimum
from gpuforest.formulas.entries import Entries, step_down_draft
from gpuforest.formulas.fixed_point import (
    row_amount,
    scale_for,
    whole_value,
    whole_weight,
)
from gpuforest.formulas.layout import (
    DEPTH,
    LOWER,
    OPEN,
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
    add_at,
    anywhere,
    integer,
    nearest,
    real,
    square_root,
    where,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Step, Workspace
from gpuforest.tree.nodes import CLASS_OUTPUTS, may_split, set_limits, set_scales

_LARGEST_SCALE = 2.0**900
_SQUARE_UNIT = 2.0**26  # Whole numbers below 2 ** 52, over this, have squares that are.
_MOST_PASSES = 8


def count_passes(kernels: Kernels, weights: Array | None) -> int:
    """Give the roundings that a node needs to resolve its rows; mostly none."""
    if weights is None:
        return 0
    xp = kernels.xp
    rows, heaviest = int(xp.count_nonzero(weights)), float(xp.max(weights))
    lightest = float(xp.min(xp.where(weights > 0.0, weights, heaviest)))
    bits = math.log2(heaviest) - math.log2(lightest)
    if bits <= max(10, min(20, 32 - rows.bit_length())):
        return 0
    # A pass sees each row as at least one unit, which bounds what it can gain.
    return min(math.ceil(bits / (50 - rows.bit_length())), _MOST_PASSES)


def _advance_row(
    tree: Value,
    row: Value,
    bins: Value,
    entries: Entries,
    nodes: Value,
    sets: Value,
    homes: Value,
) -> None:
    node = tree + homes[tree, row]
    homes[tree, row] = step_down_draft(row, node, bins, entries, nodes, sets) - tree


def _add_sizes(
    tree: Value, row: Value, first: Value, homes: Value, statistics: Value, sizes: Value
) -> None:
    """Bound a new node's sums, whatever its rows lost to rounding."""
    index = tree + homes[tree, row] - first
    is_new = (index >= 0) & (statistics[tree, row, 0] > 0.0)
    if anywhere(is_new):
        index = where(is_new, index, 0)
        for field in range(statistics.shape[2]):
            size = where(is_new, magnitude(statistics[tree, row, field]) + 1.0, 0.0)
            add_at(sizes, (index, minimum(field, 1)), size)


def _refine_scales(
    index: Value,
    first: Value,
    criterion: Value,
    limits: Value,
    sizes: Value,
    units: Value,
    nodes: Value,
    scores: Value,
) -> None:
    node = first + index
    tree, old = integer(nodes[node, TREE]), integer(nodes[node, UNIT])
    old_ratio = units[old, VALUE_SCALE] / units[old, WEIGHT_SCALE]
    is_empty = sizes[index, 0] == 0.0
    weight_scale = units[old, WEIGHT_SCALE]
    weight_scale = weight_scale * where(is_empty, 1.0, scale_for(sizes[index, 0]))
    weight_scale = minimum(weight_scale, _LARGEST_SCALE)
    # Means need be no finer than the root's.
    ratio = units[tree, VALUE_SCALE] / units[tree, WEIGHT_SCALE]
    value_scale = units[old, VALUE_SCALE] * scale_for(sizes[index, 1] + 1.0)
    value_scale = minimum(minimum(value_scale, ratio * weight_scale), _LARGEST_SCALE)
    value_scale = where(limits[CLASS_OUTPUTS] == 0.0, value_scale, weight_scale)
    set_scales(node, criterion, weight_scale, value_scale, limits, units)
    nodes[node, UNIT] = node
    change = value_scale / weight_scale / old_ratio
    scores[node, LOWER] = clip(scores[node, LOWER] * change, -HUGE, HUGE)
    scores[node, UPPER] = clip(scores[node, UPPER] * change, -HUGE, HUGE)


def _round_row(
    tree: Value,
    row: Value,
    homes: Value,
    units: Value,
    unrounded: Value,
    statistics: Value,
) -> None:
    node = tree + homes[tree, row]
    weight = whole_weight(unrounded[tree, row, 0], units[node, WEIGHT_SCALE])
    statistics[tree, row, 0] = weight
    for field in range(1, statistics.shape[2]):
        value = whole_value(unrounded[tree, row, field], units[node, VALUE_SCALE])
        statistics[tree, row, field] = where(weight > 0.0, value, 0.0)


def _add_sums(
    tree: Value,
    row: Value,
    first: Value,
    homes: Value,
    labels: Value,
    statistics: Value,
    sums: Value,
    squares: Value,
) -> None:
    node = tree + homes[tree, row]
    is_new = (node >= first) & (statistics[tree, row, 0] > 0.0)
    if anywhere(is_new):
        node = where(is_new, node, first)
        add_at(sums, (node, WEIGHT), real(is_new) * statistics[tree, row, 0])
        for channel in range(sums.shape[1] - VALUES):
            amount = row_amount(statistics, labels, tree, row, channel)
            add_at(sums, (node, VALUES + channel), real(is_new) * amount)
        for field in range(statistics.shape[2]):
            size = real(is_new) * statistics[tree, row, field] * (1.0 / _SQUARE_UNIT)
            add_at(squares, (node - first, minimum(field, 1)), nearest(size * size))


def _reopen(
    index: Value,
    first: Value,
    criterion: Value,
    limits: Value,
    squares: Value,
    units: Value,
    nodes: Value,
    sums: Value,
) -> None:
    node = first + index
    weight_norm = square_root(squares[index, 0]) * _SQUARE_UNIT
    value_norm = square_root(squares[index, 1]) * _SQUARE_UNIT
    tree = integer(nodes[node, TREE])
    set_limits(node, tree, criterion, weight_norm, value_norm, limits, units, sums)
    depth = nodes[node, DEPTH]
    nodes[node, OPEN] = integer(may_split(node, node, depth, limits, units, sums))


class Rescaler:
    """Made before a batch's statistics are first rounded."""

    def __init__(
        self, kernels: Kernels, space: Workspace, limits: Array, passes: int
    ) -> None:
        self._kernels, self._space = kernels, space
        self._limits, self._passes = limits, passes
        self._unrounded = kernels.xp.asarray(space.statistics, copy=True)
        # Each row's node, less its tree.
        self._homes = kernels.zeros(space.statistics.shape[:2], kernels.xp.int32)

    def rescale(self, step: Step) -> None:
        """Give new children their own units, and their rows and sums in those."""
        kernels, space, homes = self._kernels, self._space, self._homes
        first, rules = step.first, (space.search.criterion, self._limits)
        paths = (space.entries, space.nodes, space.sets)
        kernels.each(_advance_row, homes.shape, space.bins, *paths, homes)
        for _ in range(self._passes):
            sizes = kernels.zeros((step.size, 2))
            kernels.each(_add_sizes, homes.shape, first, homes, space.statistics, sizes)
            tables = (space.units, space.nodes, space.scores)
            kernels.each(_refine_scales, step.size, first, *rules, sizes, *tables)
            self.round_rows(homes)
        space.sums[first : first + step.size, WEIGHT:] = 0.0
        squares = kernels.zeros((step.size, 2))
        rows = (homes, space.labels, space.statistics)
        kernels.each(_add_sums, homes.shape, first, *rows, space.sums, squares)
        tables = (space.units, space.nodes, space.sums)
        kernels.each(_reopen, step.size, first, *rules, squares, *tables)

    def round_rows(self, homes: Array) -> None:
        """Round each row in the units of its node, which is counted from its root."""
        arrays = (self._space.units, self._unrounded, self._space.statistics)
        self._kernels.each(_round_row, homes.shape, homes, *arrays)
