"""Where pass 1 leaves its blocks for pass 2, which then need not compute them again."""

import threading
from typing import Any

import numpy as np

from dsgp.blas import Pool
from dsgp.maths.prior import Basis, Projection


class Shelf:
    """Holds about `capacity` bytes. A block gives the same bits whether or not it was held.

    It serves the threads of one process: a copy that is sent to a worker has no room.
    """

    def __init__(self, capacity: int = 0) -> None:
        self.capacity = capacity
        self._lock = threading.Lock()
        self._pools: list[Pool] = []
        self._held: dict[int, Projection] = {}
        self._taken = self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, ()

    def clear(self) -> None:
        """Start an evaluation, on the buffers of the last one."""
        self._held, self._taken, self._bytes = {}, 0, 0

    def put(self, basis: Basis, first_row: int, x: np.ndarray) -> Projection | None:
        """Project a block and hold it, if there is room. Its v must be left as it is."""
        with self._lock:
            if self._bytes >= self.capacity:
                return None
            if self._taken == len(self._pools):
                self._pools.append([])
            space = basis.workspace(pool=self._pools[self._taken])
            self._taken += 1
        found = self._held[first_row] = basis.project(x, space, gradient=True)
        with self._lock:
            self._bytes += space.nbytes
        return found

    def take(self, first_row: int) -> Projection | None:
        return self._held.pop(first_row, None)
