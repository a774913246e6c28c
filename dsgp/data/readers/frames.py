"""Data frames: pandas and anything Arrow can take in, in memory, and Dask's, by partition."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from dsgp.data.readers.fields import Field, FieldInfo, MemoryField, Options, Ref, Table
from dsgp.data.readers.zarr.guards import locations_in
from dsgp.data.schema import Column
from dsgp.extras import require


def _text_tools() -> Any:
    require("pyarrow", "tables")
    from dsgp.data.readers import table

    return table


#: A frame's own key for a column, and whether that is a level of its index.
Key = tuple[Any, bool]


class Frame(Table):
    """A pandas frame."""

    def __init__(self, frame: Any, label: str, options: Options) -> None:
        self.frame, self.label, self.options = frame, label, options
        columns, self.index = self._headings()
        self._keys = [*((key, False) for key in columns), *((key, True) for key in self.index)]
        self.names = [str(key) for key, _ in self._keys]
        #: Columns numbered 0, 1, 2, ... are an array's.
        self.positional = columns == list(range(len(columns)))

    def _headings(self) -> tuple[list[Any], list[str]]:
        """The keys of the columns, and the names of the index's levels."""
        columns, index = list(self.frame.columns), getattr(self.frame, "_meta", self.frame).index
        return columns, [n for n in index.names if isinstance(n, str) and n not in columns]

    def _keys_of(self, names: Sequence[str]) -> list[Key]:
        keys = dict(zip(self.names, self._keys, strict=True))
        return [keys[name] for name in names]

    def _values(self, key: Key) -> Any:
        return _values(self.frame, *key)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        pairs = zip(names, self._keys_of(names), strict=True)
        return [self._field(self._values(key), name, known.get(name)).refs for name, key in pairs]

    def verbatim(self, name: str) -> Iterator[Any]:
        yield self._values(*self._keys_of([name]))

    def _field(self, values: Any, name: str, known: Column | None) -> Field:
        dtype = getattr(values, "dtype", None)
        plain = isinstance(dtype, np.dtype) and dtype.kind != "O"
        if plain and (known is None or known.kind != "text"):
            field = MemoryField.of(np.asarray(values), self.label, name)
            return field.described(named=not self.positional)
        tools = _text_tools()
        parser = tools.Parser(name, self.options, known)
        numbers = parser.parse(tools.to_arrow(values), lambda row: f"{self.label}, row {row}")
        columns, problems = tools.finish([parser])
        info = FieldInfo(self.label, len(numbers), columns, not self.positional, problems=problems)
        return MemoryField(numbers, info)


def _values(frame: Any, key: Any, in_index: bool) -> Any:
    return frame.index.get_level_values(key) if in_index else frame[key]


class ArrowFrame(Frame):
    """An Arrow table, which is how polars frames arrive too."""

    def _headings(self) -> tuple[list[Any], list[str]]:
        from dsgp.data.readers.arrow import index_columns

        names, index = self.frame.column_names, index_columns(self.frame.schema)
        return [n for n in names if n not in index], [n for n in names if n in index]

    def _values(self, key: Key) -> Any:
        import pyarrow as pa

        from dsgp.data.readers.arrow import decoded

        return pa.chunked_array([decoded(self.frame[key[0]], self.frame.schema.field(key[0]))])


class DaskFrame(Frame):
    """One pass over the partitions finds their lengths, and the kinds and levels of any text."""

    def __init__(self, frame: Any, label: str, options: Options) -> None:
        super().__init__(frame, label, options)
        self.locations = locations_in(frame)

    def verbatim(self, name: str) -> Iterator[Any]:
        key, in_index = self._keys_of([name])[0]
        for part in self.frame[[] if in_index else [key]].to_delayed():
            yield _values(part.compute(), key, in_index)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        import dask
        import dask.array as da

        from dsgp.data.readers.dask_array import DaskField

        tools, picks = _text_tools(), self._keys_of(names)
        parts = self.frame[[key for key, in_index in picks if not in_index]].to_delayed()
        parsers = [tools.Parser(name, self.options, known.get(name)) for name in names]
        labels = [f"{self.label}, partition {i}" for i in range(len(parts))]
        scan, numbers = (
            dask.delayed(partial(_scan, picks, parsers)),
            partial(_numbers, picks, parsers),
        )
        found = dask.compute(*map(scan, parts, labels))
        for _, theirs in found:
            for parser, other in zip(parsers, theirs, strict=True):
                parser.merge(other)
        columns, problems = tools.finish(parsers)

        convert = dask.delayed(numbers)
        blocks = [
            da.from_delayed(convert(part, label), (n_rows, len(names)), np.float64)
            for part, label, (n_rows, _) in zip(parts, labels, found, strict=True)
        ]
        field = DaskField(da.concatenate(blocks), self.label, self.options)
        field = field.described(columns=columns, problems=problems, named=not self.positional)
        return [[ref] for ref in field.refs]


def _numbers(picks: list[Key], parsers: list[Any], part: Any, label: str) -> np.ndarray:
    tools = _text_tools()
    arrays = (tools.to_arrow(_values(part, *pick)) for pick in picks)
    return tools.parse(parsers, arrays, lambda row: f"{label}, row {row}")


def _scan(picks: list[Key], parsers: list[Any], part: Any, label: str) -> tuple[int, list[Any]]:
    parsers = deepcopy(parsers)
    return len(_numbers(picks, parsers, part, label)), parsers
