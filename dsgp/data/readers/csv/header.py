"""Which separator a text file has, and which of its first lines is the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise, takewhile
from typing import NamedTuple

from dsgp import forking
from dsgp.data.readers.csv.stream import SPACES
from dsgp.data.text.cells import LONGEST_VALUE, NO_VALUE
from dsgp.data.text.dates import DATE_LIKE
from dsgp.data.text.durations import CLOCK_LIKE
from dsgp.data.text.numbers import NUMBER_LIKE

MAX_COLUMNS = 100_000
#: The last lines of the head show what a row looks like, since notes above a table can be many.
_SAMPLE_LINES = 50
#: In the vote on the table's width, a line that has a number or a time counts this many times.
_DATA_VOTES = 10

_field_limit_lock = forking.Lock()


class Line(NamedTuple):
    """A record of the file. It spans several lines if a quoted cell does."""

    #: The number of its last line, from 1.
    number: int
    cells: list[str]


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the `csv` module's limit on a cell's length, which is one for the whole process."""
    with _field_limit_lock:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def records(lines: Iterable[str], separator: str) -> Iterator[Line]:
    if separator == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return (Line(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def is_value(cell: str) -> bool:
    """Whether a cell is meant as a number or a time."""
    cell = cell[:LONGEST_VALUE]
    return bool(NUMBER_LIKE.fullmatch(cell) or CLOCK_LIKE.fullmatch(cell) or DATE_LIKE.match(cell))


def is_gap(cell: str, na_values: Collection[str]) -> bool:
    return cell.lower() in NO_VALUE or cell in na_values


def is_comment(cells: list[str], separator: str) -> bool:
    # Between other separators than spaces, `#ff0000` and `#` can be cells.
    alone = separator == SPACES or len(cells) == 1
    return bool(cells) and cells[0].startswith("#" if alone else ("# ", "##"))


def best_split(head: str, whole: bool, na_values: Collection[str]) -> "Split":
    """The start of a file, or the `whole` of it, split by the separator that makes a table."""
    separators = [mark for mark in "\t;|," if mark in head] or [","]
    best = max(
        (Split(head, whole, mark, na_values) for mark in separators),
        key=lambda split: (split.is_table, split.width > 1, bool(split.names), split.votes),
    )
    # Runs of spaces between tabs may line up further columns.
    cells = (cell for line in (best.names or [], *best.rows) for cell in line)
    aligned = best.separator == "\t" and any("  " in cell for cell in cells)
    if best.names and best.start == 1 and best.width > 1 and best.value_columns and not aligned:
        return best
    spaced = Split(head, whole, SPACES, na_values)
    if aligned and spaced.is_table and len(spaced.value_columns) > len(best.value_columns):
        return spaced
    return spaced if _is_spaced(spaced, best) else best


def _is_spaced(spaced: "Split", other: "Split") -> bool:
    """Whether to prefer the split at spaces to `other`, the best split at another separator."""
    if spaced.width > MAX_COLUMNS:
        return other.width == 1
    cells = (spaced.rows[-1][i] for i in spaced.value_columns)
    numbers = sum(bool(NUMBER_LIKE.fullmatch(cell)) and cell[-1] != "," for cell in cells)
    all_numbers = numbers == spaced.width
    if spaced.width < 2 or not numbers:
        return False
    if spaced.start is None:
        # Either a header does not fit, or this is one column such as `31 Jan 2024` or `1 500`.
        one_name = bool(other.names) and " " not in "".join(other.names or ())
        return other.width == 1 and not one_name and (all_numbers or not other.value_columns)
    if other.width == 1 or other.start is None:
        return True
    if not other.names:  # in `1,5 2,5` the commas are decimal marks
        return other.separator == "," and all_numbers
    # A row that has commas in its text can pass for a header.
    return spaced.start < other.start and len(spaced.value_columns) > len(other.value_columns)


class Split:
    """The head of a file as one separator splits it, and the table that is then found in it."""

    def __init__(self, head: str, whole: bool, separator: str, na_values: Collection[str]) -> None:
        self.separator, self.na_values = separator, na_values
        with long_cells():
            found = list(records(io.StringIO(head, newline=""), separator))
        #: The lines that have anything in them.
        self.lines = [line for line in found[: None if whole else -1] if any(line.cells)]
        #: The positions in `lines` of those that are not comments.
        self._body = [
            at for at, line in enumerate(self.lines) if not is_comment(line.cells, separator)
        ]
        sample = [self.lines[at] for at in self._body[-_SAMPLE_LINES:]] or self.lines[-1:]
        valued = [cells for _, cells in sample if any(map(is_value, cells))]
        votes = Counter(len(cells) for _, cells in reversed(sample))
        votes.update([len(cells) for cells in valued] * (_DATA_VOTES - 1))
        self.width, self.votes = (votes.most_common(1) or [(0, 0)])[0]
        #: Some lines that are typical of the table.
        self.rows = [cells for cells in valued if len(cells) == self.width] or [
            cells for _, cells in sample if len(cells) == self.width
        ]
        columns = list(zip(*self.rows, strict=True)) if self.width <= MAX_COLUMNS else []
        self._filled = {i for i, column in enumerate(columns) if any(column)}
        #: The positions of the columns that hold numbers or times.
        self.value_columns = [i for i, column in enumerate(columns) if self._has_values(column)]
        #: The header's names, if any, and the position in `lines` of the first row, if it is found.
        self.names, self.start = self._find_table() if columns else (None, None)

    @property
    def is_table(self) -> bool:
        return self.width > 1 and self.start is not None

    def _has_values(self, column: Iterable[str]) -> bool:
        cells = [cell for cell in column if not is_gap(cell, self.na_values)]
        return 0 < len(cells) <= 2 * sum(map(is_value, cells))

    def _find_table(self) -> tuple[list[str] | None, int | None]:
        top = self._body[0] if self._body else len(self.lines)
        if not (commented := self._commented_names(top)):  # they may be below a title
            rows = (at for at in self._body if self._is_data(self.lines[at].cells))
            first = next((at for at in rows if len(self.lines[at].cells) == self.width), top)
            if commented := self._commented_names(first):
                top = first
        loosely = bool(commented) or self.separator == SPACES
        full = (at for at in self._body if self._fills_columns(self.lines[at].cells))
        headers = list(takewhile(lambda at: not self._is_data(self.lines[at].cells, loosely), full))
        if self.separator == SPACES:
            # A title can have as many words as there are columns, so it must touch the header.
            numbers = [self.lines[at].number for at in headers]
            gaps = (i for i, (a, b) in enumerate(pairwise(numbers), 1) if b != a + 1)
            headers = headers[max(gaps, default=0) :]
        if headers and (self.value_columns or not commented):
            return self.lines[headers[0]].cells, headers[0] + 1
        if commented or (self._body and self._is_first_row(self.lines[top].cells)):
            return commented, top
        return None, None

    def _fills_columns(self, cells: list[str]) -> bool:
        """Whether a line has a cell for every column in use, but for an index at the left."""
        filled = {i for i, cell in enumerate(cells) if cell}
        is_title = len(cells) < self.width and (len(cells) == 1 or cells[0].startswith("#"))
        enough = len(filled) >= len(self._filled) - 1 and self._filled - filled <= {0}
        return enough and max(filled, default=self.width) < self.width and not is_title

    def _is_data(self, cells: list[str], loosely: bool = False) -> bool:
        """Whether a line is a row: it has numbers or times, and no word, in the `value_columns`.

        `loosely` allows as many words as values, for a mark such as `MM` that `na_values` lacks.
        """
        if self.separator != SPACES and _counts_from_zero(cells):
            # These are pandas' names for columns that have none, unless they could be a row.
            return len(cells) < 3 and bool(cells[0]) and all(map(str.isdecimal, self.rows[-1]))
        found = [cells[i] for i in self.value_columns if i < len(cells)]
        others = [cell for cell in found if not is_value(cell)]
        words = sum(any(map(str.isalpha, c)) and not is_gap(c, self.na_values) for c in others)
        values = len(found) - len(others)
        return values > 0 and words <= (values if loosely else 0)

    def _commented_names(self, top: int) -> list[str] | None:
        """The names in the comments that end at `top`, as NumPy writes them. Units may follow."""
        upwards = (cells for _, cells in self.lines[:top][::-1])
        above = takewhile(lambda cells: is_comment(cells, self.separator), upwards)
        comments = ([cells[0].lstrip("# "), *cells[1:]] for cells in above)
        if self.separator == SPACES:
            comments = ([cell.rstrip(",") for cell in cells if cell] for cells in comments)
        # Rules such as `# ----` and details such as `# Source: NOAA` are passed over.
        worded = (c for c in comments if re.search(r"\w", "".join(c)) and not c[0].endswith(":"))
        run = takewhile(lambda c: len(c) == self.width and self._fills_columns(c), worded)
        names = [cells for cells in run if not self._is_data(cells)]
        return names[-1] if names else None

    def _is_first_row(self, cells: list[str]) -> bool:
        """Whether a file's first line is surely data, as `site,2023,2024` is not."""
        spaced = self.separator == SPACES
        if len(cells) != self.width or not self._is_data(cells, loosely=spaced):
            return False
        below = [line.cells for line in self.lines[1:] if len(line.cells) == self.width]
        words = {i for i, cell in enumerate(cells) if cell} - set(self.value_columns)
        new_word = any(all(row[i] != cells[i] for row in below) for i in words)
        # Rising whole numbers may be years or wavelengths.
        values = [cells[i] for i in self.value_columns]
        whole = all(value.isdecimal() and len(value) > 2 for value in values)
        steps = [float(b) - float(a) for a, b in pairwise(values)] if whole else []
        if steps and min(steps) > 0:
            even = 2 * len(set(steps)) <= len(steps)  # mostly, as a year may be absent
            whole_below = any(self.rows[-1][i].isdecimal() for i in self.value_columns)
            return whole_below and not (new_word or even)
        return spaced or not (new_word or _counts_from_zero(cells))

    def fault(self, label: str) -> ValueError:
        """The error that says why no table was found."""
        if self.width > MAX_COLUMNS:
            return ValueError(
                f"{label} has {self.width:,} columns, but the limit is {MAX_COLUMNS:,}"
            )
        body = [self.lines[at] for at in self._body]
        data = (i for i, (_, c) in enumerate(body) if len(c) == self.width and self._is_data(c))
        if not (first := next(data, min(len(body), 1))):
            return ValueError(
                f"the first line of {label} could be names or data: give the file a header in "
                "which every name has a letter"
            )
        number, cells = body[first - 1]
        return ValueError(
            f"the header of {label} (line {number}) has {sum(map(bool, cells))} names, but the "
            f"rows below it have {self.width} columns. Give each column a name, so that none is "
            "shifted, or start the line with # if it is a note"
        )


def _counts_from_zero(cells: list[str]) -> bool:
    return all(cell == str(i) for i, cell in enumerate(filter(None, cells)))
