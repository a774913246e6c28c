"""Cholesky factors and triangular solves for a stack of small matrices."""

import numpy as np

from dsgp.blas.routines import call_each, cholesky_upper, gemm, solve_upper

#: Up to this size, NumPy's calls for a whole stack beat a call of LAPACK for each matrix.
_SMALL = 40


class CholeskyStack:
    """The factors L of the first k rows and columns of B symmetric matrices' upper triangles.

    The factors may take the place of those entries. The matrices' other entries are not changed.
    """

    def __init__(self, matrices: np.ndarray, k: int) -> None:
        count, self._stride, _ = matrices.shape
        self._matrices, self._k = matrices, k
        self._across = k <= min(_SMALL, count) and matrices.dtype == float
        if self._across:
            self._upper = np.linalg.cholesky(matrices[:, :k, :k].mT).mT
        else:
            self._upper, info = matrices[:, :k, :k], np.zeros((count, 1), np.intc)
            call_each("potrf", matrices.dtype, count, b"L", k, matrices, self._stride, info)
            if info.any():
                raise np.linalg.LinAlgError("a matrix is not positive definite")
        if not np.isfinite(self.pivots[:, -1:]).all():
            raise np.linalg.LinAlgError("a matrix is not finite")

    @property
    def pivots(self) -> np.ndarray:
        """(B, k): the factors' diagonals."""
        return self._upper.diagonal(axis1=1, axis2=2)

    def solve(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """L^-1 b or L^-T b for each matrix, where b is (B, k)."""
        upper, k, x = self._upper, self._k, b.astype(self._upper.dtype, order="C")
        if self._across:
            for j in reversed(range(k)) if transpose else range(k):
                known = slice(j + 1, k) if transpose else slice(j)
                row = upper[:, j, known] if transpose else upper[:, known, j]
                x[:, j] -= np.einsum("ij,ij->i", row, x[:, known])
                x[:, j] /= upper[:, j, j]
        elif k:
            trans = b"T" if transpose else b"N"
            arguments = b"L", trans, b"N", k, self._matrices, self._stride, x, 1
            call_each("trsv", x.dtype, len(x), *arguments)
        return x

    def solve_columns(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """L^-1 b or L^-T b for a (B, k, m) b, in place if b has the factors' precision."""
        (k, m), b = b.shape[1:], b.astype(self._upper.dtype, copy=False)
        upper, stride = (
            (np.ascontiguousarray(self._upper), k)
            if self._across
            else (self._matrices, self._stride)
        )
        trans = b"N" if transpose else b"T"
        if m:
            call_each(
                "trsm", b.dtype, len(b), b"R", b"L", trans, b"N", m, k, 1.0, upper, stride, b, m
            )
        return b


class SharedCholesky:
    """`CholeskyStack.solve` for B copies of one matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._upper = cholesky_upper(matrix)

    def solve(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        return solve_upper(self._upper, b.T.copy(), transpose=not transpose).T


def subtract_grams(matrices: np.ndarray, v: np.ndarray) -> None:
    """Take v v' from each (n, n) matrix, where v is (B, n, M). If B > 1, from its upper half."""
    n, m = v.shape[1:]
    if len(v) == 1:
        gemm(matrices[0], -v[0], v[0])
    elif n <= _SMALL:
        matrices -= v @ np.ascontiguousarray(v.transpose(0, 2, 1))
    else:
        call_each("syrk", v.dtype, len(v), b"L", b"T", n, m, -1.0, v, m, 1.0, matrices, n)
