"""An xarray data set as a `Dataset`: which variables are inputs, and which grid they lie on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray

from dsgp.data.batches import BATCH_VALUES
from dsgp.data.boxes import box_shape, boxes, row_chunks
from dsgp.data.options import Options
from dsgp.data.readers.arrays import ROLE_ARRAYS, with_text_parsed
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field, Ref
from dsgp.data.readers.xarray.cf import (
    Conventions,
    as_coordinate,
    check_dates,
    is_from_zarr,
    is_geographic,
)
from dsgp.data.readers.xarray.fields import StoredVariable, held_field
from dsgp.data.readers.xarray.grid import Grid, broadcast_rows
from dsgp.data.readers.xarray.handle import DatasetHandle
from dsgp.data.readers.zarr.guards import arrays_in, coordinate_guards, guarded, locations_in
from dsgp.data.schema import Column, Role


class Variables(Dataset):
    """A data set's variables and dimensions. The rows are the points of the target's grid."""

    def __init__(self, source: Any, label: str, options: Options) -> None:
        """`source` is an xarray object, or a `DatasetHandle`."""
        self.label, self.options = label, options
        self.handle = source if isinstance(source, DatasetHandle) else None
        self.data = self.handle.read(self.handle.dataset) if self.handle else source
        if isinstance(source, xarray.DataArray):
            self.target = "values" if source.name in (None, *source.coords) else str(source.name)
            self.data = source.to_dataset(name=self.target)
        elif isinstance(source, xarray.Coordinates):
            self.data = source.to_dataset()
        self._zarr_arrays = arrays_in(list(self.data.variables.values()))
        lazily = any(found.by_xarray for found in self._zarr_arrays)
        if lazily or any(map(is_from_zarr, self.data.variables.values())):
            # zarr lists arrays in the order in which their reads finish.
            self.data = self.data[sorted(self.data.variables, key=str)]
        self.locations = locations_in(self.data)
        self.names = [str(name) for name in dict.fromkeys([*self.data.variables, *self.data.dims])]
        self._attached: set[str] = set()
        if "X" in self.data.data_vars and self.data["X"].ndim == 2:
            self.positional = True
            self.target = "y" if "y" in self.names else None

    def usual_roles(self) -> dict[Role, list[str]]:
        roles = {
            r: [name] for r, name in ROLE_ARRAYS.items() if self.positional and name in self.names
        }
        return roles | ({"y": [self.target]} if self.target else {})

    def attach(self, value: Any, role: str) -> Any:
        if not isinstance(value, xarray.DataArray):
            return value
        name = role if value.name in (None, *self.data.coords) else str(value.name)
        taken = {*self.data.variables, *self.data.dims}
        # Arithmetic keeps a name, so a variance can bear that of the variable it was made from.
        same = self.data.variables.get(name) is value.variable
        if same or (role == "y" and name in (self.target, value.name)):
            taken -= {name} - self._attached - set(self.data.dims)
        while name in taken:
            name += "_"
        for dim in set(value.indexes) & set(self.data.coords):
            own = self.load(self.data.variables[dim])
            if not np.array_equal(as_coordinate(value[dim].variable), own):
                raise ValueError(f"{role} and {self.label} have different {dim!r} coordinates")
        self.data = self.data.assign({name: value.variable})
        self._attached.add(name)
        self.names += [] if name in self.names else [name]
        return name

    def _dims(self, name: str) -> tuple[str, ...]:
        """The dimensions along which a variable, or a dimension's position, has its rows."""
        dims = self.data.variables[name].dims if name in self.data.variables else (name,)
        return dims[:1] if self.positional and name == "X" else dims

    def inputs(self) -> list[str]:
        if self.positional:
            return ["X"]
        dims = self._dims(self.target) if self.target else tuple(self.data.dims)
        others = [n for n in super().inputs() if n not in dims and set(self._dims(n)) <= set(dims)]
        if dims == ("index",) or (len(dims) == 1 and dims[0] not in self.data.coords):  # a table
            return [name for name in others if self._dims(name)] or list(dims)
        return list(dict.fromkeys(name for dim in dims for name in self._inputs_along(dim, others)))

    def _inputs_along(self, dim: str, candidates: Sequence[str]) -> list[str]:
        """What says where a point is along `dim`.

        That is the first there is of: its own coordinate; the coordinates along it that are
        numbers or times; those that are text; its bare position.
        """
        variables = self.data.variables
        stacked = getattr(variables.get(dim), "level_names", None)
        if dim in variables and not stacked:
            return [dim]
        along = stacked or [
            name
            for name in candidates
            if name in variables and dim in self._dims(name)
            if name in self.data.coords or is_geographic(name, variables[name])
        ]
        ordered = [n for n in along if stacked or not Conventions(variables[n]).is_text]
        return list(ordered or along or [dim])

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        dims = self._grid_dims(names)
        grid = self._rows = Grid(self.data, dims, self.load)
        self.grid = grid if len(dims) > 1 or grid.variables or not self.handle else None
        return [self._field(name, dims, known).refs for name in names]

    def further_columns(self, names: Sequence[str]) -> list[list[Ref]]:
        dims = self._rows.dims
        for name in names:
            if extra := [dim for dim in self._dims(name) if dim not in dims]:
                raise ValueError(f"{name!r} varies along {extra}, as no input does")
        return [self._field(name, dims, {}).refs for name in names]

    def _grid_dims(self, names: Sequence[str]) -> list[str]:
        """The dimensions that the names use, in the order of the first variable that has all."""
        used = dict.fromkeys(dim for name in names for dim in self._dims(name))
        if not used:
            raise ValueError(f"{self.label} has no rows: {names} are single values")
        if self.target in names and (extra := set(used) - set(self._dims(str(self.target)))):
            raise ValueError(
                f"the inputs vary along {sorted(extra)}, but the target {self.target!r} does not: "
                "select or average along that dimension first"
            )
        orders = (self._dims(n) for n in (self.target, *self.data.data_vars, *names) if n)
        order = next((dims for dims in orders if set(used) <= set(dims)), tuple(used))
        return [dim for dim in order if dim in used]

    def array(self, name: str) -> Field:
        """One variable as a plain array, rows first."""
        return self._field(name, self.data[name].dims[:1], {})

    def all_fields(self) -> list[Field]:
        names = [name for name in self.names if name in self.data.variables and self._dims(name)]
        return [self._field(name, self._dims(name), {}) for name in names]

    def _field(self, name: str, dims: Sequence[str], known: Mapping[str, Column]) -> Field:
        sizes = {dim: self.data.sizes[dim] for dim in dims}
        settings = (name, self.label, sizes, self.options)
        arrays = self._zarr_arrays if name in self.data.xindexes else []
        guards = coordinate_guards(name, arrays, self.options)
        field: Field
        if self.handle and name in self.data.variables and name not in self._attached:
            field = self.handle.read(partial(StoredVariable, self.handle, *settings, guards))
        else:
            for guard in guards:
                guard.check()
            variable = self.data[name].variable.to_base_variable()
            check_dates(variable, name, self.data.encoding.get("source"))
            field = held_field(variable, *settings)
            lazy = self.handle or any(v.chunks for v in self.data.variables.values())
            field.in_memory = not lazy
        return with_text_parsed(field, self.options, known)

    def stored_values(self, name: str) -> Iterator[np.ndarray]:
        variable, grid = self.data[name].variable.to_base_variable(), self._rows
        if extra := [dim for dim in variable.dims if dim not in grid.dims]:
            raise ValueError(f"cannot keep {name!r}: it varies along {extra}, as no input does")
        for start, stop in row_chunks(grid.shape, BATCH_VALUES)[1]:
            for box in boxes(grid.shape, start, stop):
                piece = self.load(variable, dict(zip(grid.dims, box, strict=True)))
                whole = tuple(slice(0, n) for n in box_shape(box))
                yield broadcast_rows(piece, grid.dims, whole)

    def load(self, variable: Any, selection: Mapping[str, slice] | None = None) -> Any:
        """A variable, or a selection of it, in memory as results show it."""
        variable = guarded(variable, self.options)
        picked = variable.isel(selection, missing_dims="ignore") if selection else variable
        load = partial(as_coordinate, picked)
        return self.handle.read(load) if self.handle else load()


def open_as_array(array: Any, options: Options, open_array: Callable[[Any], Any]) -> Any:
    """A DataArray without its grid. `open_array` makes a field of a NumPy or Dask array."""
    conventions = Conventions(array.variable)
    values = array.data if array.chunks else guarded(array.variable, options).values
    field = open_array(conventions.numbers_of(values))
    if isinstance(field, Field):
        return field.with_info(columns=tuple(map(conventions.describe, field.columns)))
    return field
