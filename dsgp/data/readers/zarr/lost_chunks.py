"""zarr arrays that the user opened with Dask or xarray, which would read a lost chunk as zeros."""

import sys
from typing import Any

from dsgp.data.readers.fields import Options
from dsgp.data.storage.location import Location


def _zarr_behind(lazy: Any) -> Any:
    """The zarr array that this is, or that one of xarray's lazy arrays reads. Otherwise None."""
    while type(lazy).__module__.startswith("xarray."):
        lazy = lazy.array if hasattr(lazy, "array") else getattr(lazy, "_array", None)
    return lazy if isinstance(lazy, getattr(sys.modules.get("zarr"), "Array", ())) else None


def _originals(array: Any) -> dict[str, Any]:
    """The arrays that a Dask array's graph reads, by key."""
    return {
        name: getattr(layer[name], "value", layer[name])
        for name, layer in array.__dask_graph__().layers.items()
        if name.startswith("original-") and name in layer
    }


def locations_behind(lazy: Any) -> list[Location]:
    """Where the zarr arrays are that a Dask array, or one of xarray's lazy arrays, reads."""
    read = _originals(lazy).values() if hasattr(lazy, "__dask_graph__") else [lazy]
    arrays = (array for array in map(_zarr_behind, read) if array is not None)
    return [place / array.path for array in arrays if (place := Location.of_store(array.store))]


def stored_behind(lazy: Any, options: Options) -> Any:
    """The `StoredArray` that a zarr array, or one of xarray's lazy arrays, reads all of."""
    inner = _zarr_behind(lazy)
    if inner is None or inner.shape != lazy.shape:
        return None
    from dsgp.data.readers.zarr.array import Place, StoredArray

    place = Place(inner.store)
    return None if place.store else StoredArray(place, inner, options.absent_chunks)


class _Guarded:
    """Stands in a Dask graph for an array, and checks the chunks of each selection first."""

    def __init__(self, lazy: Any, stored: Any) -> None:
        self.stored, self.shape, self.dtype, self.ndim = stored, lazy.shape, lazy.dtype, lazy.ndim
        # A zarr array is reopened by its absolute path. xarray's has decoding to do as well.
        self.lazy = lazy if type(lazy).__module__.startswith("xarray.") else None

    def __getitem__(self, index: Any) -> Any:
        array = self.stored.array
        sides = (*(index if isinstance(index, tuple) else (index,)), *[None] * self.ndim)
        spans = (
            range(n)[side] if isinstance(side, slice) and side.step in (None, 1) else range(n)
            for side, n in zip(sides, self.shape, strict=False)
        )
        self.stored.check(tuple(slice(span.start, span.stop) for span in spans))
        return (array if self.lazy is None else self.lazy)[index]


def guarded(array: Any, options: Options) -> Any:
    """The same Dask array, with a guard on each zarr array that its graph reads."""
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph

    guards: dict[str, Any] = {
        name: {name: _Guarded(lazy, stored)}
        for name, lazy in _originals(array).items()
        if (stored := stored_behind(lazy, options))
    }
    if not guards:
        return array
    graph = array.__dask_graph__()
    graph = HighLevelGraph({**graph.layers, **guards}, graph.dependencies)
    return Array(graph, array.name, array.chunks, meta=array._meta)
