"""The protocol on a GPU: which kernels are launched, and at what size."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from gpuforest.arrays import Array
from gpuforest.formulas.layout import BINS, COUNT, OPEN, VALUES
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.kernels.cuda import histograms, prediction, rows, warp_search
from gpuforest.kernels.cuda.block_search import block_search_kernel
from gpuforest.kernels.cuda.candidates import Variant
from gpuforest.kernels.cuda.collectives import BLOCK, TILE_ROWS, WARP, running_totals
from gpuforest.kernels.cuda.compiler import over_items
from gpuforest.kernels.workspace import Paths, Step, Workspace

if TYPE_CHECKING:
    from gpuforest.kernels.cuda.runtime import Runtime

_ONE_BLOCK_SCAN = 8192  # Longer scans go to the array library.


def _blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


class CudaKernels(Kernels):
    batch_rows = 1 << 27
    rounds_per_read = 8

    def __init__(self, runtime: "Runtime") -> None:
        self.runtime = runtime
        self.xp, self.device, self.name = runtime.xp, runtime.device, runtime.name
        self.block_cells = min(1 << 26, runtime.free_bytes() // 32)

    def activate(self) -> AbstractContextManager[Any]:
        return self.runtime.activate()

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def asarray(self, array: Array) -> Array:
        return self.runtime.asarray(array)

    def each(
        self, routine: Routine, shape: int | tuple[int, int], *arguments: Any
    ) -> None:
        if isinstance(shape, int):
            kernel, items, across = over_items(routine, 1), shape, 1
        else:
            kernel, items, across = (
                over_items(routine, 2),
                shape[0] * shape[1],
                shape[1],
            )
        if items:
            blocks = _blocks(items, BLOCK)
            self.runtime.launch(kernel, blocks, BLOCK, (items, across, *arguments))

    def _by_warps(self, kernel: Routine, warps: int, *arguments: Any) -> None:
        threads = warp_search.THREADS
        self.runtime.launch(kernel, _blocks(warps * WARP, threads), threads, arguments)

    def _running_totals(self, sizes: Array) -> Array:
        if sizes.shape[0] > _ONE_BLOCK_SCAN:
            return self.xp.cumulative_sum(sizes)
        ends = self.empty(sizes.shape[0], self.xp.int64)
        self.runtime.launch(running_totals, 1, BLOCK, (sizes, ends))
        return ends

    def histogram_slots(self, wanted: int, columns: int, bins: int) -> Array:
        cells = (VALUES + 1) * BINS
        if wanted:
            wanted = min(wanted, self.free_bytes() // 4 // (8 * columns * cells))
        return self.empty((wanted, columns, cells))

    def _chunks(self, statistics: Array) -> int:
        return int(statistics.shape[0] * _blocks(statistics.shape[1], rows.CHUNK_ROWS))

    def magnitudes(self, statistics: Array) -> Array:
        sums = self.zeros((statistics.shape[0], 2))
        self.runtime.launch(
            rows.measure, self._chunks(statistics), BLOCK, (statistics, sums)
        )
        return sums

    def weighted_sum(self, values: Array, weights: Array) -> Array:
        sums, blocks = self.zeros((1, 2)), _blocks(values.shape[0], rows.CHUNK_ROWS)
        self.runtime.launch(rows.weighted_sum, blocks, BLOCK, (values, weights, sums))
        return sums[0, :]

    def plant(self, space: Workspace) -> None:
        arrays = (space.statistics, space.labels, space.units, space.rows, space.sums)
        self.runtime.launch(rows.plant, self._chunks(space.statistics), BLOCK, arrays)

    def _store_histograms(self, space: Workspace, step: Step) -> None:
        runtime, (first, count, first_slot, _) = self.runtime, step
        families = count // 2 if first else count
        sizes = self.empty(families, self.xp.int64)
        arrays = (space.nodes, space.sums, sizes)
        self.each(histograms.count_built_rows, families, first, first_slot, *arrays)
        space.histograms[first_slot : first_slot + families, ...] = 0.0

        column_bytes = 4 * histograms.STORED_WORDS * BINS
        row_bytes, width = space.bins.shape[1], 32
        while width * column_bytes > runtime.shared_bytes or width >= 2 * row_bytes:
            width //= 2
        tiles = _blocks(row_bytes, width)
        # One wave of blocks is enough where it fills the GPU nearly evenly.
        waves = (
            1 if runtime.multiprocessors % tiles <= runtime.multiprocessors // 16 else 4
        )
        shares = max(1, waves * runtime.multiprocessors // tiles)
        runtime.launch(
            histograms.storing_kernel(width),
            shares * tiles,
            histograms.STORING_THREADS,
            (
                first,
                first_slot,
                self._running_totals(sizes),
                runtime.reinterpret(space.bins, self.xp.int64),
                space.statistics,
                space.rows,
                space.nodes,
                space.histograms,
            ),
            width * column_bytes,
        )

    def find_splits(self, space: Workspace, step: Step) -> None:
        xp, search, (first, count, first_slot, may_read) = self.xp, space.search, step
        variant = Variant(
            search.criterion,
            search.random_cuts,
            search.constrained,
            search.has_categories,
        )
        shared = (
            search.draws,
            search.order_length,
            search.least_count,
            search.clipping_price,
            search.orderings,
            search.smoothing,
            space.columns,
            space.centres,
            space.orders,
            space.labels,
            space.statistics,
            space.rows,
            space.units,
            space.nodes,
            space.scores,
            space.sums,
            space.left_sums,
            space.sets,
        )
        if search.stop_at_constant:
            arrays = (space.statistics, space.rows, space.nodes, space.sums)
            self._by_warps(rows.close_constant, count, first, count, *arrays)
        chosen, fewest_rows = self.empty(0, xp.int64), 0
        width, tile_bytes = search.order_length, 0
        if first_slot >= 0:
            self._store_histograms(space, step)
        else:
            kernel = warp_search.warp_search_kernel(variant)
            self._by_warps(kernel, count, first, count, space.bins, *shared)
            fewest_rows, width = warp_search.SMALL_ROWS + 1, search.draws
            tile_bytes = 8 * BINS * min(space.sums.shape[1], histograms.TILE_CHANNELS)
            if may_read and count * width > 64 * self.runtime.multiprocessors:
                level = slice(first, first + count)
                is_large = space.sums[level, COUNT] >= fewest_rows
                chosen = xp.nonzero(is_large & (space.nodes[level, OPEN] == 1))[0]
                count = chosen.shape[0]
        if not count:
            return
        notes = (
            self.empty((count, search.draws)),
            self.empty((count, search.draws), xp.int64),
        )
        inputs = (chosen, *notes, space.by_column, space.histograms)
        for is_recording, blocks in ((False, count * width), (True, count)):
            arguments = (is_recording, first, first_slot, fewest_rows, *inputs, *shared)
            self.runtime.launch(
                block_search_kernel(variant), blocks, BLOCK, arguments, tile_bytes
            )

    def partition(self, space: Workspace, parents: Array) -> None:
        xp, count = self.xp, parents.shape[0]
        tiles = self.empty(count, xp.int64)
        self.each(rows.count_tiles, count, parents, space.nodes, space.sums, tiles)
        full = space.rows.shape[1] * space.rows.shape[2] // TILE_ROWS + 1
        most = full + min(count, full)
        arguments = (
            parents,
            self._running_totals(tiles),
            space.by_column,
            space.nodes,
            space.sums,
            space.sets,
            space.rows,
            self.empty(most, xp.int64),
            self.empty((most, WARP), xp.uint8),
        )
        lefts = self.empty(most, xp.int64)
        self._by_warps(rows.mark_tiles, most, *arguments, lefts)
        self._by_warps(
            rows.move_rows, most + count, *arguments, self._running_totals(lefts)
        )

    def assign_bins(
        self, block: Array, sources: Array, edges: Array, bins: Array
    ) -> None:
        words = self.runtime.reinterpret(bins, self.xp.int64)
        blocks = _blocks(block.shape[0], BLOCK) * words.shape[1]
        self.runtime.launch(
            prediction.assign_bins, blocks, BLOCK, (block, sources, edges, words)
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
        self.runtime.launch(
            prediction.add_leaf_values,
            _blocks(n_rows, BLOCK),
            BLOCK,
            (view(bins, self.xp.uint32), paths.roots, links, values, totals),
            BLOCK * row_bytes if row_bytes <= prediction.STAGED_ROW_BYTES else 0,
        )
