"""Leading blocks of rows to their leaves.

One row's walk is a chain of dependent loads, but the walks of a block overlap. Rows
that reach a leaf drop out of the block's list, with no branch to mispredict.
"""

from typing import Any

from gpuforest.formulas.layout import CHILD, SPLIT
from gpuforest.formulas.routing import COLUMN_SHIFT, step_down, threshold_goes_right
from gpuforest.kernels.cpu.views import stack_integers, tail

_BLOCK_ROWS = 256


def _walk(
    bins: Any, start: int, count: int, root: int, paths: Any, leaves: Any
) -> None:
    """Give `count` rows, from `start` on, their leaves."""
    links, walking = paths.links, stack_integers(_BLOCK_ROWS)
    for row in range(count):
        leaves[row], walking[row] = root, row
    codes, row_bytes = tail(bins, (start, 0)), bins.shape[1]
    has_sets = paths.sets.shape[0] > 0
    while count > 0:
        kept = 0
        for position in range(count):
            row = walking[position]
            node = leaves[row]
            if has_sets:
                child = step_down(
                    start + row, node, bins, links, paths.sets, paths.set_rows
                )
            else:
                split = links[node, SPLIT]
                code = codes[row * row_bytes + (split >> COLUMN_SHIFT)]
                child = node + links[node, CHILD] + threshold_goes_right(split, code)
            leaves[row], walking[kept] = child, row
            kept += child != node
        count = kept


def find_leaves(item: int, worker: int, arguments: Any) -> None:
    chunk, bins, paths, results = arguments
    chunks = (bins.shape[0] + chunk - 1) // chunk
    tree, first = item // chunks, item % chunks * chunk
    stop, root = min(first + chunk, bins.shape[0]), paths.roots[tree]
    leaves = stack_integers(_BLOCK_ROWS)
    for start in range(first, stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, stop - start)
        _walk(bins, start, count, root, paths, leaves)
        for row in range(count):
            results[tree, start + row] = leaves[row] - root


def add_leaf_values(item: int, worker: int, arguments: Any) -> None:
    """A chunk of rows goes through one tree at a time, while the tree is in cache."""
    chunk, bins, paths, values, totals = arguments
    first, width, output = item * chunk, values.shape[1], 0
    stop = min(first + chunk, bins.shape[0])
    leaves = stack_integers(_BLOCK_ROWS)
    for tree in range(paths.roots.shape[0]):
        for start in range(first, stop, _BLOCK_ROWS):
            count = min(_BLOCK_ROWS, stop - start)
            _walk(bins, start, count, paths.roots[tree], paths, leaves)
            for channel in range(width):
                for row in range(count):
                    totals[start + row, output + channel] += values[
                        leaves[row], channel
                    ]
        output = output + width if output + width < totals.shape[1] else 0
