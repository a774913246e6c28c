"""Which reader opens what. Each library is imported only when its kind of data turns up."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dsgp.data.arrays import Arrays, array_field, stack, unmasked
from dsgp.data.fields import Dataset, Field, MemoryField, Options
from dsgp.data.frames import DaskFrame, Frame
from dsgp.data.guard import guarded
from dsgp.data.location import ZARR_MARKS, Location, zip_members
from dsgp.data.raw import open_mapped, open_npy, open_npz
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
    "csv": ("csv_table", "CsvTable", "pyarrow", "tables"),
    "parquet": ("parquet_table", "ParquetTable", "pyarrow", "tables"),
    "netcdf": ("variables", "open_netcdf", "xarray", "grids"),
}


def open_any(source: Any, role: str, options: Options, as_array: bool = False) -> Dataset | Field:
    """Open anything that a user may pass as `role`. `as_array` ignores a DataArray's grid."""
    if type(source) is np.ndarray and not source.dtype.names:
        return array_field(source, role)
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    several = isinstance(source, list | tuple) and len(source) > 0
    if is_path(source) or (several and all(map(is_path, source)) and role == "X"):
        return _open_paths(source if several else [source], options)
    if isinstance(source, np.memmap) and (mapped := open_mapped(source, role)):
        return mapped
    if "zarr" in libraries:
        return _open_zarr(source, options)
    if "xarray" in libraries:
        from dsgp.data.variables import Variables

        if not (as_array and hasattr(source, "variable")):
            return Variables(source, role, options)
        return open_any(source.data if source.chunks else source.values, role, options)
    if "dask" in libraries and hasattr(source, "chunks"):
        from dsgp.data.dask_array import DaskField

        return DaskField(guarded(source, options), role)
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


def _open_named(source: Any, names: Sequence[str], role: str, options: Options) -> Arrays:
    def field(name: str) -> Field:
        return MemoryField(unmasked(source[name]), f"{role}[{name!r}]", name)

    return Arrays(role, names, field, options)


def _open_zarr(source: Any, options: Options, path: str = "") -> Dataset | Field:
    from dsgp.data.zarr_store import open_zarr

    return open_zarr(source, options, path)


def _open_paths(paths: Sequence[Any], options: Options) -> Dataset | Field:
    given = [Location.of(path, options.storage) for path in paths]
    found = [item for place in given for item in place.attempt(partial(_expand, place))]
    kinds, locations = {kind for kind, _ in found}, [location for _, location in found]
    label = str(given[0]) + (f" and {len(given) - 1} more" if given[1:] else "")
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
    opened.locations = locations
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
    if not _kind_by_name(location) and any((location / mark).exists() for mark in ZARR_MARKS):
        return [("zarr", location)]
    if not location.exists():
        found = location.glob() if re.search(r"[*?[]", str(location)) else []
        if not found:
            raise FileNotFoundError(f"{location} does not exist")
    elif not location.is_folder():
        return [(_kind_of_file(location), location)]
    else:
        found = [p for p in location.children() if _kind_by_name(p) or p.is_folder()]
        if not found or ".zarr" in location.name:
            raise FileNotFoundError(
                f"{location} is neither a zarr store nor a folder of data files"
            )
    found = [p for p in found if not p.name.startswith((".", "_")) and ".partial" not in p.name]
    # part-2 comes before part-10.
    found.sort(key=lambda p: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", p.url)])
    return [item for place in found for item in _expand(place)]


def _kind_by_name(location: Location) -> str | None:
    name = location.name.lower()
    return next((k for k, ending in ENDINGS.items() if re.search(rf"\.({ending})$", name)), None)


def _kind_of_file(location: Location) -> str:
    kind = _kind_by_name(location)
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
