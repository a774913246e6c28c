"""The full GP, in O(N^3): the reference, and the pilot for a sparse fit."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.kernels.base import Values, prefixed
from dsgp.maths.posterior import Posterior, without_own_row
from dsgp.maths.prior import Basis, Parameters
from dsgp.maths.sums import checked_noise

#: The kernel is computed this many rows at a time, so that one N x N matrix is all it needs.
_ROWS = 256


class ExactPosterior(Posterior):
    """The GP conditioned on every row. The rows' inputs take the place of inducing inputs.

    Its basis whitens by K + s I, so u is known exactly and d is the whole latent variance.
    """

    def __init__(self, parameters: Parameters, x: np.ndarray, y: Any, known: Any) -> None:
        self.parameters, self.y, self.known = replace(parameters, inducing=x), y, known
        n, kernel = len(x), parameters.kernel
        s = self.nugget = checked_noise(parameters.noise_variance + (0 if known is None else known))
        self._tolerance = min(
            1e-8 * float(np.min(s)) / (self.parameters.prior_variance or 1), 1e-10
        )
        k = np.zeros((n, n))
        for start, stop in self._strips():
            strip = kernel.cross(x[start:stop], x[:stop], self._workspace())[0]
            k[start:stop, :stop] = strip
        self.factor = blas.cholesky(blas.shifted(k, s))
        half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(-y @ self.alpha / 2 - half_log_det - n / 2 * np.log(2 * np.pi))

    def _strips(self) -> list[tuple[int, int]]:
        n = len(self.parameters.inducing)
        return [(start, min(start + _ROWS, n)) for start in range(0, n, _ROWS)]

    @cached_property
    def alpha(self) -> np.ndarray:
        return blas.solved(self.factor, self.y)

    @cached_property
    def basis(self) -> Basis:  # type: ignore[override]
        return Basis(self.parameters, blas.inverted(self.factor))

    @cached_property
    def m(self) -> np.ndarray:  # type: ignore[override]
        return self.alpha @ self.factor

    def _workspace(self) -> Workspace:
        both = not self.parameters.kernel.one_sided
        return Workspace(np.float64, self._tolerance, both=both).reusing()

    def gradients(self) -> Values:
        """Of the log marginal likelihood, through dF/dK = (alpha alpha' - K^-1) / 2."""
        x, kernel = self.parameters.inducing, self.parameters.kernel
        weights = blas.lower_gram(self.basis.whiten)
        blas.ger(weights, -self.alpha, self.alpha)
        found: Values = dict.fromkeys(kernel.values(), 0.0)
        for start, stop in self._strips():  # the lower triangle stands for the upper one too
            space = self._workspace()
            backward = kernel.cross(x[start:stop], x[:stop], space)[1]
            strip = space.copy(weights[start:stop, :stop])
            strip[:, start:] *= np.tri(stop - start) - np.eye(stop - start) / 2
            for name, value in backward(strip).parameters.items():
                found[name] = found[name] - value
        return {"noise_variance": -np.trace(weights) / 2} | prefixed("kernel", found)

    def left_out(self, x: np.ndarray, y: np.ndarray, s: Any) -> tuple[np.ndarray, np.ndarray]:
        return without_own_row(y, *self.moments(x), 1 / s)

    def to_record(self) -> Values:
        return {"parameters": self.parameters.to_record(), "y": self.y, "known": self.known}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        parameters = Parameters.from_record(record["parameters"])
        return cls(parameters, parameters.inducing, record["y"], record["known"])
