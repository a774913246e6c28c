"""Functions drawn from a posterior (Wilson et al. 2020)."""

import numpy as np

from dsgp import blas
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import dots

_FEATURES = 2048
#: Rows at a time, so that their features stay in cache.
_ROWS = 240


class Draws:
    """Each draw is v'u, with u drawn exactly, plus a remainder.

    The remainder is a prior draw made of random features, less what the basis explains of it.
    Where data is dense, that is a small difference which few features get right, so each row's is
    scaled to have exactly its true variance d. Only the remainder's correlations are approximate.
    """

    def __init__(self, posterior: Posterior, count: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        z, whiten = posterior.parameters.inducing, posterior.basis.whiten
        self.basis, self.residual = posterior.basis, posterior.residual
        self.features = posterior.parameters.kernel.cross_features(z, _FEATURES, rng)
        # The nugget is a further feature of each point of the basis, and of no other point.
        explained = blas.trmm(whiten, np.ascontiguousarray(self.features(z).T))
        self.explained = np.hstack([explained, whiten * np.sqrt(posterior.nugget)]).T.copy()
        normals = rng.standard_normal((count, len(self.explained) + len(z)))
        self.weights, self.u = normals[:, len(z) :].copy(), np.tile(posterior.m, (count, 1))
        if posterior.root is not None:
            self.u += normals[:, : len(z)] @ posterior.root

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, count) values."""
        return np.vstack([self._at(x[i : i + _ROWS]) for i in range(0, len(x), _ROWS)])

    def _at(self, x: np.ndarray) -> np.ndarray:
        space = self.basis.workspace()
        v, d, _, _ = self.basis.project(x, space)
        values = self.u @ v
        if self.residual:
            left = np.matmul(self.explained, v, out=space.array((len(self.explained), len(x))))
            left[:_FEATURES] -= self.features(x)
            values += self.weights @ left * np.sqrt(d / np.maximum(dots(left, left), 1e-300))
        return values.T
