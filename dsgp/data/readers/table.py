"""What all tables share: turning their columns into numbers, through Arrow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dsgp.data.batches import BATCH_VALUES, read_blocks, side_by_side
from dsgp.data.options import Options
from dsgp.data.readers.fields import Field, FieldInfo
from dsgp.data.schema import Column
from dsgp.data.storage import cache
from dsgp.data.text.parser import Parser, Where


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A NumPy array or pandas column. Objects of mixed types are read as they are written."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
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
    """Whether dates, times with a zone and times with none are mixed, which Arrow would hide."""
    found = (time for time in times if isinstance(time, date) and time == time)  # not NaT
    return len({(isinstance(t, datetime), not getattr(t, "tzinfo", None)) for t in found}) > 1


class Parsers(list[Parser]):
    """A parser for each of some columns of a table."""

    @classmethod
    def of(cls, names: Iterable[str], options: Options, known: Mapping[str, Column]) -> Self:
        return cls(Parser(name, options, known.get(name)) for name in names)

    def parse(
        self,
        arrays: Iterable[Any],
        where: Where,
        column: Callable[[str], Iterable[pa.Array]] = lambda name: (),
    ) -> np.ndarray:
        """One batch as (rows, columns). `column` gives all of a column's batches, by name."""
        pairs = zip(self, map(to_arrow, arrays), strict=True)
        return side_by_side([p.parse(array, where, partial(column, p.name)) for p, array in pairs])

    def finish(self, label: str, n_rows: int, named: bool = True, layout: str = "") -> FieldInfo:
        """What the columns have turned out to hold, now that all their rows have been parsed."""
        columns = tuple(parser.finish() for parser in self)
        problems = {parser.name: parser.problem for parser in self if parser.problem}
        return FieldInfo(label, n_rows, columns, named, layout=layout, problems=problems)


class ParsedField(Field):
    """An array of strings, read once to find its kinds and levels, and kept as numbers."""

    def __init__(self, strings: Field, options: Options, known: Mapping[str, Column]) -> None:
        self.strings, self.in_memory, self.token = strings, strings.in_memory, cache.new_token()
        self.parsers = Parsers.of((column.name for column in strings.columns), options, known)
        self.step = max(BATCH_VALUES // 8 // len(strings.columns), 1)
        for first in range(0, strings.n_rows, self.step):
            self._block(first)
        info = strings.info
        self.info = self.parsers.finish(info.label, info.n_rows, info.named, info.layout)

    def read(self, start: int, stop: int) -> np.ndarray:
        return read_blocks(start, stop, self.step, self._block)

    def _block(self, first: int) -> cache.Block:
        def pieces() -> Iterator[np.ndarray]:
            text = self.strings.read(first, min(first + self.step, self.strings.n_rows))
            yield self.parsers.parse(text.T, lambda row: f"{self.strings.label}, row {first + row}")

        return cache.block((self.token, first), pieces)
