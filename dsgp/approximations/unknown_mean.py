"""A trend by generalised least squares, on top of a posterior that took its mean as known.

With Sigma the targets' covariance and Phi the trend's basis at the rows, the coefficients are
beta ~ N(C Phi'Sigma^-1 y, C), where C^-1 = Phi'Sigma^-1 Phi. If the known-mean GP predicts the
columns of Phi as G'v, then r = phi - G'v adds r'beta to its mean and r'C r to its variance.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dsgp.approximations.base import Approximation, Posterior
from dsgp.approximations.exact import ExactPosterior
from dsgp.approximations.trend_basis import TrendBasis, TrendEstimate
from dsgp.blas import Workspace
from dsgp.kernels.base import Values
from dsgp.passes import Passes
from dsgp.rows import Rows

#: The rows at a time in a sum over many.
_STRIP = 512


class UnknownMeanPosterior(Posterior):
    def __init__(self, known: Any, trend: TrendBasis, sums: np.ndarray | None) -> None:
        """`sums` are a sparse model's `_weighted_gram`. The exact GP has its rows instead."""
        self.known, self.trend, self.sums = known, trend, sums
        self.parameters, self.basis = known.parameters, known.basis
        self.objective, self.residual_variance = known.objective, known.residual_variance
        # The m of each column of [Phi, y], and their products through Sigma^-1.
        if sums is None:
            m = known.basis.whiten @ np.column_stack([trend(known.rows.x), known.rows.y])
            products, rounding = m.T @ m, 0.0
        else:
            size = len(known.m)
            b, plain = sums[:size, size:], sums[size:, size:]
            m = np.linalg.solve(sums[:size, :size] + np.eye(size), b)
            products, rounding = plain - b.T @ m, np.finfo(float).eps * plain[0, 0]
        precisions, axes = np.linalg.eigh(products[:-1, :-1])
        factor = axes / np.sqrt(np.maximum(precisions, rounding))
        self.estimate = TrendEstimate(trend, factor @ (factor.T @ products[:-1, -1]), factor)
        self._g = m[:, :-1]
        self._alphas = self._g.T @ known.basis.whiten
        #: The known-mean posterior of the targets less the estimated trend.
        self._rest = copy(known)
        self._rest.m = known.m - self._g @ self.estimate.beta
        self._rest.alpha = known.alpha - self.estimate.beta @ self._alphas
        if sums is None:
            self._rest.rows = self._less_trend(known.rows)

    def estimated_trend(self) -> TrendEstimate:
        return self.estimate

    def _trend_at(self, x: np.ndarray) -> np.ndarray:
        return self.trend(x) @ self.estimate.beta

    def _errors(self, x: np.ndarray) -> np.ndarray:
        """(n, p): r times C's factor. Their products are what the trend adds to covariances."""
        with self.basis.workspace() as space:
            r = self.trend(x) - (self._alphas @ self.basis.cross(x, space)[0]).T
        return r @ self.estimate.cov_factor

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self._rest.mean(x) + self._trend_at(x)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._with_trend(x, *self._rest.moments(x))

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients stay as they were estimated."""
        return self._with_trend(rows.x, *self._rest.left_out(self._less_trend(rows)))

    def _less_trend(self, rows: Rows) -> Rows:
        return rows.replace(y=rows.y - self._trend_at(rows.x))

    def _with_trend(self, x: np.ndarray, mean: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        return mean + self._trend_at(x), variance + np.sum(self._errors(x) ** 2, axis=1)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        errors = self._errors(x)
        return self._rest.covariance(x) + errors @ errors.T

    def variance_of_sum(self, x: np.ndarray, weights: np.ndarray) -> float:
        strips = (slice(start, start + _STRIP) for start in range(0, len(x), _STRIP))
        error = sum(weights[strip] @ self._errors(x[strip]) for strip in strips)
        return self._rest.variance_of_sum(x, weights) + float(np.sum(error**2))

    def slopes(self, x: np.ndarray) -> np.ndarray:
        return self._rest.slopes(x) + self.trend.matrix @ self.estimate.beta

    def slope_variance(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        kernel, z = self.parameters.kernel, self.parameters.inducing
        slope = kernel.cross_derivative(z, x, direction, Workspace()).slope
        errors = (
            direction @ self.trend.matrix - slope.T @ self._alphas.T
        ) @ self.estimate.cov_factor
        return self._rest.slope_variance(x, direction) + np.sum(errors**2, axis=1)

    def draws(self, count: int, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        normals = np.random.default_rng(seed).standard_normal((count, len(self.trend))).T
        return partial(self._draw, self._rest.draws(count, seed), normals)

    def _draw(self, rest: Callable[..., Any], normals: np.ndarray, x: np.ndarray) -> np.ndarray:
        return rest(x) + self._trend_at(x)[:, None] + self._errors(x) @ normals

    def to_record(self) -> Values:
        return {
            "known": self.known.to_record(),
            "trend_basis": self.trend.to_record(),
            "sums": self.sums,
        }


@dataclass(frozen=True)
class WithUnknownMean(Approximation):
    """What a fitted model asks of its approximation. Its parameters are learned by `known`."""

    known: Approximation

    def estimate(self, posterior: Posterior, trend: TrendBasis, passes: Passes) -> Posterior:
        """Given the known-mean posterior of these rows."""
        return UnknownMeanPosterior(posterior, trend, self._sums(posterior, trend, passes))

    def update(self, posterior: UnknownMeanPosterior, passes: Passes) -> tuple[Posterior, int]:
        known, n_new = self.known.update(posterior.known, passes)
        sums = self._sums(known, posterior.trend, passes)
        sums = None if sums is None else sums + posterior.sums
        return UnknownMeanPosterior(known, posterior.trend, sums), n_new

    def load(self, record: Values, path: Path) -> Posterior:
        trend = TrendBasis.from_record(record["trend_basis"])
        return UnknownMeanPosterior(self.known.load(record["known"], path), trend, record["sums"])

    def _sums(self, posterior: Posterior, trend: TrendBasis, passes: Passes) -> Any:
        if isinstance(posterior, ExactPosterior):
            return None
        return passes.reduce(partial(_weighted_gram, posterior, trend), cost=4)


def _weighted_gram(posterior: Any, trend: TrendBasis, blocks: Iterable[Rows]) -> Any:
    """The sum of w c c' over the rows, for c = (v, phi, y) and each row's precision w."""
    total = 0.0
    for rows in blocks:
        w = posterior.precisions(rows, *posterior.parts(rows.x))
        with posterior.basis.workspace() as space:
            v = posterior.basis.project(rows.x, space).v
            columns = np.vstack([v, trend(rows.x).T, rows.y]) * np.sqrt(w)
        total = total + columns @ columns.T
    return total
