"""CSV files, parsed once by Arrow into a scratch file of numbers."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dsgp.data.readers.csv.layout import Layout, find_layout, open_bytes
from dsgp.data.readers.fields import Options, Ref, Table, overlaps
from dsgp.data.readers.raw import RawField, Scratch
from dsgp.data.readers.table import finish, parse
from dsgp.data.schema import Column
from dsgp.data.storage.location import Location
from dsgp.data.text.parser import BLANKS, Parser
from dsgp.data.text.spellings import matches

_TOTAL = r"(?i)^\s*(grand |sub)?(totals?|sum):?\s*$"


class CsvFile:
    """Some columns of one file, as Arrow's bytes."""

    def __init__(self, layout: Layout, names: Mapping[str, str], options: Options) -> None:
        self.layout, self.options = layout, options
        for name in names.values():
            if layout.names.count(name) != 1:
                fault = "twice" if name in layout.names else "missing"
                raise ValueError(f"column {name!r} is {fault} in the header of {layout.location}")
        self.positions = {name: layout.names.index(own) for name, own in names.items()}

    def where(self, row: int) -> str:
        try:
            line = self.layout.location.attempt(
                lambda: self.layout.line(row, self.options.row_for_row)
            )
        except OSError:  # the file need not be there once it has been parsed
            line = None
        return f"{self.layout.location}, row {row}" + (f" (line {line})" if line else "")

    def column(self, name: str) -> Iterator[Any]:
        return (batch.column(self.positions[name]) for batch in self.batches())

    def batches(self) -> Iterator[Any]:
        """The rows of data: not the empty rows below them, and never a row of totals."""
        waiting, last = [], None
        for batch, filled in self._marked():
            if filled is not None:
                if not self.options.row_for_row:
                    batch = batch.take(pc.indices_nonzero(filled))
                elif not (ends := pc.indices_nonzero(filled)):
                    waiting.append(batch)
                    continue
                else:
                    end = ends[-1].as_py() + 1
                    yield from (*waiting, last := batch.slice(0, end))
                    waiting = [batch.slice(end)]
                    continue
            if len(batch):
                yield from (*waiting, last := batch)
                waiting = []
        if last is not None:
            self._check_end(last)

    def _marked(self) -> Iterator[tuple[Any, Any]]:
        """Each batch, and which of its rows have anything written in them, or None if all have.

        A row of `NA` is a row. Only a second reading, started if need be, tells it from none.
        """
        with closing(self._blocks(as_written=True)) as again:
            numbered = enumerate(again)
            for i, batch in enumerate(self._blocks()):
                filled = _filled(batch)
                if filled is not None:
                    filled = _filled(next(written for k, written in numbered if k == i))
                yield batch, filled

    def _check_end(self, batch: Any) -> None:
        location, separator = self.layout.location, self.layout.separator.encode()
        for cells in batch.columns:
            if (found := matches(cells, _TOTAL))[-1] and found.sum() == 1:
                raise ValueError(f"the last row of {location} holds totals: remove it")
        first, *more = (batch.columns[-1][-1].as_py() or b" ").splitlines()
        if more and more[-1].count(separator) == batch.num_columns - 1:
            raise ValueError(
                f"{location} has a quote before {first.decode(errors='replace')!r} that is never "
                "closed, which hides the rows below it"
            )

    def _blocks(self, as_written: bool = False) -> Generator[Any, None, None]:
        layout, faults = self.layout, []
        width = len(layout.names)

        def misfit(row: Any) -> str:
            if not row.text.replace(layout.separator, "").strip():
                return "skip"
            faults.append(
                f"line {row.number} of {layout.location} has {row.actual_columns} cells, but the "
                f"header has {width}: {row.text[:80]!r}"
            )
            return "error"

        keys = [str(i) for i in range(width)]
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=max(2**21, 64 * layout.row_bytes),
            skip_rows=layout.skip,
            column_names=keys,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
            invalid_row_handler=misfit,
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.binary()),
            null_values=[""] if as_written else BLANKS,
            strings_can_be_null=True,
            quoted_strings_can_be_null=not as_written,
        )
        try:
            with open_bytes(layout.location) as file:
                yield from _ahead(pa.csv.open_csv(file, reading, parsing, converting))
        except pa.ArrowInvalid as error:
            if faults or not re.search("Empty CSV|Could not skip", str(error)):
                raise ValueError(
                    faults[0] if faults else f"cannot read {layout.location}: {error}"
                ) from None


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """The same batches, each split into cells while the one before is turned into numbers."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _filled(batch: Any) -> Any:
    """Which rows have any value, or None if all have."""
    if any(not cells.null_count for cells in batch.columns):
        return None
    filled = reduce(pc.or_, (cells.is_valid() for cells in batch.columns))
    return filled if filled.false_count else None


def _numbers(
    files: Sequence[CsvFile], parsers: Sequence[Parser], edges: list[int]
) -> Iterator[np.ndarray]:
    """Every file's rows as numbers. The row at which each file ends is added to `edges`."""
    for file in files:
        first = 0
        for parser in parsers:
            _adapt(parser, file)
        for batch in file.batches():
            arrays = [batch.column(i) for i in file.positions.values()]
            yield parse(parsers, arrays, lambda row: file.where(first + row), file.column)  # noqa: B023
            first += len(batch)
        edges.append(edges[-1] + first)


def _adapt(parser: Parser, file: CsvFile) -> None:
    """Each file has its own decimal mark and order of day and month."""
    marks, decimal = file.layout.marks, file.options.decimal
    decimal = decimal or (next(iter(marks)) if len(marks) == 1 else None)
    parser.options, parser.day_first = replace(file.options, decimal=decimal), None
    parser.points = decimal == "." or (not decimal and not marks and file.layout.separator != ";")


class CsvField(RawField):
    def __init__(self, files: Sequence[CsvFile], label: str, parsers: Sequence[Parser]) -> None:
        self.files, self.edges = files, [0]
        scratch = Scratch(
            _numbers(files, parsers, self.edges), partial(_numbers, files, parsers, [0])
        )
        shape = (self.edges[-1], len(parsers))
        super().__init__(scratch, label, "", (shape, False, np.dtype(np.float64)))
        (self.columns, self.problems), self.named = finish(parsers), True
        self.layout = f"text separated by {files[0].layout.separator!r}"

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.files[0].layout.location.attempt(partial(super().read, start, stop))

    def where(self, row: int, column: int) -> str:
        i, first, _ = overlaps(self.edges, row, row + 1)[0]
        return f"{self.files[i].where(first)}, column {self.columns[column].name!r}"


class CsvTable(Table):
    def __init__(self, locations: Sequence[Location], label: str, options: Options) -> None:
        self.layouts = [place.attempt(partial(find_layout, place)) for place in locations]
        self.label, self.options = label, options
        self.names = list(self.layouts[0].names)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        own = {name: self.layouts[0].names[self.names.index(name)] for name in names}
        files = [CsvFile(layout, own, self.options) for layout in self.layouts]

        def field() -> CsvField:
            return CsvField(
                files, self.label, [Parser(n, self.options, known.get(n)) for n in names]
            )

        return [[ref] for ref in self.layouts[0].location.attempt(field).refs]
