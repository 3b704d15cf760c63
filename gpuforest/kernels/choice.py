"""Which kernel set, on which device, a fit or a prediction gets."""

import functools
import os
import re
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import array_api_compat
import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.kernels.array_api import PortableKernels
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.host import count_threads, no_fork
from gpuforest.kernels.pool import map_in_threads

if TYPE_CHECKING:
    from gpuforest.kernels.cuda.runtime import Runtime

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:\d+)?")
KERNEL_SETS = ("native", "array_api")
# A CPU fits fewer in less time than a GPU takes to start, and to launch its kernels.
LEAST_GPU_CELLS = 1_000_000
_RUNTIME = "gpuforest.kernels.cuda.runtime"
_INSTALL = (
    "Install CuPy with gpuforest's `cuda13` extra, or with `cuda12` for a driver that "
    "stops at CUDA 12 or a GPU before Turing: pip install '.[cuda13]' in a "
    "checkout."
)


class CudaUnavailableError(RuntimeError):
    """CUDA was asked for, and something that it needs is missing."""


def gpu_holding(array: Array) -> int | None:
    """Give the number of the GPU that an array is on, if any."""
    if type(array) is np.ndarray or not array_api_compat.is_cupy_array(array):
        return None
    return int(array.device.id)


def open_gpu(index: int | None) -> "Runtime":
    """Open a GPU: the current one if `index` is None."""
    try:
        # CuPy keeps the errors of its optional imports, and through their tracebacks
        # every caller's arrays. A new thread has no callers.
        if _RUNTIME not in sys.modules:
            list(map_in_threads(import_module, [_RUNTIME], 1))
        runtime = import_module(_RUNTIME)
    except (ImportError, OSError) as error:  # CuPy makes a cache folder as it loads.
        message = f"CUDA needs CuPy, which could not be imported ({error}). {_INSTALL}"
        raise CudaUnavailableError(message) from error
    try:
        opened: Runtime = runtime.open_runtime(index)
    except Exception as error:  # CuPy's errors of compilation have no narrower base.
        raise CudaUnavailableError(
            f"CUDA cannot be used: {error} It needs an NVIDIA GPU, its driver, and a "
            f"CuPy that matches the driver. {_INSTALL}"
        ) from error
    return opened


@functools.cache
def _has_gpu() -> bool:
    try:
        open_gpu(None)
    except CudaUnavailableError:
        return False
    return True


if hasattr(os, "register_at_fork"):  # A child cannot use its parent's CUDA context.
    os.register_at_fork(after_in_child=_has_gpu.cache_clear)


@functools.cache
def _cpu_kernels() -> type:
    with no_fork:  # Importing Numba takes a while.
        from gpuforest.kernels.cpu import CpuKernels

    return CpuKernels


def choose_kernels(
    device: str, kernel_set: str, n_jobs: int | None, data: Array, fit_cells: int = 0
) -> Kernels:
    """Choose for `data`, any array of the library and device that hold the input.

    Under "auto", work follows the data, except that a fit of many cells takes host
    data to a usable GPU. So a prediction from host data never touches CUDA.
    """
    index = gpu_holding(data)
    if device.startswith("cuda:"):
        index = int(device.removeprefix("cuda:"))
    uses_gpu = device != "cpu" and (
        device != "auto"
        or index is not None
        or (fit_cells >= LEAST_GPU_CELLS and _has_gpu())
    )
    if uses_gpu:
        runtime = open_gpu(index)
        if kernel_set == "array_api":
            facilities = (runtime.name, runtime.activate, runtime.free_bytes)
            return PortableKernels(runtime.xp, runtime.device, *facilities)
        from gpuforest.kernels.cuda.kernels import CudaKernels

        return CudaKernels(runtime)
    if kernel_set == "native":
        kernels: Kernels = _cpu_kernels()(count_threads(n_jobs))
        return kernels
    if index is not None:
        return PortableKernels(np, "cpu")
    return PortableKernels(namespace_of(data), array_api_compat.device(data))
