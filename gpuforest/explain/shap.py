"""Exact path-dependent Tree SHAP, in time linear in the trees' size and depth.

A feature that is left out is averaged over, by the *cover* of each split's children:
their training "weights" or their "counts" of distinct rows.
"""

import itertools
import math
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.table import Table
from gpuforest.explain.shap_sweep import sweep
from gpuforest.explain.shap_traversals import (
    ROOT_SLOT,
    Traversal,
    descend,
    lay_out,
    root_batches,
)
from gpuforest.formulas.layout import CHILD
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model

Cover = Literal["weights", "counts"]

_LANES = 128  # Rows of a tile: enough to repay a stop's set-up, and few enough for L1.
_LANE_STEP = 16  # Lanes that a CPU's vector loop takes at once.
_CHANNELS = 8  # Of the leaves' values, swept at once.
_SCRATCH_BLOCKS = 4  # Cells of scratch, in multiples of the kernels' `block_cells`.
# Ctrl-C waits for a call, so its updates of a mean are limited: in all, in the same
# multiples, and for each lane, since those follow one another even on an idle GPU.
_CALL_BLOCKS = 64
_LANE_UPDATES = 1 << 18

_traversals: WeakKeyDictionary[Model, dict[Any, list[Traversal]]] = WeakKeyDictionary()


def _covers(model: Model, cover: Cover) -> Array:
    if cover not in ("weights", "counts"):
        raise ValueError(f'cover must be "weights" or "counts", not {cover!r}.')
    return model.trees.weights if cover == "weights" else model.trees.counts


def expected_totals(model: Model, cover: Cover = "weights") -> Array:
    """Give the (outputs,) totals of a row with no feature known, on the host."""
    trees, covers = model.trees, _covers(model, cover)
    totals = model.baseline.copy()
    for first_output, roots in root_batches(model):
        outputs = slice(first_output, first_output + trees.values.shape[1])
        reach = np.ones((len(roots), 1))
        for nodes, is_split, shares in descend(trees.links, covers, roots):
            leaf_values = trees.values[nodes[~is_split]]
            totals[outputs] += np.sum(reach[~is_split] * leaf_values, axis=0)
            turns = np.stack([shares, 1.0 - shares], axis=1)
            reach = (reach[is_split] * turns).reshape(-1, 1)
    return totals


def _resident_traversals(
    kernels: Kernels, model: Model, cover: Cover
) -> list[Traversal]:
    """Give the traversals on the kernels' device, to stay while the model lives."""
    covers, known = _covers(model, cover), _traversals.setdefault(model, {})
    key = (cover, kernels.name, kernels.xp.__name__, str(kernels.device))
    if key not in known:
        known[key] = [
            lay_out(model, covers, first_output, roots).moved(kernels.asarray)
            for first_output, roots in root_batches(model)
            if model.trees.links[roots, CHILD].any()
        ]
    return known[key]


def _summed_features(model: Model) -> int:
    """Count the features that the model uses, and one for all others if any."""
    return min(len(model.binning.features) + 1, model.binning.n_features)


def _scratch_cells(
    traversal: Traversal, features: int, channels: int
) -> tuple[int, ...]:
    """Give one lane's length of follows, pulls, reach, means and sums."""
    slots, points = 2 * traversal.levels + 2, traversal.rule.shape[0]
    means = slots * points * channels
    return (
        slots,
        traversal.levels,
        traversal.levels * points,
        means,
        features * channels,
    )


