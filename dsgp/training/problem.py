"""What the optimiser sees of a model: an objective on the first n rows of a sample, or on all."""

import math
from typing import Any, Protocol

import numpy as np

from dsgp.data.source import Rows
from dsgp.kernels.base import Values
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.likelihoods import Gaussian, Likelihood
from dsgp.maths.methods import METHODS, Method
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Parameters
from dsgp.maths.shelf import Shelf
from dsgp.objective import collapsed, variational
from dsgp.objective.collapsed import Reduce
from dsgp.training.stages import Stage

#: The memory in which blocks wait between an evaluation's two passes.
_SHELF_BYTES = 2**26
#: The kernel and the other sweeps over a block cost about as much as this many more columns.
_SWEEPS = 80


class Feed(Protocol):
    """Sums over rows, for a model with `size` inducing points."""

    n_rows: int
    n_sample: int

    def over(self, n: int, size: int) -> Reduce:
        """Over all rows if n is `n_rows`, or else over the first n of a random sample."""

    def batch(self, number: int, n: int, size: int) -> Reduce:
        """Over a minibatch of n random rows, which is the same each time for the same number."""

    def threads(self, n: int, size: int) -> int:
        """How many threads `over` keeps busy just now."""


class Problem(Protocol):
    n_rows: int
    #: Whether an evaluation is quicker for being given the posterior at nearby parameters.
    iterative: bool

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, near: Posterior | None
    ) -> tuple[Posterior, Values]:
        """Raises LinAlgError or FloatingPointError if it cannot be done in this precision."""

    def condition(self, parameters: Parameters, near: Posterior | None) -> Posterior:
        """The posterior on all rows."""

    def jitter(self, parameters: Parameters) -> float: ...

    def work(self, n: int, size: int) -> float:
        """The relative cost of an evaluation on n rows with `size` inducing points."""

    def threads(self, n: int, size: int) -> int:
        """How many threads share that work."""


class SparseProblem:
    """A collapsed method's objective."""

    iterative = False
    likelihood: Likelihood = Gaussian()

    def __init__(
        self, method: Method, feed: Feed, jitter: float | None, least_noise: float
    ) -> None:
        self.method, self.feed, self.n_rows = method, feed, feed.n_rows
        self._jitter, self._least_noise = jitter, least_noise
        self._shelf = Shelf(_SHELF_BYTES)

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, near: Posterior | None
    ) -> tuple[Posterior, Values]:
        reduce = self.feed.over(stage.rows, len(parameters.inducing))
        return collapsed.differentiate(
            reduce, self.method, parameters, stage.rows, dtype, self._shelf
        )

    def condition(self, parameters: Parameters, near: Posterior | None) -> Posterior:
        reduce = self.feed.over(self.n_rows, len(parameters.inducing))
        return collapsed.condition(reduce, self.method, parameters)

    def jitter(self, parameters: Parameters) -> float:
        """Jitter costs up to jitter * variance / (2 s) nats a row, so it follows the noise."""
        if self._jitter is not None:
            return self._jitter
        noise = parameters.noise_variance + self._least_noise
        wanted = min(max(3e-4 * noise / (parameters.prior_variance or 1.0), 1e-10), 1e-6)
        return float(f"1e{math.floor(math.log10(wanted) + 1e-9)}")  # in steps, to change seldom

    def work(self, n: int, size: int) -> float:
        return float(n + size) * size * (size + _SWEEPS)

    def threads(self, n: int, size: int) -> int:
        return self.feed.threads(n, size)


class VariationalProblem(SparseProblem):
    """The bound for a likelihood that is not Gaussian, at its best q for each set of parameters."""

    iterative = True

    def __init__(
        self, likelihood: Likelihood, feed: Feed, jitter: float | None, least_noise: float
    ) -> None:
        super().__init__(METHODS["vfe"], feed, jitter, least_noise)
        self.likelihood = likelihood

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, near: Posterior | None
    ) -> tuple[Posterior, Values]:
        if dtype != np.float64:
            raise FloatingPointError("natural gradients are float64 only")
        reduce = self.feed.over(stage.rows, len(parameters.inducing))
        tolerance = min(max(stage.tol / 20, 1e-11), 1e-4)
        found = variational.maximise(
            reduce, self.likelihood, parameters, near, gradient=True, tolerance=tolerance, passes=12
        )
        return found.posterior, found.gradients

    def condition(self, parameters: Parameters, near: Posterior | None) -> Posterior:
        reduce = self.feed.over(self.n_rows, len(parameters.inducing))
        tolerance = min(1e-16 * self.n_rows**2, 1e-6) + 1e-12
        return variational.maximise(
            reduce, self.likelihood, parameters, near, gradient=False, tolerance=tolerance
        ).posterior

    def work(self, n: int, size: int) -> float:
        return 3 * super().work(n, size) + 3e4 * n


class ExactProblem:
    iterative = False

    def __init__(self, shuffled: Rows, in_order: Rows | None = None) -> None:
        self.shuffled, self.rows, self.n_rows = shuffled, in_order or shuffled, len(shuffled.x)

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, near: Posterior | None
    ) -> tuple[Posterior, Values]:
        if dtype != np.float64:
            raise FloatingPointError("the exact GP is float64 only")
        rows = self.rows if stage.rows == self.n_rows else self.shuffled.take(slice(stage.rows))
        posterior = ExactPosterior(parameters, *rows)
        return posterior, posterior.gradients()

    def condition(self, parameters: Parameters, near: Posterior | None) -> Posterior:
        return ExactPosterior(parameters, *self.rows)

    def jitter(self, parameters: Parameters) -> float:
        return 0.0

    def work(self, n: int, size: int) -> float:
        return n**3 / 4

    def threads(self, n: int, size: int) -> int:
        return 1
