"""Whole numbers that each have an effect of their own, such as days or the codes of shops."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from dsgp.data.schema import Column
from dsgp.preparation.level_means import LevelMeans, Scored

#: Inducing points can follow fewer values than this without help.
_FEWEST_VALUES = 50
#: The values must have this many rows each, on average.
_ROWS_FOR_VALUE = 10
#: The smooth part of the effect is a mean over a window, of which the values fill this many.
_WINDOWS = 6
#: The rough part must be this many standard errors, and this share of the target's variance.
_STANDARD_ERRORS, _LEAST_SHARE = 4, 0.005


@dataclass(frozen=True, eq=False)
class RepeatedNumber(LevelMeans):
    """The number itself, then how its mean target departs from those of the numbers beside it."""

    name: ClassVar[str] = "repeated number"

    median: float = 0.0

    @classmethod
    def if_rough(cls, values: np.ndarray, scored: Scored) -> Self | None:
        """None unless adjacent values' means differ by more than chance (von Neumann's test)."""
        used = np.isfinite(values) & (scored.weight > 0)
        values, scored = values[used], Scored(*(each[used] for each in scored))
        distinct, level = np.unique(values, return_inverse=True)
        if (distinct % 1).any() or not _FEWEST_VALUES <= len(distinct) <= len(
            values
        ) / _ROWS_FOR_VALUE:
            return None
        y, weight = scored.values, scored.weight[:, None]
        totals = np.bincount(level, scored.weight)[:, None]
        sums = np.column_stack([np.bincount(level, each) for each in (weight * y).T])
        within = np.sum(weight * (y - (sums / totals)[level]) ** 2) / (len(y) - len(distinct))
        precision = 1 / (1 / totals[1:] + 1 / totals[:-1])  # of each step between adjacent means
        excess = np.sum(precision * np.diff(sums / totals, axis=0) ** 2) - len(precision) * within
        chance = _STANDARD_ERRORS * within * np.sqrt(3 * len(precision))
        if excess <= max(chance, _LEAST_SHARE * y.var(axis=0).sum() * 2 * precision.sum()):
            return None
        window = len(distinct) // _WINDOWS
        smooth = uniform_filter1d(sums, window, 0) / uniform_filter1d(totals, window, 0)
        found = cls.fit(values, scored._replace(values=y - smooth[level]))
        return cls(found.codes, found.means, float(np.median(values)))

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        number = np.where(np.isfinite(values), values, self.median)
        return np.column_stack([number, super().__call__(values, training_rows)])

    def names(self, column: Column) -> list[str]:
        return [column.name, *(f"{column.name}=mean {p}" for p in range(self.means.shape[2]))]
