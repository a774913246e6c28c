"""A prediction for one row, in as few NumPy calls as it can take: each costs more than its sums."""

import math
from functools import cached_property

import numpy as np

from dsgp import blas
from dsgp.maths.posterior import FAINT, Posterior
from dsgp.maths.trend import Trend
from dsgp.workspace import Workspace


class OneRow:
    """Its calls give None for a row that needs a pass: to be refused, or computed with care."""

    def __init__(self, posterior: Posterior, trend: Trend) -> None:
        parameters = posterior.parameters
        self._posterior, self._trend, self._noise = posterior, trend, parameters.noise_variance
        self._origin = trend.origin if trend.origin.any() else None
        space = Workspace(tolerance=parameters.tolerance, memo={})
        self._kernel = parameters.kernel.against(parameters.inducing, space)
        self._alpha = posterior.alpha

    @cached_property
    def _spread(self) -> tuple[np.ndarray, np.ndarray, int, float, float]:
        """The posterior's, with T in two halves. Reading T is most of the time, so its zeros go."""
        with blas.one_thread:
            t, share, sign = self._posterior.spread
        half = max(len(t) // 2, 1)
        bottom = t[half:] if len(t) > 1 else np.zeros((1, 1))
        return np.asfortranarray(t[:half, :half]), np.asfortranarray(bottom), half, share, sign

    def predict(self, x: np.ndarray, with_std: bool, noisy: bool) -> tuple[np.ndarray, ...] | None:
        """The mean, and if asked the standard deviation, each as an array of one value."""
        if not math.hypot(*x.tolist()) < 1e100:
            return None
        if self._origin is not None:
            x = x - self._origin
        k, prior = self._kernel.at(x)
        mean = np.array([blas.dot(self._alpha, k) + self._trend.at(x)])
        if not with_std:
            return (mean,)
        top, bottom, half, share, sign = self._spread
        upper, lower = top.dot(k[:half]), bottom.dot(k)
        variance = share * prior + sign * (blas.dot(upper, upper) + blas.dot(lower, lower))
        if not variance > FAINT * share * prior:
            return None
        return mean, np.array([math.sqrt(variance + self._noise if noisy else variance)])
