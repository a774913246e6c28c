"""Per-row results, streamed by the driver into one file: NetCDF, Parquet or CSV."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dsgp.data.source import Source
from dsgp.data.storage.staging import drafting, target_of
from dsgp.data.write.contents import Contents, Results
from dsgp.extras import require

FILE_ENDINGS = (".nc", ".csv", ".parquet", ".pq")


def write_file(
    path: Any,
    results: Results,
    batches: Iterable[np.ndarray],
    *,
    overwrite: bool,
    source: Source,
    keep: Sequence[str] = (),
) -> None:
    """Write consecutive (rows, results) batches, in the format that `path` ends in."""
    target = target_of(path)
    name = target.name.lower()
    with drafting(target, overwrite, source.locations, folder=False) as draft:
        contents = Contents(source, results, keep, as_arrays=name.endswith(".nc"))
        shaped = (np.reshape(batch, (len(batch), len(results))) for batch in batches)
        if name.endswith(".nc"):
            require("xarray", "grids"), require("netCDF4", "grids")
            from dsgp.data.write.netcdf import write_netcdf

            write_netcdf(draft, contents, shaped)
        else:
            require("pyarrow", "tables")
            from dsgp.data.write.table import write_table

            write_table(draft, contents, shaped, as_csv=name.endswith(".csv"))
