"""A prediction for one row, in as few NumPy calls as it can take: each costs more than its sums."""

import math
from functools import cached_property

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.maths.posterior import Posterior, Spread
from dsgp.maths.trend import Trend

#: With more inducing points, a standard deviation is mostly arithmetic, and a pass does as well.
_WIDEST = 768


class OneRow:
    def __init__(self, posterior: Posterior, trend: Trend) -> None:
        parameters = posterior.parameters
        self._posterior, self._trend, self._noise = posterior, trend, parameters.noise_variance
        self._width, self._shifted = len(trend.origin), bool(trend.origin.any())
        space = Workspace(tolerance=parameters.tolerance, memo={})
        with blas.one_thread:
            self._kernel = parameters.kernel.against(parameters.inducing, space)
            self._alpha = posterior.alpha

    @cached_property
    def _halves(self) -> tuple[np.ndarray, np.ndarray, int, Spread] | None:
        """Reading the spread's matrix is most of the time, so a quarter that is zero is cut off."""
        with blas.one_thread:
            spread = self._posterior.spread if 1 < len(self._alpha) <= _WIDEST else None
        if spread is None:
            return None
        t, half = spread.matrix, len(spread.matrix) // 2
        return np.asfortranarray(t[:half, :half]), np.asfortranarray(t[half:]), half, spread

    def predict(self, x: np.ndarray, with_std: bool, noisy: bool) -> tuple[np.ndarray, ...] | None:
        """The mean, and if asked the standard deviation, each as an array of one value.

        None for a row that needs a pass, to be refused or to be computed with care.
        """
        if len(x) != self._width or not math.hypot(*x.tolist()) < 1e100:
            return None
        if self._shifted:
            x = x - self._trend.origin
        k, prior = self._kernel.at(x)
        mean = np.array([blas.dot(self._alpha, k) + self._trend.at(x)])
        if not with_std:
            return (mean,)
        if self._halves is None:
            return None
        top, bottom, half, spread = self._halves
        upper, lower = top.dot(k[:half]), bottom.dot(k)
        variance, faint = spread.variance(prior, blas.dot(upper, upper) + blas.dot(lower, lower))
        if faint:
            return None
        return mean, np.array([math.sqrt(variance + self._noise if noisy else variance)])
