"""The stationary kernels. Each is a function of r, the distance in lengthscales."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from dsgp.blas import Workspace
from dsgp.kernels.distances import Distances
from dsgp.kernels.hint import Hint, positive
from dsgp.kernels.parameters import Values
from dsgp.kernels.stationary import Profile, Stationary


class SquaredExponential(Stationary):
    """variance * exp(-r^2 / 2): smooth functions."""

    smoothness = math.inf

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        far = 2 * _max_exponent(space)
        # Adding the log variance to the exponent saves a sweep, but loses the last few bits.
        offset = 0.0 if space.every_bit else math.log(self.variance)
        exponent = distances.squared(-0.5, offset, far=far, signed=True)
        value = np.exp(exponent, exponent)
        if space.every_bit:
            value *= self.variance
        return Profile(value, value, -0.5)


class Matern12(Stationary):
    """variance * exp(-r): continuous functions with no derivative."""

    smoothness = 0.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        r = distances.squared(far=_max_exponent(space) ** 2, exact=True)
        value = self._decay(np.sqrt(r, out=r), space)
        np.copyto(r, np.inf, where=r < 4 * np.finfo(r.dtype).eps ** 0.5)  # no slope at the cusp
        return Profile(value, np.divide(value, r, out=r), -0.5)


class Matern32(Stationary):
    """variance * (1 + t) exp(-t), with t = sqrt(3) r: functions with one derivative."""

    smoothness = 1.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        t = distances.squared(3.0, far=_max_exponent(space) ** 2 / 3)
        decay = self._decay(np.sqrt(t, out=t), space)
        t += 1
        return Profile(np.multiply(t, decay, out=t), decay, -1.5)


class Matern52(Stationary):
    """variance * (1 + t + t^2 / 3) exp(-t), with t = sqrt(5) r: two derivatives."""

    smoothness = 2.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        value = distances.squared(5.0, far=_max_exponent(space) ** 2 / 5)
        slope = np.sqrt(value, out=space.array(value.shape))
        decay = self._decay(slope, space)
        slope += 1
        slope *= decay
        value *= decay
        value *= 1 / 3
        value += slope
        return Profile(value, slope, -5 / 6)


@dataclass(eq=False, repr=False)
class RationalQuadratic(Stationary):
    """variance * (1 + r^2 / (2 alpha))^-alpha: a mixture of lengthscales, wide for small alpha."""

    alpha: Any = None

    learned: ClassVar[tuple[str, ...]] = (*Stationary.learned, "alpha")

    def start(self, hint: Hint) -> Values:
        alpha = 2.0 if self.alpha is None else positive("alpha", self.alpha)
        return super().start(hint) | {"alpha": alpha}

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        alpha = self.alpha
        far = 2 * alpha * math.expm1(min(_max_exponent(space) / alpha, 60))
        t = distances.squared(0.5 / alpha, far=far)
        logarithm = np.log1p(t, out=space.array(t.shape))
        logarithm *= alpha
        value = self._decay(logarithm, space)
        slope = np.add(t, 1, out=space.array(t.shape))
        np.divide(value, slope, out=slope)

        def others(weights: np.ndarray) -> Values:
            first = np.einsum("ij,ij,ij->i", weights, slope, t).sum(dtype=float)
            second = np.einsum("ij,ij,ij->i", weights, value, logarithm).sum(dtype=float)
            return {"alpha": first - second / alpha}

        return Profile(value, slope, -0.5, others)

    def frequencies(self, tails: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
        precisions = rng.gamma(self.alpha, 1 / self.alpha, len(tails))
        return np.sqrt(special.chdtri(width, tails) * precisions)


def _max_exponent(space: Workspace) -> float:
    """Correlations are floored at exp(-this), which is negligible but not a slow denormal."""
    return 80.0 if space.dtype.itemsize == 8 else 24.0
