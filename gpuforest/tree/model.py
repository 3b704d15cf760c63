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
from gpuforest.tree.compaction import compact
from gpuforest.tree.reading import BinReader
from gpuforest.tree.recoding import Recoding
from gpuforest.tree.trees import Trees, join


class _Resident(NamedTuple):
    """What prediction reads, on one device."""

    reader: BinReader
    paths: Paths
    values: Array
    baseline: Array

    def start_totals(self, kernels: Kernels, rows: int) -> Array:
        totals = kernels.empty((rows, self.baseline.shape[0]))
        totals[...] = self.baseline
        return totals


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

    def compacted(self, *, in_place: bool = False) -> "Model":
        """Give the same trees, with only the columns and thresholds that they use.

        The result does not read the training bins. `in_place` rewrites these trees,
        which saves a copy and leaves this model of no use.
        """
        links = self.trees.links if in_place else self.trees.links.copy()
        binning, recoding = compact(self.binning, self.recoding, links[:, SPLIT])
        return Model(binning, self.trees._replace(links=links), self.baseline, recoding)

    def section(self, start: int, stop: int) -> "Model":
        """Give trees `start` to `stop` alone, with no baseline."""
        root = self.trees.offsets[start]
        sets_before = int(self._set_rows[root]) if len(self.trees.sets) else 0
        trees = self.trees.section(start, stop, sets_before)
        baseline = np.zeros(trees.values.shape[1])
        return replace(self, trees=trees, baseline=baseline).compacted()

    def with_values(self, values: Array) -> "Model":
        """Give the same splits with other node values, and no baseline."""
        trees = self.trees._replace(values=values)
        return replace(self, trees=trees, baseline=np.zeros(values.shape[1]))

    def extended(self, later: "Model") -> "Model":
        """Append another model's trees, which may have been grown on other bins."""
        binning = self.binning.joined(later.binning)
        check_limit(binning.n_columns, MAX_COLUMNS, "The model", "columns of bins")
        trees = later.trees.with_columns_from(self.binning.n_columns)
        whole = replace(self, binning=binning, trees=join([self.trees, trees]))
        return whole.compacted(in_place=True)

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

    def feature_gains(
        self, tree_weights: Array | None = None, as_shares: bool = False
    ) -> Array:
        """Give the weighted impurity that each feature removes, summed over the trees.

        With `as_shares`, each tree's gains first add up to one, unless it has none.
        """
        trees = self.trees
        parents = np.flatnonzero(trees.links[:, CHILD])
        left = parents + trees.links[parents, CHILD]
        mass = trees.weights * trees.impurity
        gains = np.maximum(mass[parents] - mass[left] - mass[left + 1], 0.0)
        owners = np.searchsorted(trees.offsets, parents, side="right") - 1
        if as_shares:
            totals = np.bincount(owners, gains)
            gains /= (totals + (totals == 0.0))[owners]
        if tree_weights is not None:
            gains *= tree_weights[owners]
        features = self.binning.sources[trees.links[parents, SPLIT] >> COLUMN_SHIFT]
        return np.bincount(features, gains, self.binning.n_features).astype(float)

    def resident(self, kernels: Kernels) -> _Resident:
        """Give the model on the kernels' device, where it stays for later calls."""
        key = (kernels.name, kernels.xp.__name__, str(kernels.device))
        if key not in self._residents:
            move = kernels.asarray
            self._residents[key] = _Resident(
                BinReader(kernels, self.binning, self.recoding),
                Paths(*map(move, self.trees.paths())),
                move(self.trees.values),
                move(self.baseline),
            )
        return self._residents[key]

    def binned_blocks(
        self, kernels: Kernels, table: Table
    ) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive runs of rows, with bins that last until the next run."""
        return self.resident(kernels).reader.blocks(kernels, table)

    def bins(self, kernels: Kernels, table: Table) -> Array:
        whole = kernels.empty((table.n_rows, self.binning.row_bytes), kernels.xp.uint8)
        for rows, bins in self.binned_blocks(kernels, table):
            whole[rows, :] = bins
        return whole

    def totals(self, kernels: Kernels, table: Table) -> Array:
        """Give (rows, outputs) totals, on the kernels' device."""
        resident = self.resident(kernels)
        totals = resident.start_totals(kernels, table.n_rows)
        for rows, bins in resident.reader.blocks(kernels, table):
            kernels.add_leaf_values(
                bins, resident.paths, resident.values, totals[rows, :]
            )
        return totals

    def staged_totals(self, kernels: Kernels, table: Table) -> Iterator[Array]:
        """Yield the totals after each round, each in an array of its own."""
        with kernels.activate():
            resident = self.resident(kernels)
            bins = self.bins(kernels, table)
            totals = resident.start_totals(kernels, table.n_rows)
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
        leaves = kernels.empty((self.trees.n_trees, table.n_rows), kernels.xp.int32)
        for rows, bins in self.binned_blocks(kernels, table):
            leaves[:, rows] = kernels.find_leaves(bins, paths)
        return leaves
