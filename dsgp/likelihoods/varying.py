"""Gaussian noise whose variance depends on the inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from dsgp.kernels.base import Step, Values
from dsgp.likelihoods.base import Targets
from dsgp.likelihoods.gaussian import Gaussian
from dsgp.rows import Rows

#: Each input is cut into this many segments, with equal numbers of rows.
_SEGMENTS = 8
#: Near zero, the prior's standard deviation of a segment's rise, summed over the inputs.
_RISE = 0.15
#: The log of the noise variance stays within this of `noise_variance`'s. With more room, a
#: fit gains most by matching a floor of equal targets exactly, and calling all the rest noise.
_MOST = 4.0


def _none() -> np.ndarray:
    return np.empty((0, 0))


@dataclass(frozen=True)
class VaryingNoise(Gaussian):
    """The log variance is a sum of one piecewise linear function of each input.

    `noise_variance` is its geometric mean over the rows. Beyond the data, each function is flat.
    """

    name: ClassVar[str] = "varying"
    constant_noise: ClassVar[bool] = False
    learned: ClassVar[tuple[str, ...]] = ("noise_variance", "noise_rises")

    #: (D, K + 1): the ends of each input's K segments.
    knots: np.ndarray = field(default_factory=_none)
    #: (D, K): the mean of each of `_ramps` over the training rows.
    centres: np.ndarray = field(default_factory=_none)
    #: (D, K): how much the log variance rises along each segment.
    noise_rises: np.ndarray = field(default_factory=_none)

    @classmethod
    def from_data(cls, targets: Targets) -> Self:
        rows, levels = targets.sample, np.linspace(0, 1, _SEGMENTS + 1)
        knots = np.array([rows.quantiles(values, levels) for values in rows.x.T])
        ramps = (_ramps(rows.x[:, [d]], knots[[d]])[:, 0] for d in range(len(knots)))
        centres = np.array([np.average(each, axis=0, weights=rows.weight) for each in ramps])
        return cls(knots=knots, centres=centres, noise_rises=np.zeros_like(centres))

    def noise(self, rows: Rows) -> tuple[Any, Callable[[Any], Values]]:
        learned, backward = self.learned_noise(self.ramps(rows.x))
        return learned if rows.variance is None else learned + rows.variance, backward

    def ramps(self, x: np.ndarray) -> np.ndarray:
        """(n, D K): the centred features in which the log variance is linear."""
        return (_ramps(x, self.knots) - self.centres).reshape(len(x), self.centres.size)

    def learned_noise(self, ramps: np.ndarray) -> tuple[np.ndarray, Callable[[Any], Values]]:
        """`noise` without any known variance, for rows that have these `ramps`."""
        level = np.tanh(ramps @ self.noise_rises.ravel() / _MOST)
        ratio = np.exp(_MOST * level)
        learned = self.noise_variance * ratio

        def backward(by_s: Any) -> Values:
            by_rises = ((by_s * learned * (1 - level**2)) @ ramps).reshape(self.centres.shape)
            return {"noise_variance": np.sum(by_s * ratio), "noise_rises": by_rises}

        return learned, backward

    def log_prior(self) -> tuple[float, Values]:
        """A Cauchy for each input's rises: it holds weak effects at zero, and frees strong ones."""
        power, rises = _SEGMENTS + 1, self.noise_rises
        width = power * _RISE**2 / len(rises)
        size = np.sum(rises**2, axis=1, keepdims=True)
        value = -power / 2 * np.log1p(size / width).sum()
        return float(value), {"noise_rises": -power * rises / (width + size)}

    def steps(self) -> dict[str, Step]:
        return super().steps() | {"noise_rises": Step(logarithmic=False)}

    def describe(self) -> tuple[str, str]:
        heading, value = super().describe()
        return heading, f"{value} at a typical row, and varying with the inputs"


def _ramps(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(n, D, K): the share of each segment that lies below the row. One of no length gives 0."""
    low, high = knots[:, :-1], knots[:, 1:]
    return (np.clip(x[:, :, None], low, high) - low) / np.where(high > low, high - low, 1)
