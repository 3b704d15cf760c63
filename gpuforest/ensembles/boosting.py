"""The one boosting loop, for Friedman's method and for Newton's.

Newton's trees are grown on residuals and curvatures. Friedman's are least-squares trees
of the residuals, whose leaves are then refitted. All rows stay in one array: those held
out for validation, or left out of a round's subsample, just have no weight in the tree.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.binning import Binned
from gpuforest.ensembles.line_search import huber_threshold, newton_steps, robust_steps
from gpuforest.ensembles.losses import Loss, Rows
from gpuforest.ensembles.sampling import row_key
from gpuforest.formulas.elementary import TINY, clip
from gpuforest.formulas.layout import CHILD
from gpuforest.formulas.primitives import Value, real, where
from gpuforest.formulas.random import bits_for, shuffled
from gpuforest.kernels.base import Kernels, Work
from gpuforest.kernels.measuring import PARTS
from gpuforest.tree.draft import Archive, Draft
from gpuforest.tree.finishing import enforce_monotonic, measure_impurity, prune
from gpuforest.tree.grower import Grower
from gpuforest.tree.plan import Plan
from gpuforest.tree.rescaling import count_passes
from gpuforest.tree.trees import Trees

# Where a class is rare the curvature nearly vanishes, and Newton's step would overshoot
# on a logarithmic scale by so much that later rounds diverge.
_LONGEST_STEP = 4.0


class Losses(NamedTuple):
    """Weighted mean losses after a round; NaN where there are no such rows."""

    training: float  # Of the round's subsample.
    validation: float
    out_of_bag: float  # Of the training rows outside the subsample.


def _draw_subsample(
    rank: Value,
    seed: Value,
    first_tree: Value,
    size: Value,
    bits: Value,
    active: Value,
    weights: Value,
    in_bag: Value,
) -> None:
    place = shuffled(row_key(seed, first_tree[0]), rank, active.shape[0] + 0, bits)
    in_bag[active[rank]] = where(place < size, weights[active[rank]], 0.0)


def _limit_step(node: Value, values: Value) -> None:
    values[node, 0] = clip(values[node, 0], -_LONGEST_STEP, _LONGEST_STEP)


def _weigh_row(
    row: Value,
    values: Value,
    weights: Value,
    in_bag: Value,
    validation: Value,
    products: Value,
) -> None:
    """Weigh a row's loss for each line of `Losses` that there is, in that order."""
    weight = 1.0 + 0.0 * real(row)
    if in_bag.shape[0] > 0:
        weight = in_bag[row]
    for line in range(products.shape[0]):
        if line == 1:
            weight = 0.0 * weight
            if validation.shape[0] > 0:
                weight = validation[row]
        if line == 2:
            weight = weights[row] - in_bag[row]
        # A row of no weight counts for nothing, even if its loss is infinite.
        products[line, row, 0] = where(weight > 0.0, weight * values[row], 0.0)
        if products.shape[2] > 1:
            products[line, row, 1] = weight


def _note_losses(
    line: Value, trees: Value, first_tree: Value, measures: Value, history: Value
) -> None:
    slot = first_tree[0] // trees % history.shape[0]
    for part in range(PARTS):
        history[slot, line, part] = measures[line, part]


