"""Bins for the columns that were cut before a warm start changed their levels."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.schema import Schema
from gpuforest.formulas.layout import MISSING_BIN
from gpuforest.formulas.primitives import Value, integer, real, where
from gpuforest.kernels.base import Kernels

_DTYPES = {"columns": np.int64, "starts": np.int64, "bins": np.uint8}


def _look_up(
    row: Value,
    index: Value,
    block: Value,
    sources: Value,
    columns: Value,
    starts: Value,
    level_bins: Value,
    bins: Value,
) -> None:
    column = columns[index]
    code = real(block[row, sources[column]])
    place = starts[index] + integer(where(code == code, code + 1.0, 0.0))
    bins[row, column] = level_bins[place]


class Recoding(NamedTuple):
    """For some columns, a table from today's codes to bins, in place of their edges."""

    columns: Array  # (recoded,) int64, rising
    starts: Array  # (recoded + 1,) int64: where each column's table begins
    bins: Array  # uint8: the missing bin, then each level's

    @classmethod
    def of(cls, tables: Mapping[int, Array]) -> "Recoding":
        """Join tables of each level's bin, by column."""
        columns = sorted(tables)
        parts = [np.append(MISSING_BIN, tables[column]) for column in columns]
        return cls(
            np.array(columns, np.int64),
            np.cumsum([0, *map(len, parts)], dtype=np.int64),
            np.concatenate([np.empty(0, np.int64), *parts]).astype(np.uint8),
        )

    @classmethod
    def none(cls) -> "Recoding":
        return _NONE

    def bins_of(self, column: int) -> Array | None:
        """Give each level's bin in a column, or None if its edges decide."""
        index = int(np.searchsorted(self.columns, column))
        if index == len(self.columns) or self.columns[index] != column:
            return None
        return self.bins[self.starts[index] + 1 : self.starts[index + 1]]

    def moved(self, move: Callable[[Array], Array]) -> "Recoding":
        return Recoding(*map(move, self)) if len(self.columns) else self

    def assign_bins(
        self, kernels: Kernels, block: Array, sources: Array, bins: Array
    ) -> None:
        """Overwrite the recoded columns of a block's bins."""
        if recoded := self.columns.shape[0]:
            block = kernels.asarray(block)
            kernels.each(
                _look_up, (block.shape[0], recoded), block, sources, *self, bins
            )

    def to_arrays(self) -> dict[str, Array]:
        if not len(self.columns):
            return {}
        return {f"recoded_{name}": array for name, array in self._asdict().items()}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], schema: Schema, sources: Array
    ) -> "Recoding":
        """Rebuild from `to_arrays`; ValueError if a lookup could leave its table."""
        if not any(f"recoded_{name}" in arrays for name in _DTYPES):
            return _NONE
        stored = cls(*(np.asarray(arrays.get(f"recoded_{name}")) for name in _DTYPES))
        columns, starts, bins = stored
        pairs = zip(stored, _DTYPES.values(), strict=True)
        if all(array.ndim == 1 and array.dtype == dtype for array, dtype in pairs):
            known = np.intersect1d(columns, np.arange(len(sources)))
            sizes = [len(schema.levels[feature]) + 1 for feature in sources[known]]
            if (
                np.array_equal(columns, known)
                and 1 not in sizes
                and np.array_equal(starts, np.cumsum([0, *sizes]))
                and len(bins) == starts[-1]
            ):
                return stored
        raise ValueError("The stored bins of recoded levels are not valid.")


_NONE = Recoding.of({})
