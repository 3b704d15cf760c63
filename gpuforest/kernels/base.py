"""The protocol that the three kernel sets implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from gpuforest.arrays import Array, Namespace
from gpuforest.kernels import routines
from gpuforest.kernels.best_first import rank_splits
from gpuforest.kernels.workspace import Paths, Step, Workspace

Item = TypeVar("Item")
Result = TypeVar("Result")
Routine = Callable[..., None]
Work = Callable[[], None]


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

    def activate(self) -> AbstractContextManager[Any]:
        """Enter this around any work on the set's arrays."""
        return nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        """Enter this around a whole fit, in place of `activate`."""
        return self.activate()

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Give an array of any library as a C-contiguous one on this device."""

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype=dtype or self.xp.float64, device=self.device)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.device)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    @abstractmethod
    def free_bytes(self) -> int:
        """Give the memory that new arrays may take."""

    def require(self, needed: int, purpose: str) -> None:
        """Refuse work that cannot fit, before it starts."""
        if needed > 1 << 16 and needed > (free := self.free_bytes()):
            raise MemoryError(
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
        """
        return work

    def histogram_slots(self, wanted: int, columns: int, bins: int) -> Array:
        """Allocate up to `wanted` histograms of one value channel, as memory allows."""
        return self.empty((wanted, 0))

    @abstractmethod
    def magnitudes(self, statistics: Array) -> Array:
        """Give each tree's sum of weights and sum of absolute values: (trees, 2)."""

    def weighted_sum(self, values: Array, weights: Array) -> Array:
        """Give a rounded sum of products, and that of the weights: ones if empty."""
        xp = self.xp
        if weights.shape[0] == 0:
            return xp.stack([xp.sum(values), self.zeros(()) + values.shape[0]])
        return xp.stack([xp.sum(values * weights), xp.sum(weights)])

    @abstractmethod
    def plant(self, space: Workspace) -> None:
        """Round the statistics, list each root's rows, and add them to its sums."""

    @abstractmethod
    def find_splits(self, space: Workspace, step: Step) -> None:
        """Give each open node its best GAIN, SPLIT, NEXT_BIN, left sums and set.

        A node with no valid split is left as it is.
        """

    @abstractmethod
    def partition(self, space: Workspace, parents: Array) -> None:
        """Copy the parents' rows to the other list, each left child's first.

        A parent of -1 is none.
        """

    def rank_splits(self, space: Workspace, ranking: Array) -> None:
        """Fill (trees, splits) with the nodes that best-first growth takes, then -1.

        Nodes that are not yet split count as having no children. Among equal gains,
        the node that came to exist first is taken.
        """
        trees, splits = ranking.shape
        heaps = self.empty((trees, splits + 1), self.xp.int64)
        self.each(rank_splits, trees, space.nodes, space.scores, heaps, ranking)

    def assign_bins(
        self, block: Array, sources: Array, edges: Array, bins: Array
    ) -> None:
        """Bin column `sources[j]` of a block of floats by `edges[j]`, into `bins`."""
        shape = (block.shape[0], sources.shape[0])
        self.each(routines.assign_bin, shape, block, sources, edges, bins)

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
