"""Text that stands for numbers or times.

The patterns only recognise a form. Every value comes from NumPy's cast, so it is the
same whichever library held the text.
"""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gpuforest.data.levels import DATETIME, Level, Time

_GAPS = frozenset({"", "nan", "nat"})  # What a CSV reader or `astype(str)` leaves.
_WHOLE = re.compile(r"[-+]?[0-9]+")
_NUMBER = re.compile(
    r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE
)
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ][0-9][-+0-9:.Z]+)?)?")
_CASTS = (
    (_WHOLE, "int64"),
    (_WHOLE, "uint64"),
    (_NUMBER, "float64"),
    (_ISO_TIME, "datetime64[us]"),
)
_LEADING_ZERO = re.compile(r"0[0-9]")
_LETTERED = re.compile(r"[A-Za-z]+-?[0-9]+|[0-9]+-?[A-Za-z]")
_DIGITS = re.compile(r"[0-9 ]+")

_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¥₹₩₽₺€]|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|Rs\.?|kr\.?)"
# With no space before it, a letter is more often a seat's or a flat's than a unit.
_UNIT = (
    r"[kKM]|bn|[kmµ]?g|lbs?|oz|[kcm]?m[2²]?|mi|ft|in|yd|[mc]?[lL]|cc|m?s|sec|min|h|hrs?"
    r"|yrs?|[kKMGT]i?B|[kM]?Wh?|[kMG]?Hz|mph|km/h|hp|px|°[CF]?|[%‰\"']"
)
_DRESSED_NUMBER = re.compile(
    rf"[-+−(<>~≤≥]?\s?(?P<before>{_CURRENCY})?\s?[-−(]?"
    r"(?P<digits>\d{1,3}(,\d\d)*([,.'\u2019\s]\d{3})+([.,]\d+)?|\d+([.,]\d+)?|[.,]\d+)"
    rf"\)?(?P<after>{_CURRENCY}|{_UNIT}|\s\D{{1,12}}[23]?)?\)?"
)
_DAY, _YEAR = r"[0-3]?\d", r"[12]\d{3}"
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_CLOCK = r"\d{1,2}:[0-5]\d(:[0-5]\d([.,]\d+)?)?(\s?[ap]m)?"
_DATE = "|".join(
    [
        rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}[-/]{_DAY}[-/]\d\d",
        r"[0-3]\d\.[01]\d\.\d\d",
        rf"{_YEAR}[-/.][01]?\d[-/.]{_DAY}|{_YEAR}[-/][01]\d|[01]?\d/{_YEAR}",
        rf"{_YEAR}[- ]?(q[1-4]|w[0-5]\d)|{_YEAR}[01]\d[0-3]\dt\d{{4,6}}z?",
        rf"({_DAY}(st|nd|rd|th)?[-/ ]?)?{_MONTH}[-/, ]{{0,2}}({_YEAR}|\d\d)",
        rf"{_MONTH} {{1,2}}{_DAY}(st|nd|rd|th)?,? {_YEAR}",
        rf"{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?",
    ]
)
_DRESSED_TIME = re.compile(
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DATE})([t, ]+{_CLOCK}.{{0,20}})?"
    rf"|{_CLOCK}",
    re.IGNORECASE,
)
_MEASURED_SHARE = 0.8
_MOST_DRESSES = 4  # Amounts come in a few units; addresses in any number of streets.


def bare_text(level: str | bytes) -> str:
    """Give text or bytes as text, without outer spaces."""
    text = level if isinstance(level, str) else level.decode(errors="surrogateescape")
    return text.strip()


