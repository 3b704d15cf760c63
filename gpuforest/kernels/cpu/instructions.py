"""Machine operations that Numba lacks, as portable LLVM. Arrays are flat views."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuforest.kernels.cpu.lanes import Lanes
from gpuforest.kernels.cpu.views import element_pointer

_INT32, _INT64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_QUAD = ir.VectorType(_DOUBLE, 4)


def call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, shape, name)
    return builder.call(function, operands)


def _at_index(result: Any, operands: list[Any], emit: Callable[..., Any]) -> Any:
    """Type an operation on the item `view[index]`, and emit it with that pointer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, operands[0], *values[:2])
        value = emit(builder, pointer, *values[2:])
        return context.get_dummy_value() if result == types.none else value

    return result(operands[0], types.int64, *operands[1:]), generate


@intrinsic
def quad(typing_context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Make lanes of four float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.Constant(_QUAD, ir.Undefined)
        for lane, value in enumerate(values):
            lanes = builder.insert_element(lanes, value, _INT32(lane))
        return lanes

    return Lanes(types.float64, 4)(*[types.float64] * 4), generate


@intrinsic
def prefetch(typing_context: Any, view: Any, index: Any) -> Any:
    """Start loading an item: a CPU cannot guess a node's next row."""

    def emit(builder: Any, pointer: Any) -> None:
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return _at_index(types.none, [view], emit)


@intrinsic
def address_of(typing_context: Any, view: Any, index: Any) -> Any:
    return _at_index(
        types.int64, [view], lambda builder, pointer: builder.ptrtoint(pointer, _INT64)
    )


@intrinsic
def atomic_add(typing_context: Any, view: Any, index: Any, amount: Any) -> Any:
    """Add to an int64, and give its value before."""

    def emit(builder: Any, pointer: Any, term: Any) -> Any:
        return builder.atomic_rmw("add", pointer, term, "acq_rel")

    return _at_index(types.int64, [view, types.int64], emit)


@intrinsic
def atomic_load(typing_context: Any, view: Any, index: Any) -> Any:
    def emit(builder: Any, pointer: Any) -> Any:
        return builder.load_atomic(pointer, "acquire", 8, typ=_INT64)

    return _at_index(types.int64, [view], emit)


@intrinsic
def atomic_replace(
    typing_context: Any, view: Any, index: Any, old: Any, new: Any
) -> Any:
    """Set an int64 to `new` if it is `old`, and tell whether it was."""

    def emit(builder: Any, pointer: Any, expected: Any, wanted: Any) -> Any:
        outcome = builder.cmpxchg(pointer, expected, wanted, "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return _at_index(types.boolean, [view, types.int64, types.int64], emit)


@intrinsic
def pause(typing_context: Any) -> Any:
    """Tell the core that this thread is waiting in a loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if binding.get_process_triple().startswith("x86_64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def whole_seconds(typing_context: Any) -> Any:
    """Read the C library's calendar clock, the cheapest that every system has."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = "_time64" if os.name == "nt" else "time"
        return call_llvm(builder, name, _INT64, cgutils.voidptr_t(None))

    return types.int64(), generate


@intrinsic
def count_bits(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate


def lock(view: Any, index: int) -> None:
    while not atomic_replace(view, index, 0, 1):
        pause()


def unlock(view: Any, index: int) -> None:
    atomic_add(view, index, -1)
