"""What each format provides: a data set of fields, which are columns read by range of rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp.data.schema import DURATION, Column, Kind, Role
from dsgp.data.storage.location import Location

#: How many values are decoded at a time, where the format leaves the choice.
BATCH_VALUES = 2**20
#: What an index with no name is called once pandas or Dask has saved it.
_UNNAMED_INDEX = re.compile(r"|Unnamed: \d+|__\w+__")

#: A picklable function from a column's (n,) float64 values to others.
Conversion = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Options:
    """How to read, where the data alone cannot say. See `open_data`."""

    storage: dict[str, Any] | None = field(default=None, repr=False)
    absent_chunks: str = "check"
    decimal: str | None = None
    date_format: str | None = None
    #: Cells that mean "missing", as text. A reader of text blanks the cells spelt so; those that
    #: are numbers are also blanked in every source, after it is read.
    na_values: tuple[str, ...] = ()
    #: More of them, by the name of the column. `missing_in` gives both.
    column_na_values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The columns that are read as text with levels, even where they hold numbers.
    categorical: tuple[str, ...] = ()
    #: Results must line up with the input, so a row of empty cells amid the data is a row.
    row_for_row: bool = False
    #: A column that cannot be used is noted among its field's `problems`, not refused.
    lenient: bool = False

    def __post_init__(self) -> None:
        if self.absent_chunks not in ("check", "fill"):
            raise ValueError(f"absent_chunks must be 'check' or 'fill', not {self.absent_chunks!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def missing_in(self, name: str) -> tuple[str, ...]:
        """The cells that mean "missing" in this column."""
        return (*self.na_values, *self.column_na_values.get(name, ()))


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

    def described(self, **changes: Any) -> Self:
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

    def cut(self, start: int, stop: int) -> Any:
        """What a task needs to read these rows: a field, or a Dask task that makes one."""
        if self.in_memory and stop > start:
            return MemoryField(self.read(start, stop), self.info, start)
        return self

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `cut` refers to."""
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


class Dataset(ABC):
    """Something that holds arrays, columns or variables by name."""

    label: str
    names: list[str]
    #: The files or stores that it reads.
    locations: Sequence[Location] = ()
    #: At first, the target by the format's own convention. The chosen one is put here before
    #: `inputs` or `columns` is called, since the rows of a grid are the target's points.
    target: str | None = None
    #: The `Grid` that the rows were flattened from, known once `columns` has been called.
    grid: Any = None
    #: The rows from each of the first `locations`, if it joins files. Known after `columns` too.
    rows_per_file: Sequence[int] = ()
    #: The default inputs are an array's columns, which may have no names to match with a model's.
    positional = False

    @abstractmethod
    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        """The columns under each name. `known` holds those whose kind is already settled."""

    def beside(self, names: Sequence[str]) -> list[list[Ref]]:
        """Further columns, with a value for each of the rows that `columns` gave."""
        return self.columns(names, {})

    @abstractmethod
    def verbatim(self, name: str) -> Iterator[Any]:
        """A column as it is stored, in consecutive NumPy, pandas or Arrow arrays, for an output."""

    def is_untyped(self, name: str) -> bool:
        """Whether a column is stored as text only because its format has no other type."""
        return False

    def usual_roles(self) -> dict[Role, list[str]]:
        """The names in each role, by the format's own convention."""
        return {}

    def inputs(self) -> list[str]:
        """The names that are inputs unless the caller says otherwise, or gives them a role."""
        return [name for name in self.names if name != self.target]

    def match_case(self, wanted: Sequence[str]) -> None:  # noqa: B027
        """Rename each column that differs only in letter case from a `wanted` name, in a table."""

    def attach(self, value: Any, role: str) -> Any:
        """In a grid, add a DataArray as a variable, and return its name. Any other value as it is."""
        return value

    @abstractmethod
    def survey(self) -> list[Field]:
        """A field for everything held, each with as many rows as it has."""


class Table(Dataset):
    """Columns of equal length."""

    #: The names of a pandas index's levels, which are inputs only if they are asked for, or if
    #: nothing else is.
    index: Sequence[str] = ()

    def inputs(self) -> list[str]:
        names = [name for name in super().inputs() if not _UNNAMED_INDEX.fullmatch(name)]
        return [name for name in names if name not in self.index] or names

    def match_case(self, wanted: Sequence[str]) -> None:
        # Letter case tells short names apart: t and T are time and temperature.
        for name in set(wanted) - set(self.names):
            alike = [i for i, own in enumerate(self.names) if own.casefold() == name.casefold()]
            if len(alike) == 1 and len(name) > 2 and self.names[alike[0]] not in wanted:
                self.names[alike[0]] = name

    def survey(self) -> list[Field]:
        found = self.columns([name for name in self.names if name], {})
        return list(dict.fromkeys(ref.field for refs in found for ref in refs))


def kind_of(dtype: np.dtype, label: str) -> Kind:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} is {dtype}")
    if dtype.kind not in "biufmMOSUT":
        raise TypeError(f"{label} is {dtype}, which is not numbers, times or text")
    return "number" if dtype.kind in "biufm" else "time" if dtype.kind == "M" else "text"


def as_numbers(values: np.ndarray) -> np.ndarray:
    """An array as (rows, columns), with times and durations as seconds."""
    if values.dtype.kind in "mM":
        # Whole seconds first, so that a time gives the same number at every resolution.
        whole = values.astype(f"{values.dtype.kind}8[s]")
        values = whole.view(np.int64) + (values - whole) / np.timedelta64(1, "s")
    return as_rows(values)


def as_rows(values: np.ndarray) -> np.ndarray:
    """A vector as one column, and a (rows, columns) array as it is."""
    return values[:, None] if values.ndim == 1 else values


def join(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def read_blocks(start: int, stop: int, step: int, block: Callable[[int], Any]) -> np.ndarray:
    """Rows `start` to `stop` from blocks of `step` rows, which `block` gives by first row."""
    firsts = range(start - start % step, stop, step)
    return join([block(first)[max(start - first, 0) : stop - first] for first in firsts])


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Vectors as the columns of a C-ordered float64 array, filled in pieces that stay in cache."""
    out = np.empty((len(columns[0]), len(columns)))
    size = max(2**15 // len(columns), 1024)
    for first in range(0, len(out), size):
        for i, column in enumerate(columns):
            out[first : first + size, i] = column[first : first + size]
    return out
