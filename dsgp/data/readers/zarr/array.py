"""A zarr array that any process can reopen and read, and that never invents a lost chunk."""

from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import ZipStore

from dsgp.data.boxes import Box, box_shape
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location

#: How many chunks are looked at to judge whether an absent one could be all fill values.
WITNESSES = 64
#: An attribute by which an array's owner confirms that its absent chunks are all fill values.
CONFIRMED = "absent_chunks_are_fill"

Index = tuple[int, ...]


class Place:
    """Where a zarr store is: a location where it has one, and otherwise the store itself."""

    def __init__(self, store: Any) -> None:
        if isinstance(store, ZipStore) and store.path:
            store = Location.of(str(store.path))
        found = store if isinstance(store, Location) else Location.of_store(store)
        self.store = None if found else store
        self.location = found or Location(type(store).__name__)

    def open(self, path: str, zarr_format: Any = None) -> Any:
        """The array or group at `path`, read-only, and by its own metadata if it has any."""
        return self.location.attempt(
            lambda: zarr.open(
                self.store or self.location.store(), path=path, mode="r", zarr_format=zarr_format
            )
        )


class StoredArray:
    """An array whose shape and type are pinned when it is opened."""

    def __init__(self, place: Place, array: Any, absent_chunks: str) -> None:
        self.place, self.path, self.token = place, array.path, cache.new_token()
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        #: The shape of what is stored under one key: a shard if there are shards, or a chunk.
        self.units: Index = array.shards or array.chunks
        self.zarr_format, attributes = array.metadata.zarr_format, dict(array.attrs)
        self.fill = np.zeros((), self.dtype) if array.fill_value is None else array.fill_value
        self.label = f"array {array.basename!r} of {place.location}"
        if not array.path:
            self.label = f"array {place.location}"
        #: dsgp writes every chunk.
        self.complete = "dsgp" in attributes
        # An absent chunk that reads as missing values invents no numbers.
        masks = self.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes
        self.may_omit = (
            absent_chunks == "fill"
            or attributes.get(CONFIRMED) is True
            or array.size == 1
            or (
                not self.complete
                and (self.fill != self.fill or (masks and array.fill_value is not None))
            )
        )
        self.direct = place.store is None and _decoder(array) is not None
        self.direct &= place.location.local and not place.location.zipped

    @property
    def array(self) -> Any:
        return cache.handles.get(self.token, self._reopen)

    def _reopen(self) -> Any:
        try:
            array = self.place.open(self.path, self.zarr_format)
        except FileNotFoundError:
            raise self.place.location.unseen() from None
        same = (array.dtype, array.chunks, array.shape[1:]) == (
            self.dtype,
            self.chunks,
            self.shape[1:],
        )
        if not same or array.shape[:1] < self.shape[:1]:
            raise ValueError(
                f"{self.label} was {self.dtype} {self.shape} when it was opened, but is now "
                f"{array.dtype} {array.shape}: it has been replaced, or is another store here"
            )
        return array

    def read(self, box: Box) -> np.ndarray:
        values = self._read(box)
        if not self.direct and not self.may_omit:
            for index in self._indices(box):
                corner = values[tuple(s.start for s in _overlap(box, self._box(index)))]
                if corner == self.fill or corner != corner:
                    self._check(index)
        return values

    def check(self, box: Box) -> None:
        """Refuse a lost chunk in a selection that something else reads."""
        for index in () if self.may_omit else self._indices(box):
            self._check(index)

    def absent_key(self, at: Index) -> str | None:
        """The key of the chunk that would hold an element, if it is not stored."""
        index = tuple(i // n for i, n in zip(at, self.units, strict=False))
        return None if self._stored(index) else self._key(index)

    def _read(self, box: Box, checked: bool = True) -> np.ndarray:
        try:
            if self.direct and checked:
                return self.place.location.attempt(lambda: self._read_files(box))
            return self.place.location.attempt(lambda: self.array[box])
        except (OSError, LostChunk, MemoryError):
            raise
        except Exception as error:  # each codec has an error class of its own
            raise ValueError(
                f"{self.label} cannot be decoded in rows {box[0].start} to {box[0].stop - 1}: "
                f"{error}. If a chunk is damaged, restore it from a copy"
            ) from None

    def _read_files(self, box: Box) -> np.ndarray:
        """Decode chunk files here: zarr spends far longer on a small chunk than its codecs do."""
        array = self.array
        decode = cache.handles.get((self.token, "decode"), lambda: _decoder(array))
        folder, key = f"{self.place.location.url}/{self.path}/", array.metadata.encode_chunk_key

        def chunk(index: Index) -> np.ndarray:
            try:
                with open(folder + key(index), "rb", buffering=0) as file:  # noqa: PTH123
                    return decode(file.readall)
            except FileNotFoundError:
                self._judge(index)
                return np.broadcast_to(np.asarray(self.fill, self.dtype), self.chunks)

        spans = self._spans(box)
        stacks = [[chunk((i, *rest)) for i in spans[0]] for rest in product(*spans[1:])]
        rows = [stack[0] if len(stack) == 1 else np.concatenate(stack) for stack in stacks]
        whole = rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)
        return whole[_overlap(self._box(tuple(s[0] for s in spans)), box)]

    def _spans(self, box: Box) -> list[range]:
        return [range(s.start // n, -(-s.stop // n)) for s, n in zip(box, self.units, strict=True)]

    def _indices(self, box: Box) -> Iterator[Index]:
        return product(*self._spans(box))

    def _box(self, index: Index) -> Box:
        sides = zip(index, self.units, self.shape, strict=True)
        return tuple(slice(i * n, min((i + 1) * n, size)) for i, n, size in sides)

    def _key(self, index: Index) -> str:
        return self.array.metadata.encode_chunk_key(index)

    def _stored(self, index: Index) -> bool:
        path = self.array.store_path / self._key(index)
        return self.place.location.attempt(lambda: sync(path.exists()))

    def _check(self, index: Index) -> None:
        if not self._stored(index):
            self._judge(index)

    def _judge(self, index: Index) -> None:
        """Accept an absent chunk only if stored ones show that it could well be all fill values.

        zarr leaves out a chunk that holds only the fill value, so absence alone proves nothing.
        """
        box = self._box(index)
        by_column = len(box) == 2
        length = box_shape(box)[0] if by_column else prod(box_shape(box))
        beside = index[1:] if by_column else ()
        if self.may_omit or (
            not self.complete
            and 2 * cache.handles.get((self.token, beside), lambda: self._longest_run(beside))
            >= length
        ):
            return
        self._reopen()
        rows = f"rows {box[0].start} to {box[0].stop - 1}"
        lost = f"chunk {self._key(index)} ({rows}) of {self.label} is missing"
        if self.complete:
            raise LostChunk(f"{lost}. Restore it, or write the store again")
        raise LostChunk(
            f"{lost}, and the other chunks do not suggest that it held only the fill value. If it "
            f"was lost, restore it. If it truly held only {self.fill}, confirm that with "
            'open_data(..., absent_chunks="fill") or --absent-chunks fill, or set the '
            f"array's attribute {CONFIRMED} to true"
        )

    def _longest_run(self, beside: Index) -> int:
        """The most rows in a row that are all fill values, among evenly spaced stored chunks."""
        counts = [-(-size // n) for size, n in zip(self.shape, self.units, strict=True)]
        counts = counts[:1] if beside else counts
        longest = 0
        for flat in np.unique(np.linspace(0, prod(counts) - 1, WITNESSES).astype(int)):
            index = (*map(int, np.unravel_index(flat, counts)), *beside)
            if self._stored(index):
                filled = self._read(self._box(index), checked=False) == self.fill
                filled = filled.all(axis=1) if beside else filled.ravel()
                breaks = np.flatnonzero(np.concatenate([[True], ~filled, [True]]))
                longest = max(longest, int(np.diff(breaks).max()) - 1)
        return longest


class LostChunk(ValueError):
    """A chunk is absent from a store, and was probably not left out on purpose."""


def _overlap(outer: Box, inner: Box) -> Box:
    """The selection `inner`, counted from the corner of `outer`."""
    return tuple(
        slice(max(i.start - o.start, 0), i.stop - o.start)
        for o, i in zip(outer, inner, strict=True)
    )


def _decoder(array: Any) -> Callable[[Callable[[], bytes]], np.ndarray] | None:
    """What turns a chunk's bytes into its values, if that takes only the common codecs."""
    import numcodecs

    dtype, metadata, chunks = array.dtype, array.metadata, array.chunks
    order: Any = "C"
    if dtype.kind not in "biufmM" or array.ndim not in (1, 2):
        return None
    if metadata.zarr_format == 2:
        if metadata.filters:
            return None
        codecs, order = list(array.compressors), metadata.order
    else:
        first, *rest = (codec.to_dict() for codec in metadata.codecs)
        if first["name"] != "bytes" or {c["name"] for c in rest} - {
            "zstd",
            "blosc",
            "gzip",
            "crc32c",
        }:
            return None
        big = first.get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if big else "<")
        codecs = [numcodecs.get_codec({"id": codec["name"]}) for codec in reversed(rest)]

    def decode(read: Callable[[], bytes]) -> np.ndarray:
        data = read()
        for codec in codecs:
            data = codec.decode(data)
        return np.frombuffer(data, dtype).reshape(chunks, order=order)

    return decode
