"""The protocol that the three kernel sets implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from gpuforest.arrays import Array, Namespace, to_host
from gpuforest.formulas.entries import Entries, store_draft_leaf
from gpuforest.kernels import measuring, routines
from gpuforest.kernels.best_first import rank_splits
from gpuforest.kernels.workspace import ColumnEntries, Paths, Step, Workspace

Item = TypeVar("Item")
Result = TypeVar("Result")
Routine = Callable[..., None]
Work = Callable[[], None]

_RETRIES = 12


class Refusal(MemoryError):
    """Work that would not fit in the free memory, however it were batched."""


class Kernels(ABC):
    """Loops and memory layout for one device. Results never depend on the set."""

    xp: Namespace
    device: Any
    name: str  # "cpu" or "cuda:N"

    # Sizes that suit the device.
    block_cells: int  # Cells of a table to convert or bin at once.
    batch_rows: int  # Rows, summed over trees, to grow at once.
    threads: int = 1  # Calls that `map` runs side by side.
    rounds_per_read: int = 1  # Boosting rounds between two looks at the scores.
    leaves_per_step: float = 0.5  # Share of the leaf limit that a step may split.
    least_stored_share = 0.5  # Of the columns, drawn, for stored histograms to pay.

    keeps_tables = False  # Whether host data that is read twice is best kept here.
    reads_column_entries = False  # Such a set gains from even a few sparse columns.
    _most_bytes = 1 << 62

    def activate(self) -> AbstractContextManager[Any]:
        """Enter this around any work on the set's arrays."""
        return nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        """Enter this around a whole fit, in place of `activate`."""
        return self.activate()

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Give an array of any library as a C-contiguous one on this device."""

    def download(self, array: Array, target: Array) -> None:
        """Copy a C-contiguous array on this device into one like it on the host."""
        target[...] = to_host(array)

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype=dtype or self.xp.float64, device=self.device)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.device)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    @abstractmethod
    def free_bytes(self) -> int:
        """Give the memory that new arrays may take."""

    def spare_bytes(self) -> int:
        """Give the memory by which to size batches and buffers."""
        return min(self.free_bytes(), self._most_bytes)

    def retrying(self, work: Callable[[], Result]) -> Result:
        """Do work that sizes itself by `spare_bytes`, with less each time that fails.

        Other programs take memory too, and not every allocator tells what it has.
        """
        for _ in range(_RETRIES):
            try:
                return work()
            except Refusal:
                raise
            except MemoryError:
                pass  # Leaving this block frees the arrays that the traceback holds.
            self._most_bytes = self.spare_bytes() // 4
            self.block_cells = min(self.block_cells, max(self._most_bytes // 32, 1))
        return work()

    def require(self, needed: int, purpose: str) -> None:
        """Refuse work that cannot fit, before it starts."""
        if needed > 1 << 16 and needed > (free := self.free_bytes()):
            raise Refusal(
                f"{purpose} needs {needed:,} bytes on {self.name}, "
                f"and {free:,} are free."
            )

    @abstractmethod
    def each(
        self, routine: Routine, shape: int | tuple[int, int], *arguments: Any
    ) -> None:
        """Call `routine(*index, *arguments)` for every index of `shape`, in any order.

        A routine is a formula that also reads and writes arrays by index. It branches
        and loops only on what all items share (Python scalars, shapes, `anywhere`), so
        it runs as well on an array of all the indices as in a thread for each.
        Arguments are C-contiguous arrays and Python scalars.
        """

    def each_tile(
        self, routine: Routine, shape: tuple[int, int], *arguments: Any
    ) -> None:
        """Call `routine(tile, first, count, *arguments)` to cover (tiles, lanes).

        A call takes `count` lanes from `first` on. This suits long routines whose
        branches depend only on the tile, and whose innermost loops are over lanes.
        """
        self.each(routine, shape, 1, *arguments)

    def map(
        self, function: Callable[["Kernels", Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Run independent jobs, each with the kernels to use, and yield in order."""
        return (function(self, item) for item in items)

    def replayable(self, work: Work) -> Work:
        """Speed up repeats of work that calls nothing but this set's methods.

        Its Python code may not run again, so it must neither read nor upload arrays.
        Inside other such work, it just becomes a part of that.
        """
        return work

    def histogram_slots(
        self, wanted: int, rows: int, columns: int, bins: int, sparse_cells: int
    ) -> Array:
        """Allocate up to `wanted` histograms of one value channel, as memory allows.

        `columns` and their most `bins` are those that are not sparse.
        """
        return self.empty((wanted, 0))

    def row_tags(self, trees: int, rows: int) -> Array:
        """Allocate `Workspace.tags`, for rows of one label and a fixed weight."""
        return self.empty((0, 0, 0), self.xp.uint32)

    def running_totals(self, whole: Array) -> Array:
        """Give cumulative sums of whole numbers along the last of one or two axes."""
        return self.xp.cumulative_sum(whole, axis=-1)

    def measure(self, values: Array, is_signed: bool = False) -> Array:
        """Total each line of (lines, rows, fields) floats, or else their magnitudes.

        The result is the same in any order, and as `measuring` describes.
        """
        lines, chunks = values.shape[0], measuring.count_chunks(values.shape[1])
        parts, measures = measuring.PARTS, self.empty((lines, 2 * measuring.PARTS))
        maxima = self.empty((lines, chunks, parts))
        digits = self.empty((lines, chunks, parts * measuring.DIGITS), self.xp.int64)
        self._measure_chunks(values, is_signed, maxima, digits)
        self.each(measuring.add_chunks, (lines, parts), maxima, digits, measures)
        return measures

    @abstractmethod
    def _measure_chunks(
        self, values: Array, is_signed: bool, maxima: Array, digits: Array
    ) -> None:
        """Make the two passes, dividing each line's rows among chunks in any way."""

    def add_by_leaf(
        self, amounts: Array, scales: Array, leaves: Array, sums: Array
    ) -> None:
        """Round (trees, rows) amounts by each tree's scale, and add them to leaves."""
        self.each(routines.add_to_leaf, amounts.shape, amounts, scales, leaves, sums)

    @abstractmethod
    def start_roots(self, space: Workspace) -> None:
        """Round the statistics, list each root's rows, and add them to its sums."""

    @abstractmethod
    def find_splits(self, space: Workspace, step: Step) -> None:
        """Give each open node its best GAIN, SPLIT, NEXT_BIN, left sums and set.

        A node with no valid split is left as it is.
        """

    @abstractmethod
    def partition(
        self, space: Workspace, parents: Array, step: Step | None = None
    ) -> None:
        """Copy the parents' rows to the other list, each left child's first.

        A parent of -1 is none, and one with no open child may be skipped. `step` is
        that of the children, if they are to be searched.
        """

    def sparse_leaves(
        self,
        by_row: tuple[Array, Entries],
        by_column: tuple[Array, ColumnEntries | None],
        links: Array,
        sets: Array,
        leaves: Array,
    ) -> None:
        """Do `find_leaves` for a draft, given both kinds of column in both layouts."""
        self.each(store_draft_leaf, leaves.shape, *by_row, links, sets, leaves)

    def rank_splits(self, space: Workspace, ranking: Array) -> None:
        """Fill (trees, splits) with the nodes that best-first growth takes, then -1.

        Nodes that are not yet split count as having no children. Among equal gains,
        the node that came to exist first is taken.
        """
        trees, splits = ranking.shape
        heaps = self.empty((trees, splits + 1), self.xp.int64)
        self.each(rank_splits, trees, space.nodes, space.scores, heaps, ranking)

    def assign_bins(
        self, block: Array, sources: Array, starts: Array, edges: Array, bins: Array
    ) -> None:
        """Bin a block of floats into `bins`, by the arrays of a `Binning`.

        The block may have any layout, and be on the host.
        """
        block = self.asarray(block)
        shape = (block.shape[0], sources.shape[0])
        self.each(routines.assign_bin, shape, block, sources, starts, edges, bins)

    def find_leaves(
        self, bins: Array, paths: Paths, by_column: Array | None = None
    ) -> Array:
        """Give each row's leaf, counted from the tree's root: (trees, rows) int32.

        `by_column` is the same bins transposed, for a set that would otherwise do so.
        """
        shape = (paths.roots.shape[0], bins.shape[0])
        leaves = self.empty(shape, self.xp.int32)
        self.each(routines.store_leaf, shape, bins, *paths, leaves)
        return leaves

    def add_leaf_values(
        self,
        bins: Array,
        paths: Paths,
        values: Array,
        totals: Array,
        by_column: Array | None = None,
    ) -> None:
        """Add each row's leaf values to `totals`, tree after tree.

        Where `totals` is wider than `values`, the trees take its columns in turn.
        """
        self.each(routines.add_leaf_values, bins.shape[0], bins, *paths, values, totals)
