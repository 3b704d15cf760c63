"""Targets, class labels and groups. Device input stays on its device."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array, as_float64, namespace_of, to_host
from gpuforest.data.columns import ALL_ROWS, Coded, Dense, array_column, object_column
from gpuforest.data.counting import factorize
from gpuforest.data.frames import (
    frame_labels,
    frame_series,
    refuse_other_frames,
    series_column,
)
from gpuforest.data.levels import (
    DATETIME,
    NUMBER,
    as_level,
    family_of,
    level_order,
    level_to_json,
    levels_from_json,
)
from gpuforest.data.libraries import (
    as_array,
    is_host,
    like_input,
    move_like,
    on_current_gpu,
    on_host,
)
from gpuforest.data.limits import MAX_CLASSES, check_limit
from gpuforest.data.source import read_column
from gpuforest.data.text import read_text


def open_columns(data: Any, n_rows: int, name: str) -> tuple[list[Any], int]:
    """Give the columns of per-row data, and its number of dimensions.

    Each is a `Column` on the host, or a 1-D array of numbers on a device. Input
    from several GPUs meets on the current one.
    """
    if scipy.sparse.issparse(data):
        raise ValueError(f"Sparse {name} is not supported; call .toarray() on it.")
    if (column := series_column(data, name)) is not None:
        _check_shape((len(column),), n_rows, name)
        return [column], 1
    if frame_labels(data) is not None:
        _check_shape(data.shape, n_rows, name)
        return [read_column(series, name) for series in frame_series(data)], 2
    refuse_other_frames(data, name)
    array = on_current_gpu(as_array(data, name))
    _check_shape(tuple(array.shape), n_rows, name)
    parts = [array] if array.ndim == 1 else [array[:, k] for k in range(array.shape[1])]
    if is_host(array):
        parts = [array_column(part, name) for part in parts]
    return parts, array.ndim


def _check_shape(shape: tuple[int, ...], n_rows: int, name: str) -> None:
    if len(shape) not in (1, 2) or shape[1:] == (0,):
        raise ValueError(f"{name} must have one entry per row; its shape is {shape}.")
    if shape[0] != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: "
            f"[{n_rows}, {shape[0]}]."
        )


def _open_targets(y: Any, n_rows: int, owner: str, multi_output: bool) -> list[Any]:
    # scikit-learn's estimator checks look for these phrases.
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    columns, n_dimensions = open_columns(y, n_rows, "y")
    if n_dimensions == 2 and not multi_output:
        if len(columns) > 1:
            raise ValueError(
                f"y should be a 1d array, but it has {len(columns)} columns, "
                f"and {owner} fits one output."
            )
        # Imported late, since scikit-learn brings pandas with it.
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected; "
            "it is read as y.ravel().",
            DataConversionWarning,
            stacklevel=3,
        )
    return columns


def _missing(name: str) -> ValueError:
    return ValueError(f"Input {name} contains NaN or missing values.")


def _complete(column: Any, name: str) -> Array:
    """Give a column that is not coded as an array, if it is complete and finite."""
    values = column
    if isinstance(column, Dense):
        values = column.at(ALL_ROWS)
        if column.missing is not None and column.missing.any():
            raise _missing(name)
    xp = namespace_of(values)
    if is_host(values) and values.dtype.kind in "Mm":
        if np.isnat(values).any():
            raise _missing(name)
    elif xp.isdtype(values.dtype, "real floating"):
        # A fit needs the extremes anyway, and CuPy compiles each distinct operation.
        wide = values if is_host(values) else as_float64(values)
        extremes = float(xp.min(wide)), float(xp.max(wide))
        if any(map(math.isnan, extremes)):
            raise _missing(name)
        if any(map(math.isinf, extremes)):
            raise ValueError(f"Input {name} contains infinity.")
    return values


def _used_levels(column: Coded, name: str) -> tuple[Array, list[Any]]:
    """Give the entries in use and their levels, if no row is missing."""
    counts = column.counts()
    used = np.flatnonzero(counts)
    levels = column.levels(used, name)
    if counts.sum() < len(column) or None in levels:
        raise _missing(name)
    return used, levels


def _spread(column: Coded, used: Array, values: Array) -> Array:
    """Give each row the value of its entry."""
    lookup = np.zeros(len(column.dictionary), dtype=values.dtype)
    lookup[used] = values
    return lookup.take(column.codes)


def finite_floats(column: Any, name: str) -> Array:
    """Give one of `open_columns` as float64, perhaps a view of the user's data."""
    if isinstance(column, Coded):
        used, levels = _used_levels(column, name)
        numbers = read_text(levels)
        for level, number in zip(levels, numbers, strict=True):
            if number is not None and family_of(number) != NUMBER:
                raise ValueError(f"{name} must hold numbers, but holds {level!r}.")
        column = _spread(column, used, np.array(numbers, dtype=np.float64))
    elif isinstance(column, Dense) and column.kind != NUMBER:
        raise ValueError(f"{name} must hold numbers, but holds {column.kind} values.")
    if isinstance(column, Dense):
        return as_float64(_complete(column, name))
    return _complete(as_float64(column), name)


