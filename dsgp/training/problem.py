"""What the optimiser sees of a model: an objective on the first n rows of a sample, or on all."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from dsgp import blas
from dsgp.data.source import Rows
from dsgp.kernels.base import Values
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.methods import Method
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Parameters
from dsgp.objective import collapsed
from dsgp.objective.collapsed import Reduce

#: Past this rounding risk, float32 gradients near an optimum are more than about a tenth wrong.
_FLOAT32_RISK = 3.0


class Problem(Protocol):
    n_rows: int

    def differentiate(self, n: int, parameters: Parameters, dtype: Any) -> tuple[Posterior, Values]:
        """Raises LinAlgError or FloatingPointError if it cannot be done in this precision."""

    def condition(self, parameters: Parameters) -> Posterior:
        """The posterior on all rows."""

    def jitter(self, parameters: Parameters) -> float: ...

    def work(self, n: int, size: int) -> float:
        """The relative cost of an evaluation on n rows with `size` inducing points."""


class SparseProblem:
    def __init__(
        self,
        method: Method,
        reduce_over: Callable[[int, int], Reduce],
        n_rows: int,
        jitter: float | None,
        least_variance: float,
    ) -> None:
        """`reduce_over(n, size)` covers n rows, for a model with `size` inducing points."""
        self.method, self.reduce_over, self.n_rows = method, reduce_over, n_rows
        self._jitter, self._least_variance = jitter, least_variance

    def differentiate(self, n: int, parameters: Parameters, dtype: Any) -> tuple[Posterior, Values]:
        narrow = dtype != np.float64
        if narrow and not 1e-16 < parameters.prior_variance < 1e16:
            raise FloatingPointError("the variance is outside float32's comfortable range")
        reduce = self.reduce_over(n, len(parameters.inducing))
        posterior, gradients = collapsed.differentiate(reduce, self.method, parameters, dtype)
        if narrow and not collapsed.rounding_risk(posterior, dtype) < _FLOAT32_RISK:
            raise FloatingPointError("K_mm is too ill-conditioned for float32")
        return posterior, gradients

    def condition(self, parameters: Parameters) -> Posterior:
        reduce = self.reduce_over(self.n_rows, len(parameters.inducing))
        return collapsed.condition(reduce, self.method, parameters)

    def jitter(self, parameters: Parameters) -> float:
        """Jitter costs up to jitter * variance / (2 s) nats a row, so it follows the noise."""
        if self._jitter is not None:
            return self._jitter
        noise = parameters.noise_variance + self._least_variance
        return float(np.clip(1e-4 * noise / (parameters.prior_variance or 1.0), 1e-10, 1e-6))

    def work(self, n: int, size: int) -> float:
        return float(n + size) * size**2


class ExactProblem:
    def __init__(self, shuffled: Rows, in_order: Rows | None = None) -> None:
        self.shuffled, self.rows, self.n_rows = shuffled, in_order or shuffled, len(shuffled.x)

    def differentiate(self, n: int, parameters: Parameters, dtype: Any) -> tuple[Posterior, Values]:
        if dtype != np.float64:
            raise FloatingPointError("the exact GP is float64 only")
        with blas.one_thread:
            rows = self.rows if n == self.n_rows else self.shuffled.take(slice(n))
            posterior = ExactPosterior(parameters, rows)
            return posterior, posterior.gradients()

    def condition(self, parameters: Parameters) -> Posterior:
        with blas.one_thread:
            return ExactPosterior(parameters, self.rows)

    def jitter(self, parameters: Parameters) -> float:
        return 0.0

    def work(self, n: int, size: int) -> float:
        return n**3 / 4
