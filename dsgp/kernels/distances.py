"""Squared distances between two sets of points, by the fastest route that is accurate enough."""

from typing import Any, NamedTuple

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace

_WIDE = np.dtype(np.float64)
_EPS = {_WIDE: 2.0**-52, np.dtype(np.float32): 2.0**-23}
#: Gradients by matrix products are allowed at least this error, as a share of their terms.
_GRADIENT_TOLERANCE = 1e-12


class Anchors:
    """The first set of points, which every block shares: u = (a - centre) / lengths."""

    def __init__(self, a: np.ndarray, lengths: Any) -> None:
        self.centre = a.sum(axis=0) / max(len(a), 1)
        self.scale = np.ones(a.shape[1]) / lengths
        self.u = self.scaled(a)
        self.norms = np.einsum("ij,ij->i", self.u, self.u)
        self.reach = float(self.norms.max(initial=1.0))
        self._expansions: dict[Any, np.ndarray] = {}

    def scaled(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * self.scale

    def precision(self, wanted: np.dtype, tolerance: float) -> np.dtype | None:
        """The narrowest type from `wanted` up in which expanding |u - v|^2 is accurate enough."""
        if self.reach * _EPS[wanted] < tolerance:
            return wanted
        return _WIDE if self.reach * _EPS[_WIDE] < tolerance else None

    def expansion(self, factor: float, offset: float, dtype: np.dtype) -> np.ndarray:
        """The matrix that turns (v, 1, |v|^2) into offset + factor * |u - v|^2."""
        found = self._expansions.get((factor, offset, dtype))
        if found is None:
            found = np.empty((len(self.u), self.u.shape[1] + 2), dtype, order="F")
            found[:, :-2] = -2 * factor * self.u
            found[:, -2], found[:, -1] = offset + factor * self.norms, factor
            self._expansions[factor, offset, dtype] = found
        return found


class Pulls(NamedTuple):
    """The gradients of a weighted sum of squared distances."""

    a: np.ndarray
    #: With no rows, unless the workspace wants `both`.
    b: np.ndarray
    log_lengths: np.ndarray
    #: The sum of the weights.
    total: float


class Distances:
    """r2[i, j] = |u_i - v_j|^2, where v is b scaled as the anchors are.

    Expanding the square makes this one matrix product, with an error of eps |u|^2 wherever the
    points are close. Where the workspace does not tolerate that, differences are used.
    """

    def __init__(self, anchors: Anchors, b: np.ndarray, space: Workspace) -> None:
        self.anchors, self.b, self.space = anchors, b, space
        self._terms: tuple[np.ndarray, np.ndarray] | None = None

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
        anchors, space = self.anchors, self.space
        shape = len(anchors.u), len(self.b)
        dtype = None if exact else anchors.precision(space.dtype, space.tolerance)
        if dtype is None:
            from scipy.spatial.distance import cdist

            v = anchors.scaled(self.b)
            result = cdist(anchors.u, v, "sqeuclidean", out=space.array(shape, _WIDE))
            if factor != 1:
                result *= factor
            if offset:
                result += offset
        else:
            terms = self._expanded(dtype)[0]
            left = anchors.expansion(factor, offset, dtype)
            result = blas.thin(left, terms, space.array(shape, dtype))
            near = anchors.reach**0.5 + terms[-1].max(initial=0) ** 0.5 <= far**0.5
            if signed and near and dtype == space.dtype:
                return result
        narrow = result if result.dtype == space.dtype else space.copy(result)
        return _clipped(narrow, factor, offset, far)

    def backward(self, weights: np.ndarray, factor: float) -> Pulls:
        """For factor * sum(weights * r2)."""
        anchors, space, u = self.anchors, self.space, self.anchors.u
        dtype = anchors.precision(weights.dtype, max(space.tolerance, _GRADIENT_TOLERANCE))
        if dtype is None:
            v, term = anchors.scaled(self.b), space.array(weights.shape, _WIDE)
            du, dv, total = np.empty_like(u), np.empty_like(v), weights.sum(dtype=float)
            for d in range(u.shape[1]):
                np.subtract.outer(u[:, d], v[:, d].copy(), out=term)
                term *= weights
                du[:, d], dv[:, d] = term.sum(axis=1), -term.sum(axis=0)
            spread = np.einsum("ij,ij->j", u, du) + np.einsum("ij,ij->j", v, dv)
            dv = dv if space.both else u[:0]
        else:
            if dtype != weights.dtype:
                weights = np.positive(weights, out=space.array(weights.shape, dtype))
            terms, squares = self._expanded(dtype)
            sums = blas.thin(weights, terms[:-1].T, np.empty((len(u), len(terms) - 1), dtype))
            across, down = sums[:, -1:], np.ones(len(u), dtype) @ weights
            du, total = u * across - sums[:, :-1], across.sum(dtype=float)
            spread = np.einsum("ij,ij->j", u, du - sums[:, :-1]) + squares @ down
            dv = (terms[:-2] * down - u.T.astype(dtype) @ weights).T if space.both else u[:0]
        scale = 2 * factor * anchors.scale
        return Pulls(du * scale, dv * scale, -2 * factor * spread, float(total))

    def _expanded(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """(v, 1, |v|^2) and v^2, with a column for each point: sweeps over long rows are quick."""
        if self._terms is None or self._terms[0].dtype != dtype:
            (n, width), anchors, space = self.b.shape, self.anchors, self.space
            terms, squares = space.array((width + 2, n), dtype), space.array((width, n), dtype)
            v = terms[:-2]
            wide = v if dtype == _WIDE else space.array(v.shape, _WIDE)
            np.subtract(self.b.T, anchors.centre[:, None], out=wide)
            np.multiply(wide, anchors.scale[:, None], out=v, casting="same_kind")
            terms[-2] = 1
            np.square(v, out=squares)
            squares.sum(axis=0, out=terms[-1])
            self._terms = terms, squares
        return self._terms


class PointDistances(Distances):
    """The same where b is one point, given as a vector, and the anchors have the precision."""

    def squared(
        self,
        factor: float = 1.0,
        offset: float = 0.0,
        *,
        far: float = np.inf,
        signed: bool = False,
        exact: bool = False,
    ) -> np.ndarray:
        anchors = self.anchors
        if exact:
            gaps = anchors.u - anchors.scaled(self.b)
            r2 = np.einsum("ij,ij->i", gaps, gaps)
            return (offset + factor * np.minimum(r2, far, out=r2))[:, None]
        terms = np.empty(len(self.b) + 2)
        v = np.subtract(self.b, anchors.centre, terms[:-2])
        np.multiply(v, anchors.scale, v)
        terms[-2], terms[-1] = 1.0, (v2 := blas.dot(v, v))
        result = anchors.expansion(factor, offset, _WIDE).dot(terms)[:, None]
        if signed and 2 * (anchors.reach + v2) <= far:
            return result
        return _clipped(result, factor, offset, far)


def _clipped(result: np.ndarray, factor: float, offset: float, far: float) -> np.ndarray:
    return result.clip(*sorted((offset, offset + factor * far)), out=result)
