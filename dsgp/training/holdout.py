"""Trial fits to part of the sample, scored on rows that their parameters have not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dsgp.approximations import Parameters
from dsgp.rows import Rows
from dsgp.training import staged
from dsgp.training.controls import Controls
from dsgp.training.data import TrainingData
from dsgp.training.settings import Settings

#: A fold holds out at least one row in this many.
_PARTS = 5
#: Folds are added until this many rows are scored. One fold scores at most the second count.
_ENOUGH_ROWS, _MOST_ROWS = 800, 8192
#: A trial's most iterations in each stage, and the gain per row and iteration at which it stops.
_ITERATIONS, _TOLERANCE = 40, 2e-4
#: A clear gain in mean log density is above this many standard errors, and above this many nats.
_STANDARD_ERRORS, _LEAST_GAIN = 2, 0.003
#: With fewer rows than this, there is no fold.
_FEWEST_ROWS = 30


class Trial(NamedTuple):
    #: What was learned in each fold.
    parameters: list[Parameters]
    #: (n,) at each held-out row: the log density of its target, and its squared error. That is 0
    #: for classes and for counts, and where wild targets are expected.
    log_density: np.ndarray
    squared_error: np.ndarray

    @property
    def score(self) -> float:
        return float(self.log_density.mean())

    def clearly_beats(self, other: "Trial") -> bool:
        return is_clear_gain(self.log_density - other.log_density)


def is_clear_gain(gains: np.ndarray, repeats: np.ndarray | None = None) -> bool:
    """Whether one model clearly beats another, given its gain in log density at each row."""
    mean, count = np.average(gains, weights=repeats, returned=True)
    error = np.sqrt(np.average((gains - mean) ** 2, weights=repeats) / count)
    return bool(mean > max(_STANDARD_ERRORS * error, _LEAST_GAIN))


@dataclass(frozen=True)
class Holdout:
    #: For each fold, the rows to fit and the rows to score.
    folds: list[tuple[TrainingData, Rows]]
    controls: Controls

    @classmethod
    def of(cls, data: TrainingData, most_fitted: int, controls: Controls) -> Self:
        n = data.n_sample
        if n < _FEWEST_ROWS:
            return cls([], controls)
        held = min(max(n // _PARTS, n - most_fitted), _MOST_ROWS)
        rows, folds = np.arange(min(n, most_fitted + held)), []
        for fold in range(min(-(-_ENOUGH_ROWS // held), len(rows) // held)):
            scored = rows // held == fold
            fitted = data.subset(rows[~scored])
            folds.append(
                (fitted, fitted.preparation.of_encoded(data.scan.sample.take(rows[scored])))
            )
        return cls(folds, controls)

    def trial(self, settings_for: Callable[[int], Settings]) -> Trial:
        """Fit each fold with the settings for its number, and score it."""
        found, densities, errors = [], [], []
        for fold, (data, rows) in enumerate(self.folds):
            settings = settings_for(fold)
            most = _ITERATIONS if settings.max_iter is None else min(settings.max_iter, _ITERATIONS)
            settings = replace(settings, max_iter=most, tol=_TOLERANCE)
            posterior = staged.train(settings, data, self.controls, warm=False).posterior
            predictive = posterior.predictive(rows, 0.0, noisy=True)
            likelihood, weight = posterior.parameters.likelihood, relative_weights(rows)
            has_error = likelihood.target == "number" and not likelihood.robust
            found.append(posterior.parameters)
            densities.append(weight * predictive.log_density(rows.y))
            errors.append(weight * (rows.y - predictive.mean) ** 2 if has_error else 0 * weight)
        return Trial(found, np.concatenate(densities), np.concatenate(errors))


def relative_weights(rows: Rows) -> np.ndarray:
    return np.ones(len(rows)) if rows.weight is None else rows.weight / (rows.weight.mean() or 1)
