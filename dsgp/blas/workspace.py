"""Buffers for blocks of rows. They are reused, because fresh pages are slow."""

import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

T = TypeVar("T")
Pool = list[np.ndarray]

_local = threading.local()


class Workspace:
    """Hands out the matrices of one block of rows, and takes them all back at `reset`.

    `tolerance` is the error that a kernel may make in an entry, as a share of its variance, in
    return for speed. Unless `both` is set, a kernel need not give gradients by its second
    argument. Give a `memo` only if the kernel's first argument is the same wherever it is used.
    By default a workspace is exact, and its arrays are new.
    """

    def __init__(
        self,
        dtype: Any = np.float64,
        tolerance: float = 0.0,
        *,
        both: bool = True,
        memo: dict[Any, Any] | None = None,
    ) -> None:
        self.dtype, self.tolerance, self.both = np.dtype(dtype), tolerance, both
        self._pool: Pool | None = None
        self._used = 0
        self._memo = memo

    def reusing(self, pool: Pool | None = None) -> Self:
        """Move onto buffers that outlive the workspace: by default, this thread's."""
        self._pool = _local.__dict__.setdefault("pool", []) if pool is None else pool
        return self

    def once(self, key: Any, make: Callable[[], T]) -> T:
        """Something that depends only on a kernel, its `key`, and that kernel's first argument."""
        if self._memo is None:
            return make()
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._pool or ()))

    def reset(self) -> None:
        self._used = 0

    def array(self, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        """An uninitialised C-ordered matrix."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if self._pool is None:
            return np.empty(shape, dtype)
        size, pool, used = shape[0] * shape[1] * dtype.itemsize, self._pool, self._used
        if used == len(pool) or len(pool[used]) < size:
            raw = np.empty(size + 64, np.uint8)
            pool[used : used + 1] = [raw[-raw.ctypes.data % 64 :]]  # aligned to a cache line
        self._used += 1
        return np.ndarray(shape, dtype, pool[used])

    def copy(self, matrix: np.ndarray) -> np.ndarray:
        result = self.array(matrix.shape)
        np.copyto(result, matrix)
        return result
