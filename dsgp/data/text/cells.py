"""What the readers of numbers, times and levels share. They take cells as Arrow strings."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: What programs write in a text file for a missing value.
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null")
#: Where only a number or a time can be meant, these are missing in any letter case.
NO_VALUE = frozenset({"", "-nan", "none", *map(str.lower, MISSING_WORDS)})
#: No number or time is longer than this, and patterns are slow on a very long cell.
LONGEST_VALUE = 100
#: A message quotes at most this many characters of a cell.
QUOTED_CHARACTERS = 80

#: Gives all the batches of a column, for what one batch cannot tell.
Batches = Callable[[], Iterable[pa.Array]]


class CellError(ValueError):
    """The cell at `row` of a batch cannot be read. `reason` continues a sentence about it."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= QUOTED_CHARACTERS else cell[:QUOTED_CHARACTERS] + "...")


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells hold a match of the regular expression. A null holds none."""
    return to_numpy(pc.match_substring_regex(text, pattern).fill_null(False))


def without(text: pa.Array, words: Sequence[str]) -> pa.Array:
    """The cells, with null in place of those that are one of the words."""
    return pc.if_else(pc.is_in(text, pa.array(words, text.type)), None, text) if words else text


def groups(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group of a pattern in each cell: null where the cell or the group has no match."""
    found = pc.extract_regex(text, pattern)
    parts = zip(found.type, found.flatten(), strict=True)
    return {group.name: without(cells, [""]) for group, cells in parts}
