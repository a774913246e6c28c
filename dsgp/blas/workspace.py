"""Buffers for blocks of rows. They are reused, because fresh pages are slow."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import numpy as np

from dsgp.blas.device import Device, DeviceMatrix

T = TypeVar("T")

#: Sets of buffers that no workspace holds just now. There are never more than were held at once.
_idle: list[list[np.ndarray]] = []
_CACHE_LINE = 64


def free_idle_buffers() -> None:
    _idle.clear()


class Workspace:
    """Hands out the matrices of one block of rows, and takes them all back at `reset`.

    Inside `with`, the matrices lie in reused buffers that this workspace alone holds, so none may
    be kept past the end. Otherwise they are new arrays.

    `tolerance` is the error that a kernel may make in an entry, as a share of its variance, in
    return for speed. Unless `both` is set, a kernel need not give gradients by its second
    argument. `memo` keeps what a kernel derives from its first argument, so give one only if that
    argument is the same in every call. With a `device`, the matrices lie in its memory.

    While `set_size` is above 0, both of a kernel's arguments are the same sets of that many rows,
    laid end to end. Its matrix is then a stack: each set's own square matrix, one under another.
    """

    def __init__(
        self,
        dtype: Any = np.float64,
        tolerance: float = 0.0,
        *,
        both: bool = True,
        memo: dict[Any, Any] | None = None,
        device: Device | None = None,
    ) -> None:
        self.dtype, self.tolerance, self.both = np.dtype(dtype), tolerance, both
        self.set_size = 0
        self._buffers: list[np.ndarray] | None = None
        self._used = 0
        self._memo, self._device = memo, device

    @property
    def every_bit(self) -> bool:
        """Whether a tolerance was asked for that is as fine as float64's own precision."""
        return 0 < self.tolerance < 1e-15

    def __enter__(self) -> Self:
        self._buffers, self._used = [], 0
        with suppress(IndexError):
            self._buffers = _idle.pop()
        return self

    def __exit__(self, *_: object) -> None:
        _idle.append(self._buffers or [])
        self._buffers = None

    def once(self, key: Any, make: Callable[[], T]) -> T:
        """`make()`, which depends only on a kernel's first argument, kept in the memo by `key`."""
        if self._memo is None:
            return make()
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._buffers or ()))

    def reset(self) -> None:
        self._used = 0

    def array(self, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        """An uninitialised C-ordered matrix."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if self._device:
            return cast(np.ndarray, self._device.empty(shape, dtype))
        if self._buffers is None:
            return np.empty(shape, dtype)
        size, buffers, used = shape[0] * shape[1] * dtype.itemsize, self._buffers, self._used
        if used == len(buffers) or len(buffers[used]) < size:
            raw = np.empty(size + _CACHE_LINE, np.uint8)
            buffers[used : used + 1] = [raw[-raw.ctypes.data % _CACHE_LINE :]]
        self._used += 1
        return np.ndarray(shape, dtype, buffers[used])

    def stack(self, count: int, rows: int, columns: int, dtype: Any = None) -> np.ndarray:
        """An uninitialised stack of `count` matrices."""
        return self.array((count * rows, columns), dtype).reshape(count, rows, columns)

    def adopt(self, matrix: np.ndarray) -> np.ndarray:
        """The matrix, or a copy if it is not C-ordered, writeable, in this precision and here."""
        here = not self._device or isinstance(matrix, DeviceMatrix)
        usable = here and matrix.dtype == self.dtype and matrix.flags.carray
        return matrix if usable else self.copy(matrix)

    def copy(self, matrix: np.ndarray) -> np.ndarray:
        result = self.array(matrix.shape)
        np.copyto(result, matrix)
        return result
