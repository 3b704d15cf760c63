"""Which rows and features a tree gets. Nothing is stored: samples are drawn again."""

from dataclasses import dataclass

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.formulas import random
from gpuforest.formulas.elementary import count_below, log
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


def _time_arrival(
    tree: Value, unit: Value, seed: Value, first: Value, weights: Value, times: Value
) -> None:
    """The first of these exponential waits are a weighted draw without replacement."""
    wait = -log(uniform(row_key(seed, first + tree), unit))
    times[tree, unit] = wait / weights[unit]


@dataclass(frozen=True)
class Bags:
    """Each tree's sample: `draws` units, which are rows, or else groups of rows."""

    seed: int
    units: int
    draws: int
    replace: bool = True
    weights: Array | None = None  # (units,): draws are in proportion to them
    groups: Array | None = None  # (rows,) int32: each row's unit

    def on(self, kernels: Kernels | None) -> "Bags":
        """Give the same bags with their arrays on a device, or on the host."""
        move = to_host if kernels is None else kernels.asarray
        weights, groups = (
            None if array is None else move(array)
            for array in (self.weights, self.groups)
        )
        return Bags(self.seed, self.units, self.draws, self.replace, weights, groups)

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
            times = kernels.empty(shape)
            kernels.each(_time_arrival, shape, *source, self.weights, times)
            last = xp.sort(times, axis=1)[:, min(self.draws, self.units) - 1, None]
            counts = xp.astype((times <= last) & (self.weights > 0.0), xp.int32)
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
    """Mark a share `count / rows` of the rows of positive weight, for validation.

    With flat class `labels`, each class gives its share, but always keeps a row.
    """
    xp = kernels.xp
    order = kernels.empty(rows, xp.int64)
    key = derive(seed, random.HOLDOUT_STREAM)
    kernels.each(_shuffle_row, rows, key, random.bits_for(rows), order)
    if weights is None and labels is None:
        return order < count
    if weights is not None:
        order = order[xp.take(weights, order) > 0.0]
    classes = kernels.zeros(order.shape[0], xp.int64)
    if labels is not None:
        classes = xp.astype(xp.take(labels, order), xp.int64)
        keys = xp.sort(
            (classes << 32) + kernels.arange(0, order.shape[0]), stable=False
        )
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
