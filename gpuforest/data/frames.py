"""Columns out of pandas, polars and pyarrow.

None of them is imported here: whoever holds their data has imported them already.
"""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from gpuforest.data.columns import Coded, Column, Dense, array_column, object_column
from gpuforest.data.levels import merged_order
from gpuforest.data.libraries import beyond_float


def _is(data: Any, library: str, name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, getattr(module, name))


def frame_labels(data: Any) -> list[Any] | None:
    """Give a frame's column labels, or None for anything else."""
    if _is(data, "pandas", "DataFrame"):
        return data.columns.tolist()  # type: ignore[no-any-return]
    if _is(data, "polars", "DataFrame"):
        return list(data.columns)
    if _is(data, "pyarrow", "Table") or _is(data, "pyarrow", "RecordBatch"):
        return list(data.schema.names)
    return None


def is_arrow_array(data: Any) -> bool:
    """Tell whether the data is one pyarrow column."""
    return _is(data, "pyarrow", "Array") or _is(data, "pyarrow", "ChunkedArray")


def refuse_other_frames(data: Any, name: str) -> None:
    """Refuse lazy frames, and frames of libraries that are not read."""
    if isinstance(data, np.ndarray | list) or frame_labels(data) is not None:
        return
    wrapped = nw.from_native(data, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first.")
    if isinstance(wrapped, nw.DataFrame):
        raise TypeError(
            f"{name} is a {type(data).__module__} frame; pass a pandas, polars or "
            "pyarrow frame, or an array."
        )


def frame_series(frame: Any) -> Sequence[Any]:
    """Give a frame's columns by position, since labels may repeat."""
    if _is(frame, "pandas", "DataFrame"):
        return [series for _, series in frame.items()]
    return list(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def frame_rows(frame: Any, has_times: bool) -> Sequence[Sequence[Any]] | None:
    """Give a small frame as rows of objects, or None where that could lose digits."""
    if _is(frame, "pandas", "DataFrame"):
        if len(frame) == 1 and (row := _only_row(frame)) is not None:
            return [row]
        return frame.to_numpy(dtype=object).tolist()  # type: ignore[no-any-return]
    if not _is(frame, "polars", "DataFrame"):
        columns = (column.to_pylist() for column in frame.columns)
        return None if has_times else list(zip(*columns, strict=True))
    # Python's times end at microseconds.
    if has_times and any(
        getattr(dtype, "time_unit", None) == "ns" or dtype == sys.modules["polars"].Time
        for dtype in frame.dtypes
    ):
        return None
    return frame.rows()  # type: ignore[no-any-return]


def _only_row(frame: Any) -> list[Any] | None:
    """Take pandas' fastest route to a row, which casts its cells to a common dtype."""
    try:
        row = frame.iloc[0]
    except (TypeError, ValueError):  # a missing cell does not fit that dtype
        return None
    cells: list[Any] = row.tolist()
    if row.dtype.kind == "f":
        for cell in cells:
            if type(cell) is float and abs(cell) >= 2.0**53:
                return None  # perhaps an integer that the cast rounded
    return cells


def series_column(series: Any, subject: str) -> Column | None:
    """Read one column of a frame library, or give None for anything else."""
    if _is(series, "pandas", "MultiIndex"):
        series = series.to_flat_index()
    if _is(series, "pandas", "Series") or _is(series, "pandas", "Index"):
        return _pandas_column(series, subject)
    if _is(series, "pandas.api.extensions", "ExtensionArray"):
        return _pandas_column(sys.modules["pandas"].Series(series), subject)
    if _is(series, "pyarrow", "Array"):
        series = sys.modules["pyarrow"].chunked_array([series])
    if is_arrow_array(series) or _is(series, "polars", "Series"):
        return _narwhals_column(nw.from_native(series, series_only=True), subject)
    return None


def _pandas_column(series: Any, subject: str) -> Column:
    """Read pandas directly: narwhals knows no sparse, period or mixed column."""
    pandas, dtype, array = sys.modules["pandas"], series.dtype, series.array
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories.tolist()
        return Coded(
            array.codes, categories, True, categories if dtype.ordered else None
        )
    if isinstance(dtype, pandas.ArrowDtype):
        chunks = array.__arrow_array__()
        return _narwhals_column(nw.from_native(chunks, series_only=True), subject)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Dense(array.tz_convert(None).to_numpy())
    if isinstance(dtype, pandas.PeriodDtype):
        return Dense(array.to_timestamp().to_numpy())
    if isinstance(dtype, pandas.StringDtype) and dtype.storage != "python":
        codes, distinct = array.factorize()
        return Coded(codes.astype(np.int32), distinct.tolist())
    if dtype.kind in "biuf":
        if isinstance(dtype, pandas.SparseDtype):
            return Dense(array)
        if hasattr(dtype, "numpy_dtype"):
            return Dense(array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    return array_column(np.asarray(series), subject)


def _narwhals_column(series: nw.Series[Any], subject: str) -> Column:
    dtype, native = series.dtype, series.to_native()
    is_arrow = series.implementation.is_pyarrow()
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        code = _arrow_codes if is_arrow else _polars_codes
        order = _arrow_order if is_arrow else _polars_order
        return Coded(*code(native), dtype != nw.String, order(native))
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        # Only by way of text do all libraries round a decimal alike.
        floats = series.cast(nw.String).cast(nw.Float64).to_numpy()
        if not beyond_float(floats):
            return Dense(floats)
    elif dtype.is_integer() or dtype == nw.Boolean:
        if not series.null_count():
            return Dense(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Dense(filled.to_numpy(), series.is_null().to_numpy())
    elif dtype == nw.Time:
        if is_arrow:
            series = nw.from_native(native.cast("time64[ns]"), series_only=True)
        ticks = series.cast(nw.Int64).fill_null(0).to_numpy()
        return Dense(ticks.view("m8[ns]"), series.is_null().to_numpy())
    elif dtype.is_float() or dtype.is_temporal():
        return array_column(native.to_numpy(), subject)
    return object_column(series.to_list(), subject)


def _arrow_codes(chunks: Any) -> tuple[Any, list[Any]]:
    """Put chunks' dictionaries end to end: Arrow cannot unify all that it reads."""
    codes, entries = [np.empty(0, np.int32)], list[Any]()
    dictionary, first = None, 0
    for chunk in chunks.dictionary_encode().chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, first = chunk.dictionary, len(entries)
            entries += dictionary.to_pylist()
        codes.append(
            chunk.indices.cast("int32").fill_null(-1 - first).to_numpy() + first
        )
    return np.concatenate(codes), entries


def _arrow_order(chunks: Any) -> list[Any] | None:
    if not getattr(chunks.type, "ordered", False):
        return None
    dictionary, order = None, list[Any]()
    for chunk in chunks.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            order = merged_order(order, dictionary.to_pylist())
    return order


def _polars_order(series: Any) -> list[Any] | None:
    """Give an enum's categories: polars compares them, and exports them, as ordered."""
    is_enum = series.dtype == sys.modules["polars"].Enum
    return series.dtype.categories.to_list() if is_enum else None


def _polars_codes(series: Any) -> tuple[Any, list[Any]]:
    polars = sys.modules["polars"]
    distinct = series.unique().drop_nulls().cast(polars.String)
    codes = series.cast(polars.Enum(distinct)).to_physical().cast(polars.Int32)
    return codes.fill_null(-1).to_numpy(), distinct.to_list()
