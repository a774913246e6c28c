"""Squared distances between two sets of points, by the fastest route that is accurate enough."""

from typing import Any, NamedTuple

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace

_FLOAT64 = np.dtype(np.float64)
_EPS = {_FLOAT64: 2.0**-52, np.dtype(np.float32): 2.0**-23}
#: Gradients by matrix products are allowed at least this error, as a share of their terms.
_GRADIENT_TOLERANCE = 1e-12
#: A point this many lengthscales away drags the mean so far that the others would lose digits.
_FAR_POINT = 1e4
#: A kernel's floor times a distance's square must stay negligible, so coordinates beyond this
#: grow only as their logarithm. That leaves different points uncorrelated, as they were.
_FARTHEST = 1e12
#: With this many inputs, exact distances are quicker by expansion, with the close pairs redone.
#: A pair is close if its squared distance is below this share of the largest |u|^2.
_MANY_INPUTS, _CLOSE = 6, {_FLOAT64: 1e-6, np.dtype(np.float32): 1e-4}


def _precision(max_norm: float, wanted: np.dtype, tolerance: float) -> np.dtype | None:
    """The narrowest type from `wanted` up in which expanding |u - v|^2 is accurate enough."""
    if max_norm * _EPS[wanted] < tolerance:
        return wanted
    return _FLOAT64 if max_norm * _EPS[_FLOAT64] < tolerance else None


class ScaledPoints:
    """The first set of points, which every block shares: u = (a - centre) / lengths."""

    def __init__(self, a: np.ndarray, lengths: Any) -> None:
        self.a = a.copy()  # (m, D)
        self.scale = np.ones(a.shape[1]) / lengths
        self.centre = a.sum(axis=0) / max(len(a), 1)
        self._place((a - self.centre) * self.scale)
        if self.max_norm > _FAR_POINT**2:
            self.centre = np.median(a, axis=0)
            self._place(self.scaled(a))
        self._expansions: dict[Any, np.ndarray] = {}

    def _place(self, u: np.ndarray) -> None:
        self.u = u
        self.norms = np.einsum("ij,ij->i", self.u, self.u)  # (m,) |u|^2
        self.max_norm = float(self.norms.max(initial=1.0))

    def scaled(self, x: np.ndarray) -> np.ndarray:
        u = (x - self.centre) * self.scale
        if (far := np.abs(u) > _FARTHEST).any():
            u[far] = np.copysign(_FARTHEST * (1 + np.log(np.abs(u[far]) / _FARTHEST)), u[far])
        return u

    def precision(self, wanted: np.dtype, tolerance: float) -> np.dtype | None:
        return _precision(self.max_norm, wanted, tolerance)

    def expansion(self, factor: float, offset: float, dtype: np.dtype) -> np.ndarray:
        """The (m, D + 2) matrix that turns (v, 1, |v|^2) into offset + factor * |u - v|^2."""
        found = self._expansions.get((factor, offset, dtype))
        if found is None:
            found = np.empty((len(self.u), self.u.shape[1] + 2), dtype, order="F")
            found[:, :-2] = -2 * factor * self.u
            found[:, -2], found[:, -1] = offset + factor * self.norms, factor
            self._expansions[factor, offset, dtype] = found
        return found


class DistanceGradients(NamedTuple):
    """The gradients of a weighted sum of squared distances."""

    a: np.ndarray  # (m, D)
    b: np.ndarray  # (n, D), or (0, D) unless the workspace wants `both`
    log_lengths: np.ndarray  # (D,)
    total: float  # the sum of the weights


