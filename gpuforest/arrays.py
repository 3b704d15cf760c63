"""Names and small helpers for arrays of any Array API library."""

import functools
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


def as_float64(array: Array) -> Array:
    """Give the array's exact values as float64, on its device: itself, if it is that.

    CuPy's own operations read a float32 subnormal as zero, so widen with this before
    comparing, sorting or computing.
    """
    xp = namespace_of(array)
    if not array_api_compat.is_cupy_array(array):
        return xp.astype(array, xp.float64, copy=False)
    with array.device:
        if array.dtype == np.float32:
            return _widening_kernel()(array, array.view(np.int32))
        return array.astype(np.float64, copy=False)


@functools.cache
def _widening_kernel() -> Any:
    import cupy

    def widen(values: Array, bits: Array) -> Array:
        # A subnormal's bits count its multiples of the least one.
        units = bits & 0x7FFFFFFF
        size = units.astype(np.float64) * 2.0**-149
        subnormal = cupy.where(bits < 0, -size, size)
        return cupy.where(units < 1 << 23, subnormal, values.astype(np.float64))

    return cupy.fuse(widen)
