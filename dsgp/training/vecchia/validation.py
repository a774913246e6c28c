"""How well a trial predicts the held-out rows, and whether one trial clearly beats another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dsgp.approximations import Parameters
from dsgp.approximations.outliers import OUTLIER_Z
from dsgp.approximations.vecchia.calibration import Calibration, LeftOut
from dsgp.approximations.vecchia.geometry import squared_distances
from dsgp.approximations.vecchia.posterior import Moments, VecchiaPosterior
from dsgp.rows import Rows
from dsgp.training.candidates import Candidate
from dsgp.training.vecchia.pool import Pool, in_pieces, left_out

#: On a map, a row is also predicted as if it lay in a gap of about this many rows, provided that
#: the data is as large as this many such gaps.
_GAPS, _LEAST_SHORES = (128, 2048), 16
#: This many of the held-out rows are predicted across each gap.
_GAP_ROWS = 384
#: Trials with many inducing points are compared on this many of the held-out rows.
_FIRST_ROWS = 640
#: An error counts as its square up to about this many standard deviations of the target.
_SOFT_CAP = 2.0
#: An optimism below this is ignored: it moves the coverage of 95% intervals by about half a point.
_LEAST_OPTIMISM = 1.05
#: The fewest rows that calibrate error bars if that is asked for, and if it is left to choose.
_FEWEST_ASKED, _FEWEST_CHOSEN = 30, 100
_NONE = Calibration()


@dataclass(frozen=True, eq=False)
class Trial:
    """Fitted parameters, with the rows that they were fitted to."""

    pool: Pool
    #: None for a kernel that the user gave.
    candidate: Candidate | None
    parameters: Parameters
    score: float
    n_neighbors: int

    @cached_property
    def posterior(self) -> VecchiaPosterior:
        return self.pool.posterior(self.parameters, self.n_neighbors)

    @property
    def size(self) -> int:
        """The count of the kernel's parameters."""
        return sum(map(np.size, self.parameters.kernel.values().values()))

    @cached_property
    def errors(self) -> np.ndarray:
        """Of the held-out rows given all the others, in the target's own units."""
        return self.errors_of(self.pool.held_out)

    def calibration(self, rows: Rows, found: Moments, kinds: Any) -> Calibration:
        """Fitted to rows, from their moments given all the others."""
        if len(rows) < (_FEWEST_CHOSEN if kinds == "auto" else _FEWEST_ASKED):
            return Calibration()
        errors, total = rows.y - found.mean, found.variance + self.parameters.noise_variance
        known = np.zeros(len(rows)) if rows.variance is None else rows.variance
        # A discounted row says nothing of the error bars of the others.
        far = errors**2 > OUTLIER_Z**2 * (total + known)
        kept = ~(np.isin(rows.number, self.pool.outliers) & far)
        left = LeftOut(errors, total, known, found.roughness, np.column_stack([rows.x, found.mean]))
        return Calibration.fit(LeftOut(*(values[kept] for values in left)), kinds)

    def harm_of(self, calibration: Calibration, rows: Rows, found: Moments) -> "Gain":
        """The share that it adds to the rows' squared error, by moving a transformed mean."""
        if not self.pool.data.preparation.transform:
            return Gain(0.0, np.inf)
        plain, moved = (self._errors(rows, found, c) ** 2 for c in (_NONE, calibration))
        added = (moved - plain) / (plain.mean() or 1.0)
        return Gain(float(added.mean()), float(added.std() / np.sqrt(len(added))))

    @cached_property
    def first_errors(self) -> np.ndarray:
        """The first of `errors`, for comparing trials that are costly to predict with."""
        if "errors" in vars(self):
            return self.errors[:_FIRST_ROWS]
        return self.errors_of(self.pool.held_out.take(slice(_FIRST_ROWS)))

    @cached_property
    def gap_errors(self) -> list[np.ndarray]:
        """The same across each size of gap. The likelihood alone sees only short distances."""
        sizes = [gap for gap in _GAPS if len(self.pool.dense) >= _LEAST_SHORES * gap]
        return [self._errors_across(gap) for gap in sizes if self.pool.is_map]

    def _errors_across(self, gap: int) -> np.ndarray:
        dense, rows = self.pool.dense, self.pool.held_out.take(slice(_GAP_ROWS))
        scale = self.pool.data.hint.scale  # not the kernel's, so that all trials get the same gaps
        shores, posterior = dense.x[-(len(dense) // gap) :], self.posterior
        shores = shores[squared_distances(rows.x / scale, shores / scale).argmin(axis=1)]
        found = in_pieces(
            posterior, shores, lambda i: posterior.moments_across_gaps(rows.x[i], shores[i])
        )
        return self._errors(rows, self._uncentred(found))

    def errors_of(self, rows: Rows) -> np.ndarray:
        return self._errors(rows, self._left_out(rows))

    def _left_out(self, rows: Rows) -> Moments:
        return self._uncentred(left_out(self.posterior, rows.replace(y=rows.y - self.pool.centre)))

    def _uncentred(self, moments: Moments) -> Moments:
        return moments._replace(mean=moments.mean + self.pool.centre)

    def _errors(self, rows: Rows, found: Moments, calibration: Calibration = _NONE) -> np.ndarray:
        preparation = self.pool.data.preparation
        if not preparation.transform:
            return rows.y - found.mean
        total = found.variance + self.parameters.noise_variance
        scale = calibration.scale(total, found.roughness, np.column_stack([rows.x, found.mean]))
        mean = found.mean + preparation.trend.at(rows.x)
        inner = calibration.predictive(mean, scale * total + calibration.floor, total)
        return rows.observed - preparation.transform.predictive(inner).mean

    def optimism(self) -> float:
        """How many times larger the squared z-scores of unseen rows are than those of seen rows.

        Few held-out rows measure this roughly, so its logarithm is shrunk under a prior whose
        standard deviation is the count of parameters for each row.
        """
        n_unseen = int(np.sum(~np.isin(self.pool.held_out.number, self.pool.outliers)))
        rows = self.pool.inliers.take(slice(3 * n_unseen))  # the held-out rows come first
        found = self._left_out(rows)
        z = np.abs(rows.y - found.mean) / np.sqrt(
            found.variance + self.posterior.prior.noise(rows)[0]
        )
        unseen, seen = z[:n_unseen], z[n_unseen:]
        if not (unseen.any() and seen.any()):
            return 1.0
        error = sum(part.var() / part.mean() ** 2 / len(part) for part in (unseen, seen))
        prior = (self.size / len(self.pool.dense)) ** 2
        factor = float(unseen.mean() / seen.mean()) ** (2 * prior / (prior + error))
        return factor if factor > _LEAST_OPTIMISM else 1.0

    def with_neighbours(self, count: int) -> "Trial":
        if count == self.n_neighbors:
            return self
        other = replace(self, n_neighbors=count)
        vars(other)["posterior"] = replace(self.posterior, n_neighbors=count)
        return other


@dataclass(frozen=True)
class Gain:
    """The share by which the mean squared error falls, and that share's standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, old: np.ndarray, new: np.ndarray, spread: float) -> "Gain":
        """From the errors of the same rows. `spread` is the target's."""
        before, after = (np.log1p((e / (_SOFT_CAP * spread or 1.0)) ** 2) for e in (old, new))
        if len(before) < 2 or not before.any():
            return cls(0.0, np.inf)
        gains = (before - after) / max(before.mean(), after.mean())
        return cls(float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains))))

    def __add__(self, other: "Gain") -> "Gain":
        return Gain(self.mean + other.mean, float(np.hypot(self.error, other.error)))

    def clearly_over(self, least: float, errors: float = 1.0) -> bool:
        return self.mean - errors * self.error > least


def gain(old: Trial, new: Trial, spread: float) -> Gain:
    """On the held-out rows, with and without gaps around them."""
    total = Gain.of(old.errors, new.errors, spread)
    for pair in zip(old.gap_errors, new.gap_errors, strict=True):
        total += Gain.of(*pair, spread)
    return total
