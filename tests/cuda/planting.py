"""Helpers for the tests of the emulator itself."""

import array_api_strict as xp
import numpy as np
from cupyx import jit


def run(runtime, kernel, blocks, threads, *arguments, shared_bytes=0):
    """Launch on copies of NumPy arrays, and give the last array back."""
    values = [runtime.upload(a) if isinstance(a, np.ndarray) else a for a in arguments]
    runtime.launch(kernel, blocks, threads, values, shared_bytes)
    return runtime.download(values[-1])


def empty(runtime, shape, dtype=xp.int64):
    return xp.empty(shape, dtype=dtype, device=runtime.device)


def zeros(shape, dtype=np.int64):
    return np.zeros(shape, dtype)


def copy(source, target):
    item = jit.grid(1)
    if item >= target.size:
        return
    target[item] = source[item]
