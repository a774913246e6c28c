"""CSV files, parsed once by Arrow into a scratch file of numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dsgp.data.boxes import overlaps
from dsgp.data.options import Options
from dsgp.data.readers.csv.layout import Layout, find_layout
from dsgp.data.readers.csv.stream import MAX_ROW_BYTES, open_table, row_too_long
from dsgp.data.readers.dataset import Table
from dsgp.data.readers.fields import Field, Ref
from dsgp.data.readers.table import Parsers
from dsgp.data.schema import Column
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location
from dsgp.data.text.cells import matches, quoted

#: A batch is this many bytes of text or, if that is more, about this many rows.
_BATCH_BYTES = 2**21
_BATCH_ROWS = 64
_TOTAL = r"(?i)^\s*(grand |sub)?(totals?|sum):?\s*$"


class CsvFile:
    """Some columns of one file, as Arrow's bytes. `names` gives each one's name in the header."""

    def __init__(self, layout: Layout, names: Mapping[str, str], options: Options) -> None:
        self.layout, self.options = layout, options
        counts, positions = Counter(layout.names), {n: i for i, n in enumerate(layout.names)}
        for name in names.values():
            if counts[name] != 1:
                fault = "twice" if counts[name] else "missing"
                raise ValueError(f"column {name!r} is {fault} in the header of {layout.location}")
        self.positions = {name: positions[own] for name, own in names.items()}

    def where(self, row: int) -> str:
        try:
            line = self.layout.location.attempt(
                lambda: self.layout.line(row, self.options.row_for_row)
            )
        except OSError:  # the file need not be there once it has been parsed
            line = None
        return f"{self.layout.location}, row {row}" + (f" (line {line})" if line else "")

    def column(self, name: str) -> Iterator[pa.Array]:
        return (batch.column(self.positions[name]) for batch in self.batches())

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows. A row of empty cells is kept only under `row_for_row`, and not at the end."""
        empty: list[pa.RecordBatch] = []  # such rows wait here until a row of data follows them
        last = None
        for batch in self._all_rows():
            end, filled = len(batch), _filled(batch)
            if filled is not None and not self.options.row_for_row:
                batch = batch.filter(filled)
                end = len(batch)
            elif filled is not None:
                end = pc.indices_nonzero(filled)[-1].as_py() + 1 if filled.true_count else 0
            if end:
                yield from (*empty, last := batch.slice(0, end))
                empty = []
            if end < len(batch):
                empty.append(batch.slice(end))
        if last is not None:
            self._check_end(last)

    def _check_end(self, batch: pa.RecordBatch) -> None:
        """Refuse a last batch that ends in a row of totals, or in a quote that is never closed."""
        location, separator = self.layout.location, self.layout.separator.encode()
        for cells in batch.columns:
            ending = (cells[-1].as_py() or b"").decode(errors="replace")
            if re.match(_TOTAL, ending) and matches(cells, _TOTAL).sum() == 1:
                raise ValueError(f"the last row of {location} holds totals: remove it")
        first, *more = (batch.columns[-1][-1].as_py() or b" ").splitlines()
        if more and more[-1].count(separator) == batch.num_columns - 1:
            raise ValueError(
                f"{location} has a quote before {quoted(first.decode(errors='replace'))} that is "
                "never closed, which hides the rows below it"
            )

    def _all_rows(self) -> Iterator[pa.RecordBatch]:
        """Arrow needs each row to fit in a batch. If one does not, start again with larger ones."""
        location, given = self.layout.location, 0
        size = min(max(_BATCH_BYTES, _BATCH_ROWS * self.layout.row_bytes), MAX_ROW_BYTES)
        while True:
            seen = 0
            try:
                for batch in self._split(size):
                    seen += len(batch)
                    if seen > given:
                        yield batch.slice(len(batch) - (seen - given))
                        given = seen
                return
            except pa.ArrowInvalid as error:
                if re.search("Empty CSV|Could not skip", str(error)):
                    return
                if "straddl" not in str(error):
                    raise ValueError(f"cannot read {location}: {error}") from None
            if size == MAX_ROW_BYTES:
                raise row_too_long(location)
            size = min(4 * size, MAX_ROW_BYTES)

    def _split(self, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        layout, faults = self.layout, []
        width = len(layout.names)

        def on_invalid_row(row: pa.csv.InvalidRow) -> str:
            if not row.text.replace(layout.separator, "").strip() or row.text.startswith("# "):
                return "skip"
            faults.append(
                f"line {row.number} of {layout.location} has {row.actual_columns} cells, but the "
                f"{'header' if layout.has_header else 'first row'} has {width}: {quoted(row.text)}"
            )
            return "error"

        keys = [str(i) for i in range(width)]
        reading = pa.csv.ReadOptions(
            use_threads=False, block_size=batch_bytes, skip_rows=layout.skip, column_names=keys
        )
        parsing = pa.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
            invalid_row_handler=on_invalid_row,
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        without_notes = partial(layout.without_notes, na_values=_na_values(self.options))
        try:
            with open_table(layout.location, layout.separator, without_notes) as file:
                yield from _prefetched(pa.csv.open_csv(file, reading, parsing, converting))
        except pa.ArrowInvalid:
            if faults:
                raise ValueError(faults[0]) from None
            raise


def _na_values(options: Options) -> set[str]:
    """The cells that the user has declared missing, in any column."""
    return set(options.na_values).union(*options.column_na_values.values())


def _prefetched(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same batches, each split into cells while the one before is turned into numbers."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _filled(batch: pa.RecordBatch) -> pa.BooleanArray | None:
    """Which rows have anything written in them, or None if all have."""
    if any(not cells.null_count for cells in batch.columns):
        return None
    filled = reduce(pc.or_, (cells.is_valid() for cells in batch.columns))
    return filled if filled.false_count else None


def _numbers(files: Sequence[CsvFile], parsers: Parsers, edges: list[int]) -> Iterator[np.ndarray]:
    """Every file's rows as numbers. The row at which each file ends is added to `edges`."""
    for file in files:
        first = 0
        for parser in parsers:
            parser.start_file(file.layout.marks, file.layout.separator)
        for batch in file.batches():
            arrays = [batch.column(i) for i in file.positions.values()]
            yield parsers.parse(arrays, lambda row: file.where(first + row), file.column)  # noqa: B023
            first += len(batch)
        edges.append(edges[-1] + first)


class CsvField(Field):
    def __init__(self, files: Sequence[CsvFile], label: str, parsers: Parsers) -> None:
        self.files, self.edges, first = files, [0], files[0].layout
        again = partial(_numbers, files, parsers, [0])
        self.rows = cache.Scratch(_numbers(files, parsers, self.edges), again)
        layout = f"text separated by {first.separator!r}"
        self.info = parsers.finish(label, self.edges[-1], first.has_header, layout)
        if any(parser.needs_reparsing for parser in parsers):
            self.rows = cache.Scratch(again(), again)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.files[0].layout.location.attempt(lambda: self.rows[start:stop])

    def where(self, row: int, column: int) -> str:
        i, first, _ = overlaps(self.edges, row, row + 1)[0]
        return f"{self.files[i].where(first)}, column {self.columns[column].name!r}"


class CsvTable(Table):
    def __init__(self, locations: Sequence[Location], label: str, options: Options) -> None:
        find = partial(find_layout, na_values=_na_values(options))
        self.layouts = [place.attempt(partial(find, place)) for place in locations]
        self.label, self.options = label, options
        first = self.layouts[0]
        self.names, self.positional = list(first.names), not first.has_header
        for other in self.layouts:
            if not (first.has_header and other.has_header) and other.names != first.names:
                raise ValueError(
                    f"{other.location} does not have the same columns as {first.location}: each "
                    "needs a header, or none has one and all are as wide"
                )

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        def parsed() -> CsvField:
            return CsvField(self._files(names), self.label, Parsers.of(names, self.options, known))

        field = self.layouts[0].location.attempt(parsed)
        self.rows_per_file = np.diff(field.edges).tolist()
        return [[ref] for ref in field.refs]

    def stored_values(self, name: str) -> Iterator[pa.Array]:
        return (cells for file in self._files([name]) for cells in file.column(name))

    def is_untyped(self, name: str) -> bool:
        return True

    def _files(self, names: Sequence[str]) -> list[CsvFile]:
        in_header = dict(zip(self.names, self.layouts[0].names, strict=True))
        own = {name: in_header[name] for name in names}
        return [CsvFile(layout, own, self.options) for layout in self.layouts]
