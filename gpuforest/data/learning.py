"""Learn a schema from a training table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.data.columns import ALL_ROWS, Coded, Column, level_in
from gpuforest.data.counting import count_codes, factorize
from gpuforest.data.features import CATEGORICAL, ORDERED, Feature
from gpuforest.data.levels import (
    NANOSECONDS,
    NUMBER,
    TEXT,
    Level,
    Time,
    family_of,
    level_order,
    split_seconds,
)
from gpuforest.data.libraries import device_of, move_like
from gpuforest.data.limits import MAX_LEVELS, check_limit
from gpuforest.data.schema import Schema
from gpuforest.data.source import Source, describe, open_source
from gpuforest.data.table import Table
from gpuforest.data.text import are_codes, is_plain, read_text, unreadable_measurement

_EXACT = 2**53  # float64 holds every integer up to here
# As levels, measurements teach a model little if there are many, or few rows for each.
_MANY_VALUES, _SEVERAL_VALUES = 50, 10


def learn_table(
    X: Any, categorical_features: Any = "from_dtype", active: Array | None = None
) -> tuple[Schema, Table]:
    """Learn X's schema and give X encoded by it.

    Only rows in the boolean mask `active`, which may live on any device, count for
    kinds, levels and offsets.
    """
    source = open_source(X)
    chosen = chosen_columns(categorical_features, source)
    if active is not None and active.shape != source.shape[:1]:
        raise ValueError(f"X has {source.shape[0]} rows, its mask {active.shape}.")
    if source.is_matrix:
        features = [Feature("")] * source.shape[1]
        for index, feature in learn_matrix(source, chosen or set(), active).items():
            features[index] = feature
        schema = Schema.of(source.names, features)
        return schema, schema.matrix_table(source)
    active = None if active is None else to_host(active)
    columns, features = source.columns(), []
    for index, column in enumerate(columns):
        wanted = None if chosen is None else index in chosen
        if wanted and not isinstance(column, Coded):
            columns[index] = column = column.coded()
        subject = describe(source.names, index)
        features.append(learn_column(column, subject, wanted, active))
    schema = Schema.of(source.names, features)
    return schema, schema.column_table(columns, active)


def chosen_columns(choice: Any, source: Source) -> set[int] | None:
    """Give the indices of the categorical columns, or None if dtypes decide."""
    if choice is None:
        return set()
    if isinstance(choice, str) and choice == "from_dtype":
        return None
    items = [] if isinstance(choice, str) or not np.iterable(choice) else list(choice)
    n_features, kind = source.shape[1], np.asarray(items).dtype.kind
    if not items and np.ndim(choice) == 1:
        return set()
    if items and all(isinstance(item, str) for item in items):
        if source.names is None:
            raise ValueError(
                "categorical_features holds names, but X has no column names."
            )
        if unknown := sorted(map(str, set(items) - set(source.names))):
            raise ValueError(f"categorical_features names no column of X: {unknown}.")
        return set(np.flatnonzero(np.isin(source.names, items)).tolist())
    if kind == "b" and np.ndim(items) == 1:
        if len(items) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(items)} entries, "
                f"but X has {n_features} features."
            )
        return set(np.flatnonzero(items).tolist())
    if kind in "iu" and np.ndim(items) == 1:
        if min(items) < 0 or max(items) >= n_features:
            raise ValueError(
                f"categorical_features must hold indices from 0 to {n_features - 1}."
            )
        return set(map(int, items))
    raise ValueError(
        "categorical_features must be 'from_dtype', None, or a list of names, of "
        f"indices or of booleans; got {choice!r}."
    )


def learn_matrix(
    source: Source, chosen: set[int], active: Array | None
) -> dict[int, Feature]:
    """Learn the columns that are `chosen` as categorical, or that need an offset."""
    with device_of(source.data):
        return {
            index: _learn_numbers(source, index, index in chosen, active)
            for index in sorted(chosen | _large_columns(source.data))
        }


def _learn_numbers(
    source: Source, index: int, is_categorical: bool, active: Array | None
) -> Feature:
    subject, values = describe(source.names, index), source.matrix_column(index)
    if active is not None:
        values = values[move_like(active, values)]
    if not is_categorical:
        return Feature(subject, offset=_integer_offset(values))
    values = values[values == values]
    if not values.shape[0]:
        return Feature(subject, CATEGORICAL)
    distinct, codes = factorize(values)
    check_limit(len(distinct), MAX_LEVELS, f"X's {subject}", "levels")
    levels = Coded(codes, distinct).levels(np.arange(len(distinct)), subject)
    tally = count_codes(codes, len(distinct)).tolist()
    return _categorical(subject, dict(zip(levels, tally, strict=True)))


def _large_columns(matrix: Any) -> set[int]:
    """Give the columns with integers that float64 may round."""
    sparse = scipy.sparse.issparse(matrix)
    values = matrix.data if sparse else matrix
    if not _is_large(values):
        return set()
    if sparse:
        return set(matrix.indices[(values > _EXACT) | (values < -_EXACT)].tolist())
    return {index for index in range(matrix.shape[1]) if _is_large(matrix[:, index])}


def _is_large(values: Array) -> bool:
    xp = namespace_of(values)
    return (
        xp.isdtype(values.dtype, "integral")
        and xp.iinfo(values.dtype).bits == 64
        and values.shape[0] > 0
        and max(int(xp.max(values)), -int(xp.min(values))) > _EXACT
    )


def _integer_offset(values: Array) -> float:
    """Give the median of large integers: unlike an end, no stray value moves it."""
    return _median(values) if _is_large(values) else 0.0


def _median(values: Array) -> float:
    return float(int(namespace_of(values).sort(values)[values.shape[0] // 2]))


def _categorical(subject: str, counts: Mapping[Any, int]) -> Feature:
    """Order levels by falling count, and ties by value."""
    one_type = len(set(map(type, counts))) == 1
    levels = sorted(counts, key=None if one_type else level_order)
    levels.sort(key=counts.__getitem__, reverse=True)
    return Feature(subject, CATEGORICAL, tuple(levels))


def learn_column(
    column: Column, subject: str, wanted: bool | None, active: Array | None
) -> Feature:
    """Learn one host column. `wanted` says if it is categorical; None, by its type."""
    if isinstance(column, Coded):
        return _learn_coded(column, subject, wanted, active)
    values = column.at(ALL_ROWS)
    if column.kind == NUMBER and not _is_large(values):
        return Feature(subject)
    values = values[column.known() if active is None else column.known() & active]
    if column.kind == NUMBER:
        return Feature(subject, offset=_integer_offset(values))
    seconds, nanoseconds = split_seconds(values)
    offset = _median(seconds) if nanoseconds.any() else 0.0
    return Feature(subject, column.kind, offset=offset)


def _learn_coded(
    column: Coded, subject: str, wanted: bool | None, active: Array | None
) -> Feature:
    if column.order is not None and wanted is None:
        return _ordered(subject, column.order)
    tally = column.counts(active)
    used = np.flatnonzero(tally)
    is_declared = column.declared if wanted is None else wanted
    # So that a column of identifiers is refused before it is all converted.
    if len(used) > 2 * MAX_LEVELS and wanted is not False:
        first = column.levels(used[:1000], subject)
        if is_declared or not any(map(is_plain, first)):
            check_limit(len(used), MAX_LEVELS, f"X's {subject}", "levels")
    levels, tallies = column.levels(used, subject), tally[used].tolist()
    if not is_declared and all(map(is_plain, levels)):
        values = _count(read_text(levels), tallies)
        families = set(map(family_of, values))
        is_uniform = len(families) == 1 and TEXT not in families
        if is_uniform and (wanted is False or not are_codes(levels)):
            return Feature(subject, families.pop(), offset=_level_offset(values))
    counts = _count(levels, tallies)
    if wanted is False and column.order is not None:
        return _ordered(subject, column.order)
    if not is_declared and counts:
        _refuse_as_levels(counts, subject, is_left_out=wanted is False)
    check_limit(len(counts), MAX_LEVELS, f"X's {subject}", "levels")
    return _categorical(subject, _with_spellings_joined(counts))


def _count(levels: Sequence[Level | None], tallies: Sequence[int]) -> dict[Level, int]:
    counts: dict[Level, int] = {}
    for level, tally in zip(levels, tallies, strict=True):
        if level is not None:
            counts[level] = counts.get(level, 0) + tally
    return counts


def _ordered(subject: str, order: Sequence[Any]) -> Feature:
    """Keep unused categories too, since their places are known."""
    check_limit(len(order), MAX_LEVELS, f"X's {subject}", "levels")
    levels = dict.fromkeys(level_in(category, subject) for category in order)
    return Feature(subject, ORDERED, tuple(key for key in levels if key is not None))


def _with_spellings_joined(counts: dict[Level, int]) -> dict[Level, int]:
    """Count text with the number or time that it spells, if the column has both."""
    if all(isinstance(level, str | bytes) for level in counts):
        return counts
    values = read_text(list(counts))
    levels = [
        value if value in counts else level
        for level, value in zip(counts, values, strict=True)
    ]
    return _count(levels, list(counts.values()))


def _refuse_as_levels(
    counts: dict[Level, int], subject: str, is_left_out: bool
) -> None:
    """Refuse an undeclared column that should not become categorical."""
    least = min(_MANY_VALUES, max(_SEVERAL_VALUES, sum(counts.values()) // 2))
    if len(counts) > least and (cell := unreadable_measurement(counts)) is not None:
        raise ValueError(
            f"X has mostly numbers or dates in {subject}, but also unreadable "
            f"text such as {cell!r:.40}. Convert it to numbers or times, with NaN "
            "for gaps; or if its values are labels, declare it categorical, by its "
            "dtype or in categorical_features."
        )
    if is_left_out:
        families = " and ".join(sorted(set(map(family_of, counts))))
        raise ValueError(
            f"X has {families} values in {subject}, which is not categorical. Add it "
            "to categorical_features, use categorical_features='from_dtype', or "
            "convert it to numbers."
        )


def _level_offset(counts: Mapping[Any, int]) -> float:
    """Give the offset that an array of the same numbers or times would get."""
    if not any(
        level.nanoseconds % NANOSECONDS
        if isinstance(level, Time)
        else isinstance(level, int) and abs(level) > _EXACT
        for level in counts
    ):
        return 0.0
    ordered = sorted(counts)
    running = np.cumsum([counts[level] for level in ordered])
    median = ordered[np.searchsorted(running, running[-1] // 2, side="right")]
    if isinstance(median, Time):
        return float(median.nanoseconds // NANOSECONDS)
    return float(median) if np.isfinite(float(median)) else 0.0
