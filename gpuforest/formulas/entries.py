"""Sparse columns, which store only the bins that differ from their default."""

from typing import NamedTuple

from gpuforest.formulas.elementary import maximum, minimum
from gpuforest.formulas.layout import CHILD, SPLIT
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.formulas.routing import BIN_MASK, COLUMN_SHIFT, goes_right

BIN_BITS = 8


class Entries(NamedTuple):
    """They follow the columns that have a byte for each row, and are numeric.

    `defaults` and `cells` have a row for each of them, and are empty if there is none.
    """

    first: Value  # The number of the first one.
    starts: Value  # (rows + 1,) int64: where each row's entries begin
    codes: Value  # int32, rising in a row: the column less `first`, then the bin
    defaults: Value  # int32: the bin of a row with no entry
    cells: Value  # int64, with one more row: the bins of all earlier sparse columns


def sparse_bin(entries: Entries, row: Value, column: Value) -> Value:
    number = maximum(integer(column) - entries.first, 0)
    key = number << BIN_BITS
    low = entries.starts[row] + 0 * key
    stop = entries.starts[row + 1] + 0 * key
    last = entries.codes.shape[0] - 1
    high = stop
    while anywhere(low < high):
        middle = (low + high) >> 1
        is_below = (low < high) & (entries.codes[minimum(middle, last)] < key)
        low = where(is_below, middle + 1, low)
        high = where(is_below, high, middle)
    found = integer(entries.codes[minimum(low, last)])
    usual = integer(entries.defaults[number])
    return where((low < stop) & (found >> BIN_BITS == number), found & BIN_MASK, usual)


def bin_at(bins: Value, entries: Entries, row: Value, column: Value) -> Value:
    """Give a training row's bin in a column of either kind."""
    is_sparse = column >= entries.first
    code = integer(bins[row, where(is_sparse, 0 * column, column)])
    if anywhere(is_sparse):
        code = where(is_sparse, sparse_bin(entries, row, column), code)
    return code


def step_down_draft(
    row: Value, node: Value, bins: Value, entries: Entries, links: Value, sets: Value
) -> Value:
    """Give the child that takes a training row, or the node itself if it is a leaf."""
    split = integer(links[node, SPLIT])
    child = integer(links[node, CHILD])
    code = bin_at(bins, entries, row, split >> COLUMN_SHIFT)
    return node + child + integer(goes_right(split, code, sets, node) & (child > 0))


def store_draft_leaf(
    tree: Value,
    row: Value,
    bins: Value,
    entries: Entries,
    links: Value,
    sets: Value,
    leaves: Value,
) -> None:
    node = integer(tree)
    while anywhere(links[node, CHILD] > 0):
        node = step_down_draft(row, node, bins, entries, links, sets)
    leaves[tree, row] = node - tree
