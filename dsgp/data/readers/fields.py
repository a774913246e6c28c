"""A field: one or more columns that are stored together, and are read by range of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp.data.batches import BATCH_VALUES, as_numbers, as_rows
from dsgp.data.schema import DURATION, Column, Kind
from dsgp.data.storage.location import Location

#: A picklable function from a column's (n,) float64 values to others.
Conversion = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FieldInfo:
    """What a field holds."""

    #: What messages call it.
    label: str
    n_rows: int
    columns: tuple[Column, ...]
    #: The columns' names come from the data.
    named: bool = True
    #: The values are stored as booleans.
    boolean: bool = False
    #: How the rows are stored, in a few words.
    layout: str = ""
    #: Why a column cannot be used, by name.
    problems: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_array(
        cls, label: str, name: str, shape: Sequence[int], dtype: np.dtype, layout: str = ""
    ) -> Self:
        """A 1-D array is one column, `name`. Those of a 2-D array are `name[0]`, `name[1]`, ..."""
        if len(shape) not in (1, 2):
            raise ValueError(
                f"{label} has shape {tuple(shape)}, but rows or (rows, columns) are needed. "
                "Reshape your data, or pass a grid as an xarray object"
            )
        names = [name] if len(shape) == 1 else [f"{name}[{i}]" for i in range(shape[1])]
        kind = kind_of(dtype, label)
        zone, unit = "" if kind == "time" else None, DURATION if dtype.kind == "m" else ""
        columns = tuple(Column(n, kind, zone=zone, unit=unit) for n in names)
        named = len(shape) == 1 and bool(name)
        return cls(label, shape[0], columns, named, dtype == np.bool_, layout)


class Field(ABC):
    """An array, or some columns of a table.

    Text reads as the position among its column's levels, and a missing value as NaN. Times and
    durations read as seconds, or as NumPy's own types, which `as_numbers` turns into seconds.
    """

    info: FieldInfo
    in_memory = False
    #: The rows come from a Dask graph.
    lazy = False
    #: Reads that start and stop at multiples of this many rows decode nothing twice.
    step = 1
    #: The files or stores that it reads, unless a `Dataset` lists them.
    locations: Sequence[Location] = ()
    #: The rows from each of the first `locations`, if it joins several files.
    rows_per_file: Sequence[int] = ()

    @property
    def label(self) -> str:
        return self.info.label

    @property
    def n_rows(self) -> int:
        return self.info.n_rows

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.info.columns

    def with_info(self, **changes: Any) -> Self:
        """A copy that reads the same rows, with these changes to its `info`."""
        other = copy(self)
        other.info = replace(self.info, **changes)
        return other

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """A (stop - start, columns) array."""

    def batches(self) -> Iterator[np.ndarray]:
        """All rows as numbers, in pieces of bounded size."""
        size = max(BATCH_VALUES // max(len(self.columns), 1), 1)
        for start in range(0, self.n_rows, size):
            yield as_numbers(self.read(start, min(start + size, self.n_rows)))

    def for_task(self, start: int, stop: int) -> Any:
        """What a task needs to read these rows: a field, or a Dask task that makes one."""
        if self.in_memory and stop > start:
            return MemoryField(self.read(start, stop), self.info, start)
        return self

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `for_task` refers to."""
        return {}

    def where(self, row: int, column: int) -> str:
        name = self.columns[column].name
        if self.info.named and repr(name) not in self.label:
            return f"{self.label}, column {name!r}, row {row}"
        if len(self.columns) > 1 and not self.info.named:
            return f"{self.label}, column {column}, row {row}"
        return f"{self.label}, row {row}"

    @property
    def refs(self) -> list["Ref"]:
        return [Ref(self, at, column) for at, column in enumerate(self.columns)]


class Ref(NamedTuple):
    """The column at position `at` of a field, after some conversions."""

    field: Field
    at: int
    #: What it holds once it is converted.
    column: Column
    conversions: tuple[Conversion, ...] = ()

    def converted(self, column: Column, *conversions: Conversion) -> "Ref":
        return Ref(self.field, self.at, column, (*self.conversions, *conversions))

    def batches(self) -> Iterator[np.ndarray]:
        """All its values, in pieces of bounded size."""
        return (apply(self.conversions, batch[:, self.at]) for batch in self.field.batches())


def apply(conversions: Sequence[Conversion], values: np.ndarray) -> np.ndarray:
    for conversion in conversions:
        values = conversion(np.asarray(values, np.float64))
    return values


class MemoryField(Field):
    """An array in this process. It may hold only a task's rows, from row `first` on."""

    in_memory = True

    def __init__(self, values: Any, info: FieldInfo, first: int = 0) -> None:
        self.values, self.info, self.first = values, info, first

    @classmethod
    def of(cls, values: Any, label: str, name: str = "") -> Self:
        return cls(values, FieldInfo.of_array(label, name, values.shape, values.dtype))

    def read(self, start: int, stop: int) -> np.ndarray:
        return as_rows(np.asarray(self.values[start - self.first : stop - self.first]))


def kind_of(dtype: np.dtype, label: str) -> Kind:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} is {dtype}")
    if dtype.kind not in "biufmMOSUT":
        raise TypeError(f"{label} is {dtype}, which is not numbers, times or text")
    return "number" if dtype.kind in "biufm" else "time" if dtype.kind == "M" else "text"
