"""Best-first order by a binary heap, one tree at a time, for the compiled kernels."""

from gpuforest.formulas.layout import CHILD, GAIN
from gpuforest.formulas.primitives import Value, integer
from gpuforest.formulas.splitting import is_better

# A heap entry is a node's place in the finished tree, then its index in 32 bits.
NODE_MASK = 2**32 - 1


def _precedes(entry: Value, other: Value, scores: Value) -> Value:
    gain = scores[entry & NODE_MASK, GAIN]
    return is_better(gain, entry, scores[other & NODE_MASK, GAIN], other)


def push(entry: Value, size: Value, heap: Value, heaps: Value, scores: Value) -> Value:
    """Add a node, if it has a split, and give the heap's new size."""
    if scores[entry & NODE_MASK, GAIN] < 0.0:
        return size
    hole = size
    while hole > 0 and _precedes(entry, heaps[heap, (hole - 1) >> 1], scores):
        heaps[heap, hole] = heaps[heap, (hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heaps[heap, hole] = entry
    return size + 1


def drop_first(size: Value, heap: Value, heaps: Value, scores: Value) -> None:
    """Refill the first entry from the last, which lies just past the new `size`."""
    entry = heaps[heap, size]
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if _precedes(heaps[heap, child + 1], heaps[heap, child], scores):
            child += 1
        if not _precedes(heaps[heap, child], entry, scores):
            break
        heaps[heap, hole] = heaps[heap, child]
        hole = child
    heaps[heap, hole] = entry


def child_entry(rank: Value, side: Value, left: Value) -> Value:
    return ((2 * rank + 1 + side) << 32) | (left + side)


def rank_splits(
    tree: Value, nodes: Value, scores: Value, heaps: Value, ranking: Value
) -> None:
    size = push(tree, 0, tree, heaps, scores)
    for rank in range(ranking.shape[1]):
        node = -1
        if size > 0:
            node = heaps[tree, 0] & NODE_MASK
            size -= 1
            drop_first(size, tree, heaps, scores)
            child = integer(nodes[node, CHILD])
            for side in range(2 if child > 0 else 0):
                entry = child_entry(rank, side, node + child)
                size = push(entry, size, tree, heaps, scores)
        ranking[tree, rank] = node
