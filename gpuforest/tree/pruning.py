"""The cost-complexity path of a fitted tree, on the host."""

import heapq

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.layout import CHILD
from gpuforest.tree.trees import Trees


def pruning_path(tree: Trees) -> tuple[Array, Array]:
    """Give the alphas at which one tree loses branches, and its impurity after each.

    A subtree's least cost is a concave function of alpha, with a corner for each branch
    that it loses. A node's corners are its children's, of which the highest merge into
    its own, for as long as they would come after it.
    """
    risks = (tree.weights / tree.weights[0] * tree.impurity).tolist()
    children = tree.links[:, CHILD].tolist()
    # For each open subtree, a heap of (-alpha, impurity added, leaves lost).
    corners: dict[int, list[tuple[float, float, int]]] = {}
    for node in reversed(np.flatnonzero(children).tolist()):
        left = node + children[node]
        smaller, heap = sorted(
            (corners.pop(left + side, []) for side in (0, 1)), key=len
        )
        for corner in smaller:
            heapq.heappush(heap, corner)
        added, lost = max(risks[node] - risks[left] - risks[left + 1], 0.0), 1
        while heap and -heap[0][0] >= added / lost:
            _, more_added, more_lost = heapq.heappop(heap)
            added, lost = added + more_added, lost + more_lost
        heapq.heappush(heap, (-added / lost, added, lost))
        corners[node] = heap
    steps = np.array([(0.0, 0.0, 0), *sorted(corners.get(0, []), reverse=True)])
    full = sum(risk for risk, child in zip(risks, children, strict=True) if not child)
    return np.abs(steps[:, 0]), full + np.cumsum(steps[:, 1])
