"""The levels of a text column, each numbered when it first turns up."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.levels import LevelIndex, level_key
from dsgp.data.schema import MAX_LEVELS
from dsgp.data.text.cells import matches, quoted, to_numpy

#: Among more levels than this, short codes that differ only in letter case are taken as meant.
_FEW_LEVELS = 50


class Levels:
    """Spellings that differ only in spacing, a final stop or letter case are one level.

    With `exact`, as for categories, letter case and stops count. `fixed` levels are all there
    are: any other text is missing.
    """

    def __init__(self, name: str, fixed: Sequence[str] | None = None) -> None:
        self.name, self.fixed, self.exact = name, fixed is not None, False
        #: By code: the first spelling, and the number of rows that have it.
        self.spellings: Sequence[str] = [] if fixed is None else fixed
        self._counts: list[int] = []
        #: The number of rows that have each later spelling of a level.
        self._variants: Counter[str] = Counter()

    @cached_property
    def _codes(self) -> dict[str, int]:
        """The code of each level, by its key."""
        return {self._key(level): code for code, level in enumerate(self.spellings)}

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.spellings)

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_codes", "_index")
        }

    def encode(self, text: pa.Array) -> np.ndarray:
        """The code of each cell, or NaN."""
        encoded = text.dictionary_encode()
        distinct = len(encoded.dictionary)
        index = to_numpy(encoded.indices.fill_null(distinct))
        counts = np.bincount(index, minlength=distinct).tolist()
        cells = _normalised(encoded.dictionary)
        codes = map(self._index.code, cells) if self.fixed else map(self.add, cells, counts)
        return np.append(np.fromiter(codes, float, distinct), np.nan)[index]

    def add(self, level: str, count: int) -> float:
        """Count rows that have this spelling, and give its code."""
        if not level:
            return np.nan
        assert isinstance(self.spellings, list)
        code = self._codes.setdefault(self._key(level), len(self.spellings))
        if code == len(self.spellings):
            if code == MAX_LEVELS:
                raise ValueError(
                    f"column {self.name!r} is text with more than {MAX_LEVELS:,} different "
                    f"values ({', '.join(map(quoted, self.spellings[:3]))}, ...). Leave it out "
                    "with open_data(..., exclude=) or --exclude, or group its values"
                )
            self.spellings.append(level)
            self._counts.append(count)
        elif level == self.spellings[code]:
            self._counts[code] += count
        else:
            self._variants[level] += count
        return code

    def counts(self) -> Iterator[tuple[str, int]]:
        """Every spelling, with its number of rows."""
        yield from zip(self.spellings, self._counts, strict=True)
        yield from self._variants.items()

    def finish(self) -> tuple[str, ...]:
        """The levels by code, each in its commonest spelling."""
        levels, counts = list(self.spellings), list(self._counts)
        for level, count in self._variants.items():
            code = self._codes[self._key(level)]
            if (count, level) > (counts[code], levels[code]):
                levels[code], counts[code] = level, count
        if not self.exact and len(levels) <= _FEW_LEVELS:
            self._refuse_case_pairs(levels)
        return tuple(levels)

    def _refuse_case_pairs(self, levels: list[str]) -> None:
        first: dict[str, str] = {}
        for level in levels:
            if (twin := first.setdefault(level.casefold(), level)) != level:
                raise ValueError(
                    f"column {self.name!r} has both {quoted(twin)} and {quoted(level)}. Spell them "
                    "alike or, if they differ, name the column in open_data(..., categorical=) "
                    "or --categorical"
                )

    def _key(self, level: str) -> str:
        return level if self.exact else level_key(level)


def as_categories(text: pa.Array) -> pa.Array:
    """`2.0` and `True`, as a file has them, spelt as the levels that such categories get."""
    text = pc.if_else(matches(text, "(?i)^(true|false)$"), pc.utf8_lower(text), text)
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def _normalised(cells: pa.Array) -> Iterator[str]:
    """The cells with single spaces, in one Unicode form, and with no NUL as padding."""
    step = 2**16  # bounds the Python strings that are alive at once
    for start in range(0, len(cells), step):
        for cell in cells.slice(start, step).to_pylist():
            yield " ".join(unicodedata.normalize("NFKC", cell).strip("\0").split())
