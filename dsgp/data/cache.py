"""What a process keeps between tasks: open handles, and rows that are slow to decode.

Every key starts with a token made when the data was opened, so nothing outlives its opening.
"""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

MEMORY_BYTES = int(os.environ.get("DSGP_CACHE_MB", "160")) * 2**20
DISK_BYTES = 8 * 2**30
#: A block larger than this waits in a temporary file, not in memory.
LARGE_BYTES = 32 * 2**20


class Cache:
    """Keeps the most recently used values, up to a total size. Each is made by one thread."""

    def __init__(self, limit: int, size: Callable[[Any], int]) -> None:
        self.limit, self.size, self.used = limit, size, 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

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

    def _keep(self, key: Hashable, value: Any) -> Any:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.used += self.size(value)
            while self.used > self.limit and len(self._values) > 1:
                self.used -= self.size(self._values.popitem(last=False)[1])
        return value


class Spilled:
    """A block of rows in a nameless temporary file, sliced like the array it was."""

    _making = threading.Lock()

    def __init__(self, make: Callable[[], np.ndarray]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        with self._making:  # only one large block is in memory at a time
            block = np.ascontiguousarray(make())
            self._file.write(block.data)
            self.shape, self.dtype, self.nbytes = block.shape, block.dtype, block.nbytes
            del block

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        with self._lock:
            self._file.seek(start * self.shape[1] * self.dtype.itemsize)
            self._file.readinto(out.data)
        return out

    def __del__(self) -> None:
        self._file.close()


handles = Cache(256, lambda handle: 1)
in_memory = Cache(MEMORY_BYTES, lambda block: block.nbytes + 512)
on_disk = Cache(DISK_BYTES, lambda block: block.nbytes)


def block(key: Hashable, n_bytes: int, make: Callable[[], np.ndarray]) -> np.ndarray | Spilled:
    """The decoded (rows, columns) block under `key`, of about `n_bytes`."""
    if n_bytes > LARGE_BYTES:
        return on_disk.get(key, lambda: Spilled(make))
    return in_memory.get(key, make)


def new_token() -> str:
    return os.urandom(12).hex()
