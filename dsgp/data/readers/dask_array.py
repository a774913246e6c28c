"""Dask arrays: their own graph makes the rows that each task needs."""

from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from dsgp.compat import as_tasks
from dsgp.data.batches import as_rows, join
from dsgp.data.boxes import overlaps
from dsgp.data.options import Options
from dsgp.data.readers.arrays import unmasked
from dsgp.data.readers.fields import Field, FieldInfo, MemoryField
from dsgp.data.readers.zarr.guards import guarded, locations_in
from dsgp.data.storage import cache


class DaskField(Field):
    lazy = True

    def __init__(self, array: Any, label: str, options: Options, name: str = "") -> None:
        self.locations = locations_in(array)
        array = guarded(array, options) if self.locations else array
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        if array.dtype.kind in "OSUT":
            array = array.astype(np.float64)
        layout = f"{array.dtype}, {array.npartitions} Dask chunks"
        self.info = FieldInfo.of_array(label, name, array.shape, array.dtype, layout)
        self.array = array.rechunk({1: -1}) if array.numblocks[1:] > (1,) else array
        self.edges = [0, *accumulate(map(int, self.array.chunks[0]))]
        self._token = cache.new_token()

    def read(self, start: int, stop: int) -> np.ndarray:
        def block(i: int) -> cache.Block:
            return cache.block((self._token, i), lambda: [_rows(self.array.blocks[i].compute())])

        return join([block(i)[first:last] for i, first, last in overlaps(self.edges, start, stop)])

    def graph(self) -> dict[Any, Any]:
        array = self.array
        return as_tasks(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))

    def for_task(self, start: int, stop: int) -> Any:
        found, rest = overlaps(self.edges, start, stop), (0,) * (self.array.ndim - 1)
        like = MemoryField(np.empty((0, len(self.columns))), self.info, start)
        wanted = [(first, last, self.edges[i + 1] - self.edges[i]) for i, first, last in found]
        return Task(
            None,
            _gather,
            like,
            wanted,
            *(TaskRef((self.array.name, i, *rest)) for i, _, _ in found),
        )


def _rows(block: Any) -> np.ndarray:
    return as_rows(unmasked(block))


def _gather(like: MemoryField, wanted: list[tuple[int, int, int]], *blocks: Any) -> Field:
    """A task's rows. For each of the `blocks`, `wanted` has a range of its rows and its length."""
    pieces = []
    for block, (first, last, n_rows) in zip(blocks, wanted, strict=True):
        if len(block) != n_rows:
            raise ValueError(
                f"a chunk of {like.label} has {len(block)} rows where {n_rows} were expected: "
                "a Dask collection must give the same rows each time. Call .persist() on it"
            )
        pieces.append(_rows(block[first:last]))
    return MemoryField(join(pieces or [like.values]), like.info, like.first)
