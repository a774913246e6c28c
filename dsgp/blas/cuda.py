"""An NVIDIA GPU, through CuPy."""

import queue
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from dsgp.blas.device import Device, DeviceMatrix
from dsgp.extras import require

#: Up to this many jobs share the card, so that one computes while another copies or runs Python.
#: Each needs about this many bytes for its block.
_MOST_STREAMS, _STREAM_BYTES = 3, 6 * 2**30
#: A product with a triangle is made in strips of this many rows, to skip most of its zeros.
_STRIP = 256
#: A sum of outer products is made from pieces of a block with this many entries.
_PIECE_ENTRIES = 2**22

_COLUMN_DOTS = """
double total = 0;
for (ptrdiff_t row = 0; row < a.shape()[0]; row++) {
    const ptrdiff_t at[] = {row, i};
    total += a[at] * b[at];
}
dots = total;
"""
_SQUARED_DISTANCES = """
double total = 0;
for (ptrdiff_t d = 0; d < u.shape()[1]; d++) {
    const ptrdiff_t in_u[] = {i / v.shape()[1], d}, in_v[] = {d, i % v.shape()[1]};
    const double gap = u[in_u] - v[in_v];
    total += gap * gap;
}
r2 = total;
"""


@cache
def cuda() -> "Cuda":
    """This process's GPU: the first that CUDA shows it."""
    cupy = require("cupy", "gpu")
    try:
        memory = cupy.cuda.runtime.memGetInfo()[1]
    except RuntimeError as error:
        raise OSError(
            f'dsgp.device is "cuda", but CuPy finds no usable GPU ({error}). Check the driver with '
            'nvidia-smi, or use "cpu" (--device cpu)'
        ) from error
    return Cuda(cupy, min(max(memory // _STREAM_BYTES, 1), _MOST_STREAMS))


class Cuda(Device):
    """A job waits for a stream when it makes its first matrix, so all threads can still read."""

    def __init__(self, cupy: Any, n_streams: int) -> None:
        self.xp, self._local, self._lock = cupy, threading.local(), threading.Lock()
        self._constants: dict[int, Any] = {}
        self._streams: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(n_streams):
            self._streams.put(cupy.cuda.Stream(non_blocking=True))
        kernel = cupy.ElementwiseKernel
        self._column_dots = kernel(
            "raw A a, raw B b", "float64 dots", _COLUMN_DOTS, "column_dots", reduce_dims=False
        )
        self._squared_distances = kernel(
            "raw T u, raw T v", "T r2", _SQUARED_DISTANCES, "distances", reduce_dims=False
        )
        self._add_product = kernel("T a, T b", "T total", "total += a * b", "add_product")

    def __reduce__(self) -> tuple[Any, ...]:
        return cuda, ()

    def upload(self, array: np.ndarray) -> Any:
        return self.xp.asarray(array)

    def download(self, array: Any) -> np.ndarray:
        return array.get()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceMatrix:
        if self._local.stream is None:
            self._local.stream = self._streams.get()
            self._local.stream.use()
        return super().empty(shape, dtype)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._local.stream, before = None, self.xp.cuda.get_current_stream()
        try:
            with super().running():
                yield
        finally:
            if self._local.stream is not None:
                before.use()
                self._streams.put(self._local.stream)

    def _constant(self, matrix: np.ndarray) -> Any:
        """A matrix that all blocks share, which is sent once and kept as long as the original."""
        with self._lock:
            if id(matrix) not in self._constants:
                self._constants[id(matrix)] = self.xp.asarray(matrix, blocking=True)
                weakref.finalize(matrix, self._constants.pop, id(matrix))
            return self._constants[id(matrix)]

    # The routines of `routines.py`.

    def trmm(self, lower: np.ndarray, b: DeviceMatrix, *, transpose: bool = False) -> DeviceMatrix:
        """CuPy has no trmm, and none is needed in place: b is given new memory."""
        triangle, result = self._constant(lower), self.xp.empty(b.shape, b.dtype)
        for start in range(0, len(lower), _STRIP):
            strip = slice(start, start + _STRIP)
            used = slice(start, None) if transpose else slice(start + _STRIP)
            left = triangle[used, strip].T if transpose else triangle[strip, used]
            self.xp.matmul(left, b.array[used], out=result[strip])
        b.array = result
        return b

    def matmul(self, shared: np.ndarray, b: DeviceMatrix, out: DeviceMatrix) -> DeviceMatrix:
        self.xp.matmul(self._constant(shared), b.array, out=out.array)
        return out

    def matmul_skinny(self, a: Any, b: Any, out: Any) -> Any:
        return np.matmul(a, b, out=out)

    def syrk(self, total: np.ndarray, v: DeviceMatrix, scale: float = 1.0) -> None:
        """In pieces, which keep each sum short. CuPy's own syrk is slower than a full product."""
        full, step = self.xp.zeros(total.shape, total.dtype), _PIECE_ENTRIES // len(total)
        for start in range(0, v.shape[1], step):
            piece = self.xp.ascontiguousarray(v.array[:, start : start + step])
            full += piece.dot(piece.T)
        total += self.download(self.xp.triu(full) * float(scale))

    def gemm(self, total: np.ndarray, a: DeviceMatrix, b: DeviceMatrix) -> None:
        total += a @ b.T

    def ger(self, total: DeviceMatrix, column: np.ndarray, row: np.ndarray) -> None:
        column, row = (self.upload(np.asarray(v, total.dtype)) for v in (column, row))
        self._add_product(column[:, None], row, total.array)

    def column_dots(self, a: Any, b: Any) -> np.ndarray:
        """One thread for each column, so that neighbours read neighbouring entries."""
        dots = self.xp.empty(a.shape[1])
        return self.download(self._column_dots(self.operand(a), self.operand(b), dots))

    def vdot(self, a: Any, b: Any) -> Any:
        """In place of CuPy's, which is slow on large matrices."""
        return self.column_dots(a, b).sum() if a.ndim == 2 else self.xp.vdot(a, b)

    def squared_distances(self, u: np.ndarray, v: np.ndarray, out: DeviceMatrix) -> DeviceMatrix:
        self._squared_distances(self.upload(u), self.upload(v.T.copy()), out.array)
        return out
