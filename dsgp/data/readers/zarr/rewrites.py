"""Tells whether a zarr array has been rewritten since it was opened. Appending is allowed."""

import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from dsgp.data.readers.zarr.access import StoreRef
from dsgp.data.storage.location import Location

#: An array with more files than this is not listed, which would take too long.
MOST_FILES_LISTED = 50_000
#: How far a store's clock may be ahead of this machine's, where the files are not listed.
CLOCK_SKEW_SECONDS = 60
PARALLEL_REQUESTS = 16
#: What file systems call the time at which a file was written, best first.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")


class Snapshot:
    """The fingerprint of an array's metadata, and the time of its newest file.

    Its size does not grow with the array, so every task can carry it.
    """

    def __init__(self, ref: StoreRef, array: Any) -> None:
        self.ref, self.path, self.shape = ref, array.path, array.shape
        #: The shape of what one file holds: a shard if there are shards, else a chunk.
        self.file_shape = array.shards or array.chunks
        self.folder, self.metadata = ref.location / array.path, ref.location
        if not ref.location.zipped:
            name = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
            self.metadata = self.folder / name
        self.fingerprint = self.metadata.fingerprint()
        self.newest = None if ref.location.zipped or ref.location.on_web else self._newest()

    def _newest(self) -> float:
        """A time after which no file was written: the latest listed, or else a bound on it."""
        n_files = prod(-(-n // side) for n, side in zip(self.shape, self.file_shape, strict=True))
        if n_files <= MOST_FILES_LISTED:
            with suppress(PermissionError):
                if times := _times_in(self.folder):
                    return max(times)
        return max(time.time(), _file_time(self.metadata)) + CLOCK_SKEW_SECONDS

    def is_current(self, array: Any, files: Iterable[Iterable[int]]) -> bool:
        """Whether `array` is as it was in some files, given by their indices along each axis."""
        try:
            appended = self.metadata.fingerprint() != self.fingerprint
        except FileNotFoundError:
            raise self.ref.location.unseen() from None
        if appended and (
            self.ref.location.zipped
            or self.ref.open(self.path, array.metadata.zarr_format).shape == self.shape
        ):
            return False
        if self.newest is None:
            return True
        # Appending rewrites the files that were only partly filled.
        indices = (i for i in product(*files) if not appended or self._is_full(i))
        places = [self.folder / array.metadata.encode_chunk_key(index) for index in indices]
        if self.folder.local:
            return all(_file_time(place) <= self.newest for place in places)
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return all(written <= self.newest for written in pool.map(_file_time, places))

    def _is_full(self, index: tuple[int, ...]) -> bool:
        axes = zip(index, self.file_shape, self.shape, strict=True)
        return all((i + 1) * side <= n for i, side, n in axes)


def _times_in(folder: Location) -> list[float]:
    """When each file under a folder was written."""
    if not folder.local:
        files = folder.attempt(lambda: folder.fs.find(folder.url, detail=True))
        return [_time_written(info) for info in files.values()]
    walk = os.walk(folder.url, followlinks=True)  # fsspec would give the times of the links
    return [_file_time(Location(f"{root}/{name}")) for root, _, names in walk for name in names]


def _file_time(file: Location) -> float:
    """When a file was written, or 0 if it is absent."""
    try:
        if file.local:
            return Path(file.url).stat().st_mtime
        return _time_written(file.attempt(lambda: file.fs.info(file.url)))
    except FileNotFoundError:
        return 0.0


def _time_written(info: dict[str, Any]) -> float:
    written = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    return written.timestamp() if isinstance(written, datetime) else float(written)
