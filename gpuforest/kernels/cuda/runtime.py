"""Every CuPy-specific host call. The tests' emulator stands in for `Runtime`."""

import functools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from gpuforest.arrays import Array, Namespace, to_host
from gpuforest.kernels.base import Refusal
from gpuforest.kernels.cuda.compiler import HEADERS, Signature, transpile
from gpuforest.kernels.cuda.pooling import own_pool, pool_in_use
from gpuforest.kernels.cuda.recording import Launch
from gpuforest.kernels.cuda.rewriting import Function

_NARROW_ITEMS = 2**31
_LOADING_SECONDS = 0.1  # A kernel that took longer was not on disk.
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


@functools.cache
def _explain_wait() -> None:
    logging.getLogger("gpuforest").warning(
        "gpuforest is compiling its CUDA kernels for this GPU, which takes some "
        "seconds. Later runs load them from disk."
    )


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
    start = time.thread_time()
    loaded.compile()
    if time.thread_time() - start > _LOADING_SECONDS:
        _explain_wait()
    if "extern " in source.code.replace('extern "C"', ""):  # Dynamic shared memory.
        limit = runtime.shared_bytes - loaded.shared_size_bytes
        loaded.max_dynamic_shared_size_bytes = limit
    return loaded.kernel


class Runtime:
    """One GPU. Work goes to the caller's current stream."""

    xp: Namespace = array_api_compat.cupy
    uses_graphs = True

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

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Give a fit this GPU and a pool, and explain running out of memory."""
        try:
            with self.activate(), own_pool():
                yield
        except Refusal:
            raise
        except MemoryError as error:
            raise MemoryError(
                f"The fit ran out of memory on {self.name} or on the host, even in "
                f"its smallest batches ({error}). Free some, fit fewer rows or "
                "smaller trees, or use device='cpu'."
            ) from error

    def free_bytes(self) -> int:
        default, pool = cupy.get_default_memory_pool(), pool_in_use()
        with self.activate():  # A pool answers for the current GPU.
            free, total = self.device.mem_info
            if pool is None:  # It may hold all the memory, and yet have most to give.
                return int(total)
            free += pool.free_bytes() + (pool is not default) * default.free_bytes()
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
                else (value.dtype, value.ndim, value.size < _NARROW_ITEMS)
                for value in arguments
            ]
        )
        loaded = _load(kernel, key, threads, self)
        loaded((blocks,), (threads,), tuple(arguments), shared_bytes)

    def capture(self, launches: Sequence[Launch]) -> Any:
        """Make a graph of kernels that have run before, and so are loaded.

        The caller's stream may be the default one, which cannot capture.
        """
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    self.launch(*launch)
            finally:
                graph = stream.end_capture()
        return graph

    def download(self, array: Array, target: Array) -> None:
        array.get(out=target)

    def cumulative_sum(self, line: Array) -> Array:
        """With an axis, as array-api-compat gives it one, CuPy would not use CUB."""
        return cupy.cumsum(line)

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
