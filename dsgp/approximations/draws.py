"""Functions drawn from a posterior in a whitened basis (Wilson et al. 2020)."""

from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.basis import Basis
from dsgp.blas import Workspace

_FEATURES = 2048
#: Runs of this many draws take turns among this many sets of features, whose errors average out.
_RUN, _SETS = 128, 12
#: Rows at a time, so that their features stay in cache.
_ROWS = 120


class Draws:
    """Each draw is v'u, with u ~ N(m, R'R), plus a remainder unless `nugget` is None.

    With the same seed, a larger `count` begins with the same draws.
    """

    def __init__(
        self, basis: Basis, m: np.ndarray, cov_factor: Any, nugget: Any, count: int, seed: int
    ) -> None:
        for_u = np.random.default_rng(seed).spawn(1)[0]
        self.basis, self.u = basis, np.tile(m, (count, 1))
        if cov_factor is not None:
            self.u += for_u.standard_normal(self.u.shape) @ cov_factor
        z = basis.parameters.inducing
        self.remainders = [] if nugget is None else remainders(basis, nugget, count, seed, z)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(n, count) values."""
        with self.basis.workspace(strips=True) as space:
            return np.vstack([self._at(x[i : i + _ROWS], space) for i in range(0, len(x), _ROWS)])

    def _at(self, x: np.ndarray, space: Workspace) -> np.ndarray:
        v, d, _, _ = self.basis.project(x, space)
        values = self.u @ v
        for remainder in self.remainders:
            values[remainder.draws] += remainder.scaled(remainder.unexplained(x, v, space), d)
        return values.T


def remainders(
    basis: Basis, nugget: Any, count: int, seed: int, near: np.ndarray
) -> list["Remainder"]:
    """Sets of features for `count` draws, at rows that are not far from `near`."""
    generators, sets = (
        np.random.default_rng(seed).spawn(1 + _SETS)[1:],
        np.arange(count) // _RUN % _SETS,
    )
    return [
        Remainder(basis, nugget, near, np.flatnonzero(sets == i), generators[i])
        for i in range(sets.max() + 1)
    ]


class Remainder:
    """Prior draws made of random features, less what the basis explains of them.

    Where data is dense, that is a small difference which few features get right, so each row's is
    scaled to have exactly its true variance d. Only the correlations are approximate.
    """

    def __init__(
        self,
        basis: Basis,
        nugget: Any,
        near: np.ndarray,
        draws: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        z, whiten = basis.parameters.inducing, basis.whiten
        self.features = basis.parameters.kernel.cross_features(near, _FEATURES, rng)
        # The nugget is a further feature of each point of the basis, and of no other point.
        explained = np.empty((0, _FEATURES))
        if len(z):
            explained = blas.trmm(whiten, np.ascontiguousarray(self.features(z).T))
        self.explained = np.hstack([explained, whiten * np.sqrt(nugget)]).T.copy()
        self.draws, self.weights = draws, rng.standard_normal((len(draws), len(self.explained)))

    def unexplained(self, x: np.ndarray, v: np.ndarray, space: Workspace) -> np.ndarray:
        """(features, n): minus the part of each feature that the basis leaves out."""
        left = np.matmul(self.explained, v, out=space.array((len(self.explained), len(x))))
        left[:_FEATURES] -= self.features(x)
        return left

    def scaled(self, features: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """(draws, n) sums of the features, scaled to have this variance at each row."""
        squares = np.maximum(blas.column_dots(features, features), 1e-300)
        return self.weights @ features * np.sqrt(variance / squares)
