"""Cholesky factors and triangular solves for a stack of small matrices."""

import numpy as np
from scipy.linalg import lapack

from dsgp.blas.routines import cholesky_upper, solve_upper

#: Up to this size, NumPy's one call for a whole stack beats a call for each matrix.
_SMALL = 48


class CholeskyStack:
    """The factors L of n symmetric (k, k) matrices, which this may overwrite."""

    def __init__(self, matrices: np.ndarray) -> None:
        n, k, _ = matrices.shape
        self._across = k <= min(_SMALL, n)
        if self._across:  # with the stack as the last axis, each step of a solve is one long sweep
            self._lower = np.ascontiguousarray(np.linalg.cholesky(matrices).transpose(1, 2, 0))
        else:
            self._lower = matrices.transpose(0, 2, 1)
            for matrix in matrices:
                cholesky_upper(matrix)

    def solve(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """L^-1 b or L^-T b for each matrix, where b is (n, k)."""
        lower, k = self._lower, b.shape[1]
        if not k:
            return b
        if not self._across:
            pairs = zip(lower, b, strict=True)
            return np.array([lapack.dtrtrs(a, r, 1, transpose)[0] for a, r in pairs])
        x = b.T.copy()
        for j in reversed(range(k)) if transpose else range(k):
            known = slice(j + 1, k) if transpose else slice(j)
            row = lower[known, j] if transpose else lower[j, known]
            x[j] -= np.einsum("ij,ij->j", row, x[known])
            x[j] /= lower[j, j]
        return x.T


class SharedCholesky:
    """`CholeskyStack` for n copies of one matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._upper = cholesky_upper(matrix)

    def solve(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        return solve_upper(self._upper, b.T.copy(), transpose=not transpose).T
