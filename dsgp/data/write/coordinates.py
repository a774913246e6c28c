"""A grid's coordinates, cell bounds and map projection, in the form that outputs store them."""

from typing import Any

import numpy as np
import xarray

from dsgp.data.batches import join
from dsgp.data.boxes import boxes
from dsgp.data.readers.xarray.cf import EPOCH_UNITS
from dsgp.data.readers.xarray.grid import Grid, broadcast_rows

#: Attributes that describe stored values, which have been decoded since.
_STALE = ("_FillValue", "missing_value", "scale_factor", "add_offset", "coordinates", "dsgp")


class Coordinates:
    """`variables` is the `Variables` that `grid` was flattened from."""

    def __init__(self, grid: Grid, variables: Any) -> None:
        self._grid, data = grid, variables.data.variables
        on_grid = (n for n in (variables.target, *data) if n in data)
        on_grid = (n for n in on_grid if set(grid.dims) <= set(data[n].dims))
        mapping = next(filter(None, (_link(data[n], "grid_mapping") for n in on_grid)), "")
        # The long form, "crs: x y", ends each mapping's name with a colon.
        mappings = [word[:-1] for word in mapping.split() if word.endswith(":")] or [mapping]
        mappings = [name for name in mappings if name in data]
        if not mappings:  # rioxarray and a grid with no variables have only the mapping itself
            mappings = [n for n, v in data.items() if {"grid_mapping_name", "crs_wkt"} & {*v.attrs}]
            mapping = mappings[0] if len(mappings) == 1 else ""
        bounds = [name for v in grid.coords.values() if (name := _link(v, "bounds")) in data]

        self._coords = {name: _storable(v) for name, v in grid.coords.items()}
        for variable in self._coords.values():
            if variable.attrs.get("bounds") not in bounds:
                variable.attrs.pop("bounds", None)
        linked = {name: _storable(variables.load(data[name])) for name in (*mappings, *bounds)}
        self._linked = {name: v for name, v in linked.items() if name not in self._coords}
        auxiliary = " ".join(str(name) for name in self._coords if name not in grid.dims)
        links = {"grid_mapping": mapping, "coordinates": auxiliary}
        #: The attributes that tie an array on the grid to these variables.
        self.links = {name: value for name, value in links.items() if value}

    def dataset(self) -> xarray.Dataset:
        return xarray.Dataset(self._linked, self._coords, {"Conventions": "CF-1.9"})

    def table(self, start: int, stop: int) -> dict[str, tuple[np.ndarray, str | None]]:
        """Each coordinate's values for a range of rows, and their time zone if they have one."""
        dims, shape = self._grid.dims, self._grid.shape
        found = list(boxes(shape, start, stop)) or [(slice(0, 0),) * len(dims)]
        positions = {
            dim: xarray.Variable(dim, np.arange(n)) for dim, n in zip(dims, shape, strict=True)
        }
        columns = {}
        for name, variable in (
            positions | {n: v for n, v in self._coords.items() if v.dims}
        ).items():
            values = join([broadcast_rows(variable, dims, box) for box in found])
            values = values.astype(str) if values.dtype.kind in "OS" else values
            columns[str(name)] = values, variable.attrs.get("time_zone")
        return columns


def _link(variable: xarray.Variable, name: str) -> str:
    """An attribute that names other variables, which xarray may have moved to the encoding."""
    return str(variable.attrs.get(name) or variable.encoding.get(name) or "")


def _storable(variable: xarray.Variable) -> xarray.Variable:
    """A copy with a type and attributes that both zarr and NetCDF can hold. Times are in UTC."""
    attributes = {
        name: value if _is_plain(value) else str(value)
        for name, value in variable.attrs.items()
        if name not in _STALE
    }
    if bounds := _link(variable, "bounds"):
        attributes["bounds"] = bounds
    if zone := getattr(variable.dtype, "tz", None):
        attributes["time_zone"] = str(zone)
        values = variable.to_index().tz_convert(None).to_numpy()
    else:
        values = np.asarray(variable.values)
    dates = values.dtype.kind == "O" and values.size and hasattr(values.flat[0], "calendar")
    encoding: dict[str, Any] = {"_FillValue": None} if values.dtype.kind == "f" else {}
    if dates or values.dtype.kind == "M":
        encoding = _time_encoding(variable.encoding, bool(bounds))
    elif values.dtype.kind in "OSUT":  # also intervals, periods and categories
        values = np.array([_text(value) for value in values.flat], object).reshape(values.shape)
    return xarray.Variable(variable.dims, values, attributes, encoding)


def _time_encoding(stored: dict[str, Any], bounded: bool) -> dict[str, Any]:
    """The units and calendar that times were stored in. xarray chooses any that are not given."""
    encoding = {name: value for name, value in stored.items() if name in ("units", "calendar")}
    if bounded:  # the bounds are written in the same units
        encoding.setdefault("units", EPOCH_UNITS)
    if encoding.get("units", "").startswith(("day", "hour", "minute", "second")):
        encoding |= {"dtype": "float64", "_FillValue": None}  # there may be fractions of these
    return encoding


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_plain(value: Any) -> bool:
    """Whether an attribute is text, a number or a list of numbers."""
    if isinstance(value, list | tuple):
        return all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, str | int | float | np.number | np.ndarray) and type(value) is not bool
