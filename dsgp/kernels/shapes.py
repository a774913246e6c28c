"""The stationary kernels. Each is a function of r, the distance in lengthscales."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from dsgp.blas import Workspace
from dsgp.kernels.base import (
    Against,
    Backward,
    Derivative,
    Features,
    Gradients,
    Step,
    Values,
    chain,
)
from dsgp.kernels.distances import Distances
from dsgp.kernels.hint import Hint, positive
from dsgp.kernels.stationary import Profile, Stationary, shaped_like


class SquaredExponential(Stationary):
    """variance * exp(-r^2 / 2): smooth functions."""

    smoothness = math.inf

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        far = 2 * _deepest(space)
        exponent = distances.squared(-0.5, math.log(self.variance), far=far, signed=True)
        value = np.exp(exponent, exponent)
        return Profile(value, value, -0.5)


class Matern12(Stationary):
    """variance * exp(-r): continuous functions with no derivative."""

    smoothness = 0.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        r = distances.squared(far=_deepest(space) ** 2, exact=True)
        value = self._decay(np.sqrt(r, out=r), space)
        np.copyto(r, np.inf, where=r < 4 * np.finfo(r.dtype).eps ** 0.5)  # no slope at the cusp
        return Profile(value, np.divide(value, r, out=r), -0.5)


class Matern32(Stationary):
    """variance * (1 + t) exp(-t), with t = sqrt(3) r: functions with one derivative."""

    smoothness = 1.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        t = distances.squared(3.0, far=_deepest(space) ** 2 / 3)
        decay = self._decay(np.sqrt(t, out=t), space)
        t += 1
        return Profile(np.multiply(t, decay, out=t), decay, -1.5)


class Matern52(Stationary):
    """variance * (1 + t + t^2 / 3) exp(-t), with t = sqrt(5) r: two derivatives."""

    smoothness = 2.5

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        value = distances.squared(5.0, far=_deepest(space) ** 2 / 5)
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
        far = 2 * alpha * math.expm1(min(_deepest(space) / alpha, 60))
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


@dataclass(eq=False, repr=False, init=False)
class Periodic(SquaredExponential):
    """variance * exp(-sum((period / (pi lengthscale) * sin(pi (x - x') / period))^2) / 2).

    This is the squared exponential after each input is wound round a circle whose circumference
    is the period, so it is positive definite in any dimension, and the lengthscale is a length
    like any other. scikit-learn's unitless one is 2 pi lengthscale / period.
    """

    period: Any = None

    learned: ClassVar[tuple[str, ...]] = (*Stationary.learned, "period")

    def __init__(
        self, period: Any, lengthscale: Any = None, variance: Any = None, **options: Any
    ) -> None:
        super().__init__(lengthscale, variance, **options)
        self.period = period

    @property
    def one_sided(self) -> bool:
        return False

    def against(self, a: np.ndarray, space: Workspace) -> Against:
        return Against(self, a, space)

    def start(self, hint: Hint) -> Values:
        periods = hint.lengths("period", self.period)
        shared = isinstance(self.period, str) or np.ndim(self.period) == 0
        return super().start(hint) | {"period": float(periods[0]) if shared else periods}

    def guess(self, hint: Hint) -> np.ndarray:
        return hint.lengths("period", self.period) / 6 * np.clip(hint.stretch, 0.5, 2)

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        # Over many cycles, a small change of period moves the far ones a long way.
        size = np.minimum(self.lengthscale / np.maximum(hint.spread, self.period), 1)
        return {"period": Step(size if np.ndim(self.period) else size.min())}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        plain, centre, u = space.once((self, "wound"), partial(self._wound, a))
        v, pull_b = self._embed(b - centre)
        value, inner = Stationary.matrix(plain, u, v, space)

        def backward(weights: np.ndarray) -> Gradients:
            found, du, dv = inner(weights)
            (from_a, da), (from_b, db) = self._embed(a - centre)[1](du), pull_b(dv)
            return Gradients(found | {k: from_a[k] + from_b[k] for k in from_a}, da, db)

        return value, backward

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        plain, centre, u = space.once((self, "wound"), partial(self._wound, a))
        angle, speed = 2 * np.pi * (b - centre) / self.period, direction / self.lengthscale
        tangents = np.hstack([-speed * np.sin(angle), speed * np.cos(angle)])
        return Stationary.derivative(plain, u, self._points(centre, b), tangents, space)

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        plain, centre, u = self._wound(a)
        waves = Stationary.features(plain, np.zeros_like(u), count, rng)  # about the circles' axis
        return partial(chain, partial(self._points, centre), waves)

    def _wound(self, a: np.ndarray) -> tuple[Self, np.ndarray, np.ndarray]:
        """The kernel between points on the circles, the input at angle zero, and a's points."""
        centre = a.sum(axis=0) / max(len(a), 1)
        return self.with_values({"lengthscale": 1.0}), centre, self._points(centre, a)

    def _points(self, centre: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._embed(x - centre)[0]

    def _embed(
        self, x: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[Values, np.ndarray]]]:
        """The points on the circles, in lengthscales, and the way back for their gradients."""
        period, length = self.period, self.lengthscale
        angle, radius = 2 * np.pi * x / period, period / (2 * np.pi * length)
        cos, sin = np.cos(angle), np.sin(angle)

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            by_cos, by_sin = np.hsplit(du, 2)
            outward = radius * (by_cos * cos + by_sin * sin).sum(axis=0)
            around = radius * (by_sin * cos - by_cos * sin)
            found = {
                "lengthscale": shaped_like(length, -outward / length),
                "period": shaped_like(period, (outward - (around * angle).sum(axis=0)) / period),
            }
            return found, around * (2 * np.pi / period)

        return np.hstack([radius * cos, radius * sin]), pullback


def _deepest(space: Workspace) -> float:
    """Correlations stop falling at exp(-this): lost in rounding, yet clear of slow denormals."""
    return 80.0 if space.dtype.itemsize == 8 else 24.0
