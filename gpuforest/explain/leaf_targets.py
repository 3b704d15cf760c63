"""The training targets in each leaf of a regression forest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.ensembles.bagging import batches
from gpuforest.ensembles.sampling import Bags
from gpuforest.formulas.fixed_point import whole_weight
from gpuforest.formulas.primitives import integer, nearest, real
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.sums import line_scales

WHOLE_SHARE = 1 << 30
_ROW_BYTES = 128  # Of working arrays, for each row of each tree in a batch.


class LeafTargets(NamedTuple):
    """A run of entries for each node and output; only a leaf's runs have any.

    A run lists the distinct targets of the rows that the tree drew, rising.
    """

    starts: Array  # (outputs * nodes + 1,) int64: run `node * outputs + output`
    targets: Array  # (entries,) float64
    shares: Array  # (entries,) int32: the leaf's weight up to here, of WHOLE_SHARE


def join_leaf_targets(parts: Sequence[LeafTargets]) -> LeafTargets:
    """Put the host arrays of consecutive trees together."""
    starts, targets, shares = zip(*parts, strict=True)
    lengths = np.concatenate([[0], *map(np.diff, starts)])
    return LeafTargets(np.cumsum(lengths), *map(np.concatenate, (targets, shares)))


def _ranked(kernels: Kernels, targets: Array) -> tuple[Array, Array]:
    """Give the flat order of (rows, outputs) targets, and the targets in that order."""
    xp = kernels.xp
    flat = xp.reshape(targets, (-1,)) + 0.0  # Sorts leave -0.0 and 0.0 in any order.
    order = xp.argsort(flat, stable=False)
    return order, xp.take(flat, order)


def _whole_amounts(kernels: Kernels, counts: Array, weights: Array | None) -> Array:
    """Give (trees, rows) weights as int64, whose sums are exact."""
    if weights is None:
        return integer(counts)
    amounts = real(counts) * weights
    return integer(whole_weight(amounts, line_scales(kernels, amounts)[:, None]))


def _entries(
    kernels: Kernels, runs: Array, targets: Array, amounts: Array, n_runs: int
) -> LeafTargets:
    """Merge draws, sorted by run and target, into entries."""
    xp = kernels.xp
    bounds = kernels.arange(0, n_runs + 1)
    # Differences of these stay exact even where the sums wrap around.
    running = xp.cumulative_sum(amounts, include_initial=True)
    differs = (runs[1:] != runs[:-1]) | (targets[1:] != targets[:-1])
    lasts = xp.nonzero(xp.concat([differs, kernels.arange(0, 1) == 0]))[0]
    runs = xp.take(runs, lasts)
    running = xp.concat([running[:1], xp.take(running, lasts + 1)])
    starts = xp.searchsorted(runs, bounds)
    edges = xp.take(running, starts)
    before, after = xp.take(edges, runs), xp.take(edges, runs + 1)
    shares = nearest(real(running[1:] - before) / real(after - before) * WHOLE_SHARE)
    entries = (integer(starts), xp.take(targets, lasts), xp.astype(shares, xp.int32))
    return LeafTargets(*map(to_host, entries))


def collect_leaf_targets(
    kernels: Kernels,
    model: Model,
    first_tree: int,
    bins: Array,
    targets: Array,
    bags: Bags | None,
    weights: Array | None,
) -> LeafTargets:
    """List the targets of trees that were grown on bags `first_tree` and later.

    `weights` multiply the bags' counts. The result is on the host.
    """
    xp, (rows, outputs) = kernels.xp, targets.shape
    paths, offsets = model.resident(kernels).paths, model.trees.offsets
    bags = None if bags is None else bags.on(kernels)
    order, ranked = _ranked(kernels, targets)
    cells = rows * outputs
    ranked_rows, ranked_outputs = order // outputs, order % outputs

    def collect(own: Kernels, batch: range) -> LeafTargets:
        roots = paths.roots[batch.start : batch.stop]
        leaves = own.find_leaves(bins, paths._replace(roots=roots))
        counts = xp.ones_like(leaves)
        if bags is not None:
            counts = bags.counts(own, first_tree + batch.start, len(batch))
        amounts = xp.take(_whole_amounts(own, counts, weights), ranked_rows, axis=1)
        nodes = xp.take(leaves, ranked_rows, axis=1) + (roots - roots[0])[:, None]
        amounts = xp.reshape(amounts, (-1,))
        runs = xp.reshape(nodes * outputs + ranked_outputs, (-1,))
        drawn, size = xp.nonzero(amounts)[0], amounts.shape[0]
        bits = size.bit_length()
        keys = xp.sort((xp.take(runs, drawn) << bits) | drawn, stable=False)
        drawn = keys & ((1 << bits) - 1)
        draws = (keys >> bits, xp.take(ranked, drawn % cells), xp.take(amounts, drawn))
        n_nodes = int(offsets[batch.stop] - offsets[batch.start])
        return _entries(own, *draws, n_nodes * outputs)

    jobs = batches(kernels, range(model.trees.n_trees), cells, _ROW_BYTES * cells)
    return join_leaf_targets(list(kernels.map(collect, jobs)))
