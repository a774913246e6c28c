"""How often 95% intervals hold: over all rows, and in each quarter of them by predicted mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsgp.likelihoods import Predictive
from dsgp.rows import Rows

_LOW, _HIGH = 0.025, 0.975
#: Rows are merged into at most this many groups, so that memory is flat and one pass is enough.
_GROUPS = 2048


@dataclass(frozen=True)
class Coverage:
    """Groups of rows, in the order of their predicted means. Those of different rows add."""

    mean: np.ndarray
    weight: np.ndarray
    covered: np.ndarray  # the weight of the rows that their interval holds

    @classmethod
    def of(cls, rows: Rows, y: np.ndarray, predictive: Predictive) -> Self:
        """A count at an end of its interval is covered by the share of its probability inside."""
        below, above = predictive.rank(y, np.array([[0.0], [1.0]])) * np.ones((2, 1))
        inside = np.clip(above, _LOW, _HIGH) - np.clip(below, _LOW, _HIGH)
        whole = (below >= _LOW) & (above <= _HIGH)
        covered = np.divide(inside, above - below, out=whole * 1.0, where=above > below)
        weight = np.ones(len(y)) if rows.weight is None else rows.weight
        return cls._merged(predictive.mean, weight, weight * covered)

    def __add__(self, other: Self) -> Self:
        return self._merged(*map(np.append, vars(self).values(), vars(other).values()))

    @classmethod
    def _merged(cls, mean: np.ndarray, weight: np.ndarray, covered: np.ndarray) -> Self:
        mean, group = np.unique(mean, return_inverse=True)
        weight, covered = np.bincount(group, weight), np.bincount(group, covered)
        if len(mean) <= _GROUPS:
            return cls(mean, weight, covered)
        place = (np.cumsum(weight) - weight) / weight.sum()
        firsts = np.unique((place * _GROUPS).astype(int), return_index=True)[1]
        total, weight, covered = np.add.reduceat([mean * weight, weight, covered], firsts, axis=1)
        return cls(total / weight, weight, covered)

    def metrics(self) -> dict[str, float]:
        weight, covered = (np.append(0, np.cumsum(each)) for each in (self.weight, self.covered))
        quarters = np.diff(np.interp(np.linspace(0, weight[-1], 5), weight, covered))
        return {
            "coverage95": covered[-1] / weight[-1],
            "worst_coverage95": 4 * quarters.min() / weight[-1],
        }
