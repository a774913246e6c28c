"""Text as the mean target of each level, shrunk towards the mean of all rows (target encoding)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from dsgp.data.schema import Column
from dsgp.passes.reductions import random_keys
from dsgp.preparation.encoders import Encoder
from dsgp.rows import Rows

_FOLDS, _FOLD_SEED = 10, 1729
#: With this many rows for each level, a row's own target hardly moves its level's mean.
_AMPLE_ROWS = 200
#: The most means that are kept for each fold, which bounds what is sent to every task.
_MOST_MEANS = 2**15
#: Among many classes, this many of the commonest have a mean each.
_MOST_CLASSES = 8
#: A target is clipped at one span beyond the span from this quantile to its mirror image.
_TAIL = 0.05


class Scored(NamedTuple):
    """The quantities whose means stand for a level."""

    values: np.ndarray  # (n, P)
    weight: np.ndarray  # (n,)
    fold: np.ndarray  # (n,)

    @classmethod
    def of(cls, sample: Rows, classes: bool) -> "Scored":
        """An indicator of each class, or else each target for a unit of exposure, clipped."""
        weight = np.ones(len(sample)) if sample.weight is None else sample.weight
        values = sample.y.reshape(len(sample), -1)
        if classes:
            labels, counts = np.unique(values, return_counts=True)
            common = labels[np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])]
            return cls(values == common[len(common) == 2 :], weight, _folds(sample.number))
        if sample.exposure is not None:
            values = values / np.where(sample.exposure > 0, sample.exposure, np.inf)[:, None]
            weight = weight * sample.exposure
        low = np.quantile(values, _TAIL, axis=0, method="higher")
        high = np.quantile(values, 1 - _TAIL, axis=0, method="lower")
        span = np.where(high > low, high - low, np.inf)
        return cls(np.clip(values, low - span, high + span), weight, _folds(sample.number))


@dataclass(frozen=True, eq=False)
class LevelMeans(Encoder):
    """Each level's posterior mean under a random-effects model, in the target's deviations.

    A level that is rare, unseen or blank is 0, the prior mean. A training row gets the mean that
    was found without its fold of the rows, so that its input does not give its target away.
    """

    name: ClassVar[str] = "level means"

    #: (K,) the codes of the levels that have means, in rising order.
    codes: np.ndarray
    #: (1 + folds, K + 1, P): from all rows, then without each fold. The last level is any other.
    means: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, scored: Scored) -> Self:
        used = np.isfinite(values) & (scored.weight > 0)
        y, weight, fold = (each[used] for each in scored)
        codes, level, counts = np.unique(values[used], return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: _MOST_MEANS // y.shape[1]]
        kept = np.sort(commonest[counts[commonest] > 1])
        n_folds = _FOLDS if len(y) < _AMPLE_ROWS * len(codes) else 0
        means = np.zeros((1 + n_folds, len(kept) + 1, y.shape[1]), np.float32)
        if len(kept) < 2:
            return cls(codes[:0], means[:1, -1:])

        def by_fold(each_row: np.ndarray) -> np.ndarray:
            """(1 + folds, L) sums for each level: over all rows, then without each fold."""
            sums = np.bincount(fold * len(codes) + level, each_row, _FOLDS * len(codes))
            sums = sums.reshape(_FOLDS, -1)
            return sums.sum(axis=0) - np.vstack([np.zeros(len(codes)), sums[:n_folds]])

        totals = by_fold(weight)
        for p, target in enumerate(y.T):
            centred = target - np.average(target, weights=weight)
            if (std := np.sqrt(np.average(centred**2, weights=weight))) and np.ptp(1.0 * target):
                sums = by_fold(weight * centred / std)
                prior_weight = _prior_weight(sums[0], totals[0], len(y))
                means[:, :-1, p] = (sums / (totals + prior_weight))[:, kept]
        return cls(codes[kept], means)

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        at = np.searchsorted(self.codes, values)
        at[np.append(self.codes, np.nan)[at] != values] = len(self.codes)
        if training_rows is None or len(self.means) == 1:
            return self.means[0, at]
        return self.means[1 + _folds(training_rows), at]

    def names(self, column: Column) -> list[str]:
        width = self.means.shape[2]
        return [column.name] if width == 1 else [f"{column.name}=mean {p}" for p in range(width)]


def _folds(numbers: np.ndarray) -> np.ndarray:
    return (random_keys(numbers, _FOLD_SEED) * _FOLDS).astype(int)


def _prior_weight(sums: np.ndarray, totals: np.ndarray, n_rows: int) -> float:
    """The variance within levels over that between them, by one-way analysis of variance.

    `sums` and `totals` are each level's weighted sum and weight, of a standardised target.
    Infinite if the levels' means differ no more than chance would make them.
    """
    total, n_levels = totals.sum(), len(totals)
    explained = np.sum(sums**2 / totals)
    within = max(total - explained, 1e-9 * total) / (n_rows - n_levels)
    between = (explained - (n_levels - 1) * within) / (total - totals @ totals / total)
    return float(within / between) if between > 0 else np.inf
