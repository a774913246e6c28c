"""A source put together from the columns of any fields."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np

from dsgp.data.readers.fields import BATCH_VALUES, Field, Ref, recode, side_by_side
from dsgp.data.schema import Schema
from dsgp.data.source import Part, Range, Rows, Source
from dsgp.data.storage import cache

Pick = tuple[int, int]  # a position in `fields`, and a column of that field


class FieldSource(Source):
    """Inputs, a target and a variance, each picked from some field. A variance may be constant."""

    def __init__(
        self, schema: Schema, x: Sequence[Ref], y: Ref | None, variance: Ref | float | None
    ) -> None:
        refs = [ref for ref in (*x, y, variance) if isinstance(ref, Ref)]
        self.fields = list(dict.fromkeys(ref.field for ref in refs))
        self.schema, self.n_rows = schema, self.fields[0].n_rows
        for field in self.fields:
            if field.n_rows != self.n_rows:
                raise ValueError(
                    f"inconsistent numbers of samples: {self.fields[0].label} has "
                    f"{self.n_rows:,} rows, but {field.label} has {field.n_rows:,}"
                )
        position = {field: i for i, field in enumerate(self.fields)}
        self.x: list[Pick] = [(position[field], at) for field, at in x]
        self.y = (position[y.field], y.at) if y else None
        self.variance = (
            (position[variance.field], variance.at) if isinstance(variance, Ref) else variance
        )
        self.has_variance = variance is not None
        #: `read` works in the process that opened the source, with no Dask graph to compute first.
        self.readable = not any(field.lazy for field in self.fields)
        held = [ref.field.in_memory for ref in (refs if y else x)]
        self.in_memory = self.readable and any(held)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        width = max(sum(len(f.columns) for f in self.fields), len(self.schema.columns))
        size = max(BATCH_VALUES // width, 1)
        step = max(self.fields, key=lambda field: len(field.columns)).step
        size = max(size // step, 1) * step if step <= 2 * size else size
        edges = [start, *range(start - start % size + size, stop, size), stop]
        for first, last in pairwise(edges if stop > start else []):
            blocks = [field.read(first, last) for field in self.fields]
            y, variance = (
                None if pick is None else self.gather(blocks, [pick])[:, 0]
                for pick in (self.y, self.variance)
            )
            if self.y and y is not None and self.schema.labels:
                y = recode(y, self.fields[self.y[0]].columns[self.y[1]].levels, self.schema.labels)
            yield Rows(self._inputs(blocks), y, variance)

    @staticmethod
    def gather(blocks: list[np.ndarray], picks: Sequence[Any]) -> np.ndarray:
        """Columns of the fields' `blocks`, or a constant, in C order and float64."""
        if not isinstance(picks[0], tuple):
            return np.full((len(blocks[0]), 1), picks[0])
        (i, left), n = picks[0], len(picks)
        if list(picks) == [(i, at) for at in range(left, left + n)]:
            return np.ascontiguousarray(blocks[i][:, left : left + n], np.float64)
        return side_by_side([blocks[i][:, at] for i, at in picks])

    def _inputs(self, blocks: list[np.ndarray]) -> np.ndarray:
        if not any(column.levels for column in self.schema.columns):
            return self.gather(blocks, self.x)
        inputs = []
        for column, (i, at) in zip(self.schema.columns, self.x, strict=True):
            values = blocks[i][:, at]
            if column.kind == "text":  # a level that training did not see becomes NaN
                values = recode(values, self.fields[i].columns[at].levels, column.levels)
            inputs.append(values)
        return side_by_side(inputs)

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        bare = copy(self)
        bare.fields, bare.grid, bare.dataset, bare.locations, bare.files = [], None, None, (), ()
        cuts: list[Any] = [(*r, *(field.cut(*r) for field in self.fields)) for r in ranges]
        if self.readable:
            return {}, [_part(bare, *cut) for cut in cuts]

        from dask.task_spec import Task, TaskRef

        graph = {key: task for field in self.fields for key, task in field.graph().items()}
        name = f"rows-{cache.new_token()}"
        graph.update({(name, i): Task((name, i), _part, bare, *cut) for i, cut in enumerate(cuts)})
        return graph, [TaskRef((name, i)) for i in range(len(cuts))]

    def locate(self, role: str, row: int, column: int = 0) -> str:
        pick = self.y if role == "y" else self.variance
        if role == "x":
            pick = self.x[column]
        if not isinstance(pick, tuple):
            return super().locate(role, row, column)
        return self.fields[pick[0]].where(row, pick[1])

    def shaped(self, values: Any, name: str) -> Any:
        return values if self.grid is None else self.grid.shaped(values, name)


def _part(bare: FieldSource, start: int, stop: int, *fields: Field) -> Part:
    source = copy(bare)
    source.fields, source.readable = list(fields), True
    return Part(source, start, stop)
