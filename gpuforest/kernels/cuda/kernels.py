"""The protocol on a GPU: which kernels are launched, and at what size."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.layout import VALUES
from gpuforest.formulas.primitives import Value
from gpuforest.kernels.base import Kernels, Routine, Work
from gpuforest.kernels.cuda import prediction, rows, stored, summing
from gpuforest.kernels.cuda.collectives import BLOCK, WARP
from gpuforest.kernels.cuda.histograms import Scratch
from gpuforest.kernels.cuda.queues import Queue
from gpuforest.kernels.cuda.ranking import rank_splits
from gpuforest.kernels.cuda.recording import Call, Launch, Replay
from gpuforest.kernels.cuda.rewriting import flat_arguments, specialised
from gpuforest.kernels.cuda.searching import Searcher, queue_built
from gpuforest.kernels.routines import fill
from gpuforest.kernels.workspace import Paths, Step, Workspace

if TYPE_CHECKING:
    from gpuforest.kernels.cuda.runtime import Runtime

_ONE_BLOCK_SCAN = 1 << 16  # A longer line, if it is the only one, goes to the library.
_CLEARED_CELLS = 64 * BLOCK  # By a block, at the most.


def _blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


def _transpose(row: Value, column: Value, by_column: Value, block: Value) -> None:
    block[row, column] = by_column[column, row]


class CudaKernels(Kernels):
    batch_rows = 1 << 27
    rounds_per_read = 8
    least_stored_share = 0.2  # A row costs its sectors, whichever columns are summed.
    keeps_tables = True

    def __init__(self, runtime: "Runtime") -> None:
        self.runtime = runtime
        self.xp, self.device, self.name = runtime.xp, runtime.device, runtime.name
        self.block_cells = max(1, min(1 << 26, runtime.free_bytes() // 32))
        self._steps: list[Launch | Call] | None = None  # While recording.
        self._built: tuple[Step, Queue] | None = None
        self._scratch: Array = None
        self.scratch_bytes = 0

    def activate(self) -> AbstractContextManager[Any]:
        return self.runtime.activate()

    def fitting(self) -> AbstractContextManager[Any]:
        return self.runtime.fitting()

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def asarray(self, array: Array) -> Array:
        is_by_column = isinstance(array, np.ndarray) and array.ndim == 2
        if (
            is_by_column
            and min(array.shape) > 1
            and array.strides[0] < array.strides[1]
        ):
            by_column = self.runtime.asarray(array.T)  # The host would be far slower.
            block = self.empty(array.shape, by_column.dtype)
            self.each(_transpose, array.shape, by_column, block)
            return block
        return self.runtime.asarray(array)

    def download(self, array: Array, target: Array) -> None:
        self.runtime.download(array, target)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        if self._steps is None:
            return super().zeros(shape, dtype)
        array = self.empty(shape, dtype)
        flat = self.xp.reshape(array, (-1,))
        self.each(fill, flat.shape[0], 0, flat)
        return array

    def replayable(self, work: Work) -> Work:
        if self._steps is not None:
            return work
        steps = self._steps = []
        try:
            work()
        finally:
            self._steps = None
        return Replay(self.runtime, steps)

    def launch(
        self,
        kernel: Routine,
        blocks: int,
        threads: int,
        arguments: tuple[Any, ...],
        shared_bytes: int = 0,
        variant: Any = None,
    ) -> None:
        kernel, flat = specialised(kernel, variant), flat_arguments(arguments)
        if self._steps is None:
            self.runtime.launch(kernel, blocks, threads, flat, shared_bytes)
        else:
            self._steps.append(Launch(kernel, blocks, threads, flat, shared_bytes))

    def by_warps(
        self,
        kernel: Routine,
        warps: int,
        arguments: tuple[Any, ...],
        variant: Any = None,
    ) -> None:
        self.launch(kernel, _blocks(warps * WARP, BLOCK), BLOCK, arguments, 0, variant)

    def each(
        self, routine: Routine, shape: int | tuple[int, int], *arguments: Any
    ) -> None:
        if isinstance(shape, int):
            dimensions, size = 1, (shape, 1)
        else:
            dimensions, size = 2, (shape[0] * shape[1], shape[1])
        if not size[0]:
            return
        call = Call(
            specialised(routine), dimensions, flat_arguments((size, *arguments))
        )
        if self._steps is None:
            self.runtime.launch(*call.alone())
        else:
            self._steps.append(call)

    def queue(self, capacity: int) -> Queue:
        lists = (self.empty(capacity, self.xp.int64) for _ in range(2))
        return Queue(self.zeros(2, self.xp.int64), *lists)

    def scratch(self, size: int) -> Scratch:
        """Give at least `size` bytes of zeros, which their user must leave as zeros."""
        if self._scratch is None or size > self.scratch_bytes:
            self._scratch, self.scratch_bytes = None, 0  # To make room.
            self._scratch = super().zeros(max(size // 8, 1), self.xp.int64)
            self.scratch_bytes = size
        return Scratch(
            self._scratch, self.runtime.reinterpret(self._scratch, self.xp.uint32)
        )

    def histogram_slots(
        self, wanted: int, rows: int, columns: int, bins: int, sparse_cells: int
    ) -> Array:
        cells = columns * stored.COLUMN_CELLS + (VALUES + 1) * sparse_cells
        if wanted:
            wanted = min(wanted, self.spare_bytes() // 4 // (8 * cells))
        return self.empty((wanted, cells), self.xp.int64)

    def row_tags(self, trees: int, rows: int) -> Array:
        return self.empty((2, trees, rows), self.xp.uint32)

    def running_totals(self, whole: Array) -> Array:
        if whole.ndim == 1 and whole.shape[0] > _ONE_BLOCK_SCAN:
            return self.runtime.cumulative_sum(whole)
        lines = self.asarray(whole[None, :] if whole.ndim == 1 else whole)
        totals = self.empty(lines.shape, whole.dtype)
        if lines.shape[0]:
            self.launch(summing.running_totals, lines.shape[0], BLOCK, (lines, totals))
        return self.xp.reshape(totals, whole.shape)

    def _measure_chunks(
        self, values: Array, is_signed: bool, maxima: Array, digits: Array
    ) -> None:
        threads = WARP * WARP if values.shape[1] > 4 * BLOCK else 2 * WARP
        size = (maxima.shape[0] * maxima.shape[1], threads)
        self.launch(summing.find_maxima, *size, (values, maxima))
        self.launch(summing.add_digits, *size, (values, is_signed, maxima, digits))

    def add_by_leaf(
        self, amounts: Array, scales: Array, leaves: Array, sums: Array
    ) -> None:
        if sums.shape[0] > summing.SHARED_LEAVES:
            return super().add_by_leaf(amounts, scales, leaves, sums)
        blocks = amounts.shape[0] * _blocks(amounts.shape[1], summing.LEAF_CHUNK_ROWS)
        self.launch(summing.add_by_leaf, blocks, BLOCK, (amounts, scales, leaves, sums))

    def _stale(self, space: Workspace, first_slot: int, slots: int) -> Array:
        """Give the flat cells of some slots, or none if there are not so many."""
        stop = first_slot + slots
        if first_slot < 0 or stop > space.histograms.shape[0]:
            first_slot = stop = 0
        return self.xp.reshape(space.histograms[first_slot:stop, :], (-1,))

    def start_roots(self, space: Workspace) -> None:
        trees, n_rows, _ = space.statistics.shape
        stale = self._stale(space, 0, trees)
        blocks = max(
            trees * _blocks(n_rows, rows.CHUNK_ROWS), stale.shape[0] // _CLEARED_CELLS
        )
        arrays = (space.statistics, space.labels, space.units, space.rows, space.tags)
        self.launch(rows.start_roots, blocks, BLOCK, (*arrays, space.sums, stale))

    def find_splits(self, space: Workspace, step: Step) -> None:
        searcher, built = Searcher(self, space, step), self._built
        self._built = None
        if space.search.stop_at_constant:
            searcher.close_constant()
        if step.first_slot < 0:
            searcher.search_rows()
        elif built is not None and built[0] == step:
            searcher.search_stored(built[1])
        else:
            searcher.search_stored(queue_built(self, space, step))

    def partition(
        self, space: Workspace, parents: Array, step: Step | None = None
    ) -> None:
        count, total = parents.shape[0], space.rows.shape[1] * space.rows.shape[2]
        stale = self._stale(space, -1 if step is None else step.first_slot, count)
        if step is not None and step.first_slot >= 0:
            # Queued now, to share a launch with the routines before it.
            self._built = step, queue_built(self, space, step)
        # Long tiles make fewer atomic adds; short ones fill a GPU with fewer rows.
        tile_rows = WARP * (WARP if total >= 1 << 22 else rows.STRIPES)
        queue = self.queue(min(count, total // tile_rows))
        cursors, tables = self.empty(count, self.xp.int64), (space.nodes, space.sums)
        self.each(rows.queue_parent, count, parents, tile_rows, *tables, queue, cursors)
        warps = max(
            count + total // tile_rows, stale.shape[0] * BLOCK // WARP // _CLEARED_CELLS
        )
        lists = (space.sets, space.rows, space.tags, stale)
        arguments = (
            parents,
            tile_rows,
            queue,
            cursors,
            space.by_column,
            space.entries,
            *tables,
            *lists,
        )
        self.by_warps(rows.partition, warps, arguments, space.has_sparse)

    def rank_splits(self, space: Workspace, ranking: Array) -> None:
        trees, splits = ranking.shape
        heaps = self.empty((trees * WARP, 2 * splits // WARP + 2), self.xp.int64)
        self.by_warps(rank_splits, trees, (space.nodes, space.scores, heaps, ranking))

    def assign_bins(
        self, block: Array, sources: Array, starts: Array, edges: Array, bins: Array
    ) -> None:
        block = self.asarray(block)
        words = self.runtime.reinterpret(bins, self.xp.int64)
        blocks = _blocks(block.shape[0], BLOCK) * words.shape[1]
        self.launch(
            prediction.assign_bins,
            blocks,
            BLOCK,
            (block, sources, starts, edges, words),
        )

    def add_leaf_values(
        self,
        bins: Array,
        paths: Paths,
        values: Array,
        totals: Array,
        by_column: Array | None = None,
    ) -> None:
        if paths.sets.shape[0]:
            return super().add_leaf_values(bins, paths, values, totals)
        view, (n_rows, row_bytes) = self.runtime.reinterpret, bins.shape
        links = view(paths.links, self.xp.int64)
        self.launch(
            prediction.add_leaf_values,
            _blocks(n_rows, BLOCK),
            BLOCK,
            (view(bins, self.xp.uint32), paths.roots, links, values, totals),
            BLOCK * row_bytes if row_bytes <= prediction.STAGED_ROW_BYTES else 0,
        )
