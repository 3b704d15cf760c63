"""The routine that finds a quantile of large leaves without reading them whole.

A *window* is the part of a leaf's sorted run that may still hold the quantile. Each
round cuts every window at one pivot, by bisection, and keeps one side. So the work
grows with the trees, and only as the logarithm of a leaf's size.
"""

from gpuforest.explain.leaf_targets import RANK_SHIFT, SHARE_MASK
from gpuforest.formulas.elementary import maximum
from gpuforest.formulas.primitives import Value, anywhere, integer, where

# A window's fields; a run shares the first two. PASSED is its leaf's share below it.
LOW, HIGH, PASSED, CUT, WINDOW_FIELDS = range(5)


def _cut_windows(
    row: Value,
    count: Value,
    pivot: Value,
    entries: Value,
    windows: Value,
) -> Value:
    """Note where each window passes the pivot, and give their share up to there."""
    mass = 0 * count
    position = 0 * count
    while anywhere(position < count):
        is_live = position < count
        first = windows[row, position, LOW]
        cut = first
        beyond = where(is_live, windows[row, position, HIGH], first)
        while anywhere(cut < beyond):
            middle = where(cut < beyond, (cut + beyond) >> 1, 0)
            is_below = (cut < beyond) & (entries[middle] >> RANK_SHIFT <= pivot)
            beyond = where(is_below | (cut == beyond), beyond, middle)
            cut = where(is_below, middle + 1, cut)
        windows[row, position, CUT] = cut
        part = (entries[maximum(cut - 1, 0)] & SHARE_MASK) - windows[
            row, position, PASSED
        ]
        mass = mass + where(cut > first, part, 0)
        position = position + 1
    return mass


def _narrow_windows(
    row: Value,
    count: Value,
    pivot: Value,
    goes_up: Value,
    entries: Value,
    windows: Value,
) -> Value:
    """Keep what is below the pivot, or above it. Give the number of windows left."""
    kept = 0 * count
    position = 0 * count
    while anywhere(position < count):
        low = windows[row, position, LOW]
        high = windows[row, position, HIGH]
        passed = windows[row, position, PASSED]
        cut = windows[row, position, CUT]
        last = entries[maximum(cut - 1, 0)]
        high = where(goes_up, high, cut - integer(last >> RANK_SHIFT == pivot))
        moves_up = (cut > low) & goes_up
        low = where(moves_up, cut, low)
        windows[row, kept, LOW] = low
        windows[row, kept, HIGH] = maximum(high, low)
        windows[row, kept, PASSED] = where(moves_up, last & SHARE_MASK, passed)
        kept = kept + integer((position < count) & (low < high))
        position = position + 1
    return kept


def quickselect(
    row: Value,
    goals: Value,
    entries: Value,
    runs: Value,
    windows: Value,
    answers: Value,
) -> None:
    """Give each goal's rank. `windows` is (rows, trees, WINDOW_FIELDS) scratch."""
    trees = runs.shape[0]
    for level in range(goals.shape[0]):
        for tree in range(trees):
            windows[row, tree, LOW] = runs[tree, row, LOW]
            windows[row, tree, HIGH] = runs[tree, row, HIGH]
            windows[row, tree, PASSED] = 0
        answer = 0 * row
        count = answer + trees
        goal = answer + goals[level]
        while anywhere(count > 0):
            middle = windows[row, count >> 1, LOW] + windows[row, count >> 1, HIGH]
            pivot = entries[where(count > 0, middle >> 1, 0)] >> RANK_SHIFT
            mass = _cut_windows(row, count, pivot, entries, windows)
            goes_up = mass < goal
            answer = where(goes_up, answer, pivot)
            goal = where(goes_up, goal - mass, goal)
            count = _narrow_windows(row, count, pivot, goes_up, entries, windows)
        answers[row, level] = answer