def _cast(texts: list[str], dtype: str) -> list[Any]:
    """Give the texts' values, and the text itself where the cast fails."""
    try:
        if not dtype.startswith("datetime"):
            return np.array(texts, dtype=dtype).tolist()  # type: ignore[no-any-return]
        with warnings.catch_warnings():  # NumPy warns that it turns a zone into UTC.
            warnings.filterwarnings("ignore", ".*timezone")
            ticks = np.array(texts, dtype=dtype).astype(np.int64).tolist()
        return [Time(DATETIME, tick * 1000) for tick in ticks]
    except (ValueError, OverflowError):
        half = len(texts) // 2
        return (
            _cast(texts[:half], dtype) + _cast(texts[half:], dtype) if half else texts
        )


def read_text(levels: Sequence[Level | None]) -> list[Level | None]:
    """Replace plain numbers and ISO 8601 times by their values, and blanks by None."""
    values, texts = list(levels), {}
    for index, level in enumerate(levels):
        if isinstance(level, str | bytes):
            if (text := bare_text(level)).lower() in _GAPS:
                values[index] = None
            else:
                texts[index] = text
    for pattern, dtype in _CASTS:
        if found := [index for index, text in texts.items() if pattern.fullmatch(text)]:
            cast = _cast([texts[index] for index in found], dtype)
            for index, value in zip(found, cast, strict=True):
                if not isinstance(value, str):
                    values[index] = value
                    del texts[index]
    return values


def is_plain(level: Level | None) -> bool:
    """Tell whether a level is no text, or has a form that `read_text` reads."""
    if not isinstance(level, str | bytes):
        return True
    text = bare_text(level)
    return bool(
        _NUMBER.fullmatch(text) or _ISO_TIME.fullmatch(text) or text.lower() in _GAPS
    )


def are_codes(levels: Collection[Level | None]) -> bool:
    """Tell whether numbers are text of one width, or have leading zeros."""
    widths, has_others = set(), False
    for level in levels:
        if not isinstance(level, str | bytes):
            has_others |= level is not None
        elif (text := bare_text(level)).lower() not in _GAPS:
            if _LEADING_ZERO.match(text) and _NUMBER.fullmatch(text):
                return True
            widths.add(len(text))
            has_others |= not _DIGITS.fullmatch(text)
    return len(widths) == 1 and not has_others


def _dress(level: Level) -> str | None:
    """Give what is written around a measurement: "" for nothing, None for a label."""
    if not isinstance(level, str | bytes):
        return ""
    text = bare_text(level)
    if len(text) > 64:
        return None
    if _NUMBER.fullmatch(text):
        return ""
    if _DRESSED_TIME.fullmatch(text):
        return "a time"
    if match := _DRESSED_NUMBER.fullmatch(text):
        dress = (match["before"] or "") + (match["after"] or "")
        return None if dress and _LEADING_ZERO.match(match["digits"]) else dress
    return None


def unreadable_measurement(levels: Collection[Level]) -> Level | None:
    """If the levels are mostly amounts or dates, give one that `read_text` leaves."""
    dresses: dict[Level, str] = {}
    spare = (1.0 - _MEASURED_SHARE) * len(levels)
    for seen, level in enumerate(levels, 1):
        if (dress := _dress(level)) is not None:
            dresses[level] = dress
        elif seen - len(dresses) > spare:
            return None
    usual = dict(Counter(dresses.values()).most_common(_MOST_DRESSES))
    if sum(usual.values()) < len(levels) - spare:
        return None
    undressed = [level for level, dress in dresses.items() if not dress]
    if 2 * len(undressed) > len(levels) and are_codes(undressed):
        return None
    texts = [level for level in levels if isinstance(level, str | bytes)]
    left = [value for value in read_text(texts) if isinstance(value, str | bytes)]
    # Whole numbers beside the likes of "136A" and "c118" are identifiers too.
    lettered = [
        text not in dresses and _LETTERED.fullmatch(bare_text(text)) for text in left
    ]
    if left and all(lettered) and all(type(n) is int for n in read_text(undressed)):
        return None
    # With none left, numbers are mixed with times.
    return min(
        left or texts, key=lambda text: (text in dresses, repr(text)), default=None
    )
