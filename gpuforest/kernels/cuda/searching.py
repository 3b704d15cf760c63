"""Which search kernels a step launches, and at what size."""

from typing import TYPE_CHECKING, Any

from gpuforest.arrays import to_host
from gpuforest.formulas.layout import BINS, SET_BYTES
from gpuforest.kernels.cuda import (
    histograms,
    rows,
    scan,
    small_nodes,
    stored,
    stored_entries,
)
from gpuforest.kernels.cuda.collectives import BLOCK, BLOCK_WARPS
from gpuforest.kernels.cuda.histograms import Scratch
from gpuforest.kernels.cuda.job import Job, Notes, Variant
from gpuforest.kernels.cuda.queues import Queue, length_of
from gpuforest.kernels.workspace import Step, Workspace

if TYPE_CHECKING:
    from gpuforest.kernels.cuda.kernels import CudaKernels

_MOST_RUNS = 256  # One thread chooses among a node's notes.
_LARGE_NODES = 512  # A node is large if it has this share of a batch's rows,
_LARGE_ROWS = (2048, 1 << 16)  # kept within these bounds.
_SCRATCH_BYTES = 1 << 28


def _ceiling(items: int, per_part: int) -> int:
    return -(-items // per_part)


def most_rows_of_a_block(rows: int) -> int:
    """Give the size past which blocks share a node, in a batch of this many rows."""
    return min(max(rows // _LARGE_NODES, _LARGE_ROWS[0]), _LARGE_ROWS[1])


def queue_built(kernels: "CudaKernels", space: Workspace, step: Step) -> Queue:
    queue = kernels.queue(step.size)
    arguments = (step.first, step.first_slot, space.nodes, space.sums, queue)
    kernels.each(stored.queue_built, step.size, *arguments)
    return queue


class Searcher:
    """The launches of one step's search."""

    def __init__(self, kernels: "CudaKernels", space: Workspace, step: Step) -> None:
        self._kernels, self._space, self._step = kernels, space, step
        self._runtime, search = kernels.runtime, space.search
        fields = search._asdict() | vars(space) | space.entries._asdict()
        self._job = Job(*map(fields.__getitem__, Job._fields))
        self._variant = Variant(
            search.criterion,
            search.random_cuts,
            search.constrained,
            search.has_categories,
            space.has_sparse,
        )
        self._rows = space.rows.shape[1] * space.rows.shape[2]
        self._column_bytes = 8 * BINS * space.sums.shape[1]
        self._room = self._runtime.shared_bytes - scan.STATIC_BYTES
        self._fits_shared = self._column_bytes <= self._room

    def _notes(self, count: int) -> Notes:
        empty, xp, channels = (
            self._kernels.empty,
            self._kernels.xp,
            self._job.sums.shape[1],
        )
        return Notes(
            empty(count),
            empty((count, 3), xp.int32),
            empty((count, channels)),
            empty((count * self._variant.has_categories, SET_BYTES), xp.uint8),
            empty(count),
            empty((count, channels), xp.int64),
        )

    def _runs(self, nodes: int, draws: int) -> int:
        """Divide a node's draws among just enough warps to fill the GPU."""
        return min(
            draws, _MOST_RUNS, _ceiling(64 * self._runtime.multiprocessors, nodes)
        )

    def close_constant(self) -> None:
        kernels, space, (first, count, _, _) = self._kernels, self._space, self._step
        tiles = self._rows // rows.CONSTANT_TILE_ROWS
        queue, varies = (
            kernels.queue(min(count, tiles)),
            kernels.zeros(count, kernels.xp.int64),
        )
        tables = (space.nodes, space.sums)
        kernels.each(rows.queue_open, count, first, *tables, queue)
        arguments = (first, queue, space.statistics, space.rows, *tables, varies)
        kernels.by_warps(rows.find_variation, count + tiles, arguments)
        kernels.each(rows.close_constant, count, first, varies, space.nodes)

    def search_stored(self, queue: Queue) -> None:
        kernels, space, runtime = self._kernels, self._space, self._runtime
        first, count, first_slot, _ = self._step
        column_bytes, columns, width = (
            4 * stored.WORDS * BINS,
            space.by_column.shape[0],
            32,
        )
        while (
            width * column_bytes > runtime.shared_bytes
            or width >= 2 * space.bins.shape[1]
        ):
            width //= 2
        tiles, processors = _ceiling(columns, width), runtime.multiprocessors
        # One wave of blocks is enough where it fills the GPU nearly evenly.
        waves = 1 if processors % tiles <= processors // 16 else 4
        blocks = max(1, waves * processors // tiles) * tiles
        cells = kernels.xp.reshape(space.histograms, (-1,))
        words = runtime.reinterpret(space.bins, kernels.xp.int64)
        arguments: tuple[Any, ...] = (
            queue,
            columns,
            space.histograms.shape[1],
            words,
            space.statistics,
            space.rows,
            space.nodes,
            cells,
        )
        size = (blocks, stored.THREADS)
        kernels.launch(
            stored.store_histograms, *size, arguments, width * column_bytes, width
        )

        runs = self._runs(count, self._job.order_length)
        notes = self._notes(count * runs)
        arguments = (self._job, notes, first, first_slot, runs)
        if space.has_sparse:
            warps = min(count * runs, 24 * processors)
            adding = (self._job, queue, space.histograms)
            kernels.by_warps(stored_entries.store_entries, 64 * processors, adding)
            scratch = kernels.scratch((warps + BLOCK_WARPS) * self._column_bytes)
            arguments += (space.histograms, scratch.cells)
            kernels.by_warps(
                stored_entries.scan_entries, warps, arguments, self._variant
            )
        else:
            kernels.by_warps(
                stored.scan_stored, count * runs, (*arguments, cells), self._variant
            )
        kernels.each(stored.choose_stored, count, self._job, notes, first, runs)

    def _queue_unsplit(self, least: int, most: int) -> Queue:
        space, (first, count, _, _) = self._space, self._step
        queue = self._kernels.queue(min(count, self._rows // (least + 1)))
        arguments = (first, least, most, space.nodes, space.scores, space.sums, queue)
        self._kernels.each(histograms.queue_unsplit, count, *arguments)
        return queue

    def _groups(self, draws: int) -> tuple[int, int, int]:
        """Give the draws that a block sums at once, its shared bytes, and blocks."""
        most = self._room // self._column_bytes if self._fits_shared else 1
        width = _ceiling(draws, _ceiling(draws, min(most, histograms.MOST_GROUP)))
        shared = width * self._column_bytes * self._fits_shared
        at_once = min(3, self._runtime.shared_bytes // (shared + scan.STATIC_BYTES))
        return width, shared, at_once * self._runtime.multiprocessors

    def search_rows(self) -> None:
        """Search nodes from their own rows, in the way that suits each one's size."""
        kernels, job, (first, count, _, _) = self._kernels, self._job, self._step
        budget = min(_SCRATCH_BYTES, kernels.spare_bytes() // 8 + kernels.scratch_bytes)
        columns = max(1, budget // self._column_bytes)
        large = most_rows_of_a_block(self._rows)
        if count > columns:  # Each large node needs room for at least one column.
            large = max(large, self._rows // columns)

        queue = self._queue_unsplit(small_nodes.SMALL_ROWS, large)
        if large < self._space.rows.shape[2]:
            self._search_large(large, columns)
        if queue.items.shape[0]:
            width, shared, blocks = self._groups(job.draws)
            blocks = min(blocks, queue.items.shape[0], blocks if shared else columns)
            scratch = kernels.scratch(0 if shared else blocks * self._column_bytes)
            arguments = (job, self._notes(blocks * BLOCK_WARPS), queue, width, scratch)
            variant = self._variant._replace(fits_shared=self._fits_shared)
            kernels.launch(
                histograms.search_medium, blocks, BLOCK, arguments, shared, variant
            )
        kernels.by_warps(
            small_nodes.search_small, count, (job, first, count), self._variant
        )

    def _search_large(self, least: int, columns: int) -> None:
        """Take as many draws at a time as there is room for `columns` of cells."""
        kernels, job, first = self._kernels, self._job, 0
        while first < job.order_length:
            if first == 0 or first >= job.draws:
                queue = self._queue_unsplit(least, self._rows)
            nodes = queue.items.shape[0]
            if first >= job.draws and self._step.may_read:
                nodes = int(length_of(to_host(queue.counters)))
            if not nodes:
                return
            limit = job.draws if first < job.draws else job.order_length
            draws = min(limit - first, columns // nodes)
            scratch = kernels.scratch(nodes * draws * self._column_bytes)
            self._pass_over_large(queue, nodes, first, draws, scratch)
            first += draws

    def _pass_over_large(
        self, queue: Queue, nodes: int, first: int, draws: int, scratch: Scratch
    ) -> None:
        kernels, job = self._kernels, self._job
        width, shared, blocks = self._groups(draws)
        groups = _ceiling(draws, width)
        blocks = _ceiling(2 * blocks, groups) * groups
        arguments: tuple[Any, ...] = (job, queue, first, draws, width, scratch)
        variant = Variant(
            has_sparse=self._space.has_sparse, fits_shared=self._fits_shared
        )
        kernels.launch(histograms.add_large, blocks, BLOCK, arguments, shared, variant)
        runs = self._runs(nodes, draws)
        notes = self._notes(nodes * runs)
        arguments = (job, notes, queue, first, draws, runs, scratch.cells)
        kernels.by_warps(histograms.scan_large, nodes * runs, arguments, self._variant)
        kernels.each(histograms.choose_large, nodes, job, notes, queue, runs)
