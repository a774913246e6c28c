"""A source put together from the columns of any fields."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np

from dsgp.data.batches import BATCH_VALUES, as_numbers, side_by_side
from dsgp.data.readers.fields import Conversion, Field, Ref, apply
from dsgp.data.schema import Schema
from dsgp.data.source import Part, Range, Rows, Source
from dsgp.data.storage import cache

#: A `Ref` as a task gets it: a position in `fields`, a column of that field, and its conversions.
Pick = tuple[int, int, tuple[Conversion, ...]]


class FieldSource(Source):
    """Rows picked from fields. For each array of `Rows`, `columns` has its refs, or a constant."""

    def __init__(self, schema: Schema, columns: Mapping[str, Sequence[Ref] | float]) -> None:
        self.refs = refs = {name: v for name, v in columns.items() if isinstance(v, Sequence)}
        self.fields = list(dict.fromkeys(ref.field for group in refs.values() for ref in group))
        self.schema, self.n_rows = schema, self.fields[0].n_rows
        for field in self.fields:
            if field.n_rows != self.n_rows:
                raise ValueError(
                    f"inconsistent numbers of samples: {self.fields[0].label} has "
                    f"{self.n_rows:,} rows, but {field.label} has {field.n_rows:,}"
                )
        position = {field: i for i, field in enumerate(self.fields)}
        self.picks = {
            name: [(position[r.field], r.at, r.conversions) for r in group]
            for name, group in refs.items()
        }
        self.constants = {name: value for name, value in columns.items() if name not in refs}
        self.has_variance = "variance" in columns
        self.has_weight, self.has_exposure = "weight" in columns, "exposure" in columns
        #: `read` works in the process that opened the source, with no Dask graph to compute first.
        self.readable = not any(field.lazy for field in self.fields)
        # A prediction is in memory if its inputs are, wherever a variance beside them is.
        deciding = self.fields if "y" in refs else [ref.field for ref in refs["x"]]
        self.in_memory = self.readable and any(field.in_memory for field in deciding)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        # A batch is a whole number of the widest field's chunks, unless those are too large.
        size = max(BATCH_VALUES // sum(len(field.columns) for field in self.fields), 1)
        step = max(self.fields, key=lambda field: len(field.columns)).step
        size = max(size // step, 1) * step if step <= 2 * size else size
        edges = [start, *range(start - start % size + size, stop, size), stop]
        for first, last in pairwise(edges if stop > start else []):
            blocks = [as_numbers(field.read(first, last)) for field in self.fields]
            arrays = {name: np.full(last - first, value) for name, value in self.constants.items()}
            for name, picks in self.picks.items():
                values = _gather(blocks, picks)
                arrays[name] = values if name == "x" or len(picks) > 1 else values[:, 0]
            yield Rows(**arrays)

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        bare = copy(self)  # without what is large and only the driver needs
        bare.fields, bare.grid, bare.dataset, bare.locations, bare.files = [], None, None, (), ()
        bare.options, bare.refs = None, {}
        cuts: list[Any] = [(*r, *(field.for_task(*r) for field in self.fields)) for r in ranges]
        if self.readable:
            return {}, [_part(bare, *cut) for cut in cuts]

        from dask.task_spec import Task, TaskRef

        graph = {key: task for field in self.fields for key, task in field.graph().items()}
        name = f"rows-{cache.new_token()}"
        graph.update({(name, i): Task((name, i), _part, bare, *cut) for i, cut in enumerate(cuts)})
        return graph, [TaskRef((name, i)) for i in range(len(cuts))]

    def locate(self, role: str, row: int, column: int = 0) -> str:
        if role not in self.picks:
            return super().locate(role, row, column)
        i, at, _ = self.picks[role][column]
        return self.fields[i].where(row, at)

    def shaped(self, values: Any, name: str) -> Any:
        return values if self.grid is None else self.grid.shaped(values, name)


def _gather(blocks: Sequence[np.ndarray], picks: Sequence[Pick]) -> np.ndarray:
    """Columns of the fields' `blocks`, in C order and float64. Adjacent ones are not copied."""
    (i, left, _), n = picks[0], len(picks)
    if list(picks) == [(i, at, ()) for at in range(left, left + n)]:
        return np.ascontiguousarray(blocks[i][:, left : left + n], np.float64)
    return side_by_side([apply(conversions, blocks[i][:, at]) for i, at, conversions in picks])


def _part(bare: FieldSource, start: int, stop: int, *fields: Field) -> Part:
    source = copy(bare)
    source.fields, source.readable = list(fields), True
    return Part(source, start, stop)
