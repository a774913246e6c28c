"""Posteriors, in a whitened basis: f(x) = v'u + a remainder of variance d, with u ~ N(m, R'R)."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.kernels.base import Values
from dsgp.maths.methods import METHODS, Method
from dsgp.maths.prior import Basis, Parameters, dots
from dsgp.maths.sums import Sums

#: Below this share of the prior's, a variance is found as d + h, which rounding keeps positive.
_FAINT = 1e-8
#: Keeps I - B^-1 positive definite, and adds this share to d.
_MARGIN = 1e-11


class Spread(NamedTuple):
    """The latent variance as share * k(x, x) + sign * |matrix @ k|^2, for a lower triangle."""

    matrix: np.ndarray
    share: float
    sign: float

    def variance(self, prior: Any, square: Any) -> tuple[Any, Any]:
        """That, and whether it is too faint to be trusted."""
        prior = self.share * prior
        found = prior + self.sign * square
        return found, found < _FAINT * prior


class Posterior:
    """What can be asked of any posterior, for one block of rows."""

    parameters: Parameters
    objective: float
    basis: Any
    m: Any
    #: R, lower triangular; None where u is known exactly.
    root: Any = None
    #: The variance that is added to the diagonal of the basis's kernel matrix.
    nugget: Any
    #: Whether the remainder is part of the function.
    residual = True
    #: Whether it came by a short cut that may steer a fit, but not end one.
    rough = False

    @cached_property
    def alpha(self) -> np.ndarray:
        return self.m @ self.basis.whiten

    def mean(self, x: np.ndarray) -> np.ndarray:
        kernel, z = self.parameters.kernel, self.parameters.inducing
        return self.alpha @ kernel.cross(z, x, self.basis.workspace())[0]

    def parts(self, x: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
        """The mean, h and d."""
        v, d, _, _ = self.basis.project(x, self.basis.workspace())
        return self.m @ v, self._h(v), d

    @cached_property
    def spread(self) -> Spread | None:
        """None where rounding in A, at very low noise, leaves no such form."""
        whiten = self.basis.whiten
        if self.root is None:
            return Spread(whiten, 1.0, -1.0)
        if not self.residual:
            return Spread(blas.trmm(self.root, whiten.copy()), 0.0, 1.0)
        # d + h = k(x, x) - v'(I - B^-1) v. Factorising in reverse makes that C'C with C lower.
        explained = blas.shifted(-blas.gram(self.root), 1 + _MARGIN)
        try:
            lower = blas.cholesky(explained[::-1, ::-1].copy())[::-1, ::-1].T.copy()
        except np.linalg.LinAlgError:
            return None
        return Spread(blas.trmm(lower, whiten.copy()), 1 + _MARGIN, -1.0)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the latent variance."""
        kernel = self.parameters.kernel
        k = kernel.cross(self.parameters.inducing, x, self.basis.workspace())[0]
        mean, variance, faint = self.alpha @ k, np.empty(len(x)), np.ones(len(x), bool)
        if self.spread:
            u = blas.trmm(self.spread.matrix, k)
            variance, faint = self.spread.variance(kernel.variances(x)[0], dots(u, u))
        if faint.any():
            _, h, d = self.parts(x[faint])
            variance[faint] = h + d
        return mean, variance

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "spread"}

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The latent covariance between the rows."""
        v, d, _, _ = self.basis.project(x, Workspace())
        result = np.zeros((len(x), len(x)))
        if self.residual:
            result = self.parameters.kernel.cross(x, x, Workspace())[0]
            result -= v.T @ v
            np.fill_diagonal(result, d)
        if self.root is not None:
            u = blas.trmm(self.root, v)
            result += u.T @ u
        return result

    def left_out(self, x: np.ndarray, y: np.ndarray, s: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and latent variance of each training row, given all the others."""
        raise NotImplementedError

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The gradient of the mean."""
        space = self.basis.workspace(both=True)
        k, backward = self.parameters.kernel.cross(self.parameters.inducing, x, space)
        weights = space.array(k.shape)
        weights[:] = self.alpha[:, None]
        return backward(weights).b

    def slope_variance(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The variance of the function's derivative along a direction."""
        kernel, z = self.parameters.kernel, self.parameters.inducing
        found = kernel.cross_derivative(z, x, direction, self.basis.workspace())
        v = blas.trmm(self.basis.whiten, found.slope)
        d = np.maximum(found.curvature - dots(v, v), 0)
        return self._h(v) + d * self.residual

    def _h(self, v: np.ndarray) -> Any:
        """v'R'R v for each column. This overwrites v."""
        if self.root is None:
            return 0.0
        u = blas.trmm(self.root, v)
        return dots(u, u)


class SparsePosterior(Posterior):
    """From the sums of pass 1: u has the precision B = I + A, and the mean m = B^-1 b."""

    def __init__(self, basis: Basis, method: Method, sums: Sums) -> None:
        self.parameters, self.basis, self.method, self.sums = basis.parameters, basis, method, sums
        self.residual = method.residual
        self.factor = blas.cholesky(blas.shifted(sums["A"].T.copy(), 1))  # of the lower triangle
        # By triangular solves: through an explicit inverse, F would be rough at low noise.
        self.m = blas.solved(self.factor, sums["b"])
        self.half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(sums["c"] - self.half_log_det + sums["b"] @ self.m / 2)

    @cached_property
    def root(self) -> np.ndarray:  # type: ignore[override]
        return blas.inverted(self.factor)

    @property
    def nugget(self) -> float:  # type: ignore[override]
        return self.parameters.jitter * self.parameters.prior_variance

    def left_out(self, x: np.ndarray, y: np.ndarray, s: Any) -> tuple[np.ndarray, np.ndarray]:
        mean, h, d = self.parts(x)
        mean, h = without_own_row(y, mean, h, self.method.weight(d, s))
        return mean, h + d * self.residual

    def to_record(self) -> Values:
        upper = self.sums["A"][np.triu_indices(len(self.m))]
        return {
            "parameters": self.parameters.to_record(),
            "method": self.method.name,
            "power": self.method.power,
            "objective": self.objective,
            "sums": self.sums | {"A": upper},
        }

    @classmethod
    def from_record(cls, record: Values) -> Self:
        parameters = Parameters.from_record(record["parameters"])
        a = np.zeros((len(parameters.inducing),) * 2)
        a[np.triu_indices(len(a))] = record["sums"]["A"]
        method = METHODS[record["method"]]._replace(power=record["power"])
        posterior = cls(Basis.of(parameters)[0], method, record["sums"] | {"A": a})
        posterior.objective = record["objective"]  # which, for other likelihoods, is not collapsed
        return posterior


def without_own_row(
    y: np.ndarray, mean: np.ndarray, h: Any, w: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Take an observation y of precision w back out of a normal of this mean and variance h."""
    rest = np.maximum(1 - w * h, np.finfo(float).eps)
    return y - (y - mean) / rest, h / rest
