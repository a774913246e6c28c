"""Moments of the data, and the prior mean that is set from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

TRENDS = ("zero", "constant", "linear")


@dataclass(frozen=True)
class Moments:
    """Of the inputs, with the target as a last column. Moments of different rows add."""

    n: int
    mean: np.ndarray
    scatter: np.ndarray  # the sum of the centred outer products
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> Self:
        columns = np.empty((x.shape[1] + 1, len(x)))
        columns[:-1], columns[-1] = x.T, y
        low, high = columns.min(axis=1), columns.max(axis=1)
        columns -= low[:, None]  # so that a constant column has no spread at all
        mean = columns.mean(axis=1)
        columns -= mean[:, None]
        return cls(len(x), low + mean, columns @ columns.T, low, high)

    @classmethod
    def of_targets(cls, y: np.ndarray) -> Self:
        return cls.of(np.empty((len(y), 0)), y)

    def __add__(self, other: Self) -> Self:
        n, gap = self.n + other.n, other.mean - self.mean
        return type(self)(
            n,
            self.mean + gap * (other.n / n),
            self.scatter + other.scatter + np.outer(gap, gap) * (self.n * other.n / n),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(self.scatter.diagonal() / self.n)


@dataclass(frozen=True)
class Trend:
    """The prior mean, intercept + slope @ (x - origin). The GP sees x - origin and y less this."""

    origin: np.ndarray
    intercept: float
    slope: np.ndarray | None = None

    @classmethod
    def fit(cls, kind: str, moments: Moments, *, shift: bool = False) -> Self:
        """With `shift`, inputs that lie far from zero, such as times, are measured from an end.

        Each of their values is within a factor of two of that end, so the subtraction is exact.
        """
        low, high = moments.low[:-1], moments.high[:-1]
        origin = np.where(shift & (high - low < np.abs(low) / 16), low, 0.0)
        if kind != "linear":
            return cls(origin, 0.0 if kind == "zero" else float(moments.mean[-1]))
        scale = np.where(high > low, moments.spread[:-1], 1.0)
        correlation = moments.scatter[:-1, :-1] / np.outer(scale, scale)
        slope = np.linalg.lstsq(correlation, moments.scatter[:-1, -1] / scale, 1e-12)[0] / scale
        return cls(origin, float(moments.mean[-1] - slope @ (moments.mean[:-1] - origin)), slope)

    def at(self, shifted: np.ndarray) -> Any:
        return self.intercept if self.slope is None else self.intercept + shifted @ self.slope

    def remove(self, rows: Any) -> Any:
        """A named tuple of rows, as the GP sees them."""
        x = rows.x - self.origin if self.origin.any() else rows.x
        return rows._replace(x=x, y=None if rows.y is None else rows.y - self.at(x))

    def unexplained(self, moments: Moments) -> float:
        """The mean square of y less the trend, or a stand-in where that is nothing."""
        weights = np.append(np.zeros_like(self.origin) if self.slope is None else -self.slope, 1)
        offset = moments.mean[-1] - self.at(moments.mean[:-1] - self.origin)
        found = weights @ moments.scatter @ weights / moments.n + offset**2
        rounding = 1e-14 * moments.spread[-1] ** 2 + (1e-13 * moments.mean[-1]) ** 2
        return float(max(found, rounding)) or 1e-20
