"""What a process keeps between tasks: open handles, and rows that are slow to decode or fetch.

Every key starts with a token made when the data was opened, so no later opening sees stale rows.
Rows are kept in nameless temporary files: the system's page cache makes them about as quick as
memory, they do not count against a worker's memory limit, and they vanish with the process.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from dsgp.data.readers.fields import overlaps

_FILE_BYTES = 64 * 2**20
#: The first few megabytes of a file stay in memory, so small data needs no writable disk.
_SPOOL_BYTES = 4 * 2**20
#: Only one block of more than this size is decoded at a time.
LARGE_BYTES = 32 * 2**20


class Cache:
    """Keeps the most recently used values, up to a total size. Each is made by one thread."""

    def __init__(self, limit: Callable[[], int], size: Callable[[Any], int]) -> None:
        self.limit, self.size, self.used = limit, size, 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            turn = self._making.setdefault(key, threading.Lock())
        try:
            with turn:
                with self._lock:
                    if key in self._values:
                        self._values.move_to_end(key)
                        return self._values[key]
                return self._keep(key, make())
        finally:
            with self._lock:
                self._making.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self.used = 0

    def _keep(self, key: Hashable, value: Any) -> Any:
        limit = self.limit()
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.used += self.size(value)
            while self.used > limit and len(self._values) > 1:
                self.used -= self.size(self._values.popitem(last=False)[1])
        return value


class _File:
    """Holds pieces of many blocks, and is deleted with the last of them."""

    def __init__(self) -> None:
        self.stream = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        self.lock, self.size = threading.Lock(), 0

    def append(self, values: np.ndarray) -> int:
        with self.lock:
            offset = self.stream.seek(self.size)
            try:
                if values.nbytes > _SPOOL_BYTES:
                    self.stream.rollover()  # or it would be copied in memory first
                self.size += self.stream.write(values.data)
            except OSError as error:
                raise no_room(error) from None
        return offset

    def fill(self, out: np.ndarray, offset: int) -> None:
        with self.lock:
            self.stream.seek(offset)
            self.stream.readinto(out.data)

    def __del__(self) -> None:
        self.stream.close()


class Block:
    """Consecutive (rows, columns) arrays, put away and sliced by rows as if they were one."""

    _file = _File()

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self._edges, self._places, self.nbytes = [0], [], 0
        for piece in pieces:
            if Block._file.size > _FILE_BYTES:
                Block._file = _File()
            file = Block._file
            self._places.append((file, file.append(np.ascontiguousarray(piece))))
            self._edges.append(self._edges[-1] + len(piece))
            self._width, self._dtype = piece.shape[1], piece.dtype
            self.nbytes += piece.nbytes

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._edges[-1])
        out = np.empty((stop - start, self._width), self._dtype)
        row = 0
        for i, first, last in overlaps(self._edges, start, stop):
            file, offset = self._places[i]
            file.fill(out[row : row + last - first], offset + first * out[0].nbytes)
            row += last - first
        return out


def _disk_limit() -> int:
    if "DSGP_CACHE_MB" in os.environ:
        return int(os.environ["DSGP_CACHE_MB"]) * 2**20
    return min(8 * 2**30, (shutil.disk_usage(tempfile.gettempdir()).free + blocks.used) // 4)


handles = Cache(lambda: 512, lambda handle: 1)
blocks: Cache = Cache(_disk_limit, lambda block: max(block.nbytes, 2**16))
atexit.register(handles.clear)  # HDF5 files cannot be closed once Python has begun to shut down
_large = threading.RLock()


def block(key: Hashable, pieces: Callable[[], Iterable[np.ndarray]], peak: int = 0) -> Block:
    """The block under `key`, made from `pieces` if need be, which takes `peak` bytes of memory."""

    def make() -> Block:
        with _large if peak > LARGE_BYTES else nullcontext():
            return Block(pieces())

    return blocks.get(key, make)


def no_room(error: OSError) -> RuntimeError:
    return RuntimeError(
        f"cannot keep decoded rows in {tempfile.gettempdir()}: {error.strerror}. Point TMPDIR at "
        "a disk with room, or make a store that needs no decoding with `dsgp convert`"
    )


def new_token() -> str:
    return os.urandom(12).hex()