class Booster:
    """Adds rounds of trees to the (rows, outputs) predictions `raw`, in place.

    `weights` is zero for validation rows, and `validation_weights` for all others.
    Losses are computed only if `tracks_losses`.
    """

    def __init__(
        self,
        kernels: Kernels,
        data: Binned,
        plan: Plan,
        loss: Loss,
        targets: Array,
        raw: Array,
        learning_rate: float,
        weights: Array | None = None,
        validation_weights: Array | None = None,
        subsample: float = 1.0,
        first_round: int = 0,
        tracks_losses: bool = False,
    ) -> None:
        xp, rows = kernels.xp, data.n_rows
        self.raw = raw
        self._kernels, self._data, self._plan, self._loss = kernels, data, plan, loss
        self._rate, self._tracks_losses = float(learning_rate), tracks_losses
        kernels.require(
            rows * (24 * loss.outputs + 16),
            f"Boosting {loss.outputs:,} trees a round on {rows:,} rows",
        )
        plan.prices_levels = True
        numbers = (loss.outputs, first_round * loss.outputs)
        rescalings = count_passes(kernels, weights)
        self._grower = kernels.retrying(
            lambda: Grower(kernels, data, plan, *numbers, None, rescalings)
        )
        self._archive = Archive(kernels, 1, plan.search.has_categories)
        self._round = first_round
        self._is_refitted = loss.line_search is not None or (
            loss.has_curvature and not plan.rules.newton
        )
        if weights is None and (subsample < 1.0 or self._is_refitted):
            weights = kernels.zeros(rows) + 1.0
        self._weights, self._validation_weights = weights, validation_weights
        self._active = None
        in_bag = kernels.empty(0) if weights is None else weights
        if subsample < 1.0:
            self._active = kernels.asarray(xp.nonzero(in_bag > 0.0)[0])
            self._bag_size = max(1, int(subsample * self._active.shape[0]))
            in_bag = kernels.zeros(rows)
        self._rows = Rows(targets, raw, in_bag, kernels.zeros(1) + loss.shape)
        self._prepare_round()

        self._history = kernels.zeros((kernels.rounds_per_read, 3, PARTS))
        self._weight_totals: Array = None
        # As much of a round as calls nothing but the kernels is replayed.
        self._replay: Work | None = None
        self._replays_slopes = loss.is_replayable and loss.line_search != "huber"
        self._replays_rounds = (
            self._replays_slopes
            and self._grower.is_replayable
            and not self._is_refitted
            and plan.rules.newton
        )

    def _prepare_round(self) -> None:
        """Draw the next round's subsample, and set Huber's threshold from it."""
        kernels, rows = self._kernels, self._rows
        if self._active is not None:
            count = self._active.shape[0]
            source = (self._plan.seed, self._grower.first_tree)
            arrays = (self._active, self._weights, rows.weights)
            size = (self._bag_size, bits_for(count))
            kernels.each(_draw_subsample, count, *source, *size, *arrays)
        if self._loss.line_search == "huber":
            rows.shape[...] = huber_threshold(kernels, rows, self._loss.quantile)

    def _fill_slopes(self) -> None:
        self._prepare_round()
        self._loss.fill_slopes(self._kernels, self._rows, self._grower.space.statistics)

    def _replayable(self, method: Callable[["Booster"], None]) -> Work:
        # A cycle would keep the arrays until a garbage collection.
        return self._kernels.replayable(functools.partial(method, weakref.proxy(self)))

    def _run_round(self) -> None:
        grower = self._grower
        if self._replays_rounds:
            self._archive.make_room(grower.space.nodes.shape[0], grower.trees)
            self._replay = self._replay or self._replayable(Booster._whole_round)
            self._replay()
        else:
            self._whole_round()
        self._round += 1

    def _whole_round(self) -> None:
        kernels, grower, rows = self._kernels, self._grower, self._rows
        statistics, is_newton = grower.space.statistics, self._plan.rules.newton
        if self._replays_rounds or not self._replays_slopes:
            self._fill_slopes()
        else:
            self._replay = self._replay or self._replayable(Booster._fill_slopes)
            self._replay()
        curvatures = None
        if self._loss.has_curvature and not (is_newton or self._loss.line_search):
            curvatures = kernels.xp.asarray(statistics[:, :, 0], copy=True)
            statistics[:, :, 0] = rows.weights
        draft = grower.grow(self._rate)
        paths, (_, bins, by_column, _) = draft.paths(kernels), self._data
        if self._is_refitted or not is_newton:
            leaves = kernels.find_leaves(bins, paths, by_column)
            if not is_newton:
                measure_impurity(grower, draft, leaves)
                if prune(grower, draft):
                    leaves = kernels.find_leaves(bins, paths, by_column)
            if self._is_refitted:
                self._refit(draft, leaves, curvatures)
        if self._loss.link != "identity":
            kernels.each(_limit_step, draft.values.shape[0], draft.values)
        if not self._replays_rounds:
            self._archive.make_room(grower.n_nodes, grower.trees)
        self._archive.add(draft)
        kernels.add_leaf_values(bins, paths, draft.values, rows.raw, by_column)
        if self._tracks_losses:
            self._measure()

    def _refit(self, draft: Draft, leaves: Array, curvatures: Array | None) -> None:
        kernels, rows = self._kernels, self._rows
        if curvatures is not None:
            steps = newton_steps(self._grower, draft, leaves, curvatures)
        else:
            residuals = rows.targets - rows.raw[:, 0]
            whole = self._grower.statistics_in(leaves)[0, :, 0]
            if self._grower.rescales:  # All leaves' weights together must fit int64.
                excess = max(draft.links.shape[0].bit_length() - 10, 0)
                whole = kernels.xp.ceil(whole * 0.5**excess)
            arrays = (leaves, residuals, whole, rows.shape)
            steps = self._rate * robust_steps(kernels, self._loss, draft, *arrays)
        is_leaf = draft.links[:, CHILD] == 0
        draft.values[:, 0] = kernels.xp.where(is_leaf, steps, draft.values[:, 0])
        if self._plan.search.constrained:
            enforce_monotonic(self._grower, draft)

    def _measure(self, with_weights: bool = False) -> None:
        """Note the losses' weighted sums in the history, and weights that vary."""
        kernels, rows, none = self._kernels, self._rows, self._kernels.empty(0)
        is_drawn = self._active is not None
        lines = 3 if is_drawn else 1 + (self._validation_weights is not None)
        shape = (lines, self._data.n_rows, 1 + (is_drawn or with_weights))
        products, values = kernels.empty(shape), self._loss.values(kernels, rows)
        weights = (
            none if own is None else own
            for own in (self._weights, rows.weights, self._validation_weights)
        )
        kernels.each(_weigh_row, shape[1], values, *weights, products)
        source = (self._grower.trees, self._grower.first_tree)
        measures = kernels.measure(products, is_signed=True)
        kernels.each(_note_losses, lines, *source, measures, self._history)

    def _read(self, rounds: int) -> list[Losses]:
        """Give the losses after each of the last few rounds."""
        numbers = np.arange(self._round - rounds, self._round) + 1
        history = to_host(self._history)[numbers % self._history.shape[0]]
        totals, weights = history[:, :, 0], history[:, :, 1]
        if self._weight_totals is None:
            self._weight_totals = weights[-1]
        if self._active is None:
            weights = self._weight_totals
        means = np.where(weights > 0.0, totals / np.maximum(weights, TINY), np.nan)
        return [Losses(*row) for row in means.tolist()]

    def losses(self) -> Losses:
        """Give the losses now. Before any round, the subsample is the first round's."""
        self._measure(with_weights=True)
        return self._read(1)[0]

    def rounds(self, count: int, run_ahead: bool = True) -> Iterator[Losses]:
        """Boost, and yield once for each round; stop by leaving the loop.

        With `run_ahead`, a device may be some rounds further on, and `raw` with it.
        """
        bunch = self._kernels.rounds_per_read if run_ahead else 1
        if self._tracks_losses and self._weight_totals is None:
            self.losses()
        for start in range(0, count, bunch):
            size = min(bunch, count - start)
            for _ in range(size):
                self._run_round()
            if self._tracks_losses:
                yield from self._read(size)
            else:
                yield from [Losses(np.nan, np.nan, np.nan)] * size

    def trees(self, rounds: int) -> Trees:
        """Give the trees of the first `rounds` rounds that this booster ran."""
        return self._archive.trees().section(0, rounds * self._loss.outputs)
