"""Name compiled code by all that goes into it, and by little else.

Numba freezes each global that a function names, wherever it was defined, and its own
cache notices only the first function's file.
"""

import functools
import hashlib
import sys
from collections.abc import Iterator
from inspect import getattr_static
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.extending import _Intrinsic

from gpuforest.formulas import primitives


@functools.cache
def source_digest(module_name: str) -> str:
    """Describe a module that extends Numba: its text, and the numbers it imports."""
    module = sys.modules[module_name]
    numbers = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, int | float | tuple | np.generic)
    }
    return fingerprint(Path(module.__file__ or "").read_bytes(), numbers)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _parts(value: Any, names: tuple[str, ...]) -> list[Any]:
    """Give what a value means to compiled code."""
    match value:
        case FunctionType() if value.__module__ == primitives.__name__:
            return [value.__name__]  # The compiler has its own.
        case FunctionType():
            found = [value.__globals__.get(name) for name in names]
            # A cached kernel imports its functions' modules as it loads.
            return [
                value.__module__,
                value.__code__,
                found,
                _closure(value),
                value.__defaults__,
            ]
        case CodeType():
            return [
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_varnames,
                value.co_argcount,
                value.co_flags,
            ]
        case _Intrinsic():
            maker = value._defn
            place = (source_digest(maker.__module__), maker.__qualname__)
            return [*place, *_closure(maker)]
        case ModuleType() | type():
            fields = ("__name__", "__module__", "_fields", "_field_defaults")
            identity = [getattr(value, name, None) for name in fields]
            return identity + [getattr_static(value, name, None) for name in names]
        case types.BaseTuple():
            return [getattr(value, "instance_class", None), *value]
        case np.ndarray():
            return [str(value.dtype), value.shape, value.tobytes()]
        case dict():
            return list(value.items())
        case tuple() | list():
            return list(value)
        case frozenset():
            return sorted(map(repr, value))
    return [repr(value)]


class _Description:
    """Turns values into nested lists whose `repr` is the same in every process."""

    def __init__(self) -> None:
        self._seen: dict[Any, int] = {}

    def of(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """`names` are the attributes that the code at hand may read."""
        if isinstance(value, int | float | str | bytes | None):
            return value
        if isinstance(value, FunctionType | ModuleType | type):
            key = value if isinstance(value, FunctionType) else (value, names)
            if key in self._seen:
                return ["again", self._seen[key]]
            self._seen[key] = len(self._seen)
        kind = getattr(type(value), "_fields", type(value).__name__)
        if isinstance(value, FunctionType):
            names = tuple(_names_in(value.__code__))
        return [kind, *(self.of(part, names) for part in _parts(value, names))]


def fingerprint(*values: Any) -> str:
    """Hash constants, Numba types, and functions with all that they reach."""
    return hashlib.sha256(repr(_Description().of(values)).encode()).hexdigest()[:24]
