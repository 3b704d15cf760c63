"""What fit learned about X's columns, and reading later input by it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, namespace_of
from gpuforest.data.columns import Column
from gpuforest.data.features import CATEGORICAL, ORDERED, Feature, Reader
from gpuforest.data.levels import (
    DATETIME,
    DURATION,
    NUMBER,
    Level,
    Time,
    level_to_json,
    levels_from_json,
)
from gpuforest.data.limits import MAX_FEATURES, MAX_LEVELS, MAX_ROWS
from gpuforest.data.source import Names, Source, describe, open_source, read_column
from gpuforest.data.table import (
    ColumnTable,
    FloatTable,
    MatrixTable,
    SparseTable,
    Table,
)

_KINDS = (NUMBER, DATETIME, DURATION, CATEGORICAL, ORDERED)
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_PLAIN_CELLS = frozenset({float, int})
# Up to here a Python loop over cells costs less than setting up each column.
_FEW_ROWS = 32


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, with one entry per feature in each field.

    A categorical or ordered feature's code is an index into its `levels`. Any other
    is its value less its offset; times are in seconds, and datetimes since 1970 in UTC.
    """

    names: Names
    kinds: tuple[str, ...]  # each one of _KINDS
    levels: tuple[tuple[Level, ...], ...]
    offsets: tuple[float, ...]

    @classmethod
    def of(cls, names: Names, features: Sequence[Feature]) -> "Schema":
        return cls(
            names,
            tuple(feature.kind for feature in features),
            tuple(feature.levels for feature in features),
            tuple(feature.offset for feature in features),
        )

    @cached_property
    def n_features(self) -> int:
        return len(self.kinds)

    @cached_property
    def level_counts(self) -> Array:
        """Give each feature's number of levels, as int64: 0 unless split by sets."""
        counts = np.fromiter(map(len, self.levels), np.int64, self.n_features)
        return counts * [kind == CATEGORICAL for kind in self.kinds]

    def _feature(self, index: int) -> Feature:
        subject = describe(self.names, index)
        return Feature(
            subject, self.kinds[index], self.levels[index], self.offsets[index]
        )

    @cached_property
    def _special(self) -> dict[int, Feature]:
        """Give the features that are not plain numbers, by index."""
        return {
            index: self._feature(index)
            for index, kind in enumerate(self.kinds)
            if kind != NUMBER or self.offsets[index]
        }

    @cached_property
    def features(self) -> list[Feature]:
        indices = range(self.n_features)
        return [self._special.get(index) or self._feature(index) for index in indices]

    @cached_property
    def _has_times(self) -> bool:
        return any(
            feature.kind in (DATETIME, DURATION) or Time in map(type, feature.levels)
            for feature in self._special.values()
        )

    def read(self, X: Any, owner: str) -> Table:
        """Check X against the schema and encode it. `owner` is named in messages."""
        if (
            type(X) is np.ndarray
            and self.names is None
            and not self._special
            and X.dtype in _FLOATS
            and X.shape[1:] == (self.n_features,)
            and 0 < len(X) <= MAX_ROWS
        ):
            return FloatTable(X)
        source = self.open(X, owner)
        if source.shape[0] <= _FEW_ROWS and (self._special or not source.is_matrix):
            rows = source.rows(self._has_times)
            if rows is not None:
                return FloatTable(np.array(list(map(self._encode_row, rows)), float))
        if source.is_matrix:
            return self.matrix_table(source)
        pairs = zip(self.features, source.parts(), strict=True)
        return ColumnTable(source.shape[0], [_reader(*pair) for pair in pairs])

    def open(self, X: Any, owner: str) -> Source:
        """Check that X has the schema's columns."""
        source = open_source(X)
        if source.names != self.names:
            self._object_to_names(source.names, owner)
        if source.shape[1] != self.n_features:
            raise ValueError(
                f"X has {source.shape[1]} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        return source

    def _encode_row(self, row: Sequence[Any]) -> list[Any]:
        special, features = self._special, self.features
        return [
            cell
            if type(cell) in _PLAIN_CELLS and index not in special
            else features[index].encode_cell(cell)
            for index, cell in enumerate(row)
        ]

    def matrix_table(self, source: Source) -> Table:
        """Give the table of a numeric matrix that has the schema's columns."""
        for feature in self._special.values():
            feature.check_family(NUMBER)
        matrix = source.data
        if scipy.sparse.issparse(matrix):
            return SparseTable(matrix, self._special)
        xp = namespace_of(matrix)
        if matrix.dtype in (xp.float32, xp.float64) and not self._special:
            return FloatTable(matrix)
        return MatrixTable(matrix, self._special)

    def column_table(self, columns: list[Column], active: Array | None = None) -> Table:
        """Give the table of the schema's columns. Only `active` rows must be valid."""
        pairs = zip(self.features, columns, strict=True)
        readers = [feature.reader(column, active) for feature, column in pairs]
        return ColumnTable(len(columns[0]), readers)

    def _object_to_names(self, names: Names, owner: str) -> None:
        """Warn or raise, in the phrases that scikit-learn's checks and users match."""
        if names is None or self.names is None:
            has, fitted = (
                ("has", "without") if names else ("does not have valid", "with")
            )
            warnings.warn(
                f"X {has} feature names, but {owner} was fitted {fitted} feature names",
                stacklevel=4,
            )
            return
        message = "The feature names should match those that were passed during fit.\n"
        unseen = sorted(set(names) - set(self.names))
        absent = sorted(set(self.names) - set(names))
        if unseen:
            message += _listing("Feature names unseen at fit time:", unseen)
        if absent:
            message += _listing(
                "Feature names seen at fit time, yet now missing:", absent
            )
        if not unseen and not absent:
            moved = [
                f"column {index} is {now!r} and was {then!r}"
                for index, (now, then) in enumerate(
                    zip(names, self.names, strict=False)
                )
                if now != then
            ]
            message += _listing(
                "Feature names must be in the same order as they were in fit.",
                moved or [f"there are {len(names)} and were {len(self.names)}"],
            )
        raise ValueError(message)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the cached lookups out of pickles and copies."""
        return Schema, tuple(getattr(self, field.name) for field in fields(self))

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Give the schema as JSON and as arrays, which leave out plain numbers."""
        listed = list(self._special)
        state = {
            "names": None if self.names is None else list(self.names),
            "n_features": self.n_features,
            "listed": listed,
            "kinds": [self.kinds[index] for index in listed],
            "levels": [
                list(map(level_to_json, self.levels[index])) for index in listed
            ],
        }
        offsets = [self.offsets[index] for index in listed]
        return state, {"offsets": np.array(offsets, dtype=np.float64)}

    @classmethod
    def from_state(cls, state: Any, arrays: Mapping[str, Array]) -> "Schema":
        """Rebuild a schema from `to_state`; ValueError if anything is inconsistent."""
        _require(isinstance(state, dict) and "names" in state, "fields")
        names, count, listed, kinds, stored = map(
            state.get, ("names", "n_features", "listed", "kinds", "levels")
        )
        _require(type(count) is int and 0 < count <= MAX_FEATURES, "features")
        _require(isinstance(listed, list), "features")
        _require(all(type(at) is int and 0 <= at < count for at in listed), "features")
        _require(len(set(listed)) == len(listed), "features")
        _require(isinstance(kinds, list) and len(kinds) == len(listed), "kinds")
        _require(all(kind in _KINDS for kind in kinds), "kinds")
        if names is not None:
            _require(isinstance(names, list) and len(names) == count, "names")
            _require(all(isinstance(name, str) for name in names), "names")
        _require(isinstance(stored, list) and len(stored) == len(listed), "levels")
        offsets = np.asarray(arrays.get("offsets"))
        _require(offsets.dtype == np.float64, "offsets")
        _require(
            offsets.shape == (len(listed),) and np.isfinite(offsets).all(), "offsets"
        )
        features = [Feature("")] * count
        described = (listed, kinds, map(levels_from_json, stored), offsets.tolist())
        for index, kind, levels, offset in zip(*described, strict=True):
            features[index] = feature = Feature("", kind, levels, offset)
            _require(len(levels) <= MAX_LEVELS * feature.has_levels, "levels")
            _require(not feature.has_levels or offset == 0, "offsets")
        return cls.of(None if names is None else tuple(names), features)


def _reader(feature: Feature, part: Any) -> Reader:
    """Check a column of numbers now. Match levels, which is slow, only when asked."""

    @cache
    def opened() -> Reader:
        return feature.reader(read_column(part, feature.subject), None)

    if not feature.has_levels:
        return opened()
    return Reader(lambda rows: opened().read(rows), lambda: opened().fits_float32())


def _listing(heading: str, items: list[str], most: int = 10) -> str:
    shown = items if len(items) <= most else [*items[:most], "..."]
    return heading + "\n" + "".join(f"- {item}\n" for item in shown)


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"The stored schema's {part} are not valid.")
