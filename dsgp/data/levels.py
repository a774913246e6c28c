"""Which spellings are the same level of a text column, and which numbers a level stands for."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

_BOOLEAN_LEVELS = {"false": 0.0, "true": 1.0}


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


@lru_cache(maxsize=16)  # it is needed for every batch, and there may be a million levels
def _recoding(levels: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    return np.array([*map(LevelIndex(wanted).code, levels), np.nan])


def recode(codes: np.ndarray, levels: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Positions among `levels` as positions among `wanted`, or NaN for what is not there."""
    table = _recoding(tuple(levels), tuple(wanted))
    return table[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def level_codes(levels: Sequence[str]) -> np.ndarray | None:
    """(2, K): the numbers that some levels spell, in rising order, above those levels' codes."""
    codes = {n: code for code, level in enumerate(levels) for n in _stored_forms(level)}
    # A level's own number goes before another's that float32 rounds to it.
    codes |= {n: code for code, level in enumerate(levels) for n in _stored_forms(level)[:1]}
    return np.array(sorted(codes.items()), float).T if codes else None


def missing_numbers(cells: Iterable[str]) -> tuple[float, ...]:
    """The numbers among `na_values`."""
    return tuple(number for cell in cells for number in _stored_forms(cell))


def _stored_forms(text: str) -> list[float]:
    """The number that a text spells, if any. A fraction also comes as float32 would round it."""
    with suppress(ValueError), np.errstate(over="ignore"):
        number = _BOOLEAN_LEVELS[text] if text in _BOOLEAN_LEVELS else float(text)
        if np.isfinite(number):
            whole = number.is_integer() and abs(number) < 2**53
            return [number] if whole else [number, float(np.float32(number))]
    return []
