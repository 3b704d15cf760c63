"""The protocol, in nothing but Array API operations."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuforest.arrays import Array, Namespace, namespace_of, to_host
from gpuforest.formulas.entries import bin_at
from gpuforest.formulas.fixed_point import whole_value, whole_weight
from gpuforest.formulas.layout import (
    CHILD,
    COUNT,
    DEPTH,
    GAIN,
    NO_GAIN,
    OPEN,
    SPLIT,
    VALUE_SCALE,
    VALUES,
    WEIGHT,
    WEIGHT_SCALE,
)
from gpuforest.formulas.primitives import integer, real, where
from gpuforest.formulas.routing import COLUMN_SHIFT, goes_right
from gpuforest.formulas.splitting import departs
from gpuforest.kernels import measuring
from gpuforest.kernels.array_api.indexing import (
    Indexed,
    indexed,
    running_sums,
    sum_by_key,
)
from gpuforest.kernels.array_api.search import search_nodes
from gpuforest.kernels.array_api.segments import amounts, members
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.kernels.host import free_host_bytes
from gpuforest.kernels.workspace import Step, Workspace

# Formulas evaluate both sides of a choice, and discard the one that overflows.
_quietly = np.errstate(all="ignore")


class PortableKernels(Kernels):
    block_cells = 1 << 22
    batch_rows = 1 << 20
    chunk_cells = 1 << 24  # Rows times draws times channels, searched at once.

    def __init__(
        self,
        xp: Namespace,
        device: Any,
        name: str = "cpu",
        activate: Callable[[], AbstractContextManager[Any]] = nullcontext,
        free_bytes: Callable[[], int] = free_host_bytes,
    ) -> None:
        self.xp, self.device, self.name = xp, device, name
        self._activate, self._free_bytes = activate, free_bytes

    def activate(self) -> AbstractContextManager[Any]:
        return self._activate()

    def free_bytes(self) -> int:
        return self._free_bytes()

    def asarray(self, array: Array) -> Array:
        xp = self.xp
        if namespace_of(array) is not xp or array.device != self.device:
            array = xp.asarray(np.ascontiguousarray(to_host(array)), device=self.device)
        return xp.reshape(xp.reshape(array, (-1,)), array.shape)

    @_quietly
    def each(
        self, routine: Routine, shape: int | tuple[int, int], *arguments: Any
    ) -> None:
        lengths = (shape,) if isinstance(shape, int) else shape
        if 0 in lengths:
            return
        index = [self.arange(0, length) for length in lengths]
        if len(index) == 2:
            index = self.xp.broadcast_arrays(index[0][:, None], index[1][None, :])
        routine(*index, *map(indexed, arguments))

    @_quietly
    def _measure_chunks(
        self, values: Array, is_signed: bool, maxima: Array, digits: Array
    ) -> None:
        xp, lines = self.xp, values.shape[0]
        maxima[...], digits[...] = 0.0, 0  # The first chunk takes all the rows.
        for part, fields in enumerate((values[:, :, :1], values[:, :, 1:])):
            if 0 in fields.shape:
                continue
            cells = xp.reshape(fields, (lines, -1))
            largest = xp.max(measuring.bounded_size(cells), axis=1, keepdims=True)
            maxima[:, :1, part] = largest
            wholes = measuring.digits_of(
                cells, measuring.digit_scale(largest), is_signed
            )
            for place, whole in enumerate(wholes, part * measuring.DIGITS):
                digits[:, 0, place] = xp.sum(integer(whole), axis=1)

    @_quietly
    def start_roots(self, space: Workspace) -> None:
        xp, statistics = self.xp, space.statistics
        trees, rows, width = statistics.shape
        weights = whole_weight(
            statistics[:, :, 0], space.units[:trees, WEIGHT_SCALE, None]
        )
        statistics[:, :, 0] = weights
        for field in range(1, width):
            scale = space.units[:trees, VALUE_SCALE, None]
            statistics[:, :, field] = whole_value(statistics[:, :, field], scale)
        order = xp.argsort(integer(weights == 0.0), axis=1, stable=True)
        space.rows[0, :, :] = xp.astype(order, xp.int32)
        index = (self.arange(0, trees)[:, None], self.arange(0, rows)[None, :])
        space.sums[:trees, :] = xp.sum(amounts(space, *index), axis=1)

    def _varying(self, space: Workspace, chosen: Array) -> Array:
        """Keep the nodes whose targets are not all equal."""
        xp, rows = self.xp, members(space, chosen)
        own = amounts(space, rows.tree, rows.row)
        totals = xp.take(space.sums, rows.node, axis=0)
        differs = departs(
            own[:, VALUES:],
            own[:, WEIGHT, None],
            totals[:, VALUES:],
            totals[:, WEIGHT, None],
            totals[:, COUNT, None],
        )
        return chosen[sum_by_key(rows.owner, real(xp.any(differs, axis=1)))[1] > 0.0]

    @_quietly
    def find_splits(self, space: Workspace, step: Step) -> None:
        xp, search = self.xp, space.search
        is_open = space.nodes[step.first : step.first + step.size, OPEN] == 1
        chosen = xp.nonzero(is_open)[0] + step.first
        if search.stop_at_constant and chosen.shape[0]:
            chosen = self._varying(space, chosen)
        if not chosen.shape[0]:
            return
        row_cells = search.draws * space.sums.shape[1]
        ends = to_host(running_sums(Indexed(space.sums)[chosen, COUNT]))
        chunks = ends[:-1] * row_cells // self.chunk_cells
        bounds = [*np.unique(chunks, return_index=True)[1].tolist(), len(chunks)]
        for start, stop in itertools.pairwise(bounds):
            search_nodes(space, chosen[start:stop], self.arange(0, search.draws))
        for draw in range(search.draws, search.order_length):
            chosen = chosen[Indexed(space.scores)[chosen, GAIN] < 0.0]
            if not chosen.shape[0]:
                break
            search_nodes(space, chosen, self.arange(draw, draw + 1))

    def partition(
        self, space: Workspace, parents: Array, step: Step | None = None
    ) -> None:
        xp, nodes = self.xp, Indexed(space.nodes)
        parents = parents[parents >= 0]
        rows = members(space, parents[nodes[parents, CHILD] > 0])
        split = nodes[rows.node, SPLIT]
        code = bin_at(
            Indexed(space.bins), indexed(space.entries), rows.row, split >> COLUMN_SHIFT
        )
        side = integer(goes_right(split, code, Indexed(space.sets), rows.node))
        moved = xp.take(rows.row, xp.argsort(2 * rows.owner + side, stable=True))
        other = 1 - (nodes[rows.node, DEPTH] & 1)
        Indexed(space.rows)[other, rows.tree, rows.position] = moved

    def rank_splits(self, space: Workspace, ranking: Array) -> None:
        trees, splits = ranking.shape
        tree = self.arange(0, trees)
        nodes, scores = Indexed(space.nodes), Indexed(space.scores)
        # Leaves so far, by their place in the finished tree.
        leaves = Indexed(self.zeros((trees, 2 * splits + 1), self.xp.int64))
        gains = Indexed(self.zeros(leaves.shape) + NO_GAIN)
        leaves.array[:, 0], gains.array[:, 0] = tree, scores[tree, GAIN]
        for rank in range(splits):
            place = self.xp.argmax(gains.array, axis=1)
            node, is_taken = leaves[tree, place], gains[tree, place] >= 0.0
            ranking[:, rank] = where(is_taken, node, -1)
            gains[tree, place] = NO_GAIN
            child = where(is_taken, nodes[node, CHILD], 0)
            for side in range(2):
                new = node + where(child > 0, child + side, 0)
                leaves.array[:, 2 * rank + 1 + side] = new
                gain = where(child > 0, scores[new, GAIN], NO_GAIN)
                gains.array[:, 2 * rank + 1 + side] = gain
