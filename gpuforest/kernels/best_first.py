"""Best-first order by a binary heap, one tree at a time, for the compiled kernels."""

from gpuforest.formulas.layout import CHILD, GAIN
from gpuforest.formulas.primitives import Value, integer

# A heap entry is a node's place in the finished tree, then its index in 32 bits.
NODE_MASK = 2**32 - 1


def _precedes(entry: Value, other: Value, scores: Value) -> Value:
    gain = scores[entry & NODE_MASK, GAIN]
    other_gain = scores[other & NODE_MASK, GAIN]
    return (gain > other_gain) | ((gain == other_gain) & (entry < other))


def _push(entry: Value, size: Value, tree: Value, heaps: Value, scores: Value) -> Value:
    if scores[entry & NODE_MASK, GAIN] < 0.0:
        return size
    hole = size
    while hole > 0 and _precedes(entry, heaps[tree, (hole - 1) >> 1], scores):
        heaps[tree, hole] = heaps[tree, (hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heaps[tree, hole] = entry
    return size + 1


def _drop_first(size: Value, tree: Value, heaps: Value, scores: Value) -> None:
    """Refill the first entry from the last, which lies just past the new `size`."""
    entry = heaps[tree, size]
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if _precedes(heaps[tree, child + 1], heaps[tree, child], scores):
            child += 1
        if not _precedes(heaps[tree, child], entry, scores):
            break
        heaps[tree, hole] = heaps[tree, child]
        hole = child
    heaps[tree, hole] = entry


def rank_splits(
    tree: Value, nodes: Value, scores: Value, heaps: Value, ranking: Value
) -> None:
    size = _push(tree, 0, tree, heaps, scores)
    for rank in range(ranking.shape[1]):
        node = -1
        if size > 0:
            node = heaps[tree, 0] & NODE_MASK
            size -= 1
            _drop_first(size, tree, heaps, scores)
            child = integer(nodes[node, CHILD])
            for side in range(2 if child > 0 else 0):
                entry = ((2 * rank + 1 + side) << 32) | (node + child + side)
                size = _push(entry, size, tree, heaps, scores)
        ranking[tree, rank] = node
