"""Per-row results, written to a zarr store by many workers, and resumed if interrupted."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsgp.data.readers.file_kinds import kind_by_name
from dsgp.data.schema import STORE_VERSION
from dsgp.data.source import Range, Source
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import (
    check_not_input,
    check_output,
    claim,
    publish,
    remove,
    target_of,
)
from dsgp.data.write.contents import Contents, Results, in_boxes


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
    attributes: dict[str, Any],
    dtype: np.dtype | None = None,
) -> Any:
    """A zarr array with checksums, float64 by default, in which every chunk is written."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    dtype = dtype or np.dtype(np.float64)
    return zarr.create_array(
        location.store(read_only=False),
        shape=tuple(shape),
        chunks=tuple(chunks),
        dtype=str if dtype.kind == "O" else dtype,
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
        dimension_names=list(dims),
        config={"write_empty_chunks": True},
        attributes=attributes,
    )


@dataclass(frozen=True)
class _ChunkWriter:
    """Writes whole chunks into the draft that bears `stamp`, and marks each range when done."""

    draft: Location
    names: tuple[str, ...]
    stamp: bytes

    def owns_draft(self) -> bool:
        mark = self.draft / "progress/token"
        return mark.exists() and mark.read() == self.stamp

    def check(self) -> None:
        if not self.draft.exists():
            raise self.draft.unseen()
        if not self.owns_draft():
            raise RuntimeError(f"another prediction has taken over {self.draft}")

    def __call__(self, start: int, stop: int, values: np.ndarray) -> None:
        self.check()
        self.draft.attempt(lambda: self._write(start, stop, values))

    def _write(self, start: int, stop: int, values: np.ndarray) -> None:
        import zarr

        values = np.reshape(values, (stop - start, len(self.names)))
        for name, column in zip(self.names, values.T, strict=True):
            store = (self.draft / "store" / name).store(read_only=False)
            array = zarr.open_array(store, mode="r+", zarr_format=3)
            array = array.with_config({"write_empty_chunks": True})
            for box, piece in in_boxes(array.shape, start, column):
                array[box] = piece
        (self.draft / f"progress/{start}-{stop}").write(b"")


class ZarrOutput:
    """A zarr group with an array for each result, drafted in `<store>.partial` until `finish`.

    Each range in `pending` is one chunk of every result, to be passed whole to `write`, in any
    process. A draft with the same `token` is carried on.
    """

    def __init__(
        self,
        store: Any,
        source: Source,
        results: Results,
        *,
        token: str,
        overwrite: bool,
        keep: Sequence[str] = (),
    ) -> None:
        self._target, self._overwrite = store_target(store), overwrite
        self._draft = self._target.with_ending(".partial")
        check_output(self._target, overwrite, source.locations)
        self._contents = contents = Contents(source, results, keep, as_arrays=True)
        stamp = repr((token, list(contents.results), contents.shape, contents.chunks))
        self.write = _ChunkWriter(self._draft, tuple(contents.results), stamp.encode())
        owned = self.write.owns_draft()
        if not owned and self._draft.exists():
            self._check_discardable()
        # A draft that has lost its store was published by a call that stopped while tidying up.
        if not (owned and (self._draft / "store").exists()):
            with self._target.hiding_credentials():
                self._start()
        self.pending = self._unwritten()

    def _check_discardable(self) -> None:
        draft = self._draft
        check_not_input(draft, self._contents.source.locations)
        if not draft.is_folder() or {c.name for c in draft.children()} - {"store", "progress"}:
            raise FileExistsError(f"{draft} is in the way of the output's draft: move it")
        # Without its token a draft holds no results: it was cut short while being set up.
        if (draft / "progress/token").exists() and not self._overwrite:
            raise FileExistsError(
                f"{draft} is the unfinished output of another model or other data: "
                "discard it with overwrite=True (--overwrite)"
            )

    def _start(self) -> None:
        remove(self._draft)
        for name in self._contents.results:
            self._create(name, self._contents.attributes(name))
        if self._draft.local:
            Path(self._draft.url, "progress").mkdir()
        (self._draft / "progress/token").write(self.write.stamp)

    def _create(self, name: str, attributes: dict[str, Any], dtype: np.dtype | None = None) -> Any:
        # The version is a bare number, since NetCDF could not hold a record.
        contents, attributes = self._contents, attributes | {"dsgp": STORE_VERSION}
        place = self._draft / "store" / name
        return create_array(
            place, contents.shape, contents.chunks, contents.dims, attributes, dtype
        )

    def _unwritten(self) -> list[Range]:
        done = {mark.name for mark in (self._draft / "progress").children()}
        return [(a, b) for a, b in self._contents.ranges if f"{a}-{b}" not in done]

    def finish(self) -> None:
        """Add the coordinates and the copied columns, and put the store in the target's place."""
        with claim(self._target) as (aside, _):
            self.write.check()
            if left := self._unwritten():
                raise RuntimeError(
                    f"rows {left[0][0]} to {left[0][1]} of {self._draft} are unwritten"
                )
            self._complete(self._draft / "store")
            check_output(self._target, self._overwrite)
            publish(self._draft / "store", self._target, aside)
            remove(self._draft / "progress/token")  # first, so that half a draft is not carried on
            remove(self._draft)

    def _complete(self, group: Location) -> None:
        import zarr

        for left in group.children():  # by a call that was cut short here
            if left.name not in self._contents.results:
                remove(left)
        for column in self._contents.copied:
            dtype, attributes, pieces = self._contents.encoded(column)
            array = self._create(column.name, attributes, dtype)
            for box, values in pieces:
                array[box] = values
        store = group.store(read_only=False)
        zarr.open_group(store, mode="a", zarr_format=3, use_consolidated=False)
        if self._contents.grid:
            coordinates = self._contents.coordinates.dataset()
            coordinates.to_zarr(store, mode="a", consolidated=False, write_empty_chunks=True)
        _consolidate(group)


def _consolidate(group: Location) -> None:
    """Copy the arrays' metadata into the group's, where xarray and web clients look for it.

    `zarr.consolidate_metadata` does the same, but always warns that it is not yet in the standard.
    """

    def metadata(node: Location) -> dict[str, Any]:
        return json.loads((node / "zarr.json").read())

    arrays = {child.name: metadata(child) for child in group.children() if child.is_folder()}
    listing = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(arrays.items()))}
    record = metadata(group) | {"consolidated_metadata": listing}
    (group / "zarr.json").write(json.dumps(record, indent=2).encode())
