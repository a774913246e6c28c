"""BLAS on C-ordered arrays, in place and without the GIL; thread limits; reusable buffers.

`scipy.linalg.blas` holds the GIL, so the routines are called through the function pointers that
`scipy.linalg.cython_blas` exports. Fortran sees each C-ordered array as its transpose.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from scipy.linalg import cython_blas, lapack
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_REALS: dict[str, tuple[str, Any]] = {"d": ("d", ctypes.c_double), "f": ("s", ctypes.c_float)}


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    capsule = cython_blas.__pyx_capi__[name]
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
    return prototype(_capsule_pointer(capsule, _capsule_name(capsule)))


def _call(name: str, dtype: np.dtype, *arguments: bytes | int | float | np.ndarray) -> None:
    prefix, real = _REALS[dtype.char]
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != dtype or not argument.flags.c_contiguous:
                raise TypeError(f"{name} needs C-contiguous {dtype} arrays")
            pointers.append(argument.ctypes.data)
        elif isinstance(argument, bytes):
            pointers.append(argument)
        else:
            number: Any = ctypes.c_int if isinstance(argument, int) else real
            pointers.append(ctypes.byref(number(argument)))
    _routine(prefix + name, len(pointers))(*pointers)


def trmm(lower: np.ndarray, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite b with lower @ b, or lower.T @ b, and return it."""
    m, n = b.shape
    trans = b"T" if transpose else b"N"
    if n == 1:
        _call("trmv", b.dtype, b"U", b"N" if transpose else b"T", b"N", m, lower, m, b, 1)
    elif n:
        _call("trmm", b.dtype, b"R", b"U", trans, b"N", n, m, 1.0, lower, m, b, n)
    return b


def syrk(total: np.ndarray, v: np.ndarray, scale: float = 1.0) -> None:
    """Add scale * v @ v.T to the upper triangle of total."""
    m, n = v.shape
    _call("syrk", v.dtype, b"L", b"T", m, n, float(scale), v, n, 1.0, total, m)


def gemm(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Add a @ b.T to total."""
    (m, k), n = a.shape, len(b)
    _call("gemm", a.dtype, b"T", b"N", n, m, k, 1.0, b, k, a, k, 1.0, total, n)


def ger(total: np.ndarray, column: np.ndarray, row: np.ndarray) -> None:
    """Add the outer product of two vectors to total."""
    m, n = total.shape
    column, row = np.asarray(column, total.dtype), np.asarray(row, total.dtype)
    _call("ger", total.dtype, n, m, 1.0, row, 1, column, 1, total, n)


def mirrored(triangle: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this triangle. The other triangle must be zero."""
    full = triangle + triangle.T
    np.fill_diagonal(full, triangle.diagonal())
    return full


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor, made in the symmetric matrix's own memory."""
    factor, info = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
    if info or not np.isfinite(factor.diagonal()).all():
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor.T


def inverted(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix."""
    return lapack.dtrtri(lower.T, lower=False)[0].T


def lower_gram(lower: np.ndarray) -> np.ndarray:
    """The lower triangle of lower.T @ lower."""
    return lapack.dlauum(lower.T, lower=False)[0].T


def gram(lower: np.ndarray) -> np.ndarray:
    """lower.T @ lower."""
    return mirrored(lower_gram(lower))


def solved(lower: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The solution x of lower @ lower.T @ x = b."""
    return lapack.dpotrs(lower.T, b, lower=False)[0]


def sandwich(lower: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """lower.T @ middle @ lower, for a symmetric middle."""
    half = trmm(lower, middle.copy(), transpose=True)
    return trmm(lower, half.T.copy(), transpose=True)


def narrowed(array: np.ndarray, dtype: Any) -> np.ndarray:
    """The array in `dtype`, less the entries so small that their products would be denormal."""
    if array.dtype == dtype:
        return array
    result = array.astype(dtype)
    size = np.abs(result)
    result *= size > 1e-12 * size.max()
    return result


class _OneThread:
    """Holds BLAS to one thread while any thread of the process is inside, then restores it.

    Tasks bring their own parallelism, and one thread gives the same bits on any number of cores.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            # Every thread that enters looks, since some builds keep a limit for each thread.
            found = [library.get_num_threads() for library in self._libraries]
            if not self._users:
                self._before = found
            self._users += 1
            self._change(found, [1] * len(found))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._change([1] * len(self._before), self._before)

    def _change(self, old: list[int], new: list[int]) -> None:
        for library, was, count in zip(self._libraries, old, new, strict=True):
            if was != count:
                # From 3.8, threadpoolctl heeds only the thread that last set OpenBLAS's limit.
                release = getattr(library, "clear_controlling_thread", lambda force: None)
                release(force=True)
                library.set_num_threads(count)
                release(force=True)


one_thread = _OneThread()
_local = threading.local()


class Workspace:
    """Hands out the matrices of one block of rows, and takes them all back at `reset`.

    `tolerance` is the error that a kernel may make in an entry, as a share of its variance, in
    return for speed. A workspace made with no arguments is exact, and its arrays are new.
    """

    def __init__(self, dtype: Any = np.float64, tolerance: float = 0.0) -> None:
        self.dtype = np.dtype(dtype)
        self.tolerance = tolerance
        self._pool: list[np.ndarray] = []
        self._used = 0
        self._memo: dict[Any, Any] | None = None

    @classmethod
    def reused(cls, dtype: Any, tolerance: float, memo: dict[Any, Any] | None = None) -> Self:
        """A workspace on this thread's buffers, which outlive it: fresh pages are slow.

        Give a `memo` only if the kernel's first argument is the same wherever it is used.
        """
        space = cls(dtype, tolerance)
        space._memo = memo
        space._pool = _local.__dict__.setdefault("pool", [])
        return space

    def once(self, key: Any, make: Callable[[], T]) -> T:
        """Something that depends only on a kernel, its `key`, and that kernel's first argument."""
        if self._memo is None:
            return make()
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def reset(self) -> None:
        self._used = 0

    def array(self, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        """An uninitialised C-ordered matrix."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        size = shape[0] * shape[1] * dtype.itemsize
        if self._used == len(self._pool):
            self._pool.append(np.empty(0, np.uint8))
        if len(self._pool[self._used]) < size:
            raw = np.empty(size + 64, np.uint8)
            self._pool[self._used] = raw[-raw.ctypes.data % 64 :]  # aligned to a cache line
        self._used += 1
        return np.ndarray(shape, dtype, self._pool[self._used - 1].data)

    def copy(self, matrix: np.ndarray) -> np.ndarray:
        result = self.array(matrix.shape)
        np.copyto(result, matrix)
        return result
