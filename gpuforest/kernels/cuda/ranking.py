"""Best-first order by a warp. Each lane has a heap, and the best top is next."""

from gpuforest.formulas.layout import CHILD, GAIN, NO_GAIN
from gpuforest.formulas.primitives import Value, integer
from gpuforest.kernels.best_first import NODE_MASK, child_entry, drop_first, push
from gpuforest.kernels.cuda.collectives import WARP, lane_index, warp_best, warp_in_grid


def rank_splits(nodes: Value, scores: Value, heaps: Value, ranking: Value) -> None:
    """An entry goes to the lane of its place in the finished tree."""
    tree = warp_in_grid()
    if tree >= ranking.shape[0]:
        return
    heap = tree * WARP + lane_index()
    size = push(tree, 0, heap, heaps, scores) if lane_index() == 0 else 0
    for rank in range(ranking.shape[1] + 0):
        top = heaps[heap, 0] if size > 0 else -1
        gain = scores[top & NODE_MASK, GAIN] if size > 0 else NO_GAIN
        gain, entry = warp_best(gain, top)
        if gain < 0.0:
            for later in range(rank + lane_index(), ranking.shape[1] + 0, WARP):
                ranking[tree, later] = -1
            return
        node = entry & NODE_MASK
        if entry == top:
            ranking[tree, rank] = node
            size -= 1
            drop_first(size, heap, heaps, scores)
        child = integer(nodes[node, CHILD])
        side = (lane_index() - 2 * rank - 1) & (WARP - 1)
        if child > 0 and side < 2:
            size = push(
                child_entry(rank, side, node + child), size, heap, heaps, scores
            )
