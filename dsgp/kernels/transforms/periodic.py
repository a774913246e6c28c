"""Each input wound round a circle."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint
from dsgp.kernels.lengthscales import Lengthscaled, shaped_like
from dsgp.kernels.parameters import Step, Values
from dsgp.kernels.shapes import SquaredExponential
from dsgp.kernels.transforms.base import Pullback, Transformed


@dataclass(eq=False, repr=False, init=False)
class Periodic(Transformed, Lengthscaled):
    """variance * exp(-sum((period / (pi lengthscale) * sin(pi (x - x') / period))^2) / 2).

    This is the squared exponential after each input is wound round a circle whose circumference
    is the period, so it is positive definite in any dimension, and the lengthscale is a length
    like any other. scikit-learn's unitless one is 2 pi lengthscale / period.
    """

    period: Any = None

    learned: ClassVar[tuple[str, ...]] = (*Lengthscaled.learned, "period")

    def __init__(
        self, period: Any, lengthscale: Any = None, variance: Any = None, **options: Any
    ) -> None:
        Lengthscaled.__init__(self, lengthscale, variance, **options)
        self.period = period

    @property
    def shift_invariant(self) -> bool:
        return True

    def start(self, hint: Hint) -> Values:
        periods = hint.lengths("period", self.period)
        shared = isinstance(self.period, str) or np.ndim(self.period) == 0
        found = super().start(replace(hint, ties=()))
        return found | {"period": float(periods[0]) if shared else periods}

    def guess(self, hint: Hint) -> np.ndarray:
        return hint.lengths("period", self.period) / 6 * np.clip(hint.stretch, 0.5, 2)

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        # Over many cycles, a small change of period moves the far ones a long way.
        size = np.minimum(self.lengthscale / np.maximum(hint.spread, self.period), 1)
        return {"period": Step(size if np.ndim(self.period) else size.min())}

    @property
    def inner(self) -> Kernel:
        return SquaredExponential(1.0, self.variance)

    def from_inner(self, gradients: Values) -> Values:
        return gradients

    def origin(self, a: np.ndarray) -> np.ndarray:
        return a.sum(axis=0) / max(len(a), 1)

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """The (n, 2 D) points on the circles, in lengthscales: all cosines, then all sines."""
        period, length = self.period, self.lengthscale
        angle, radius = 2 * np.pi * x / period, period / (2 * np.pi * length)
        cos, sin = np.cos(angle), np.sin(angle)

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            by_cos, by_sin = np.hsplit(du, 2)
            by_log_radius = radius * (by_cos * cos + by_sin * sin).sum(axis=0)
            by_angle = radius * (by_sin * cos - by_cos * sin)
            by_log_period = by_log_radius - (by_angle * angle).sum(axis=0)
            found = {
                "lengthscale": shaped_like(length, -by_log_radius / length),
                "period": shaped_like(period, by_log_period / period),
            }
            return found, by_angle * (2 * np.pi / period)

        return np.hstack([radius * cos, radius * sin]), pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        angle, speed = 2 * np.pi * x / self.period, direction / self.lengthscale
        return np.hstack([-speed * np.sin(angle), speed * np.cos(angle)])

    def feature_points(self, u: np.ndarray) -> np.ndarray:
        return np.zeros_like(u)  # the circles' centre

    def inverse_lengths(self, width: int) -> np.ndarray:
        return Lengthscaled.inverse_lengths(self, width)
