"""Declare a parameter once, for the constructor, its validation and the docstring."""

import dataclasses
import inspect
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


def one_of(*options: str) -> Any:
    return StrOptions(set(options))


def parameter(default: Any, meaning: str, *constraints: Any) -> Any:
    """Declare a field. A subclass changes just its default by assigning a plain one."""
    metadata = {"meaning": meaning, "constraints": list(constraints)}
    return dataclasses.field(default=default, metadata=metadata)


def _declaration(cls: type, name: str) -> Any:
    fields = (getattr(base, "__dataclass_fields__", {}) for base in cls.__mro__)
    return next(
        own[name].metadata for own in fields if name in own and own[name].metadata
    )


@dataclass_transform(eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Give a class its constructor, constraints and docstring, from its fields."""
    lines = [inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "----------"]
    dataclasses.dataclass(eq=False, repr=False)(cls)
    cls._parameter_constraints = {}
    fields = dataclasses.fields(cls)[::-1]
    # The parameters of the method itself say more than those that all share.
    for field in sorted(fields, key=lambda field: bool(field.kw_only)):
        declared = _declaration(cls, field.name)
        cls._parameter_constraints[field.name] = declared["constraints"]
        meaning = textwrap.fill(declared["meaning"], 80)
        lines.append(f"{field.name} : default={field.default!r}")
        lines.append(textwrap.indent(meaning, "    "))
    cls.__doc__ = "\n".join(lines) + "\n"
    return cls