class Distances:
    """r2[i, j] = |u_i - v_j|^2, as (m, n), where v is b scaled as a is.

    Expanding the square makes this one matrix product, with an error of eps |u|^2 wherever the
    points are close. Where the workspace does not tolerate that, differences are used.
    """

    def __init__(self, points: ScaledPoints, b: np.ndarray, space: Workspace) -> None:
        self.points, self.b, self.space = points, b, space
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
        points, space = self.points, self.space
        shape = len(points.u), len(self.b)
        dtype = points.precision(_FLOAT64 if exact else space.dtype, space.tolerance)
        if exact and (self.b.shape[1] < _MANY_INPUTS or factor != 1 or offset):
            dtype = None
        if dtype is None:
            v = points.scaled(self.b)
            result = blas.squared_distances(points.u, v, space.array(shape, _FLOAT64))
            if factor != 1:
                result *= factor
            if offset:
                result += offset
        else:
            terms = self._expanded(dtype)[0]
            left = points.expansion(factor, offset, dtype)
            result = blas.matmul_skinny(left, terms, space.array(shape, dtype))
            if exact:  # the expansion's error matters only where the points are close
                close = _CLOSE[dtype] * points.max_norm
                i, j = np.divmod(np.flatnonzero(result < close), shape[1])
                result[i, j] = np.sum((points.u[i] - terms[:-2, j].T) ** 2, axis=1)
            near = points.max_norm**0.5 + terms[-1].max(initial=0) ** 0.5 <= far**0.5
            if signed and near and dtype == space.dtype:
                return result
        converted = result if result.dtype == space.dtype else space.copy(result)
        return _clipped(converted, factor, offset, far)

    def backward(self, weights: np.ndarray, factor: float) -> DistanceGradients:
        """The gradients of factor * sum(weights * r2)."""
        points, space, u = self.points, self.space, self.points.u
        dtype = points.precision(weights.dtype, max(space.tolerance, _GRADIENT_TOLERANCE))
        if dtype is None:
            v, term = points.scaled(self.b), space.array(weights.shape, _FLOAT64)
            du, dv, total = np.empty_like(u), np.empty_like(v), weights.sum(dtype=float)
            for d in range(u.shape[1]):
                np.subtract.outer(u[:, d], v[:, d].copy(), out=term)
                term *= weights
                du[:, d], dv[:, d] = term.sum(axis=1), -term.sum(axis=0)
            by_scale = np.einsum("ij,ij->j", u, du) + np.einsum("ij,ij->j", v, dv)
            dv = dv if space.both else u[:0]
        else:
            if dtype != weights.dtype:
                weights = np.positive(weights, out=space.array(weights.shape, dtype))
            terms, squares = self._expanded(dtype)
            sums = blas.matmul_skinny(
                weights, terms[:-1].T, np.empty((len(u), len(terms) - 1), dtype)
            )
            row_sums, column_sums = sums[:, -1:], np.ones(len(u), dtype) @ weights
            du, total = u * row_sums - sums[:, :-1], row_sums.sum(dtype=float)
            by_scale = np.einsum("ij,ij->j", u, du - sums[:, :-1]) + squares @ column_sums
            dv = (terms[:-2] * column_sums - u.T.astype(dtype) @ weights).T if space.both else u[:0]
        dv, scale = np.asarray(dv), 2 * factor * points.scale
        return DistanceGradients(du * scale, dv * scale, -2 * factor * by_scale, float(total))

    def _expanded(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """(v, 1, |v|^2) as (D + 2, n) and v^2 as (D, n): long rows are quick to sweep."""
        if self._terms is None or self._terms[0].dtype != dtype:
            (n, width), points, space = self.b.shape, self.points, self.space
            terms, squares = space.array((width + 2, n), dtype), space.array((width, n), dtype)
            v = terms[:-2]
            centred = v if dtype == _FLOAT64 else space.array(v.shape, _FLOAT64)
            np.subtract(self.b.T, points.centre[:, None], out=centred)
            np.multiply(centred, points.scale[:, None], out=v, casting="same_kind")
            terms[-2] = 1
            np.square(v, out=squares)
            squares.sum(axis=0, out=terms[-1])
            self._terms = terms, squares
        return self._terms


class PointDistances(Distances):
    """r2 as (m, 1) for one (D,) row b, where expanding the square in float64 is accurate."""

    def squared(
        self,
        factor: float = 1.0,
        offset: float = 0.0,
        *,
        far: float = np.inf,
        signed: bool = False,
        exact: bool = False,
    ) -> np.ndarray:
        points = self.points
        if exact:
            gaps = points.u - points.scaled(self.b)
            r2 = np.einsum("ij,ij->i", gaps, gaps)
            return (offset + factor * np.minimum(r2, far, out=r2))[:, None]
        terms = np.empty(len(self.b) + 2)
        v = np.subtract(self.b, points.centre, terms[:-2])
        np.multiply(v, points.scale, v)
        terms[-2], terms[-1] = 1.0, (v2 := blas.dot(v, v))
        result = points.expansion(factor, offset, _FLOAT64).dot(terms)[:, None]
        if signed and 2 * (points.max_norm + v2) <= far:
            return result
        return _clipped(result, factor, offset, far)


class StackedDistances(Distances):
    """r2 within each of B sets of n rows, as (B n, n), by expanding the square.

    Each set is measured from one of its own rows, so |u| is only as large as the set is wide.
    """

    def __init__(self, x: np.ndarray, lengths: Any, space: Workspace) -> None:
        size, width = space.set_size, x.shape[1]
        sets = x.reshape(-1, size, width).transpose(0, 2, 1)
        self.space, self._scale = space, np.ones(width) / lengths
        right = space.stack(len(sets), width + 2, size, _FLOAT64)
        u = np.subtract(sets, sets[:, :, [(size - 1) // 2]], out=right[:, :-2])
        u *= self._scale[:, None]
        right[:, -2] = 1
        self._max_norms = np.einsum("bdn,bdn->bn", u, u, out=right[:, -1]).max(axis=1)
        self._max_norm = float(self._max_norms.max())
        dtype = _precision(self._max_norm, space.dtype, space.tolerance)
        #: Whether the workspace tolerates the expansion's error.
        self.accurate = dtype is not None
        #: (B, D + 2, n): u, 1 and |u|^2.
        self._right = right.astype(dtype, copy=False)

    def squared(
        self,
        factor: float = 1.0,
        offset: float = 0.0,
        *,
        far: float = np.inf,
        signed: bool = False,
        exact: bool = False,
    ) -> np.ndarray:
        right, space, dtype = self._right, self.space, self._right.dtype
        count, terms, size = right.shape
        left = np.multiply(right, -2 * factor, out=space.stack(count, terms, size, dtype))
        left[:, -2], left[:, -1] = offset + factor * right[:, -1], factor
        stack = np.matmul(left.transpose(0, 2, 1), right, out=space.stack(count, size, size, dtype))
        result = stack.reshape(-1, size)
        if exact:  # the expansion's error matters only where the points are close
            close = (stack - offset) / factor if factor != 1 or offset else stack
            limits = (_CLOSE[dtype] * self._max_norms).astype(dtype)
            places = np.flatnonzero(close <= limits[:, None, None])
            b, i, j = np.unravel_index(places, stack.shape)
            gaps = right[b, :-2, i] - right[b, :-2, j]
            np.put(result, places, offset + factor * np.einsum("ij,ij->i", gaps, gaps))
        result = space.adopt(result)
        if (signed or exact) and 4 * self._max_norm <= far:
            return result
        return _clipped(result, factor, offset, far)

    def backward(self, weights: np.ndarray, factor: float) -> DistanceGradients:
        """The weights of each set must be symmetric."""
        (count, terms, size), u = self._right.shape, self._right[:, :-2]
        sums = self._right[:, :-1] @ weights.reshape(count, size, size)
        du = u * sums[:, -1:] - sums[:, :-1]
        by_scale = 2 * np.einsum("bdn,bdn->bd", u, du).sum(axis=0, dtype=float)
        dx = (du * (2 * factor * self._scale[:, None])).transpose(0, 2, 1).reshape(-1, terms - 2)
        return DistanceGradients(dx, dx, -2 * factor * by_scale, float(sums[:, -1].sum()))


def _clipped(result: np.ndarray, factor: float, offset: float, far: float) -> np.ndarray:
    return result.clip(*sorted((offset, offset + factor * far)), out=result)
