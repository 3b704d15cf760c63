"""CUDA's built-in functions that `cupyx.jit` lacks, and the formulas' primitives."""

from typing import Any

import cupy
import numpy as np
from cupy._sorting.search import _where_ufunc
from cupyx.jit import _builtin_funcs, _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Data

from gpuforest.formulas import primitives
from gpuforest.formulas.primitives import Value


class _Intrinsic(BuiltinFunc):
    def __init__(self, name: str, result: type) -> None:
        self._name, self._result = name, _cuda_types.Scalar(result)

    def call(self, environment: Any, *arguments: Any) -> Any:
        codes = ", ".join(Data.init(value, environment).code for value in arguments)
        return Data(f"{self._name}({codes})", self._result)


class _Flat(BuiltinFunc):
    """A C-contiguous array takes a flat index as it is."""

    def call(self, environment: Any, array: Any) -> Any:
        kind = array.ctype
        return Data(
            array.code, _cuda_types.CArray(kind.dtype, 1, True, kind._index_32_bits)
        )


class _Offset(BuiltinFunc):
    def call(self, environment: Any, array: Any, *index: Any) -> Any:
        kind = _cuda_types.Scalar(np.int32 if array.ctype._index_32_bits else np.int64)
        code, *others = (
            f"({kind})({Data.init(part, environment).code})" for part in index
        )
        for axis, part in enumerate(others, 1):
            code = f"({code} * ({kind}){array.code}.shape()[{axis}] + {part})"
        return Data(code, kind)


class _Length(BuiltinFunc):
    def call(self, environment: Any, array: Any, axis: Any) -> Any:
        code = f"(long long){array.code}.shape()[{axis.obj}]"
        return Data(code, _cuda_types.Scalar(np.int64))


class _Struct(_cuda_types.TypeBase):
    def __init__(self, types: list[Any]) -> None:
        self.types = types

    def __str__(self) -> str:
        return "Tuple_" + "_".join(kind.dtype.name for kind in self.types)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)


class _Pack(BuiltinFunc):
    """Make a tuple of numbers a plain struct."""

    def call(self, environment: Any, *values: Any) -> Any:
        parts = [Data.init(value, environment) for value in values]
        kind = _Struct([part.ctype for part in parts])
        fields = " ".join(f"{own} part{place};" for place, own in enumerate(kind.types))
        environment.generated.add_code(f"struct {kind} {{ {fields} }};")
        codes = ", ".join(f"({part.ctype})({part.code})" for part in parts)
        return Data(f"{kind}{{{codes}}}", kind)


class _Part(BuiltinFunc):
    def call(self, environment: Any, packed: Any, place: Any) -> Any:
        return Data(f"{packed.code}.part{place.obj}", packed.ctype.types[place.obj])


class _ShortRange(BuiltinFunc):
    """A range that spares registers: its counter is int32, and it is not unrolled."""

    def call(self, environment: Any, *bounds: Any) -> Any:
        loop = _builtin_funcs.range_.call(environment, *bounds)
        loop.ctype, loop.unroll = _cuda_types.int32, 1
        return loop


# What `rewriting` puts in the place of indices, shapes and tuples.
REWRITTEN = {
    "flat_": _Flat(),
    "offset_": _Offset(),
    "length_": _Length(),
    "pack_": _Pack(),
    "part_": _Part(),
}
short_range: Any = _ShortRange()
ballot: Any = _Intrinsic("__ballot_sync", np.uint32)
count_bits: Any = _Intrinsic("__popc", np.int32)
leading_zeros: Any = _Intrinsic("__clzll", np.int32)
_bits_of_single: Any = _Intrinsic("__float_as_int", np.int32)
_bits_of: Any = _Intrinsic("__double_as_longlong", np.int64)
_from_bits: Any = _Intrinsic("__longlong_as_double", np.float64)
# CuPy's header has the overload for int64, though its own function does not take one.
atomic_add = _builtin_funcs.AtomicOp("Add", ("int32", "uint32", "int64", "float64"))


def _widen(single: Value) -> Value:
    """Convert float32 by its bits: CuPy has the compiler flush its subnormals."""
    bits = np.int64(_bits_of_single(single))
    size = bits & 0x7FFFFFFF
    exponent = 0x7FF << 52 if size >= 0x7F800000 else 0 * size
    value = _from_bits((size << 29) | exponent) * 2.0**896
    return -value if bits < 0 else value


class _Real(BuiltinFunc):
    def call(self, environment: Any, value: Any) -> Any:
        value, result = Data.init(value, environment), _cuda_types.Scalar(np.float64)
        if value.ctype.dtype != np.float32:
            return Data(f"((double)({value.code}))", result)
        name, _ = _compile._transpile_func_obj(
            _widen, ["__device__"], "numpy", (value.ctype,), None, environment.generated
        )
        return Data(f"{name}({value.code})", result)


def _binary_exponent(value: Value) -> Value:
    return np.float64((_bits_of(value) >> 52) - 1023)


def _power_of_two(exponent: Value) -> Value:
    return _from_bits((np.int64(exponent) + 1023) << 52)


def _anywhere(condition: Value) -> Value:
    return condition


SUBSTITUTES: dict[Any, Any] = {
    primitives.where: _where_ufunc,
    primitives.real: _Real(),
    primitives.integer: np.int64,
    primitives.nearest: cupy.rint,
    primitives.square_root: cupy.sqrt,
    primitives.power_of_two: _power_of_two,
    primitives.binary_exponent: _binary_exponent,
    primitives.anywhere: _anywhere,
    primitives.add_at: atomic_add,
}
