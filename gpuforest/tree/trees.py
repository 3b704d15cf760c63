"""The flat store of finished trees."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.formulas.layout import CHILD, SET_BYTES, SPLIT
from gpuforest.formulas.routing import CATEGORY_SPLIT, COLUMN_SHIFT
from gpuforest.kernels.workspace import Paths


class Trees(NamedTuple):
    """Any number of trees, each a run of nodes that begins with its root.

    Children come after their parent, the right one just after the left. A link's CHILD
    is the distance to the left child, and its SPLIT is packed as in `formulas.routing`.
    A leaf has CHILD 0 and NO_SPLIT.
    """

    offsets: Array  # (trees + 1,) int64: each tree's first node
    links: Array  # (nodes, 2) int32
    sets: Array  # (category splits, 32) uint8, in the order of their nodes
    counts: Array  # (nodes,) int32: distinct training rows
    weights: Array  # (nodes,) float64: their weight; in Newton boosting, hessian
    impurity: Array  # (nodes,) float64
    values: Array  # (nodes, value channels) float64

    @property
    def n_trees(self) -> int:
        return int(self.offsets.shape[0]) - 1

    def moved(self, move: Callable[[Array], Array]) -> "Trees":
        return Trees(*(move(array) for array in self))

    def paths(self) -> Paths:
        xp = namespace_of(self.links)
        set_rows = xp.empty_like(self.counts[:0])
        if self.sets.shape[0]:
            by_category = self.links[:, SPLIT] & CATEGORY_SPLIT != 0
            marks = xp.astype(by_category, xp.int32)
            set_rows = xp.cumulative_sum(marks, dtype=xp.int32) - marks
        return Paths(self.offsets[:-1], self.links, self.sets, set_rows)

    def section(self, start: int, stop: int, sets_before: int = 0) -> "Trees":
        """Give trees `start` to `stop` of a store on the host, sharing its memory.

        The trees before `start` have `sets_before` splits by category.
        """
        first, last = self.offsets[start], self.offsets[stop]
        sets = self.sets[sets_before:]
        if len(sets):
            by_category = self.links[first:last, SPLIT] & CATEGORY_SPLIT
            sets = sets[: np.count_nonzero(by_category)]
        return Trees(
            self.offsets[start : stop + 1] - first,
            self.links[first:last],
            sets,
            self.counts[first:last],
            self.weights[first:last],
            self.impurity[first:last],
            self.values[first:last],
        )

    def with_columns_from(self, first_column: int) -> "Trees":
        """Give a host store's trees with every split's column moved up."""
        links = self.links.copy()
        links[links[:, CHILD] > 0, SPLIT] += first_column << COLUMN_SHIFT
        return self._replace(links=links)


def empty_trees(channels: int) -> Trees:
    return Trees(
        np.zeros(1, np.int64),
        np.empty((0, 2), np.int32),
        np.empty((0, SET_BYTES), np.uint8),
        np.empty(0, np.int32),
        np.empty(0),
        np.empty(0),
        np.empty((0, channels)),
    )


def join(parts: Sequence[Trees]) -> Trees:
    """Put stores on the host one after another."""
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    fields = list(zip(*parts, strict=True))[1:]
    return Trees(np.cumsum(sizes), *(np.concatenate(field) for field in fields))


class Collector:
    """Copies batches of trees from a device straight into one store on the host."""

    _MARGIN = 1.05  # Trees of one forest differ little in size.

    def __init__(self, trees: int, channels: int) -> None:
        self._wanted, self._offsets = trees, [0]
        self._arrays = list(empty_trees(channels)[1:])
        self._used = [0] * len(self._arrays)

    @property
    def n_trees(self) -> int:
        return len(self._offsets) - 1

    def add(self, batch: Trees, download: Callable[[Array, Array], None]) -> None:
        """Add all of a batch, or on running out of memory, none."""
        offsets = np.empty(batch.n_trees + 1, np.int64)
        download(batch.offsets, offsets)
        ends = [
            used + part.shape[0]
            for used, part in zip(self._used, batch[1:], strict=True)
        ]
        done = self.n_trees + batch.n_trees
        ahead = self._MARGIN * (self._wanted - done) / done
        for index, part in enumerate(batch[1:]):
            array, used, end = self._arrays[index], self._used[index], ends[index]
            shape = (end + int(end * ahead), *array.shape[1:])
            if end > len(array) and not used:
                array = self._arrays[index] = np.empty(shape, array.dtype)
            elif end > len(array):
                array.resize(shape, refcheck=False)  # In place, and no view is left.
            download(part, array[used:end])
        self._offsets += (offsets[1:] + self._offsets[-1]).tolist()
        self._used = ends

    def trees(self) -> Trees:
        for array, used in zip(self._arrays, self._used, strict=True):
            array.resize((used, *array.shape[1:]), refcheck=False)
        return Trees(np.array(self._offsets, np.int64), *self._arrays)
