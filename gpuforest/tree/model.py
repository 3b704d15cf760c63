"""A fitted ensemble: its bins, its trees, and how they add up."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning
from gpuforest.data.limits import check_limit
from gpuforest.data.schema import Schema
from gpuforest.data.table import Table
from gpuforest.formulas.layout import BINS, CHILD, MISSING_BIN, SPLIT
from gpuforest.formulas.routing import (
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    MAX_COLUMNS,
    threshold_goes_right,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Paths
from gpuforest.tree.recoding import Recoding
from gpuforest.tree.trees import Trees, join


class _Resident(NamedTuple):
    """What prediction reads, on one device."""

    sources: Array
    starts: Array
    edges: Array
    paths: Paths
    values: Array
    baseline: Array
    recoding: Recoding


def _ends_with(whole: Binning, part: Binning) -> bool:
    return all(
        np.array_equal(old[len(old) - len(new) :], new)
        for name in ("sources", "is_category", "bin_counts", "edges")
        for old, new in [(getattr(whole, name), getattr(part, name))]
    )


@dataclass(frozen=True, eq=False)
class Model:
    """Host arrays that give a row's total: the baseline plus its leaves' values.

    Where the baseline is longer than a leaf's values, the trees take its entries in
    turn, as a multiclass booster's do. A forest divides the total by its trees.
    """

    binning: Binning
    trees: Trees
    baseline: Array  # (outputs,) float64
    recoding: Recoding = field(default_factory=Recoding.none)
    _residents: dict[Any, _Resident] = field(
        default_factory=dict, init=False, repr=False
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.binning, self.trees, self.baseline, self.recoding)

    @property
    def trees_per_round(self) -> int:
        return int(self.baseline.shape[0] // self.trees.values.shape[1])

    @property
    def n_rounds(self) -> int:
        return self.trees.n_trees // self.trees_per_round

    def section(self, start: int, stop: int) -> "Model":
        """Give trees `start` to `stop` alone, with no baseline."""
        baseline = np.zeros(self.trees.values.shape[1])
        return replace(self, trees=self.trees.section(start, stop), baseline=baseline)

    def with_values(self, values: Array) -> "Model":
        """Give the same splits with other node values, and no baseline."""
        trees = self.trees._replace(values=values)
        return replace(self, trees=trees, baseline=np.zeros(values.shape[1]))

    def extended(self, later: "Model") -> "Model":
        """Append another model's trees, which may have been grown on other bins."""
        binning = self.binning
        first_column = binning.n_columns - later.binning.n_columns
        # In a recoded column, equal edges no longer mean equal bins.
        is_recoded = (self.recoding.columns >= first_column).any()
        if is_recoded or not _ends_with(binning, later.binning):
            binning, first_column = binning.joined(later.binning), binning.n_columns
            check_limit(binning.n_columns, MAX_COLUMNS, "The model", "columns of bins")
        trees = join([self.trees, later.trees.with_columns_from(first_column)])
        return replace(self, binning=binning, trees=trees)

    @cached_property
    def _set_rows(self) -> Array:
        return self.trees.paths().set_rows

    def left_bins(self, nodes: Array) -> Array:
        """Mark the bins that some splits send left: (nodes, 256)."""
        splits = self.trees.links[nodes, SPLIT]
        is_left = ~threshold_goes_right(splits[:, None], np.arange(BINS))
        if (by_set := splits & CATEGORY_SPLIT != 0).any():
            sets = self.trees.sets[self._set_rows[nodes[by_set]]]
            is_left[by_set] = np.unpackbits(sets, axis=1, bitorder="little")
        return is_left

    def level_bins(self, column: int, n_levels: int) -> Array:
        """Give the bin of each level, in a column whose feature has that many."""
        bins = self.recoding.bins_of(column)
        if bins is None:
            return 1 + np.searchsorted(
                self.binning.edges_of(column), np.arange(n_levels)
            )
        return bins

    def recoded(self, old: Schema, new: Schema, keeps_order: bool = False) -> "Model":
        """Give the same trees, for tables of a schema that extends `old`.

        A level that `old` lacks is missing. With `keeps_order`, one of an ordered
        feature goes with the level before it, so that monotonic trees stay so.
        """
        tables, pairs = {}, zip(old.features, new.features, strict=True)
        for index, (before, now) in enumerate(pairs):
            if not before.levels:
                continue
            is_same = before.levels == now.levels
            codes = slice(-1) if is_same else before.codes_of(now, keeps_order)
            for column in np.flatnonzero(self.binning.sources == index).tolist():
                if not is_same or column in self.recoding.columns:
                    bins = self.level_bins(column, len(before.levels))
                    tables[column] = np.append(bins, MISSING_BIN)[codes]
        return replace(self, recoding=Recoding.of(tables))

    def split_features(self) -> Array:
        """Give the feature that each node splits on, and -1 for a leaf."""
        links = self.trees.links
        features = self.binning.sources[links[:, SPLIT] >> COLUMN_SHIFT]
        return np.where(links[:, CHILD] > 0, features, -1)

    def impurity_decreases(self) -> Array:
        """Give the weighted impurity that each feature removes: (trees, features)."""
        trees, features = self.trees, self.split_features()
        parents = np.flatnonzero(features >= 0)
        left = parents + trees.links[parents, CHILD]
        mass = trees.weights * trees.impurity
        decreases = np.maximum(mass[parents] - mass[left] - mass[left + 1], 0.0)
        owners = np.searchsorted(trees.offsets, parents, side="right") - 1
        shape = (trees.n_trees, self.binning.n_features)
        cells = owners * shape[1] + features[parents]
        return np.bincount(cells, decreases, shape[0] * shape[1]).reshape(shape)

    def resident(self, kernels: Kernels) -> _Resident:
        """Give the model on the kernels' device, where it stays for later calls."""
        key = (kernels.name, kernels.xp.__name__, str(kernels.device))
        if key not in self._residents:
            move = kernels.asarray
            self._residents[key] = _Resident(
                move(self.binning.sources),
                move(self.binning.starts),
                move(self.binning.edges),
                Paths(*map(move, self.trees.paths())),
                move(self.trees.values),
                move(self.baseline),
                self.recoding.moved(move),
            )
        return self._residents[key]

    def binned_blocks(
        self, kernels: Kernels, table: Table
    ) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive runs of the table's rows, with their bins."""
        resident = self.resident(kernels)
        for start, block in table.blocks(kernels.block_cells):
            rows = block.shape[0]
            bins = kernels.empty((rows, self.binning.row_bytes), kernels.xp.uint8)
            block = kernels.asarray(block)
            kernels.assign_bins(
                block, resident.sources, resident.starts, resident.edges, bins
            )
            resident.recoding.assign_bins(kernels, block, resident.sources, bins)
            yield slice(start, start + rows), bins

    def bins(self, kernels: Kernels, table: Table) -> Array:
        blocks = [bins for _, bins in self.binned_blocks(kernels, table)]
        return blocks[0] if len(blocks) == 1 else kernels.xp.concat(blocks)

    def _start_totals(self, kernels: Kernels, rows: int) -> Array:
        totals = kernels.empty((rows, self.baseline.shape[0]))
        totals[...] = self.resident(kernels).baseline
        return totals

    def totals(self, kernels: Kernels, table: Table) -> Array:
        """Give (rows, outputs) totals, on the kernels' device."""
        resident = self.resident(kernels)
        totals = self._start_totals(kernels, table.n_rows)
        for rows, bins in self.binned_blocks(kernels, table):
            kernels.add_leaf_values(
                bins, resident.paths, resident.values, totals[rows, :]
            )
        return totals

    def staged_totals(self, kernels: Kernels, table: Table) -> Iterator[Array]:
        """Yield the totals after each round, each in an array of its own."""
        with kernels.activate():
            resident = self.resident(kernels)
            bins = self.bins(kernels, table)
            totals = self._start_totals(kernels, table.n_rows)
        width = self.trees_per_round
        for first in range(0, self.trees.n_trees, width):
            with kernels.activate():
                roots = resident.paths.roots[first : first + width]
                paths = resident.paths._replace(roots=roots)
                kernels.add_leaf_values(bins, paths, resident.values, totals)
                stage = kernels.xp.asarray(totals, copy=True)
            yield stage

    def leaves(self, kernels: Kernels, table: Table) -> Array:
        """Give each row's leaf, counted from its tree's root: (trees, rows) int32."""
        paths = self.resident(kernels).paths
        return kernels.find_leaves(self.bins(kernels, table), paths)
