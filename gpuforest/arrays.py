"""Names and small helpers for arrays of any Array API library."""

from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any

_namespaces: dict[type, Namespace] = {np.ndarray: np}


def namespace_of(array: Array) -> Namespace:
    """Give the array's library. Cached, since small fits ask thousands of times."""
    kind = type(array)
    if kind not in _namespaces:
        _namespaces[kind] = array_api_compat.array_namespace(array)
    return _namespaces[kind]


def to_host(array: Array) -> Array:
    """Give the array as NumPy's, copying it only if it lives on a device."""
    if isinstance(array, np.ndarray):
        return array
    if array_api_compat.is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array, device="cpu")
