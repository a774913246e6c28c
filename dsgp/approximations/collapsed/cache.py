"""Keeps pass 1's projections for pass 2, which then need not compute them again."""

import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from dsgp.approximations.basis import Basis, Projection
from dsgp.blas import Workspace
from dsgp.rows import Rows


class ProjectionCache(ExitStack):
    """Holds about `capacity` bytes, until it is closed. It changes no bit of a result.

    It serves the threads of one process: a copy that is sent to a worker has no room.
    """

    def __init__(self, capacity: int = 0) -> None:
        super().__init__()
        self._room, self._lock = capacity, threading.Lock()
        self._held: dict[int, Projection] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProjectionCache, ()

    def put(self, basis: Basis, rows: Rows) -> Projection | None:
        """Project a block and hold it, if there is room. The v that is returned is read-only."""
        with self._lock:
            if self._room <= 0:
                return None
            space = self.enter_context(basis.workspace())
        found = self._held[rows.number[0]] = basis.project(rows.x, space, gradient=True)
        with self._lock:
            self._room -= space.nbytes
        view = found.v.view()
        view.flags.writeable = False
        return found._replace(v=view)

    def take(self, rows: Rows) -> Projection | None:
        return self._held.pop(rows.number[0], None)


@dataclass(frozen=True)
class CachingBasis(Basis):
    cache: ProjectionCache = field(default_factory=ProjectionCache)

    def project_rows(self, rows: Rows, space: Workspace, *, gradient: bool = False) -> Projection:
        space.reset()
        held = self.cache.take(rows) if gradient else self.cache.put(self, rows)
        return held or self.project(rows.x, space, gradient=gradient)
