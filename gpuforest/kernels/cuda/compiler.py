"""Turn plain Python functions into CUDA C++, with CuPy's transpiler. Needs no GPU.

The transpiler is called directly because `jit.rawkernel`'s own launch takes no compiler
options and no more than 48 KB of shared memory. Kernels are transpiled in its "numpy"
mode, where literals are int64 and float64, as they are in Numba.
"""

import functools
import re
from types import CellType, FunctionType
from typing import Any, NamedTuple

from cupyx.jit import _compile, _cuda_types, _interface

from gpuforest.kernels.cuda.intrinsics import SUBSTITUTES
from gpuforest.kernels.cuda.job import Variant
from gpuforest.kernels.cuda.rewriting import Function
from gpuforest.kernels.linking import is_plain_function, references

# A parameter is a dtype's name and a number of dimensions. Arrays are C-contiguous,
# and a scalar has no dimensions.
Signature = tuple[tuple[str, int], ...]

HEADERS = "#include <cupy/carray.cuh>\n#include <cupy/atomics.cuh>\n"


class Source(NamedTuple):
    name: str
    code: str  # To be compiled after HEADERS.
    options: tuple[str, ...]


@functools.cache
def _device_function(function: Function) -> Any:
    function = SUBSTITUTES.get(function, function)
    if not is_plain_function(function):
        return function
    # What `jit.rawkernel` makes, without its warning that it is experimental.
    return _interface._JitRawKernel(_link(function), "numpy", True)


def _link(function: Any) -> Function:
    """Copy a function, with the plain functions that it calls made device functions."""
    names = {
        name: _device_function(value) if is_plain_function(value) else value
        for name, value in references(function).items()
    }
    cells = tuple(CellType(names[name]) for name in function.__code__.co_freevars)
    return FunctionType(function.__code__, function.__globals__ | names, closure=cells)


@functools.cache
def transpile(
    kernel: Function, signature: Signature, threads: int, is_narrow: bool = True
) -> Source:
    """Give the source of a kernel, for blocks of `threads` threads.

    Narrow kernels compute offsets in 32 bits, so no array may have 2 ** 31 items.
    """
    types = [
        _cuda_types.CArray(dtype, dimensions, True, is_narrow)
        if dimensions
        else _cuda_types.Scalar(dtype)
        for dtype, dimensions in signature
    ]
    # With no second bound, the compiler spills registers to fit more blocks.
    variant = vars(kernel).get("variant")
    blocks = variant.blocks_at_once if isinstance(variant, Variant) else 1
    blocks = blocks if is_narrow else min(blocks, 2)
    attributes = ['extern "C"', "__global__", f"__launch_bounds__({threads}, {blocks})"]
    result = _compile.transpile(
        _link(kernel), attributes, "numpy", types, _cuda_types.void
    )
    code, options = result.code, result.options
    if not re.search(
        r"STD::|get_shape|_slicing", code
    ):  # These headers would take most of the time.
        code = code.replace('#include "cupy/float16.cuh"', "")
        options = tuple(option for option in options if option != "-DCUPY_JIT_MODE")
    # A fused multiply-add rounds once where the CPU rounds twice.
    return Source(result.func_name, code, (*options, "--fmad=false"))
