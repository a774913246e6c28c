"""Per-row results, streamed into a NetCDF-4 file that follows the CF conventions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import netCDF4
import numpy as np

from dsgp import disk
from dsgp.data.boxes import Box
from dsgp.data.readers.xarray.handle import netcdf_lock
from dsgp.data.storage.location import Location
from dsgp.data.write.contents import Contents, in_boxes


def write_netcdf(draft: Location, contents: Contents, batches: Iterable[np.ndarray]) -> None:
    """Write each result as a variable on the source's grid, or along its rows."""
    if draft.local:
        _write(draft.url, contents, batches)
        return
    with disk.TemporaryFolder() as folder:  # the library writes only to a local path
        _write(local := str(folder.path / "output.nc"), contents, batches)
        draft.attempt(lambda: draft.fs.put_file(local, draft.url))


def _write(path: str, contents: Contents, batches: Iterable[np.ndarray]) -> None:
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
        for name, column in zip(contents.results, batch.T, strict=True):
            yield from ((name, *piece) for piece in in_boxes(contents.shape, row, column))
        row += len(batch)
