"""Where the table is in a text file: its separator, its header, its decimal mark and its end."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from dsgp.data.readers.csv.header import (
    best_split,
    is_comment,
    is_gap,
    is_value,
    long_cells,
    records,
)
from dsgp.data.readers.csv.stream import MAX_ROW_BYTES, SPACES, open_bytes, row_too_long
from dsgp.data.storage.location import Location
from dsgp.data.text.cells import LONGEST_VALUE
from dsgp.data.text.numbers import decimal_marks

#: The layout is told from the file's head: this many characters, or more to hold `_HEAD_LINES`.
_HEAD_CHARACTERS = 2**18
_HEAD_LINES = 20
#: The decimal mark is told from this many rows.
_DECIMAL_ROWS = 500
#: A message does not give the line of a later row than this, as finding it would be slow.
_LAST_NUMBERED_ROW = 2_000_000


@dataclass(frozen=True)
class Layout:
    location: Location
    separator: str
    #: How many lines come before the data.
    skip: int
    #: The header's names, or "0", "1", ... if it has none.
    names: list[str]
    has_header: bool
    #: The positions of the columns that hold numbers or times.
    value_columns: list[int]
    #: The decimal marks that the first rows prove.
    marks: set[str]
    #: About how many bytes a row takes.
    row_bytes: int

    def line(self, row: int, with_empty: bool) -> int | None:
        """The line on which a row ends. It reads the file, so it is only for an error message."""
        if row > _LAST_NUMBERED_ROW:
            return None
        width = len(self.names)
        with open_bytes(self.location) as file, long_cells():
            text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
            numbers = (
                number
                for number, cells in records(text, self.separator)
                if number > self.skip
                and max(len(cells), 1) == width
                and (with_empty or any(cells))
                and not (self.separator == SPACES and is_comment(cells, SPACES))
            )
            return next(islice(numbers, row, None), None)

    def without_notes(self, tail: bytes, na_values: Collection[str]) -> bytes:
        """The last lines of the file, less any legend or notes below the table."""
        lines = tail.splitlines(keepends=True)
        below: list[tuple[str, list[str]]] = []  # the lines after the last row, from the end up
        with long_cells():
            for line in (line.decode(errors="replace") for line in reversed(lines)):
                cells = next(records([line], self.separator)).cells
                # An odd quote closes a cell that began on a line above.
                if self._is_row(cells, na_values) or line.count('"') % 2:
                    break
                below.append((line, cells))
        after_gap = False
        for count, (line, cells) in reversed(list(enumerate(below, 1))):
            if not any(cells):
                after_gap = True
            elif self._starts_notes(cells, after_gap):
                notes = "".join(line for line, _ in below[:count])
                if re.search(r"\S\s+\S|[:=`#]", notes):  # a lone word may be a row cut short
                    return b"".join(lines[:-count])
        return tail

    def _is_row(self, cells: list[str], na_values: Collection[str]) -> bool:
        """Whether a line is a row, even a broken one: it mostly has values where rows have."""
        if not self.value_columns:
            return len(cells) == len(self.names) and any(cells) and not cells[0].startswith("`")
        filled = [cells[i] for i in self.value_columns if i < len(cells) and cells[i]]
        values = sum(is_value(cell) or is_gap(cell, na_values) for cell in filled)
        return 0 < len(filled) <= 2 * values and not is_comment(cells, self.separator)

    def _starts_notes(self, cells: list[str], after_gap: bool) -> bool:
        """Whether a line with no values is a note, and not a row with blanks or one cut short."""
        fits = len(cells) == len(self.names)
        numbered = 0 in self.value_columns  # so a word in the first cell is out of place
        marked = bool(re.search(r"^(#|```|\*+ ?\w)|: |:$| = ", " ".join(cells[:2]).strip()))
        if self.separator == SPACES or len(self.names) == 1:
            return after_gap or marked or (not fits and numbered)
        if fits and any(cells[1:]):
            return numbered and (after_gap or marked)
        is_prose = not fits and len(" ".join(cells).split()) > len(cells) + 1
        return after_gap or marked or numbered or is_prose


def find_layout(location: Location, na_values: Collection[str]) -> Layout:
    head, whole = _head(location)
    split = best_split(head, whole, na_values)
    if not split.lines:
        raise ValueError(f"{location} is empty") if whole else row_too_long(location)
    if split.start is None:
        raise split.fault(str(location))
    width, rows = split.width, split.lines[split.start :]
    names = [*split.names, *[""] * width][:width] if split.names else list(map(str, range(width)))
    return Layout(
        location,
        split.separator,
        split.lines[split.start - 1].number if split.start else split.lines[0].number - 1,
        names,
        has_header=bool(split.names),
        value_columns=split.value_columns,
        marks=decimal_marks(
            cell[:LONGEST_VALUE] for _, cells in rows[:_DECIMAL_ROWS] for cell in cells
        ),
        row_bytes=len(head) // len(split.lines),
    )


def _head(location: Location) -> tuple[str, bool]:
    """The start of a file, long enough for some rows, and whether that is all of it."""
    try:
        with open_bytes(location) as file:
            text = io.TextIOWrapper(file, "utf-8-sig", newline="")
            head = more = text.read(_HEAD_CHARACTERS)
            while more and max(map(head.count, "\n\r")) < _HEAD_LINES and len(head) < MAX_ROW_BYTES:
                head += (more := text.read(len(head)))
            return head, not text.read(1)
    except UnicodeDecodeError:
        raise ValueError(
            f"{location} is not UTF-8 text: save it as CSV with the UTF-8 encoding"
        ) from None
