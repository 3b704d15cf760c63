"""Lead CuPy's calls of the CUDA driver and runtime to the stand-in."""

import ctypes
import functools
import importlib
import mmap
import os
import subprocess
import sys
import threading
import time
import traceback
from ctypes import c_char_p, c_int, c_uint64, c_void_p

from tests.standin import build

_SIGNATURES = {
    "start_log": (c_uint64,),
    "stop_log": (c_void_p, c_uint64, c_void_p),
    "capacity": (c_uint64, c_int),
    "set_capacity": (None, c_int, c_uint64),
    "allocated": (c_uint64, c_int),
    "take_block": (c_int, c_uint64, c_uint64),
    "return_block": (c_int, c_uint64),
    "sort": (c_int, c_uint64, c_uint64),
}
loading_seconds = []  # What each kernel took to translate and compile.


def _address(function):
    return ctypes.cast(function, c_void_p).value


@ctypes.CFUNCTYPE(c_void_p, c_char_p, c_char_p)
def _load_kernel(module, name):
    start = time.perf_counter()
    try:
        library = ctypes.CDLL(build.kernel_library(module.decode(), name.decode()))
        return _address(library.kernel)
    except Exception:  # It cannot pass through C. The caller gets a CUDA error.
        traceback.print_exc()
        return None
    finally:
        loading_seconds.append(time.perf_counter() - start)


@functools.cache
def driver():
    library = ctypes.CDLL(build.driver_library(), ctypes.RTLD_GLOBAL)
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"standin_{name}")
        function.restype, function.argtypes = result, parameters
    c_void_p.in_dll(library, "standin_load_kernel").value = _address(_load_kernel)
    return library


def _symbols(name):
    """Give the address of each symbol in one of CuPy's bindings, hidden ones too."""
    path = importlib.import_module(f"cupy_backends.cuda.api.{name}").__file__
    listing = subprocess.check_output(["nm", "--defined-only", path], text=True)
    rows = [line.split() for line in listing.splitlines()]
    offsets = {row[2]: int(row[0], 16) for row in rows if len(row) == 3}
    base = _address(ctypes.CDLL(path)[f"PyInit_{name}"]) - offsets[f"PyInit_{name}"]
    return {symbol: base + offset for symbol, offset in offsets.items()}


def _write_jump(start, target):
    page = c_void_p(start - start % mmap.PAGESIZE)
    rights = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(page, 2 * mmap.PAGESIZE, rights):
        raise OSError("CuPy's copy of the CUDA runtime cannot be made writable.")
    code = b"\x49\xbb" + target.to_bytes(8, "little") + b"\x41\xff\xe3"  # mov; jmp r11
    ctypes.memmove(start, code, len(code))


def redirect_cupy():
    """Call before `cupy` is imported."""
    # CUB's kernels are machine code. Without them CuPy compiles its own.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    os.environ.setdefault("CUPY_CACHE_DIR", str(build.CACHE / "cupy"))
    library = driver()
    for module, prefix, start in (
        ("runtime", "standin_", "cuda"),
        ("driver", "", "cu"),
    ):
        for symbol, address in _symbols(module).items():
            name = symbol.rpartition(f"cy{module}_")[2]
            if not name.startswith(start) or not hasattr(library, prefix + name):
                continue
            target = _address(library[prefix + name])
            if name != symbol:  # CuPy 14.3 calls cuda.bindings through pointers.
                c_void_p.from_address(address).value = target
            elif module == "runtime":  # CuPy 14.2 has the runtime linked in.
                _write_jump(address, target)


def watch_pools():
    """Tell the driver which parts of CuPy's pools are in use."""
    import cupy

    take, give_back = driver().standin_take_block, driver().standin_return_block

    class Hook(cupy.cuda.MemoryHook):
        name = "stand-in"

        def malloc_postprocess(self, mem_ptr, mem_size, **_):
            take(mem_ptr, mem_size)

        def free_preprocess(self, mem_ptr, **_):
            give_back(mem_ptr)

    def watch_thread(*_):
        sys.setprofile(None)
        Hook().__enter__()

    # Hooks belong to a thread, and this is the one call that every new thread makes.
    threading.setprofile(watch_thread)
    Hook().__enter__()
