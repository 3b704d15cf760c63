"""Single values in one form, whatever library or unit they came in.

A level is a plain Python value, so a dict matches levels by value: 1, 1.0 and True
are one key.
"""

import datetime
import enum
import math
import numbers
import sys
import uuid
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

NUMBER, DATETIME, DURATION, TEXT = "number", "datetime", "duration", "text"
NANOSECONDS = 10**9
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime.datetime(1970, 1, 1)


class Time(NamedTuple):
    """A duration, or a datetime counted from 1970 in UTC."""

    kind: str
    nanoseconds: int


Level: TypeAlias = bool | int | float | str | bytes | Time


def split_seconds(values: Any) -> tuple[Any, Any]:
    """Give NumPy times of any unit as int64 whole seconds and nanoseconds."""
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_PER_SECOND or step != 1:
        unit = "s" if unit in ("Y", "M", "W", "D", "h", "m", "s") else "ns"
        values = values.astype(f"{values.dtype.kind}8[{unit}]")
    per_second = _TICKS_PER_SECOND.get(unit, 1)
    ticks = values.astype(np.int64)
    return ticks // per_second, ticks % per_second * (NANOSECONDS // per_second)


def as_level(value: Any) -> Level | None:
    """Give a cell's level, or None if it is missing. TypeError if it can be neither."""
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bool or kind is Time:
        return value  # type: ignore[no-any-return]
    if isinstance(value, float | np.floating):
        return None if value != value else float(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.isnat(value):
            return None
        seconds, rest = split_seconds(value)
        family = DATETIME if kind is np.datetime64 else DURATION
        return Time(family, int(seconds) * NANOSECONDS + int(rest))
    if isinstance(value, np.integer | np.bool_ | np.str_):
        return as_level(value.item())
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp | pandas.Timedelta):
            return as_level(value.asm8)
        if isinstance(value, pandas.Period):
            return as_level(value.start_time)
        if isinstance(value, pandas.Interval):
            return str(value)
    return _standard_level(value)


def _standard_level(value: Any) -> Level | None:
    """Convert the types of Python's standard library."""
    if isinstance(value, datetime.datetime):
        since = value.replace(tzinfo=None) - _EPOCH
        return _time(DATETIME, since - (value.utcoffset() or datetime.timedelta()))
    if isinstance(value, datetime.date):
        return _time(DATETIME, value - _EPOCH.date())
    if isinstance(value, datetime.time):
        return _time(DURATION, datetime.datetime.combine(_EPOCH, value, None) - _EPOCH)
    if isinstance(value, datetime.timedelta):
        return _time(DURATION, value)
    if isinstance(value, enum.Enum):
        return as_level(value.value)
    if isinstance(value, str | uuid.UUID):
        return str(value)
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, Decimal | numbers.Real):
        number = float(value)
        whole: Any = math.floor(value) if math.isfinite(number) else None
        return as_level(whole if whole is not None and whole == value else number)
    raise TypeError(
        "each argument must be a string, a date or a real number, "
        f"not {type(value).__name__!r}"
    )


def _time(kind: str, span: datetime.timedelta) -> Time:
    return Time(kind, span // datetime.timedelta(microseconds=1) * 1000)


def family_of(level: Level) -> str:
    """Give NUMBER, TEXT, DATETIME or DURATION."""
    if isinstance(level, Time):
        return level.kind
    return TEXT if isinstance(level, str | bytes) else NUMBER


def level_order(level: Level) -> tuple[str, bool, Any]:
    """Give a sort key that also orders levels of different types."""
    return family_of(level), isinstance(level, bytes), level


def merged_order(earlier: Iterable[Any], later: Iterable[Any]) -> list[Any]:
    """Give `later`, with each level that only `earlier` has after its forerunner."""
    followers: dict[Any, list[Any]] = {level: [level] for level in later}
    merged = run = list[Any]()
    for level in earlier:
        if level in followers:
            run = followers[level]
        else:
            run.append(level)
    return merged + [level for run in followers.values() for level in run]


def level_to_json(level: Level) -> Any:
    """Give a form that strict JSON keeps exactly."""
    if isinstance(level, Time):
        return list(level)
    if isinstance(level, bytes):
        return ["bytes", level.hex()]
    if isinstance(level, float) and math.isinf(level):
        return ["infinity", 1 if level > 0 else -1]
    return level


def levels_from_json(items: Any) -> tuple[Level, ...]:
    """Read a list of `level_to_json` forms, which must be distinct."""
    if not isinstance(items, list):
        raise ValueError("Stored levels must be a list.")
    levels = tuple(map(_level_from_json, items))
    if len(set(levels)) != len(levels):
        raise ValueError("A stored level is repeated.")
    return levels


def _level_from_json(item: Any) -> Level:
    match item:
        case str() | int():
            return item
        case float() if math.isfinite(item):
            return item
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
        case ["infinity", 1 | -1 as sign]:
            return math.copysign(math.inf, sign)
        case [str(kind), int(nanoseconds)] if kind in (DATETIME, DURATION):
            return Time(kind, nanoseconds)
    raise ValueError(f"A stored level is not valid: {item!r:.80}.")
