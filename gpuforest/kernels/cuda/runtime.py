"""Every CuPy-specific host call. The tests' emulator stands in for this class."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from gpuforest.arrays import Array, Namespace
from gpuforest.kernels.cuda.compiler import HEADERS, Function, Signature, transpile

DEFAULT_SHARED_BYTES = 48 << 10
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


@functools.cache
def _load(
    kernel: Function, key: tuple[Any, ...], threads: int, shared: int, device: int
) -> Any:
    """Compile a kernel for a device; CuPy keeps the machine code on disk."""
    signature: Signature = tuple(
        (part[0].name, part[1])
        if isinstance(part, tuple)
        else (np.dtype(_SCALARS[part]).name, 0)
        for part in key
    )
    source = transpile(kernel, signature, threads)
    loaded = cupy.RawKernel(HEADERS + source.code, source.name, source.options)
    if shared > DEFAULT_SHARED_BYTES:
        loaded.max_dynamic_shared_size_bytes = shared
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
        pooled = cupy.get_default_memory_pool().free_bytes()
        return int(self.device.mem_info[0] + pooled)

    def launch(
        self,
        kernel: Function,
        blocks: int,
        threads: int,
        arguments: Sequence[Any],
        shared_bytes: int = 0,
    ) -> None:
        """Run a kernel on C-contiguous arrays and Python bools, ints and floats."""
        key = tuple(
            [
                kind if (kind := type(value)) in _SCALARS else (value.dtype, value.ndim)
                for value in arguments
            ]
        )
        loaded = _load(kernel, key, threads, shared_bytes, self.device.id)
        loaded((blocks,), (threads,), tuple(arguments), shared_bytes)

    def contiguous(self, array: Array) -> Array:
        return cupy.ascontiguousarray(array)

    def reinterpret(self, array: Array, dtype: Any) -> Array:
        """View a contiguous array's bytes as another dtype, along the last axis."""
        return array.view(dtype)

    def upload(self, array: Array) -> Array:
        """Bring a NumPy array here."""
        return cupy.asarray(array)

    def download(self, array: Array) -> Array:
        return array.get()

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Give a faster way to repeat work that has fixed shapes and no host read."""
        return work
