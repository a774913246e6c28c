"""The limit on BLAS's own threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  # loads both NumPy's and SciPy's BLAS, for the search below
from threadpoolctl import ThreadpoolController

from dsgp import forking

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
