"""xarray's variables as columns: NetCDF files, stores that xarray wrote, and xarray objects."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray

from dsgp import forking
from dsgp.data.boxes import boxes
from dsgp.data.readers.arrays import with_text_parsed
from dsgp.data.readers.fields import (
    BATCH_VALUES,
    Dataset,
    Field,
    MemoryField,
    Options,
    Ref,
    as_numbers,
    join,
    read_blocks,
)
from dsgp.data.readers.xarray.grid import Grid, spread
from dsgp.data.readers.zarr.lost_chunks import guarded, locations_behind, stored_behind
from dsgp.data.schema import Column
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location

#: What NetCDF gives for a float that was never written, and xarray passes on.
NETCDF_FILL = 9.969209968386869e36
#: A variable of up to this many values is loaded whole.
SMALL = 2**17
#: The most values that are decoded at once for the sake of reading whole chunks.
LARGEST_BLOCK = 2**24
_NETCDF = forking.Lock()
#: How the pieces of one grid are put together.
_JOINING: Any = {
    "join": "exact",
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "no_conflicts",
    "combine_attrs": "override",
}


class Reopened:
    """A data set on disk, which each process opens for itself. `guards` know its zarr arrays."""

    def __init__(
        self, location: Location, opener: Callable[[], Any], guards: Mapping[str, Any] | None = None
    ) -> None:
        self.location, self.opener, self.guards = location, opener, guards or {}
        self.token = cache.new_token()

    def dataset(self) -> Any:
        try:
            return cache.handles.get(self.token, lambda: self.location.attempt(self.opener))
        except FileNotFoundError:
            raise self.location.unseen() from None

    def run(self, action: Callable[[], Any]) -> Any:
        """Read something. A local NetCDF file is then closed, since HDF5 locks an open one."""
        if self.guards or not self.location.local:
            return self.location.attempt(action)
        with _NETCDF:
            close = self.dataset()._close  # `close` itself works only once
            try:
                return self.location.attempt(action)
            finally:
                if close:
                    close()


def _unwritten_as_nan(values: Any) -> Any:
    if values.dtype.kind != "f" or values.itemsize <= 2:
        return values
    return np.where(values == NETCDF_FILL, np.nan, values)


class _Spread(Field):
    """A variable, repeated along the dimensions of the grid that it lacks."""

    def __init__(self, variable: Any, name: str, label: str, sizes: Mapping[str, int]) -> None:
        self.name, self.label = name, f"variable {name!r} of {label}"
        self.dims, self.shape = tuple(sizes), tuple(sizes.values())
        self.variable = variable
        other = [n for dim, n in variable.sizes.items() if dim not in sizes]
        # Dates in a climate model's calendar are objects.
        objects = variable.dtype.kind == "O" and variable.size
        dates = objects and hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")
        self.describe_array(
            name, (prod(self.shape), *other), np.dtype("M8") if dates else variable.dtype
        )
        self.layout = f"{variable.dtype} on ({', '.join(variable.dims)})"
        if chunks := variable.encoding.get("preferred_chunks"):
            self.layout += f", chunks of {tuple(chunks.values())}"

    def _rows(self, variable: Any, start: int, stop: int) -> np.ndarray:
        values = join([spread(variable, self.dims, b) for b in boxes(self.shape, start, stop)])
        if values.dtype.kind == "O" and self.columns[0].kind == "time":
            import cftime

            values = cftime.date2num(values, "seconds since 1970-01-01").astype(np.float64)
        return as_numbers(_unwritten_as_nan(values))

    def where(self, row: int, column: int) -> str:
        point = zip(self.dims, np.unravel_index(row, self.shape), strict=True)
        return f"{super().where(row, column)} ({', '.join(f'{d}[{i}]' for d, i in point)})"


class HeldVariable(_Spread):
    """A variable of an xarray object in this process."""

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows(self.variable, start, stop)

    def cut(self, start: int, stop: int) -> Field:
        if self.variable.size <= min(stop - start, SMALL) or stop == start:
            return self
        return MemoryField.holding(self, self.read(start, stop), start)


class StoredVariable(_Spread):
    """A variable on disk. It is decoded once, in blocks of whole chunks where those are small."""

    def __init__(self, source: Reopened, name: str, label: str, sizes: Mapping[str, int]) -> None:
        variable = source.dataset().variables[name]
        super().__init__(variable, name, label, sizes)
        self.source, self.variable, self.token = source, None, cache.new_token()
        self.sizes, self.small = dict(variable.sizes), variable.size <= SMALL
        width = len(self.columns)
        depth = variable.encoding.get("preferred_chunks", {}).get(self.dims[0], 1)
        slab = max(depth * prod(self.shape[1:]), 1)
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

    def _open(self, wanted: Sequence[Mapping[str, slice]]) -> Any:
        """The variable at its pinned size, with no chunk lost among the `wanted` selections."""
        variable = self.source.dataset().variables[self.name].to_base_variable()
        pinned = {dim: slice(0, n) for dim, n in self.sizes.items()}
        if any(variable.sizes.get(dim, 0) < n for dim, n in self.sizes.items()):
            raise ValueError(f"{self.label} has shrunk since it was opened")
        for sides in wanted if self.name in self.source.guards else ():
            self.source.guards[self.name].check(tuple(sides.get(d, pinned[d]) for d in pinned))
        return variable.isel(pinned)

    def _load(self) -> Any:
        return self.source.run(lambda: self._open([{}]).compute(scheduler="sync"))

    def _decode(self, start: int, stop: int) -> np.ndarray:
        wanted = [dict(zip(self.dims, box, strict=True)) for box in boxes(self.shape, start, stop)]
        return self.source.run(lambda: self._rows(self._open(wanted), start, stop))


class Variables(Dataset):
    """A data set's variables and dimensions. The rows are the points of the target's grid."""

    def __init__(self, source: Any, label: str, options: Options) -> None:
        self.source, self.label, self.options = source, label, options
        self.stored = isinstance(source, Reopened)
        self.run = source.run if self.stored else operator.call
        self.data = self.run(source.dataset) if self.stored else source
        if isinstance(source, xarray.DataArray):
            self.target = "values" if source.name in (None, *source.coords) else str(source.name)
            self.data = source.to_dataset(name=self.target)
        elif isinstance(source, xarray.Coordinates):
            self.data = source.to_dataset()
        if not self.stored:
            held = self.data.variables.values()
            self.locations = [place for v in held for place in locations_behind(v._data)]
        self.names = [str(name) for name in dict.fromkeys([*self.data.variables, *self.data.dims])]
        self._adopted: set[str] = set()
        if "X" in self.data.data_vars and self.data["X"].ndim == 2:
            self.positional = True
            self.target, self.variance = (
                n if n in self.names else None for n in ("y", "y_variance")
            )

    def adopt(self, value: Any, role: str) -> Any:
        if not isinstance(value, xarray.DataArray):
            return value
        name = role if value.name in (None, *self.data.coords) else str(value.name)
        taken = {*self.data.variables, *self.data.dims}
        # Arithmetic keeps a name, so a variance can bear that of the variable it was made from.
        same = self.data.variables.get(name) is value.variable
        if same or (role == "y" and name in (self.target, value.name)):
            taken -= {name} - self._adopted - set(self.data.dims)
        while name in taken:
            name += "_"
        for dim in set(value.indexes) & set(self.data.coords):
            if not np.array_equal(value[dim], self.data[dim]):
                raise ValueError(f"{role} and {self.label} have different {dim!r} coordinates")
        self.data = self.data.assign({name: value.variable})
        self._adopted.add(name)
        self.names += [] if name in self.names else [name]
        return name

    def _dims(self, name: str) -> tuple[str, ...]:
        dims = self.data[name].dims if name in self.data.variables else (name,)
        return dims[:1] if self.positional and name == "X" else dims

    def inputs(self) -> list[str]:
        if self.positional:
            return ["X"]
        dims = self._dims(self.target) if self.target else tuple(self.data.dims)
        if dims == ("index",) or (len(dims) == 1 and dims[0] not in self.data.coords):  # a table
            others = [n for n in super().inputs() if n not in dims]
            return [name for name in others if self._dims(name) == dims] or list(dims)
        return list(dims)

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        used = dict.fromkeys(dim for name in names for dim in self._dims(name))
        models = (self._dims(n) for n in (self.target, *self.data.data_vars, *names) if n)
        model = next((dims for dims in models if set(used) <= set(dims)), tuple(used))
        if (
            self.target
            and self.target in names
            and (extra := set(used) - set(self._dims(self.target)))
        ):
            raise ValueError(
                f"the inputs vary along {sorted(extra)}, but the target {self.target!r} does not: "
                "select or average along that dimension first"
            )
        dims = [dim for dim in model if dim in used]
        if not dims:
            raise ValueError(f"{self.label} has no rows: {names} are single values")
        grid = Grid(self.data, dims, self.run)
        self.grid = grid if len(dims) > 1 or grid.variables or not self.stored else None
        return [self._field(name, dims, known).refs for name in names]

    def array(self, name: str) -> Field:
        """One variable as a plain array, rows first."""
        return self._field(name, self.data[name].dims[:1], {})

    def survey(self) -> list[Field]:
        names = [name for name in self.names if name in self.data.variables and self._dims(name)]
        return [self._field(name, self._dims(name), {}) for name in names]

    def _field(self, name: str, dims: Sequence[str], known: Mapping[str, Column]) -> Field:
        sizes = {dim: self.data.sizes[dim] for dim in dims}
        field: Field
        if self.stored and name in self.data.variables and name not in self._adopted:
            field = self.run(partial(StoredVariable, self.source, name, self.label, sizes))
        else:
            field = self._held(self.data[name].variable.to_base_variable(), name, sizes)
        return with_text_parsed(field, self.options, known)

    def _held(self, variable: Any, name: str, sizes: Mapping[str, int]) -> Field:
        if variable.chunks:
            variable = variable.copy(data=guarded(variable.data, self.options))
            if variable.size > SMALL // 128 and variable.dtype.kind != "O":
                return _lazy(variable, name, self.label, sizes)
            variable = variable.compute()
        elif stored := stored_behind(variable._data, self.options):
            stored.check(tuple(slice(0, n) for n in stored.shape))
        field = HeldVariable(variable, name, self.label, sizes)
        field.in_memory = not (self.stored or any(v.chunks for v in self.data.variables.values()))
        return field


def _lazy(variable: Any, name: str, label: str, sizes: Mapping[str, int]) -> Field:
    from dsgp.data.readers.dask_array import DaskField

    other = {dim: n for dim, n in variable.sizes.items() if dim not in sizes}
    array = _unwritten_as_nan(variable.set_dims({**sizes, **other}).data)
    if len(sizes) > 1:
        array = array.rechunk(("auto", *[-1] * (array.ndim - 1)), block_size_limit=2**25)
    return DaskField(array.reshape(-1, *other.values()), f"variable {name!r} of {label}", name)


def open_netcdf(locations: Sequence[Location], label: str, options: Options) -> Variables:
    return Variables(Reopened(locations[0], partial(_open_files, locations)), label, options)


def _open_files(locations: Sequence[Location]) -> Any:
    files: list[Any] = [place.url if place.local else place.open() for place in locations]
    try:
        if len(files) == 1:
            return xarray.open_dataset(files[0], cache=False, create_default_indexes=False)
        return xarray.open_mfdataset(files, **_JOINING)
    except ValueError as error:
        raise ValueError(f"cannot read {locations[0]} as NetCDF: {error}") from None


def combined(datasets: Sequence[Any], label: str) -> Any:
    try:
        return xarray.combine_by_coords(datasets, **_JOINING)
    except ValueError as error:
        raise ValueError(f"the parts of {label} do not make up one grid: {error}") from None


def join_stores(parts: Sequence[Variables], label: str, options: Options) -> Variables:
    """Several zarr stores that xarray wrote, as one grid."""
    opener = partial(_open_stores, [part.source.opener for part in parts], label, options)
    return Variables(Reopened(parts[0].source.location, opener), label, options)


def _open_stores(openers: Sequence[Callable[..., Any]], label: str, options: Options) -> Any:
    dataset = combined([opener(with_dask=True) for opener in openers], label)
    for variable in dataset.variables.values():
        if variable.chunks:
            variable.data = guarded(variable.data, options)
    return dataset
