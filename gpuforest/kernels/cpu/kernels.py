"""The protocol on the CPU: how each kernel's work is cut into items for the threads."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.formulas import primitives
from gpuforest.formulas.entries import Entries
from gpuforest.formulas.layout import BINS, VALUES
from gpuforest.kernels.base import Item, Kernels, Result, Routine, Work
from gpuforest.kernels.cpu import (
    binning,
    bitmaps,
    job,
    measuring,
    rows,
    search,
    sparse,
    stored,
    traversal,
)
from gpuforest.kernels.cpu.compiler import Function, bind
from gpuforest.kernels.cpu.job import PLANE, QUAD, Division, Job, Packing
from gpuforest.kernels.cpu.lanes import WIDTH
from gpuforest.kernels.cpu.sparse import Sparse
from gpuforest.kernels.cpu.stored_entries import NO_LAYOUT, lay_out
from gpuforest.kernels.cpu.team import Body, Recording, driver, run_alone, team_of
from gpuforest.kernels.host import free_host_bytes
from gpuforest.kernels.linking import reachable
from gpuforest.kernels.pool import map_in_threads
from gpuforest.kernels.routines import fill
from gpuforest.kernels.workspace import ColumnEntries, Paths, Step, Workspace

_LEAST_SHARED_ITEMS = 2048  # Of a routine; fewer are not worth waking a thread for.
_MOST_SWEPT_NODES = 1024  # In a larger tree, each row walks down by itself.
_HISTOGRAM_BYTES = 1 << 30
_NO_INTEGERS = np.empty((0, 0), np.int64)
_NO_BINS, _NO_SCRATCH = np.empty((0, 0), np.uint8), np.empty((0, 0, 0), np.uint8)
_NO_REALS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NO_PACKING = Packing(_NO_BINS, _NO_INTEGERS, 0, 0, 0)

_driver = functools.cache(driver)
_routine: Any = None  # Bound for each routine.


def _run_line(item: int, worker: int, arguments: Any) -> None:
    chunk, length, _, rest = arguments
    for index in range(item * chunk, min((item + 1) * chunk, length)):
        _routine(index, *rest)


def _run_grid(item: int, worker: int, arguments: Any) -> None:
    chunk, length, across, rest = arguments
    start, stop = item * chunk, min((item + 1) * chunk, length)
    for outer in range(start // across, (stop + across - 1) // across):
        for inner in range(
            max(start - outer * across, 0), min(stop - outer * across, across)
        ):
            _routine(outer, inner, *rest)


@functools.cache
def _routine_driver(routine: Routine, is_grid: bool) -> tuple[Function, bool]:
    """Compile a routine, and tell whether threads may share it."""
    body = bind(_run_grid if is_grid else _run_line, _routine=routine)
    return driver(body, routine.__name__), primitives.add_at not in reachable(routine)


def _aligned(
    shape: tuple[int, ...], allocate: Callable[..., Array] = np.empty, dtype: Any = None
) -> Array:
    """Allocate on a cache line's boundary, so that no cell or row straddles two."""
    size = math.prod(shape)
    memory = allocate(size + 64, dtype)
    skip = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


