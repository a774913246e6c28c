"""Some of a source's rows, picked by their keys, as a source of their own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsgp.data.batches import BATCH_VALUES
from dsgp.data.levels import recode
from dsgp.data.schema import Schema
from dsgp.data.source import Part, Range, Rows, Source

#: From (n, K) keys to the (n,) mask of the rows that are picked. A blank key is never picked.
Selection = Callable[[np.ndarray], np.ndarray]


class RowNumbers(Source):
    """One column, of each row's position."""

    in_memory = True

    def __init__(self, n_rows: int) -> None:
        self.n_rows, self.schema = n_rows, Schema.unnamed(1)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        for first in range(start, stop, BATCH_VALUES):
            yield Rows(np.arange(first, min(first + BATCH_VALUES, stop), dtype=float)[:, None])


class Subset(Source):
    """The rows of `source` whose `keys` are picked.

    `segments` is (runs, 3): the start and stop of each run of the source's rows, and how many of
    them are picked. `schema` may have fewer levels than the source's.
    """

    def __init__(
        self, source: Source, keys: Source, pick: Selection, segments: np.ndarray, schema: Schema
    ) -> None:
        self._source, self._keys, self._pick = source, keys, pick
        self._segments = segments[segments[:, 2] > 0]
        self._ends = np.cumsum(self._segments[:, 2])
        self.n_rows, self.schema = int(self._ends[-1]), schema
        self.has_variance = source.has_variance
        self.has_weight, self.has_exposure = source.has_weight, source.has_exposure
        self.in_memory = source.in_memory and keys.in_memory

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        return iter(self.parts([(start, stop)])[1][0])

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        from dask.task_spec import Task

        covers, cuts = [], []
        for start, stop in ranges:
            low, high = np.searchsorted(self._ends, [start, stop - 1], side="right")
            covers.append((int(self._segments[low, 0]), int(self._segments[high, 1])))
            cuts.append((int(self._ends[low] - self._segments[low, 2]), covers[-1][0], start, stop))
        (graph, rows), (more, keys) = self._source.parts(covers), self._keys.parts(covers)
        jobs: list[Any] = [
            (*pair, self._pick, self.schema, *cut)
            for *pair, cut in zip(rows, keys, cuts, strict=True)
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
    """The picked rows of one task's `rows`, which start at the source's row number `row`.

    The first of them is the subset's row number `offset`.
    """

    def __init__(
        self, rows: Part, keys: Part, pick: Selection, schema: Schema, offset: int, row: int
    ) -> None:
        self._rows, self._keys, self._pick = rows, keys, pick
        self._offset, self._row, self.schema = offset, row, schema

    def _positions(self) -> np.ndarray:
        masks = [np.isfinite(keys.x).all(axis=1) & self._pick(keys.x) for keys in self._keys]
        return np.flatnonzero(np.concatenate(masks))

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        positions, seen = self._positions()[start - self._offset : stop - self._offset], 0
        for batch in self._rows:
            low, high = np.searchsorted(positions, [seen, seen + len(batch.x)])
            rows, seen = batch.take(positions[low:high] - seen), seen + len(batch.x)
            yield rows.replace(x=self._recoded(rows.x))

    def _recoded(self, x: np.ndarray) -> np.ndarray:
        """x, changed in place to the subset's codes. A level that it lacks counts as missing."""
        pairs = zip(self._rows.source.schema.columns, self.schema.columns, strict=True)
        for i, (column, wanted) in enumerate(pairs):
            if column.levels != wanted.levels:
                x[:, i] = recode(x[:, i], column.levels, wanted.levels)
        return x

    def locate(self, role: str, row: int, column: int = 0) -> str:
        row = self._row + int(self._positions()[row - self._offset])
        return self._rows.source.locate(role, row, column)


def _part(*arguments: Any) -> Part:
    """From `_Cover`'s arguments, then the range of the subset's rows."""
    return Part(_Cover(*arguments[:-2]), *arguments[-2:])
