"""One round of boosting, by Friedman's method or by Newton's.

Newton's trees are grown on gradients and hessians. Friedman's are least-squares trees
of the gradients, whose leaves are then refitted. Rows outside a round's subsample just
have no weight in it. Validation rows only pass through the finished trees.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, DeviceArray, to_host
from gpuforest.boosting.data import Part
from gpuforest.boosting.objectives import Objective, with_leaf_values
from gpuforest.ensembles.sampling import row_key
from gpuforest.formulas.elementary import TINY, clip
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.formulas.random import (
    FEATURE_STREAM,
    bits_for,
    derive,
    shuffled,
    tree_key,
)
from gpuforest.kernels.base import Kernels, Work
from gpuforest.kernels.measuring import PARTS
from gpuforest.tree import finishing
from gpuforest.tree.draft import NODE_WEIGHT, Archive, Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.leaves import add_values
from gpuforest.tree.plan import Plan
from gpuforest.tree.rescaling import count_passes
from gpuforest.tree.sums import exact_sum
from gpuforest.tree.trees import Trees


class Losses(NamedTuple):
    """Weighted mean losses after a round; NaN where there are no such rows."""

    parts: Sequence[float] = ()  # Of the round's subsample, then each validation set.
    out_of_bag: float = math.nan  # Of the training rows outside the subsample.


def _draw_subsample(
    rank: Value,
    seed: Value,
    first_tree: Value,
    size: Value,
    bits: Value,
    active: Value,
    weights: Value,
    bags: Value,
) -> None:
    place = shuffled(row_key(seed, first_tree[0]), rank, active.shape[0] + 0, bits)
    row = active[rank]
    bags[0, row] = where(place < size, weights[row], 0.0)
    bags[1, row] = where(place < size, 0.0, weights[row])


def _draw_features(
    tree: Value,
    entry: Value,
    seed: Value,
    first_tree: Value,
    draws: Value,
    features: Value,
    bits: Value,
    sources: Value,
    whole: Value,
    orders: Value,
) -> None:
    """Strike from a tree's orders of columns those of the features that it lacks."""
    key = derive(tree_key(seed, first_tree[0] + tree), FEATURE_STREAM)
    column = integer(whole[tree, entry])
    place = shuffled(key, sources[column], features, bits)
    orders[tree * whole.shape[1] + entry] = where(place < draws, column, -1)


def _limit_step(node: Value, longest: Value, values: Value) -> None:
    for channel in range(values.shape[1]):
        values[node, channel] = clip(values[node, channel], -longest, longest)


def _weigh_row(row: Value, losses: Value, weights: Value, products: Value) -> None:
    for line in range(products.shape[0]):
        weight = 1.0 + 0.0 * real(row)
        if weights.shape[1] > 0:
            weight = weights[line, row]
        # A row of no weight counts for nothing, even if its loss is infinite.
        products[line, row, 0] = where(weight > 0.0, weight * losses[row], 0.0)
        if products.shape[2] > 1:
            products[line, row, 1] = weight


def _note_losses(
    line: Value,
    number: Value,
    trees: Value,
    first_tree: Value,
    measures: Value,
    history: Value,
) -> None:
    slot = first_tree[0] // trees % history.shape[0]
    for part in range(PARTS):
        history[slot, number - line, part] = measures[line, part]


def _newton_steps(
    grower: Grower, draft: Draft, leaves: DeviceArray, hessians: DeviceArray
) -> Array:
    """Give each leaf's residual over its hessian, from its mean residual."""
    xp, classes = grower.kernels.xp, leaves.shape[0]
    residuals = draft.values[:, 0] * draft.measures[:, NODE_WEIGHT]
    sums = finishing.node_sums(grower, draft, hessians, leaves)
    steps = residuals / xp.where(sums > 0.0, sums, math.inf)
    # Friedman's factor allows for the softmax's one redundant degree of freedom.
    return steps * ((classes - 1) / classes) if classes > 1 else steps


