"""A Numba type for a vector of numbers, on which formulas run as they do on one.

It is LLVM's own vector type, which becomes as many registers as the CPU needs. A plain
number beside a vector stands for that number in every lane.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing import templates
from numba.extending import intrinsic, models, register_model

from gpuforest.kernels.cpu.views import element_pointer

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    mask = [_INT32(pick) for pick in picks]
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(mask))(mask))


def _splat(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    one = builder.insert_element(empty, value, _INT32(0))
    return _shuffle(builder, one, empty, [0] * count)


def converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Cast a number, to all of the lanes if `wanted` has any."""
    if isinstance(kind, Lanes):
        return value
    if not isinstance(wanted, Lanes):
        return context.cast(builder, value, kind, wanted)
    value = context.cast(builder, value, kind, wanted.dtype)
    return _splat(builder, value, wanted.count)


def lanes_among(kinds: Iterable[Any]) -> Lanes | None:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _define_operator(function: Any, instruction: str) -> None:
    is_comparison = not instruction[0].isalpha()

    @templates.infer_global(function)
    class Template(templates.AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if (lanes := lanes_among(arguments)) is None:
                return None
            result = Lanes(types.boolean, lanes.count) if is_comparison else lanes
            return result(*map(types.unliteral, arguments))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes: Any = lanes_among(signature.args)
        operands = [
            converted(context, builder, value, kind, lanes)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        is_float = isinstance(lanes.dtype, types.Float)
        if not is_comparison:
            return getattr(builder, "f" * is_float + instruction)(*operands)
        if is_float:
            compare = builder.fcmp_ordered
        else:
            compare = (
                builder.icmp_signed if lanes.dtype.signed else builder.icmp_unsigned
            )
        return compare(instruction, *operands)

    for pair in ((Lanes, Lanes), (Lanes, types.Any), (types.Any, Lanes)):
        lower_builtin(function, *pair)(lower)


for _name, _instruction in {
    "add": "add",
    "iadd": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "and_": "and_",
    "or_": "or_",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), _instruction)


@templates.infer_global(operator.neg)
class _Negate(templates.AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        return arguments[0](*arguments) if lanes_among(arguments) else None


lower_builtin(operator.neg, Lanes)(
    lambda context, builder, signature, values: builder.fneg(values[0])
)


@intrinsic(prefer_literal=True)
def load(typing_context: Any, view: Any, index: Any, count: Any) -> Any:
    """Read `count` items of a flat view, in its own dtype."""
    lanes = Lanes(view.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, view, *values[:2])
        vector = context.get_value_type(lanes).as_pointer()
        return builder.load(builder.bitcast(pointer, vector), align=1)

    return lanes(view, types.int64, count), generate


@intrinsic
def store(typing_context: Any, view: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, view, *values[:2])
        pointer = builder.bitcast(pointer, values[2].type.as_pointer())
        builder.store(values[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(view, types.int64, lanes), generate


@intrinsic(prefer_literal=True)
def reals(typing_context: Any, value: Any, count: Any) -> Any:
    """Give `count` float64 lanes of one value."""
    return Lanes(types.float64, count.literal_value)(types.float64, count), (
        lambda context, builder, signature, values: _splat(
            builder, values[0], count.literal_value
        )
    )


@intrinsic(prefer_literal=True)
def repeated_bytes(typing_context: Any, word: Any, count: Any) -> Any:
    """Fill `count` uint8 lanes with a word of four, which is cheaper than with one."""
    lanes = Lanes(types.uint8, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = _splat(builder, builder.trunc(values[0], _INT32), lanes.count // 4)
        return builder.bitcast(words, context.get_value_type(lanes))

    return lanes(types.int64, count), generate


@intrinsic
def bits_of(typing_context: Any, flags: Any) -> Any:
    """Give up to 64 boolean lanes as the bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(flags.count)), _INT64)

    return types.int64(flags), generate


@intrinsic
def first_lane(typing_context: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), (
        lambda context, builder, signature, values: builder.extract_element(
            values[0], _INT32(0)
        )
    )


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """Spell out a shuffle by variable indices, which LLVM makes one instruction of."""
    result = indices.type(ir.Undefined)
    for lane in map(_INT32, range(indices.type.count)):
        index = builder.zext(builder.extract_element(indices, lane), _INT64)
        item = builder.extract_element(table, index)
        result = builder.insert_element(result, item, lane)
    return result


@intrinsic
def bits_at(typing_context: Any, bitmap: Any, places: Any) -> Any:
    """Give uint8 lanes that are zero where 32 bytes have no bit at their place."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[1].type
        threes, sevens = kind([3] * kind.count), kind([7] * kind.count)
        powers = kind([1 << lane % 8 for lane in range(kind.count)])
        return builder.and_(
            _look_up(builder, values[0], builder.lshr(values[1], threes)),
            _look_up(builder, powers, builder.and_(values[1], sevens)),
        )

    return places(bitmap, places), generate


def _shuffler(picks: Callable[[int], Iterable[int]]) -> Any:
    """Make a function of two vectors that takes `picks(count)` from the two joined."""

    @intrinsic
    def shuffle(typing_context: Any, first: Any, second: Any) -> Any:
        chosen = list(picks(first.count))
        return Lanes(first.dtype, len(chosen))(first, second), (
            lambda context, builder, signature, values: _shuffle(
                builder, values[0], values[1], chosen
            )
        )

    return shuffle


joined = _shuffler(lambda count: range(2 * count))
evens = _shuffler(lambda count: range(0, 2 * count, 2))
odds = _shuffler(lambda count: range(1, 2 * count, 2))
_last_of_first = _shuffler(lambda count: [count - 1] * count)
_back_one = _shuffler(lambda count: range(count - 1, 2 * count - 1))
_back_two = _shuffler(lambda count: range(count - 2, 2 * count - 2))
_back_four = _shuffler(lambda count: range(count - 4, 2 * count - 4))

WIDTH = 8  # The lanes of float64 that the functions below work on.


def last_everywhere(lanes: Any) -> Any:
    return _last_of_first(lanes, lanes)


def running_sums(lanes: Any) -> Any:
    zeros = reals(0.0, WIDTH)
    lanes = lanes + _back_one(zeros, lanes)
    lanes = lanes + _back_two(zeros, lanes)
    return lanes + _back_four(zeros, lanes)
