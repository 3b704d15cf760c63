"""The one grower: it advances the frontier of a batch of trees, step by step.

Nodes of all trees share one table, and each owns a segment of its tree's row list. A
step splits some nodes and appends their children in pairs. With two trees, of which the
second's root finds no split:

    step     nodes      parents   then
    roots    0 1                  find splits of 0 and 1
    first    2 3        0         partition the rows of 0; find splits of 2 and 3
    second   4 5 6 7    2 3       and so on

With a small depth limit, every node of a step becomes a parent, and one with no split
gets children with no rows. Shapes are then fixed, and the host reads nothing. With a
leaf limit, a step splits several of the best leaves, and the finished tree keeps just
the splits that strict best-first order would have made.
"""

import math
from collections.abc import Callable

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.binning import Binned
from gpuforest.formulas import layout
from gpuforest.formulas.layout import GAIN
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Step, Workspace
from gpuforest.tree import nodes
from gpuforest.tree.draft import Draft
from gpuforest.tree.plan import Plan

_TABLE = ("nodes", "scores", "sums", "left_sums", "sets")


class Grower:
    """Grows `trees` trees at a time from `space.statistics`, which the caller fills."""

    def __init__(
        self,
        kernels: Kernels,
        data: Binned,
        plan: Plan,
        trees: int,
        first_tree: int,
        labels: Array | None = None,
    ) -> None:
        xp = kernels.xp
        self.kernels, self.plan, self.trees = kernels, plan, trees
        self.steps: list[Step] = []
        # On the device, so that a replayed round moves on to new random keys.
        self.first_tree = kernels.asarray(np.array([first_tree], np.int64))
        self._limits = kernels.asarray(plan.limits)
        rows, rules = data.n_rows, plan.rules

        slots = trees * plan.histograms_per_tree(rows)
        histograms = kernels.histogram_slots(
            slots if plan.stores_histograms else 0,
            data.binning.n_columns,
            int(data.binning.bin_counts.max()),
        )
        self.has_fixed_shapes = plan.is_shallow(rows) and (
            histograms.shape[0] == slots or not plan.stores_histograms
        )
        capacity = trees * min(max(rows // 2, 8), 4 * (rules.max_leaf_nodes or rows))
        if self.has_fixed_shapes:
            capacity = trees * (4 * plan.histograms_per_tree(rows) - 1)
        group_words = plan.columns.shape[1] - layout.COLUMN_GROUPS
        channels = layout.VALUES + plan.channels
        set_rows = capacity if plan.search.has_categories else 0
        self.space = Workspace(
            search=plan.search,
            bins=data.bins,
            by_column=data.by_column,
            columns=kernels.asarray(plan.columns),
            centres=data.centres,
            orders=kernels.asarray(plan.orders(first_tree, trees)),
            labels=kernels.empty((0, 0), xp.int32) if labels is None else labels,
            statistics=kernels.empty((trees, rows, plan.statistics)),
            rows=kernels.empty((2, trees, rows), xp.int32),
            units=kernels.empty((trees, layout.UNIT_FIELDS)),
            nodes=kernels.empty((capacity, layout.GROUPS + group_words), xp.int32),
            scores=kernels.empty((capacity, 3)),
            sums=kernels.empty((capacity, channels)),
            left_sums=kernels.empty((capacity, channels)),
            sets=kernels.zeros((set_rows, layout.SET_BYTES), xp.uint8),
            histograms=histograms,
        )

    @property
    def n_nodes(self) -> int:
        return self.steps[-1].first + self.steps[-1].count

    def grow(
        self, shrinkage: float = 1.0, refresh: Callable[[Step], None] | None = None
    ) -> Draft:
        """Grow a batch. `refresh` may rewrite each step's value statistics and sums."""
        step: Step | None = self._plant()
        depth_limit = self.plan.rules.max_depth or math.inf
        is_best_first = self.plan.rules.max_leaf_nodes is not None
        self.steps = []
        while step is not None:
            self.steps.append(step)
            if refresh is not None:
                refresh(step)
            if not is_best_first and len(self.steps) > depth_limit:
                break
            self._find_splits(step)
            parents = self._best_leaves() if is_best_first else self._whole_level(step)
            step = self._split(parents) if parents.shape[0] else None
            if step and (is_best_first or len(self.steps) < depth_limit):
                self.kernels.partition(self.space, parents)
        self.first_tree += self.trees
        return self._describe(shrinkage)

    def _plant(self) -> Step:
        kernels, space = self.kernels, self.space
        kernels.each(
            nodes.start_tree,
            self.trees,
            self.first_tree,
            space.search.criterion,
            kernels.magnitudes(space.statistics),
            self._limits,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            space.left_sums,
        )
        kernels.plant(space)
        arrays = (self._limits, space.units, space.nodes, space.sums)
        kernels.each(nodes.open_root, self.trees, *arrays)
        return self._step(0, self.trees, 0, self.trees)

    def _step(self, first: int, count: int, first_slot: int, slots: int) -> Step:
        # Slots are handed out in order, so once they run out no later step has any.
        fits = first_slot + slots <= self.space.histograms.shape[0]
        return Step(first, count, first_slot if fits else -1, not self.has_fixed_shapes)

    def _find_splits(self, step: Step) -> None:
        space = self.space
        self.kernels.find_splits(space, step)
        arrays = (space.centres, space.units, space.nodes, space.scores, space.sums)
        self.kernels.each(nodes.settle_split, step.count, step.first, *arrays)

    def _whole_level(self, step: Step) -> Array:
        stop = step.first + step.count
        if self.has_fixed_shapes:
            return self.kernels.arange(step.first, stop)
        has_split = self.space.scores[step.first : stop, GAIN] >= 0.0
        return self.kernels.xp.nonzero(has_split)[0] + step.first

    def _best_leaves(self) -> Array:
        """Give the first few leaves that best-first order would split next."""
        kernels, xp = self.kernels, self.kernels.xp
        splits = self.plan.most_splits(self.space.bins.shape[0])
        ranking = kernels.empty((self.trees, splits), xp.int64)
        kernels.rank_splits(self.space, ranking)
        is_chosen = kernels.empty(ranking.shape, xp.bool)
        width = max(4, math.ceil(splits * kernels.leaves_per_step))
        arrays = (ranking, self.space.nodes, is_chosen)
        kernels.each(nodes.choose_leaves, self.trees, width, *arrays)
        parents = ranking[is_chosen]
        if parents.shape[0] == 0:
            is_ranked = ranking >= 0
            places = kernels.asarray(xp.nonzero(is_ranked)[1])
            arrays = (places, ranking[is_ranked], self.space.nodes)
            kernels.each(nodes.place_children, places.shape[0], *arrays)
        return parents

    def _split(self, parents: Array) -> Step:
        space, first, count = self.space, self.n_nodes, parents.shape[0]
        first_slot = (first + self.trees) // 2  # One for each root and each split.
        self._reserve(first + 2 * count)
        self.kernels.each(
            nodes.add_children,
            count,
            parents,
            first,
            first_slot,
            self.plan.rules.max_leaf_nodes is None,
            self._limits,
            space.columns,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            space.left_sums,
        )
        return self._step(first, 2 * count, first_slot, count)

    def _reserve(self, size: int) -> None:
        if size <= self.space.nodes.shape[0]:
            return
        used = self.n_nodes
        for name in _TABLE:
            old = getattr(self.space, name)
            if old.shape[0]:
                allocate = self.kernels.zeros if name == "sets" else self.kernels.empty
                new = allocate((size + size // 2, old.shape[1]), old.dtype)
                new[:used, :] = old[:used, :]
                setattr(self.space, name, new)

    def _describe(self, shrinkage: float) -> Draft:
        kernels, space, size = self.kernels, self.space, self.n_nodes
        sets = space.sets[: min(size, space.sets.shape[0]), :]
        draft = Draft(
            roots=kernels.arange(0, self.trees),
            links=kernels.empty((size, 4), kernels.xp.int32),
            sets=kernels.xp.asarray(sets, copy=True),
            measures=kernels.empty((size, 3)),
            values=kernels.empty((size, self.plan.channels)),
        )
        kernels.each(
            nodes.describe_node,
            size,
            space.search.criterion,
            space.labels.shape[1],
            shrinkage,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            draft.links,
            draft.measures,
            draft.values,
        )
        return draft
