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
RANK_SHIFT = 31
SHARE_MASK = (1 << RANK_SHIFT) - 1
_ROW_BYTES = 128  # Of working arrays, for each row of each tree in a batch.


class LeafTargets(NamedTuple):
    """A run of entries for each node and output; only a leaf's runs have any.

    A run lists the distinct targets of the rows that the tree drew, rising. An entry
    is a rank in `targets`, shifted, plus the leaf's weight up to that target, of which
    the whole is WHOLE_SHARE.
    """

    targets: Array  # (distinct targets,) float64, rising
    starts: Array  # (outputs * nodes + 1,) int64: run `node * outputs + output`
    entries: Array  # int64


def join_leaf_targets(parts: Sequence[LeafTargets]) -> LeafTargets:
    """Put the host arrays of consecutive trees together."""
    tables, starts, entries = zip(*parts, strict=True)
    targets = tables[0]
    if any(table is not targets for table in tables):
        targets = np.unique(np.concatenate(tables))
        entries = tuple(
            np.searchsorted(targets, table)[own >> RANK_SHIFT] << RANK_SHIFT
            | own & SHARE_MASK
            for table, own in zip(tables, entries, strict=True)
        )
    bounds = np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))
    return LeafTargets(targets, bounds, np.concatenate(entries))


def _totals_before(kernels: Kernels, whole: Array) -> Array:
    """Give the running totals of int64, from zero."""
    zero = kernels.zeros(1, kernels.xp.int64)
    return kernels.running_totals(kernels.xp.concat([zero, whole]))


def _ranked(kernels: Kernels, targets: Array) -> tuple[Array, Array, Array]:
    """Give the targets' flat order, their ranks in it, and the distinct ones."""
    xp = kernels.xp
    flat = xp.reshape(targets, (-1,)) + 0.0  # Sorts leave -0.0 and 0.0 in any order.
    order = xp.argsort(flat, stable=False)
    flat = xp.take(flat, order)
    rises = flat[1:] > flat[:-1]
    ranks = _totals_before(kernels, integer(rises))
    distinct = xp.concat([flat[:1], flat[1:][rises]])
    return order, ranks, to_host(distinct)


def _whole_amounts(kernels: Kernels, counts: Array, weights: Array | None) -> Array:
    """Give (trees, rows) weights as int64, whose sums are exact."""
    if weights is None:
        return integer(counts)
    amounts = real(counts) * weights
    return integer(whole_weight(amounts, line_scales(kernels, amounts)[:, None]))


def _entries(
    kernels: Kernels, runs: Array, ranks: Array, amounts: Array, n_runs: int
) -> tuple[Array, Array]:
    """Merge draws, sorted by run and rank, into starts and entries."""
    xp = kernels.xp
    bounds = kernels.arange(0, n_runs + 1)
    # Differences of these stay exact even where the sums wrap around.
    running = _totals_before(kernels, amounts)
    differs = (runs[1:] != runs[:-1]) | (ranks[1:] != ranks[:-1])
    lasts = xp.nonzero(xp.concat([differs, kernels.arange(0, 1) == 0]))[0]
    runs = xp.take(runs, lasts)
    running = xp.concat([running[:1], xp.take(running, lasts + 1)])
    starts = xp.searchsorted(runs, bounds)
    edges = xp.take(running, starts)
    before, after = xp.take(edges, runs), xp.take(edges, runs + 1)
    shares = nearest(real(running[1:] - before) / real(after - before) * WHOLE_SHARE)
    entries = xp.take(ranks, lasts) << RANK_SHIFT | integer(shares)
    return to_host(integer(starts)), to_host(entries)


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
    order, ranks, distinct = _ranked(kernels, targets)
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
        draws = (keys >> bits, xp.take(ranks, drawn % cells), xp.take(amounts, drawn))
        n_nodes = int(offsets[batch.stop] - offsets[batch.start])
        return LeafTargets(distinct, *_entries(own, *draws, n_nodes * outputs))

    jobs = batches(kernels, range(model.trees.n_trees), cells, _ROW_BYTES * cells)
    return join_leaf_targets(list(kernels.map(collect, jobs)))
