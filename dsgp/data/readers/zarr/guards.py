"""Puts a `StoredArray` in the place of each zarr array inside a Dask or xarray object.

Those libraries would read a lost chunk as zeros. The arrays are found by pickling the object,
which visits all of its parts whatever they are called. Nothing else is copied or serialised:
data, functions and open files are passed by reference.
"""

import base64
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsgp.data.options import Options
from dsgp.data.storage.location import Location

T = TypeVar("T")

_LOOKED_INSIDE = (dict, list, tuple, set, frozenset, partial)
_PLAIN = (str, int, float, bool, slice, type(None))


class InnerArray(NamedTuple):
    """A zarr array inside a Dask or xarray object."""

    array: Any
    #: xarray reads it, and so masks its marks for missing values.
    by_xarray: bool

    @property
    def ref(self) -> Any:
        from dsgp.data.readers.zarr.access import StoreRef

        return StoreRef(self.array.store)

    @property
    def location(self) -> Location:
        return self.ref.location / self.array.path

    def guard(self, options: Options) -> Any:
        from dsgp.data.readers.zarr.array import StoredArray

        missing = missing_marks(self.array) if self.by_xarray else ()
        return StoredArray(self.ref, self.array, options, missing)


class _Walk(pickle.Pickler):
    """Pickles the structure of `root`, and keeps everything else in `leaves`."""

    def __init__(self, root: Any) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.leaves: dict[int, Any] = {}
        self.found: dict[int, InnerArray] = {}
        #: The absolute paths that are mentioned anywhere in it.
        self.paths: set[str] = set()
        self._library = ""
        self.dump(root)

    def persistent_id(self, part: Any) -> int | None:
        path = part.path if type(part).__name__ == "OpenFile" else part  # fsspec's
        if isinstance(path, str) and os.path.isabs(path):  # noqa: PTH117
            self.paths.add(path)
        if type(part) in _PLAIN or type(part) in _LOOKED_INSIDE:
            return None
        library = type(part).__module__.partition(".")[0]
        if library in ("dask", "xarray") and not isinstance(part, type):
            self._library = library
            return None
        if "zarr" in sys.modules and isinstance(part, sys.modules["zarr"].Array):
            self.found[id(part)] = InnerArray(part, self._library == "xarray")
        self.leaves[id(part)] = part
        return id(part)


def arrays_in(lazy: Any) -> list[InnerArray]:
    return list(_Walk(lazy).found.values())


def locations_in(lazy: Any) -> list[Location]:
    """The zarr arrays and local files that a Dask or xarray object reads, or was read from."""
    walk = _Walk(lazy)
    files = [Location(path) for path in walk.paths if os.path.isfile(path)]  # noqa: PTH113
    return [found.location for found in walk.found.values()] + files


def replace_arrays(lazy: T, replacement: Callable[[InnerArray], Any]) -> T:
    """A copy of a Dask or xarray object with each zarr array replaced. Itself if it has none."""
    walk = _Walk(lazy)
    if not walk.found:
        return lazy
    leaves = walk.leaves | {key: replacement(found) for key, found in walk.found.items()}
    unpickler: Any = pickle.Unpickler(io.BytesIO(walk.file.getvalue()))
    unpickler.persistent_load = leaves.__getitem__
    copy = unpickler.load()
    if arrays_in(copy):
        raise RuntimeError(
            f"cannot check this {type(lazy).__name__} for lost chunks: pass the store's path"
        )
    return copy


def guarded(lazy: T, options: Options) -> T:
    return replace_arrays(lazy, lambda found: found.guard(options))


def coordinate_guards(name: str, arrays: list[InnerArray], options: Options) -> list[Any]:
    """A guard for the array `name` in each group that holds some of `arrays`.

    xarray loads an index when it opens a store, so no zarr array is left inside it to replace.
    """
    beside = {
        (found.ref.location, str(PurePosixPath(found.array.path).parent / name)): found
        for found in arrays
        if found.by_xarray
    }
    guards = []
    for (_, path), found in beside.items():
        with suppress(FileNotFoundError):  # the index was made or renamed after opening
            array = found.ref.open(path, found.array.metadata.zarr_format)
            if hasattr(array, "shape"):  # and not a group
                guards.append(InnerArray(array, by_xarray=True).guard(options))
    return guards


def missing_marks(array: Any) -> list[Any]:
    """The stored values of a zarr array that xarray reads as missing."""
    attributes = array.attrs
    marks = np.ravel(attributes.get("missing_value", [])).tolist()
    mark = attributes.get("_FillValue")
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
        mark = array.fill_value
    elif isinstance(mark, str) and array.dtype.kind == "f":
        mark = np.nan if mark == "NaN" else np.frombuffer(base64.b64decode(mark), "<f8")[0]
    return [value for value in (*marks, mark) if value is not None and value == value]
