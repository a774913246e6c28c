"""BLAS on C-ordered arrays, in place and without the GIL.

`scipy.linalg.blas` holds the GIL, so the routines are called through the function pointers that
`scipy.linalg.cython_blas` exports. Fortran sees each C-ordered array as its transpose.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack, lapack
from scipy.linalg.blas import ddot

from dsgp.blas.device import device_routine
from dsgp.blas.threads import LIBRARIES

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_REALS: dict[str, tuple[str, Any]] = {"d": ("d", ctypes.c_double), "f": ("s", ctypes.c_float)}
#: On these processors OpenBLAS does not repack the operands of a product of up to 1e6 terms.
_UNPACKED = any(
    getattr(library, "architecture", None) in ("SkylakeX", "Cooperlake", "SapphireRapids")
    for library in LIBRARIES
)
_STRIP = 16

#: For two short float64 vectors, where it takes a third of NumPy's time.
dot = ddot


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
    return prototype(_capsule_pointer(capsule, _capsule_name(capsule)))


@lru_cache(maxsize=256, typed=True)
def _reference(number: Any, real: Any) -> Any:
    return ctypes.byref((ctypes.c_int if isinstance(number, int) else real)(number))


def call(name: str, dtype: np.dtype, *arguments: Any) -> None:
    """Call the BLAS or LAPACK routine of this name and precision, with Fortran's arguments."""
    prefix, real = _REALS[dtype.char]
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != dtype or not argument.flags.c_contiguous:
                raise TypeError(f"{name} needs C-contiguous {dtype} arrays")
            pointers.append(argument.ctypes.data)
        elif isinstance(argument, (int, float)):
            pointers.append(_reference(argument, real))
        else:  # a letter, or a reference for a result
            pointers.append(argument)
    _routine(prefix + name, len(pointers))(*pointers)


def call_each(name: str, dtype: np.dtype, count: int, *arguments: Any) -> None:
    """`call`, once for each of the `count` items along every array's first axis."""
    (prefix, real), types = _REALS[dtype.char], dtype.char + "i"
    columns: list[Iterable[Any]] = []
    for argument in arguments:
        if not isinstance(argument, np.ndarray):
            is_letter = isinstance(argument, bytes)
            columns.append([argument if is_letter else _reference(argument, real)] * count)
        elif (
            len(argument) == count and argument.flags.c_contiguous and argument.dtype.char in types
        ):
            first, step = argument.ctypes.data, argument[0].nbytes
            columns.append(range(first, first + count * step, step))
        else:
            raise TypeError(f"{name} needs C-contiguous stacks of {count} {dtype} arrays")
    list(map(_routine(prefix + name, len(columns)), *columns))


def check_shape(array: np.ndarray, *shape: int) -> None:
    """BLAS checks no bounds, so a wrong shape would read or write outside the array."""
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")


@device_routine
def trmm(lower: np.ndarray, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite b with lower @ b, or lower.T @ b, and return it."""
    m, n = b.shape
    check_shape(lower, m, m)
    trans = b"T" if transpose else b"N"
    if n == 1:
        call("trmv", b.dtype, b"U", b"N" if transpose else b"T", b"N", m, lower, m, b, 1)
    elif n:
        call("trmm", b.dtype, b"R", b"U", trans, b"N", n, m, 1.0, lower, m, b, n)
    return b


@device_routine
def syrk(total: np.ndarray, v: np.ndarray, scale: float = 1.0) -> None:
    """Add scale * v @ v.T to the upper triangle of total."""
    m, n = v.shape
    check_shape(total, m, m)
    call("syrk", v.dtype, b"L", b"T", m, n, float(scale), v, n, 1.0, total, m)


@device_routine
def gemm(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Add a @ b.T to total."""
    (m, k), n = a.shape, len(b)
    check_shape(b, n, k)
    check_shape(total, m, n)
    call("gemm", a.dtype, b"T", b"N", n, m, k, 1.0, b, k, a, k, 1.0, total, n)


@device_routine
def matmul_skinny(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """a @ b for a b with few rows or few columns, which is up to twice as fast in strips of a."""
    whole = len(a) // _STRIP * _STRIP
    if not (_UNPACKED and _STRIP * b.size <= 1e6 < whole * b.size):
        return np.matmul(a, b, out=out)
    strips = whole // _STRIP, _STRIP, -1
    np.matmul(a[:whole].reshape(strips), b, out=out[:whole].reshape(strips))
    if whole < len(a):
        np.matmul(a[whole:], b, out=out[whole:])
    return out


@device_routine
def ger(total: np.ndarray, column: np.ndarray, row: np.ndarray) -> None:
    """Add the outer product of two vectors to total."""
    m, n = total.shape
    column, row = np.asarray(column, total.dtype), np.asarray(row, total.dtype)
    check_shape(column, m)
    check_shape(row, n)
    call("ger", total.dtype, n, m, 1.0, row, 1, column, 1, total, n)


@device_routine
def column_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot product of each column of a with that of b, as float64."""
    return np.einsum("ij,ij->j", a, b).astype(float, copy=False)


@device_routine
def matmul(shared: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """shared @ b, for a left factor that is the same in every block and is never changed."""
    return np.matmul(shared, b, out=out)


@device_routine
def squared_distances(u: np.ndarray, v: np.ndarray, out: np.ndarray) -> np.ndarray:
    """|u_i - v_j|^2 in float64, from differences."""
    from scipy.spatial.distance import cdist

    return cdist(u, v, "sqeuclidean", out=out)


def symmetrise(triangle: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this triangle. The other triangle must be zero."""
    full = triangle + triangle.T
    np.fill_diagonal(full, triangle.diagonal())
    return full


def cholesky_upper(matrix: np.ndarray) -> np.ndarray:
    """Overwrite the upper triangle of a symmetric matrix with U, such that it was U'U.

    The lower triangle is neither read nor changed. This is the quicker of the two orders.
    """
    n, info = len(matrix), ctypes.c_int()
    check_shape(matrix, n, n)
    call("potrf", matrix.dtype, b"L", n, matrix, max(n, 1), ctypes.byref(info))
    if info.value or (n and not np.isfinite(matrix[-1, -1])):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return matrix


def solve_upper(upper: np.ndarray, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite (m, n) b with U^-1 b, or U^-T b, and return it.

    U is the first m rows and columns of `upper`.
    """
    (m, n), size = b.shape, max(len(upper), len(b))
    check_shape(upper, size, size)
    if m and n:
        trans = b"T" if transpose else b"N"
        call("trsm", b.dtype, b"R", b"L", trans, b"N", n, m, 1.0, upper, size, b, n)
    return b


def cho_solve(lower: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The solution x of lower @ lower.T @ x = b."""
    return lapack.dpotrs(lower.T, b, lower=False)[0]


def add_to_diagonal(matrix: np.ndarray, amount: Any) -> np.ndarray:
    """Add to the matrix's diagonal, and return the matrix."""
    matrix.flat[:: len(matrix) + 1] += amount
    return matrix


def as_dtype(array: np.ndarray, dtype: Any) -> np.ndarray:
    """The array in `dtype`, less the entries so small that their products would be denormal."""
    if array.dtype == dtype:
        return array
    result = array.astype(dtype)
    size = np.abs(result)
    result *= size > 1e-12 * size.max()
    return result
