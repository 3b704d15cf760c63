"""The search of each step, in chunks of nodes and passes of draws that fit memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.formulas.elementary import HUGE, clip
from gpuforest.formulas.layout import CHILD, COUNT, DIRECTION, GAIN, OPEN, SPLIT
from gpuforest.formulas.primitives import Value, integer, where
from gpuforest.formulas.routing import COLUMN_SHIFT
from gpuforest.kernels.workspace import Step
from gpuforest.tree.absolute import categories
from gpuforest.tree.absolute.candidates import judge, survey
from gpuforest.tree.absolute.choice import Choice
from gpuforest.tree.absolute.histograms import CHANNELS, find_slots, sum_cells
from gpuforest.tree.absolute.sorting import (
    CEILING,
    ERROR,
    FLOOR,
    MEDIANS,
    Sorted,
    Sorting,
    Targets,
)
from gpuforest.tree.absolute.spans import Spans, lay_out
from gpuforest.tree.draft import NODE_IMPURITY, Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.nodes import child_bounds

# The most float64 that one draw takes for a row of one output, in any node.
_CELLS_PER_ROW = 48


def _bound_children(
    index: Value, parents: Value, columns: Value, nodes: Value, summaries: Value
) -> None:
    parent = parents[index]
    left = parent + nodes[parent, CHILD]
    direction = integer(columns[nodes[parent, SPLIT] >> COLUMN_SHIFT, DIRECTION])
    lower, upper = summaries[parent, FLOOR], summaries[parent, CEILING]
    first = clip(summaries[left, MEDIANS], lower, upper)
    second = clip(summaries[left + 1, MEDIANS], lower, upper)
    # Where a median is the middle of a gap, the two can be out of order by their gaps.
    is_ordered = where(direction > 0, first <= second, first >= second)
    own = clip(summaries[parent, MEDIANS], lower, upper)
    middle = where(is_ordered, 0.5 * first + 0.5 * second, own)
    for side in range(2):
        floor, ceiling = child_bounds(side, direction, middle, lower, upper)
        summaries[left + side, FLOOR] = floor
        summaries[left + side, CEILING] = ceiling


def _set_left_open(index: Value, state: Value, parents: Value, nodes: Value) -> None:
    parent = parents[index]
    nodes[parent + nodes[parent, CHILD], OPEN] = state


class AbsoluteSearch:
    """Grows one batch of trees, whose statistics hold the rows' weights."""

    def __init__(self, grower: Grower, targets: Targets) -> None:
        self._grower, self._targets = grower, targets
        self._kernels, self._space = grower.kernels, grower.space
        self._outputs = targets.rows.shape[0]
        self._bins = int(grower.plan.binning.bin_counts.max())
        self._summaries = self._kernels.empty((0, MEDIANS + self._outputs))

    def grow(self) -> Draft:
        """Give trees with medians for values, and mean absolute errors for impurity."""
        grower, xp = self._grower, self._kernels.xp
        grower.own_search = self._search_step
        try:
            draft = grower.grow()
        finally:
            grower.own_search = None  # A cycle would keep the arrays alive.
        self._describe_closed()
        found = self._summaries[: grower.n_nodes, :]
        floors, ceilings = found[:, FLOOR, None], found[:, CEILING, None]
        draft.values[...] = xp.minimum(xp.maximum(found[:, MEDIANS:], floors), ceilings)
        draft.measures[:, NODE_IMPURITY] = found[:, ERROR]
        return draft

    def _reserve(self) -> None:
        old, capacity = self._summaries, self._space.nodes.shape[0]
        if capacity > old.shape[0]:
            self._summaries = self._kernels.zeros((capacity, old.shape[1]))
            self._summaries[:, FLOOR], self._summaries[:, CEILING] = -HUGE, HUGE
            self._summaries[: old.shape[0], :] = old

    def _parents(self, first_child: int, has_open_child: bool) -> Array:
        """Give the parents of the nodes from `first_child` on."""
        kernels, xp = self._kernels, self._kernels.xp
        nodes = self._space.nodes[: self._grower.n_nodes, :]
        lefts = kernels.arange(0, nodes.shape[0]) + nodes[:, CHILD]
        parents = xp.nonzero((nodes[:, CHILD] > 0) & (lefts >= first_child))[0]
        lefts, states = xp.take(lefts, parents), nodes[:, OPEN]
        is_open = xp.take(states, lefts) + xp.take(states, lefts + 1) > 0
        return parents[is_open == has_open_child]

    def _bound(self, parents: Array) -> None:
        """Set the children's monotonic bounds, which lie between their medians."""
        kernels, space, xp = self._kernels, self._space, self._kernels.xp
        lefts = parents + xp.take(space.nodes[:, CHILD], parents)
        for chunk in self._chunks(xp.concat([lefts, lefts + 1])):
            self._sort(chunk)
        arrays = (parents, space.columns, space.nodes, self._summaries)
        kernels.each(_bound_children, parents.shape[0], *arrays)

    def _describe_closed(self) -> None:
        """Give medians and errors to the nodes that were never searched."""
        kernels, space, size = self._kernels, self._space, self._grower.n_nodes
        self._reserve()
        # A partition passes over a parent whose children are both closed.
        parents = self._parents(0, has_open_child=False)
        if parents.shape[0]:
            kernels.each(_set_left_open, parents.shape[0], 1, parents, space.nodes)
            kernels.partition(space, parents)
            kernels.each(_set_left_open, parents.shape[0], 0, parents, space.nodes)
        if space.search.constrained:
            self._bound(parents)
        is_closed = (space.nodes[:size, OPEN] == 0) & (space.sums[:size, COUNT] > 0.0)
        for chunk in self._chunks(kernels.xp.nonzero(is_closed)[0]):
            self._sort(chunk)[1].centred()

    def _chunks(self, chosen: Array) -> Iterator[Array]:
        xp, space = self._kernels.xp, self._space
        most = max(1, self._kernels.block_cells // (_CELLS_PER_ROW * self._outputs))
        if chosen.shape[0] == 0:
            return
        if self._grower.trees * space.bins.shape[0] <= most:
            yield chosen
            return
        counts = to_host(xp.take(space.sums[:, COUNT], chosen))
        numbers = (np.cumsum(counts) - counts) // most
        bounds = [*np.unique(numbers, return_index=True)[1].tolist(), len(counts)]
        for start, stop in itertools.pairwise(bounds):
            yield chosen[start:stop]

    def _sort(self, chosen: Array) -> tuple[Spans, Sorting]:
        kernels, space = self._kernels, self._space
        spans = lay_out(kernels, space, chosen, self._bins)
        return spans, Sorting(kernels, space, spans, self._targets, self._summaries)

    def _search_step(self, step: Step) -> None:
        kernels, space, xp = self._kernels, self._space, self._kernels.xp
        search, own = space.search, slice(step.first, step.first + step.size)
        # Routines cannot store bytes.
        shape = (step.size * search.has_categories, space.sets.shape[1])
        sets = kernels.empty(shape, xp.int16)
        sets[...] = 0
        self._reserve()
        if search.constrained:
            self._bound(self._parents(step.first, has_open_child=True))
        chosen = xp.nonzero(space.nodes[own, OPEN])[0] + step.first
        draws = range(search.draws)
        while chosen.shape[0]:
            for chunk in self._chunks(chosen):
                self._search_chunk(chunk, draws, step.first, sets)
            draws = range(draws.stop, min(4 * draws.stop, search.order_length))
            if not draws:
                break
            is_waiting = (space.nodes[own, OPEN] == 1) & (space.scores[own, GAIN] < 0.0)
            chosen = xp.nonzero(is_waiting)[0] + step.first
        if search.has_categories:
            space.sets[own, :] = xp.astype(sets, xp.uint8)

    def _search_chunk(
        self, chosen: Array, draws: range, first_node: int, sets: Array
    ) -> None:
        kernels, space = self._kernels, self._space
        spans, sorting = self._sort(chosen)
        rows = ranked = sorting.centred()
        if space.search.has_categories:
            ranked = categories.with_ranks(kernels, spans, rows)
        choice = Choice(kernels, space, spans, first_node, sets)
        cells = (
            self._outputs * (CHANNELS * spans.entries + spans.rows) + 4 * spans.cells
        )
        width = max(1, kernels.block_cells // cells)
        for start in range(0, len(draws), width):
            self._search_draws(
                spans, rows, ranked, draws[start : start + width], choice
            )

    def _search_draws(
        self, spans: Spans, rows: Sorted, ranked: Sorted, draws: range, choice: Choice
    ) -> None:
        kernels, space = self._kernels, self._space
        context = (kernels, space, spans)
        slots = find_slots(*context, rows, draws)
        by_code = sum_cells(kernels, spans, ranked, slots.of_rows)
        drawn = survey(*context, draws, slots.codes, by_code)
        places, moved = kernels.empty((0, 0), kernels.xp.int64), slots.of_rows
        table, search = by_code, space.search
        has_orders = search.has_categories and not search.random_cuts
        for turn in range(min(self._outputs, search.orderings) if has_orders else 1):
            if search.has_categories:
                places, moved = categories.reorder(
                    *context, drawn, slots, by_code, turn
                )
                table = sum_cells(kernels, spans, rows, moved)
            merits = judge(*context, rows, drawn, moved, table, turn > 0)
            choice.consider(draws, drawn, slots.codes, places, table, merits)
