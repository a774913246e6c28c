"""What a process keeps between tasks: open handles, and rows that are slow to decode or fetch.

Every key starts with a token made when the data was opened, so no later opening sees stale rows.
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

from dsgp import forking
from dsgp.data.storage.spill import Block, NoRoom

#: Only one block of more than this size is decoded at a time.
LARGE_BYTES = 32 * 2**20
#: The rows that are kept take at most this many bytes, and this share of the free disk.
_MOST_BYTES, _DISK_SHARE = 8 * 2**30, 1 / 4
#: What the smallest block counts as, which bounds their number.
_LEAST_BYTES = 2**16
_MOST_HANDLES = 512


class Cache:
    """Keeps the most recently used values, up to a total size. Each is made by one thread."""

    def __init__(self, limit: Callable[[], int], size: Callable[[Any], int]) -> None:
        self.limit, self.size, self.used = limit, size, 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = forking.Lock()
        forking.after_fork(self._making.clear)

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        try:
            with making:
                with self._lock:
                    if key in self._values:
                        self._values.move_to_end(key)
                        return self._values[key]
                return self._keep(key, make())
        finally:
            with self._lock:
                self._making.pop(key, None)

    def clear(self) -> list[Any]:
        """Forget all values, and return them."""
        with self._lock:
            values, self._values, self.used = self._values, OrderedDict(), 0
        return list(values.values())

    def _keep(self, key: Hashable, value: Any) -> Any:
        limit = self.limit()
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.used += self.size(value)
            while self.used > limit and len(self._values) > 1:
                self.used -= self.size(self._values.popitem(last=False)[1])
        return value


def _disk_limit() -> int:
    if "DSGP_CACHE_MB" in os.environ:
        return int(os.environ["DSGP_CACHE_MB"]) * 2**20
    free = shutil.disk_usage(tempfile.gettempdir()).free + blocks.used
    return min(_MOST_BYTES, int(_DISK_SHARE * free))


handles = Cache(lambda: _MOST_HANDLES, lambda handle: 1)
blocks: Cache = Cache(_disk_limit, lambda block: max(block.nbytes, _LEAST_BYTES))
atexit.register(handles.clear)  # HDF5 files cannot be closed once Python has begun to shut down
_decoding_large = forking.Lock()
#: The parent's handles in a forked process, which shares their file positions and connections.
#: It must neither use nor close them.
_inherited: list[Any] = []
forking.after_fork(lambda: _inherited.extend(handles.clear()))


def block(key: Hashable, pieces: Callable[[], Iterable[np.ndarray]], peak: int = 0) -> Any:
    """The `Block` under `key`, made from `pieces` if need be.

    `peak` is the bytes of memory that making it takes, if it is decoded all at once. Where the
    disk has no room for such a block, its rows are returned as an array, and are not kept.
    """

    def make() -> Block:
        with _decoding_large if peak > LARGE_BYTES else nullcontext():
            return Block(pieces())

    try:
        return blocks.get(key, make)
    except NoRoom:
        if not peak:
            raise
    return np.concatenate(list(pieces()))


class Scratch:
    """A `Block` of `pieces` that is never evicted: it lasts as long as this object.

    A process that cannot see it makes a copy of its own, from the pieces that `again` gives.
    """

    def __init__(
        self, pieces: Iterable[np.ndarray], again: Callable[[], Iterable[np.ndarray]]
    ) -> None:
        self._block, self._again, self._token = Block(pieces), again, new_token()

    def __getitem__(self, rows: slice) -> np.ndarray:
        try:
            return self._block[rows]
        except OSError:
            own = block(self._token, self._again)
        if own.nbytes < self._block.nbytes:
            raise ValueError("the data has been changed since it was opened")
        return own[rows]


def new_token() -> str:
    return os.urandom(12).hex()