def _tiled_codes(kernels: Kernels, bins: Array) -> Array:
    """Turn (rows, columns) bins into (tiles, columns, lanes), padded with zeros."""
    xp, (rows, columns) = kernels.xp, bins.shape
    tiles = -(-rows // _LANES)
    lanes = -(-rows // tiles)
    if lanes > _LANE_STEP // 2:
        lanes += -lanes % _LANE_STEP
    padded = kernels.zeros((tiles * lanes, columns), xp.uint8)
    padded[:rows, :] = bins
    codes = kernels.empty((tiles, columns, lanes), xp.uint8)
    codes[...] = xp.permute_dims(xp.reshape(padded, (tiles, lanes, columns)), (0, 2, 1))
    return codes


def _traversal_values(
    kernels: Kernels, model: Model, traversal: Traversal, bins: Array, channels: range
) -> Array:
    """Give a traversal's part of some rows' values: (rows, summed, channels)."""
    xp, resident = kernels.xp, model.resident(kernels)
    features, legs = _summed_features(model), traversal.legs.shape[0] - 1
    codes = _tiled_codes(kernels, bins)
    row_tiles, _, lanes = codes.shape
    tiles = legs * row_tiles
    follows, pulls, reach, means, sums = (
        kernels.zeros((tiles, cells, lanes))
        for cells in _scratch_cells(traversal, features, len(channels))
    )
    points = traversal.rule.shape[0]
    follows[:, ROOT_SLOT, :] = 1.0
    reach[:, :points, :] = 1.0

    updates = _CALL_BLOCKS * kernels.block_cells // (tiles * max(lanes, _LANE_STEP))
    steps = max(min(updates, _LANE_UPDATES) // (points * len(channels) + 2), 1)
    for start in range(0, traversal.longest_leg, steps):
        kernels.each_tile(
            sweep,
            (tiles, lanes),
            start,
            min(steps, traversal.longest_leg - start),
            channels.start,
            len(channels),
            codes,
            resident.paths.sets,
            resident.paths.set_rows,
            resident.values,
            *(traversal.legs, traversal.stops, traversal.shares, traversal.rule),
            *(follows, pulls, reach, means, sums),
        )
        to_host(sums[0, 0, :1])  # Waits for a GPU, whose queue Ctrl-C could not empty.

    total = sums[:row_tiles, ...]
    # A library's sum would choose its own order.
    for start in range(row_tiles, tiles, row_tiles):
        total += sums[start : start + row_tiles, ...]
    by_row = xp.reshape(
        xp.permute_dims(total, (0, 2, 1)), (-1, features, len(channels))
    )
    return by_row[: bins.shape[0], ...]


def _rows_at_once(
    kernels: Kernels, model: Model, traversal: Traversal, channels: int
) -> int:
    """Give the number of rows whose scratch is within the budget."""
    scratch = sum(_scratch_cells(traversal, _summed_features(model), channels))
    cells = (traversal.legs.shape[0] - 1) * scratch
    cells += model.binning.n_features * channels
    kernels.require(8 * cells, "Finding one row's SHAP values")
    budget = min(_SCRATCH_BLOCKS * kernels.block_cells, kernels.free_bytes() // 32)
    rows = int(budget // cells)
    for step in (_LANES, _LANE_STEP):
        if rows >= step:
            return rows - rows % step
    return min(max(rows, 1), _LANE_STEP // 2)


def shap_totals(
    kernels: Kernels, model: Model, table: Table, cover: Cover = "weights"
) -> Array:
    """Give (rows, features, outputs) Shapley values, on the kernels' device.

    Summed over features, they are `model.totals` less `expected_totals`.
    """
    features, width = model.binning.n_features, model.trees.values.shape[1]
    shape = (table.n_rows, features, model.baseline.shape[0])
    kernels.require(
        8 * math.prod(shape), f"Holding the SHAP values of {table.n_rows:,} rows"
    )
    traversals = _resident_traversals(kernels, model, cover)
    result, summed = kernels.zeros(shape), _summed_features(model)
    places = np.full(features, summed - 1)
    places[model.binning.features] = np.arange(len(model.binning.features))
    has_unused, places = len(model.binning.features) < features, kernels.asarray(places)
    for rows, bins in model.binned_blocks(kernels, table):
        bins, block = bins[:, : model.binning.n_columns], result[rows, ...]
        for traversal, first in itertools.product(
            traversals, range(0, width, _CHANNELS)
        ):
            channels = range(first, min(first + _CHANNELS, width))
            output = traversal.first_output + first
            step = _rows_at_once(kernels, model, traversal, len(channels))
            for start in range(0, bins.shape[0], step):
                some = slice(start, min(start + step, bins.shape[0]))
                values = _traversal_values(
                    kernels, model, traversal, bins[some, :], channels
                )
                if has_unused:
                    values = kernels.xp.take(values, places, axis=1)
                block[some, :, output : output + len(channels)] += values
    return result
