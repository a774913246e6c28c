"""Factors, inverses and products of square float64 matrices in C order.

A large matrix is cut into strips of a fixed height, which threads share. The cuts depend on its
size alone, so the result has the same bits on any number of cores.
"""

import ctypes
from functools import partial

import numpy as np

from dsgp.blas.routines import call, check_shape, symmetrise, trmm
from dsgp.blas.threads import on_threads

#: From this size, threads repay the extra arithmetic of strips.
_LARGE = 768
#: The rows in a strip, and the size from which a strip has twice as many.
_STRIP, _TALL_STRIPS = 128, 2048


def strips(n: int) -> list[slice]:
    """The rows of an (n, n) matrix, cut for threads to share if that pays."""
    if n < _LARGE:
        return [slice(0, n)]
    height = _STRIP if n < _TALL_STRIPS else 2 * _STRIP
    return [slice(start, min(start + height, n)) for start in range(0, n, height)]


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor, written over a matrix of which it reads the lower triangle."""
    n, cuts = len(matrix), strips(len(matrix))
    if len(cuts) == 1:
        return _cholesky(matrix)

    def eliminate(columns: slice, corner: np.ndarray, rows: slice) -> None:
        done = slice(columns.start)
        tile = matrix[rows, columns] - matrix[rows, done] @ matrix[columns, done].T
        matrix[rows, columns], matrix[columns, rows] = _solve_right(tile, corner, b"T"), 0
        matrix[rows, rows] -= tile @ tile.T

    check_shape(matrix, n, n)
    for i, columns in enumerate(cuts):
        corner = matrix[columns, columns] = _cholesky(matrix[columns, columns].copy())
        on_threads(partial(eliminate, columns, corner), cuts[i + 1 :])
    return matrix


def invert_triangle(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix."""
    n, cuts = len(lower), strips(len(lower))
    if len(cuts) == 1:
        return _lapack("trtri", lower.copy(), b"N")[0]
    inverse = np.zeros((n, n))

    def solve(rows: slice) -> None:
        identity = np.eye(rows.stop - rows.start, rows.stop, rows.start)
        inverse[rows, : rows.stop] = _solve_right(identity, lower, b"N")

    check_shape(lower, n, n)
    on_threads(solve, cuts[::-1])  # the longest first
    return inverse


def lower_gram(lower: np.ndarray) -> np.ndarray:
    """The lower triangle of lower.T @ lower."""
    cuts = strips(len(lower))
    if len(cuts) == 1:
        return _lapack("lauum", lower.copy())[0]
    product = np.zeros(lower.shape)

    def multiply(rows: slice) -> None:
        left, left_of_rows = lower[rows.start :, rows].T, slice(rows.start)
        np.matmul(left, lower[rows.start :, left_of_rows], out=product[rows, left_of_rows])
        product[rows, rows] = np.tril(left @ left.T)

    on_threads(multiply, cuts)
    return product


def gram(lower: np.ndarray) -> np.ndarray:
    """lower.T @ lower."""
    return symmetrise(lower_gram(lower))


def trmm_left(lower: np.ndarray, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite a square b with lower @ b, or lower.T @ b, and return it."""

    def multiply(columns: np.ndarray) -> None:
        columns[:] = trmm(lower, np.ascontiguousarray(columns), transpose=transpose)

    on_threads(multiply, [b[:, columns] for columns in strips(len(b))])
    return b


def trmm_right(b: np.ndarray, lower: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite a square b with b @ lower, or b @ lower.T, and return it."""
    n, trans = len(b), b"T" if transpose else b"N"
    check_shape(b, n, n)
    check_shape(lower, n, n)

    def multiply(strip: np.ndarray) -> None:
        call("trmm", b.dtype, b"L", b"U", trans, b"N", n, len(strip), 1.0, lower, n, strip, n)

    on_threads(multiply, [b[rows] for rows in strips(n)])
    return b


def sandwich(lower: np.ndarray, middle: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Overwrite middle with lower.T @ middle @ lower, or lower @ middle @ lower.T; return it."""
    return trmm_right(trmm_left(lower, middle, transpose=not transpose), lower, transpose=transpose)


def _solve_right(b: np.ndarray, lower: np.ndarray, transpose: bytes) -> np.ndarray:
    """Overwrite (m, n) b with b L^-1, or b L^-T. L is the first n rows and columns of `lower`."""
    m, n = b.shape
    call("trsm", b.dtype, b"L", b"U", transpose, b"N", n, m, 1.0, lower, len(lower), b, n)
    return b


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    failed, n = _lapack("potrf", matrix)[1], len(matrix)
    if failed or not np.isfinite(matrix.diagonal()).all():
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    if n > 1:  # zero the upper triangle
        call("laset", matrix.dtype, b"L", n - 1, n - 1, 0.0, 0.0, matrix.ravel()[1:], n)
    return matrix


def _lapack(name: str, lower: np.ndarray, *options: bytes) -> tuple[np.ndarray, int]:
    """Overwrite a lower triangle by the routine of this name. Returns it, and LAPACK's `info`."""
    n, info = len(lower), ctypes.c_int()
    check_shape(lower, n, n)
    call(name, lower.dtype, b"U", *options, n, lower, max(n, 1), ctypes.byref(info))
    return lower, info.value
