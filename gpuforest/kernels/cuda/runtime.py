"""Every CuPy-specific host call. The tests' emulator stands in for `Runtime`."""

import functools
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from gpuforest.arrays import Array, Namespace, to_host
from gpuforest.kernels.cuda.compiler import HEADERS, Function, Signature, transpile

_NARROW_BYTES = 2**31
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


@functools.cache
def _load(
    kernel: Function, key: tuple[Any, ...], threads: int, runtime: "Runtime"
) -> Any:
    """Compile a kernel for a device; CuPy keeps the machine code on disk."""
    signature: Signature = tuple(
        (part[0].name, part[1])
        if isinstance(part, tuple)
        else (np.dtype(_SCALARS[part]).name, 0)
        for part in key
    )
    is_narrow = all(part[2] for part in key if isinstance(part, tuple))
    source = transpile(kernel, signature, threads, is_narrow)
    loaded = cupy.RawKernel(HEADERS + source.code, source.name, source.options)
    if "extern " in source.code.replace('extern "C"', ""):  # Dynamic shared memory.
        limit = runtime.shared_bytes - loaded.shared_size_bytes
        loaded.max_dynamic_shared_size_bytes = limit
    return loaded.kernel


class Runtime:
    """One GPU. Work goes to the caller's current stream."""

    xp: Namespace = array_api_compat.cupy

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.device = cupy.cuda.Device(index)
        attributes = self.device.attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]

    def activate(self) -> AbstractContextManager[Any]:
        """Make this GPU the current one."""
        context: AbstractContextManager[Any] = cupy.cuda.Device(self.device.id)
        return context

    def free_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        with self.activate():  # The pool answers for the current GPU.
            free = self.device.mem_info[0] + pool.free_bytes()
            limit = pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    def launch(
        self,
        kernel: Function,
        blocks: int,
        threads: int,
        arguments: Sequence[Any],
        shared_bytes: int = 0,
    ) -> None:
        """Run a kernel on C-contiguous arrays and Python bools, ints and floats."""
        key: tuple[Any, ...] = tuple(
            [
                kind
                if (kind := type(value)) in _SCALARS
                else (value.dtype, value.ndim, value.nbytes < _NARROW_BYTES)
                for value in arguments
            ]
        )
        loaded = _load(kernel, key, threads, self)
        loaded((blocks,), (threads,), tuple(arguments), shared_bytes)

    def asarray(self, array: Array) -> Array:
        """Give an array from anywhere as a C-contiguous one on this GPU."""
        if not isinstance(array, cupy.ndarray):
            array = to_host(array)
        return cupy.asarray(array, order="C")

    def reinterpret(self, array: Array, dtype: Any) -> Array:
        """View a contiguous array's bytes as another dtype, along the last axis."""
        return array.view(dtype)


@functools.cache
def _runtime(index: int) -> Runtime:
    count = cupy.cuda.runtime.getDeviceCount()
    if index >= count:
        raise RuntimeError(f"there is no cuda:{index}, as {count} GPUs are visible.")
    runtime = Runtime(index)
    with runtime.activate():
        cupy.arange(1)  # Fails here if the compiler or its headers are missing.
    return runtime


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runtime.cache_clear)


def open_runtime(index: int | None) -> Runtime:
    """Open a GPU: the current one if `index` is None."""
    return _runtime(cupy.cuda.get_device_id() if index is None else index)
