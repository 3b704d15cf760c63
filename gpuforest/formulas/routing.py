"""Which way a row goes."""

from gpuforest.formulas.elementary import HUGE, clip, maximum, minimum
from gpuforest.formulas.layout import CHILD, MISSING_BIN, SPLIT
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where

BIN_MASK = 255
MISSING_LEFT = 1 << 8
CATEGORY_SPLIT = 1 << 9
COLUMN_SHIFT = 10
MAX_COLUMNS = 1 << 21
NO_SPLIT = MISSING_LEFT | BIN_MASK  # Sends every row left, so a leaf keeps its rows.


def pack_split(column: Value, last_bin: Value, missing_left: Value) -> Value:
    return (column << COLUMN_SHIFT) | where(missing_left, MISSING_LEFT, 0) | last_bin


def _follows_majority(left_count: Value, count: Value) -> Value:
    """Tell whether a bin that the node never saw goes left."""
    return left_count > count - left_count


def threshold_split(
    column: Value,
    last_bin: Value,
    has_missing: Value,
    missing_right: Value,
    left_count: Value,
    count: Value,
) -> Value:
    """Pack a split. `missing_right` is 0 or 1, and counts only if the node has any."""
    is_left = where(
        has_missing, missing_right == 0, _follows_majority(left_count, count)
    )
    return pack_split(column, last_bin, is_left)


def pack_category_split(column: Value) -> Value:
    return (column << COLUMN_SHIFT) | CATEGORY_SPLIT


def level_goes_left(
    is_seen: Value, is_before_cut: Value, left_count: Value, count: Value
) -> Value:
    """Give a level's bit in a category set."""
    return where(is_seen, is_before_cut, _follows_majority(left_count, count))


def left_run(split: Value) -> tuple[Value, Value]:
    """Give the first of the bins that a threshold sends left, and their number."""
    first = integer(split & MISSING_LEFT == 0)
    return first, (split & BIN_MASK) + 1 - first


def threshold_goes_right(split: Value, code: Value) -> Value:
    first, length = left_run(split)
    return (code - first) & BIN_MASK >= length


def goes_right(split: Value, code: Value, sets: Value, set_row: Value) -> Value:
    """Route bin `code`. `set_row` is read only where the split is by category."""
    right = threshold_goes_right(split, code)
    by_category = split & CATEGORY_SPLIT != 0
    if anywhere(by_category):
        byte = integer(sets[where(by_category, set_row, 0), code >> 3])
        right = where(by_category, (byte >> (code & 7)) & 1 == 0, right)
    return right


def step_down(
    row: Value, node: Value, bins: Value, links: Value, sets: Value, set_rows: Value
) -> Value:
    """Give the child that takes a row, or the node itself if it is a leaf."""
    split = integer(links[node, SPLIT])
    child = integer(links[node, CHILD])
    set_row = node
    if set_rows.shape[0] > 0:  # Without them, each node has a row of `sets`.
        set_row = integer(set_rows[node])
    code = integer(bins[row, split >> COLUMN_SHIFT])
    return node + child + integer(goes_right(split, code, sets, set_row) & (child > 0))


def find_leaf(
    row: Value, root: Value, bins: Value, links: Value, sets: Value, set_rows: Value
) -> Value:
    node = root + 0 * row
    while anywhere(links[node, CHILD] > 0):
        node = step_down(row, node, bins, links, sets, set_rows)
    return node


def find_bin(cell: Value, starts: Value, edges: Value, column: Value) -> Value:
    """Give a value's bin: one more than the number of its column's edges below it."""
    value = real(cell)
    first = integer(starts[column])
    count = integer(starts[column + 1]) - first
    low = first
    while anywhere(count > 0):  # As many steps for any value, so none is mispredicted.
        half = count >> 1
        is_below = edges[where(count > 0, low + half, 0)] < value
        low = low + ((count - half) & -integer(is_below))
        count = half
    return where(value == value, low - first + 1, MISSING_BIN)


def cut_between(
    centres: Value, column: Value, low: Value, high: Value, fraction: Value
) -> Value:
    """Give the last left bin of a cut `fraction` of the way from bin `low` to `high`.

    The distance is measured between the bins' values, as an exact splitter would.
    `centres` has those of all columns, after an entry for where each column's begin.
    """
    first = integer(centres[column])
    start = clip(centres[first + low], -HUGE, HUGE)
    cut = start + fraction * (clip(centres[first + high], -HUGE, HUGE) - start)
    last = integer(low)
    if anywhere(high - last > 1):
        limit = maximum(high - 1, last)
        for level in range(4):  # Three probes at once halve the wait for loads.
            base = last
            for quarter in range(1, 4):
                probe = minimum(base + quarter * (64 >> (2 * level)), limit)
                last = where(centres[first + probe] <= cut, probe, last)
    return last
