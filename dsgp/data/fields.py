"""What each format provides: fields, which are columns read together by range of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.location import Location
from dsgp.data.schema import Column, Kind

#: How many values are decoded at a time, where the format leaves the choice.
BATCH_VALUES = 2**20


class Field(ABC):
    """An array, or a column of a table.

    It reads as real numbers: a time is UTC seconds, text is the position among its column's
    levels, and a missing value is NaN.
    """

    label: str
    n_rows: int
    columns: tuple[Column, ...]
    #: The columns' names come from the data.
    named = True
    in_memory = False
    #: The rows come from a Dask graph.
    lazy = False
    #: Reads that start and stop at multiples of this many rows decode nothing twice.
    step = 1
    #: How the rows are stored, in a few words.
    layout = ""

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """A (stop - start, columns) array."""

    def cut(self, start: int, stop: int) -> Any:
        """What a task needs to read these rows: a field, or a Dask task that makes one."""
        return self

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `cut` refers to."""
        return {}

    def where(self, row: int, column: int) -> str:
        if self.named and self.columns[column].name not in self.label:
            return f"{self.label}, column {self.columns[column].name!r}, row {row}"
        if len(self.columns) > 1:
            return f"{self.label}, column {column}, row {row}"
        return f"{self.label}, row {row}"

    def describe_array(self, name: str, shape: Sequence[int], kind: Kind) -> None:
        """Set the size and columns from an array's shape. A 1-D array is one column, `name`."""
        if len(shape) not in (1, 2):
            raise ValueError(
                f"{self.label} has shape {tuple(shape)}, but rows or (rows, columns) are needed. "
                "Reshape your data, or pass a grid as an xarray object"
            )
        self.n_rows = shape[0]
        self.named = len(shape) == 1 and bool(name)
        names = [name] if len(shape) == 1 else [f"{name}[{i}]" for i in range(shape[1])]
        self.columns = tuple(Column(n, kind) for n in names)

    @property
    def refs(self) -> list["Ref"]:
        return [Ref(self, i) for i in range(len(self.columns))]


class Ref(NamedTuple):
    """One column of a field."""

    field: Field
    at: int

    @property
    def column(self) -> Column:
        return self.field.columns[self.at]


class MemoryField(Field):
    """An array in this process. `first` is the number of its first row in the whole data."""

    in_memory = True
    first = 0

    def __init__(
        self, values: Any, label: str, name: str = "", column: Column | None = None
    ) -> None:
        self.values, self.label = values, label
        self.describe_array(name, values.shape, kind_of(values.dtype, label))
        if column:
            self.columns, self.named = (column,), True

    def read(self, start: int, stop: int) -> np.ndarray:
        return as_numbers(np.asarray(self.values[start - self.first : stop - self.first]))

    def cut(self, start: int, stop: int) -> Field:
        piece = copy(self)
        piece.values = np.asarray(self.values[start - self.first : stop - self.first])
        piece.first = start
        return piece


class Dataset(ABC):
    """Something that holds arrays, columns or variables by name."""

    label: str
    names: Sequence[str]
    #: The files or stores that it reads.
    locations: Sequence[Location] = ()
    #: The names that take these roles unless the caller says otherwise.
    target: str | None = None
    variance: str | None = None
    #: The `Grid` that the rows were flattened from, known once `columns` has been called.
    grid: Any = None
    #: The default inputs are an array's columns, to be matched with a model's by position.
    positional = False

    @abstractmethod
    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        """The columns under each name. `known` holds those that a fitted model expects."""

    def inputs(self, target: str | None, variance: str | None) -> list[str]:
        """The names that are inputs unless the caller says otherwise."""
        return [name for name in self.names if name not in (target, variance)]


class Arrays(Dataset):
    """Named arrays. `X`, `y` and `y_variance` take those roles by default."""

    def __init__(self, label: str, names: Sequence[str], field: Callable[[str], Field]) -> None:
        self.label, self.names, self._field = label, list(names), field
        self._refs: dict[str, list[Ref]] = {}
        self._x = next((name for name in ("X", "x") if name in names), None)
        if self._x and len(self._open(self._x)) == 1 and self._open(self._x)[0].field.named:
            others = set(names) - {self._x, "y", "y_variance"}
            self._x = None if others and self._x == "x" else self._x
        self.target, self.variance = (
            self.expose(name)[0] if name in names else None for name in ("y", "y_variance")
        )
        if self._x:
            self.expose(self._x)
            self.positional = True

    def expose(self, name: str) -> list[str]:
        """Let an array's named columns be picked singly, and give their names."""
        refs = self._open(name)
        if not refs or not refs[0].field.named:
            return [name]
        self._refs.update({ref.column.name: [ref] for ref in refs if ref.column.name != name})
        names = [ref.column.name for ref in refs]
        self.names = list(dict.fromkeys([*self.names, *names]))
        return names

    def _open(self, name: str) -> list[Ref]:
        if name not in self._refs:
            self._refs[name] = self._field(name).refs
        return self._refs[name]

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        return [self._open(name) for name in names]

    def inputs(self, target: str | None, variance: str | None) -> list[str]:
        names = self.expose(self._x) if self._x else self.names
        return [name for name in names if name not in (target, variance)]


def kind_of(dtype: np.dtype, label: str) -> Kind:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} is {dtype}")
    if dtype.kind not in "biufmMOSUT":
        raise TypeError(f"{label} is {dtype}, which is not numbers, times or text")
    return "number" if dtype.kind in "biufm" else "time" if dtype.kind == "M" else "text"


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers or times as (rows, columns) of real numbers. Times and durations become seconds."""
    if values.dtype.kind in "mM":
        # Whole seconds first, so that a time gives the same number at every resolution.
        whole = values.astype(f"{values.dtype.kind}8[s]")
        values = whole.view(np.int64) + (values - whole) / np.timedelta64(1, "s")
    return values[:, None] if values.ndim == 1 else values


def read_blocks(start: int, stop: int, step: int, block: Callable[[int], Any]) -> np.ndarray:
    """Rows `start` to `stop` from blocks of `step` rows, which `block` gives by first row."""
    firsts = range(start - start % step, stop, step)
    pieces = [block(first)[max(start - first, 0) : stop - first] for first in firsts]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
