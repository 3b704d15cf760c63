"""Nodes' rows as one flat list."""

from typing import NamedTuple

from gpuforest.arrays import Array, namespace_of
from gpuforest.formulas.fixed_point import row_amount
from gpuforest.formulas.layout import COUNT, DEPTH, START, TREE, VALUES
from gpuforest.formulas.primitives import integer, real
from gpuforest.kernels.array_api.indexing import Indexed, running_sums
from gpuforest.kernels.workspace import Workspace


def expand(lengths: Array) -> tuple[Array, Array]:
    """For runs of these lengths, give each entry's run and its offset in the run."""
    xp = namespace_of(lengths)
    bounds = running_sums(lengths)
    entries = xp.arange(int(bounds[-1]), dtype=xp.int64, device=lengths.device)
    runs = xp.searchsorted(bounds, entries, side="right") - 1
    return runs, entries - xp.take(bounds, runs)


class Members(NamedTuple):
    """An entry for each row of some nodes, in order."""

    owner: Array  # Index into those nodes.
    node: Array
    tree: Array
    position: Array  # In the tree's list of rows.
    row: Array


def members(space: Workspace, chosen: Array) -> Members:
    nodes = Indexed(space.nodes)
    owner, offset = expand(integer(Indexed(space.sums)[chosen, COUNT]))
    node = namespace_of(chosen).take(chosen, owner)
    tree, position = nodes[node, TREE], nodes[node, START] + offset
    row = Indexed(space.rows)[nodes[node, DEPTH] & 1, tree, position]
    return Members(owner, node, tree, position, row)


def amounts(space: Workspace, tree: Array, row: Array) -> Array:
    """Give what each row adds to a node's sums, along a new last axis."""
    statistics, labels = Indexed(space.statistics), Indexed(space.labels)
    weight = statistics[tree, row, 0]
    values = [
        row_amount(statistics, labels, tree, row, channel)
        for channel in range(space.sums.shape[1] - VALUES)
    ]
    return namespace_of(row).stack([real(weight > 0.0), weight, *values], axis=-1)
