"""q(u), for one latent function or for K independent ones that share a basis.

With K of them, the sums, m and the covariance factor each have a first axis of length K.
"""

import numpy as np

from dsgp.approximations.base import Posterior
from dsgp.approximations.basis import Basis, Parameters
from dsgp.approximations.collapsed.methods import METHODS
from dsgp.approximations.collapsed.posterior import PosteriorSums, SparsePosterior
from dsgp.blas import column_dots
from dsgp.kernels.base import Values


class StackedPosterior(Posterior):
    """K latent functions. Their means and variances are (K, n)."""

    def __init__(self, basis: Basis, sums: PosteriorSums) -> None:
        self.parameters, self.basis, self.sums = basis.parameters, basis, sums
        sites = map(PosteriorSums, sums.A, sums.b)
        each = [SparsePosterior(basis, METHODS["vfe"], one) for one in sites]
        self.m = np.array([q.m for q in each])
        self.cov_factor = np.array([q.cov_factor for q in each])
        self.half_log_det = np.array([q.half_log_det for q in each])
        self.objective = np.nan  # until `bound` has made a pass

    @property
    def residual_variance(self) -> float:  # type: ignore[override]
        return float(self.sums.d / self.sums.n)

    def mean(self, x: np.ndarray) -> np.ndarray:
        with self.basis.workspace() as space:
            return self.m @ self.basis.whiten @ self.basis.cross(x, space)[0]

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self.basis.workspace() as space:
            v, d, _, _ = self.basis.project(x, space)
            u = space.array(v.shape)
            h = [column_dots(np.matmul(factor, v, out=u), u) for factor in self.cov_factor]
            return self.m @ v, d + np.array(h)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        sites = map(PosteriorSums, self.sums.A, self.sums.b)
        return np.array([q_from_sites(self.basis, one).slopes(x) for one in sites])

    def to_record(self) -> Values:
        return {
            "parameters": self.parameters.to_record(),
            "objective": self.objective,
            "sums": self.sums.to_record(),
        }


Q = SparsePosterior | StackedPosterior


def q_from_sites(basis: Basis, sites: PosteriorSums) -> Q:
    if sites.b.ndim == 1:
        return SparsePosterior(basis, METHODS["vfe"], sites)
    return StackedPosterior(basis, sites)


def q_from_record(record: Values) -> Q:
    basis = Basis.of(Parameters.from_record(record["parameters"]))[0]
    q = q_from_sites(basis, PosteriorSums.from_record(record["sums"]))
    q.objective = record["objective"]
    return q
