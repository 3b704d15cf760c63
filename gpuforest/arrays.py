"""Names and small helpers for arrays of any Array API library."""

import functools
from typing import Any, Protocol, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # Where code serves both kinds, or a kernel set's own arrays.
HostArray: TypeAlias = NDArray[Any]
Namespace: TypeAlias = Any

_namespaces: dict[type, Namespace] = {np.ndarray: np}


class DeviceArray(Protocol):
    """An array on any device. It has only what the Array API standard promises."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def T(self) -> "DeviceArray": ...
    def __setitem__(self, index: Any, values: Any, /) -> None: ...
    def __add__(self, other: Any, /) -> "DeviceArray": ...
    def __radd__(self, other: Any, /) -> "DeviceArray": ...
    def __sub__(self, other: Any, /) -> "DeviceArray": ...
    def __rsub__(self, other: Any, /) -> "DeviceArray": ...
    def __mul__(self, other: Any, /) -> "DeviceArray": ...
    def __rmul__(self, other: Any, /) -> "DeviceArray": ...
    def __truediv__(self, other: Any, /) -> "DeviceArray": ...
    def __rtruediv__(self, other: Any, /) -> "DeviceArray": ...
    def __and__(self, other: Any, /) -> "DeviceArray": ...
    def __lshift__(self, other: Any, /) -> "DeviceArray": ...
    def __rshift__(self, other: Any, /) -> "DeviceArray": ...
    def __lt__(self, other: Any, /) -> "DeviceArray": ...
    def __le__(self, other: Any, /) -> "DeviceArray": ...
    def __gt__(self, other: Any, /) -> "DeviceArray": ...
    def __ge__(self, other: Any, /) -> "DeviceArray": ...
    def __getitem__(self, index: Any, /) -> "DeviceArray": ...
    def __neg__(self) -> "DeviceArray": ...
    def __invert__(self) -> "DeviceArray": ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...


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
