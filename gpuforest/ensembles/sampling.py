"""Which rows and features a tree gets. Nothing is stored: samples are drawn again."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gpuforest.arrays import Array, DeviceArray, HostArray, namespace_of, to_host
from gpuforest.formulas import random
from gpuforest.formulas.elementary import HUGE, count_below, maximum, minimum
from gpuforest.formulas.primitives import Value, add_at, integer, nearest, real, where
from gpuforest.formulas.random import (
    HOLDOUT_STREAM,
    ROW_STREAM,
    derive,
    shuffled,
    tree_key,
    uniform,
)
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.tree.sums import group_sums, line_scales, whole_weights

# A heavy unit might be in every bag, and have no out-of-bag prediction. So it is
# withheld from one tree in each run. Any other is left out of one in five, or more.
RUN = 10
_HEAVY_DRAWS = 1.6  # Expected in a tree, with replacement.
_HEAVY_CHANCE = 0.8  # Of being in a tree, without.


def row_key(seed: Value, tree: Value) -> Value:
    return derive(tree_key(seed, tree), ROW_STREAM)


def group_means(
    kernels: Kernels, weights: DeviceArray, groups: DeviceArray, count: int
) -> Array:
    """Give each group's mean of its positive weights, or zero if it has none."""
    xp, whole = kernels.xp, whole_weights(kernels, weights)
    sums, sizes = (
        group_sums(kernels, amounts, groups, count)
        for amounts in (whole, xp.sign(whole))
    )
    return sums / xp.maximum(sizes, 1.0) / line_scales(kernels, weights[None, :])


def _is_withheld(seed: Value, tree: Value, rank: Value) -> Value:
    run = tree // RUN
    key = derive(tree_key(seed, run), HOLDOUT_STREAM)  # No tree uses this stream.
    return integer(uniform(key, rank) * RUN) == tree - run * RUN


def _withhold(
    tree: Value,
    unit: Value,
    seed: Value,
    first: Value,
    weights: Value,
    is_heavy: Value,
    ranks: Value,
    kept: Value,
) -> None:
    """A heavy unit weighs more in the other trees, so its share of all draws holds."""
    raised = nearest(weights[unit] * RUN / (RUN - 1))
    raised = where(_is_withheld(seed, first + tree, ranks[unit]), 0.0, raised)
    kept[tree, unit] = where(is_heavy[unit], raised, weights[unit])


def _queue_by_chance(
    tree: Value,
    unit: Value,
    seed: Value,
    first: Value,
    chances: Value,
    is_heavy: Value,
    ranks: Value,
    places: Value,
) -> None:
    """Ohlsson's sequential Poisson sampling: a tree takes the lowest places."""
    fraction = uniform(row_key(seed, first + tree), ranks[unit])
    is_last = is_heavy[unit] & _is_withheld(seed, first + tree, ranks[unit])
    place = fraction / maximum(chances[unit], 2.0**-100)
    place = where(is_last, (1.0 + fraction) * 2.0**100, place)
    places[tree, unit] = where(chances[unit] > 0.0, place, HUGE)


def _draw_with_replacement(
    tree: Value, draw: Value, seed: Value, first: Value, running: Value, counts: Value
) -> None:
    fraction = uniform(row_key(seed, first + tree), draw)
    units = counts.shape[1]
    unit = integer(fraction * real(units))
    if running.shape[1] > 0:
        line = minimum(tree, running.shape[0] - 1)
        unit = count_below(running, line, fraction * running[line, units - 1], True)
    add_at(counts, (tree, unit), 1)


def _draw_without_replacement(
    tree: Value,
    unit: Value,
    seed: Value,
    first: Value,
    draws: Value,
    bits: Value,
    counts: Value,
) -> None:
    place = shuffled(row_key(seed, first + tree), unit, counts.shape[1] + 0, bits)
    counts[tree, unit] = integer(place < draws)


