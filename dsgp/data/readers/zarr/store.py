"""zarr arrays and groups, however they are chunked."""

from dataclasses import replace
from functools import partial
from itertools import islice
from math import prod
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from dsgp.data.batches import as_rows, read_blocks
from dsgp.data.levels import missing_numbers
from dsgp.data.options import Options
from dsgp.data.readers.arrays import ROLE_ARRAYS, Arrays
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field, FieldInfo
from dsgp.data.readers.zarr.access import StoreRef
from dsgp.data.readers.zarr.array import StoredArray, dimension_names
from dsgp.data.readers.zarr.guards import missing_marks
from dsgp.data.schema import STORE_VERSION, Column
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location
from dsgp.extras import require

#: Local chunks of this many bytes are read again on every pass. Others are decoded once.
WELL_CHUNKED = range(2**19, 2**24 + 1)
#: The size of a cached block.
BLOCK_BYTES = 2**22
#: Attributes that say, by the CF conventions, that the stored numbers are not the values.
_PACKING = {"scale_factor", "add_offset", "_Unsigned"}
_VALID_RANGE = {"valid_range", "valid_min", "valid_max"}


class ZarrField(Field):
    def __init__(self, ref: StoreRef, array: Any, options: Options) -> None:
        missing = missing_numbers(options.missing_in(array.basename))
        self.stored = stored = StoredArray(ref, array, options, missing)
        self.in_memory = isinstance(ref.held, MemoryStore)
        layout = f"{array.dtype}, chunks of {stored.chunks}"
        layout += f" in shards of {stored.shards}" if array.shards else ""
        info = FieldInfo.of_array(stored.label, array.basename, array.shape, array.dtype, layout)
        self.info = _with_attributes(info, array.attrs)

        self.step, size = stored.chunks[0], stored.dtype.itemsize
        chunk_bytes, row_bytes = prod(stored.chunks) * size, max(len(self.columns), 1) * size
        self.cached = stored.dtype.kind in "biufmM" and not (
            ref.location.local
            and chunk_bytes >= WELL_CHUNKED.start
            and self.step * row_bytes in WELL_CHUNKED
        )
        #: A cached block has this many rows and columns: whole chunks, of a few megabytes in all.
        self.block = (max(BLOCK_BYTES // (self.step * row_bytes), 1) * self.step, len(self.columns))
        if self.step * row_bytes > cache.LARGE_BYTES and array.ndim == 2:
            self.block = (self.step, stored.chunks[1])
        if self.cached:
            self.step = 1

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
        return as_rows(self.stored[box[: self.stored.ndim]])

    def where(self, row: int, column: int) -> str:
        key = self.stored.absent_key((row, column))
        return super().where(row, column) + (f" (chunk {key} is not in the store)" if key else "")


def _with_attributes(info: FieldInfo, attributes: Any) -> FieldInfo:
    """The array with the columns that dsgp recorded when it wrote it, or else with its CF units."""
    record = attributes.get("dsgp") or {}
    if not isinstance(record, dict):  # a prediction's arrays have the version alone
        record = {"version": record}
    if record.get("version", STORE_VERSION) > STORE_VERSION:
        raise ValueError(f"{info.label} was written by a newer dsgp: upgrade dsgp to read it")
    if "columns" in record:
        columns = tuple(map(Column.from_json, record["columns"]))
        return replace(info, columns=columns, named=record["named"])
    unit, name = str(attributes.get("units", "")), attributes.get("standard_name")
    columns = tuple(replace(c, unit=c.unit or unit, standard_name=name) for c in info.columns)
    return replace(info, columns=columns)


def open_zarr(source: Any, options: Options, path: str = "") -> Dataset | Field:
    """A zarr array, group or store object, or the array or group at `path` in a location."""
    node = source if isinstance(source, zarr.Array | zarr.Group) else None
    ref = StoreRef(source if node is None else node.store)
    if node is None:
        try:
            node = ref.open(path)
        except FileNotFoundError:
            raise FileNotFoundError(f"{ref.location} is not a zarr store") from None
    elif ref.held is None:
        node = ref.open(node.path, node.metadata.zarr_format)  # the object may be out of date
    single = isinstance(node, zarr.Array)
    arrays = {} if single else ref.location.attempt(lambda: _members(ref, node))
    opened = _single(ref, node, options) if single else _group(ref, node, arrays, options)
    opened.locations = [ref.location / each.path for each in (node, *arrays.values())]
    return opened


def _group(ref: StoreRef, node: Any, arrays: dict[str, Any], options: Options) -> Dataset:
    if not arrays:
        inside = "".join(
            f" Name a group in it, such as {ref.location / g.path}"
            for g in islice(node.group_values(), 1)
        )
        raise ValueError(f"{ref.location / node.path} has no arrays of its own.{inside}")
    dims = {name: dimension_names(array) for name, array in arrays.items()}
    encoded = any(map(_is_encoded, arrays.values()))
    gridded = "X" not in arrays and any(d and (len(d) > 1 or d[0] in arrays) for d in dims.values())
    if all(d is not None for d in dims.values()) and (encoded or gridded):
        return _with_xarray(ref, node.path, options)
    label = str(ref.location / node.path)
    return Arrays(label, list(arrays), lambda n: _single(ref, arrays[n], options), options)


def _members(ref: StoreRef, group: Any) -> dict[str, Any]:
    """A group's arrays, each by its own metadata: a consolidated copy can be out of date."""
    zarr_format = group.metadata.zarr_format
    plain = zarr.open_group(
        group.store, path=group.path, mode="r", zarr_format=zarr_format, use_consolidated=False
    )
    if plain.store.supports_listing and not ref.location.on_web:
        return dict(sorted(plain.arrays()))
    listed = group.metadata.consolidated_metadata
    names = listed.metadata if listed else ("X", *ROLE_ARRAYS.values())
    found = {name: plain.get(name) for name in names}
    return {name: node for name, node in found.items() if isinstance(node, zarr.Array)}


def _is_encoded(array: Any) -> bool:
    """Whether the stored numbers are not the values, by the conventions that xarray follows."""
    attributes = array.attrs
    return bool(
        _PACKING & set(attributes)
        or missing_marks(array)
        or " since " in str(attributes.get("units"))
        or "timedelta" in str(attributes.get("dtype"))
        or (_VALID_RANGE & set(attributes) and dimension_names(array))
    )


def _single(ref: StoreRef, array: Any, options: Options) -> Field:
    if not _is_encoded(array):
        return ZarrField(ref, array, options)
    name, parent = array.basename, str(PurePosixPath(array.path).parent).strip(".")
    if not name and ref.held is None:
        name = ref.location.name
        head, _, query = ref.location.url.rpartition(f"/{name}")
        ref = StoreRef(Location(head + query, ref.location.options))
    try:
        return _with_xarray(ref, parent, options).array(name)
    except (KeyError, FileNotFoundError):
        raise ValueError(
            f"array {name!r} of {ref.location} is packed or encoded, and only xarray can decode "
            "that: it and the arrays beside it must be in a group and have dimension names"
        ) from None


def _with_xarray(ref: StoreRef, path: str, options: Options) -> Any:
    require("xarray", "grids")
    from dsgp.data.readers.xarray.files import open_store

    return open_store(ref, path, options)
