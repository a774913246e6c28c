"""Which reader opens what. Each library is imported only when its kind of data turns up."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dsgp.data.readers.arrays import Arrays, array_field, stack, unmasked
from dsgp.data.readers.fields import Dataset, Field, MemoryField, Options
from dsgp.data.readers.frames import DaskFrame, Frame
from dsgp.data.readers.raw import open_mapped, open_npy, open_npz
from dsgp.data.readers.zarr.lost_chunks import guarded, locations_behind
from dsgp.data.storage.location import ZARR_MARKS, Location, zip_members
from dsgp.extras import require

ENDINGS = {
    "csv": r"(csv|tsv|tab|txt|dat)(\.(gz|bz2|xz|zst|lz4))?",
    "parquet": "parquet|parq|pq",
    "netcdf": "nc|nc4|cdf|netcdf",
    "npy": "npy",
    "zip": "zip|npz",
}
#: How a file starts, for one whose name does not tell.
SIGNATURES = {b"PAR1": "parquet", b"\x89HDF": "netcdf", b"CDF": "netcdf", b"\x93NUM": "npy"}
#: The module and name of what opens a list of files, and the library and extra that it needs.
READERS = {
    "csv": ("readers.csv.table", "CsvTable", "pyarrow", "tables"),
    "parquet": ("readers.parquet", "ParquetTable", "pyarrow", "tables"),
    "netcdf": ("readers.xarray.variables", "open_netcdf", "xarray", "grids"),
}


def open_any(source: Any, role: str, options: Options, as_array: bool = False) -> Dataset | Field:
    """Open anything that a user may pass as `role`. `as_array` ignores a DataArray's grid."""
    if type(source) is np.ndarray and not source.dtype.names:
        return array_field(source, role)
    several = isinstance(source, list | tuple) and len(source) > 0
    if several and (joined := _joined(source, role)) is not None:
        return open_any(joined, role, options)
    libraries = _libraries(source)
    if is_path(source) or (several and all(map(is_path, source)) and role == "X"):
        return _open_paths(source if several else [source], options)
    if isinstance(source, np.memmap) and (mapped := open_mapped(source, role)):
        return mapped
    if "zarr" in libraries:
        return _open_zarr(source, options)
    if "xarray" in libraries:
        from dsgp.data.readers.xarray.variables import Variables

        if not (as_array and hasattr(source, "variable")):
            return Variables(source, role, options)
        opened = open_any(source.data if source.chunks else source.values, role, options)
        if isinstance(opened, Field) and (names := column_labels(source)):
            pairs = zip(opened.columns, names, strict=True)
            opened.columns, opened.named = tuple(replace(c, name=n) for c, n in pairs), True
        return opened
    if "dask" in libraries and hasattr(source, "chunks"):
        from dsgp.data.readers.dask_array import DaskField

        field = DaskField(guarded(source, options), role)
        field.locations = locations_behind(source)
        return field
    if "pandas" in libraries or "dask" in libraries:
        if getattr(source, "ndim", 0) == 1 and hasattr(source, "to_frame"):
            source = source.to_frame()
        if hasattr(source, "columns"):
            return (DaskFrame if "dask" in libraries else Frame)(source, role, options)
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return Frame(require("pyarrow", "tables").table(source), role, options)
    elif isinstance(source, Mapping) and not hasattr(source, "tocsr"):
        return _open_named(source, list(source), role, options)
    elif isinstance(source, np.ndarray) and source.dtype.names:
        return _open_named(source, source.dtype.names, role, options)
    return array_field(source, role)


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def column_labels(source: Any) -> list[str]:
    """The words that label the columns of a 2-D DataArray, if it is one that has them."""
    if "xarray" not in _libraries(source) or getattr(source, "ndim", 0) != 2:
        return []
    index: Any = getattr(source, "indexes", {}).get(source.dims[1])
    words = index is not None and index.inferred_type == "string" and index.is_unique
    return list(index) if words else []


def _libraries(source: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(source).__mro__}


def _joined(parts: Sequence[Any], role: str) -> Any:
    """Several data frames, or several of xarray's data sets, as one. None for any other list."""
    if all(hasattr(part, "data_vars") for part in parts):
        from dsgp.data.readers.xarray.variables import combined

        return combined(parts, role)
    if not all(hasattr(part, "columns") and hasattr(part, "iloc") for part in parts):
        return None
    for i, part in enumerate(parts):
        if set(part.columns) != set(parts[0].columns):
            raise ValueError(f"{role}[{i}] does not have the same columns as {role}[0]")
    lazy = any("dask" in _libraries(part) for part in parts)
    return import_module("dask.dataframe" if lazy else "pandas").concat(list(parts))


