"""Independent trees, grown in batches: a single tree, bagging, and the forests."""

import functools
from collections.abc import Callable

import numpy as np

from gpuforest.arrays import Array, DeviceArray, HostArray
from gpuforest.ensembles.sampling import Bags
from gpuforest.kernels.base import Kernels
from gpuforest.tree.cart import Cart
from gpuforest.tree.draft import assemble
from gpuforest.tree.grower import Grower
from gpuforest.tree.model import Model
from gpuforest.tree.rescaling import count_passes
from gpuforest.tree.sums import group_sums
from gpuforest.tree.trees import Collector, Trees

# Gets a maker of the model so far, after each tree. A true answer ends the fit there.
Progress = Callable[[Callable[[], Model]], bool]


def batches(kernels: Kernels, trees: range, rows: int, tree_bytes: int) -> list[range]:
    """Part trees into equal batches that suit the device and fit its free memory."""
    kernels.require(tree_bytes // 4, f"A tree of {rows:,} rows")
    size = min(kernels.batch_rows // rows, -(-len(trees) // kernels.threads))
    if size * tree_bytes > 1 << 16:
        size = min(
            size, kernels.spare_bytes() * 3 // 4 // (tree_bytes * kernels.threads)
        )
    count = -(-len(trees) // max(size, 1))
    count = min(len(trees), -(-count // kernels.threads) * kernels.threads)
    bounds = [len(trees) * part // count for part in range(count + 1)]
    return [trees[bounds[part] : bounds[part + 1]] for part in range(count)]


def _balance_classes(kernels: Kernels, cart: Cart, counts: DeviceArray) -> Array:
    """Weigh each tree's rows so that the classes in its bag weigh the same."""
    xp, (trees, rows) = kernels.xp, counts.shape
    drawn, weights = xp.astype(counts, xp.float64), kernels.zeros(counts.shape) + 1.0
    for output, classes in enumerate(cart.plan.class_counts):
        cells = kernels.arange(0, trees)[:, None] * classes + cart.targets[:, output]
        cells = xp.reshape(cells, (-1,))
        sizes = group_sums(kernels, xp.reshape(drawn, (-1,)), cells, trees * classes)
        sizes = xp.reshape(sizes, (trees, classes))
        present = xp.sum(xp.sign(sizes), axis=1, keepdims=True)
        shares = xp.sum(sizes, axis=1, keepdims=True) / (
            present * xp.maximum(sizes, 1.0)
        )
        weights *= xp.reshape(xp.take(xp.reshape(shares, (-1,)), cells), (trees, rows))
    return weights


def grow_forest(
    kernels: Kernels,
    cart: Cart,
    trees: range,
    weights: DeviceArray | None = None,
    bags: Bags | None = None,
    balance_bags: bool = False,
    progress: Progress | None = None,
) -> Model:
    """Grow the trees with these numbers. `weights` multiply the bags' counts."""
    rows = cart.data.n_rows
    bags = None if bags is None else bags.on(kernels)
    rescalings = count_passes(kernels, weights)
    collector = Collector(len(trees), cart.plan.channels)

    def grow(own: Kernels, batch: range) -> Trees:
        counts = None if bags is None else bags.counts(own, batch.start, len(batch))
        tree_weights = weights
        if balance_bags and counts is not None:
            tree_weights = _balance_classes(own, cart, counts)
            if weights is not None:
                tree_weights *= weights
        grower = Grower(
            own, cart.data, cart.plan, len(batch), batch.start, cart.labels, rescalings
        )
        draft = cart.grow(grower, tree_weights, counts)
        del grower  # Its arrays make room for the finished trees.
        return assemble(own, draft)

    def first(count: int, is_last: bool = False) -> Model:
        own = collector.trees()
        if count < own.n_trees or not is_last:  # The collector's arrays yet move.
            own = own.section(0, count).moved(np.copy)
        model = Model(cart.data.model_binning, own, np.zeros(cart.plan.channels))
        return model.compacted(in_place=True)

    def grow_the_rest() -> int:
        rest = trees[collector.n_trees :]
        jobs = batches(kernels, rest, rows, cart.plan.bytes_per_tree(rows))
        for part in kernels.map(grow, jobs):
            before = collector.n_trees
            collector.add(part, kernels.download)
            del part  # The next batch needs its room.
            for count in range(before + 1, collector.n_trees + 1):
                if progress is not None and progress(functools.partial(first, count)):
                    return count
        return len(trees)

    return first(kernels.retrying(grow_the_rest), is_last=True)


def votes(
    model: Model, class_counts: tuple[int, ...], strengths: HostArray | None = None
) -> Model:
    """Give the model whose leaves cast a vote per output, of the tree's strength."""
    values, first = model.trees.values, 0
    ballots, nodes = np.zeros_like(values), np.arange(len(values))
    if strengths is not None:
        strengths = np.repeat(strengths, np.diff(model.trees.offsets))
    for classes in class_counts:
        winners = first + np.argmax(values[:, first : first + classes], axis=1)
        ballots[nodes, winners] = 1.0 if strengths is None else strengths
        first += classes
    return model.with_values(ballots)