class Booster:
    """Grows trees on the first of `parts`, and adds them to the `raw` of every part."""

    def __init__(
        self,
        kernels: Kernels,
        plan: Plan,
        objective: Objective,
        parts: Sequence[Part],
        learning_rate: float,
        subsample: float = 1.0,
        first_round: int = 0,
    ) -> None:
        self.parts, self.objective = parts, objective
        self._kernels, self._rate, self._round = kernels, learning_rate, first_round
        data, rows, _ = parts[0]
        numbers = (objective.trees, first_round * objective.trees)
        rescalings = count_passes(kernels, rows.weights)
        self._grower = kernels.retrying(
            lambda: Grower(kernels, data, plan, *numbers, None, rescalings)
        )
        width = objective.outputs // objective.trees
        self._archive = Archive(kernels, width, plan.search.has_categories)

        # Each part's weights, in lines. A subsample has a second for the rows left out.
        self._weights = [part.rows.weights_or_empty(kernels)[None, :] for part in parts]
        self._in_bag = rows
        self._draw: Work | None = None
        source = (plan.seed, self._grower.first_tree)
        if subsample < 1.0:
            weights = rows.weights_or_ones(kernels)
            bags = self._weights[0] = kernels.zeros((2, rows.n_rows))
            active = kernels.asarray(kernels.xp.nonzero(weights > 0.0)[0])
            count = active.shape[0]
            draws = (*source, max(1, int(subsample * count)), bits_for(count))
            self._draw = functools.partial(
                kernels.each, _draw_subsample, count, *draws, active, weights, bags
            )
            self._in_bag = replace(rows, weights=bags[0, :])

        self._draw_features: Work | None = None
        if (share := plan.rules.tree_feature_share) < 1.0:
            orders, count = self._grower.space.orders, plan.binning.n_features
            whole = kernels.xp.reshape(orders, (objective.trees, -1), copy=True)
            choice = (round(share * count), count, bits_for(count))
            arrays = (kernels.asarray(plan.binning.sources), whole, orders)
            self._draw_features = functools.partial(
                kernels.each, _draw_features, whole.shape, *source, *choice, *arrays
            )

        # The out-of-bag loss, and then each part's. `track_losses` fills them in.
        self._history = kernels.zeros((kernels.rounds_per_read, 1 + len(parts), PARTS))
        self._weight_totals: list[float] = []
        # As much of a round as calls nothing but the kernels is replayed.
        self._replay: Work | None = None
        self._replays_rounds = (
            objective.is_replayable
            and (objective.refit_is_replayable or not objective.refits)
            and self._grower.is_replayable
            and plan.rules.newton
        )

    def _begin_round(self) -> None:
        for draw in (self._draw, self._draw_features):
            if draw is not None:
                draw()
        self.objective.begin_round(self._grower, self._in_bag, self.parts[0].raw)

    def _differentiate(self) -> None:
        self._begin_round()
        arrays = (self.parts[0].raw, self._grower.space.statistics)
        self.objective.derivatives(self._kernels, self._in_bag, *arrays)

    def _replayed(self, method: Callable[["Booster"], None]) -> None:
        if self._replay is None:
            # A cycle would keep the arrays until a garbage collection.
            work = functools.partial(method, weakref.proxy(self))
            self._replay = self._kernels.replayable(work)
        self._replay()

    def _whole_round(self) -> None:
        kernels, grower, objective = self._kernels, self._grower, self.objective
        if self._replays_rounds or not objective.is_replayable:
            self._differentiate()
        else:
            self._replayed(Booster._differentiate)
        draft = self._grow()
        if (longest := objective.longest_step) < math.inf:
            kernels.each(_limit_step, draft.values.shape[0], longest, draft.values)
        if not self._replays_rounds:
            self._archive.make_room(grower.n_nodes, grower.trees)
        self._archive.add(draft)
        add_values(kernels, grower.data, draft, self.parts[0].raw)
        for part in self.parts[1:]:
            add_values(kernels, part.data, draft, part.raw)
        if self._weight_totals:
            self._measure()

    def _grow(self) -> Draft:
        kernels, grower, objective = self._kernels, self._grower, self.objective
        statistics, is_newton = grower.space.statistics, grower.plan.rules.newton
        hessians = None
        if objective.has_hessian and not (is_newton or objective.refits):
            hessians = kernels.xp.asarray(statistics[:, :, 0], copy=True)
            statistics[:, :, 0] = self._in_bag.weights_or_ones(kernels)
        draft = grower.grow(self._rate)
        if is_newton and not objective.refits:
            return draft
        leaves = grower.find_leaves(draft)
        if not is_newton:
            finishing.measure_impurity(grower, draft, leaves)
            if finishing.prune(grower, draft):
                leaves = grower.find_leaves(draft)
        if hessians is not None:
            steps = _newton_steps(grower, draft, leaves, hessians)
            return with_leaf_values(draft, steps)
        rows = (self._in_bag, self.parts[0].raw)
        draft = objective.refit(grower, draft, leaves, *rows, self._rate)
        if any(grower.plan.rules.monotonic or ()):
            finishing.enforce_monotonic(grower, draft)
        return draft

    def _measure(self) -> None:
        """Note the losses' weighted sums in the history, and weights that vary."""
        kernels, source = self._kernels, (self._grower.trees, self._grower.first_tree)
        for number, (_, rows, raw) in enumerate(self.parts, 1):
            weights = self._weights[number - 1]
            lines, losses = weights.shape[0], self.objective.losses(kernels, rows, raw)
            products = kernels.empty((lines, rows.n_rows, lines))
            kernels.each(_weigh_row, rows.n_rows, losses, weights, products)
            measures = kernels.measure(products, is_signed=True)
            kernels.each(_note_losses, lines, number, *source, measures, self._history)

    def _read(self, rounds: int) -> list[Losses]:
        """Give the losses after each of the last few rounds."""
        if not self._weight_totals:
            return [Losses()] * rounds
        numbers = np.arange(self._round - rounds, self._round) + 1
        history = to_host(self._history)[numbers % self._history.shape[0]]
        totals, weights = history[:, :, 0], history[:, :, 1]
        fixed = 1 if self._draw is None else 2
        weights[:, fixed:] = self._weight_totals[fixed - 1 :]
        means = np.where(weights > 0.0, totals / np.maximum(weights, TINY), np.nan)
        return [Losses(parts, out_of_bag) for out_of_bag, *parts in means.tolist()]

    def track_losses(self) -> Losses:
        """Give the losses before the first round, and from then on after each."""
        self._weight_totals = [
            rows.n_rows
            if rows.weights is None
            else float(exact_sum(self._kernels, rows.weights)[0])
            for _, rows, _ in self.parts
        ]
        self._begin_round()
        self._measure()
        return self._read(1)[0]

    def rounds(self, count: int, run_ahead: bool = True) -> Iterator[Losses]:
        """Boost, and yield once for each round; stop by leaving the loop.

        With `run_ahead`, a device may be some rounds further on, and each `raw` too.
        """
        grower, bunch = self._grower, self._kernels.rounds_per_read if run_ahead else 1
        for start in range(0, count, bunch):
            size = min(bunch, count - start)
            for _ in range(size):
                if self._replays_rounds:
                    self._archive.make_room(grower.space.nodes.shape[0], grower.trees)
                    self._replayed(Booster._whole_round)
                else:
                    self._whole_round()
            self._round += size
            yield from self._read(size)

    def trees(self, rounds: int) -> Trees:
        """Give the trees of the first `rounds` rounds that this booster ran."""
        return self._archive.trees().section(0, rounds * self.objective.trees)
