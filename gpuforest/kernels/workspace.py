"""The arrays and settings that the grower hands to the kernels."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.formulas.entries import Entries


class Search(NamedTuple):
    """How to look for a split."""

    criterion: int
    draws: int  # Columns tried in every node. More follow only while none can split.
    order_length: int  # Columns in a node's order.
    is_shuffled: bool  # Otherwise a draw's column is the draw's own number.
    least_count: float
    random_cuts: bool
    stop_at_constant: bool  # Leave whole a node whose targets are all equal.
    constrained: bool
    clipping_price: float
    has_categories: bool
    orderings: int  # The most value channels by which a node sorts categories.
    smoothing: float


class Step(NamedTuple):
    """The newest nodes: the roots, or pairs of siblings."""

    first: int
    size: int
    # Nodes with this slot or a later one need a histogram built. Their siblings hold
    # their parent's, to subtract it from. -1 if the step stores no histograms.
    first_slot: int
    may_read: bool  # Whether a kernel may wait for the device to size its work.


class Paths(NamedTuple):
    """What it takes to lead rows to leaves."""

    roots: Array  # (trees,) int64
    links: Array  # (nodes, 2 or more) int32: CHILD and SPLIT
    sets: Array  # (category splits, 32) uint8
    set_rows: Array  # (nodes,) int32; empty if `sets` has a row per node, or none


class ColumnEntries(NamedTuple):
    """The sparse columns' entries again, by column, for a set that asks for them."""

    starts: Array  # (sparse columns + 1,) int64
    rows: Array  # int32
    codes: Array  # uint8: the bin


@dataclass
class Workspace:
    """A batch of growing trees. `formulas.layout` names the arrays' columns."""

    search: Search
    bins: Array  # (rows, columns padded to a multiple of 8) uint8
    by_column: Array  # (columns, rows) uint8
    entries: Entries  # The columns after those of `by_column`.
    column_entries: ColumnEntries | None
    columns: Array  # (columns, 3 + group words) int32
    centres: Array  # flat float64: a typical value of each bin, as `cut_between` says
    orders: Array  # flat int32: orders of columns; -1 is no column
    labels: Array  # (rows, outputs) int32 value channels; (0, 0) in regression
    # (trees, rows, 1 + regression outputs) float64: weight, then weight * target.
    # A row of weight zero is not in the tree.
    statistics: Array
    rows: Array  # (2, trees, rows) int32: a node's rows lie in list `depth % 2`
    tags: Array  # What the kernel set keeps beside the rows, as it pleases.
    units: Array  # (trees or capacity, 7) float64
    nodes: Array  # (capacity, 12 + group words) int32
    scores: Array  # (capacity, 3) float64
    sums: Array  # (capacity, 2 + value channels) float64
    left_sums: Array  # The same, for the left side of the node's best split.
    sets: Array  # (capacity, 32) uint8; empty without categorical columns
    histograms: Array  # A row for each slot, laid out as the kernel set pleases.

    @property
    def has_sparse(self) -> bool:
        return bool(self.entries.defaults.shape[0])
