"""zarr arrays that the user opened with Dask or xarray, which would read a lost chunk as zeros."""

import sys
from typing import Any

from dsgp.data.fields import Options


def stored_behind(lazy: Any, options: Options) -> Any:
    """The `StoredArray` that a zarr array, or one of xarray's lazy arrays, reads all of."""
    if "zarr" not in sys.modules:
        return None
    from zarr import Array

    from dsgp.data.zarr_array import Place, StoredArray

    inner = lazy
    while type(inner).__module__.startswith("xarray."):
        inner = inner.array if hasattr(inner, "array") else getattr(inner, "_array", None)
    if not isinstance(inner, Array) or inner.shape != lazy.shape:
        return None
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

    graph, guards = array.__dask_graph__(), {}
    for name, layer in graph.layers.items():
        if name.startswith("original-") and name in layer:
            lazy = getattr(layer[name], "value", layer[name])
            if stored := stored_behind(lazy, options):
                guards[name] = {name: _Guarded(lazy, stored)}
    if not guards:
        return array
    graph = HighLevelGraph({**graph.layers, **guards}, graph.dependencies)
    return Array(graph, array.name, array.chunks, meta=array._meta)
