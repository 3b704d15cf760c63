"""A real GPU and an emulated one, behind the same few methods."""

import contextlib
import gc
from unittest import mock

import numpy as np
from array_api_compat import is_cupy_array

from gpuforest.kernels import choice
from tests.emulator import EmulatedRuntime
from tests.emulator.devices import emulated_gpu
from tests.emulator.memory import is_on_device
from tests.emulator.watch import Counters


def has_real_gpu():
    """Ask the driver, so that a fault in the package cannot send tests to emulation."""
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


class EmulatedCard:
    is_real = False
    holds = staticmethod(is_on_device)

    def __init__(self):
        self.runtime = EmulatedRuntime()
        self.counters, self.upload = self.runtime.counters, self.runtime.upload

    @contextlib.contextmanager
    def installed(self):
        with emulated_gpu(self.runtime), self.runtime.watching():
            yield self

    def set_shared_bytes(self, size):
        self.runtime.shared_bytes = size

    @contextlib.contextmanager
    def only_free(self, size):
        """Leave this many bytes free inside the block, and fail if more are taken."""
        gc.collect()
        self.counters.reset()
        capacity = self.counters.live_bytes + size
        with mock.patch.object(self.runtime, "capacity", capacity):
            yield
        assert self.counters.peak_bytes <= capacity


class _Overlay:
    """A real runtime, which may claim less shared memory, and counts its uploads."""

    def __init__(self, runtime, counters):
        self._runtime, self._counters = runtime, counters

    def __getattr__(self, name):
        return getattr(self._runtime, name)

    def asarray(self, array):
        if isinstance(array, np.ndarray):
            self._counters.uploaded_bytes += array.nbytes
        return self._runtime.asarray(array)


class RealCard:
    """Of the counters, only `read_bytes` and `uploaded_bytes` are kept."""

    is_real = True
    holds = staticmethod(is_cupy_array)

    def __init__(self):
        import cupy

        self._cupy, self.upload, self.counters = cupy, cupy.asarray, Counters()
        self.runtime = _Overlay(choice.open_gpu(None), self.counters)

    @contextlib.contextmanager
    def installed(self):
        array_type, get = self._cupy.ndarray, self._cupy.ndarray.get

        def counted_get(array, *arguments, **keywords):
            self.counters.read_bytes += array.nbytes
            return get(array, *arguments, **keywords)

        with (
            mock.patch.object(choice, "open_gpu", lambda index: self.runtime),
            mock.patch.object(array_type, "get", counted_get),
        ):
            yield self

    def set_shared_bytes(self, size):
        self.runtime.shared_bytes = min(size, self.runtime.shared_bytes)

    @contextlib.contextmanager
    def only_free(self, size):
        gc.collect()
        pool = self._cupy.get_default_memory_pool()
        pool.free_all_blocks()
        limit = pool.get_limit()
        pool.set_limit(pool.total_bytes() + size)
        try:
            yield
        finally:
            pool.set_limit(limit)
