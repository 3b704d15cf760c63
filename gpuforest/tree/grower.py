"""The one grower: it advances the frontier of a batch of trees, step by step.

Nodes of all trees share one table, and each owns a segment of its tree's row list. A
step splits some nodes and appends their children in pairs. With two trees, of which the
second's root finds no split:

    step     nodes      parents   then
    roots    0 1                  find splits of 0 and 1
    first    2 3        0         partition the rows of 0; find splits of 2 and 3
    second   4 5 6 7    2 3       and so on

With a leaf limit, a step splits several of the best leaves, and the finished tree keeps
just the splits that strict best-first order would have made.

Where trees are small, steps have fixed shapes: a parent with no split, or a missing one
(-1), gets children with no rows. The kernels can then replay each step for the next
batch, and with a depth limit the host reads nothing.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.binning import Binned
from gpuforest.formulas import layout
from gpuforest.formulas.layout import GAIN
from gpuforest.kernels.base import Kernels, Work
from gpuforest.kernels.workspace import Step, Workspace
from gpuforest.tree import leaves, nodes
from gpuforest.tree.draft import Draft
from gpuforest.tree.plan import Plan
from gpuforest.tree.rescaling import Rescaler
from gpuforest.tree.zooming import Zoomer

_TABLE = ("nodes", "scores", "sums", "left_sums", "sets")
_MOST_FIXED_SPLITS = 255  # With more, padding would outweigh the real parents.


class _Stage(NamedTuple):
    step: Step
    work: Work  # Makes the step's nodes, and searches them.
    candidates: Array | None  # The next step's parents, once the work is done.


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
        rescalings: int = 0,
    ) -> None:
        """`rescalings` is what `rescaling.count_passes` gives for the rows' weights."""
        xp, rows = kernels.xp, data.n_rows
        self.kernels, self.plan, self.trees = kernels, plan, trees
        self.data = data
        self.steps: list[Step] = []
        # A criterion that sums cannot give has its own `Kernels.find_splits`.
        self.own_search: Callable[[Step], None] | None = None
        # On the device, so that a replayed step moves on to new random keys.
        self.first_tree = kernels.asarray(np.array([first_tree], np.int64))
        self.roots = kernels.arange(0, trees)
        self._limits = kernels.asarray(plan.limits)
        self._stages: dict[int, _Stage] = {}
        self._rescalings, self.rescales = rescalings, rescalings > 0
        self._rescaler: Rescaler | None = None
        self._zoomer = None
        if plan.zoom is not None:
            self._zoomer = Zoomer(kernels, plan.zoom, plan.rules.noise_price > 0)
        stores = plan.stores_histograms(kernels.least_stored_share) and not rescalings

        self._ranking = None
        splits, slots = rows // 4, plan.histograms_per_tree(rows)
        if plan.rules.max_leaf_nodes is not None:
            most = plan.most_splits(rows)
            self._ranking = kernels.empty((trees, most), xp.int64)
            self._width = math.ceil(most * kernels.leaves_per_step)
            self._has_fixed_shapes = most <= _MOST_FIXED_SPLITS
            splits = most + (16 * self._width if self._has_fixed_shapes else most)
            slots = min(splits, max(2 * most, rows // 64)) + 1
        dense = data.by_column.shape[0]
        histograms = kernels.histogram_slots(
            trees * slots if stores else 0,
            rows,
            dense,
            int(data.binning.bin_counts[:dense].max()),
            0 if data.sparse is None else data.sparse.centres.shape[0],
        )
        if self._ranking is None:
            self._has_fixed_shapes = plan.is_shallow(rows) and (
                histograms.shape[0] == trees * slots or not stores
            )
            splits = 2 * slots - 1 if self._has_fixed_shapes else splits
        capacity = trees * (2 * splits + 1)
        channels = layout.VALUES + plan.channels
        set_rows = capacity if plan.search.has_categories else 0
        has_plain_rows = len(plan.class_counts) == 1 and not rescalings
        self.space = Workspace(
            search=plan.search,
            bins=data.bins,
            by_column=data.by_column,
            columns=kernels.asarray(plan.columns),
            centres=data.flat_centres(kernels),
            entries=data.entries(kernels),
            column_entries=data.sparse and data.sparse.by_column,
            orders=kernels.asarray(plan.orders(first_tree, trees)),
            labels=kernels.empty((0, 0), xp.int32) if labels is None else labels,
            statistics=kernels.empty((trees, rows, plan.statistics)),
            rows=kernels.empty((2, trees, rows), xp.int32),
            tags=kernels.row_tags(trees * has_plain_rows, rows),
            units=kernels.empty(
                (capacity if rescalings else trees, layout.UNIT_FIELDS)
            ),
            nodes=kernels.empty((capacity, plan.node_words), xp.int32),
            scores=kernels.empty((capacity, 3)),
            sums=kernels.empty((capacity, channels)),
            left_sums=kernels.empty((capacity, channels)),
            sets=kernels.zeros((set_rows, layout.SET_BYTES), xp.uint8),
            histograms=histograms,
        )

    @property
    def n_nodes(self) -> int:
        return self.steps[-1].first + self.steps[-1].size

    @property
    def is_replayable(self) -> bool:
        """Tell whether `grow` as a whole may be part of `Kernels.replayable` work."""
        return self._replays_steps and self._ranking is None

    @property
    def _replays_steps(self) -> bool:
        return self._has_fixed_shapes and not (self.own_search or self.rescales)

    def statistics_in(self, homes: Array) -> Array:
        """Give the last batch's whole statistics, each row's in its leaf's units."""
        if self._rescaler is not None:
            self._rescaler.round_rows(homes)
        return self.space.statistics

    def find_leaves(self, draft: Draft) -> Array:
        return leaves.find_leaves(self.kernels, self.data, draft)

    def grow(self, shrinkage: float = 1.0) -> Draft:
        # The last batch tells how many steps are worth taking without a look.
        blind_steps, self.steps = len(self.steps) - 2, []
        parents = self.roots[:0]
        if self.rescales:
            setting = (self._limits, self._rescalings)
            self._rescaler = Rescaler(self.kernels, self.space, *setting)
        while True:
            step, work, parents = self._stage(parents)
            self.steps.append(step)
            work()
            if parents is None:
                break
            if not self._has_fixed_shapes:
                parents = self._those_with_splits(step, parents)
                if parents.shape[0] == 0:
                    break
            elif self._ranking is not None:
                is_due = len(self.steps) >= blind_steps
                if is_due and to_host(parents).max() < 0:
                    break
        if self._ranking is not None:
            arrays = (self._ranking, self.space.nodes)
            self.kernels.each(nodes.place_children, self._ranking.shape, *arrays)
        self.kernels.each(nodes.advance, 1, self.trees, self.first_tree)
        return self._describe(shrinkage)

    def _stage(self, parents: Array) -> _Stage:
        kernels, number = self.kernels, len(self.steps)
        if number in self._stages:
            return self._stages[number]
        first, count, slots = 0, self.trees, self.trees
        if number:
            first, count, slots = self.n_nodes, 2 * parents.shape[0], parents.shape[0]
            self._reserve(first + count)
        # There is a slot for each root and each split, until they run out.
        first_slot = (first + self.trees) // 2 if number else 0
        if first_slot + slots > self.space.histograms.shape[0]:
            first_slot = -1
        step = Step(first, count, first_slot, not self._has_fixed_shapes)

        candidates = None
        if self._ranking is not None:
            width = min(self._width, 1 << min(number, 31))
            candidates = kernels.empty(self.trees * width, kernels.xp.int64)
        elif number != self.plan.rules.max_depth:
            stop = first + count if self._has_fixed_shapes else first
            candidates = kernels.arange(first, stop)
        # A cycle through `_stages` would keep the arrays until a garbage collection.
        advance = functools.partial(Grower._advance, weakref.proxy(self))
        work = functools.partial(advance, step, parents, candidates)
        if not self._replays_steps:
            return _Stage(step, work, candidates)
        self._stages[number] = _Stage(step, kernels.replayable(work), candidates)
        return self._stages[number]

    def _those_with_splits(self, step: Step, candidates: Array) -> Array:
        if self._ranking is not None:
            return candidates[candidates >= 0]
        gains = self.space.scores[step.first : step.first + step.size, GAIN]
        return self.kernels.xp.nonzero(gains >= 0.0)[0] + step.first

    def _advance(
        self,
        step: Step,
        parents: Array,
        candidates: Array | None,
    ) -> None:
        kernels, space = self.kernels, self.space
        if step.first == 0:
            self._start_roots()
        else:
            self._add_children(step, parents)
            if self._rescaler is not None:
                self._rescaler.rescale(step)
            if candidates is not None:
                kernels.partition(space, parents, step)
        if candidates is None:
            return
        if self._zoomer is not None:
            self._zoomer.choose_columns(space, step, parents)
        if self.own_search is None:
            kernels.find_splits(space, step)
        else:
            self.own_search(step)
        if self._zoomer is not None:
            self._zoomer.place_thresholds(space, step)
        arrays = (space.centres, space.units, space.nodes, space.scores, space.sums)
        kernels.each(nodes.settle_split, step.size, step.first, *arrays)
        if self._ranking is not None:
            kernels.rank_splits(space, self._ranking)
            width = candidates.shape[0] // self.trees
            lists = (self._ranking, space.nodes, candidates)
            kernels.each(nodes.choose_leaves, self.trees, width, *lists)

    def _start_roots(self) -> None:
        kernels, space = self.kernels, self.space
        rules = (
            space.search.criterion,
            kernels.measure(space.statistics),
            self._limits,
        )
        kernels.each(
            nodes.start_tree,
            self.trees,
            self.first_tree,
            *rules,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            space.left_sums,
        )
        kernels.start_roots(space)
        arrays = (space.units, space.nodes, space.sums)
        kernels.each(nodes.open_root, self.trees, *rules, *arrays)

    def _add_children(self, step: Step, parents: Array) -> None:
        space = self.space
        self.kernels.each(
            nodes.add_children,
            parents.shape[0],
            parents,
            step.first,
            step.first_slot,
            self._ranking is None,
            self._limits,
            space.columns,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            space.left_sums,
        )

    def _reserve(self, size: int) -> None:
        if size <= self.space.nodes.shape[0]:
            return
        used = self.n_nodes
        self._stages.clear()  # They would replay on the old arrays.
        for name in _TABLE + ("units",) * self.rescales:
            old = getattr(self.space, name)
            if old.shape[0]:
                allocate = self.kernels.zeros if name == "sets" else self.kernels.empty
                new = allocate((size + size // 2, old.shape[1]), old.dtype)
                new[:used, :] = old[:used, :]
                setattr(self.space, name, new)

    def _describe(self, shrinkage: float) -> Draft:
        kernels, space, size = self.kernels, self.space, self.n_nodes
        draft = Draft(
            roots=self.roots,
            links=kernels.empty((size, 4), kernels.xp.int32),
            sets=space.sets[: min(size, space.sets.shape[0]), :],
            measures=kernels.empty((size, 3)),
            values=kernels.empty((size, self.plan.channels)),
            zoomed=None if self._zoomer is None else space.nodes,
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
