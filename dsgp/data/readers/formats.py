"""Which reader opens what. Each library is imported only when its kind of data turns up."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.arrays import Arrays, Stacked, array_field, stack, unmasked
from dsgp.data.readers.dataset import Dataset, Table
from dsgp.data.readers.fields import Field, MemoryField
from dsgp.data.readers.file_kinds import members
from dsgp.data.readers.frames import Frame
from dsgp.data.readers.listing import data_files, partition_folders
from dsgp.data.readers.raw import open_mapped, open_npy, open_npz
from dsgp.data.storage.location import ZARR_MARKS, Location
from dsgp.extras import require


def open_any(source: Any, role: str, options: Options, as_array: bool = False) -> Dataset | Field:
    """Open anything that a user may pass as `role`. `as_array` ignores a DataArray's grid."""
    if type(source) is np.ndarray and not source.dtype.names:
        return array_field(source, role)
    several = isinstance(source, list | tuple) and len(source) > 0
    if several and (joined := _joined(source, role)) is not None:
        return open_any(joined, role, options)
    libraries = _libraries(source)
    if is_path(source) or (several and all(map(is_path, source)) and role == "X"):
        return _open_paths(source, options)
    if isinstance(source, np.memmap) and (mapped := open_mapped(source, role)):
        return mapped
    if "zarr" in libraries:
        return _open_zarr(source, options)
    if "xarray" in libraries:
        from dsgp.data.readers.xarray.variables import Variables, open_as_array

        if not (as_array and hasattr(source, "variable")):
            return Variables(source, role, options)
        opened = open_as_array(source, options, partial(open_any, role=role, options=options))
        if isinstance(opened, Field) and (names := column_labels(source)):
            return _renamed(opened, names, named=True)
        return opened
    if "dask" in libraries and hasattr(source, "chunks"):
        from dsgp.data.readers.dask_array import DaskField

        return DaskField(source, role, options)
    if "pandas" in libraries or "dask" in libraries:
        if getattr(source, "ndim", 0) == 1 and hasattr(source, "to_frame"):
            source = source.to_frame()
        if hasattr(source, "columns") and "dask" in libraries:
            require("pyarrow", "tables")
            from dsgp.data.readers.dask_frame import DaskFrame

            return DaskFrame(source, role, options)
        if hasattr(source, "columns"):
            return Frame(source, role, options)
    elif "polars" in libraries and hasattr(source, "collect"):
        return open_any(source.collect(), role, options)
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        table = require("pyarrow", "tables").table(source)
        from dsgp.data.readers.arrow import ArrowFrame

        return ArrowFrame(table, role, options)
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
        from dsgp.data.readers.xarray.files import combined

        return combined(parts, role)
    if not all(hasattr(part, "columns") for part in parts):
        return None
    if not all(hasattr(part, "iloc") for part in parts):
        pa = require("pyarrow", "tables")
        return pa.concat_tables(map(pa.table, parts), promote_options="permissive")
    for i, part in enumerate(parts):
        if set(part.columns) != set(parts[0].columns):
            raise ValueError(f"{role}[{i}] does not have the same columns as {role}[0]")
    if any("dask" in _libraries(part) for part in parts):
        import dask.dataframe

        return dask.dataframe.concat(list(parts))
    import pandas

    return pandas.concat([part for part in parts if len(part)] or parts[:1])


def _open_named(source: Any, names: Sequence[str], role: str, options: Options) -> Arrays:
    def field(name: str) -> Field:
        values, label = source[name], f"{role}[{name!r}]"
        chunked = hasattr(values, "chunks") and _libraries(values) & {"zarr", "dask", "xarray"}
        if not chunked or values.dtype.kind in "OSUT":
            return MemoryField.of(unmasked(values), label, name)
        opened = open_any(values, label, options, as_array=True)
        assert isinstance(opened, Field)
        if values.ndim == 1:
            return _renamed(opened, [name], named=True)
        numbered = [f"{name}[{i}]" for i in range(len(opened.columns))]
        return opened if opened.info.named else _renamed(opened, numbered, named=False)

    return Arrays(role, names, field, options)


def _renamed(field: Field, names: Sequence[str], named: bool) -> Field:
    columns = tuple(replace(c, name=n) for c, n in zip(field.columns, names, strict=True))
    return field.with_info(columns=columns, named=named)


def _open_zarr(source: Any, options: Options, path: str = "") -> Dataset | Field:
    from dsgp.data.readers.zarr.store import open_zarr

    return open_zarr(source, options, path)


def _open_paths(paths: Any, options: Options) -> Dataset | Field:
    """A path, folder or pattern, or a list of them."""
    given = [Location.of(path, options.storage) for path in ([paths] if is_path(paths) else paths)]
    found = [item for place in given for item in place.attempt(partial(data_files, place))]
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
    match kind := kinds.pop():
        case "csv":
            require("pyarrow", "tables")
            from dsgp.data.readers.csv.table import CsvTable

            opened = CsvTable(locations, label, options)
        case "parquet":
            require("pyarrow", "tables")
            from dsgp.data.readers.parquet import ParquetTable

            opened = ParquetTable(locations, label, options)
        case "netcdf":
            require("xarray", "grids")
            from dsgp.data.readers.xarray.files import open_netcdf

            opened = open_netcdf(locations, label, options)
        case _:
            parts = [p.attempt(partial(_open_arrays, kind, p, options)) for p in locations]
            opened = parts[0] if len(parts) == 1 else _one_below_another(parts, label, options)
    named = given[0] if is_path(paths) else None
    if isinstance(opened, Table) and any(folders := partition_folders(named, locations)):
        from dsgp.data.readers.partitions import PartitionedTable

        files = [str(location) for location in locations]
        opened = PartitionedTable(opened, files, folders, options, constants=kind == "parquet")
    opened.locations = [*locations, *opened.locations]
    return opened


def _open_arrays(kind: str, location: Location, options: Options) -> Dataset | Field:
    if kind == "npy":
        return open_npy(location, options)
    if kind == "zarr":
        return _open_zarr(location, options)
    names = members(location)
    if kind == "npz":
        return open_npz(location, names, options)
    marks = (PurePosixPath(name) for name in names if name.endswith(ZARR_MARKS))
    root = min(marks, key=lambda mark: len(mark.parts))
    return _open_zarr(location, options, str(root.parent).strip("."))


def _one_below_another(parts: Sequence[Any], label: str, options: Options) -> Dataset | Field:
    """Join several arrays, several sets of arrays, or several of xarray's stores."""
    if all(isinstance(part, Field) for part in parts):
        return Stacked(parts)
    if all(isinstance(part, Arrays) for part in parts):
        return stack(label, parts, options)
    if any(isinstance(part, Field | Arrays) for part in parts):
        raise ValueError(f"{label} holds data of different kinds, which cannot be read as one")
    from dsgp.data.readers.xarray.files import join_stores

    return join_stores(parts, label, options)