def _side_by_side(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0][:, None]
    return namespace_of(columns[0]).stack(columns, axis=1)


def read_targets(y: Any, n_rows: int, owner: str, multi_output: bool = False) -> Array:
    """Give regression targets as float64 (rows, outputs), perhaps a view of y."""
    columns = _open_targets(y, n_rows, owner, multi_output)
    return _side_by_side([finite_floats(column, "y") for column in columns])


def read_labels(
    y: Any, n_rows: int, owner: str, multi_output: bool = False
) -> tuple[list[Array], Array]:
    """Give each output's sorted host classes, and int32 (rows, outputs) codes."""
    classes, codes = [], []
    for column in _open_targets(y, n_rows, owner, multi_output):
        if isinstance(column, Coded):
            levels, own_codes = _factorize_coded(column, "y")
            own = _class_array(levels, y)
        else:
            own, own_codes = _factorize(_complete(column, "y"))
        if own.dtype.kind == "f" and not (_complete(own, "y") % 1 == 0).all():
            raise ValueError(
                f"Unknown label type: continuous. {owner} needs discrete classes, "
                "but y holds fractions; use a regressor for such a target."
            )
        check_limit(len(own), MAX_CLASSES, "y", "classes")
        classes.append(own)
        codes.append(own_codes)
    return classes, _side_by_side(codes)


def _factorize(values: Array) -> tuple[Array, Array]:
    if is_host(values) and values.dtype.kind in "Mm":
        distinct, codes = factorize(values.astype(np.int64))
        return distinct.astype(values.dtype), codes
    return factorize(values)


def _factorize_coded(column: Coded, name: str) -> tuple[list[Any], Array]:
    used, levels = _used_levels(column, name)
    distinct = sorted(dict.fromkeys(levels), key=level_order)
    ranks = {level: rank for rank, level in enumerate(distinct)}
    codes = np.array([ranks[level] for level in levels], dtype=np.int32)
    return distinct, _spread(column, used, codes)


