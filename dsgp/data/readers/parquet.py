"""Parquet files, which each task reads for itself, a row group at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os.path import commonpath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsgp.data.readers.arrays import Stacked
from dsgp.data.readers.fields import BATCH_VALUES, Field, Options, Ref, Table, join, overlaps
from dsgp.data.readers.table import finish, parse
from dsgp.data.schema import Column, Kind
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location
from dsgp.data.text.parser import Parser


@contextmanager
def _open(location: Location) -> Iterator[Any]:
    try:
        with location.reopen() as file:
            yield pq.ParquetFile(
                file, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
            )
    except pa.ArrowInvalid as error:
        raise ValueError(f"{location} cannot be read as Parquet: {error}") from None


def _plain_kind(stored: Any) -> Kind | None:
    """The kind of a column whose type alone tells it."""
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return "time"
    return "number" if pa.types.is_integer(stored) or pa.types.is_floating(stored) else None


def _blank_columns(metadata: Any) -> set[str]:
    """The columns that hold only nulls. Their stored type says nothing of their kind."""
    blank = list(range(metadata.num_columns))
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        nulls = {i: getattr(group.column(i).statistics, "null_count", 0) for i in blank}
        blank = [i for i in blank if nulls[i] == group.num_rows]
    return {metadata.schema.column(i).path for i in blank}


class ParquetFile(Field):
    """Some columns of one file. `folders` holds the values in its path, as in `year=2024/`."""

    def __init__(self, location: Location, folders: dict[str, str]) -> None:
        self.location, self.folders, self.label = location, folders, str(location)
        with _open(location) as file:
            self.types = {field.name: field.type for field in file.schema_arrow}
            self.names = [*file.schema_arrow.names, *(n for n in folders if n not in self.types)]
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self.blank = _blank_columns(file.metadata)
        self.edges = [0, *np.cumsum(sizes, dtype=int).tolist()]
        self.n_rows = self.edges[-1]
        self.layout = f"Parquet, row groups of up to {max(sizes, default=0):,} rows"

    def choose(self, own: Sequence[str], parsers: Sequence[Parser]) -> None:
        """Settle on columns, and show the parsers what they need to find kinds and levels."""
        for name in set(own) - set(self.names):
            raise ValueError(f"{self.location} has no column {name!r}, as the first file has")
        self.own, self.parsers, self.token = list(own), list(parsers), cache.new_token()
        scanned = {}
        for name, parser in zip(own, parsers, strict=True):
            if name in self.blank:
                continue
            if kind := _plain_kind(self.types.get(name, pa.string())):
                parser.expect(kind, self.label)
            elif not parser.known or parser.kind == "time":
                scanned[name] = parser
        for group in range(len(self.edges) - 1) if scanned else ():
            for _ in self._numbers(group, list(scanned), list(scanned.values())):
                pass

    def _batches(self, group: int, names: Sequence[str]) -> Iterator[list[Any]]:
        with _open(self.location) as file:
            size = self.edges[group + 1] - self.edges[group]
            if group >= file.num_row_groups or file.metadata.row_group(group).num_rows != size:
                raise ValueError(f"{self.location} has been changed since it was opened")
            stored = [name for name in names if name in self.types]
            rows = max(BATCH_VALUES // 4 // len(names), 1)
            for batch in file.iter_batches(rows, [group], stored, use_threads=False):
                yield [
                    batch.column(name) if name in self.types else self._repeated(name, len(batch))
                    for name in names
                ]

    def _repeated(self, name: str, n_rows: int) -> Any:
        value = self.folders[name]
        return pa.repeat(
            pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string()), n_rows
        )

    def _numbers(
        self, group: int, names: Sequence[str], parsers: Sequence[Parser]
    ) -> Iterator[np.ndarray]:
        def column(wanted: str) -> Iterator[Any]:
            name = names[[parser.name for parser in parsers].index(wanted)]
            groups = range(len(self.edges) - 1)
            return (arrays[0] for i in groups for arrays in self._batches(i, [name]))

        first = self.edges[group]
        for arrays in self._batches(group, names):
            yield parse(parsers, arrays, lambda row: f"{self.label}, row {first + row}", column)  # noqa: B023
            first += len(arrays[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        def block(group: int) -> cache.Block:
            pieces = partial(self._numbers, group, self.own, self.parsers)
            return self.location.attempt(lambda: cache.block((self.token, group), pieces))

        return join([block(i)[first:last] for i, first, last in overlaps(self.edges, start, stop)])


class ParquetTable(Table):
    def __init__(self, locations: Sequence[Location], label: str, options: Options) -> None:
        self.label, self.options = label, options
        self.files = [
            place.attempt(partial(ParquetFile, place, _folder_values(str(place), label)))
            for place in locations
        ]
        self.names = list(self.files[0].names)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        own = [self.files[0].names[self.names.index(name)] for name in names]
        parsers = [Parser(name, self.options, known.get(name)) for name in names]
        for file in self.files:
            file.location.attempt(partial(file.choose, own, parsers))
        columns, problems = finish(parsers)
        for file in self.files:
            file.columns = columns
        field = Stacked(self.files)
        field.columns, field.problems, field.label = columns, problems, self.label
        return [[ref] for ref in field.refs]


def _folder_values(path: str, named: str) -> dict[str, str]:
    """The `name=value` folders between the folder or pattern that was named and a file."""
    folders = path.removeprefix(commonpath([path, named]).rpartition("/")[0]).split("/")[:-1]
    if path.startswith(f"{named}/"):
        folders = path.removeprefix(named).split("/")[:-1]
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(name): unquote(value) for name, equals, value in pairs if equals}