def _open_named(source: Any, names: Sequence[str], role: str, options: Options) -> Arrays:
    def field(name: str) -> Field:
        values, label = source[name], f"{role}[{name!r}]"
        chunked = hasattr(values, "chunks") and _libraries(values) & {"zarr", "dask"}
        if not chunked or values.dtype.kind in "OSUT":
            return MemoryField(unmasked(values), label, name)
        opened = open_any(values, label, options)
        assert isinstance(opened, Field)
        if values.ndim == 1:
            opened.columns, opened.named = (replace(opened.columns[0], name=name),), True
        elif not opened.named:
            opened.describe_array(name, (opened.n_rows, len(opened.columns)), values.dtype)
        return opened

    return Arrays(role, names, field, options)


def _open_zarr(source: Any, options: Options, path: str = "") -> Dataset | Field:
    from dsgp.data.readers.zarr.store import open_zarr

    return open_zarr(source, options, path)


def _open_paths(paths: Sequence[Any], options: Options) -> Dataset | Field:
    given = [Location.of(path, options.storage) for path in paths]
    found = [item for place in given for item in place.attempt(partial(_expand, place))]
    kinds, locations = {kind for kind, _ in found}, [location for _, location in found]
    label = str(given[0]) + (f" and {len(given) - 1} more" if given[1:] else "")
    if not found:
        raise FileNotFoundError(f"{label} holds no data files")
    if len(kinds) > 1:
        raise ValueError(
            f"{label} holds several kinds of file ({', '.join(sorted(kinds))}): "
            "pick one with a pattern such as *.csv"
        )
    opened: Dataset | Field
    if (kind := kinds.pop()) in READERS:
        module, name, library, extra = READERS[kind]
        require(library, extra)
        opened = getattr(import_module(f"dsgp.data.{module}"), name)(locations, label, options)
    else:
        parts = [place.attempt(partial(_open_arrays, kind, place, options)) for place in locations]
        opened = parts[0] if len(parts) == 1 else stack(label, parts, options)
    opened.locations = [*locations, *opened.locations]
    return opened


def _open_arrays(kind: str, location: Location, options: Options) -> Dataset | Field:
    if kind == "npy":
        return open_npy(location)
    if kind == "zarr":
        return _open_zarr(location, options)
    members = _members(location)
    if kind == "npz":
        return open_npz(location, members, options)
    root = min(
        (PurePosixPath(n) for n in members if n.endswith(ZARR_MARKS)), key=lambda p: len(p.parts)
    )
    return _open_zarr(location, options, str(root.parent).strip("."))


def _members(location: Location) -> list[str]:
    try:
        with location.open() as file:
            return zip_members(zipfile.ZipFile(file))
    except zipfile.BadZipFile as error:
        raise ValueError(f"{location} is damaged: {error}") from None


def _expand(location: Location) -> list[tuple[str, Location]]:
    """The kind and location of each file or store that a path, folder or pattern stands for."""
    if not kind_by_name(location) and any((location / mark).exists() for mark in ZARR_MARKS):
        return [("zarr", location)]
    if not location.exists():
        found = location.glob() if re.search(r"[*?[]", str(location)) else []
        if not found:
            raise FileNotFoundError(f"{location} does not exist")
    elif not location.is_folder():
        return [(_kind_of_file(location), location)]
    else:
        found = [p for p in location.children() if kind_by_name(p) or p.is_folder()]
        if not found or ".zarr" in location.name:
            raise FileNotFoundError(
                f"{location} is neither a zarr store nor a folder of data files"
            )
    found = [p for p in found if not p.name.startswith((".", "_")) and ".partial" not in p.name]
    # part-2 comes before part-10.
    found.sort(key=lambda p: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", p.url)])
    return [item for place in found for item in _expand(place)]


def kind_by_name(location: Location) -> str | None:
    name = location.name.lower()
    return next((k for k, ending in ENDINGS.items() if re.search(rf"\.({ending})$", name)), None)


def _kind_of_file(location: Location) -> str:
    kind = kind_by_name(location)
    if kind == "zip":
        members = _members(location)
        if any(name.endswith(ZARR_MARKS) for name in members):
            return "zipped zarr"
        if members and all(name.endswith(".npy") for name in members):
            return "npz"
        if len(members) != 1:
            raise ValueError(f"{location} holds {len(members)} files: unzip it, and name the data")
        return "csv"
    if kind is None:
        with location.open() as file:
            start = file.read(4)
        if start.startswith((b"PK\x03", b"\xd0\xcf")):
            raise ValueError(f"{location} is a workbook or an archive: save its table as CSV")
        kind = next((k for sign, k in SIGNATURES.items() if start.startswith(sign)), "csv")
    return kind
