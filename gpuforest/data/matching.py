"""Which known level a value means, when it is written another way."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.data.levels import Level, family_of
from gpuforest.data.text import bare_text, read_text

_AMBIGUOUS = -1


def _unique(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """Give each key's code, or _AMBIGUOUS if it has several."""
    codes: dict[Any, int] = {}
    for key, code in pairs:
        codes[key] = _AMBIGUOUS if key in codes else code
    return codes


class LevelIndex:
    """Finds a level's code: by itself if it is known, else by the one level it spells.

    Two texts never match by their value, so "1.1" is not "1.10".
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self.exact = {level: code for code, level in enumerate(levels)}

    @cached_property
    def _texts(self) -> dict[str | bytes, int]:
        pairs = self.exact.items()
        return {level: code for level, code in pairs if isinstance(level, str | bytes)}

    @cached_property
    def _bare(self) -> dict[str, int]:
        return _unique((bare_text(text), code) for text, code in self._texts.items())

    @cached_property
    def _caseless(self) -> dict[str, int]:
        pairs = self._texts.items()
        return _unique((bare_text(text).casefold(), code) for text, code in pairs)

    @cached_property
    def by_value(self) -> dict[Any, int]:
        """Give the code of each number or time. A fraction has both precisions."""
        spelt = zip(read_text(list(self._texts)), self._texts.values(), strict=True)
        codes = {
            value: code
            for value, code in [*_unique(spelt).items(), *self.exact.items()]
            if not isinstance(value, str | bytes | None) and code != _AMBIGUOUS
        }
        for value, code in list(codes.items()):
            if isinstance(value, float) and abs(value) < 2**24 and value % 1:
                single = np.float32(value)
                twin = float(str(single)) if float(single) == value else float(single)
                if twin % 1:
                    codes.setdefault(twin, code)
        return codes

    @cached_property
    def families(self) -> set[str]:
        return set(map(family_of, self._levels))

    @cached_property
    def _spelt_families(self) -> set[str]:
        return set(map(family_of, self.by_value))

    def can_match(self, family: str) -> bool:
        """Tell whether any level is, or spells, a value of this sort."""
        return family in self.families or family in self._spelt_families

    def find(self, level: Level) -> int | None:
        """Give the code, or None if no level matches or several do."""
        if level in self.exact:
            return self.exact[level]
        if not isinstance(level, str | bytes):
            return self.by_value.get(level)
        text = bare_text(level)
        code = self._bare.get(text, self._caseless.get(text.casefold()))
        if code is None and len(self._texts) < len(self._levels):
            code = self.by_value.get(read_text([text])[0])
            if code is not None and self._levels[code] in self._texts:
                return None
        return None if code == _AMBIGUOUS else code
