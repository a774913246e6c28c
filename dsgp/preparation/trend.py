"""The prior mean, set by least squares."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dsgp.likelihoods.student import usual_reach
from dsgp.rows import Rows
from dsgp.sums import Moments

TRENDS = ("zero", "constant", "linear")
#: Each step of a robust linear fit cuts the pull of the wild targets severalfold.
_ROBUST_STEPS = 10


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
        return cls(origin, 0.0).refit(kind, moments)

    def refit(self, kind: str, moments: Moments) -> Self:
        """The trend of these moments, with the same origin."""
        cls, origin = type(self), self.origin
        if kind != "linear":
            return cls(origin, 0.0 if kind == "zero" else float(moments.mean[-1]))
        scale = np.where(moments.high[:-1] > moments.low[:-1], moments.std[:-1], 1.0)
        correlation = moments.scatter[:-1, :-1] / np.outer(scale, scale)
        slope = np.linalg.lstsq(correlation, moments.scatter[:-1, -1] / scale, 1e-12)[0] / scale
        return cls(origin, float(moments.mean[-1] - slope @ (moments.mean[:-1] - origin)), slope)

    def robust_moments(self, kind: str, rows: Rows) -> Moments:
        """The rows' moments, with each wild target drawn in towards the trend of the others."""
        x, fitted = rows.x - self.origin, np.median(rows.y)
        for _ in range(_ROBUST_STEPS if kind == "linear" else 1):
            residuals = rows.y - fitted
            reach = usual_reach(residuals)
            moments = Moments.of(rows.x, fitted + np.clip(residuals, -reach, reach), rows.weight)
            fitted = self.refit(kind, moments).at(x)
        return moments

    def at(self, shifted: np.ndarray) -> Any:
        return self.intercept if self.slope is None else self.intercept + shifted @ self.slope

    def remove(self, rows: Rows) -> Rows:
        x = rows.x - self.origin if self.origin.any() else rows.x
        return rows.replace(x=x, y=None if rows.y is None else rows.y - self.at(x))

    def unexplained(self, moments: Moments) -> float:
        """The mean square of y less the trend. It is kept above y's rounding error."""
        weights = np.append(np.zeros_like(self.origin) if self.slope is None else -self.slope, 1)
        offset = moments.mean[-1] - self.at(moments.mean[:-1] - self.origin)
        found = weights @ moments.scatter @ weights / moments.weight + offset**2
        rounding = 1e-14 * moments.std[-1] ** 2 + (1e-13 * moments.mean[-1]) ** 2
        return float(max(found, rounding)) or 1e-20

    def to_record(self) -> dict[str, Any]:
        return {"origin": self.origin, "intercept": self.intercept, "slope": self.slope}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["origin"], record["intercept"], record["slope"])
