"""The full GP, in O(N^3) time."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from dsgp import blas, memory
from dsgp.approximations.base import Approximation, Effort, Evaluation, Posterior, require_rows
from dsgp.approximations.basis import Basis, Parameters
from dsgp.approximations.posterior import BasisPosterior, without_own_row
from dsgp.blas import Workspace
from dsgp.kernels.base import Values, prefixed
from dsgp.passes import Passes
from dsgp.rows import Rows

#: The kernel is computed this many rows at a time, so that one N x N matrix is all it needs.
_STRIP = 256
#: The N x N matrices that are held at once.
_MATRICES = 6


class ExactPosterior(BasisPosterior):
    """The basis is the rows themselves, whitened by K + s I.

    So u is known exactly, and d is the whole latent variance.
    """

    def __init__(self, parameters: Parameters, rows: Rows) -> None:
        self.parameters, self.rows = replace(parameters, inducing=rows.x), rows.replace(number=None)
        n, x, kernel = len(rows), rows.x, parameters.kernel
        noise = parameters.likelihood.positive_noise(rows)
        s = self.nugget = noise / rows.weighted(1.0)  # that of the mean of a row's repeats
        noise_to_signal = float(np.min(s)) / (self.parameters.prior_variance or 1)
        self._tolerance = min(1e-8 * noise_to_signal, 1e-10)
        k = np.zeros((n, n))
        with self._workspace() as space:
            for start, stop in self._strips():
                space.reset()
                k[start:stop, :stop] = kernel.cross(x[start:stop], x[:stop], space)[0]
        self.factor = blas.cholesky(blas.add_to_diagonal(k, s))
        half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(-rows.y @ self.alpha / 2 - half_log_det - n / 2 * np.log(2 * np.pi))
        if rows.weight is not None:
            repeats = np.log(2 * np.pi * s).sum() - rows.total(np.log(2 * np.pi * noise))
            self.objective += float(repeats) / 2

    def _strips(self) -> list[tuple[int, int]]:
        n = len(self.rows)
        return [(start, min(start + _STRIP, n)) for start in range(0, n, _STRIP)]

    def _workspace(self) -> Workspace:
        return Workspace(np.float64, self._tolerance, both=not self.parameters.kernel.one_sided)

    @cached_property
    def alpha(self) -> np.ndarray:
        return blas.cho_solve(self.factor, self.rows.y)

    @cached_property
    def basis(self) -> Basis:  # type: ignore[override]
        return Basis(self.parameters, blas.invert_triangle(self.factor))

    @cached_property
    def m(self) -> np.ndarray:  # type: ignore[override]
        return self.alpha @ self.factor

    def gradients(self) -> Values:
        """Of the log marginal likelihood, through dF/dK = (alpha alpha' - K^-1) / 2."""
        x, kernel = self.rows.x, self.parameters.kernel
        weights = blas.lower_gram(self.basis.whiten)
        blas.ger(weights, -self.alpha, self.alpha)  # now -2 dF/dK
        found: Values = dict.fromkeys(kernel.values(), 0.0)
        with self._workspace() as space:
            for start, stop in self._strips():  # the lower triangle stands for the upper one too
                space.reset()
                backward = kernel.cross(x[start:stop], x[:stop], space)[1]
                strip = space.copy(weights[start:stop, :stop])
                strip[:, start:] *= np.tri(stop - start) - np.eye(stop - start) / 2
                for name, value in backward(strip).parameters.items():
                    found[name] = found[name] - value
        s, noise_backward = self.parameters.likelihood.noise(self.rows)
        repeats = self.rows.weighted(1.0)
        return noise_backward((weights.diagonal() / repeats + (repeats - 1) / s) / -2) | prefixed(
            "kernel", found
        )

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        s = self.parameters.likelihood.positive_noise(rows)
        return without_own_row(rows.y, *self.moments(rows.x), rows.weighted(1 / s))

    def to_record(self) -> Values:
        """The rows' inputs are stored once, as the parameters' inducing inputs."""
        others = {name: values for name, values in self.rows.arrays().items() if name != "x"}
        return {"parameters": self.parameters.to_record(), "rows": others}


class Exact(Approximation):
    has_inducing: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = True

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> ExactPosterior:
        self.check_size(passes.n_rows, 0)
        rows = passes.gather()
        require_rows(len(rows), passes)
        return ExactPosterior(parameters, rows)

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        if effort.dtype != np.float64:
            raise FloatingPointError("the exact GP is float64 only")
        posterior = self.condition(passes, parameters, effort)
        return Evaluation(posterior.objective, posterior.gradients(), posterior)

    def update(self, posterior: ExactPosterior, passes: Passes) -> tuple[Posterior, int]:
        self.check_size(len(posterior.rows) + passes.n_rows, 0)
        new = passes.gather().replace(number=None)
        if not len(new):
            return posterior, 0
        return ExactPosterior(posterior.parameters, Rows.join([posterior.rows, new])), len(new)

    def load(self, record: Values) -> Posterior:
        parameters = Parameters.from_record(record["parameters"])
        return ExactPosterior(parameters, Rows(parameters.inducing, **record["rows"]))

    def check_size(self, n_rows: int, n_inducing: int) -> None:
        what, remedy = f"an exact GP on {n_rows:,} rows", "use SparseGP, or at most {} rows"
        memory.check_square(what, n_rows, _MATRICES, remedy)

    def sample_size(self, n_rows: int, n_inducing: int, n_inputs: int) -> int:
        return n_rows

    def race_rows(self, n_inducing: int) -> int:
        return 512

    def work(self, n_rows: int, n_inducing: int) -> float:
        return n_rows**3 / 4

    def threads(self, passes: Passes) -> int:
        return 1

    def jitter(self, parameters: Parameters, least_noise: float) -> float:
        return 0.0
