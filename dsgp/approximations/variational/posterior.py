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
from dsgp.rows import Rows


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

    def parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, h and d, as in `SparsePosterior.parts`."""
        with self.basis.workspace() as space:
            v, d, _, _ = self.basis.project(x, space)
            u = space.array(v.shape)
            h = [column_dots(np.matmul(factor, v, out=u), u) for factor in self.cov_factor]
            return self.m @ v, np.array(h), d

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, h, d = self.parts(x)
        return mean, h + d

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


def cavity(q: Q, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The latent mean and variance at each training row, with that row's site taken out of q.

    Of a row whose weight stands for several, one is taken out.
    """
    if rows.weight is not None:
        rows = rows.replace(weight=np.minimum(rows.weight, 1))
    mean, h, d = q.parts(rows.x)
    likelihood, prior = q.parameters.likelihood, q.parameters.kernel.variances(rows.x)[0]
    for k in np.ndindex(likelihood.latent_shape):
        factor, seen = likelihood.factor(rows, k)
        site = factor.expected(seen, mean[k], h[k] + d).weighted(rows)
        h[k] = np.minimum(h[k] / np.maximum(1 - site.w * h[k], np.finfo(float).eps), prior)
        mean[k] -= h[k] * site.by_mean
    return mean, h + d


def q_from_sites(basis: Basis, sites: PosteriorSums) -> Q:
    if sites.b.ndim == 1:
        return SparsePosterior(basis, METHODS["vfe"], sites)
    return StackedPosterior(basis, sites)


def q_from_record(record: Values) -> Q:
    basis = Basis.of(Parameters.from_record(record["parameters"]))[0]
    q = q_from_sites(basis, PosteriorSums.from_record(record["sums"]))
    q.objective = record["objective"]
    return q
