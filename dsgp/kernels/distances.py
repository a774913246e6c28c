"""Squared distances between two sets of points, by the fastest route that is accurate enough."""

import numpy as np

from dsgp.blas import Workspace

_EPS = float(np.finfo(np.float64).eps)
#: From this share of the largest entry up, gradients by matrix products are too coarse.
_GRADIENT_TOLERANCE = 1e-12


class Distances:
    """r2[i, j] = |u_i - v_j|^2, for points that are centred on u.

    Expanding the square makes this one matrix product, with an error of eps |u|^2 wherever the
    points are close. Where the workspace does not tolerate that, differences are used.
    """

    def __init__(self, u: np.ndarray, v: np.ndarray, space: Workspace) -> None:
        self.u, self.v, self.space = u, v, space
        self._u2 = np.einsum("ij,ij->i", u, u)
        self._reach = max(float(self._u2.max(initial=0)), 1.0)

    def squared(
        self,
        factor: float = 1.0,
        offset: float = 0.0,
        *,
        far: float = np.inf,
        signed: bool = False,
        exact: bool = False,
    ) -> np.ndarray:
        """offset + factor * min(r2, far).

        `signed` lets rounding take r2 a little below zero, which can save a sweep. `exact` is
        for kernels that are steep in r2 at zero.
        """
        u, v, space = self.u, self.v, self.space
        shape = len(u), len(v)
        ends = sorted((offset, offset + factor * far))
        fine = [t for t in (space.dtype, np.dtype(float)) if self._error(t) < space.tolerance]
        if exact or not fine:
            from scipy.spatial.distance import cdist

            result = cdist(u, v, "sqeuclidean", out=space.array(shape, float))
            result *= factor
            if offset:
                result += offset
        else:
            v2 = np.einsum("ij,ij->i", v, v)
            left = _beside(-2 * factor * u, offset + factor * self._u2, factor, fine[0])
            right = _beside(v, 1.0, v2, fine[0])
            result = np.matmul(left, right.T, out=space.array(shape, fine[0]))
            near = (self._reach**0.5 + v2.max(initial=0) ** 0.5) ** 2 <= far
            if signed and near and result.dtype == space.dtype:
                return result
        narrow = result if result.dtype == space.dtype else space.copy(result)
        return narrow.clip(*ends, out=narrow)

    def backward(self, weights: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of factor * sum(weights * r2) by u and by v."""
        u, v = self.u, self.v
        tolerance = max(self.space.tolerance, _GRADIENT_TOLERANCE)
        if self._error(weights.dtype) >= tolerance and weights.dtype != np.float64:
            weights = weights.astype(float)
        if self._error(weights.dtype) < tolerance:
            by_u = weights @ _beside(v, 1.0, 0.0, weights.dtype)
            by_v = (_beside(u, 1.0, 0.0, weights.dtype).T @ weights).T
            du = u * by_u[:, -2:-1] - by_u[:, :-2]
            dv = v * by_v[:, -2:-1] - by_v[:, :-2]
        else:
            du, dv = np.empty_like(u), np.empty_like(v)
            term = self.space.array(weights.shape, float)
            for d in range(u.shape[1]):
                np.subtract.outer(u[:, d], v[:, d].copy(), out=term)
                term *= weights
                du[:, d], dv[:, d] = term.sum(axis=1), -term.sum(axis=0)
        return 2 * factor * du, 2 * factor * dv

    def _error(self, dtype: np.dtype) -> float:
        return self._reach * (_EPS if dtype == np.float64 else 2.0**-23)


def _beside(points: np.ndarray, first: object, second: object, dtype: np.dtype) -> np.ndarray:
    """The points with two more columns."""
    result = np.empty((len(points), points.shape[1] + 2), dtype)
    result[:, :-2], result[:, -2], result[:, -1] = points, first, second
    return result
