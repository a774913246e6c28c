"""A source put together from the columns of any fields."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from dsgp.data import cache
from dsgp.data.fields import BATCH_VALUES, Field, Ref, recode, side_by_side
from dsgp.data.schema import Schema
from dsgp.data.source import Part, Range, Rows, Source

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
        self.readable = not any(field.lazy for field in self.fields)
        held = [ref.field.in_memory for ref in (refs if y else x)]
        self.in_memory = self.readable and any(held)
        self._x_is_a_field = list(x) == x[0].field.refs and all(
            column.kind != "text" for column in schema.columns
        )

    def blocks(self, start: int, stop: int) -> Iterator[list[np.ndarray]]:
        """Each field's values, a batch of rows at a time."""
        width = max(sum(len(f.columns) for f in self.fields), len(self.schema.input_names))
        size = max(BATCH_VALUES // width, 1)
        step = max(self.fields, key=lambda field: len(field.columns)).step
        size = max(size // step, 1) * step if step <= 2 * size else size
        edges = [start, *range(start - start % size + size, stop, size), stop]
        for first, last in pairwise(edges if stop > start else []):
            yield [field.read(first, last) for field in self.fields]

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        for blocks in self.blocks(start, stop):
            y, variance = (
                None if pick is None else np.ascontiguousarray(self.column(blocks, pick), float)
                for pick in (self.y, self.variance)
            )
            yield Rows(self._inputs(blocks), y, variance)

    def _inputs(self, blocks: list[np.ndarray]) -> np.ndarray:
        if self._x_is_a_field:
            return np.ascontiguousarray(blocks[0], np.float64)
        inputs = []
        for column, (i, at) in zip(self.schema.columns, self.x, strict=True):
            values = blocks[i][:, at]
            if column.kind == "text":
                codes = recode(values, self.fields[i].columns[at].levels, column.levels)
                blank = codes * 0  # NaN where the text is missing or was not seen in training
                inputs += [blank + (codes == code) for code in range(len(column.levels))]
            else:
                inputs.append(values)
        return side_by_side(inputs)

    @staticmethod
    def column(blocks: list[np.ndarray], pick: Pick | float) -> np.ndarray:
        if isinstance(pick, tuple):
            return blocks[pick[0]][:, pick[1]]
        return np.full(len(blocks[0]), pick)

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        bare = copy(self)
        bare.fields, bare.grid, bare.locations = [], None, ()
        cuts: list[Any] = [(*r, *(field.cut(*r) for field in self.fields)) for r in ranges]
        if self.readable:
            return {}, [_part(bare, *cut) for cut in cuts]

        from dask.task_spec import Task, TaskRef

        graph = {key: task for field in self.fields for key, task in field.graph().items()}
        name = f"rows-{cache.new_token()}"
        graph.update({(name, i): Task((name, i), _part, bare, *cut) for i, cut in enumerate(cuts)})
        return graph, [TaskRef((name, i)) for i in range(len(cuts))]

    def locate(self, role: Literal["x", "y", "variance"], row: int, column: int = 0) -> str:
        pick, note = self.y if role == "y" else self.variance, ""
        if role == "x":
            named = self.schema.input_columns[column]
            pick = self.x[self.schema.columns.index(named)]
            note = " (blank, or text not seen in training)" if named.kind == "text" else ""
        if not isinstance(pick, tuple):
            return super().locate(role, row, column)
        return self.fields[pick[0]].where(row, pick[1]) + note

    def shaped(self, values: Any, name: str) -> Any:
        return values if self.grid is None else self.grid.shaped(values, name)


def _part(bare: FieldSource, start: int, stop: int, *fields: Field) -> Part:
    source = copy(bare)
    source.fields, source.readable = list(fields), True
    return Part(source, start, stop)
