"""What all tables share: parsing several columns together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dsgp.data.readers.fields import (
    BATCH_VALUES,
    Field,
    Options,
    read_blocks,
    side_by_side,
)
from dsgp.data.schema import Column
from dsgp.data.storage import cache
from dsgp.data.text.parser import Parser, Where


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A NumPy array or pandas column. Objects of mixed types are read as they are written."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if "interval" in str(getattr(getattr(values.dtype, "categories", None), "dtype", "")):
        values = values.cat.rename_categories(str)
    if str(values.dtype).startswith("period"):  # Arrow would count them in their own unit
        values = values.array.to_timestamp()
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        array = pa.array(values, from_pandas=True)
        if not (values.dtype == object and pa.types.is_temporal(array.type) and _mixed(values)):
            return array
    return pa.array(
        [None if v is None or str(v) in ("nan", "<NA>", "NaT") else str(v) for v in values],
        pa.string(),
    )


def _mixed(times: Iterable[object]) -> bool:
    """Whether there are several of: dates, zoned times, bare times. Arrow would make them alike."""
    found = (time for time in times if isinstance(time, date) and time == time)  # not NaT
    return len({(isinstance(t, datetime), not getattr(t, "tzinfo", None)) for t in found}) > 1


class ParsedField(Field):
    """An array of strings, read once to find its kinds and levels, and kept as numbers."""

    def __init__(self, strings: Field, options: Options, known: Mapping[str, Column]) -> None:
        self.strings, self.in_memory, self.token = strings, strings.in_memory, cache.new_token()
        self.parsers = [Parser(c.name, options, known.get(c.name)) for c in strings.columns]
        self.step = max(BATCH_VALUES // 8 // len(strings.columns), 1)
        for first in range(0, strings.n_rows, self.step):
            self._block(first)
        columns, problems = finish(self.parsers)
        self.info = replace(strings.info, columns=columns, problems=problems)

    def read(self, start: int, stop: int) -> np.ndarray:
        return read_blocks(start, stop, self.step, self._block)

    def _block(self, first: int) -> cache.Block:
        def pieces() -> Iterator[np.ndarray]:
            label = self.strings.label
            text = self.strings.read(first, min(first + self.step, self.strings.n_rows))
            yield parse(
                self.parsers, map(to_arrow, text.T), lambda row: f"{label}, row {first + row}"
            )

        return cache.block((self.token, first), pieces)


def parse(
    parsers: Sequence[Parser],
    arrays: Iterable[pa.Array],
    where: Where,
    column: Callable[[str], Iterable[pa.Array]] = lambda name: (),
) -> np.ndarray:
    """One batch as (rows, columns). `column` gives all of a column's batches, by name."""
    pairs = zip(parsers, arrays, strict=True)
    return side_by_side([p.parse(array, where, partial(column, p.name)) for p, array in pairs])


def finish(parsers: Sequence[Parser]) -> tuple[tuple[Column, ...], dict[str, str]]:
    """The columns that the parsers found, and the problems of those that cannot be used."""
    columns = tuple(parser.finish() for parser in parsers)
    return columns, {parser.name: parser.problem for parser in parsers if parser.problem}
