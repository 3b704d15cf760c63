"""Trees as the grower leaves them, and their assembly into the flat store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.layout import CHILD, PLACE, SPLIT, TREE
from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.routing import CATEGORY_SPLIT
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Paths
from gpuforest.tree.trees import Trees

# Columns of `Draft.measures`.
NODE_COUNT, NODE_WEIGHT, NODE_IMPURITY = range(3)


class Draft(NamedTuple):
    """A batch of trees with their nodes interleaved, and some nodes in no tree.

    Its shapes do not depend on which splits were found, so it costs no host read.
    """

    roots: Array  # (trees,) int64: the first nodes
    links: Array  # (nodes, 4) int32: CHILD, SPLIT, TREE and PLACE
    sets: Array  # (nodes, 32) uint8, or empty
    measures: Array  # (nodes, 3) float64
    values: Array  # (nodes, value channels) float64

    def paths(self, kernels: Kernels) -> Paths:
        no_rows = kernels.empty(0, kernels.xp.int32)
        return Paths(self.roots, self.links, self.sets, no_rows)


def _note_position(position: Value, order: Value, positions: Value) -> None:
    positions[order[position]] = position


def _copy_node(
    position: Value,
    order: Value,
    positions: Value,
    draft_links: Value,
    measures: Value,
    draft_values: Value,
    links: Value,
    counts: Value,
    weights: Value,
    impurity: Value,
    values: Value,
) -> None:
    node = order[position]
    links[position, CHILD] = positions[node + draft_links[node, CHILD]] - position
    links[position, SPLIT] = draft_links[node, SPLIT]
    counts[position] = integer(measures[node, NODE_COUNT])
    weights[position] = measures[node, NODE_WEIGHT]
    impurity[position] = measures[node, NODE_IMPURITY]
    for channel in range(values.shape[1]):
        values[position, channel] = draft_values[node, channel]


def assemble(kernels: Kernels, drafts: Sequence[Draft]) -> Trees:
    """Sort the drafts' nodes by tree, on the device. Each draft has as many trees."""
    xp = kernels.xp
    per_draft = drafts[0].roots.shape[0]
    draft = drafts[0]
    owners = xp.astype(draft.links[:, TREE], xp.int64)
    if len(drafts) > 1:
        draft = Draft(*(xp.concat(parts) for parts in zip(*drafts, strict=True)))
        sizes = [part.links.shape[0] for part in drafts]
        firsts = kernels.asarray(np.repeat(np.arange(len(drafts)) * per_draft, sizes))
        owners = draft.links[:, TREE] + firsts
    places = draft.links[:, PLACE]
    kept = xp.nonzero(places >= 0)[0]
    keys = xp.take((owners << 32) + places, kept)
    ranks = xp.argsort(keys, stable=True)
    order = xp.take(kept, ranks)
    starts = kernels.arange(0, len(drafts) * per_draft + 1) << 32
    offsets = xp.searchsorted(xp.take(keys, ranks), starts)

    size = order.shape[0]
    positions = kernels.empty(draft.links.shape[0], xp.int64)
    kernels.each(_note_position, size, order, positions)
    links = kernels.empty((size, 2), xp.int32)
    counts = kernels.empty(size, xp.int32)
    weights, impurity = kernels.empty(size), kernels.empty(size)
    values = kernels.empty((size, draft.values.shape[1]))
    sources = (order, positions, draft.links, draft.measures, draft.values)
    kernels.each(_copy_node, size, *sources, links, counts, weights, impurity, values)

    sets = draft.sets
    if sets.shape[0]:
        sets = xp.take(sets, order[links[:, SPLIT] & CATEGORY_SPLIT != 0], axis=0)
    return Trees(offsets, links, sets, counts, weights, impurity, values)
