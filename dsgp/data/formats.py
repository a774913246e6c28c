"""Which reader opens what. Each library is imported only when its kind of data turns up."""

import os
from dataclasses import dataclass, field
from typing import Any

from dsgp.data.arrays import array_field
from dsgp.data.fields import Dataset, Field
from dsgp.data.location import Location


@dataclass(frozen=True)
class Options:
    """How to read, where the data alone cannot say. See `open_data`."""

    storage: dict[str, Any] | None = field(default=None, repr=False)
    absent_chunks: str = "check"
    decimal: str | None = None
    date_format: str | None = None


def open_any(source: Any, role: str, options: Options, grid: Any = None) -> Dataset | Field:
    library = type(source).__module__.partition(".")[0]
    if isinstance(source, str | os.PathLike):
        from dsgp.data.zarr_store import open_zarr

        return open_zarr(Location.of(source, options.storage), options.absent_chunks)
    if library == "zarr":
        from dsgp.data.zarr_store import open_zarr

        return open_zarr(source, options.absent_chunks)
    return array_field(source, role)
