"""Find the plain Python functions that a kernel calls, so that they can be compiled."""

from types import FunctionType
from typing import Any

from gpuforest.formulas import primitives


def references(function: Any) -> dict[str, Any]:
    """Give the globals and closure variables that a function names."""
    code = function.__code__
    found = {
        name: function.__globals__[name]
        for name in code.co_names
        if name in function.__globals__
    }
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return found | dict(zip(code.co_freevars, cells, strict=True))


def is_plain_function(value: Any) -> bool:
    return isinstance(value, FunctionType)


def reachable(function: Any) -> list[Any]:
    """Give a function and the plain ones that it calls, short of the primitives'."""
    found = [function]
    for caller in found:
        if caller.__module__ != primitives.__name__:
            callees = filter(is_plain_function, references(caller).values())
            found += [
                callee for callee in dict.fromkeys(callees) if callee not in found
            ]
    return found
