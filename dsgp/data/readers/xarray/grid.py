"""The dimensions and coordinates of a grid, to give per-row results their shape back."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import xarray

from dsgp.data.boxes import Box, box_shape


def broadcast_rows(
    variable: Any, dims: Sequence[str], box: Box, convert: Callable[[Any], Any] = np.asarray
) -> np.ndarray:
    """A variable's value at each point of a box of the grid: (points, *its other dimensions).

    `convert` is applied to the values before they are repeated.
    """
    own = [dim for dim in dims if dim in variable.dims]
    other = [dim for dim in variable.dims if dim not in dims]
    picked = variable.isel({dim: box[dims.index(dim)] for dim in own}).compute(scheduler="sync")
    values = convert(picked.transpose(*own, *other).values)
    tail = values.shape[len(own) :]
    sides = (n if dim in own else 1 for dim, n in zip(dims, box_shape(box), strict=True))
    values = np.broadcast_to(values.reshape(*sides, *tail), (*box_shape(box), *tail))
    return values.reshape(prod(box_shape(box)), *tail)


class Grid:
    """Rows are the points of the grid in C order: the last dimension changes fastest."""

    def __init__(self, dataset: Any, dims: Sequence[str], load: Callable[[Any], Any]) -> None:
        """`load` reads a coordinate into memory."""
        self.dims, self._load = tuple(dims), load
        self.shape = tuple(dataset.sizes[dim] for dim in dims)
        coords = dataset.coords.variables
        # A stacked dimension's tuples cannot be stored, and its levels say the same.
        self.variables = {
            name: v
            for name, v in coords.items()
            if set(v.dims) <= set(dims) and not getattr(v, "level_names", None)
        }

    @cached_property
    def coords(self) -> dict[str, Any]:
        """The coordinates in memory, which only results need."""
        return {name: self._load(variable) for name, variable in self.variables.items()}

    def shaped(self, values: Any, name: str) -> Any:
        dims = (*self.dims, f"{name}_index")[: len(self.dims) + values.ndim - 1]
        values = values.reshape(*self.shape, *values.shape[1:])
        return xarray.DataArray(values, self.coords, dims, name)
