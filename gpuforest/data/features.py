"""How one feature's cells become floats."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.data.columns import Coded, Column, Dense, level_in
from gpuforest.data.levels import (
    NANOSECONDS,
    NUMBER,
    Level,
    Time,
    family_of,
    split_seconds,
)
from gpuforest.data.libraries import move_like

CATEGORICAL = "categorical"
_LOW_BITS = 2**32 - 1


@dataclass(frozen=True)
class Feature:
    """A number, datetime or duration less its offset, or a level's code."""

    subject: str  # the column, as messages name it
    kind: str = NUMBER
    levels: tuple[Level, ...] = ()
    offset: float = 0.0  # in seconds for times

    @cached_property
    def codes(self) -> dict[Any, float]:
        """Give each level's code. A fraction is also known in the other precision."""
        codes = {level: float(code) for code, level in enumerate(self.levels)}
        for level in self.levels:
            if isinstance(level, float) and abs(level) < 2**24 and level % 1:
                single = np.float32(level)
                twin = float(str(single)) if float(single) == level else float(single)
                if twin % 1:
                    codes.setdefault(twin, codes[level])
        return codes

    @cached_property
    def _families(self) -> set[str]:
        return set(map(family_of, self.levels))

    @cached_property
    def _search_tables(self) -> dict[str, tuple[Array, Array]]:
        return {}

    def check_family(self, family: str) -> None:
        """Object to values of a sort that the column did not hold at fit."""
        if self.kind == CATEGORICAL:
            if self.levels and family not in self._families:
                warnings.warn(
                    f"X has {family} values in {self.subject}, whose levels at fit "
                    f"were {' and '.join(sorted(self._families))} values; "
                    "they are treated as missing.",
                    stacklevel=2,
                )
        elif family != self.kind:
            raise ValueError(
                f"X has {family} values in {self.subject}, "
                f"which held {self.kind} values at fit."
            )

    def encode_cell(self, cell: Any) -> float:
        """Encode one Python object, to the same bits as a whole column of them."""
        if type(cell) is str and cell in self.codes:
            return self.codes[cell]
        level = level_in(cell, self.subject)
        if level is None:
            return math.nan
        if level in self.codes:
            return self.codes[level]
        self.check_family(family_of(level))
        if self.kind == CATEGORICAL:
            return math.nan
        if isinstance(level, Time):
            return float(self._seconds(*divmod(level.nanoseconds, NANOSECONDS)))
        if isinstance(level, int) and self.offset:
            return float(self._shifted(level))
        return float(level) - self.offset

    def _seconds(self, whole: Any, nanoseconds: Any) -> Any:
        return (whole - self.offset) + nanoseconds / NANOSECONDS

    def _shifted(self, whole: Any, to_float: Callable[[Any], Any] = float) -> Any:
        """Subtract the offset from 64-bit integers, by halves that floats can hold."""
        low = whole & _LOW_BITS
        return (to_float(whole - low) - self.offset) + to_float(low)

    def encode_numbers(self, values: Array) -> Array:
        """Encode a 1-D array of numbers as float64, on its device."""
        xp = namespace_of(values)
        if xp.isdtype(values.dtype, "real floating"):
            dtype = "float64"
        else:
            dtype = "uint64" if xp.isdtype(values.dtype, xp.uint64) else "int64"
        values = xp.astype(values, getattr(xp, dtype), copy=False)
        if self.kind == CATEGORICAL:
            keys, codes = (move_like(part, values) for part in self._search(dtype))
            if keys.shape[0] == 1:
                return xp.full_like(values, math.nan, dtype=xp.float64)
            found = xp.searchsorted(keys[:-1], values)
            return xp.where(
                xp.take(keys, found) == values, xp.take(codes, found), math.nan
            )
        if dtype == "float64":
            return values - self.offset
        return self._shifted(values, lambda part: xp.astype(part, xp.float64))

    def _search(self, dtype: str) -> tuple[Array, Array]:
        """Give the sorted levels that `dtype` holds and their codes, then NaN."""
        if dtype not in self._search_tables:
            held = sorted(level for level in self.codes if _holds(dtype, level))
            self._search_tables[dtype] = (
                np.array([*held, 0], dtype=dtype),
                np.array([*map(self.codes.__getitem__, held), math.nan]),
            )
        return self._search_tables[dtype]

    def reader(self, column: Column, active: Array | None) -> Callable[[Any], Array]:
        """Give a function from rows (a slice or indices) to their encoded values."""
        if isinstance(column, Coded):
            # The extra entry is what the code -1 finds.
            lookup = np.full(len(column.dictionary) + 1, np.nan)
            used = np.flatnonzero(column.counts(active)).tolist()
            lookup[used] = [self.encode_cell(column.dictionary[at]) for at in used]
            codes = column.codes
            return lambda rows: lookup.take(codes[rows])
        if column.kind != self.kind:
            if self.kind == CATEGORICAL or not column.known().any():
                return self.reader(column.coded(), active)
            self.check_family(column.kind)
        return lambda rows: self._encode_rows(column, rows)

    def _encode_rows(self, column: Dense, rows: Any) -> Array:
        values = column.at(rows)
        if self.kind != NUMBER:
            seconds = self._seconds(*split_seconds(values))
            values = np.where(np.isnat(values), np.nan, seconds)
        elif self.offset:
            values = self.encode_numbers(values)
        if column.missing is None:
            return values
        return np.where(column.missing[rows], np.nan, values)


def _holds(dtype: str, level: Level) -> bool:
    """Tell whether the dtype can hold the level exactly."""
    if not isinstance(level, int | float):
        return False
    if dtype == "float64":
        return isinstance(level, float) or (
            level.bit_length() < 1024 and float(level) == level
        )
    low = 0 if dtype == "uint64" else -(2**63)
    return low <= level < low + 2**64 and int(level) == level
