"""Any source, streamed into a zarr store that is quick to read and keeps the columns' names."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from typing import Any

from dsgp.data.readers.arrays import ROLE_ARRAYS
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.formats import open_any
from dsgp.data.schema import ROLES, STORE_VERSION, Column
from dsgp.data.select.binding import as_source
from dsgp.data.select.opening import Data
from dsgp.data.source import Source
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import check_output, drafting
from dsgp.data.write.zarr_store import create_array, store_target
from dsgp.rows import Rows

CHUNK_BYTES = 2**22
#: More threads than this would only hold more chunks in memory.
_MOST_THREADS = 4


def convert(
    data: Any,
    store: Any,
    *,
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Source:
    """Write `data`, or what `open_data` chose of it, as an array `X`, and one for each role.

    `progress` is told the share that is written. Returns what was read.
    """
    import zarr

    target, data = store_target(store), Data.of(data)
    check_output(target, overwrite)
    opened = open_any(data.source, "X", data.options)
    has_target = data.y is not None or (isinstance(opened, Dataset) and opened.target is not None)
    source = as_source(data, target=has_target, labels=True)
    step = max(min(CHUNK_BYTES // (8 * len(source.schema.columns)), source.n_rows), 1)

    with drafting(target, overwrite, source.locations) as draft:
        arrays = _create_arrays(draft, source, step)

        def write(start: int) -> int:
            stop = min(start + step, source.n_rows)
            for name, values in Rows.join(list(source.read(start, stop))).values().items():
                arrays[name][start:stop] = values
            return stop

        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            for done in pool.map(write, range(0, source.n_rows, step)):
                if progress:
                    progress(done / source.n_rows)
        finally:
            pool.shutdown(cancel_futures=True)
        zarr.create_group(draft.store(read_only=False), zarr_format=3)
    return source


def _create_arrays(draft: Location, source: Source, step: int) -> dict[str, Any]:
    """An empty array for each array of the source's `Rows`, by its name there."""

    def create(name: str, dims: Sequence[str], columns: Sequence[Column], named: bool) -> Any:
        tail = (len(columns),) * (len(dims) - 1)
        record = {
            "version": STORE_VERSION,
            "named": named,
            "columns": [c.to_json() for c in columns],
        }
        shape, chunks = (source.n_rows, *tail), (step, *tail)
        return create_array(draft / name, shape, chunks, dims, {"dsgp": record})

    schema = source.schema
    arrays = {"x": create("X", ("row", "column"), schema.columns, schema.named)}
    present = (schema.targets, source.has_variance, source.has_weight, source.has_exposure)
    for role in compress(ROLES, present):
        name, columns = ROLE_ARRAYS[role], schema.columns_in(role) or [Column("")]
        if len(columns) == 1:
            column = replace(columns[0], name=columns[0].name or name)
            arrays[ROLES[role]] = create(name, ("row",), [column], True)
        else:
            named = all(column.name for column in columns)
            arrays[ROLES[role]] = create(name, ("row", "target"), columns, named)
    return arrays