class CpuKernels(Kernels):
    xp = np
    device = "cpu"
    name = "cpu"
    block_cells = 1 << 21
    batch_rows = 1 << 17
    reads_column_entries = True
    leaves_per_step = 1 / 16  # Steps are cheap, and splits made in vain are not.

    def __init__(self, threads: int, cancelled: threading.Event | None = None) -> None:
        self.threads, self._cancelled = threads, cancelled
        self._recording: Recording | None = None
        self._scratch: dict[tuple[int, int], tuple[Array, ...]] = {}
        self._sparse: tuple[Array, Sparse | None] = (None, None)
        self._sparse_slots: Array = np.empty((0, 0, 0))
        self._packed: tuple[Array, Packing] = (None, _NO_PACKING)

    def asarray(self, array: Array) -> Array:
        return np.ascontiguousarray(to_host(array))

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return np.empty(shape, dtype)

    def free_bytes(self) -> int:
        return free_host_bytes()

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        array = _aligned((shape,) if isinstance(shape, int) else shape, np.zeros, dtype)
        if self._recording is not None:
            self.each(fill, array.size, 0, array.reshape(-1))
        return array

    def replayable(self, work: Work) -> Work:
        if self._recording is not None:
            return work
        recording = self._recording = Recording(self.threads)
        try:
            work()
        finally:
            self._recording = None

        def replay() -> None:
            self._check_cancelled()
            recording.run()

        return replay

    def _check_cancelled(self) -> None:
        if self._cancelled is not None and self._cancelled.is_set():
            raise CancelledError

    def _call(
        self, kernel: Function, items: int, arguments: tuple[Any, ...], is_shared: bool
    ) -> None:
        is_shared = is_shared and items > 1 and self.threads > 1
        if self._recording is not None:
            self._recording.add(kernel, items, arguments, is_shared)
        elif is_shared:
            team_of(self.threads).run(kernel, items, arguments)
        else:
            run_alone(kernel, items, arguments)

    def _run(self, body: Body, items: int, *arguments: Any) -> None:
        self._check_cancelled()
        self._call(_driver(body), items, arguments, True)

    def each(
        self, routine: Routine, shape: int | tuple[int, int], *arguments: Any
    ) -> None:
        if isinstance(shape, int):
            length, across = shape, 0
        else:
            length, across = shape[0] * shape[1], shape[1]
        kernel, is_shared = _routine_driver(routine, across > 0)
        chunk = length
        if length >= _LEAST_SHARED_ITEMS and is_shared:
            chunk = -(-length // (8 * self.threads))
        if length:
            work = (chunk, length, across, arguments)
            self._call(kernel, -(-length // chunk), work, is_shared)

    def each_tile(
        self, routine: Routine, shape: tuple[int, int], *arguments: Any
    ) -> None:
        """Give a call all of a tile's lanes, so that its loops over them vectorise."""
        tiles, lanes = shape
        kernel, is_shared = _routine_driver(routine, True)
        self._call(kernel, tiles, (1, tiles, 1, (lanes, *arguments)), is_shared)

    def map(
        self, function: Callable[[Kernels, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Give each thread whole jobs if there are enough, as that needs no waiting."""
        if self.threads == 1 or len(items) < self.threads:
            yield from super().map(function, items)
            return
        cancelled = threading.Event()
        try:
            yield from map_in_threads(
                lambda item: function(CpuKernels(1, cancelled), item),
                items,
                self.threads,
            )
        finally:
            cancelled.set()

    def histogram_slots(
        self, wanted: int, rows: int, columns: int, bins: int, sparse_cells: int
    ) -> Array:
        # An odd number of cache lines keeps columns of few bins off one cache set.
        slot = (columns, VALUES + 1, (-(-bins // WIDTH) | 1) * WIDTH)
        # Tiles are padded, and lanes may be read past the last cell.
        sparse_slot = (
            VALUES + 1,
            sparse_cells
            and (sparse_cells + WIDTH * (self.threads + 2)) // WIDTH * WIDTH,
        )
        slot_bytes = 8 * (math.prod(slot) + math.prod(sparse_slot))
        # Small nodes gain nothing from a stored histogram, so the table bounds them.
        budget = min(_HISTOGRAM_BYTES, max(1 << 27, 64 * rows * columns))
        if wanted * slot_bytes > 1 << 24:
            budget = min(budget, self.spare_bytes() // 4)
        slots = min(wanted, budget // slot_bytes)
        self._sparse_slots = _aligned((slots, *sparse_slot), np.zeros)
        return _aligned((slots, *slot))

    def _chunks(self, statistics: Array) -> int:
        trees, n_rows, _ = statistics.shape
        return int(trees * -(-n_rows // rows.CHUNK_ROWS))

    def _measure_chunks(
        self, values: Array, is_signed: bool, maxima: Array, digits: Array
    ) -> None:
        items = maxima.shape[0] * maxima.shape[1]
        self._run(measuring.find_maxima, items, values, maxima)
        self._run(measuring.add_digits, items, values, is_signed, maxima, digits)

    def start_roots(self, space: Workspace) -> None:
        locks = self.zeros(len(space.statistics), np.int64)
        scratch = np.empty((self.threads, space.sums.shape[1] + 16))
        arrays = (space.statistics, space.labels, space.units, space.rows, space.sums)
        self._run(
            rows.start_roots_chunk,
            self._chunks(space.statistics),
            *arrays,
            locks,
            scratch,
        )

    def _search_scratch(self, space: Workspace) -> tuple[Array, ...]:
        key = width, outputs = space.sums.shape[1], space.labels.shape[1]
        if key not in self._scratch:
            cells = PLANE * max((job.TILE_COLUMNS + 1) * QUAD, width)
            length = job.MEMBERS + job.BLOCK_ROWS * outputs + 2 * width + 16
            integers = np.zeros((self.threads, length), np.int64)
            integers[:, job.OWN_BINS : job.OWN_BINS + BINS] = np.arange(BINS)
            self._scratch[key] = (
                _aligned((self.threads, cells), np.zeros),
                _aligned((self.threads, job.BLOCK_ROWS * QUAD)),
                _aligned((self.threads, 2, width, PLANE), np.zeros),
                np.zeros((self.threads, 2, width + 16)),
                integers,
            )
        return self._scratch[key]

    def _sparse_of(self, space: Workspace) -> Sparse | None:
        if space.column_entries is not None and self._sparse[0] is not space.histograms:
            threads, slots = self.threads, self._sparse_slots
            layout = lay_out(space.entries, threads) if len(slots) else NO_LAYOUT
            self._sparse = (
                space.histograms,
                Sparse(
                    space.entries,
                    space.column_entries,
                    layout,
                    slots,
                    np.zeros((threads, 8), np.int64),
                    np.zeros((threads, len(space.bins)), np.int64),
                    np.zeros((threads, len(space.entries.defaults)), np.int64),
                    np.empty((threads, sparse.MOST_LINKS, 2), np.int64),
                    _aligned((threads, len(layout.owners) * QUAD), np.zeros),
                ),
            )
        return self._sparse[1] if space.has_sparse else None

    def _search(self, space: Workspace, division: Division) -> None:
        tickets = _NO_INTEGERS
        if division.tiles * division.parts > 1:
            tickets = self.zeros(
                (division.size, job.FINISHED_PARTS + division.tiles), np.int64
            )
        work = Job(
            space.search,
            space.bins,
            space.by_column,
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
            space.histograms,
            self._packed[1],
            tickets,
            *self._search_scratch(space),
        )
        items = -(-division.size // division.run) * division.tiles * division.parts
        self._run(search.search_item, items, work, division, self._sparse_of(space))

    def find_splits(self, space: Workspace, step: Step) -> None:
        first, count, first_slot, _ = step
        threads, draws, length = (
            self.threads,
            space.search.draws,
            space.search.order_length,
        )
        n_rows, run = len(space.bins), -(-count // (16 * threads))
        if first_slot >= 0:
            if self._packed[0] is not space.bins:
                packing = stored.pack_columns(space.bins, space.by_column)
                self._packed = (space.bins, packing)
            n_columns = self._packed[1].packs
            tiles = -(-n_columns // job.TILE_COLUMNS)
            parts = min(
                2 * threads - 1 if threads == 1 else 2 * threads,
                n_rows // stored.PART_ROWS,
            )
            if threads > 1 and parts < 2 * threads and count < 8 * threads:
                tiles, parts = max(tiles, min(threads, n_columns)), 1
            if tiles >= 4 * threads:
                parts = 1
            family, extra = 1 if first == 0 else 2, threads * space.has_sparse
            if extra and parts < 2:  # The sparse tiles keep the other threads busy.
                tiles = -(-n_columns // job.TILE_COLUMNS)
            shares = (family, tiles + extra, max(parts, 1))
            self._search(
                space, Division(first, count, first_slot, *shares, 0, draws, extra)
            )
        elif threads > 1 and count < 64 * threads and n_rows > job.BLOCK_ROWS:
            self._search(
                space, Division(first, count, -1, 1, min(threads, draws), 1, 0, draws)
            )
        else:
            self._search(space, Division(first, count, -1, run, 1, 1, 0, length))
            return
        if draws < length:
            self._search(space, Division(first, count, -1, run, 1, 1, draws, length))

    def partition(
        self, space: Workspace, parents: Array, step: Step | None = None
    ) -> None:
        count, n_rows = len(parents), len(space.bins)
        run, parts = -(-count // (16 * self.threads)), 1
        if self.threads > 1 and count < 64 * self.threads and n_rows > rows.CHUNK_ROWS:
            run, parts = 1, self.threads
        spreading = None
        if space.has_sparse:
            codes = np.empty((self.threads, n_rows), np.uint8)
            spreading = (space.entries, space.column_entries, codes)
        self._run(
            rows.partition_item,
            -(-count // run) * parts,
            run,
            parts,
            parents,
            space.by_column,
            space.nodes,
            space.sums,
            space.sets,
            space.rows,
            self.zeros(count if parts > 1 else 0, np.int64),
            np.empty((self.threads, 2 * rows.CHUNK_ROWS), np.int32),
            spreading,
        )

    def sparse_leaves(
        self,
        by_row: tuple[Array, Entries],
        by_column: tuple[Array, ColumnEntries | None],
        links: Array,
        sets: Array,
        leaves: Array,
    ) -> None:
        if max(len(links) // len(leaves), len(leaves)) > _MOST_SWEPT_NODES:
            return super().sparse_leaves(by_row, by_column, links, sets, leaves)
        states, columns = (
            np.empty((2, len(links)), np.int32),
            (by_column[0], by_row[1], by_column[1]),
        )
        self._run(sparse.sweep_tree, len(leaves), *columns, links, sets, states, leaves)

    def assign_bins(
        self, block: Array, sources: Array, starts: Array, edges: Array, bins: Array
    ) -> None:
        block = block if type(block) is np.ndarray else to_host(block)
        n_rows, n_features = block.shape
        strides = (n_features, 1)
        if not block.flags.c_contiguous and block.flags.f_contiguous:
            block, strides = block.T, (1, n_rows)
        arguments = (block.ravel(), *strides, sources, starts, edges, bins)
        scratch = binning.scratch(bins, self.threads, block.dtype)
        items = -(-n_rows // binning.CHUNK_ROWS)
        self._run(binning.assign_bins, items, *arguments, *scratch)

    def _traverse_by_bitmaps(
        self, bins: Array, paths: Paths, values: Array, totals: Array, leaves: Array
    ) -> None:
        (n_rows, row_bytes), done = bins.shape, 0
        # Laying out a split costs as much as sweeping it over a few blocks.
        states = min(n_rows, bitmaps.MOST_STATES)
        while done < len(paths.roots):
            rest = paths._replace(roots=paths.roots[done:])
            program = bitmaps.empty_program(len(rest.roots), row_bytes)
            self._run(bitmaps.write_program, 1, states, rest, values, program)
            lines = bitmaps.scratch_lines(program, row_bytes)
            scratch = _aligned(
                (self.threads, lines, bitmaps.MASK_BYTES), dtype=np.uint8
            )
            output = done * values.shape[1] % max(totals.shape[1], 1)
            arrays = (program, scratch, bins, rest, values, totals, leaves[done:])
            blocks = -(-n_rows // bitmaps.BLOCK_ROWS)
            self._run(bitmaps.traverse_block, blocks, output, *arrays)
            done += int(program.sizes[bitmaps.TREES])

    def _traverse(
        self, bins: Array, by_column: Array | None, paths: Paths, *outputs: Array
    ) -> None:
        (n_rows, row_bytes), block = bins.shape, traversal.BLOCK_ROWS
        trees = len(paths.roots)
        is_plain = by_column is None and self._recording is None
        if is_plain and bitmaps.is_worthwhile(n_rows, row_bytes, paths):
            return self._traverse_by_bitmaps(bins, paths, *outputs)
        chunks = 2 * self.threads if self.threads > 1 else 1
        # A chunk's bins stay in cache, and Ctrl-C does not wait long for its trees.
        most = min((1 << 20) // row_bytes, (1 << 24) // max(1, trees))
        most = max(1, min(64, most // block))
        chunk, scratch = block * min(most, -(-n_rows // (block * chunks))), _NO_SCRATCH
        # Turning rows into columns costs a byte as much as a walk costs in 40 trees.
        if by_column is None and n_rows >= block and row_bytes < 40 * trees:
            scratch = _aligned((self.threads, row_bytes, chunk + 64), dtype=np.uint8)
        by_column = _NO_BINS if by_column is None else by_column
        arrays = (bins, by_column, scratch, paths, *outputs)
        if n_rows:
            self._run(traversal.traverse, -(-n_rows // chunk), chunk, *arrays)

    def find_leaves(
        self, bins: Array, paths: Paths, by_column: Array | None = None
    ) -> Array:
        leaves = np.empty((len(paths.roots), len(bins)), np.int32)
        self._traverse(bins, by_column, paths, _NO_REALS, _NO_REALS, leaves)
        return leaves

    def add_leaf_values(
        self,
        bins: Array,
        paths: Paths,
        values: Array,
        totals: Array,
        by_column: Array | None = None,
    ) -> None:
        self._traverse(bins, by_column, paths, values, totals, _NO_LEAVES)
