"""The moments at one row, in as few NumPy calls as possible: each costs more than its sums."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.basis import Parameters
from dsgp.blas import Workspace

#: With more inducing points, a variance is mostly arithmetic, and a pass does as well.
_MOST_POINTS = 768


class RowPredictor:
    """`variance_factor` is called when a variance is first asked for."""

    def __init__(
        self, parameters: Parameters, alpha: np.ndarray, variance_factor: Callable[[], Any]
    ) -> None:
        self._alpha, self._variance_factor = alpha, variance_factor
        space = Workspace(tolerance=parameters.tolerance, memo={})
        self._kernel = parameters.kernel.against(parameters.inducing, space)

    @cached_property
    def _halves(self) -> tuple[np.ndarray, np.ndarray, int, Any] | None:
        """The factor's top and bottom rows, less a quarter that is zero and slow to read."""
        with blas.one_thread:
            factor = self._variance_factor() if 1 < len(self._alpha) <= _MOST_POINTS else None
        if factor is None:
            return None
        t, half = factor.matrix, len(factor.matrix) // 2
        return np.asfortranarray(t[:half, :half]), np.asfortranarray(t[half:]), half, factor

    def __call__(self, x: np.ndarray, with_variance: bool) -> tuple[float, float] | None:
        """The latent mean and, if asked, variance at (D,) x. None if the row needs a pass."""
        k, prior = self._kernel.at(x)
        mean = blas.dot(self._alpha, k)
        if not with_variance:
            return mean, 0.0
        if self._halves is None:
            return None
        top, bottom, half, factor = self._halves
        upper, lower = top.dot(k[:half]), bottom.dot(k)
        square = blas.dot(upper, upper) + blas.dot(lower, lower)
        variance, near_zero = factor.variance(prior, square)
        return None if near_zero else (mean, variance)
