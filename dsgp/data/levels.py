"""Which spellings are the same level of a text column."""

import re
from collections.abc import Sequence
from functools import cached_property


def level_key(level: str) -> str:
    """What the spellings of one level share: `North`, `NORTH` and `north.`, or `2` and `2.0`."""
    key = level.removesuffix(".") or level
    if key.endswith("0") and "." in key:
        key = re.sub(r"^(-?\d+)\.0+$", r"\1", key)
    # Letter case is part of the meaning in `Co` and `CO`, and in `AaBb`.
    if len(key) > 2 and (key.isupper() or not re.search("[a-z][A-Z]", key)):
        key = key.casefold()
    return level if key == level else key  # one string in memory, not two


class LevelIndex:
    """Finds text among some levels: by its own spelling, or else by another of the same level."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels = levels
        self._by_spelling = {level: code for code, level in enumerate(levels)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {level_key(level): code for code, level in enumerate(self._levels)}

    def code(self, text: str) -> float:
        """Its position among the levels, or NaN."""
        code = self._by_spelling.get(text)
        return self._by_key.get(level_key(text), float("nan")) if code is None else code
