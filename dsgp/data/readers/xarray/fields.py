"""An xarray variable as columns, with a row for each point of a grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dsgp.data.batches import BATCH_VALUES, as_numbers, join, read_blocks
from dsgp.data.boxes import boxes
from dsgp.data.options import Options
from dsgp.data.readers.fields import Field, FieldInfo, MemoryField
from dsgp.data.readers.xarray.cf import Conventions
from dsgp.data.readers.xarray.grid import broadcast_rows
from dsgp.data.readers.xarray.handle import DatasetHandle
from dsgp.data.readers.zarr.guards import arrays_in, guarded, replace_arrays
from dsgp.data.storage import cache

#: A variable of up to this many values is loaded whole.
SMALL = 2**17
#: A Dask variable of up to 1 / SMALLER_IF_LAZY of that is, since each task is then sent a copy.
SMALLER_IF_LAZY = 128
#: The most values that are decoded at once for the sake of reading whole chunks.
LARGEST_BLOCK = 2**24
#: The size of the chunks of rows that a Dask variable is flattened into.
DASK_CHUNK_BYTES = 2**25


class _BroadcastVariable(Field):
    """A variable, repeated along the dimensions of the grid that it lacks.

    `sizes` are the grid's. A dimension of the variable that is not among them makes its columns.
    """

    def __init__(self, variable: Any, name: str, label: str, sizes: Mapping[str, int]) -> None:
        self.name, label = name, f"variable {name!r} of {label}"
        self.dims, self.shape = tuple(sizes), tuple(sizes.values())
        self.conventions = Conventions(variable)
        other = [n for dim, n in variable.sizes.items() if dim not in sizes]
        layout = f"{variable.dtype} on ({', '.join(variable.dims)})"
        if chunks := variable.encoding.get("preferred_chunks"):
            layout += f", chunks of {tuple(chunks.values())}"
        info = FieldInfo.of_array(label, name, (prod(self.shape), *other), variable.dtype, layout)
        self.info = replace(info, columns=tuple(map(self.conventions.describe, info.columns)))

    def _rows(self, variable: Any, start: int, stop: int) -> np.ndarray:
        numbers = self.conventions.numbers
        found = boxes(self.shape, start, stop)
        return as_numbers(join([broadcast_rows(variable, self.dims, b, numbers) for b in found]))

    def where(self, row: int, column: int) -> str:
        point = zip(self.dims, np.unravel_index(row, self.shape), strict=True)
        return f"{super().where(row, column)} ({', '.join(f'{d}[{i}]' for d, i in point)})"


class HeldVariable(_BroadcastVariable):
    """A variable of an xarray object in this process."""

    def __init__(self, variable: Any, name: str, label: str, sizes: Mapping[str, int]) -> None:
        super().__init__(variable, name, label, sizes)
        self.variable = variable

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows(self.variable, start, stop)

    def for_task(self, start: int, stop: int) -> Field:
        if self.variable.size <= min(stop - start, SMALL) or stop == start:
            return self
        return MemoryField(self.read(start, stop), self.info, start)


class StoredVariable(_BroadcastVariable):
    """A variable on disk. It is decoded once, in blocks of whole chunks where those are small."""

    def __init__(
        self,
        handle: DatasetHandle,
        name: str,
        label: str,
        sizes: Mapping[str, int],
        options: Options,
        index_guards: Sequence[Any],
    ) -> None:
        """`index_guards` watch the zarr arrays of a variable that xarray loads on opening."""
        variable = handle.dataset().variables[name]
        super().__init__(variable, name, label, sizes)
        self.handle, self.token = handle, cache.new_token()
        self.sizes, self.small = dict(variable.sizes), variable.size <= SMALL
        self.guards = {found.location: found.guard(options) for found in arrays_in(variable)}
        self.index_guards = index_guards
        width = len(self.columns)
        depth = variable.encoding.get("preferred_chunks", {}).get(self.dims[0], 1)
        slab = max(depth * prod(self.shape[1:]), 1)  # the rows in one layer of chunks
        self.block = min(max(BATCH_VALUES // (slab * width), 1) * slab, LARGEST_BLOCK // width)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.small:
            return self._rows(cache.handles.get(self.token, self._load), start, stop)
        if self.columns[0].kind == "text":
            return self._decode(start, stop)
        return read_blocks(start, stop, self.block, self._block)

    def _block(self, first: int) -> cache.Block:
        last = min(first + self.block, self.n_rows)
        return cache.block((self.token, first), lambda: [self._decode(first, last)], 8 * self.block)

    def _reopen(self) -> Any:
        """The variable at the size that it had when it was opened."""
        variable = self.handle.dataset().variables[self.name].to_base_variable()
        for guard in self.index_guards:
            guard.check()
        if any(variable.sizes.get(dim, 0) < n for dim, n in self.sizes.items()):
            raise ValueError(f"{self.label} has shrunk since it was opened")
        variable = variable.isel({dim: slice(0, n) for dim, n in self.sizes.items()})
        return replace_arrays(variable, lambda found: self.guards[found.location])

    def _load(self) -> Any:
        return self.handle.read(lambda: self._reopen().compute(scheduler="sync"))

    def _decode(self, start: int, stop: int) -> np.ndarray:
        def rows() -> np.ndarray:
            return self._rows(cache.handles.get(self.token, self._reopen), start, stop)

        return self.handle.read(rows)


def held_field(
    variable: Any, name: str, label: str, sizes: Mapping[str, int], options: Options
) -> Field:
    """The field for a variable of an xarray object, which may be in memory, lazy or Dask."""
    if variable.chunks and variable.size > SMALL // SMALLER_IF_LAZY and variable.dtype.kind != "O":
        return _dask_field(variable, name, label, sizes, options)
    variable = guarded(variable, options)
    return HeldVariable(variable.compute() if variable.chunks else variable, name, label, sizes)


def _dask_field(
    variable: Any, name: str, label: str, sizes: Mapping[str, int], options: Options
) -> Field:
    from dsgp.data.readers.dask_array import DaskField

    conventions = Conventions(variable)
    other = {dim: n for dim, n in variable.sizes.items() if dim not in sizes}
    numbers = variable.copy(data=conventions.numbers_of(variable.data))
    array = numbers.set_dims({**sizes, **other}).data
    if len(sizes) > 1:
        array = array.rechunk(("auto", *[-1] * (array.ndim - 1)), block_size_limit=DASK_CHUNK_BYTES)
    label = f"variable {name!r} of {label}"
    field = DaskField(array.reshape(-1, *other.values()), label, options, name)
    return field.with_info(columns=tuple(map(conventions.describe, field.columns)))
