"""Which features need more than 255 bins: those whose bins hide a target's pattern.

Sampled rows are put in *groups* that bins cannot tell apart, and sorted by the feature.
A group is parted into *cells* of about two neighbouring rows, with equal values in one
cell. If nothing is hidden, two rows of a cell are no more alike than any two of their
group. The total of the products of their residuals then has a mean of zero, and a
variance that the residuals give, however heavy their tails are.

Ids and days show in groups of one bin. Coordinates show only together, in groups that
share all their bins. The work is on the host, so every device gets the same answer.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.binning import Binned
from gpuforest.data.sparse import narrowed
from gpuforest.data.survey import sample_rows
from gpuforest.data.table import Table, take_rows
from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.kernels.base import Kernels

_LEAST_SCORE = 4.0  # In standard deviations.
_LEAST_SHARE = 0.01  # Of the target's variance.
# Trees split each of so few features so often that a faint pattern counts, and values
# that repeat are places or times, whose patterns the sample may be too thin to show.
_FEW_FEATURES = 4
_LEAST_SHARE_OF_FEW = 0.001
_MOST_CHANNELS = 3
_LEAST_SHARED_ROWS = 64

_SAMPLE_ROWS = (1 << 12, 1 << 17)  # Between these, as many as make
_SAMPLE_CELLS = 1 << 21  # this many cells.
_CHUNK_CELLS = 1 << 16
_USUAL_ROUGHNESS = (0.72, 1.25)  # Noise lies between these nineteen times in twenty.


class _Sample(NamedTuple):
    values: Array  # (columns, rows)
    bins: Array
    groups: Array
    channels: Array  # (channels, rows)


def _channels(targets: Array, class_counts: tuple[int, ...]) -> Array:
    """Give a few (channels, rows) views of the targets, each of variance 1."""
    if class_counts:  # Any two classes differ in some bit of their codes.
        lines = [
            targets[:, output] >> bit & 1
            for bit in range(max(class_counts).bit_length())
            for output, classes in enumerate(class_counts)
            if 1 << bit < classes
        ]
    else:
        lines = [line for line in targets.T if np.isfinite(line).all()]
    varied = [line for line in lines if line.min() < line.max()][:_MOST_CHANNELS]
    scaled = [(line - line.min()) / np.ptp(line) for line in varied]
    return np.array([(line - line.mean()) / line.std() for line in scaled])


def _changes(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _shows_pattern(sample: _Sample, least_share: float) -> Array:
    """Tell for each column whether some channel has a pattern, and no trivial one."""
    (columns, rows), groups = sample.bins.shape, sample.groups
    shows = np.zeros(columns, bool)
    entries = np.flatnonzero(sample.bins != MISSING_BIN)
    if not len(entries):
        return shows
    entries = entries[np.argsort(sample.values.take(entries))]
    width = int(groups.max()) + 1
    keys = entries // rows * width + groups.take(entries)
    order = np.argsort(keys.astype(np.min_scalar_type(columns * width)), kind="stable")
    entries, keys = entries[order], keys[order]

    opens_group = _changes(keys)
    firsts = np.flatnonzero(opens_group)
    group_sizes = np.diff(firsts, append=len(keys))
    # Of two runs of equal values that begin in one pair of rows, the first has one row.
    opens_run = opens_group | _changes(sample.values.take(entries))
    opens_run[1::2] &= ~opens_run[:-1:2]
    cells = np.flatnonzero(opens_run | opens_group)
    sizes = np.diff(cells, append=len(keys))
    others = np.maximum(np.repeat(group_sizes, group_sizes)[cells] - 1, 1)
    # Residuals add up to zero in a group, which makes their products negative.
    freedom = 1.0 - (sizes - 1) / others
    owners = keys[cells] // width
    pairs = np.bincount(owners, sizes - 1, columns)

    entries %= rows
    for channel in sample.channels:
        residuals = channel.take(entries)
        means = np.add.reduceat(residuals, firsts) / group_sizes
        residuals -= np.repeat(means, group_sizes)
        squared = residuals * residuals
        sums, squares, fourths = (
            np.add.reduceat(power, cells) / sizes
            for power in (residuals, squared, squared * squared)
        )
        total = np.bincount(owners, sums * sums * sizes - squares * freedom, columns)
        spread = np.maximum(squares * squares - fourths / sizes, 0.0) * freedom
        score = total / np.sqrt(2.0 * np.bincount(owners, spread, columns) + 1e-9)
        shows |= (score > _LEAST_SCORE) & (total > least_share * pairs)
    return shows


def _shared_groups(words: Array) -> tuple[Array, Array]:
    """Find the rows whose bins equal those of two others, and number their groups."""
    factors = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    keys = (words ^ words >> 32) @ factors
    ordered = np.sort(keys)
    shared = np.unique(ordered[2:][ordered[2:] == ordered[:-2]])
    rows = np.flatnonzero(np.isin(keys, shared))
    return rows, np.searchsorted(shared, keys[rows])


def _is_rough(bins: Array, channels: Array) -> Array:
    """Tell if the means of a column's neighbouring bins differ otherwise than by noise.

    A pattern within bins shows in their means too, and those need no sort.
    """
    sums = np.empty((len(bins), 1 + len(channels), BINS))
    for own, column in zip(sums, bins, strict=True):
        codes = column.astype(np.intp)
        own[:] = [np.bincount(codes, weights, BINS) for weights in (None, *channels)]
    counts, totals = sums[:, :1], sums[:, 1:]
    means = totals / np.maximum(counts, 1.0)
    within = np.sum(channels * channels, axis=1) - np.sum(means * totals, axis=2)
    noise = within / np.maximum(bins.shape[1] - np.count_nonzero(counts, axis=2), 1)
    lower, upper = counts[..., 1:-1], counts[..., 2:]
    pairs = lower * upper / np.maximum(lower + upper, 1.0)
    steps = np.sum(pairs * np.diff(means[..., 1:]) ** 2, axis=2)
    least, most = (
        bound * noise * np.count_nonzero(pairs, axis=2) for bound in _USUAL_ROUGHNESS
    )
    return np.any((steps < least) | (steps > most), axis=1)


def _repeats(values: Array) -> Array:
    """Tell for each line whether it has more values than bins, of two rows each."""
    ordered = np.sort(values, axis=1)
    distinct = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    return (distinct >= BINS) & (2 * distinct <= np.sum(values == values, axis=1))


def detailed_columns(
    kernels: Kernels,
    data: Binned,
    columns: Array,
    table: Table,
    weights: Array | None,
    targets: Array,
    class_counts: tuple[int, ...],
) -> Array:
    """Give those of the numeric `columns` whose bins hide a pattern."""
    most = int(np.clip(_SAMPLE_CELLS // len(columns), *_SAMPLE_ROWS))
    rows = sample_rows(kernels, table, weights, most)[0]
    channels = _channels(to_host(take_rows(targets, rows)), class_counts)
    if not len(channels):
        return columns[:0]
    padded = np.zeros((len(rows), -(-data.n_varied // 8) * 8), np.uint8)
    padded[:, : data.n_varied] = to_host(take_rows(data.bins, rows))[:, : data.n_varied]
    bins = padded.T[columns]
    is_rough = _is_rough(bins, channels)
    shared, groups = _shared_groups(padded.view(np.uint64))
    has_few = table.n_features <= _FEW_FEATURES
    share = _LEAST_SHARE_OF_FEW if has_few else _LEAST_SHARE
    is_read = is_rough | (has_few or len(shared) >= _LEAST_SHARED_ROWS)
    if not is_read.any():
        return columns[:0]
    columns, bins, is_rough = columns[is_read], bins[is_read], is_rough[is_read]
    values = to_host(narrowed(table, data.binning.sources[columns]).take(rows)).T

    def test(_: Kernels, some: Array) -> Array:
        is_detailed = _repeats(values[some]) if has_few else np.zeros(len(some), bool)
        if len(own := some[is_rough[some] & ~is_detailed]):
            sample = _Sample(values[own], bins[own], bins[own], channels)
            is_detailed[own - some[0]] = _shows_pattern(sample, share)
        if len(shared) >= _LEAST_SHARED_ROWS and len(own := some[~is_detailed]):
            cells, labels = np.ix_(own, shared), np.tile(groups, (len(own), 1))
            sample = _Sample(values[cells], bins[cells], labels, channels[:, shared])
            is_detailed[own - some[0]] = _shows_pattern(sample, share)
        return is_detailed

    width = max(1, _CHUNK_CELLS // len(rows))
    chunks = np.array_split(np.arange(len(columns)), -(-len(columns) // width))
    return columns[np.concatenate(list(kernels.map(test, chunks)))]
