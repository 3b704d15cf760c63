"""Turn plain Python functions into CUDA C++, with CuPy's transpiler. Needs no GPU.

The transpiler is called directly because `jit.rawkernel`'s own launch takes no compiler
options and no more than 48 KB of shared memory. Kernels are transpiled in its "numpy"
mode, where literals are int64 and float64, as they are in Numba.
"""

import functools
import inspect
import linecache
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy._sorting.search import _where_ufunc
from cupyx import jit
from cupyx.jit import _compile, _cuda_types, _interface

from gpuforest.formulas import primitives
from gpuforest.formulas.primitives import Value
from gpuforest.kernels.linking import is_plain_function, references

Function = Callable[..., Any]
# A parameter is a dtype's name and a number of dimensions. Arrays are C-contiguous,
# and a scalar has no dimensions.
Signature = tuple[tuple[str, int], ...]

HEADERS = "#include <cupy/carray.cuh>\n#include <cupy/atomics.cuh>\n"


class Source(NamedTuple):
    name: str
    code: str  # To be compiled after HEADERS.
    options: tuple[str, ...]


def _binary_exponent(value: Value) -> Value:
    guess = cupy.rint(cupy.log2(value))
    return guess - np.float64(cupy.ldexp(1.0, np.int32(guess)) > value)


def _power_of_two(exponent: Value) -> Value:
    return cupy.ldexp(1.0, np.int32(exponent))


def _anywhere(condition: Value) -> Value:
    return condition


_SUBSTITUTES: dict[Any, Any] = {
    primitives.where: _where_ufunc,
    primitives.real: np.float64,
    primitives.integer: np.int64,
    primitives.nearest: cupy.rint,
    primitives.square_root: cupy.sqrt,
    primitives.power_of_two: _power_of_two,
    primitives.binary_exponent: _binary_exponent,
    primitives.anywhere: _anywhere,
    primitives.add_at: jit.atomic_add,
}


@functools.cache
def _device_function(function: Function) -> Any:
    function = _SUBSTITUTES.get(function, function)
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
def over_items(routine: Function, dimensions: int) -> Function:
    """Make a kernel that gives each item of a routine a thread.

    It takes the number of items and the length of their last axis, then the routine's
    arguments. The transpiler has no `*arguments`, so the text is generated.
    """
    arguments = ", ".join(list(inspect.signature(routine).parameters)[dimensions:])
    index = "item_" if dimensions == 1 else "outer_, item_ - outer_ * across_"
    name = f"each_{routine.__name__.lstrip('_')}"
    text = (
        f"def {name}(items_, across_, {arguments}):\n"
        "    item_ = integer(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x\n"
        "    outer_ = item_ // across_\n"
        "    if item_ < items_:\n"
        f"        routine_({index}, {arguments})\n"
    )
    path = f"<{routine.__module__}.{name}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    scope: dict[str, Any] = {"jit": jit, "integer": np.int64, "routine_": routine}
    exec(compile(text, path, "exec"), scope)
    kernel: Function = scope[name]
    return kernel


@functools.cache
def transpile(
    kernel: Function, signature: Signature, threads: int, is_narrow: bool = True
) -> Source:
    """Give the source of a kernel, for blocks of `threads` threads.

    Narrow kernels compute offsets in 32 bits, so no array may reach 2 GiB.
    """
    types = [
        _cuda_types.CArray(dtype, dimensions, True, is_narrow)
        if dimensions
        else _cuda_types.Scalar(dtype)
        for dtype, dimensions in signature
    ]
    # Without the 1, the compiler spills registers to fit more blocks.
    attributes = ['extern "C"', "__global__", f"__launch_bounds__({threads}, 1)"]
    result = _compile.transpile(
        _link(kernel), attributes, "numpy", types, _cuda_types.void
    )
    # A fused multiply-add rounds once where the CPU rounds twice.
    return Source(result.func_name, result.code, (*result.options, "--fmad=false"))
