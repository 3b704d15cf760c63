"""One column on the host, in a form that no longer shows its library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.counting import factorize
from gpuforest.data.levels import DATETIME, DURATION, NUMBER, Level, as_level
from gpuforest.data.libraries import beyond_float

ALL_ROWS = slice(None)
_FLOAT_TYPES = {float, np.float64, np.float32, type(None)}


@dataclass(frozen=True)
class Dense:
    """Numbers or NumPy times. NaN and NaT are missing, as are rows in `missing`."""

    values: Any  # an array, or something that gives one for any rows
    missing: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def at(self, rows: Any) -> Array:
        """Give some rows' values, without regard to `missing`."""
        return np.asarray(self.values[rows])

    @property
    def kind(self) -> str:
        return {"M": DATETIME, "m": DURATION}.get(self.values.dtype.kind, NUMBER)

    def known(self) -> Array:
        """Give the mask of rows that hold a value."""
        values = self.at(ALL_ROWS)
        known = values == values
        return known if self.missing is None else known & ~self.missing

    def coded(self) -> "Coded":
        """Give the same column as indices into its distinct values."""
        known = self.known()
        codes = np.full(len(self), -1, dtype=np.int32)
        if not known.any():
            return Coded(codes, [])
        values = self.at(ALL_ROWS)[known]
        if self.kind == NUMBER:
            distinct, codes[known] = factorize(values)
        else:
            distinct, codes[known] = np.unique(values, return_inverse=True)
        return Coded(codes, distinct)


@dataclass(frozen=True)
class Coded:
    """Indices into a dictionary of any objects; -1 is missing.

    The dictionary may hold unused entries, equal ones and missing ones.
    """

    codes: Array
    dictionary: Sequence[Any] | Array
    declared: bool = False  # whether the column's dtype says that it is categorical
    order: Sequence[Any] | None = None  # all its categories, if they are ordered

    def __len__(self) -> int:
        return len(self.codes)

    def counts(self, active: Array | None = None) -> Array:
        """Give the number of (active) rows that hold each entry."""
        codes = self.codes if active is None else self.codes[active]
        shifted = np.add(codes, 1, dtype=np.intp)
        return np.bincount(shifted, minlength=len(self.dictionary) + 1)[1:]

    def levels(self, entries: Array, subject: str) -> list[Level | None]:
        """Give the levels of some entries. `subject` names the column in errors."""
        return [level_in(self.dictionary[entry], subject) for entry in entries.tolist()]


Column = Dense | Coded


def level_in(value: Any, subject: str) -> Level | None:
    """Give a cell's level, or an error that names its column."""
    try:
        return as_level(value)
    except TypeError as error:
        if isinstance(value, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported in {subject}.") from None
        raise TypeError(f"Cannot read {subject}: {error}.") from None


def array_column(values: Array, subject: str) -> Column:
    """Read a 1-D NumPy array of any dtype, masked or not."""
    missing = None
    if isinstance(values, np.ma.MaskedArray):
        missing, values = np.ma.getmaskarray(values), np.asarray(values.data)
    if values.dtype.kind in "biufMm":
        return Dense(values, missing)
    if missing is not None:
        values = np.where(missing, np.array(None), values.astype(object))
    return object_column(values.tolist(), subject)


def object_column(cells: list[Any], subject: str) -> Column:
    """Read Python objects: as an array if they are plain numbers, else coded."""
    types = set(map(type, cells))
    if types != {type(None)} and types <= _FLOAT_TYPES | {int, bool}:
        floats = np.array(cells, dtype=np.float64)
        if types == {bool}:
            return Dense(floats.astype(bool))
        if int not in types or not beyond_float(floats):
            return Dense(floats.astype(np.int64) if types == {int} else floats)
    try:
        index = {cell: entry for entry, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        for cell in cells:  # find the unhashable cell, for the message
            level_in(cell, subject)
        raise
    codes = np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))
    return Coded(codes, list(index))
