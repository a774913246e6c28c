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
    mean: np.ndarray
    scatter: np.ndarray  # the sum of the centred outer products
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> Self:
        columns = np.empty((x.shape[1] + 1, len(x)))
        columns[:-1], columns[-1] = x.T, y
        low, high = columns.min(axis=1), columns.max(axis=1)
        columns -= low[:, None]  # so that a constant column's variance is exactly zero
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
    def std(self) -> np.ndarray:
        return np.sqrt(self.scatter.diagonal() / self.n)
