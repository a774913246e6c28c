"""Squared distances between two sets of points, by the fastest route that is accurate enough."""

import numpy as np

from dsgp.blas import Workspace

_WIDE = np.dtype(np.float64)
_EPS = {_WIDE: 2.0**-52, np.dtype(np.float32): 2.0**-23}
#: Gradients by matrix products are allowed at least this error, as a share of their terms.
_GRADIENT_TOLERANCE = 1e-12


class Anchors:
    """The first set of points, centred on zero: the inducing inputs, which every block shares."""

    def __init__(self, u: np.ndarray) -> None:
        self.u = u
        self.augmented = _beside(u, np.einsum("ij,ij->i", u, u), 1.0, _WIDE)  # [u, |u|^2, 1]
        self.reach = max(float(self.augmented[:, -2].max(initial=0)), 1.0)

    def precision(self, wanted: np.dtype, tolerance: float) -> np.dtype | None:
        """The narrowest type from `wanted` up in which expanding |u - v|^2 is accurate enough."""
        if self.reach * _EPS[wanted] < tolerance:
            return wanted
        return _WIDE if self.reach * _EPS[_WIDE] < tolerance else None


class Distances:
    """r2[i, j] = |u_i - v_j|^2.

    Expanding the square makes this one matrix product, with an error of eps |u|^2 wherever the
    points are close. Where the workspace does not tolerate that, differences are used.
    """

    def __init__(self, anchors: Anchors, v: np.ndarray, space: Workspace) -> None:
        self.anchors, self.v, self.space = anchors, v, space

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
        anchors, v, space = self.anchors, self.v, self.space
        shape = len(anchors.u), len(v)
        dtype = None if exact else anchors.precision(space.dtype, space.tolerance)
        if dtype is None:
            from scipy.spatial.distance import cdist

            result = cdist(anchors.u, v, "sqeuclidean", out=space.array(shape, _WIDE))
            if factor != 1:
                result *= factor
            if offset:
                result += offset
        else:
            v2 = np.einsum("ij,ij->i", v, v)
            right = _beside(-2 * factor * v, factor, offset + factor * v2, dtype)
            left = anchors.augmented.astype(dtype, copy=False)
            result = np.matmul(left, right.T, out=space.array(shape, dtype))
            near = (anchors.reach**0.5 + v2.max(initial=0) ** 0.5) ** 2 <= far
            if signed and near and dtype == space.dtype:
                return result
        narrow = result if result.dtype == space.dtype else space.copy(result)
        return narrow.clip(*sorted((offset, offset + factor * far)), out=narrow)

    def backward(self, weights: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of factor * sum(weights * r2) by u and by v."""
        u, v, space = self.anchors.u, self.v, self.space
        dtype = self.anchors.precision(weights.dtype, max(space.tolerance, _GRADIENT_TOLERANCE))
        if dtype is None:
            du, dv = np.empty_like(u), np.empty_like(v)
            term = space.array(weights.shape, _WIDE)
            for d in range(u.shape[1]):
                np.subtract.outer(u[:, d], v[:, d].copy(), out=term)
                term *= weights
                du[:, d], dv[:, d] = term.sum(axis=1), -term.sum(axis=0)
        else:
            if dtype != weights.dtype:
                weights = np.positive(weights, out=space.array(weights.shape, dtype))
            by_u = weights @ _beside(v, 0.0, 1.0, dtype)
            by_v = (self.anchors.augmented.astype(dtype, copy=False).T @ weights).T
            du, dv = u * by_u[:, -1:] - by_u[:, :-2], v * by_v[:, -1:] - by_v[:, :-2]
        return 2 * factor * du, 2 * factor * dv


def _beside(points: np.ndarray, first: object, second: object, dtype: np.dtype) -> np.ndarray:
    """The points with two more columns."""
    result = np.empty((len(points), points.shape[1] + 2), dtype)
    result[:, :-2], result[:, -2], result[:, -1] = points, first, second
    return result
