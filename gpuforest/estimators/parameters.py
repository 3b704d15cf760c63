"""Declare a parameter once, for the constructor, its validation and the docstring."""

import dataclasses
import inspect
import re
import textwrap
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

from gpuforest.estimators.sklearn_private import Interval, RealNotInt, StrOptions

Class = TypeVar("Class", bound=type[Any])

NOT_NEGATIVE = Interval(Real, 0.0, None, closed="left")
POSITIVE = Interval(Real, 0.0, None, closed="neither")
# A share must be a float where an integer would be a count.
SHARE = Interval(RealNotInt, 0.0, 1.0, closed="right")
PROPER_SHARE = Interval(RealNotInt, 0.0, 1.0, closed="neither")


def at_least(lowest: int) -> Any:
    return Interval(Integral, lowest, None, closed="left")


def between(lowest: float, highest: float, closed: str = "neither") -> Any:
    return Interval(Real, lowest, highest, closed=closed)


def one_of(*options: str) -> Any:
    return StrOptions(set(options))


def parameter(default: Any, *constraints: Any, kw_only: bool = True) -> Any:
    """Declare a field. Its meaning is an entry `name: text` in the class docstring."""
    metadata = {"constraints": list(constraints)}
    return dataclasses.field(default=default, metadata=metadata, kw_only=kw_only)


@dataclass_transform(eq_default=False, kw_only_default=True)
def with_parameters(cls: Class) -> Class:
    """Give a class its constructor, constraints and docstring, from its fields.

    A field with a plain default keeps the meaning and constraints in `_declared`, which
    are its bases', or any others that the class borrows.
    """
    text = inspect.cleandoc(cls.__doc__ or "")
    summary, *entries = re.split(r"^([a-z_\d]+): ", text, flags=re.MULTILINE)
    meanings = dict(zip(entries[::2], entries[1::2], strict=True))
    dataclasses.dataclass(eq=False, repr=False, kw_only=True)(cls)
    fields = cls.__dataclass_fields__
    declared: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        declared |= vars(base).get("_declared", {})
    for name in inspect.get_annotations(cls).keys() & fields.keys():
        if fields[name].metadata:
            declared[name] = (meanings.get(name), fields[name].metadata["constraints"])
    cls._declared, cls._parameter_constraints = declared, {}
    lines = [summary.rstrip(), "", "Parameters", "----------"]
    # The parameters of the method itself say more than those that all share.
    for name in (n for base in cls.__mro__ for n in inspect.get_annotations(base)):
        if name in fields and name[0] != "_" and name not in cls._parameter_constraints:
            meaning, cls._parameter_constraints[name] = declared[name]
            wrapped = textwrap.fill(" ".join((meaning or "").split()), 80)
            lines.append(f"{name} : default={fields[name].default!r}")
            lines.append(textwrap.indent(wrapped, "    "))
    cls.__doc__ = "\n".join(lines) + "\n"
    return cls
