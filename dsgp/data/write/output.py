"""Per-row results, written to a zarr store by many workers or streamed into a table."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dsgp.data.boxes import box_shape, boxes, row_chunks
from dsgp.data.readers.file_kinds import kind_by_name
from dsgp.data.schema import STORE_VERSION
from dsgp.data.source import Source
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import check_output, claim, drafting, publish, remove, target_of
from dsgp.extras import require


def store_target(store: Any) -> Location:
    """Where to write a zarr store. Under another format's name, nothing would open it."""
    target = target_of(store)
    if kind_by_name(target):
        raise ValueError(f"the output is a zarr store, a folder: end {target} in .zarr")
    return target


def create_array(
    location: Location,
    shape: Sequence[int],
    chunks: Sequence[int],
    dims: Sequence[str],
    **record: Any,
) -> Any:
    """A float64 zarr array with checksums, in which a chunk that was never written is NaN."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    return zarr.create_array(
        location.store(read_only=False),
        shape=tuple(shape),
        chunks=tuple(chunks),
        dtype="float64",
        fill_value=np.nan,
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
        dimension_names=list(dims),
        config={"write_empty_chunks": True},
        attributes={"dsgp": {"version": STORE_VERSION, **record}},
    )


@dataclass(frozen=True)
class _Writer:
    """Writes whole chunks into the draft that bears `stamp`, and notes each range when done."""

    draft: Location
    names: tuple[str, ...]
    stamp: bytes

    def owns_draft(self) -> bool:
        mark = self.draft / "progress/token"
        return mark.exists() and mark.fs.cat_file(mark.url) == self.stamp

    def check(self) -> None:
        if not self.draft.exists():
            raise self.draft.unseen()
        if not self.owns_draft():
            raise RuntimeError(f"another prediction has taken over {self.draft}")

    def __call__(self, start: int, stop: int, values: np.ndarray) -> None:
        self.draft.attempt(self.check)
        self.draft.attempt(lambda: self._write(start, stop, values))

    def _write(self, start: int, stop: int, values: np.ndarray) -> None:
        import zarr

        values = np.reshape(values, (stop - start, len(self.names)))
        for name, column in zip(self.names, values.T, strict=True):
            store = (self.draft / "store" / name).store(read_only=False)
            array = zarr.open_array(store, mode="r+", zarr_format=3)
            array = array.with_config({"write_empty_chunks": True})
            for box in boxes(array.shape, start, stop):
                size = np.prod(box_shape(box))
                array[box], column = column[:size].reshape(box_shape(box)), column[size:]
        (self.draft / f"progress/{start}-{stop}").open("wb").close()


class ZarrOutput:
    """A zarr group with an array for each name, drafted in `<store>.partial` until `finish`.

    Each range in `pending` is one chunk of every array, to be passed whole to `write`. A draft
    with the same `token` is carried on.
    """

    def __init__(
        self,
        store: Any,
        source: Source,
        names: Sequence[str],
        *,
        token: str,
        overwrite: bool,
    ) -> None:
        self._target = store_target(store)
        self._draft = draft = self._target.with_ending(".partial")
        self._grid, self._overwrite = source.grid, overwrite
        check_output(self._target, overwrite, source.locations)
        _check_names(names, source)
        dims, shape = (
            (self._grid.dims, self._grid.shape) if self._grid else (["row"], [source.n_rows])
        )
        chunks, self._ranges = row_chunks(shape, min(max(source.n_rows // 64, 2**14), 2**19))
        self.write = _Writer(
            draft, tuple(names), repr((token, list(names), shape, chunks)).encode()
        )

        owned = self.write.owns_draft()
        if not owned and draft.exists() and not overwrite:
            raise FileExistsError(
                f"{draft} is the unfinished output of another model or other data: "
                "discard it with overwrite=True (--overwrite)"
            )
        # A draft that has lost its store was published by a call that stopped while tidying up.
        if not (owned and (draft / "store").exists()):
            remove(draft)
            for name in names:
                create_array(draft / "store" / name, shape, chunks, dims)
            if draft.local:
                Path(draft.url, "progress").mkdir()
            draft.fs.pipe_file((draft / "progress/token").url, self.write.stamp)
        self.pending = self._unwritten()

    def _unwritten(self) -> list[tuple[int, int]]:
        done = {mark.name for mark in (self._draft / "progress").children()}
        return [(start, stop) for start, stop in self._ranges if f"{start}-{stop}" not in done]

    def finish(self) -> None:
        import zarr

        self.write.check()
        if left := self._unwritten():
            raise RuntimeError(f"rows {left[0][0]} to {left[0][1]} of {self._draft} are unwritten")
        check_output(self._target, self._overwrite)
        store = (self._draft / "store").store(read_only=False)
        zarr.open_group(store, mode="a", zarr_format=3, use_consolidated=False)
        if self._grid:
            self._grid.write_coordinates(store)
        with warnings.catch_warnings(action="ignore"):  # that this is not yet in the standard
            zarr.consolidate_metadata(store)
        with claim(self._target) as (aside, _):
            check_output(self._target, self._overwrite)
            publish(self._draft / "store", self._target, aside)
        remove(self._draft / "progress/token")  # first, so that half a draft is never carried on
        remove(self._draft)


def _check_names(names: Sequence[str], source: Source | None) -> None:
    for name in set(names).intersection(source.grid.variables if source and source.grid else ()):
        raise ValueError(f"the grid has a coordinate {name!r}, as the results do: rename it")


def write_table(
    path: Any,
    names: Sequence[str],
    batches: Iterable[np.ndarray],
    *,
    overwrite: bool,
    source: Source | None = None,
) -> None:
    """Stream (rows, names) batches into a Parquet or CSV file, after a grid's coordinates."""
    target = target_of(path)
    parquet = target.name.lower().endswith((".parquet", ".pq"))
    if not parquet and not target.name.lower().endswith(".csv"):
        raise ValueError(f"cannot tell how to write {target}: end it in .zarr, .parquet or .csv")
    _check_names(names, source)
    arrow = require("pyarrow", "tables")
    module = require("pyarrow.parquet" if parquet else "pyarrow.csv", "tables")

    def floats(values: np.ndarray) -> Any:  # pyarrow.array would import pandas
        data = arrow.py_buffer(np.ascontiguousarray(values, np.float64))
        return arrow.Array.from_buffers(arrow.float64(), len(values), [None, data])

    def tables() -> Iterator[Any]:
        row = 0
        for batch in chain([np.empty((0, len(names)))], batches):
            values = np.reshape(batch, (len(batch), len(names)))
            place = source.grid.table(row, row + len(values)) if source and source.grid else {}
            yield arrow.table(place | dict(zip(names, map(floats, values.T), strict=True)))
            row += len(values)

    with drafting(target, overwrite, source.locations if source else (), folder=False) as draft:
        stream = tables()
        writer = module.ParquetWriter if parquet else module.CSVWriter
        with draft.open("wb") as file, writer(file, next(stream).schema) as out:
            for table in stream:
                out.write_table(table)
