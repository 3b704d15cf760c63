"""Which rows and features a tree gets. Nothing is stored: samples are drawn again."""

from dataclasses import dataclass

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.formulas import random
from gpuforest.formulas.elementary import count_below
from gpuforest.formulas.primitives import Value, add_at, integer, real
from gpuforest.formulas.random import ROW_STREAM, derive, shuffled, tree_key, uniform
from gpuforest.kernels.base import Kernels
from gpuforest.tree.sums import whole_weights


def row_key(seed: Value, tree: Value) -> Value:
    return derive(tree_key(seed, tree), ROW_STREAM)


def _draw_with_replacement(
    tree: Value, draw: Value, seed: Value, first: Value, running: Value, counts: Value
) -> None:
    fraction = uniform(row_key(seed, first + tree), draw)
    units = counts.shape[1]
    unit = integer(fraction * real(units))
    if running.shape[1] > 0:
        unit = count_below(running, 0 * tree, fraction * running[0, units - 1], True)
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


def _rank_positive(kernels: Kernels, weights: Array) -> tuple[Array, int]:
    """Number the units of positive weight, so that the others affect no draw."""
    xp = kernels.xp
    running = xp.cumulative_sum(xp.astype(weights > 0.0, xp.int64))
    return xp.maximum(running - 1, 0), int(running[-1])


@dataclass(frozen=True)
class Bags:
    """Each tree's sample: `draws` units, which are rows, or else groups of rows.

    With replacement, draws are in proportion to the units' weights. Without, all units
    of positive weight have the same chance.
    """

    seed: int
    units: int
    draws: int
    replace: bool = True
    weights: Array | None = None  # (units,) float64
    groups: Array | None = None  # (rows,) int32: each row's unit

    def on(self, kernels: Kernels | None) -> "Bags":
        """Give the same bags with their arrays on a device, or on the host."""
        move = to_host if kernels is None else kernels.asarray
        weights, groups = (
            None if array is None else move(array)
            for array in (self.weights, self.groups)
        )
        return Bags(self.seed, self.units, self.draws, self.replace, weights, groups)

    @property
    def n_rows(self) -> int:
        return self.units if self.groups is None else int(self.groups.shape[0])

    def matches(self, other: "Bags | None") -> bool:
        """Tell whether two bags on the host draw the same samples."""
        return other is not None and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )

    def counts(self, kernels: Kernels, first_tree: int, trees: int) -> Array:
        """Give how often each of some trees drew each row: (trees, rows) int32."""
        xp, shape = kernels.xp, (trees, self.units)
        counts, source = kernels.zeros(shape, xp.int32), (self.seed, first_tree)
        if self.replace:
            running = kernels.empty((0, 0))
            if self.weights is not None:
                running = xp.cumulative_sum(whole_weights(kernels, self.weights))[
                    None, :
                ]
            draws = (trees, self.draws)
            kernels.each(_draw_with_replacement, draws, *source, running, counts)
        elif self.weights is None:
            size = (self.draws, random.bits_for(self.units))
            kernels.each(_draw_without_replacement, shape, *source, *size, counts)
        else:
            ranks, units = _rank_positive(kernels, self.weights)
            dense = Bags(self.seed, units, self.draws, replace=False)
            counts = xp.take(dense.counts(kernels, first_tree, trees), ranks, axis=1)
            counts = counts * xp.astype(self.weights > 0.0, xp.int32)
        if self.groups is not None:
            counts = xp.take(counts, self.groups, axis=1)
        return kernels.asarray(counts)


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
    weights: Array | None = None,
    labels: Array | None = None,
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
    key = derive(seed, random.HOLDOUT_STREAM)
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
