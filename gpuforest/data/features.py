"""How one feature's cells become floats."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array, as_float64, namespace_of
from gpuforest.data.columns import ALL_ROWS, Coded, Column, Dense, level_in
from gpuforest.data.levels import (
    NANOSECONDS,
    NUMBER,
    TEXT,
    Level,
    Time,
    family_of,
    split_seconds,
)
from gpuforest.data.libraries import move_like
from gpuforest.data.matching import LevelIndex
from gpuforest.data.text import read_text

CATEGORICAL, ORDERED = "categorical", "ordered"
_LOW_BITS = 2**32 - 1
_EXACT_IN_FLOAT32 = 2**24


class Reader(NamedTuple):
    """One column's encoded values."""

    read: Callable[[Any], Array]  # from a slice of rows, or their indices
    fits_float32: Callable[[], bool]  # which may take a pass over the rows


@dataclass(frozen=True)
class Feature:
    """A number, datetime or duration less its offset, or a level's code."""

    subject: str  # the column, as messages name it
    kind: str = NUMBER
    levels: tuple[Level, ...] = ()
    offset: float = 0.0  # in seconds for times

    @cached_property
    def has_levels(self) -> bool:
        return self.kind in (CATEGORICAL, ORDERED)

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    @cached_property
    def _search_tables(self) -> dict[str, tuple[Array, Array]]:
        return {}

    def check_family(self, family: str, example: str = "") -> None:
        """Object to values of a sort that the column did not hold at fit."""
        if self.has_levels:
            if self.levels and not self.index.can_match(family):
                warnings.warn(
                    f"X has {family} values in {self.subject}, whose levels at fit "
                    f"were {' and '.join(sorted(self.index.families))} values; "
                    "they are treated as missing.",
                    stacklevel=2,
                )
        elif family != self.kind:
            raise ValueError(
                f"X has {family} values in {self.subject}, "
                f"which held {self.kind} values at fit.{example}"
            )

    def encode_cell(self, cell: Any) -> float:
        """Encode one Python object, to the same bits as a whole column of them."""
        if type(cell) is str and cell in self.index.exact:
            return self.index.exact[cell]
        level = level_in(cell, self.subject)
        if not self.has_levels and isinstance(level, str | bytes):
            (level,) = read_text([level])
        return self._encode_level(level)

    def _encode_level(self, level: Level | None) -> float:
        if level is None:
            return math.nan
        if self.has_levels:
            if (code := self.index.find(level)) is not None:
                return code
            if family_of(level) == TEXT and TEXT not in self.index.families:
                (level,) = read_text([level])
            if level is not None:
                self.check_family(family_of(level))
            return math.nan
        if (family := family_of(level)) != self.kind:
            self.check_family(family, f" One is {level!r:.40}." * (family == TEXT))
        if isinstance(level, Time):
            return float(self._seconds(*divmod(level.nanoseconds, NANOSECONDS)))
        if isinstance(level, int) and self.offset:
            return float(self._shifted(level))
        return float(level) - self.offset

    def codes_of(self, later: "Feature", keeps_order: bool) -> Array:
        """Give our code for each of another feature's levels, or -1.

        With `keeps_order`, an ordered level that we lack gets a neighbour's.
        """
        found = map(self.index.find, later.levels)
        codes = np.array([-1 if code is None else code for code in found])
        if keeps_order and later.kind == ORDERED:
            known = np.flatnonzero(codes >= 0)
            before = np.searchsorted(known, np.arange(len(codes)), side="right") - 1
            return codes[known[np.maximum(before, 0)]]
        return codes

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
            dtype, values = "float64", as_float64(values)
        else:
            dtype = "uint64" if xp.isdtype(values.dtype, xp.uint64) else "int64"
            values = xp.astype(values, getattr(xp, dtype), copy=False)
        if self.has_levels:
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
            codes = self.index.by_value
            held = sorted(level for level in codes if _holds(dtype, level))
            self._search_tables[dtype] = (
                np.array([*held, 0], dtype=dtype),
                np.array([*map(codes.__getitem__, held), math.nan]),
            )
        return self._search_tables[dtype]

    def reader(self, column: Column, active: Array | None) -> Reader:
        """Prepare to encode a column, of which only `active` rows must be valid."""
        if isinstance(column, Coded):
            return self._coded_reader(column, active)
        if column.kind != self.kind:
            if self.has_levels or not column.known().any():
                return self._coded_reader(column.coded(), active)
            self.check_family(column.kind)
        return Reader(
            lambda rows: self._encode_rows(column, rows),
            lambda: self.kind == NUMBER and not self.offset and _fits_float32(column),
        )

    def _coded_reader(self, column: Coded, active: Array | None) -> Reader:
        used = np.flatnonzero(column.counts(active))
        levels = column.levels(used, self.subject)
        if not self.has_levels:
            levels = read_text(levels)
        # The extra entry is what the code -1 finds.
        lookup, codes = np.full(len(column.dictionary) + 1, np.nan), column.codes
        lookup[used] = list(map(self._encode_level, levels))
        with np.errstate(over="ignore"):
            narrow = lookup.astype(np.float32)
        fits = np.array_equal(narrow, lookup, equal_nan=True)
        lookup = narrow if fits else lookup
        return Reader(lambda rows: lookup.take(codes[rows]), lambda: fits)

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


def _fits_float32(column: Dense) -> bool:
    dtype = column.at(slice(0)).dtype
    if np.can_cast(dtype, np.float32) or dtype.kind == "f":
        return bool(dtype.itemsize <= 4)
    values = column.at(ALL_ROWS)
    return max(int(values.max()), -int(values.min())) <= _EXACT_IN_FLOAT32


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
