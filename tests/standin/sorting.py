"""Thrust's sorts are machine code, so NumPy does their work."""

import ctypes
import math

import cupy
import numpy as np
from cupy.cuda import thrust

from tests.standin.installation import driver


def _view(address, dtype, shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


def _order(values, descending):
    if code := driver().standin_sort(cupy.cuda.get_current_stream().ptr, values.nbytes):
        raise cupy.cuda.runtime.CUDARuntimeError(code)
    if descending:
        raise NotImplementedError("the stand-in sorts only in ascending order")
    return values.argsort(kind="stable")


def _sort(dtype, data, keys, shape, descending=False):
    values = _view(data, dtype, shape)
    values[...] = np.take_along_axis(values, _order(values, descending), -1)


def _argsort(dtype, indices, data, keys, shape, descending=False):
    _view(indices, np.int64, shape)[...] = _order(_view(data, dtype, shape), descending)


def replace_thrust():
    thrust.sort, thrust.argsort = _sort, _argsort
