"""Trees as the grower leaves them, and their assembly into the flat store."""

from typing import NamedTuple

from gpuforest.arrays import Array, to_host
from gpuforest.formulas.elementary import minimum
from gpuforest.formulas.layout import CHILD, PLACE, SET_BYTES, SPLIT, TREE
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.formulas.routing import CATEGORY_SPLIT
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Paths
from gpuforest.tree.trees import Trees, empty_trees, join
from gpuforest.tree.zooming import model_links

# Columns of `Draft.measures`.
NODE_COUNT, NODE_WEIGHT, NODE_IMPURITY = range(3)


class Draft(NamedTuple):
    """A batch of trees with their nodes interleaved, and some nodes in no tree.

    Its shapes do not depend on which splits were found, so it costs no host read. Its
    sets are the grower's own, and last until the next batch.
    """

    roots: Array  # (trees,) int64: the first nodes
    links: Array  # (nodes, 4) int32: CHILD, SPLIT, TREE and PLACE
    sets: Array  # (nodes, 32) uint8, or empty
    measures: Array  # (nodes, 3) float64
    values: Array  # (nodes, value channels) float64
    zoomed: Array | None = None  # The grower's nodes, if splits may be on zoom columns.

    def paths(self, kernels: Kernels) -> Paths:
        no_rows = kernels.empty(0, kernels.xp.int32)
        return Paths(self.roots, self.links, self.sets, no_rows)


_NO_TREE = 2**62  # Sorts after any tree's nodes.
_ARCHIVE_BYTES = 1 << 22


def _write_key(node: Value, links: Value, keys: Value) -> None:
    place = integer(links[node, PLACE])
    key = (integer(links[node, TREE]) << 32) + place
    keys[node] = where(place >= 0, key, _NO_TREE + node)


def _note_position(
    position: Value, keys: Value, order: Value, positions: Value, offsets: Value
) -> None:
    """A root's position is its tree's offset. The last node of all gives their end."""
    node, last = order[position], order.shape[0] - 1
    positions[node] = position
    key, trees = keys[node], offsets.shape[0] - 2
    is_root = (key & (2**32 - 1) == 0) & (key < _NO_TREE)
    if anywhere(is_root):  # The entry after the offsets takes what is no offset.
        offsets[where(is_root, key >> 32, trees + 1)] = where(is_root, position, 0)
    following = keys[order[minimum(position + 1, last)]]
    is_last = (key < _NO_TREE) & ((following >= _NO_TREE) | (position == last))
    if anywhere(is_last):
        offsets[where(is_last, trees, trees + 1)] = where(is_last, position + 1, 0)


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


def assemble(kernels: Kernels, draft: Draft) -> Trees:
    """Sort a draft's nodes by tree, on the device."""
    draft = draft._replace(links=model_links(kernels, draft.links, draft.zoomed))
    xp, trees, count = kernels.xp, draft.roots.shape[0], draft.links.shape[0]
    keys, positions = kernels.empty(count, xp.int64), kernels.empty(count, xp.int64)
    kernels.each(_write_key, count, draft.links, keys)
    order = kernels.asarray(xp.argsort(keys, stable=True))
    offsets = kernels.empty(trees + 2, xp.int64)
    kernels.each(_note_position, count, keys, order, positions, offsets)

    size = int(offsets[trees])
    links = kernels.empty((size, 2), xp.int32)
    counts = kernels.empty(size, xp.int32)
    weights, impurity = kernels.empty(size), kernels.empty(size)
    values = kernels.empty((size, draft.values.shape[1]))
    sources = (order, positions, draft.links, draft.measures, draft.values)
    kernels.each(_copy_node, size, *sources, links, counts, weights, impurity, values)

    sets = draft.sets
    if sets.shape[0]:
        by_category = links[:, SPLIT] & CATEGORY_SPLIT != 0
        sets = xp.take(sets, order[:size][by_category], axis=0)
    return Trees(offsets[: trees + 1], links, sets, counts, weights, impurity, values)


def _archive_node(
    node: Value,
    ends: Value,
    links: Value,
    sets: Value,
    measures: Value,
    values: Value,
    all_links: Value,
    all_sets: Value,
    all_measures: Value,
    all_values: Value,
) -> None:
    target = ends[0] + node
    for field in range(links.shape[1]):
        all_links[target, field] = links[node, field]
    all_links[target, TREE] = links[node, TREE] + ends[1]
    for field in range(measures.shape[1]):
        all_measures[target, field] = measures[node, field]
    for channel in range(values.shape[1]):
        all_values[target, channel] = values[node, channel]
    if sets.shape[0] > 0:
        for byte in range(sets.shape[1]):
            all_sets[target, byte] = sets[node, byte]


def _move_ends(index: Value, nodes: Value, trees: Value, ends: Value) -> None:
    ends[index] += where(index == 0, nodes, trees)


class Archive:
    """A booster's drafts, gathered on the device and assembled many at a time.

    For each draft call `make_room`, and then `add`, which may be replayed.
    """

    def __init__(self, kernels: Kernels, channels: int, has_sets: bool) -> None:
        self._kernels, self._channels, self._has_sets = kernels, channels, has_sets
        self._ends = kernels.zeros(2, kernels.xp.int64)  # Nodes and trees so far.
        self._nodes = self._trees = 0  # The same, on the host.
        self._arrays: tuple[Array, ...] = ()
        self._finished = [empty_trees(channels)]

    def make_room(self, nodes: int, trees: int) -> None:
        """New arrays are made only for a draft that is larger than any before it."""
        kernels, xp = self._kernels, self._kernels.xp
        capacity = self._arrays[0].shape[0] if self._arrays else 0
        if self._nodes + nodes > capacity:
            self._flush()
        if nodes > capacity:
            room = min(_ARCHIVE_BYTES, kernels.spare_bytes() // 32)
            capacity = max(nodes, room // (72 + 8 * self._channels))
            self._arrays = (
                kernels.empty((capacity, 4), xp.int32),
                kernels.empty((capacity * self._has_sets, SET_BYTES), xp.uint8),
                kernels.empty((capacity, 3)),
                kernels.empty((capacity, self._channels)),
            )
        self._nodes, self._trees = self._nodes + nodes, self._trees + trees

    def add(self, draft: Draft) -> None:
        nodes, trees, each = (
            draft.links.shape[0],
            draft.roots.shape[0],
            self._kernels.each,
        )
        links = model_links(self._kernels, draft.links, draft.zoomed)
        arrays = (links, draft.sets, draft.measures, draft.values)
        each(_archive_node, nodes, self._ends, *arrays, *self._arrays)
        each(_move_ends, 2, nodes, trees, self._ends)

    def _flush(self) -> None:
        if self._trees:
            used = (
                array[: min(self._nodes, array.shape[0]), :] for array in self._arrays
            )
            draft = Draft(self._kernels.arange(0, self._trees), *used)
            self._finished.append(assemble(self._kernels, draft).moved(to_host))
            self._ends[...] = self._nodes = self._trees = 0

    def trees(self) -> Trees:
        """Give all the trees so far, on the host."""
        self._flush()
        self._finished = [join(self._finished)]
        return self._finished[0]
