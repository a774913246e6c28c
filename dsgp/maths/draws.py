"""Functions drawn from a posterior (Wilson et al. 2020)."""

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import dots

_FEATURES = 2048
#: Runs of this many draws take turns among this many sets of features, whose errors average out.
_RUN, _SETS = 128, 12
#: Rows at a time, so that their features stay in cache.
_ROWS = 120


class Draws:
    """Each draw is v'u, with u drawn exactly, plus a remainder. More draws extend the same ones."""

    def __init__(self, posterior: Posterior, count: int, seed: int) -> None:
        for_u, *for_sets = np.random.default_rng(seed).spawn(1 + _SETS)
        self.basis, self.u = posterior.basis, np.tile(posterior.m, (count, 1))
        if posterior.root is not None:
            self.u += for_u.standard_normal(self.u.shape) @ posterior.root
        sets = np.arange(count) // _RUN % _SETS
        self.remainders = [
            _Remainder(posterior, np.flatnonzero(sets == i), for_sets[i])
            for i in range(sets.max() + 1 if posterior.residual else 0)
        ]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, count) values."""
        return np.vstack([self._at(x[i : i + _ROWS]) for i in range(0, len(x), _ROWS)])

    def _at(self, x: np.ndarray) -> np.ndarray:
        space = self.basis.workspace()
        v, d, _, _ = self.basis.project(x, space)
        values = self.u @ v
        for remainder in self.remainders:
            values[remainder.draws] += remainder.at(x, v, d, space)
        return values.T


class _Remainder:
    """Prior draws made of random features, less what the basis explains of them.

    Where data is dense, that is a small difference which few features get right, so each row's is
    scaled to have exactly its true variance d. Only the correlations are approximate.
    """

    def __init__(self, posterior: Posterior, draws: np.ndarray, rng: np.random.Generator) -> None:
        z, whiten = posterior.parameters.inducing, posterior.basis.whiten
        self.features = posterior.parameters.kernel.cross_features(z, _FEATURES, rng)
        # The nugget is a further feature of each point of the basis, and of no other point.
        explained = blas.trmm(whiten, np.ascontiguousarray(self.features(z).T))
        self.explained = np.hstack([explained, whiten * np.sqrt(posterior.nugget)]).T.copy()
        self.draws, self.weights = draws, rng.standard_normal((len(draws), len(self.explained)))

    def at(self, x: np.ndarray, v: np.ndarray, d: np.ndarray, space: Workspace) -> np.ndarray:
        left = np.matmul(self.explained, v, out=space.array((len(self.explained), len(x))))
        left[:_FEATURES] -= self.features(x)
        return self.weights @ left * np.sqrt(d / np.maximum(dots(left, left), 1e-300))
