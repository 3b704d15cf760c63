"""Any X as either a numeric matrix or a list of columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.arrays import Array
from gpuforest.data.columns import Column, array_column
from gpuforest.data.frames import (
    frame_labels,
    frame_rows,
    frame_series,
    is_arrow_array,
    refuse_other_frames,
    series_column,
)
from gpuforest.data.libraries import as_array, is_host
from gpuforest.data.limits import check_shape

Names = tuple[str, ...] | None


def describe(names: Names, index: int) -> str:
    """Name a column in a message."""
    return f"column {index}" if names is None else f"column {names[index]!r}"


@dataclass(slots=True)
class Source:
    """An X of a valid shape whose cells have not been read yet."""

    data: Any  # a frame, an array or a CSR matrix
    shape: tuple[int, int]
    names: Names = None
    is_frame: bool = False

    @property
    def is_matrix(self) -> bool:
        """Tell whether the data is one dense or sparse array of numbers."""
        if is_host(self.data):
            return type(self.data) is np.ndarray and self.data.dtype.kind in "biuf"
        return not self.is_frame

    def matrix_column(self, index: int) -> Array:
        """Give one dense column of a matrix, on its device."""
        if scipy.sparse.issparse(self.data):
            return self.data[:, index : index + 1].toarray()[:, 0]
        return self.data[:, index]

    def parts(self) -> Sequence[Any]:
        """Give the unread columns of data that is not a matrix."""
        if self.is_frame:
            return frame_series(self.data)
        if self.names is not None:
            return [self.data[name] for name in self.names]
        return list(self.data.T)

    def columns(self) -> list[Column]:
        """Read the columns of data that is not a matrix."""
        return [
            read_column(part, describe(self.names, index))
            for index, part in enumerate(self.parts())
        ]

    def rows(self, has_times: bool) -> Sequence[Sequence[Any]] | None:
        """Give host data as rows of Python objects, if that loses nothing."""
        if self.is_frame:
            return frame_rows(self.data, has_times)
        if is_host(self.data) and self.data.dtype.kind in "biufOSU":
            return self.data.tolist()  # type: ignore[no-any-return]
        return None


def read_column(part: Any, subject: str) -> Column:
    """Read a series or a 1-D NumPy array."""
    column = series_column(part, subject)
    return array_column(part, subject) if column is None else column


def open_source(X: Any) -> Source:
    """Recognise X and check its shape."""
    if (labels := frame_labels(X)) is not None:
        size = X.shape
        check_shape(size)
        # Integer labels are positions, not names.
        named = not all(isinstance(label, int | np.integer) for label in labels)
        return Source(X, size, tuple(map(str, labels)) if named else None, True)
    if scipy.sparse.issparse(X):
        check_shape(X.shape)
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported in X.")
        return Source(X.tocsr(), X.shape)
    if hasattr(X, "tocsr"):
        raise TypeError("Sparse X must be SciPy's; convert it, or make it dense.")
    if is_arrow_array(X):
        check_shape((len(X),))
    refuse_other_frames(X, "X")
    array = as_array(X, "X")
    names = array.dtype.names if is_host(array) and array.ndim == 1 else None
    shape = tuple(array.shape) if names is None else (len(array), len(names))
    check_shape(shape)
    return Source(array, (shape[0], shape[1]), names)


def count_rows(X: Any) -> int:
    """Give X's number of rows, reading no cell of a frame, an array or a list."""
    if isinstance(X, list | tuple) and len(X) > 0:
        return len(X)
    if scipy.sparse.issparse(X):
        check_shape(X.shape)
        return int(X.shape[0])
    return open_source(X).shape[0]
