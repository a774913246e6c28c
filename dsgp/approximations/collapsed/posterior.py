"""The sums of pass 1, and the finish that turns them into a posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp import blas
from dsgp.approximations.basis import Basis, Parameters
from dsgp.approximations.collapsed.methods import METHODS, Method
from dsgp.approximations.posterior import BasisPosterior, without_own_row
from dsgp.kernels.base import Values
from dsgp.rows import Rows
from dsgp.sums import Sums


@dataclass(frozen=True, eq=False)
class PosteriorSums(Sums):
    A: np.ndarray  # (M, M): the upper triangle of sum w v v'
    b: np.ndarray  # (M,): sum w y v
    c: float = 0.0  # the terms of F that involve no inducing value
    d: float = 0.0  # sum d
    n: int = 0

    def to_record(self) -> Values:
        upper = self.A[..., *np.triu_indices(self.b.shape[-1])]
        return {"A": upper, "b": self.b, "c": self.c, "d": self.d, "n": self.n}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        a = np.zeros((*record["b"].shape, record["b"].shape[-1]))
        a[..., *np.triu_indices(a.shape[-1])] = record["A"]
        return cls(a, record["b"], record["c"], record["d"], record["n"])


class SparsePosterior(BasisPosterior):
    """u has the precision B = I + A and the mean m = B^-1 b, and F = c - log|B| / 2 + b'm / 2."""

    def __init__(self, basis: Basis, method: Method, sums: PosteriorSums) -> None:
        self.parameters, self.basis, self.method, self.sums = basis.parameters, basis, method, sums
        self.has_remainder = method.has_remainder
        self.factor = blas.cholesky(blas.add_to_diagonal(sums.A.T.copy(), 1))
        # By triangular solves: through an explicit inverse, F would jump about at low noise.
        self.m = blas.cho_solve(self.factor, sums.b)
        self.half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(sums.c - self.half_log_det + sums.b @ self.m / 2)

    @cached_property
    def cov_factor(self) -> np.ndarray:  # type: ignore[override]
        return blas.invert_triangle(self.factor)

    @property
    def nugget(self) -> float:  # type: ignore[override]
        return self.parameters.jitter * self.parameters.prior_variance

    @property
    def residual_variance(self) -> float:  # type: ignore[override]
        return float(self.sums.d / self.sums.n)

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Under heavy-tailed noise, the other rows keep the weights that they have in the fit."""
        mean, h, d = self.parts(rows.x)
        mean, h = without_own_row(rows.y, mean, h, self.precisions(rows, mean, h, d))
        return mean, h + d * self.has_remainder

    def precisions(self, rows: Rows, mean: np.ndarray, h: Any, d: np.ndarray) -> Any:
        """Each training row's w in the sums, given its `parts`."""
        likelihood = self.parameters.likelihood
        if likelihood.conjugate:
            return rows.weighted(self.method.weight(d, likelihood.positive_noise(rows)))
        return rows.weighted(likelihood.bound(rows, mean, h, d).w)

    def to_record(self) -> Values:
        return {
            "parameters": self.parameters.to_record(),
            "method": self.method.name,
            "power": self.method.power,
            "objective": self.objective,
            "sums": self.sums.to_record(),
        }

    @classmethod
    def from_record(cls, record: Values) -> Self:
        basis = Basis.of(Parameters.from_record(record["parameters"]))[0]
        method = METHODS[record["method"]]._replace(power=record["power"])
        posterior = cls(basis, method, PosteriorSums.from_record(record["sums"]))
        posterior.objective = record["objective"]  # a variational bound does not follow from sums
        return posterior
