"""Learn a schema from a training table."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.data.columns import ALL_ROWS, Coded, Column
from gpuforest.data.counting import count_codes, factorize
from gpuforest.data.features import CATEGORICAL, Feature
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
from gpuforest.data.libraries import move_like
from gpuforest.data.limits import MAX_LEVELS, check_limit
from gpuforest.data.schema import Schema
from gpuforest.data.source import Source, describe, open_source
from gpuforest.data.table import Table

_EXACT = 2**53  # float64 holds every integer up to here
_FRACTION = re.compile(r"\s*[-+]?\d*\.\d+([eE][-+]?\d+)?\s*")


def learn_table(
    X: Any, categorical_features: Any = "from_dtype", active: Array | None = None
) -> tuple[Schema, Table]:
    """Learn X's schema and give X encoded by it.

    Only rows in the boolean mask `active`, which may live on any device, count for
    kinds, levels and offsets.
    """
    source = open_source(X)
    chosen = _chosen_columns(categorical_features, source)
    if active is not None and active.shape != source.shape[:1]:
        raise ValueError(f"X has {source.shape[0]} rows, its mask {active.shape}.")
    if source.is_matrix:
        schema = _schema(source, _learn_matrix(source, chosen or set(), active))
        return schema, schema.matrix_table(source)
    active = None if active is None else to_host(active)
    columns, features = source.columns(), {}
    for index, column in enumerate(columns):
        wanted = None if chosen is None else index in chosen
        if wanted and not isinstance(column, Coded):
            columns[index] = column = column.coded()
        subject = describe(source.names, index)
        features[index] = _learn_column(column, subject, wanted, active)
    schema = _schema(source, features)
    return schema, schema.column_table(columns, active)


def _schema(source: Source, features: Mapping[int, Feature]) -> Schema:
    ordered = [Feature("")] * source.shape[1]
    for index, feature in features.items():
        ordered[index] = feature
    return Schema(
        source.names,
        tuple(feature.kind for feature in ordered),
        tuple(feature.levels for feature in ordered),
        tuple(feature.offset for feature in ordered),
    )


def _chosen_columns(choice: Any, source: Source) -> set[int] | None:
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


def _learn_matrix(
    source: Source, chosen: set[int], active: Array | None
) -> dict[int, Feature]:
    features = {}
    for index in sorted(chosen | _large_columns(source.data)):
        subject, values = describe(source.names, index), source.matrix_column(index)
        if active is not None:
            active = move_like(active, values)
            values = values[active]
        if index not in chosen:
            features[index] = Feature(subject, offset=_integer_offset(values))
            continue
        values = values[values == values]
        counts = {}
        if values.shape[0]:
            distinct, codes = factorize(values)
            check_limit(len(distinct), MAX_LEVELS, f"X's {subject}", "levels")
            levels = Coded(codes, distinct).levels(np.arange(len(distinct)), subject)
            tally = count_codes(codes, len(distinct)).tolist()
            counts = dict(zip(levels, tally, strict=True))
        features[index] = _categorical(subject, counts)
    return features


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


def _learn_column(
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
    tally = column.counts(active)
    used = np.flatnonzero(tally)
    counts: Counter[Level] = Counter()
    families: set[str] = set()
    categorical = column.declared if wanted is None else wanted
    # In steps, so that a column of identifiers is refused before it is all converted.
    for entries in np.array_split(used, len(used) // 65536 + 1):
        levels = column.levels(entries, subject)
        for level, count in zip(levels, tally[entries].tolist(), strict=True):
            if level is not None:
                counts[level] = counts.get(level, 0) + count
                families.add(family_of(level))
        if TEXT in families or len(families) > 1:
            if wanted is False:
                raise ValueError(
                    f"X has {' and '.join(sorted(families))} values in {subject}, "
                    "which is not categorical. Add it to categorical_features, use "
                    "categorical_features='from_dtype', or convert it to numbers."
                )
            categorical = True
            if wanted is None and not column.declared:
                _refuse_spoilt_numbers(counts, subject)
        if categorical and len(counts) > MAX_LEVELS:
            check_limit(len(used), MAX_LEVELS, f"X's {subject}", "levels")
    if categorical or not counts:
        check_limit(len(counts), MAX_LEVELS, f"X's {subject}", "levels")
        return _categorical(subject, counts)
    return Feature(subject, families.pop(), offset=_level_offset(counts))


def _is_measurement(level: Level) -> bool:
    """Tell a number, or a fraction as text, from a word or a code such as 02134."""
    if isinstance(level, str):
        return bool(_FRACTION.fullmatch(level))
    return family_of(level) == NUMBER


def _refuse_spoilt_numbers(levels: Collection[Level], subject: str) -> None:
    """Refuse measurements that text would make categories, each seen about once."""
    sample = list(itertools.islice(levels, 1000))
    if len(sample) > 50 and sum(map(_is_measurement, sample)) > 0.8 * len(sample):
        texts = (level for level in levels if isinstance(level, str))
        example = min(texts, key=lambda text: any(map(str.isdigit, text)), default=None)
        if example is not None:
            raise ValueError(
                f"X has numbers in {subject}, but also text such as {example!r:.40}. "
                "Convert it to numbers, with NaN for gaps; or if its values are "
                "labels, give it a category dtype or name it in categorical_features."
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
