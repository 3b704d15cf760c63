"""A user's data as blocks of floats, made on demand."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gpuforest.arrays import Array, as_float64, namespace_of
from gpuforest.data.features import Feature, Reader
from gpuforest.data.libraries import device_of, is_host, move_like

_HOST = np.empty(0)
_ROW_MULTIPLE = 512  # Kernels take rows in groups, and are slow on a part of one.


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

    def narrowed(self, features: Array) -> "Table":
        """Give a table of just these rising features, or this one if that is free."""


class _Blocks:
    """What all tables share, given a way to make the block of a slice of rows."""

    n_rows: int
    n_features: int
    origin: Array = _HOST

    def _slice(self, rows: slice) -> Array:
        raise NotImplementedError

    def blocks(self, cells: int) -> Iterator[tuple[int, Array]]:
        step = cells // self.n_features or 1
        step -= step % _ROW_MULTIPLE * (step > _ROW_MULTIPLE)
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

    def narrowed(self, features: Array) -> Table:
        return self


class MatrixTable(_Blocks):
    """Any numeric array, whose `features`, by column index, need more than a cast."""

    def __init__(self, matrix: Any, features: Mapping[int, Feature]) -> None:
        self.n_rows, self.n_features = matrix.shape
        self.origin = self.matrix = matrix
        self._features = features
        self._kept: Array | None = None  # Of the matrix's columns, if not all.

    def _slice(self, rows: slice) -> Array:
        return self._encode(self._dense(self.matrix[rows, :]))

    def take(self, rows: Array) -> Array:
        return self._encode(self._dense(take_rows(self.matrix, rows)))

    def narrowed(self, features: Array) -> Table:
        table = copy.copy(self)
        table.n_features, table._features = len(features), self._among(features)
        table._kept = features if self._kept is None else self._kept[features]
        return table

    def _among(self, features: Array) -> dict[int, Feature]:
        """Give those of some features that need more than a cast, by their places."""
        if not self._features:
            return {}
        places = np.flatnonzero(np.isin(features, list(self._features))).tolist()
        return {place: self._features[features[place]] for place in places}

    def _dense(self, part: Any) -> Array:
        return part if self._kept is None else take_rows(part.T, self._kept).T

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
    """A CSR matrix, whose `matrix` has sorted indices and no duplicate entries."""

    def __init__(self, matrix: Any, features: Mapping[int, Feature]) -> None:
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        super().__init__(matrix, features)
        self.origin = _HOST
        self.has_offsets = any(feature.offset for feature in features.values())
        self.entries_per_row = matrix.nnz // self.n_rows

    def take(self, rows: Array) -> Array:
        return self._encode(self._dense(self.matrix[rows, :]))

    def _dense(self, part: Any) -> Array:
        return (part if self._kept is None else part[:, self._kept]).toarray()

    def zeros(self, features: Array) -> Array:
        """Give the float64 that an absent entry stands for, in some features."""
        zeros = np.zeros(len(features))
        for place, feature in self._among(features).items():
            zeros[place] = feature.encode_numbers(np.zeros(1, self.matrix.dtype))[0]
        return zeros

    def entries(self, rows: slice, features: Array) -> tuple[Array, Array, Array]:
        """Give each entry's row in a run, place among `features`, and float64 value."""
        bounds = self.matrix.indptr[rows.start : rows.stop + 1]
        stored = slice(bounds[0], bounds[-1])
        places = np.full(self.n_features, -1, np.int32)
        places[features] = np.arange(len(features))
        places = places.take(self.matrix.indices[stored])
        kept = np.flatnonzero(places >= 0)
        counts = np.diff(np.searchsorted(kept, bounds - bounds[0]))
        places, cells = places.take(kept), self.matrix.data[stored].take(kept)
        values = as_float64(cells)
        if special := self._among(features):
            order = np.argsort(places)
            starts = np.searchsorted(places[order], np.arange(len(features) + 1))
            for place, feature in special.items():
                own = order[starts[place] : starts[place + 1]]
                values[own] = feature.encode_numbers(cells[own])
        return np.repeat(np.arange(len(counts)), counts), places, values


class ColumnTable(_Blocks):
    """Host columns of different types, each with a function that reads some rows."""

    def __init__(self, n_rows: int, readers: Sequence[Reader]) -> None:
        self.n_rows, self.n_features = n_rows, len(readers)
        self._readers = readers

    @cached_property
    def _dtype(self) -> type:
        is_narrow = all(reader.fits_float32() for reader in self._readers)
        return np.float32 if is_narrow else np.float64

    def narrowed(self, features: Array) -> Table:
        return ColumnTable(self.n_rows, [self._readers[index] for index in features])

    def _slice(self, rows: slice) -> Array:
        return self._gather(rows, rows.stop - rows.start)

    def take(self, rows: Array) -> Array:
        return self._gather(rows, len(rows))

    def _gather(self, rows: Any, count: int) -> Array:
        columns: Array = np.empty((self.n_features, count), self._dtype)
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
