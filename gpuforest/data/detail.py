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

_SAMPLE_ROWS = (1 << 12, 1 << 17)  # Between these, as many as make
_SAMPLE_CELLS = 1 << 21  # this many cells.
_CHUNK_CELLS = 1 << 18
# A first look takes one in so many of the bins, which shows ids of few rows each, and
# of the other rows, which shows a few outstanding days. Most features end there.
_MOST_THINNING = 16
_LEAST_THINNED_ROWS = 1 << 10
_LEAST_FIRST_SCORE = 1.5


class _Sample(NamedTuple):
    values: Array  # (columns, rows)
    bins: Array  # (columns, rows)
    channels: Array  # (channels, rows)
    least_share: float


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
    return np.array([line / line.std() for line in scaled])


def _changes(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _scores(sample: _Sample, groups: Array, is_taken: Array) -> Array:
    """Give each column's score in its best channel, or 0 for a trivial pattern.

    `groups` and `is_taken` have the sample's shape.
    """
    columns, rows = is_taken.shape
    entries = np.flatnonzero(is_taken & (sample.bins != MISSING_BIN))
    if not len(entries):
        return np.zeros(columns)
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

    best, entries = np.zeros(columns), entries % rows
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
        best = np.maximum(best, score * (total > sample.least_share * pairs))
    return best


def _shared_groups(words: Array) -> tuple[Array, Array]:
    """Find the rows whose bins equal those of two others, and number their groups."""
    factors = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    keys = (words ^ words >> 32) @ factors
    ordered = np.sort(keys)
    shared = np.unique(ordered[2:][ordered[2:] == ordered[:-2]])
    rows = np.flatnonzero(np.isin(keys, shared))
    return rows, np.searchsorted(shared, keys[rows])


def _shows_alone(sample: _Sample) -> Array:
    is_taken, rows = np.ones(sample.bins.shape, bool), sample.bins.shape[1]
    step = min(1 << (rows // _LEAST_THINNED_ROWS >> 1).bit_length(), _MOST_THINNING)
    if step > 2:
        is_first = sample.bins & (step - 1) == step // 2
        is_first[:, ::step] = True
        is_taken &= (_scores(sample, sample.bins, is_first) > _LEAST_FIRST_SCORE)[
            :, None
        ]
    return _scores(sample, sample.bins, is_taken) > _LEAST_SCORE


def _shows_jointly(sample: _Sample, rows: Array, groups: Array) -> Array:
    values, bins, channels = (field.take(rows, axis=1) for field in sample[:3])
    some, is_taken = _Sample(values, bins, channels, sample.least_share), bins >= 0
    return _scores(some, groups * is_taken, is_taken) > _LEAST_SCORE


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
    values = to_host(narrowed(table, data.binning.sources[columns]).take(rows)).T
    bins = np.zeros((len(rows), -(-data.n_varied // 8) * 8), np.uint8)
    bins[:, : data.n_varied] = to_host(take_rows(data.bins, rows))[:, : data.n_varied]
    shared = _shared_groups(bins.view(np.uint64))
    has_few = table.n_features <= _FEW_FEATURES
    share = _LEAST_SHARE_OF_FEW if has_few else _LEAST_SHARE

    def test(_: Kernels, some: Array) -> Array:
        own = np.ascontiguousarray(values[some])
        sample = _Sample(
            own, np.ascontiguousarray(bins.T[columns[some]]), channels, share
        )
        is_detailed = _shows_alone(sample) | _shows_jointly(sample, *shared)
        return is_detailed | _repeats(own) if has_few else is_detailed

    width = min(BINS - 1, max(1, _CHUNK_CELLS // len(rows)))
    chunks = np.array_split(np.arange(len(columns)), -(-len(columns) // width))
    return columns[np.concatenate(list(kernels.map(test, chunks)))]
