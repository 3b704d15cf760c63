"""Bring arrays of other libraries in, and give results back in them."""

import functools
import importlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat
import numpy as np

from gpuforest.arrays import Array, namespace_of, to_host

# DLPack's device types: CPU and pinned memory; CUDA and CUDA managed memory.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)


def _is_usable(data: Any) -> bool:
    """Tell whether we can compute on the array in its own library."""
    return array_api_compat.is_cupy_array(data) or (
        hasattr(data, "__array_namespace__")
        and not isinstance(data, np.ndarray | np.generic)
        and array_api_compat.is_writeable_array(data)
    )


@functools.cache
def _exports_arrays(kind: type) -> bool:
    protocols = ("__array_namespace__", "__dlpack__", "__cuda_array_interface__")
    return any(hasattr(kind, protocol) for protocol in protocols)


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            "Reading an array on a CUDA device needs CuPy: "
            "pip install 'gpuforest[cuda13]' (or cuda12, to match the driver)."
        ) from error


def _view(data: Any) -> Array:
    """View a DLPack array as NumPy's or CuPy's, where it lives."""
    if hasattr(data, "detach"):
        data = data.detach()  # a tensor that records gradients refuses to export
    if "bfloat16" in str(getattr(data, "dtype", "")):
        xp = namespace_of(data)
        data = xp.astype(data, xp.float32)
    device_type, index = data.__dlpack_device__()
    if device_type in _HOST_DEVICES:
        return np.from_dlpack(data)
    if device_type in _CUDA_DEVICES:
        with _cupy().cuda.Device(index):
            return _cupy().from_dlpack(data)
    raise TypeError(
        f"The array is on device {getattr(data, 'device', device_type)}; "
        "move it to the CPU or to a CUDA device."
    )


def as_array(data: Any, name: str) -> Array:
    """Give anything array-like as an array, on its device and uncopied if possible.

    A masked array keeps its mask. `name` is for messages.
    """
    if isinstance(data, np.ma.MaskedArray) or _is_usable(data):
        array = data
    elif hasattr(data, "__dlpack__") and not is_host(data):
        array = _view(data)
    elif hasattr(data, "__cuda_array_interface__"):
        array = _cupy().asarray(data)
    elif isinstance(data, list | tuple):
        array = _from_list(data, name)
    else:
        array = np.asarray(data)
    if "complex" in (array.dtype.type.__name__ if is_host(array) else str(array.dtype)):
        raise ValueError(f"Complex data not supported in {name}.")
    return array


def _from_list(data: Any, name: str) -> Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length.") from error
    # Beside text NumPy spells numbers out; beside floats it rounds large integers.
    kind = array.dtype.kind
    if kind in "SU" or (kind == "f" and beyond_float(array)):
        return np.array(data, dtype=object)
    return array


def beyond_float(values: Array) -> bool:
    """Tell whether host floats may be integers that were rounded."""
    return bool(np.any(np.isfinite(values) & (np.abs(values) >= np.float64(2**53))))


def is_host(array: Array) -> bool:
    """Tell whether the array is NumPy's."""
    return isinstance(array, np.ndarray)


def device_of(*inputs: Any) -> AbstractContextManager[Any]:
    """Make current the first GPU that holds one of these: CuPy computes on that one."""
    for data in inputs:
        kind = type(data)
        if hasattr(kind, "__cuda_array_interface__") and hasattr(kind, "__dlpack__"):
            device_type, index = data.__dlpack_device__()
            if device_type in _CUDA_DEVICES:
                context: AbstractContextManager[Any] = _cupy().cuda.Device(index)
                return context
    return nullcontext()


def on_current_gpu(array: Array) -> Array:
    """Bring a CuPy array to the GPU that CuPy computes on. Others stay as they are."""
    return _cupy().asarray(array) if array_api_compat.is_cupy_array(array) else array


def on_host(data: Any) -> Any:
    """Give an array of any library as NumPy's, and anything else as it is."""
    is_array = array_api_compat.is_array_api_obj(data) or (
        hasattr(data, "__dlpack__") and hasattr(data, "shape")
    )
    return to_host(as_array(data, "the input")) if is_array else data


def move_like(array: Array, origin: Array) -> Array:
    """Give the array in the library and on the device of `origin`."""
    if is_host(origin):
        return to_host(array)
    xp = namespace_of(origin)
    if namespace_of(array) is not xp:
        array = to_host(array)
    return xp.asarray(array, device=array_api_compat.device(origin))


def like_input(result: Array, X: Any) -> Array:
    """Give a result in X's library and on its device.

    It is NumPy's for frames, lists and sparse matrices, and if it is not numeric.
    """
    if is_host(result) and (is_host(X) or result.dtype.kind not in "biuf"):
        return result
    kind: type = type(X)
    if not _exports_arrays(kind):
        return to_host(result)
    if _is_usable(X):
        return move_like(result, X)
    result = move_like(result, as_array(X[:0] if hasattr(X, "detach") else X, "X"))
    if not array_api_compat.is_array_api_obj(X):
        return result
    # PyTorch cannot take negative strides, nor every exporter a read-only array.
    with device_of(result):
        return namespace_of(X).from_dlpack(result.copy())
