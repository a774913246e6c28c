"""The rows of a source whose time lies in an interval, as a source of their own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsgp.data.readers.fields import recode
from dsgp.data.schema import Schema
from dsgp.data.source import Part, Range, Rows, Source


@dataclass(frozen=True)
class Selection:
    """Times from `first` to `last`, both included, and the inputs of `schema`."""

    first: float
    last: float
    schema: Schema


class Window(Source):
    """`times` has one column. `segments` lists (start, stop, rows selected) for runs of rows."""

    def __init__(
        self, source: Source, times: Source, selection: Selection, segments: np.ndarray
    ) -> None:
        self._source, self._times, self._selection = source, times, selection
        self._segments = segments[segments[:, 2] > 0]
        self._ends = np.cumsum(self._segments[:, 2])
        self.n_rows, self.schema = int(self._ends[-1]), selection.schema
        self.has_variance = source.has_variance
        self.has_weight, self.has_exposure = source.has_weight, source.has_exposure
        self.in_memory = source.in_memory and times.in_memory

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        return iter(self.parts([(start, stop)])[1][0])

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        from dask.task_spec import Task

        covers, cuts = [], []
        for start, stop in ranges:
            low, high = np.searchsorted(self._ends, [start, stop - 1], side="right")
            covers.append((int(self._segments[low, 0]), int(self._segments[high, 1])))
            cuts.append((int(self._ends[low] - self._segments[low, 2]), covers[-1][0], start, stop))
        (graph, rows), (more, times) = self._source.parts(covers), self._times.parts(covers)
        jobs: list[Any] = [
            (*pair, self._selection, *cut) for *pair, cut in zip(rows, times, cuts, strict=True)
        ]
        if graph or more:
            return graph | more, [Task(None, _part, *job) for job in jobs]
        return {}, [_part(*job) for job in jobs]


def with_levels(schema: Schema, codes: Mapping[int, np.ndarray]) -> Schema:
    """The schema in which the text column at each position keeps only the levels of these codes."""
    columns = list(schema.columns)
    for i, kept in codes.items():
        columns[i] = replace(columns[i], levels=tuple(columns[i].levels[int(c)] for c in kept))
    return replace(schema, columns=tuple(columns))


class _Cover(Source):
    """One task's share of a window: it starts at the window's row `offset`, the source's `row`."""

    def __init__(
        self, rows: Part, times: Part, selection: Selection, offset: int, row: int
    ) -> None:
        self._rows, self._times, self._selection = rows, times, selection
        self._offset, self._row, self.schema = offset, row, selection.schema

    def _positions(self) -> np.ndarray:
        times = np.concatenate([rows.x[:, 0] for rows in self._times])
        return np.flatnonzero((times >= self._selection.first) & (times <= self._selection.last))

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        positions, seen = self._positions()[start - self._offset : stop - self._offset], 0
        for batch in self._rows:
            low, high = np.searchsorted(positions, [seen, seen + len(batch.x)])
            rows, seen = batch.take(positions[low:high] - seen), seen + len(batch.x)
            yield rows.replace(x=self._recoded(rows.x))

    def _recoded(self, x: np.ndarray) -> np.ndarray:
        """x, changed in place to the window's codes. A level that it lacks counts as missing."""
        pairs = zip(self._rows.source.schema.columns, self.schema.columns, strict=True)
        for i, (column, wanted) in enumerate(pairs):
            if column.levels != wanted.levels:
                x[:, i] = recode(x[:, i], column.levels, wanted.levels)
        return x

    def locate(self, role: str, row: int, column: int = 0) -> str:
        row = self._row + int(self._positions()[row - self._offset])
        return self._rows.source.locate(role, row, column)


def _part(
    rows: Part, times: Part, selection: Selection, offset: int, row: int, start: int, stop: int
) -> Part:
    return Part(_Cover(rows, times, selection, offset, row), start, stop)
