"""Per-row results, streamed into a NetCDF-4 file that follows the CF conventions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dsgp import disk
from dsgp.data.boxes import Box
from dsgp.data.source import Source
from dsgp.data.storage.staging import drafting, target_of
from dsgp.data.write.contents import Contents, Results, in_boxes
from dsgp.extras import require


def write_netcdf(
    path: Any,
    results: Results,
    batches: Iterable[np.ndarray],
    *,
    overwrite: bool,
    source: Source,
    keep: Sequence[str] = (),
) -> None:
    """Write consecutive (rows, results) batches as variables on the source's grid or rows."""
    target = target_of(path)
    require("xarray", "grids"), require("netCDF4", "grids")
    with drafting(target, overwrite, source.locations, folder=False) as draft:
        contents = Contents(source, results, keep, as_arrays=True)
        if draft.local:
            _write(draft.url, contents, batches)
            return
        with disk.TemporaryFolder() as folder:  # the library writes only to a local path
            _write(local := str(folder.path / "output.nc"), contents, batches)
            draft.attempt(lambda: draft.fs.put_file(local, draft.url))


def _write(path: str, contents: Contents, batches: Iterable[np.ndarray]) -> None:
    import netCDF4

    from dsgp.data.readers.xarray.handle import netcdf_lock

    # The lock is not held while a batch is made: its tasks may be reading NetCDF.
    copied = {column.name: contents.encoded(column) for column in contents.copied}
    coordinates = contents.coordinates.dataset() if contents.grid else None
    with netcdf_lock:
        if coordinates is not None:
            coordinates.to_netcdf(path, engine="netcdf4")
        file = netCDF4.Dataset(path, "w" if coordinates is None else "a")
    try:
        with netcdf_lock:
            for dim, size in zip(contents.dims, contents.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            for name in contents.results:
                _create(file, name, np.dtype(np.float64), contents.dims, contents.attributes(name))
            for name, (dtype, attributes, _) in copied.items():
                _create(file, name, dtype, contents.dims, attributes)
        copies = (
            (n, box, values) for n, (_, _, pieces) in copied.items() for box, values in pieces
        )
        for name, box, values in chain(_result_boxes(contents, batches), copies):
            with netcdf_lock:
                file.variables[name][box] = values
    finally:
        with netcdf_lock:
            file.close()


def _create(
    file: Any, name: str, dtype: np.dtype, dims: Sequence[str], attributes: dict[str, Any]
) -> None:
    fill = np.nan if dtype.kind == "f" else None if dtype.kind == "O" else False
    variable = file.createVariable(name, str if dtype.kind == "O" else dtype, dims, fill_value=fill)
    variable.setncatts(attributes)


def _result_boxes(
    contents: Contents, batches: Iterable[np.ndarray]
) -> Iterator[tuple[str, Box, np.ndarray]]:
    row = 0
    for batch in batches:
        columns = np.reshape(batch, (len(batch), len(contents.results))).T
        for name, column in zip(contents.results, columns, strict=True):
            yield from ((name, *piece) for piece in in_boxes(contents.shape, row, column))
        row += len(batch)
