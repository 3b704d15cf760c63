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

    @property
    def n_columns(self) -> int:
        return len(self.sources)

    @property
    def row_bytes(self) -> int:
        """A row of bins is padded, so that a GPU can read it in 8-byte words."""
        return -(-self.n_columns // 8) * 8

    @cached_property
    def bin_counts(self) -> Array:
        """Bins in use, with the missing one."""
        return np.diff(self.starts) + 2

    def edges_of(self, column: int) -> Array:
        return self.edges[self.starts[column] : self.starts[column + 1]]

    def upper_limits(self, columns: Array, bins: Array) -> Array:
        """Give the greatest value in some bins: minus infinity in the missing one."""
        limits = np.where(bins > 0, np.inf, -np.inf)
        places = self.starts[columns] + bins - 1
        has_edge = (bins > 0) & (places < self.starts[columns + 1])
        limits[has_edge] = self.edges[places[has_edge]]
        return limits

    def joined(self, other: "Binning") -> "Binning":
        """Give these columns, and then the other's."""
        return Binning(
            self.n_features,
            np.append(self.sources, other.sources),
            np.append(self.is_category, other.is_category),
            np.append(self.starts, other.starts[1:] + self.starts[-1]),
            np.append(self.edges, other.edges),
        )
