"""Parquet files, which each task reads for itself, a row group at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsgp.data.batches import BATCH_VALUES, join
from dsgp.data.boxes import overlaps
from dsgp.data.options import Options
from dsgp.data.readers.arrays import Stacked
from dsgp.data.readers.arrow import decoded, index_columns
from dsgp.data.readers.dataset import Table
from dsgp.data.readers.fields import Field, FieldInfo, Ref
from dsgp.data.readers.table import Parsers
from dsgp.data.schema import Column
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location

_BUFFER_BYTES = 2**18
#: A column of one of these types need not be read to learn what it holds.
_PLAIN_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date)


class ParquetFile(Field):
    """Some columns of one file."""

    def __init__(self, location: Location) -> None:
        self.location, self.fingerprint = location, location.fingerprint()
        with self._open() as file:
            self.schema, self.blank = file.schema_arrow, _blank_columns(file.metadata)
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self.edges = [0, *accumulate(sizes)]
        layout = f"Parquet, row groups of up to {max(sizes, default=0):,} rows"
        self.info = FieldInfo(str(location), self.edges[-1], (), layout=layout)
        self.index = index_columns(self.schema)
        #: The index's levels that are not stored. A range that no longer fits the rows is left out.
        self.ranges = {n: r for n, r in self.index.items() if r and len(r) == self.n_rows}
        self.names = [*self.schema.names, *self.ranges]

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        """The file, checked afterwards to be the one whose rows were counted."""
        try:
            with self.location.reopen() as file:
                yield pq.ParquetFile(
                    file,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
                )
        except pa.ArrowInvalid as error:
            self.location.check_unchanged(self.fingerprint)
            raise ValueError(f"{self.location} cannot be read as Parquet: {error}") from None
        self.location.check_unchanged(self.fingerprint)

    def choose(self, names: Sequence[str], parsers: Parsers) -> None:
        """Choose the columns to read, and have the parsers find their kinds and levels.

        For a column of numbers or times one made-up value shows the type. Others are read whole.
        """
        self._require(names)
        self.chosen, self.parsers, self.token = list(names), parsers, cache.new_token()
        scanned = {}
        for name, parser in zip(names, parsers, strict=True):
            if name in self.blank:
                continue
            typed = name not in self.ranges and parser.name not in parser.options.categorical
            field = self.schema.field(name) if typed and parser.kind != "text" else None
            if field is not None and any(test(field.type) for test in _PLAIN_TYPES):
                zero = pa.Array.from_buffers(field.type, 1, [None, pa.py_buffer(bytes(8))])
                parser.parse(decoded(zero, field), lambda row: self.label)
            elif not parser.known or parser.kind != "text":
                scanned[name] = parser
        for group in range(len(self.edges) - 1) if scanned else ():
            for _ in self._numbers(group, list(scanned), Parsers(scanned.values())):
                pass

    def _require(self, names: Sequence[str]) -> None:
        if absent := sorted(set(names) - set(self.names)):
            raise ValueError(f"{self.location} has no column {absent[0]!r}, as the first file has")

    def _batches(self, group: int, names: Sequence[str]) -> Iterator[list[Any]]:
        stored = [name for name in names if name not in self.ranges]
        size, first = max(BATCH_VALUES // 4 // len(names), 1), self.edges[group]
        with self._open() as file:
            for batch in file.iter_batches(size, [group], stored, use_threads=False):
                yield [self._column(batch, name, first) for name in names]
                first += len(batch)

    def column(self, name: str) -> Iterator[pa.Array]:
        """All of one column, in batches."""
        self._require([name])
        groups = range(len(self.edges) - 1)
        return (arrays[0] for group in groups for arrays in self._batches(group, [name]))

    def _column(self, batch: pa.RecordBatch, name: str, first: int) -> Any:
        """One column of a batch that starts at the file's row `first`."""
        if name in self.ranges:
            return pa.array(self.ranges[name][first : first + len(batch)], pa.int64())
        return decoded(batch.column(name), batch.schema.field(name))

    def _numbers(self, group: int, names: Sequence[str], parsers: Parsers) -> Iterator[np.ndarray]:
        def column(wanted: str) -> Iterator[Any]:
            return self.column(names[[parser.name for parser in parsers].index(wanted)])

        first = self.edges[group]
        for arrays in self._batches(group, names):
            yield parsers.parse(arrays, lambda row: f"{self.label}, row {first + row}", column)  # noqa: B023
            first += len(arrays[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        def block(group: int) -> cache.Block:
            pieces = partial(self._numbers, group, self.chosen, self.parsers)
            return self.location.attempt(lambda: cache.block((self.token, group), pieces))

        if self.location.local:  # where it is cheap, rows that are already decoded are checked too
            self.location.check_unchanged(self.fingerprint)
        return join([block(i)[first:last] for i, first, last in overlaps(self.edges, start, stop)])


class ParquetTable(Table):
    """Files with the columns of the first."""

    def __init__(self, locations: Sequence[Location], label: str, options: Options) -> None:
        self.label, self.options = label, options
        files = [place.attempt(partial(ParquetFile, place)) for place in locations]
        self.rows_per_file = [file.n_rows for file in files]
        # A part with no rows often has no columns either, or columns of no type.
        self.files = [file for file in files if file.n_rows]
        self.files = self.files or [max(files, key=lambda file: len(file.names))]
        self.names, self.index = list(self.files[0].names), list(self.files[0].index)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        stored_name = dict(zip(self.names, self.files[0].names, strict=True))
        stored = [stored_name[name] for name in names]
        parsers = Parsers.of(names, self.options, known)
        for file in self.files:
            file.location.attempt(partial(file.choose, stored, parsers))
        info = parsers.finish(self.label, sum(self.rows_per_file), layout=self.files[0].info.layout)
        field = Stacked([file.with_info(columns=info.columns) for file in self.files])
        field.info = info
        return [[ref] for ref in field.refs]

    def stored_values(self, name: str) -> Iterator[pa.Array]:
        stored = self.files[0].names[self.names.index(name)]
        return (values for file in self.files for values in file.column(stored))


def _blank_columns(metadata: pq.FileMetaData) -> set[str]:
    """The columns that hold only nulls. Their stored type says nothing of their kind."""
    blank = list(range(metadata.num_columns))
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        nulls = {i: getattr(group.column(i).statistics, "null_count", 0) for i in blank}
        blank = [i for i in blank if nulls[i] == group.num_rows]
    return {metadata.schema.column(i).path for i in blank}
