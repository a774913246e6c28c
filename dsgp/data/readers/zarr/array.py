"""A zarr array that any process can read, and that refuses a lost chunk or a rewritten one."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np
import zarr

from dsgp.data.options import Options
from dsgp.data.readers.zarr.access import StoreRef
from dsgp.data.readers.zarr.rewrites import Snapshot
from dsgp.data.storage import cache

#: An attribute by which an array's owner confirms that its absent chunks are all fill values.
CONFIRMED = "absent_chunks_are_fill"
#: An array of up to this many values may be read whole, to tell whether they have changed.
MOST_CHECKSUMMED = 2**16


class StoredArray:
    """Stands in for a zarr array, with the shape and contents that it had when this was made.

    zarr reads an absent chunk as the fill value. So this reads through a *probe*: the same
    array under an unusual fill value. Where that value turns up, and the array itself gives
    another, the chunk is absent. That holds for any store, selection and sharding.

    `missing` holds the values that the caller will take as missing, besides NaN.
    """

    def __init__(
        self, ref: StoreRef, array: Any, options: Options, missing: Sequence[Any] = ()
    ) -> None:
        self.ref, self.path, self.token = ref, array.path, cache.new_token()
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.ndim, self.size, self.shards = array.ndim, array.size, array.shards
        self.zarr_format = array.metadata.zarr_format
        self.fill = np.zeros((), self.dtype)[()] if array.fill_value is None else array.fill_value
        name = f"{array.basename!r} of " if array.path else ""
        self.label = f"array {name}{ref.location}"
        self.snapshot = None if ref.held else Snapshot(ref, array)
        #: dsgp writes every chunk.
        self.complete = "dsgp" in array.attrs
        # When xarray appends, it writes the arrays that do not grow again, with the same values.
        by_xarray = not self.complete and dimension_names(array) is not None
        small = by_xarray and self.size <= MOST_CHECKSUMMED
        self.checksum = self._checksum(array) if small else None
        blank = self.dtype.kind in "OSUT" and not self.fill
        fill_is_missing = blank or self.fill != self.fill or self.fill in missing
        # xarray counts times from the first, so it stores a lone time as 0, which zarr leaves out.
        lone_coordinate = array.size == 1 and dimension_names(array) in ((), (array.basename,))
        self.may_omit = options.absent_chunks == "fill" or (
            not self.complete and (fill_is_missing or lone_coordinate)
        )

    def __getitem__(self, key: Any) -> Any:
        return self._select(lambda array: array, key)

    @property
    def oindex(self) -> "_Indexer":
        return _Indexer(partial(self._select, attrgetter("oindex")))

    @property
    def vindex(self) -> "_Indexer":
        return _Indexer(partial(self._select, attrgetter("vindex")))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def check(self) -> None:
        """Raise if any chunk is lost or has been rewritten."""
        self[...]

    def absent_key(self, element: Sequence[int]) -> str | None:
        """The key of the file that should hold an element, if its chunk is not stored."""
        array, probe = self._arrays
        at = tuple(element[: self.ndim])
        if not _is_absent(self._decode(probe, at), probe, lambda: self._decode(array, at)):
            return None
        index = tuple(i // side for i, side in zip(at, self.shards or self.chunks, strict=True))
        return array.metadata.encode_chunk_key(index)

    @property
    def _arrays(self) -> tuple[Any, Any]:
        """The array and its probe, opened once in each process."""
        return cache.handles.get(self.token, self._reopen)

    def _reopen(self) -> tuple[Any, Any]:
        try:
            array = self.ref.open(self.path, self.zarr_format)
        except FileNotFoundError:
            raise self.ref.location.unseen() from None
        same_layout = (array.dtype, array.chunks) == (self.dtype, self.chunks)
        if not same_layout or np.less(array.shape, self.shape).any():
            raise ValueError(
                f"{self.label} was {self.dtype} {self.shape} when it was opened, but is now "
                f"{array.dtype} {array.shape}: it has been replaced, or is another store here"
            )

        def with_fill(value: Any) -> Any:
            metadata = replace(array.metadata, shape=self.shape, fill_value=value)
            return zarr.Array(zarr.AsyncArray(metadata, array.store_path))

        return with_fill(array.fill_value), with_fill(_unusual_value(self.dtype, self.fill))

    def _select(self, indexer: Callable[[Any], Any], key: Any) -> Any:
        array, probe = self._arrays
        read_array = partial(self._decode, indexer(array), key)
        try:
            if self.may_omit or array.attrs.get(CONFIRMED) is True:
                return read_array()
            values = self._decode(indexer(probe), key)
            if _is_absent(values, probe, read_array):
                raise self._lost_chunk(key)
            return values
        finally:  # after the read, so that a rewrite during it shows too
            self._check_unchanged(array, key)

    def _check_unchanged(self, array: Any, key: Any) -> None:
        files = _chunks_touched(key, self.shape, self.shards or self.chunks)
        if self.snapshot is None or self.snapshot.is_current(array, files):
            return
        if self.checksum is None or self.checksum != self._checksum(array):
            changed = f"{self.label} has been changed since it was opened: open it again"
            raise ValueError(changed) from None

    def _checksum(self, array: Any) -> int:
        values = np.asarray(self._decode(array, ...))
        text = values.dtype.kind in "OT"
        return zlib.crc32(repr(values.tolist()).encode() if text else values.tobytes())

    def _decode(self, array: Any, key: Any) -> Any:
        try:
            return self.ref.location.attempt(lambda: array[key])
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each codec has an error class of its own
            rows = _chunks_touched(key, self.shape, (1,) * self.ndim)[:1]
            where = "".join(f" in rows {found[0]} to {found[-1]}" for found in rows if found)
            raise ValueError(
                f"{self.label} cannot be decoded{where}: {error}. If a chunk is damaged, "
                "restore it from a copy"
            ) from None

    def _lost_chunk(self, key: Any) -> ValueError:
        """The error that names the first absent chunk of a selection."""
        lost = f"a chunk of {self.label} is missing"
        for index in product(*_chunks_touched(key, self.shape, self.chunks)):
            corner = [i * side for i, side in zip(index, self.chunks, strict=True)]
            if name := self.absent_key(corner):
                if self.ndim:
                    last = min(corner[0] + self.chunks[0], self.shape[0]) - 1
                    name += f" (rows {corner[0]} to {last})"
                chunk = "a chunk in shard" if self.shards else "chunk"
                lost = f"{chunk} {name} of {self.label} is missing"
                break
        if self.complete:
            return ValueError(f"{lost}. Restore it, or write the store again")
        return ValueError(
            f"{lost}. If it was lost or never written, restore it. zarr also leaves out a chunk "
            f"that holds only the fill value, {self.fill}: to confirm that, use "
            'open_data(..., absent_chunks="fill") or --absent-chunks fill, or set the '
            f"array's attribute {CONFIRMED} to true"
        )


@dataclass(frozen=True)
class _Indexer:
    select: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.select(key)


def dimension_names(array: Any) -> tuple[str, ...] | None:
    """The names that xarray would give a zarr array's dimensions, or None if it has none."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return () if not array.ndim else tuple(names) if names and all(names) else None


