"""The real CuPy, on a GPU or the stand-in, with the methods of the emulator's card."""

import contextlib
import gc
from unittest import mock

import numpy as np
from array_api_compat import is_cupy_array

from gpuforest.kernels import choice
from tests import standin


def has_real_gpu():
    """Ask the driver, so that a fault in the package cannot send tests to emulation."""
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


class _Transfers:
    read_bytes = uploaded_bytes = 0

    def reset(self):
        self.read_bytes = self.uploaded_bytes = 0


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
    is_real = True  # Hardware, which is fast enough for large sizes.
    holds = staticmethod(is_cupy_array)

    def __init__(self):
        import cupy

        self._cupy, self.upload, self.counters = cupy, cupy.asarray, _Transfers()
        self.runtime = _Overlay(choice.open_gpu(None), self.counters)

    @contextlib.contextmanager
    def installed(self):
        def open_gpu(index, open_other=choice.open_gpu):
            runtime = open_other(index)
            return self.runtime if runtime.name == self.runtime.name else runtime

        with mock.patch.object(choice, "open_gpu", open_gpu), self._counting():
            yield self

    def _counting(self):
        array_type, get = self._cupy.ndarray, self._cupy.ndarray.get

        def counted_get(array, *arguments, **keywords):
            self.counters.read_bytes += array.nbytes
            return get(array, *arguments, **keywords)

        return mock.patch.object(array_type, "get", counted_get)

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


class _DriverTransfers(contextlib.ExitStack):
    """Every byte that the stand-in has moved since `reset`."""

    def reset(self):
        self.close()
        self._before = []
        self._counts = self.enter_context(standin.counting())

    def _so_far(self, kind):
        self.close()  # Which fills the counts.
        self._before += self._counts.operations
        self._counts = self.enter_context(standin.counting())
        return sum(each.bytes for each in self._before if each.kind == kind)

    read_bytes = property(lambda self: self._so_far("download"))
    uploaded_bytes = property(lambda self: self._so_far("upload"))


class StandInCard(RealCard):
    is_real = False

    def _counting(self):
        self.counters = _DriverTransfers()
        self.counters.reset()
        return self.counters

    def only_free(self, size):
        gc.collect()
        self._cupy.get_default_memory_pool().free_all_blocks()
        return standin.card_memory(standin.live_bytes() + size)
