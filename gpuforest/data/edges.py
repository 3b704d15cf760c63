"""The edges that divide features into columns of bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuforest.arrays import Array


def starts_of(counts: Array) -> Array:
    """Give where runs of these lengths begin, and then their total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def runs_of(firsts: Array, counts: Array, step: int = 1) -> Array:
    """Join the ranges that begin at `firsts` and have these lengths."""
    starts = starts_of(counts)
    return np.repeat(firsts - step * starts[:-1], counts) + step * np.arange(starts[-1])


def without_padding(padded: Array) -> tuple[Array, Array]:
    """Give the starts and edges of (columns, any) edges that end in infinities."""
    is_edge = padded != np.inf
    return starts_of(np.count_nonzero(is_edge, axis=1)), padded[is_edge]


@dataclass(frozen=True, eq=False)
class Binning:
    """How features become columns of bins. The arrays are on the host.

    Bin 0 is for missing values. Any other value's bin is one more than the number of
    its column's edges below it. A categorical feature's values are its levels' codes.
    """

    n_features: int
    sources: Array  # (columns,) int32: the feature that the column bins
    is_category: Array  # (columns,) bool
    starts: Array  # (columns + 1,) int64: where each column's edges begin
    edges: Array  # float64, below infinity: up to 254 for each column, rising
    # For each edge, the distance to the nearest other that was learned, which tells
    # how many of its digits matter. None while all of those edges are still here.
    gaps: Array | None = None

    @property
    def n_columns(self) -> int:
        return len(self.sources)

    @cached_property
    def row_bytes(self) -> int:
        """A row of bins is padded, so that a GPU can read it in 8-byte words."""
        return -(-self.n_columns // 8) * 8

    @cached_property
    def bin_counts(self) -> Array:
        """Bins in use, with the missing one."""
        return np.diff(self.starts) + 2

    @cached_property
    def features(self) -> Array:
        """The features that have a column, rising."""
        return np.unique(self.sources)

    @cached_property
    def places(self) -> Array:
        """Where each column's feature is among `features`."""
        return np.searchsorted(self.features, self.sources).astype(np.int32)

    def edges_of(self, column: int) -> Array:
        return self.edges[self.starts[column] : self.starts[column + 1]]

    def upper_limits(self, columns: Array, bins: Array) -> Array:
        """Give the greatest value in some bins: minus infinity in the missing one."""
        limits = np.where(bins > 0, np.inf, -np.inf)
        places = self.starts[columns] + bins - 1
        has_edge = (bins > 0) & (places < self.starts[columns + 1])
        limits[has_edge] = self.edges[places[has_edge]]
        return limits

    def gaps_at(self, columns: Array, places: Array) -> Array:
        """Give the gaps of some columns' edges, named by their places in `edges`."""
        if self.gaps is not None:
            return self.gaps[places]
        gaps = np.full(len(places), np.inf)
        for others in (
            np.maximum(places - 1, self.starts[columns]),
            np.minimum(places + 1, self.starts[columns + 1] - 1),
        ):
            with np.errstate(over="ignore", invalid="ignore"):
                distances = np.abs(self.edges[others] - self.edges[places])
            np.minimum(gaps, distances, out=gaps, where=distances > 0.0)
        return gaps

    def all_gaps(self) -> Array:
        columns = np.repeat(np.arange(self.n_columns), np.diff(self.starts))
        return self.gaps_at(columns, np.arange(len(self.edges)))

    def taken(self, columns: Array) -> "Binning":
        """Give some of the columns."""
        counts = self.starts[columns + 1] - self.starts[columns]
        places = runs_of(self.starts[columns], counts)
        return Binning(
            self.n_features,
            self.sources[columns],
            self.is_category[columns],
            starts_of(counts),
            self.edges[places],
            self.gaps_at(np.repeat(columns, counts), places),
        )

    def joined(self, other: "Binning") -> "Binning":
        """Give these columns, and then the other's."""
        return Binning(
            self.n_features,
            np.append(self.sources, other.sources),
            np.append(self.is_category, other.is_category),
            np.append(self.starts, other.starts[1:] + self.starts[-1]),
            np.append(self.edges, other.edges),
            np.append(self.all_gaps(), other.all_gaps()),
        )