def _class_array(levels: list[Any], y: Any) -> Array:
    """Give sorted labels in the dtype that NumPy would give y."""
    family, last = family_of(levels[0]), family_of(levels[-1])
    if family != last:
        raise ValueError(f"Unknown label type: y mixes {family} and {last} labels.")
    if family == NUMBER:
        classes = np.array(levels)
        return classes if classes.tolist() == levels else np.array(levels, dtype=object)
    if isinstance(levels[0], str | bytes):
        if is_host(y) and y.dtype.kind in "SU":
            return np.array(levels, dtype=y.dtype)
        return np.array(levels, dtype=object)
    ticks = [level.nanoseconds for level in levels]
    kind = "M8" if family == DATETIME else "m8"
    if any(tick % 1000 for tick in ticks):
        return np.array(ticks, dtype=f"{kind}[ns]")
    return np.array([tick // 1000 for tick in ticks], dtype=f"{kind}[us]")


def decode_labels(classes: list[Array], codes: Array, X: Any) -> Array:
    """Turn (rows, outputs) codes into labels: (rows,) if there is one output.

    Numeric labels come in X's library and on its device, if it can hold them, and
    others as NumPy's.
    """
    numeric = all(own.dtype.kind in "biuf" for own in classes)
    if len({own.dtype.kind for own in classes}) > 1 and not numeric:
        classes = [own.astype(object) for own in classes]
    elif len(classes) > 1:
        dtype = np.result_type(*classes)
        classes = [own.astype(dtype) for own in classes]
    codes = codes if numeric else to_host(codes)
    if is_host(codes):
        labels = [own[codes[:, k]] for k, own in enumerate(classes)]
    else:
        take = namespace_of(codes).take
        labels = [
            take(move_like(own, codes), codes[:, k]) for k, own in enumerate(classes)
        ]
    result = labels[0] if len(labels) == 1 else _side_by_side(labels)
    if numeric and not is_host(X) and not all(_survive(own, X) for own in classes):
        return to_host(result)
    return like_input(result, X)


def _survive(labels: Array, X: Any) -> bool:
    """Tell whether X's library keeps the labels: JAX narrows them to 32 bits."""
    if max(int(labels[-1]), -int(labels[0])) <= 2**24:
        return True
    return bool(on_host(like_input(labels, X)).tolist() == labels.tolist())


def classes_to_state(classes: list[Array]) -> tuple[list[Any], dict[str, Array]]:
    """Give classes as JSON (for those of object dtype) and arrays (for the others)."""
    state: list[Any] = [None] * len(classes)
    arrays = {}
    for output, own in enumerate(classes):
        if own.dtype == object:
            state[output] = list(map(level_to_json, own))
        else:
            arrays[f"classes_{output}"] = own
    return state, arrays


def classes_from_state(state: Any, arrays: Mapping[str, Array]) -> list[Array]:
    """Rebuild classes from `classes_to_state`; ValueError if they are not valid."""
    if not isinstance(state, list) or not state:
        raise ValueError("Stored classes must be a list with an entry per output.")
    classes = []
    for output, stored in enumerate(state):
        if stored is None:
            own = np.asarray(arrays.get(f"classes_{output}"))
            valid = own.ndim == 1 and own.dtype.kind in "biufSUMm"
            valid = valid and bool(all(own == own) and all(own[:-1] < own[1:]))
        else:
            own, valid = np.fromiter(levels_from_json(stored), dtype=object), True
        if not valid or not 0 < len(own) <= MAX_CLASSES:
            raise ValueError(f"The stored classes of output {output} are not valid.")
        classes.append(own)
    return classes


def read_groups(groups: Any, n_rows: int, name: str = "groups") -> tuple[Array, int]:
    """Give each row's int32 group code, in order of value, and the number of groups."""
    if isinstance(groups, list | tuple) and groups and isinstance(groups[0], tuple):
        _check_shape((len(groups),), n_rows, name)
        columns = [object_column(list(groups), name)]
    else:
        columns, _ = open_columns(groups, n_rows, name)
    if len(columns) > 1:
        raise ValueError(f"{name} must be one column, but has {len(columns)}.")
    column = columns[0]
    if isinstance(column, Coded):
        named = Coded(
            column.codes, list(map(_group_name, enumerate(column.dictionary)))
        )
        levels, codes = _factorize_coded(named, name)
        return codes, len(levels)
    distinct, codes = _factorize(_complete(column, name))
    return codes, len(distinct)


def _group_name(entry: tuple[int, Any]) -> Any:
    """Stand in for an object that is no level, such as a tuple, by its position."""
    position, value = entry
    try:
        as_level(value)
    except TypeError:
        return b"\0object" + position.to_bytes(4)
    return value
