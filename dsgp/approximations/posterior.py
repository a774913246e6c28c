"""Posteriors in a whitened basis: f(x) = v'u + a remainder of variance d, with u ~ N(m, R'R)."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from dsgp import blas
from dsgp.approximations.base import Posterior
from dsgp.approximations.basis import Basis
from dsgp.approximations.draws import Draws
from dsgp.approximations.one_row import RowPredictor
from dsgp.blas import Workspace, column_dots
from dsgp.kernels import Kernel

#: Below this share of the prior's, a variance is found as d + h, which rounding keeps positive.
_NEAR_ZERO = 1e-8
#: Keeps I - B^-1 positive definite, and adds this share to d.
_MARGIN = 1e-11
#: The rows at a time in a sum over many.
_STRIP = 384


class VarianceFactor(NamedTuple):
    """The latent variance d + h in one product: share * k(x, x) + sign * |matrix @ k|^2."""

    matrix: np.ndarray  # (M, M), lower triangular
    share: float
    sign: float

    def variance(self, prior: Any, square: Any) -> tuple[Any, Any]:
        """The variance, given k(x, x) and |matrix @ k|^2, and whether rounding may dominate it."""
        prior = self.share * prior
        found = prior + self.sign * square
        return found, found < _NEAR_ZERO * prior


class BasisPosterior(Posterior):
    """What the sparse and the exact posterior share."""

    basis: Basis
    m: np.ndarray  # (M,)
    #: R, (M, M) and lower triangular; None where u is known exactly.
    cov_factor: Any = None
    #: The variance that is added to the diagonal of the basis's kernel matrix.
    nugget: Any
    #: Whether the remainder is part of the function.
    has_remainder = True

    @cached_property
    def alpha(self) -> np.ndarray:
        """L^-T m, so that the mean is alpha'k."""
        return self.m @ self.basis.whiten

    @property
    def inducing_basis(self) -> Basis:
        """The basis of the inducing points without the noise, whose d is the residual variance."""
        return self.basis

    def mean(self, x: np.ndarray) -> np.ndarray:
        with self.basis.workspace() as space:
            return self.alpha @ self.basis.cross(x, space)[0]

    def parts(self, x: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
        """The mean v'm, h = v'R'R v and d. The latent variance is d + h."""
        with self.basis.workspace() as space:
            v, d, _, _ = self.basis.project(x, space)
            return self.m @ v, self._h(v), d

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `parts` gives them, with one matrix product in place of two where that is safe."""
        variance, near_zero = np.empty(len(x)), np.ones(len(x), bool)
        with self.basis.workspace() as space:
            k = self.basis.cross(x, space)[0]
            mean = self.alpha @ k
            if factor := self.variance_factor:
                u, prior = blas.trmm(factor.matrix, k), self.parameters.kernel.variances(x)[0]
                variance, near_zero = factor.variance(prior, column_dots(u, u))
        if near_zero.any():
            _, h, d = self.parts(x[near_zero])
            variance[near_zero] = h + d
        return mean, variance

    @cached_property
    def variance_factor(self) -> VarianceFactor | None:
        """None where rounding in A, at very low noise, leaves no such form."""
        whiten = self.basis.whiten
        if self.cov_factor is None:
            return VarianceFactor(whiten, 1.0, -1.0)
        if not self.has_remainder:
            return VarianceFactor(blas.trmm_left(self.cov_factor, whiten.copy()), 0.0, 1.0)
        # d + h = k(x, x) - v'(I - B^-1) v. Factorising in reverse makes that C'C with C lower.
        explained = blas.add_to_diagonal(-blas.gram(self.cov_factor), 1 + _MARGIN)
        try:
            lower = blas.cholesky(explained[::-1, ::-1].copy())[::-1, ::-1].T.copy()
        except np.linalg.LinAlgError:
            return None
        return VarianceFactor(blas.trmm_left(lower, whiten.copy()), 1 + _MARGIN, -1.0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "variance_factor"}

    def covariance(self, x: np.ndarray) -> np.ndarray:
        v, d, _, _ = self.basis.project(x, Workspace())
        result = np.zeros((len(x), len(x)))
        if self.has_remainder:
            result = self.parameters.kernel.cross(x, x, Workspace())[0]
            result -= v.T @ v
            np.fill_diagonal(result, d)
        if self.cov_factor is not None:
            u = blas.trmm(self.cov_factor, v)
            result += u.T @ u
        return result

    def variance_of_sum(self, x: np.ndarray, weights: np.ndarray) -> float:
        v = np.zeros((len(self.m), 1))
        with self.basis.workspace(strips=True) as space:
            for start in range(0, len(x), _STRIP):
                space.reset()
                strip = slice(start, start + _STRIP)
                v[:, 0] += self.basis.project(x[strip], space).v @ weights[strip]
        remainder = 0.0
        if self.has_remainder:
            remainder = prior_variance_of_sum(self.parameters.kernel, x, weights) - np.sum(v**2)
        return float(remainder + np.sum(self._h(v)))

    def slopes(self, x: np.ndarray) -> np.ndarray:
        with self.basis.workspace(both=True) as space:
            k, backward = self.basis.cross(x, space)
            weights = space.array(k.shape)
            weights[:] = self.alpha[:, None]
            return backward(weights).b.copy()

    def slope_variance(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        kernel, z = self.parameters.kernel, self.parameters.inducing
        with self.basis.workspace() as space:
            found = kernel.cross_derivative(z, x, direction, space)
            v = self.basis.whitened(found.slope)
            d = np.maximum(found.curvature - column_dots(v, v), 0)
            return self._h(v) + d * self.has_remainder

    def draws(self, count: int, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        nugget = self.nugget if self.has_remainder else None
        return Draws(self.basis, self.m, self.cov_factor, nugget, count, seed)

    def row_predictor(self) -> RowPredictor:
        return RowPredictor(self.parameters, self.alpha, lambda: self.variance_factor)

    def _h(self, v: np.ndarray) -> Any:
        """v'R'R v for each column. This overwrites v."""
        if self.cov_factor is None:
            return 0.0
        u = blas.trmm(self.cov_factor, v)
        return column_dots(u, u)


def prior_variance_of_sum(kernel: Kernel, x: np.ndarray, weights: np.ndarray) -> float:
    """weights' K weights, a square of K's lower triangle at a time."""
    total, space = 0.0, Workspace()
    strips = [slice(start, start + _STRIP) for start in range(0, len(x), _STRIP)]
    for a, b in combinations_with_replacement(strips, 2):
        space.reset()
        total += (1 if a == b else 2) * weights[a] @ kernel.cross(x[a], x[b], space)[0] @ weights[b]
    return total


def without_own_row(
    y: np.ndarray, mean: np.ndarray, h: Any, w: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Take an observation y of precision w back out of a normal of this mean and variance h."""
    rest = np.maximum(1 - w * h, np.finfo(float).eps)
    return y - (y - mean) / rest, h / rest
