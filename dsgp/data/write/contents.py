"""What an output holds, in any format: results, copied columns and a grid's coordinates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.boxes import Box, box_shape, boxes, row_chunks
from dsgp.data.select.opening import check_names
from dsgp.data.source import Source
from dsgp.extras import require

Attributes = Mapping[str, Any]
#: The names of the result columns, alone or each with CF attributes such as `units`.
Results = Sequence[str] | Mapping[str, Attributes]

#: An array has about this many chunks, within these bounds on a chunk's rows.
_CHUNKS, _LEAST_ROWS, _MOST_ROWS = 64, 2**14, 2**19
#: A task holds one chunk of every result: at most this many values.
_TASK_VALUES = 2**22
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_ORIGIN_BATCH = 2**16


class Copied(NamedTuple):
    """A column beside the results: one that is kept, or part of each row's origin."""

    name: str
    #: Gives consecutive NumPy or Arrow arrays, all of one type. The first has no rows.
    batches: Callable[[], Iterator[Any]]
    #: The time zone of times that are given in UTC without one.
    zone: str | None = None


def _origin(source: Source) -> list[Copied]:
    """Where rows come from several files, each one's file and its position there, from 0."""
    if len(source.files) < 2:
        return []

    def batches(values: Callable[[str, np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        yield values("", np.arange(0))
        for file, n_rows in source.files:
            for first in range(0, n_rows, _ORIGIN_BATCH):
                yield values(file, np.arange(first, min(first + _ORIGIN_BATCH, n_rows)))

    return [
        Copied(
            "source_file", partial(batches, lambda file, rows: np.full(len(rows), file, object))
        ),
        Copied("source_row", partial(batches, lambda file, rows: rows)),
    ]


class Cursor:
    """Hands out a column's values a given number of rows at a time."""

    def __init__(self, column: Copied) -> None:
        self._batches = column.batches()
        self._rest = next(self._batches)

    def take(self, n_rows: int) -> list[Any]:
        """Arrays that hold the next `n_rows` rows between them. There is at least one."""
        pieces = [self._rest[:0]]
        while n_rows:
            if not len(self._rest):
                self._rest = next(self._batches)
            pieces.append(self._rest[:n_rows])
            self._rest, n_rows = self._rest[n_rows:], n_rows - len(pieces[-1])
        return pieces


class Contents:
    """The columns of an output for `source`. `as_arrays` is for zarr and NetCDF, not tables."""

    def __init__(
        self, source: Source, results: Results, keep: Sequence[str], as_arrays: bool
    ) -> None:
        self.source, self.grid = source, source.grid
        self.results = dict(results) if isinstance(results, Mapping) else {n: {} for n in results}
        self.dims = self.grid.dims if self.grid else ("row",)
        self.shape = self.grid.shape if self.grid else (source.n_rows,)
        coordinates = [*self.grid.variables, *self.dims] if self.grid else []
        if clash := [name for name in self.results if name in coordinates]:
            raise ValueError(
                f"the grid has a coordinate {clash[0]!r}, as the results do: rename it"
            )
        keep = [name for name in dict.fromkeys(keep) if name not in coordinates]
        origins = _origin(source)
        if clash := [n for n in keep if n in (*self.results, *(c.name for c in origins))]:
            raise ValueError(f"cannot keep {clash[0]!r}: the output has a column of that name")
        if as_arrays and (clash := [n for n in keep if "/" in n or n in ("", ".", "..")]):
            raise ValueError(f"cannot keep {clash[0]!r}, which cannot name an array: write a table")
        self.copied = [*origins, *_kept(source, keep, as_arrays)]

        rows = min(max(source.n_rows // _CHUNKS, _LEAST_ROWS), _MOST_ROWS)
        rows = min(rows, max(_TASK_VALUES // len(self.results), 1))
        #: The shape of an array's chunks, and the range of rows in each.
        self.chunks, self.ranges = row_chunks(self.shape, rows)

    @cached_property
    def coordinates(self) -> Any:
        """The grid's `Coordinates`, or None."""
        if not self.grid:
            return None
        from dsgp.data.write.coordinates import Coordinates

        return Coordinates(self.grid, self.source.dataset)

    def attributes(self, name: str) -> dict[str, Any]:
        """The CF attributes of a result or a copied column."""
        return {**self.results.get(name, {}), **(self.coordinates.links if self.grid else {})}

    def encoded(self, column: Copied) -> tuple[np.dtype, dict[str, Any], Iterator[Any]]:
        """A copied column as CF stores it: its type, its attributes, and (box, values) pairs."""
        cursor = Cursor(column)
        dtype = stored = cursor.take(0)[0].dtype
        attributes = self.attributes(column.name)
        if dtype.kind in "mM":
            stored, unit = np.dtype(np.int64), _TIME_UNITS[np.datetime_data(dtype)[0]]
            since_1970 = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
            attributes |= since_1970 if dtype.kind == "M" else {"units": unit, "dtype": str(dtype)}
            attributes |= {"time_zone": column.zone} if column.zone else {}
        elif dtype.kind == "b":
            stored, attributes = np.dtype(np.int8), attributes | {"dtype": "bool"}
        pieces = (
            piece
            for start, stop in self.ranges
            for piece in in_boxes(
                self.shape, start, np.concatenate(cursor.take(stop - start)).astype(stored)
            )
        )
        return stored, attributes, pieces


def _kept(source: Source, names: Sequence[str], as_numpy: bool) -> list[Copied]:
    if not names:
        return []
    if source.dataset is None:
        raise ValueError(f"the data is one array, so it has no column {names[0]!r} to keep")
    check_names(source.dataset, names)
    require("pyarrow", "tables")
    from dsgp.data.write.kept import kept_column

    return [kept_column(source, name, as_numpy) for name in names]


def in_boxes(shape: Sequence[int], start: int, values: np.ndarray) -> Iterator[tuple[Box, Any]]:
    """The values of consecutive rows from `start`, cut and shaped to fit boxes of an array."""
    for box in boxes(shape, start, start + len(values)):
        size = np.prod(box_shape(box))
        yield box, values[:size].reshape(box_shape(box))
        values = values[size:]
