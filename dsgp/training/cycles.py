"""Daily, weekly and yearly cycles: how they are found, and the kernel that has them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsgp.kernels import Hint, Kernel, Seasonal, Sphere
from dsgp.training.candidates import SHAPES, Candidate

_DAY = 86_400.0
PERIODS = {"daily": _DAY, "weekly": 7 * _DAY, "yearly": 365.2425 * _DAY}
#: A cycle must come round about this many times, and is divided into this many places.
_LEAST_TURNS, _PLACES = 1.9, 1000
#: The harmonics that are looked at.
_HARMONICS = 1, 2, 3
#: Each is compared with this many frequencies on either side.
_NEARBY = 8
#: A harmonic is real if it has this many times their median power.
_PEAK = 20.0
#: The start of the cycles' term and of the departures from it: each one's share of the variance,
#: and its lengthscale along time in shortest periods.
_STARTS = (0.8, 300.0), (0.1, 1.0)
#: The start of a lengthscale round a cycle's circle, in periods.
_ROUND_CIRCLE = 1.0
#: The other inputs start at this many standard deviations.
_STRETCH = 5.0


@dataclass(frozen=True)
class Cycles(Candidate):
    """A term that has the cycles and drifts slowly, plus a rougher one for departures from it."""

    n_inputs: int = 1
    time: int = 0
    found: tuple[str, ...] = ()

    @classmethod
    def find(cls, plain: Candidate, hint: Hint) -> Self | None:
        """The cycles of the first time column that has any."""
        y = np.clip(hint.y, *np.quantile(hint.y, [0.01, 0.99]))
        for time in np.flatnonzero(hint.is_time).tolist():
            times = hint.x[:, time] - hint.x[:, time].mean()
            if times.any():
                rest = y - y.mean() - times * (times @ y) / (times @ times)
                found = tuple(name for name, p in PERIODS.items() if _has_cycle(times, rest, p))
                if found:
                    return cls(globe=plain.globe, n_inputs=len(hint.spread), time=time, found=found)
        return None

    def with_another(self, times: np.ndarray) -> list[Self]:
        """This with each further cycle that the times could show, but the periodogram did not."""
        further = [n for n, p in PERIODS.items() if n not in self.found and _harmonics(times, p)]
        return [
            replace(self, found=tuple(n for n in PERIODS if n in (*self.found, name)))
            for name in further
        ]

    @property
    def periods(self) -> tuple[float, ...]:
        return tuple(PERIODS[name] for name in self.found)

    def kernel(self) -> Kernel:
        plain = tuple(range(self.n_inputs - bool(self.globe)))  # the globe is one column
        terms = SHAPES[self.smoothness]() + SHAPES[max(self.smoothness - 1, 0)](columns=plain)
        periods = [f"{period}s" for period in self.periods]
        kernel = Seasonal(terms, periods, self._time_column)
        return Sphere(kernel, *self.globe) if self.globe else kernel

    def start(self, hint: Hint, fitted: Kernel | None = None) -> Kernel:
        """It takes no values from a kernel without cycles."""
        kernel = super().start(replace(hint, stretch=np.full(len(hint.spread), _STRETCH)))
        values = kernel.values()
        names = [name for name in values if name.endswith("lengthscale")]
        for name, (share, along_time) in zip(names, _STARTS, strict=True):
            lengths = values[name] = values[name].copy()
            lengths[self._time_column] = along_time * self.periods[0]
            values[name.replace("lengthscale", "variance")] = share * hint.variance
        values[names[0]][-len(self.found) :] = _ROUND_CIRCLE
        return kernel.with_values(values)

    @property
    def _time_column(self) -> int:
        """The time's position once any globe has been put first, as one column."""
        return self.time + 1 - sum(d < self.time for d in self.globe) if self.globe else self.time


def _has_cycle(times: np.ndarray, y: np.ndarray, period: float) -> bool:
    """Whether the periodogram has a peak at one of the period's harmonics.

    The frequencies nearby are the baseline, since a series with no cycle also has more power at
    some frequencies than at others.
    """
    turns = np.ptp(times) / period
    offsets = np.linspace(1 / turns, max(0.1, _NEARBY / turns), _NEARBY)
    for harmonic in _harmonics(times, period):
        frequencies = harmonic + np.concatenate([[0], offsets, -offsets[offsets < harmonic]])
        power = np.abs(np.exp(np.outer(2j * np.pi * frequencies / period, times)) @ y) ** 2
        if power[0] > _PEAK * np.median(power[1:]):
            return True
    return False


def _harmonics(times: np.ndarray, period: float) -> list[int]:
    """Those that the times can show: they have over twice as many places in the cycle."""
    places = len(np.unique(np.round(times / period * _PLACES) % _PLACES))
    return [h for h in _HARMONICS if 2 * h < places and np.ptp(times) > _LEAST_TURNS * period]
