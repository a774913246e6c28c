"""zarr arrays and groups, however they are chunked."""

from functools import partial
from itertools import islice
from math import prod
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from dsgp.data.readers.arrays import Arrays
from dsgp.data.readers.fields import Dataset, Field, MemoryField, Options, as_numbers, read_blocks
from dsgp.data.readers.zarr.array import Place, StoredArray
from dsgp.data.schema import STORE_VERSION, Column
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location
from dsgp.extras import require

#: Local chunks within these sizes are read again on every pass. Others are decoded once.
WELL_CHUNKED = range(2**15, 2**24 + 1)
BLOCK_BYTES = 2**22


class ZarrField(Field):
    def __init__(self, place: Place, array: Any, options: Options) -> None:
        self.stored = stored = StoredArray(place, array, options.absent_chunks)
        self.label, self.in_memory = stored.label, isinstance(place.store, MemoryStore)
        self.describe_array(array.basename, array.shape, array.dtype)
        self._take_names(array.attrs.get("dsgp"))
        self.layout = f"{array.dtype}, chunks of {stored.chunks}"
        self.layout += f" in shards of {stored.units}" if array.shards else ""

        self.step, size = stored.chunks[0], stored.dtype.itemsize
        chunk_bytes, row_bytes = prod(stored.chunks) * size, max(len(self.columns), 1) * size
        smallest = WELL_CHUNKED.start if stored.direct else 2**19
        self.cached = stored.dtype.kind in "biufmM" and not (
            place.location.local
            and chunk_bytes >= smallest
            and self.step * row_bytes in WELL_CHUNKED
        )
        #: A cached block has this many rows and columns: whole chunks, of a few megabytes in all.
        self.block = (max(BLOCK_BYTES // (self.step * row_bytes), 1) * self.step, len(self.columns))
        if self.step * row_bytes > cache.LARGE_BYTES and array.ndim == 2:
            self.block = (self.step, stored.chunks[1])
        if self.cached:
            self.step = 1

    def _take_names(self, record: Any) -> None:
        if not record:
            return
        if record["version"] > STORE_VERSION:
            raise ValueError(f"{self.label} was written by a newer dsgp: upgrade dsgp to read it")
        if "columns" in record:
            self.named = record["named"]
            self.columns = tuple(map(Column.from_json, record["columns"]))

    def read(self, start: int, stop: int) -> np.ndarray:
        if not self.cached:
            return self._read(start, stop, 0, len(self.columns))
        rows, width = self.block
        strips = [
            read_blocks(start, stop, rows, partial(self._block, left))
            for left in range(0, len(self.columns), width)
        ]
        return strips[0] if len(strips) == 1 else np.concatenate(strips, axis=1)

    def _block(self, left: int, first: int) -> cache.Block:
        rows, width = self.block
        box = first, min(first + rows, self.n_rows), left, min(left + width, len(self.columns))
        key, peak = (self.stored.token, first, left), rows * width * self.stored.dtype.itemsize
        return cache.block(key, lambda: [self._read(*box)], peak)

    def _read(self, start: int, stop: int, left: int, right: int) -> np.ndarray:
        box = (slice(start, stop), slice(left, right))
        return as_numbers(self.stored.read(box[: len(self.stored.shape)]))

    def cut(self, start: int, stop: int) -> Field:
        if self.in_memory and stop > start:
            return MemoryField.holding(self, self.read(start, stop), start)
        return self

    def where(self, row: int, column: int) -> str:
        key = self.stored.absent_key((row, column))
        return super().where(row, column) + (f" (chunk {key} is not in the store)" if key else "")


def open_zarr(source: Any, options: Options, path: str = "") -> Dataset | Field:
    """A zarr array, group or store object, or the array or group at `path` in a location."""
    node = source if isinstance(source, zarr.Array | zarr.Group) else None
    place = Place(source if node is None else node.store)
    if node is None:
        try:
            node = place.open(path)
        except FileNotFoundError:
            raise FileNotFoundError(f"{place.location} is not a zarr store") from None
    elif place.store is None:
        node = place.open(node.path, node.metadata.zarr_format)  # the object may be out of date
    single = isinstance(node, zarr.Array)
    arrays = {} if single else place.location.attempt(lambda: _members(place, node))
    opened = _single(place, node, options) if single else _group(place, node, arrays, options)
    opened.locations = [place.location / each.path for each in (node, *arrays.values())]
    return opened


def _group(place: Place, node: Any, arrays: dict[str, Any], options: Options) -> Dataset:
    if not arrays:
        inside = "".join(
            f" Name a group in it, such as {place.location / g.path}"
            for g in islice(node.group_values(), 1)
        )
        raise ValueError(f"{place.location / node.path} has no arrays of its own.{inside}")
    dims = {name: _dimensions(array) for name, array in arrays.items()}
    encoded = any(map(_is_encoded, arrays.values()))
    gridded = "X" not in arrays and any(d and (len(d) > 1 or d[0] in arrays) for d in dims.values())
    if all(d is not None for d in dims.values()) and (encoded or gridded):
        return _with_xarray(place, node.path, arrays, options)
    label = str(place.location / node.path)
    return Arrays(label, list(arrays), lambda n: _single(place, arrays[n], options), options)


def _members(place: Place, group: Any) -> dict[str, Any]:
    """A group's arrays, each by its own metadata: a consolidated copy can be out of date."""
    zarr_format = group.metadata.zarr_format
    plain = zarr.open_group(
        group.store, path=group.path, mode="r", zarr_format=zarr_format, use_consolidated=False
    )
    if plain.store.supports_listing and not place.location.url.startswith("http"):
        return dict(sorted(plain.arrays()))
    listed = group.metadata.consolidated_metadata
    found = {
        name: plain.get(name) for name in (listed.metadata if listed else ("X", "y", "y_variance"))
    }
    return {name: node for name, node in found.items() if isinstance(node, zarr.Array)}


def _dimensions(array: Any) -> tuple[str, ...] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return () if not array.ndim else tuple(names) if names and all(names) else None


def _is_encoded(array: Any) -> bool:
    """Whether the stored numbers are not the values, by the conventions that xarray follows."""
    attributes = array.attrs
    if {"scale_factor", "add_offset", "missing_value", "_Unsigned"} & set(attributes):
        return True
    if " since " in str(attributes.get("units")) or "timedelta" in str(attributes.get("dtype")):
        return True
    if "_FillValue" in attributes:
        return attributes["_FillValue"] not in ("AAAAAAAA+H8=", "NaN")  # NaN, as it is stored
    fill = array.fill_value
    return "_ARRAY_DIMENSIONS" in attributes and fill is not None and fill == fill


def _single(place: Place, array: Any, options: Options) -> Field:
    if not _is_encoded(array):
        return ZarrField(place, array, options)
    name, parent = array.basename, str(PurePosixPath(array.path).parent).strip(".")
    if not name and place.store is None:
        root, _, name = place.location.url.rpartition("/")
        place = Place(Location(root, place.location.options))
    try:
        array = place.open(f"{parent}/{name}".strip("/"))
        return _with_xarray(place, parent, {name: array}, options).array(name)
    except (KeyError, FileNotFoundError):
        raise ValueError(
            f"array {name!r} of {place.location} is packed or encoded, and only xarray can decode "
            "that: it and the arrays beside it must be in a group and have dimension names"
        ) from None


def _with_xarray(place: Place, path: str, arrays: dict[str, Any], options: Options) -> Any:
    require("xarray", "grids")
    from dsgp.data.readers.xarray.variables import Reopened, Variables

    guards = {name: StoredArray(place, a, options.absent_chunks) for name, a in arrays.items()}
    opener = Reopened(place.location, partial(_open_dataset, place, path), guards)
    return Variables(opener, str(place.location / path), options)


def _open_dataset(place: Place, path: str, with_dask: bool = False) -> Any:
    import xarray

    return xarray.open_zarr(
        place.store or place.location.store(),
        group=path or None,
        chunks={} if with_dask else None,
        consolidated=place.location.url.startswith("http"),
        create_default_indexes=with_dask,
    )