def _rank_positive(kernels: Kernels, weights: DeviceArray) -> tuple[Array, int]:
    """Number the units of positive weight, so that the others affect no draw."""
    xp = kernels.xp
    running = kernels.running_totals(xp.astype(weights > 0.0, xp.int64))
    return xp.maximum(running - 1, 0), int(running[-1])


@dataclass(frozen=True)
class Bags:
    """Each tree's sample: `draws` units, which are rows, or else groups of rows.

    With replacement, draws are in proportion to the units' weights. Without, a weight
    is a unit's chance if `withholds`, and else all positive ones count the same.
    """

    seed: int
    units: int
    draws: int
    replace: bool = True
    weights: Array | None = None  # (units,) float64
    groups: Array | None = None  # (rows,) int32: each row's unit
    withholds: bool = False  # Heavy units are kept from some of the trees.

    def on(self, kernels: Kernels | None) -> "Bags":
        """Give the same bags with their arrays on a device, or on the host."""
        move = to_host if kernels is None else kernels.asarray
        weights, groups = (
            None if array is None else move(array)
            for array in (self.weights, self.groups)
        )
        return dataclasses.replace(self, weights=weights, groups=groups)

    @property
    def n_rows(self) -> int:
        return self.units if self.groups is None else int(self.groups.shape[0])

    def matches(self, other: "Bags | None") -> bool:
        """Tell whether two bags on the host draw the same samples."""
        return other is not None and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )

    def heavy_units(self, weights: Array) -> Array:
        """Mark them, given the bags' weights: in a bootstrap, on any scale."""
        if not self.replace:
            return weights > _HEAVY_CHANCE
        return weights * float(self.draws) > _HEAVY_DRAWS * namespace_of(weights).sum(
            weights
        )

    def _for_each_tree(
        self, kernels: Kernels, routine: Routine, weights: DeviceArray, trees: range
    ) -> Array:
        lines = kernels.empty((len(trees), self.units))
        units = (
            weights,
            self.heavy_units(weights),
            _rank_positive(kernels, weights)[0],
        )
        kernels.each(routine, lines.shape, self.seed, trees.start, *units, lines)
        return lines

    def _running_weights(self, kernels: Kernels, trees: range) -> Array:
        """Give a line for each tree, one line for them all, or none without weights."""
        if self.weights is None:
            return kernels.empty((0, 0))
        xp, whole = kernels.xp, whole_weights(kernels, self.weights)
        if not self.withholds:
            return kernels.running_totals(whole)[None, :]
        kept = self._for_each_tree(kernels, _withhold, whole, trees)
        # Among a few units that are all heavy, a tree might be left with none.
        kept = xp.where(xp.any(kept > 0.0, axis=1, keepdims=True), kept, whole)
        return kernels.asarray(xp.cumulative_sum(kept, axis=1))

    def counts(self, kernels: Kernels, first_tree: int, trees: int) -> Array:
        """Give how often each of some trees drew each row: (trees, rows) int32."""
        xp, shape = kernels.xp, (trees, self.units)
        counts, source = kernels.zeros(shape, xp.int32), (self.seed, first_tree)
        numbers = range(first_tree, first_tree + trees)
        if self.replace:
            running = self._running_weights(kernels, numbers)
            draws = (trees, self.draws)
            kernels.each(_draw_with_replacement, draws, *source, running, counts)
        elif self.weights is None:
            size = (self.draws, random.bits_for(self.units))
            kernels.each(_draw_without_replacement, shape, *source, *size, counts)
        elif self.withholds:
            places = self._for_each_tree(
                kernels, _queue_by_chance, self.weights, numbers
            )
            last = xp.sort(places, axis=1, stable=False)[:, self.draws - 1 : self.draws]
            counts = xp.astype(places <= last, xp.int32)
        else:
            ranks, units = _rank_positive(kernels, self.weights)
            dense = Bags(self.seed, units, self.draws, replace=False)
            counts = xp.take(dense.counts(kernels, first_tree, trees), ranks, axis=1)
            counts = counts * xp.astype(self.weights > 0.0, xp.int32)
        if self.groups is not None:
            counts = xp.take(counts, self.groups, axis=1)
        return kernels.asarray(counts)


