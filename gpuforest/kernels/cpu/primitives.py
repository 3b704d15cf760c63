"""Numba's versions of the formulas' primitives, for single numbers and for lanes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from gpuforest.formulas import primitives
from gpuforest.kernels.cpu.instructions import call_llvm
from gpuforest.kernels.cpu.lanes import converted, lanes_among
from gpuforest.kernels.cpu.views import View, element_pointer

_INT64, _DOUBLE = ir.IntType(64), ir.DoubleType()
# Added to a whole float64, this leaves the biased exponent in the lowest bits. Unlike
# conversions between float64 and int64, such bit tricks vectorise on AVX2.
_EXPONENT_MAGIC = 2.0**52 + 1023
_MAGIC_BITS = 0x4330000000000000  # Those of 2.0 ** 52.


def _define(primitive: Any, result: Any, emit: Callable[[Any, Any], Any]) -> None:
    """Define a primitive of one argument. A number is first cast to `result`."""
    type_callable(primitive)(
        lambda context: lambda value: lanes_among([value]) or result
    )

    @lower_builtin(primitive, types.Any)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.args[0]
        return emit(builder, converted(context, builder, values[0], kind, result))


def _like(value: Any, element: Any, number: float) -> Any:
    """Give a constant with as many lanes as a value."""
    if isinstance(value.type, ir.VectorType):
        count = value.type.count
        return ir.VectorType(element, count)([element(number)] * count)
    return element(number)


def _power_of_two(builder: Any, exponent: Any) -> Any:
    places = _like(exponent, _INT64, 52)
    biased = builder.fadd(exponent, _like(exponent, _DOUBLE, _EXPONENT_MAGIC))
    bits = builder.shl(builder.bitcast(biased, places.type), places)
    return builder.bitcast(bits, exponent.type)


def _binary_exponent(builder: Any, value: Any) -> Any:
    places = _like(value, _INT64, 52)
    biased = builder.lshr(builder.bitcast(value, places.type), places)
    bits = builder.or_(biased, _like(value, _INT64, _MAGIC_BITS))
    magic = _like(value, _DOUBLE, _EXPONENT_MAGIC)
    return builder.fsub(builder.bitcast(bits, value.type), magic)


def _llvm(name: str) -> Callable[[Any, Any], Any]:
    def emit(builder: Any, value: Any) -> Any:
        lanes = f"v{value.type.count}" if isinstance(value.type, ir.VectorType) else ""
        return call_llvm(builder, f"llvm.{name}.{lanes}f64", value.type, value)

    return emit


_define(primitives.real, types.float64, lambda builder, value: value)
_define(primitives.integer, types.int64, lambda builder, value: value)
_define(primitives.anywhere, types.boolean, lambda builder, value: value)
_define(primitives.nearest, types.float64, _llvm("rint"))
_define(primitives.square_root, types.float64, _llvm("sqrt"))
_define(primitives.power_of_two, types.float64, _power_of_two)
_define(primitives.binary_exponent, types.float64, _binary_exponent)


@type_callable(primitives.where)
def _type_where(context: Any) -> Any:
    return lambda condition, if_true, if_false: (
        lanes_among([if_true, if_false])
        or context.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    )


@lower_builtin(primitives.where, types.Any, types.Any, types.Any)
def _lower_where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if_true, if_false = (
        converted(context, builder, value, kind, signature.return_type)
        for value, kind in zip(values[1:], signature.args[1:], strict=True)
    )
    choice = builder.select(values[0], if_true, if_false)
    # Formulas choose on data, so a branch in its place would often be mispredicted.
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))
    return choice


@type_callable(primitives.add_at)
def _type_add_at(context: Any) -> Any:
    return lambda array, index, amount: types.none


@lower_builtin(primitives.add_at, View, types.Any, types.Any)
def _lower_add_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A plain add: routines that use it run on one thread."""
    view = signature.args[0]
    pointer = element_pointer(context, builder, view, *values[:2])
    amount = context.cast(builder, values[2], signature.args[2], view.dtype)
    add = builder.add if isinstance(view.dtype, types.Integer) else builder.fadd
    builder.store(add(builder.load(pointer), amount), pointer)
    return context.get_dummy_value()