def _unusual_value(dtype: np.dtype, fill: Any) -> Any:
    """A value other than `fill` that data seldom holds. Where it does, a read is done twice."""
    if dtype.kind == "b":
        return not fill
    if dtype.kind in "OSUT":
        return type(fill)() if fill else b"~" if isinstance(fill, bytes) else "~"
    values = np.frombuffer(b"\xa5" * dtype.itemsize + b"\x5a" * dtype.itemsize, dtype)
    return values[1] if values[0] == fill else values[0]


def _is_absent(probed: Any, probe: Any, read_array: Callable[[], Any]) -> bool:
    """Whether any of the values read from the probe came from its fill value."""
    filled = np.asarray(probed == probe.fill_value)
    return bool(filled.any() and (filled & (read_array() != probe.fill_value)).any())


def _chunks_touched(key: Any, shape: Sequence[int], chunks: Sequence[int]) -> list[Sequence[int]]:
    """The indices of the chunks that a selection spans, in order, along each axis."""
    sides = list(key) if isinstance(key, tuple) else [key]
    gap = next((i for i, side in enumerate(sides) if side is Ellipsis), len(sides))
    sides = sides[:gap] + sides[gap + 1 :]
    sides[gap:gap] = [slice(None)] * (len(shape) - len(sides))
    touched: list[Sequence[int]] = []
    for side, n, chunk in zip(sides, shape, chunks, strict=True):
        if isinstance(side, slice):
            picked = range(n)[side]
            touched.append(picked and range(picked[0] // chunk, picked[-1] // chunk + 1))
        else:
            side = np.asarray(side)
            positions = np.flatnonzero(side) if side.dtype == bool else side % n
            touched.append(np.unique(positions // chunk).tolist())
    return touched
