"""The limit on BLAS's own threads, and the threads that share work in their place."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  # loads both NumPy's and SciPy's BLAS, for the search below
from threadpoolctl import ThreadpoolController

from dsgp import forking

T = TypeVar("T")
R = TypeVar("R")

LIBRARIES = ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """Holds BLAS to one thread while any thread of the process is inside, then restores it.

    Tasks bring their own parallelism, and one thread gives the same bits on any number of cores.
    """

    def __init__(self) -> None:
        self._lock = forking.Lock()
        self._users = 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            # Every thread that enters looks, since some builds keep a limit for each thread.
            found = [library.get_num_threads() for library in LIBRARIES]
            if not self._users:
                self._before = found
            self._users += 1
            self._change(found, [1] * len(found))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._change([1] * len(self._before), self._before)

    @contextmanager
    def released(self) -> Iterator[None]:
        """Step outside the limit, from within it."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def _change(self, old: list[int], new: list[int]) -> None:
        for library, was, count in zip(LIBRARIES, old, new, strict=True):
            if was != count:
                # From 3.8, threadpoolctl heeds only the thread that last set OpenBLAS's limit.
                release = getattr(library, "clear_controlling_thread", lambda force: None)
                release(force=True)
                library.set_num_threads(count)
                release(force=True)


one_thread = _OneThread()


def thread_count() -> int:
    """How many threads may share this process's work, by Dask's settings."""
    import dask
    from dask.system import CPU_COUNT

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def on_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The function of each item. If there are several, each has one BLAS thread.

    The caller takes every item that no other thread has begun, so calls may be nested.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    count, errors = thread_count(), np.geterr()

    def run(item: T) -> R:
        with one_thread, np.errstate(**errors):
            return function(item)

    with one_thread:
        if count == 1:
            return [function(item) for item in items]
        futures = [_pool(count - 1).submit(run, item) for item in items[1:]]
        try:
            own = {0: function(items[0])}
            own |= {i: function(items[i]) for i, future in enumerate(futures, 1) if future.cancel()}
            return [own[i] if i in own else futures[i - 1].result() for i in range(len(items))]
        finally:
            for future in futures:  # after an error
                future.cancel()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "dsgp")


forking.after_fork(_pool.cache_clear)
