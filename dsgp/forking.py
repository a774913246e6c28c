"""What a forked process must renew. It inherits locks and thread pools, but not their threads."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

from dsgp import compat


def after_fork(renew: Callable[[], None]) -> Callable[[], None]:
    """Have `renew` called in every process that is forked from this one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)
    return renew


class Lock:
    """A reentrant lock that is free in a forked process, if another thread held it at the fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: WeakSet[Lock] = WeakSet()


@after_fork
def _renew_locks() -> None:
    for lock in _locks:
        lock._renew()


# Dask would queue tasks for the parent's threads, and wait for ever. zarr renews its own.
after_fork(compat.forget_thread_pools)
