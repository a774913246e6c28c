"""pandas data frames. Arrow's tables and Dask's frames build on this."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.dataset import Table
from dsgp.data.readers.fields import Field, MemoryField, Ref
from dsgp.data.schema import Column
from dsgp.extras import require

#: A frame's own key for a column, and whether that is a level of its index.
Key = tuple[Any, bool]


class Frame(Table):
    """A pandas frame."""

    def __init__(self, frame: Any, label: str, options: Options) -> None:
        self.frame, self.label, self.options = frame, label, options
        columns, self.index = self._headings(frame)
        self._keys = [*((key, False) for key in columns), *((key, True) for key in self.index)]
        self.names = [str(key) for key, _ in self._keys]
        #: Columns numbered 0, 1, 2, ... are an array's.
        self.positional = columns == list(range(len(columns)))

    def _headings(self, frame: Any) -> tuple[list[Any], list[str]]:
        """The keys of the columns, and the names of the index's levels."""
        columns = list(frame.columns)
        return columns, [n for n in frame.index.names if isinstance(n, str) and n not in columns]

    def _keys_of(self, names: Sequence[str]) -> list[Key]:
        keys = dict(zip(self.names, self._keys, strict=True))
        return [keys[name] for name in names]

    def _values(self, key: Key) -> Any:
        return values_of(self.frame, key)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        pairs = zip(names, self._keys_of(names), strict=True)
        return [self._field(self._values(key), name, known).refs for name, key in pairs]

    def stored_values(self, name: str) -> Iterator[Any]:
        yield self._values(*self._keys_of([name]))

    def _field(self, values: Any, name: str, known: Mapping[str, Column]) -> Field:
        dtype, column = getattr(values, "dtype", None), known.get(name, Column(name))
        if isinstance(dtype, np.dtype) and dtype.kind != "O" and column.kind != "text":
            field = MemoryField.of(np.asarray(values), self.label, name)
            return field.with_info(named=not self.positional)
        require("pyarrow", "tables")
        from dsgp.data.readers.table import Parsers

        parsers = Parsers.of([name], self.options, known)
        numbers = parsers.parse([values], lambda row: f"{self.label}, row {row}")
        return MemoryField(numbers, parsers.finish(self.label, len(numbers), not self.positional))


def values_of(frame: Any, key: Key) -> Any:
    name, in_index = key
    return frame.index.get_level_values(name) if in_index else frame[name]
