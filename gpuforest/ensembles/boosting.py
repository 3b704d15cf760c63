"""The one boosting loop, for Friedman's method and for Newton's.

Newton's trees are grown on residuals and curvatures. Friedman's are least-squares trees
of the residuals, whose leaves are then refitted. All rows stay in one array: those held
out for validation, or left out of a round's subsample, just have no weight in the tree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.binning import Binned
from gpuforest.ensembles.line_search import huber_threshold, newton_steps, robust_steps
from gpuforest.ensembles.losses import Loss, Rows
from gpuforest.ensembles.sampling import row_key
from gpuforest.formulas.elementary import TINY, clip
from gpuforest.formulas.layout import CHILD
from gpuforest.formulas.primitives import Value, where
from gpuforest.formulas.random import bits_for, shuffled
from gpuforest.kernels.base import Kernels
from gpuforest.tree.draft import Draft, assemble
from gpuforest.tree.finishing import enforce_monotonic, measure_impurity, prune
from gpuforest.tree.grower import Grower
from gpuforest.tree.plan import Plan
from gpuforest.tree.trees import Trees, join

_DRAFT_NODES = 1 << 20  # Drafts are assembled, and freed, whenever they hold this many.
# Where a class is rare the curvature nearly vanishes, and Newton's step would overshoot
# on a logarithmic scale by so much that later rounds diverge.
_LONGEST_STEP = 4.0
_NO_TREES = Trees(
    np.zeros(1, np.int64),
    np.empty((0, 2), np.int32),
    np.empty((0, 32), np.uint8),
    np.empty(0, np.int32),
    np.empty(0),
    np.empty(0),
    np.empty((0, 1)),
)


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
        self._grower = Grower(
            kernels, data, plan, loss.outputs, first_round * loss.outputs
        )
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

        self._drafts: list[Draft] = []
        self._finished: list[Trees] = []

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

    def _run_round(self) -> Array | None:
        kernels, grower, rows = self._kernels, self._grower, self._rows
        statistics, is_newton = grower.space.statistics, self._plan.rules.newton
        self._prepare_round()
        self._loss.fill_slopes(kernels, rows, statistics)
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
        kernels.add_leaf_values(bins, paths, draft.values, rows.raw, by_column)
        self._drafts.append(draft)
        return self._measure() if self._tracks_losses else None

    def _refit(self, draft: Draft, leaves: Array, curvatures: Array | None) -> None:
        kernels, rows = self._kernels, self._rows
        if curvatures is not None:
            steps = newton_steps(kernels, draft, leaves, curvatures)
        else:
            residuals = rows.targets - rows.raw[:, 0]
            whole = self._grower.space.statistics[0, :, 0]
            arrays = (leaves, residuals, whole, rows.shape)
            steps = self._rate * robust_steps(kernels, self._loss, draft, *arrays)
        is_leaf = draft.links[:, CHILD] == 0
        draft.values[:, 0] = kernels.xp.where(is_leaf, steps, draft.values[:, 0])
        if self._plan.search.constrained:
            enforce_monotonic(self._grower, draft)

    def _measure(self) -> Array:
        """Give the three losses' weighted sums, each followed by its weight."""
        kernels, xp, in_bag = self._kernels, self._kernels.xp, self._rows.weights
        values = self._loss.values(kernels, self._rows)
        parts = kernels.zeros((3, 2))
        left_out = None if self._active is None else self._weights - in_bag
        for index, weights in enumerate((in_bag, self._validation_weights, left_out)):
            if weights is not None:
                parts[index, :] = kernels.weighted_sum(values, weights)
        return xp.reshape(parts, (1, 3, 2))

    def _read(self, measures: list[Array]) -> list[Losses]:
        parts = to_host(self._kernels.xp.concat(measures))
        means = parts[:, :, 0] / np.maximum(parts[:, :, 1], TINY)
        return [
            Losses(*row) for row in np.where(parts[:, :, 1] > 0, means, np.nan).tolist()
        ]

    def losses(self) -> Losses:
        """Give the losses now. Before any round, the subsample is the first round's."""
        return self._read([self._measure()])[0]

    def rounds(self, count: int, run_ahead: bool = True) -> Iterator[Losses]:
        """Boost, and yield once for each round; stop by leaving the loop.

        With `run_ahead`, a device may be some rounds further on, and `raw` with it.
        """
        bunch = self._kernels.rounds_per_read if run_ahead else 1
        for start in range(0, count, bunch):
            results = [self._run_round() for _ in range(min(bunch, count - start))]
            if len(self._drafts) * self._grower.n_nodes > _DRAFT_NODES:
                self._finish_drafts()
            if self._tracks_losses:
                yield from self._read(results)
            else:
                yield from [Losses(np.nan, np.nan, np.nan)] * len(results)

    def _finish_drafts(self) -> None:
        if self._drafts:
            self._finished.append(assemble(self._kernels, self._drafts).moved(to_host))
            self._drafts = []

    def trees(self, rounds: int) -> Trees:
        """Give the trees of the first `rounds` rounds that this booster ran."""
        self._finish_drafts()
        if not self._finished:
            return _NO_TREES
        self._finished = [join(self._finished)]
        return self._finished[0].section(0, rounds * self._loss.outputs)
