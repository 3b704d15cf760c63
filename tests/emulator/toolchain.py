"""Find the compilers, and keep what they make on disk."""

import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

CACHE = Path(__file__).parents[2] / ".pytest_cache" / "emulator"


class KernelError(AssertionError):
    """A fault in device code. Not a RuntimeError, which the package might catch."""


@functools.cache
def _has_nvrtc():
    try:
        from cupy_backends.cuda.libs import nvrtc

        return bool(nvrtc.getVersion())
    except (ImportError, RuntimeError):
        return False


def require_emulator():
    """Skip the test, or the module, if a tool is missing. In CI, fail instead."""
    found = {
        "Linux": sys.platform == "linux",
        "g++": shutil.which("g++"),
        "CuPy": importlib.util.find_spec("cupy"),
        "array-api-strict": importlib.util.find_spec("array_api_strict"),
    }
    found["NVRTC"] = not found["CuPy"] or _has_nvrtc()
    if missing := [name for name, present in found.items() if not present]:
        reason = f"the CUDA emulator needs {' and '.join(missing)}"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


@functools.cache
def transpile(kernel, signature, threads, is_narrow=True):
    """Give a kernel's `Source`, with no driver."""
    import cupy

    from gpuforest.kernels.cuda import compiler

    # To transpile a shuffle, CuPy would ask the driver for these two constants.
    with mock.patch.multiple(
        cupy._core, _get_warpsize=lambda: 32, _full_mask=lambda: 0xFFFFFFFF
    ):
        return compiler.transpile(kernel, signature, threads, is_narrow)


def cache_path(key, suffix):
    return CACHE / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)


def cached_file(key, suffix, write):
    """Give the path of the file that `write(path)` makes, once for each key."""
    path = cache_path(key, suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed when whole, so that another process never sees half of it.
        with tempfile.TemporaryDirectory(dir=CACHE) as directory:
            draft = Path(directory, path.name)
            write(draft)
            draft.replace(path)
    return path
