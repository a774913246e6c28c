"""Where the table is in a text file: its separator, its line of names and its decimal mark."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from dsgp.data.storage.location import Location, zip_members
from dsgp.data.text.parser import BLANKS
from dsgp.data.text.spellings import decimal_marks

HEAD_BYTES = 2**18
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_VALUE = re.compile(r"(?i)[-+\u2212]?[.,]?\d[\d.,:/ etz+-]*")

Line = tuple[int, list[str]]  # the number of a record's last line, and its cells


@contextmanager
def open_bytes(location: Location) -> Iterator[Any]:
    """A file's bytes, decompressed."""
    ending = location.name.lower().rpartition(".")[2]
    try:
        with location.reopen() as file:
            if ending == "zip":
                archive = zipfile.ZipFile(file)
                yield archive.open(zip_members(archive)[0])
            elif ending == "xz":
                with lzma.LZMAFile(file) as stream:
                    yield stream
            else:
                yield pa.input_stream(file, _CODECS[ending]) if ending in _CODECS else file
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, lzma.LZMAError) as error:
        # Arrow reports a damaged stream as a bare OSError.
        if isinstance(error, OSError) and not re.search("(?i)compress|inflate", str(error)):
            raise
        raise ValueError(f"{location} is damaged or cut short: {error}") from None


@dataclass(frozen=True)
class Layout:
    location: Location
    separator: str
    #: How many lines come before the data.
    skip: int
    names: list[str]
    #: The decimal marks that the first rows prove.
    marks: set[str]
    #: About how many bytes a row takes.
    row_bytes: int

    def line(self, row: int, with_empty: bool) -> int | None:
        """The line on which a row ends. It reads the file, so it is only for an error message."""
        if row > 2_000_000:
            return None
        with open_bytes(self.location) as file:
            text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
            lines = (
                number
                for number, cells in _records(text, self.separator)
                if number > self.skip
                and (
                    any(map(str.strip, cells))
                    or (with_empty and max(len(cells), 1) == len(self.names))
                )
            )
            return next(islice(lines, row, None), None)


def _records(text: Any, separator: str) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error:  # an unclosed quote: the reader of the whole file says where
        return


def find_layout(location: Location) -> Layout:
    text, whole = _head(location)
    found = {}
    for separator in "\t;|,":
        lines = list(_records(io.StringIO(text, newline=""), separator))[: None if whole else -1]
        lines = [
            (n, [c.strip() for c in cells]) for n, cells in lines if any(map(str.strip, cells))
        ]
        if not lines:
            raise ValueError(f"{location} is empty")
        # Notes above the table can be many, so the last lines tell its width.
        width, count = Counter(len(cells) for _, cells in lines[:-51:-1]).most_common(1)[0]
        header = _header(lines, width)
        found[separator] = (
            (width > 1 and header is not None, width > 1, count),
            lines,
            width,
            header,
        )
    separator = max(found, key=lambda s: found[s][0])
    _, lines, width, header = found[separator]
    if header is None:
        raise _no_header(location, lines, width)
    skip, names = lines[header]
    marks = decimal_marks(cell for _, cells in lines[header + 1 :][:500] for cell in cells)
    names = [names[0].removeprefix("# "), *names[1:], *[""] * width][:width]  # as NumPy writes it
    return Layout(location, separator, skip, names, marks, len(text) // len(lines))


def _head(location: Location) -> tuple[str, bool]:
    """The start of a file, long enough for some rows, and whether that is all of it."""
    try:
        with open_bytes(location) as file:
            text = io.TextIOWrapper(file, "utf-8-sig", newline="")
            head = more = text.read(HEAD_BYTES)
            while more and max(head.count("\n"), head.count("\r")) < 20 and len(head) < 2**26:
                head += (more := text.read(len(head)))
            return head, not text.read(1)
    except UnicodeDecodeError:
        raise ValueError(
            f"{location} is not UTF-8 text: save it as CSV with the UTF-8 encoding"
        ) from None


def _header(lines: list[Line], width: int) -> int | None:
    """The first line that names every column that has values, but for an index at the left."""
    rows = [cells for _, cells in lines[-50:] if len(cells) == width]
    filled = [i for i in range(width) if any(cells[i] for cells in rows)]
    for at, (_, cells) in enumerate(lines):
        named = {i for i, cell in enumerate(cells) if cell}
        if named >= set(filled) - {0} and max(named) < width and not _is_note(cells, width):
            return None if _is_data(cells, rows[-1]) else at
    return None


def _is_note(cells: list[str], width: int) -> bool:
    return len(cells) < width and (len(cells) == 1 or cells[0].startswith("#"))


def _is_data(cells: list[str], row: list[str]) -> bool:
    """Whether a line has values wherever a row of data has. pandas names columns 0, 1, 2, ..."""
    names = [cell for cell in cells if cell]
    if names == [str(i) for i in range(len(names))]:
        return False
    values = [c for c, below in zip(cells, row, strict=False) if _VALUE.fullmatch(below)]
    return any(map(_VALUE.fullmatch, values)) and all(
        _VALUE.fullmatch(c) or c in BLANKS for c in values
    )


def _no_header(location: Location, lines: list[Line], width: int) -> ValueError:
    last = next(cells for _, cells in reversed(lines) if len(cells) == width)
    first = next((i for i, (_, c) in enumerate(lines) if len(c) == width and _is_data(c, last)), 1)
    if not first:
        return ValueError(f"{location} has no header: add a first line that names the columns")
    number, cells = lines[first - 1]
    return ValueError(
        f"the header of {location} (line {number}) has {sum(map(bool, cells))} names, but the rows "
        f"below it have {width} columns. Give each column a name, so that none is shifted"
    )
