"""A user's data as blocks of floats, made on demand."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gpuforest.arrays import Array, as_float64, namespace_of
from gpuforest.data.features import Feature, Reader
from gpuforest.data.libraries import device_of, is_host, move_like

_HOST = np.empty(0)


class Table(Protocol):
    """Rows of float32 or float64. NaN is missing; a category is its code.

    Blocks have any layout and may be views of the user's data: never write to them.
    """

    n_rows: int
    n_features: int
    origin: Array  # an array of the library and device where the data lives

    def blocks(self, cells: int) -> Iterator[tuple[int, Array]]:
        """Give (first row, block) in order: at most `cells` cells, or one row."""

    def take(self, rows: Array) -> Array:
        """Give the block of some rows, named by sorted int64 indices on the host."""


class _Blocks:
    """What all tables share, given a way to make the block of a slice of rows."""

    n_rows: int
    n_features: int
    origin: Array = _HOST

    def _slice(self, rows: slice) -> Array:
        raise NotImplementedError

    def blocks(self, cells: int) -> Iterator[tuple[int, Array]]:
        step = cells // self.n_features or 1
        for start in range(0, self.n_rows, step):
            yield start, self._slice(slice(start, min(start + step, self.n_rows)))


class FloatTable(_Blocks):
    """A float32 or float64 array that is ready as it is."""

    def __init__(self, array: Array) -> None:
        self.n_rows, self.n_features = array.shape
        self.origin = array

    def _slice(self, rows: slice) -> Array:
        return self.origin[rows, :]

    def take(self, rows: Array) -> Array:
        return take_rows(self.origin, rows)


class MatrixTable(_Blocks):
    """Any numeric array, whose `features`, by column index, need more than a cast."""

    def __init__(self, matrix: Any, features: Mapping[int, Feature]) -> None:
        self.n_rows, self.n_features = matrix.shape
        self.origin = self._matrix = matrix
        self._features = features

    def _slice(self, rows: slice) -> Array:
        return self._encode(self._matrix[rows, :])

    def take(self, rows: Array) -> Array:
        return self._encode(take_rows(self._matrix, rows))

    def _encode(self, part: Array) -> Array:
        xp = namespace_of(part)
        shifted = any(feature.offset for feature in self._features.values())
        dtype = xp.float32 if _fits_float32(part) and not shifted else xp.float64
        with device_of(part):
            block = as_float64(part) if shifted else part
            block = xp.astype(block, dtype, copy=block is part and bool(self._features))
            for index, feature in self._features.items():
                block[:, index] = xp.astype(
                    feature.encode_numbers(part[:, index]), dtype
                )
        return block


class SparseTable(MatrixTable):
    """A CSR matrix, made dense a block at a time, which sums duplicate entries."""

    def __init__(self, matrix: Any, features: Mapping[int, Feature]) -> None:
        super().__init__(matrix, features)
        self.origin = _HOST

    def take(self, rows: Array) -> Array:
        return self._encode(self._matrix[rows, :])

    def _encode(self, part: Any) -> Array:
        return super()._encode(part.toarray())


class ColumnTable(_Blocks):
    """Host columns of different types, each with a function that reads some rows."""

    def __init__(self, n_rows: int, readers: Sequence[Reader]) -> None:
        self.n_rows, self.n_features = n_rows, len(readers)
        self._readers = readers
        is_narrow = all(reader.fits_float32() for reader in readers)
        self._dtype = np.float32 if is_narrow else np.float64

    def _slice(self, rows: slice) -> Array:
        return self._gather(rows, rows.stop - rows.start)

    def take(self, rows: Array) -> Array:
        return self._gather(rows, len(rows))

    def _gather(self, rows: Any, count: int) -> Array:
        columns = np.empty((self.n_features, count), self._dtype)
        for index, reader in enumerate(self._readers):
            columns[index] = reader.read(rows)
        return columns.T


def take_rows(array: Array, rows: Array) -> Array:
    if is_host(array):
        return array[rows]  # NumPy's take would first copy a column-major array whole
    with device_of(array):
        return namespace_of(array).take(array, move_like(rows, array), axis=0)


def _fits_float32(array: Array) -> bool:
    """Tell whether float32 holds every value of the array's dtype."""
    xp = namespace_of(array)
    if xp.isdtype(array.dtype, "real floating"):
        return bool(xp.finfo(array.dtype).bits <= 32)
    return bool(xp.isdtype(array.dtype, "bool") or xp.iinfo(array.dtype).bits <= 16)