def _chances(weights: HostArray, draws: int) -> Array:
    """Give chances that follow the weights up to one, and add up to `draws`."""
    falling = np.sort(weights[weights > 0.0])[::-1]
    rest = np.cumsum(falling[::-1])[::-1]
    left = draws - np.arange(len(falling))
    sure = int(np.argmax(left * falling <= rest))
    return np.minimum(weights, rest[sure] / left[sure]) / (rest[sure] / left[sure])


def weighted_bags(even: Bags, weights: HostArray) -> tuple[Bags, Array]:
    """Draw by the units' weights, since a pure leaf ignores what its rows weigh.

    Also give how much of each unit's weight the draw stands for. All is on the host.
    """
    positive = weights[weights > 0.0]
    is_even = positive.min() == positive.max()
    if even.replace:
        withholds = not is_even and bool(even.heavy_units(weights).any())
        return dataclasses.replace(even, weights=weights, withholds=withholds), weights
    if is_even or len(positive) == even.draws:
        signs = np.sign(weights)
        return dataclasses.replace(even, weights=None if signs.all() else signs), signs
    chances = _chances(weights, even.draws)
    bags = dataclasses.replace(even, weights=chances, withholds=True)
    return bags, chances * (1.0 - bags.heavy_units(chances) / RUN)


@dataclass(frozen=True)
class FeatureBags:
    """Gives a tree's own features, sorted, from its number."""

    seed: int
    features: int
    draws: int
    replace: bool

    def __call__(self, tree: int) -> Array:
        key = derive(tree_key(self.seed, tree), random.FEATURE_STREAM)
        if self.replace:
            fractions = uniform(key, np.arange(self.draws))
            return np.sort((fractions * self.features).astype(np.int64))
        return np.sort(np.argsort(derive(key, np.arange(self.features)))[: self.draws])


def _shuffle_row(row: Value, key: Value, bits: Value, places: Value) -> None:
    places[row] = shuffled(key, row, places.shape[0] + 0, bits)


def hold_out(
    kernels: Kernels,
    seed: int,
    rows: int,
    count: int,
    weights: DeviceArray | None = None,
    labels: DeviceArray | None = None,
) -> Array:
    """Mark `count` of the rows of positive weight, for validation.

    With flat class `labels`, each class gives its share, but always keeps a row.
    """
    xp = kernels.xp
    if weights is not None:
        ranks, units = _rank_positive(kernels, weights)
        labels = None if labels is None else labels[weights > 0.0]
        is_held = hold_out(kernels, seed, units, count, labels=labels)
        return xp.take(is_held, ranks) & (weights > 0.0)
    order = kernels.empty(rows, xp.int64)
    key = derive(seed, HOLDOUT_STREAM)
    kernels.each(_shuffle_row, rows, key, random.bits_for(rows), order)
    if labels is None:
        return order < count
    classes = xp.astype(xp.take(labels, order), xp.int64)
    keys = xp.sort((classes << 32) + kernels.arange(0, rows), stable=False)
    classes, order = keys >> 32, xp.take(order, keys & (2**32 - 1))
    is_held = kernels.zeros(rows, xp.bool)
    kernels.each(_hold_evenly, order.shape[0], count / rows, order, classes, is_held)
    return is_held


def _hold_evenly(
    position: Value, share: Value, order: Value, classes: Value, is_held: Value
) -> None:
    """Take evenly spaced rows of a random order that is sorted by class."""
    before = integer(real(position) * share + 0.5)
    is_due = integer(real(position + 1) * share + 0.5) > before
    has_kin = (position > 0) & (
        classes[position - integer(position > 0)] == classes[position]
    )
    is_held[order[position]] = is_due & has_kin
