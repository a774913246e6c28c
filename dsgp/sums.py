"""Results that add across blocks, tasks and workers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


def added(left: Any, right: Any) -> Any:
    """The sum of two values, or of two dictionaries key by key. Neither is changed."""
    if isinstance(left, dict):
        return left | {k: added(left[k], v) if k in left else v for k, v in right.items()}
    return left + right


@dataclass(frozen=True, eq=False)
class Sums:
    """A record that adds field by field. Each pass declares its own."""

    def __add__(self, other: Self) -> Self:
        return replace(self, **added(vars(self), vars(other)))


@dataclass(frozen=True)
class Moments:
    """Moments of the inputs, with the target as a last column. Those of different rows add."""

    n: int
    weight: float  # the sum of the rows' weights, which is n if they have none
    mean: np.ndarray
    scatter: np.ndarray  # the sum of the centred outer products
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        columns = np.empty((x.shape[1] + 1, len(x)))
        columns[:-1], columns[-1] = x.T, y
        low, high = columns.min(axis=1), columns.max(axis=1)
        columns -= low[:, None]  # so that a constant column's variance is exactly zero
        mean = np.average(columns, axis=1, weights=weight)
        columns -= mean[:, None]
        if weight is not None:
            columns *= np.sqrt(weight)
        total = len(x) if weight is None else float(weight.sum())
        return cls(len(x), total, low + mean, columns @ columns.T, low, high)

    @classmethod
    def of_targets(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        return cls.of(np.empty((len(y), 0)), y, weight)

    def __add__(self, other: Self) -> Self:
        total, gap = self.weight + other.weight, other.mean - self.mean
        return type(self)(
            self.n + other.n,
            total,
            self.mean + gap * (other.weight / total),
            self.scatter
            + other.scatter
            + np.outer(gap, gap) * (self.weight * other.weight / total),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.scatter.diagonal() / self.weight)
