"""Cuts from a sample of rows, mended with the rare values that the sample missed."""

import numpy as np

from gpuforest.arrays import Array, as_float64, to_host
from gpuforest.data.cuts import GREATEST, HALF_RANGE, LEAST, Cuts, find_cuts
from gpuforest.data.edges import without_padding
from gpuforest.data.table import Table, take_rows
from gpuforest.formulas import random
from gpuforest.formulas.fixed_point import scale_for, whole_weight
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.kernels.base import Kernels

SAMPLE_ROWS = 1 << 15  # 128 for each bin.
_LEAST_SAMPLE_ROWS = 1 << 11
_SAMPLE_CELLS = 1 << 26  # Very wide tables give up rows, down to the least.
_UNSAMPLED_PER_COLUMN = 1 << 10


def sample_rows(
    kernels: Kernels, table: Table, weights: Array | None, most: int = SAMPLE_ROWS
) -> tuple[Array, bool]:
    """Pick a row from each of many equal runs. Also tell whether that is all rows."""
    xp = kernels.xp
    count = table.n_rows if weights is None else int(xp.count_nonzero(weights))
    size = max(_SAMPLE_CELLS // table.n_features, _LEAST_SAMPLE_ROWS)
    size = min(count, size, most)
    bounds = np.arange(size + 1) * count // size
    picks = bounds[:-1] + random.derive(0, np.arange(size)) % np.diff(bounds)
    if weights is not None and count < table.n_rows:
        picks = to_host(xp.take(xp.nonzero(weights)[0], kernels.asarray(picks)))
    return picks, size == count


def _cut_columns(
    kernels: Kernels, sample: Array, weights: Array | None, max_bins: int
) -> Cuts:
    """Cut a (columns, rows) sample, a few columns at a time."""
    columns, rows = sample.shape
    width = max(
        1, min(kernels.block_cells // (16 * rows), -(-columns // kernels.threads))
    )

    def cut(own_kernels: Kernels, start: int) -> Cuts:
        part = own_kernels.asarray(sample[start : min(start + width, columns), :])
        return find_cuts(own_kernels, part, weights, max_bins)

    parts = list(kernels.map(cut, range(0, columns, width)))
    if len(parts) == 1:
        return parts[0]
    return Cuts(*(kernels.xp.concat(field) for field in zip(*parts, strict=True)))


def _mark_unsampled(
    row: Value,
    column: Value,
    block: Value,
    features: Value,
    bins: Value,
    places: Value,
    centres: Value,
    is_exact: Value,
    extents: Value,
    is_unsampled: Value,
) -> None:
    """Mark a value that is new to a column of few values, or far outside any other."""
    value = real(block[row, features[column]])
    least, greatest = extents[column, LEAST], extents[column, GREATEST]
    margin = extents[column, HALF_RANGE]
    is_new = (value < least - margin) | (value > greatest + margin)
    code = integer(bins[row, places[column]])
    differs = (value != centres[column, code]) & (value == value)
    is_unsampled[row, column] = where(is_exact[column], differs, is_new)


def _find_unsampled(
    kernels: Kernels, table: Table, features: Array, weights: Array | None, cuts: Cuts
) -> tuple[Array, Array]:
    """Give the column and value of each such cell in a row of positive weight."""
    xp = kernels.xp
    is_exact = to_host(cuts.is_exact)
    exact = np.flatnonzero(is_exact) if is_exact.any() else np.zeros(1, int)
    edges = without_padding(to_host(cuts.edges)[exact])
    rule = [*map(kernels.asarray, (features[exact].astype(np.int32), *edges))]
    places = kernels.asarray(np.maximum(np.cumsum(is_exact) - 1, 0))
    known = (places, cuts.centres, cuts.is_exact, cuts.extents)
    sources, columns, values = kernels.asarray(features), [], []
    for start, block in table.blocks(kernels.block_cells):
        block = kernels.asarray(block)
        bins = kernels.empty((block.shape[0], -(-len(exact) // 8) * 8), xp.uint8)
        kernels.assign_bins(block, rule[0], rule[1], rule[2], bins)
        is_unsampled = kernels.empty((block.shape[0], len(features)), xp.bool)
        arguments = (block, sources, bins, *known, is_unsampled)
        kernels.each(_mark_unsampled, is_unsampled.shape, *arguments)
        if not xp.any(is_unsampled):
            continue
        cells = xp.nonzero(xp.reshape(is_unsampled, (-1,)))[0]
        if weights is not None:
            cells = cells[xp.take(weights, start + cells // len(features)) > 0.0]
        row, column = np.divmod(to_host(cells), len(features))
        cells = kernels.asarray(row * table.n_features + features[column])
        columns.append(column)
        values.append(to_host(xp.take(xp.reshape(block, (-1,)), cells)))
    return np.concatenate([np.empty(0, np.int64), *columns]), np.concatenate(
        [[], *values]
    )


def survey(
    kernels: Kernels,
    table: Table,
    features: Array,
    weights: Array | None,
    max_bins: int,
) -> Cuts:
    """Cut the table's numeric `features`. Rows of weight zero play no part."""
    xp = kernels.xp
    rows, is_complete = sample_rows(kernels, table, weights)
    sample = table.take(rows).T  # It stays where the table is.
    if len(features) < table.n_features:
        sample = take_rows(sample, features)
    masses = None
    if weights is not None:
        masses = xp.take(weights, kernels.asarray(rows))
        if xp.all(masses == masses[0]):
            masses = None  # Sorting is several times faster without them.
        else:
            scale = scale_for(kernels.measure(masses[None, :, None])[0, :1])
            masses = whole_weight(masses, scale * 0.5)
    cuts = _cut_columns(kernels, sample, masses, max_bins)
    if is_complete:
        return cuts

    columns, values = _find_unsampled(kernels, table, features, weights, cuts)
    if not len(columns):
        return cuts
    mended, starts = np.unique(np.sort(columns), return_index=True)
    groups = np.split(values[np.argsort(columns)], starts[1:])
    width = min(max(map(len, groups)), _UNSAMPLED_PER_COLUMN)
    missed = np.full((len(mended), width), np.nan)
    for line, group in zip(missed, groups, strict=True):
        distinct = np.unique(group)
        picks = np.linspace(0, len(distinct) - 1, min(len(distinct), len(line)))
        line[: len(picks)] = distinct[picks.round().astype(int)]
    sample = as_float64(kernels.asarray(take_rows(sample, mended)))
    sample = xp.concat([sample, kernels.asarray(missed)], axis=1)
    if masses is not None:
        masses = xp.concat([masses, kernels.zeros(missed.shape[1]) + xp.min(masses)])
    again = _cut_columns(kernels, sample, masses, max_bins)
    order = np.arange(len(features))
    order[mended] = len(features) + np.arange(len(mended))
    order = kernels.asarray(order)
    pairs = zip(cuts, again, strict=True)
    return Cuts(*(xp.take(xp.concat(pair), order, axis=0) for pair in pairs))
