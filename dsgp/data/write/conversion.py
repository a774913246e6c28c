"""Any source, streamed into a zarr store that is quick to read and keeps the columns' names."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from dsgp.data.readers.fields import Dataset
from dsgp.data.readers.formats import open_any
from dsgp.data.schema import STORE_VERSION
from dsgp.data.select.assemble import FieldSource, Pick
from dsgp.data.select.binding import as_source
from dsgp.data.select.opening import Data
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import check_output, drafting
from dsgp.data.write.zarr_store import create_array, store_target

CHUNK_BYTES = 2**22
#: More threads than this would only hold more chunks in memory.
_MOST_THREADS = 4


def convert(
    data: Any,
    store: Any,
    *,
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
) -> FieldSource:
    """Write `data`, or what `open_data` chose of it, as arrays `X`, `y` and `y_variance`.

    `progress` is told the share that is written. Returns what was read.
    """
    import zarr

    target, data = store_target(store), Data.of(data)
    check_output(target, overwrite)
    opened = open_any(data.source, "X", data.options)
    has_target = data.y is not None or (isinstance(opened, Dataset) and opened.target is not None)
    source = as_source(data, target=has_target, labels=True)
    assert isinstance(source, FieldSource)
    picks: dict[str, Any] = {"X": source.x, "y": [source.y], "y_variance": [source.variance]}
    picks = {name: found for name, found in picks.items() if found != [None]}
    step = max(min(CHUNK_BYTES // (8 * len(source.x)), source.n_rows), 1)

    with drafting(target, overwrite, source.locations) as draft:
        arrays = {name: _create(draft, source, name, picks[name], step) for name in picks}

        def write(start: int) -> int:
            stop = min(start + step, source.n_rows)
            blocks = [field.read(start, stop) for field in source.fields]
            for name, array in arrays.items():
                values = source.gather(blocks, picks[name])
                array[start:stop] = values if name == "X" else values[:, 0]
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


def _create(
    draft: Location, source: FieldSource, name: str, picks: Sequence[Pick | float], step: int
) -> Any:
    record: dict[str, Any] = {}
    if name == "X":
        columns = [source.fields[i].columns[at] for i, at in source.x]
        names = (column.name for column in source.schema.columns)
        record = {
            "named": source.schema.named,
            "columns": [replace(c, name=n).to_json() for c, n in zip(columns, names, strict=True)],
        }
    elif name == "y" and source.y and (source.schema.target or source.schema.labels):
        column = replace(
            source.fields[source.y[0]].columns[source.y[1]], name=source.schema.target or "y"
        )
        record = {"named": True, "columns": [column.to_json()]}
    elif name == "y_variance" and source.schema.variance and source.schema.variance.name:
        record = {"named": True, "columns": [source.schema.variance.to_json()]}
    tail = (len(picks),) if name == "X" else ()
    dims = ("row", "column")[: 1 + len(tail)]
    attributes = {"dsgp": {"version": STORE_VERSION, **record}}
    return create_array(draft / name, (source.n_rows, *tail), (step, *tail), dims, attributes)
