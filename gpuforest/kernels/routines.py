"""Routines that the kernel sets share. See `Kernels.each`."""

from gpuforest.formulas.fixed_point import whole_value
from gpuforest.formulas.primitives import Value, add_at
from gpuforest.formulas.routing import find_bin, find_leaf


def assign_bin(
    row: Value,
    column: Value,
    block: Value,
    sources: Value,
    starts: Value,
    edges: Value,
    bins: Value,
) -> None:
    bins[row, column] = find_bin(block[row, sources[column]], starts, edges, column)


def store_leaf(
    tree: Value,
    row: Value,
    bins: Value,
    roots: Value,
    links: Value,
    sets: Value,
    set_rows: Value,
    leaves: Value,
) -> None:
    root = roots[tree]
    leaves[tree, row] = find_leaf(row, root, bins, links, sets, set_rows) - root


def add_leaf_values(
    row: Value,
    bins: Value,
    roots: Value,
    links: Value,
    sets: Value,
    set_rows: Value,
    values: Value,
    totals: Value,
) -> None:
    width = values.shape[1]
    output = 0
    for tree in range(roots.shape[0]):
        leaf = find_leaf(row, roots[tree], bins, links, sets, set_rows)
        for channel in range(width):
            totals[row, output + channel] += values[leaf, channel]
        output = output + width if output + width < totals.shape[1] else 0


def add_to_leaf(
    tree: Value, row: Value, amounts: Value, scales: Value, leaves: Value, sums: Value
) -> None:
    amount = whole_value(amounts[tree, row], scales[tree])
    add_at(sums, tree + leaves[tree, row], amount)


def fill(index: Value, value: Value, array: Value) -> None:
    array[index] = value
