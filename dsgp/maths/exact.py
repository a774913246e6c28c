"""The full GP, in O(N^3): the reference, and the pilot for a sparse fit."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.kernels.base import Values, prefixed
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Parameters, dots
from dsgp.maths.sums import Block

#: The kernel is computed this many rows at a time, so that one N x N matrix is all it needs.
_ROWS = 256


class ExactPosterior(Posterior):
    """The GP conditioned on every row. The rows' inputs take the place of inducing inputs."""

    def __init__(self, parameters: Parameters, rows: Block) -> None:
        self.parameters, self.rows = replace(parameters, inducing=rows.x), rows
        n, kernel = len(rows.x), parameters.kernel
        s = parameters.noise_variance + (0 if rows.variance is None else rows.variance)
        self._tolerance = min(1e-8 * float(np.min(s)) / self.parameters.prior_variance, 1e-10)
        k = np.zeros((n, n))
        for start, stop in self._strips():
            strip = kernel.cross(rows.x[start:stop], rows.x[:stop], self.workspace())[0]
            k[start:stop, :stop] = strip
        k.flat[:: n + 1] += s
        self.factor = blas.cholesky(k)
        half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(-rows.y @ self.alpha / 2 - half_log_det - n / 2 * np.log(2 * np.pi))

    def _strips(self) -> list[tuple[int, int]]:
        n = len(self.rows.x)
        return [(start, min(start + _ROWS, n)) for start in range(0, n, _ROWS)]

    @cached_property
    def alpha(self) -> np.ndarray:
        return blas.solved(self.factor, self.rows.y)

    @cached_property
    def whiten(self) -> np.ndarray:
        return blas.inverted(self.factor)

    def workspace(self) -> Workspace:
        return Workspace.reused(np.float64, self._tolerance)

    def gradients(self) -> Values:
        """Of the log marginal likelihood, through dF/dK = (alpha alpha' - K^-1) / 2."""
        x, kernel = self.rows.x, self.parameters.kernel
        weights = blas.gram(self.whiten)
        blas.ger(weights, -self.alpha, self.alpha)
        found: Values = dict.fromkeys(kernel.values(), 0.0)
        for start, stop in self._strips():  # the lower triangle stands for the upper one too
            space = self.workspace()
            backward = kernel.cross(x[start:stop], x[:stop], space)[1]
            strip = space.copy(weights[start:stop, :stop])
            strip[:, start:] /= 2
            for name, value in backward(strip).parameters.items():
                found[name] = found[name] - value
        return {"noise_variance": -np.trace(weights) / 2} | prefixed("kernel", found)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kernel = self.parameters.kernel
        k = kernel.cross(self.rows.x, x, self.workspace())[0]
        mean = self.alpha @ k
        v = blas.trmm(self.whiten, k)
        return mean, np.maximum(kernel.variances(x)[0] - dots(v, v), 0)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        kernel = self.parameters.kernel
        v = blas.trmm(self.whiten, kernel.cross(self.rows.x, x, Workspace())[0])
        result = kernel.cross(x, x, Workspace())[0]
        result -= v.T @ v
        np.fill_diagonal(result, np.maximum(result.diagonal(), 0))
        return result
