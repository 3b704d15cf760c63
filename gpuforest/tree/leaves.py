"""Leading binned training or validation rows through a draft."""

from gpuforest.arrays import Array
from gpuforest.data.binning import Binned
from gpuforest.formulas.primitives import Value
from gpuforest.kernels.base import Kernels
from gpuforest.tree.draft import Draft


def find_leaves(kernels: Kernels, data: Binned, draft: Draft) -> Array:
    """Give each row's leaf, counted from its tree's root: (trees, rows) int32."""
    if data.sparse is None:
        return kernels.find_leaves(data.bins, draft.paths(kernels), data.by_column)
    leaves = kernels.empty((draft.roots.shape[0], data.n_rows), kernels.xp.int32)
    by_row, by_column = (
        (data.bins, data.entries(kernels)),
        (data.by_column, data.sparse.by_column),
    )
    kernels.sparse_leaves(by_row, by_column, draft.links, draft.sets, leaves)
    return leaves


def _add_leaves(row: Value, leaves: Value, values: Value, totals: Value) -> None:
    width = values.shape[1]
    for tree in range(leaves.shape[0]):
        first = tree * width if width < totals.shape[1] else 0 * tree
        for channel in range(width):
            totals[row, first + channel] += values[tree + leaves[tree, row], channel]


def add_values(kernels: Kernels, data: Binned, draft: Draft, totals: Array) -> None:
    """Add each row's leaf values to `totals`, as `Kernels.add_leaf_values` does."""
    if data.sparse is None:
        paths = draft.paths(kernels)
        kernels.add_leaf_values(data.bins, paths, draft.values, totals, data.by_column)
    else:
        leaves = find_leaves(kernels, data, draft)
        kernels.each(_add_leaves, data.n_rows, leaves, draft.values, totals)
