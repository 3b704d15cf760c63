"""Names, levels and numbers as one line of plain text."""

import decimal
import math
from typing import Any

import numpy as np

from gpuforest.data import Schema
from gpuforest.data.levels import DATETIME, DURATION, NANOSECONDS, Time

_DIGITS = 4
_EXACT = decimal.Context(prec=60)


def printable(text: Any) -> str:
    """Spell out newlines and other characters that would act instead of show."""
    return "".join(
        letter if letter.isprintable() else letter.encode("unicode_escape").decode()
        for letter in str(text)
    )


def feature_names(schema: Schema) -> list[str]:
    names = schema.names or [f"x{index}" for index in range(schema.n_features)]
    return list(map(printable, names))


def _rounded(number: decimal.Decimal, last_place: int) -> str:
    """Round to a power of ten, but keep four digits, and all before the point."""
    digits = max(_DIGITS, number.adjusted() + 1 - last_place)
    is_plain = -5 <= number.adjusted() <= 20
    if is_plain:
        digits = max(digits, number.adjusted() + 1)
    number = decimal.Context(prec=min(digits, _EXACT.prec)).normalize(number)
    return f"{number:f}" if is_plain else f"{number:e}"


def number_text(number: float) -> str:
    if not math.isfinite(number):
        return str(number)
    exact = decimal.Decimal(float(number) + 0.0)
    return _rounded(exact, exact.adjusted())


def _datetime_text(seconds: decimal.Decimal, last_place: int) -> str:
    seconds = _EXACT.quantize(seconds, decimal.Decimal(1).scaleb(max(last_place, -9)))
    whole = math.floor(seconds)
    text = str(np.datetime64(whole, "s")).replace("T", " ")
    if fraction := _EXACT.subtract(seconds, whole):
        return text + f"{fraction:f}"[1:].rstrip("0")
    return text.removesuffix(" 00:00:00")


def value_text(kind: str, value: float, offset: float = 0.0, gap: float = 1.0) -> str:
    """Write an encoded value in the feature's units, to a hundredth of `gap`."""
    if not math.isfinite(value):
        return str(value)
    number = _EXACT.add(decimal.Decimal(float(value)), decimal.Decimal(offset))
    last_place = decimal.Decimal(gap).adjusted() - 2
    if abs(number) < 2**62 and kind == DATETIME:
        return _datetime_text(number, min(last_place, 0))
    return _rounded(number, last_place) + " s" * (kind == DURATION)


def level_text(level: Any) -> str:
    """Write a level or a label. Text is quoted, so that a list is unambiguous."""
    if isinstance(level, Time):
        whole, rest = divmod(level.nanoseconds, NANOSECONDS)
        return value_text(level.kind, rest / NANOSECONDS, float(whole), 1e-7)
    if isinstance(level, str | bytes):
        return repr(level.item() if isinstance(level, np.generic) else level)
    return str(level)
