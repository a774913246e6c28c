"""What a fitted model gives for a block of prepared rows, in the target's own units."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import le
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations import Posterior
from dsgp.likelihoods import Predictive
from dsgp.likelihoods.base import Scores
from dsgp.model.coverage import Coverage
from dsgp.passes.reductions import random_keys
from dsgp.preparation import Trend
from dsgp.rows import Rows
from dsgp.sums import Moments, added

Draws = Callable[[np.ndarray], np.ndarray]
#: A row's number fits in this many bits. A draw's number goes above them.
_ROW_NUMBER_BITS = 40
#: The (D,) least and greatest values of the inputs.
Limits = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Outputs:
    """Most methods are jobs: each gives a row of results for each row, or sums over blocks."""

    posterior: Posterior
    trend: Trend

    def predictive(self, rows: Rows, noisy: bool, left_out: bool = False) -> Predictive:
        return self.posterior.predictive(rows, self.trend.at(rows.x), noisy, left_out)

    def targets(self, rows: Rows) -> np.ndarray:
        """The rows' targets, with the trend put back."""
        return rows.y + self.trend.at(rows.x)

    def mean(self, rows: Rows, noisy: bool = True) -> np.ndarray:
        return (self.posterior.mean(rows.x) + self.trend.at(rows.x))[:, None]

    def predict(
        self,
        noisy: bool,
        rows: Rows,
        levels: Sequence[float] = (),
        thresholds: Sequence[float] = (),
    ) -> np.ndarray:
        """The mean and std, then a column for each quantile, then one for each exceedance."""
        found = self.predictive(rows, noisy)
        quantiles = found.quantile(np.array(levels)[:, None]) if levels else ()
        exceedances = (1 - found.cdf(np.full(len(rows), value)) for value in thresholds)
        return np.column_stack([_mean_and_std(found), *quantiles, *exceedances])

    def covariance(self, rows: Rows, noisy: bool) -> np.ndarray:
        found = self.posterior.covariance(rows.x)
        if noisy:
            found = blas.add_to_diagonal(found, self.posterior.noise(rows).variance)
        return found

    def covariance_of_pairs(self, rows: Rows, weights: np.ndarray) -> float:
        """The sum of w_i w_j cov(f_i, f_j) over all i != j."""
        own = weights**2 @ self.posterior.moments(rows.x)[1]
        return float(self.posterior.variance_of_sum(rows.x, weights) - own)

    def draw(self, draws: Draws, noise_seed: int | None, rows: Rows) -> np.ndarray:
        """With a seed, noise is added. It depends on the row's number, not on its block."""
        found = draws(rows.x) + np.reshape(self.trend.at(rows.x), (-1, 1))
        if noise_seed is not None:
            numbers = rows.number + (np.arange(found.shape[1])[:, None] << _ROW_NUMBER_BITS)
            levels = np.maximum(random_keys(numbers, noise_seed), np.finfo(float).epsneg)
            found += self.posterior.noise(rows).quantile(levels).T
        return found

    def left_out(self, noisy: bool, rows: Rows) -> np.ndarray:
        return _mean_and_std(self.predictive(rows, noisy, left_out=True))

    def margin(self, rows: Rows) -> np.ndarray:
        """The z for which each class, or the second of two, has Phi(z) against the rest."""
        predictive: Any = self.predictive(rows, True)
        return predictive.margin.reshape(len(rows), -1)

    def probabilities(self, rows: Rows) -> np.ndarray:
        """(n, K): those of the classes."""
        predictive: Any = self.predictive(rows, True)
        return predictive.probabilities

    def residual_variance(self, rows: Rows) -> np.ndarray:
        posterior: Any = self.posterior
        with posterior.inducing_basis.workspace() as space:
            return posterior.inducing_basis.project(rows.x, space).d[:, None]

    def slopes(self, with_std: bool, rows: Rows) -> np.ndarray:
        """The derivative by each input, and if asked then each derivative's standard deviation."""
        slopes = self.posterior.slopes(rows.x)
        if self.trend.slope is not None:
            slopes += self.trend.slope
        directions = np.eye(rows.x.shape[1]) if with_std else ()
        stds = (np.sqrt(self.posterior.slope_variance(rows.x, each)) for each in directions)
        return np.column_stack([slopes, *stds])

    def score(self, blocks: Iterable[Rows]) -> Scores:
        """The summed scores, the coverage and the targets' moments. Empty if there is no row."""
        likelihood = self.posterior.parameters.likelihood
        sums: Scores = {}
        for rows in blocks:
            y, predictive = self.targets(rows), self.predictive(rows, True)
            scores = {name: rows.total(v) for name, v in likelihood.scores(y, predictive).items()}
            if likelihood.target != "class":
                scores["coverage"] = Coverage.of(rows, y, predictive)
            sums = added(sums, scores | {"targets": Moments.of_targets(y, rows.weight)})
        return sums


def _mean_and_std(predictive: Predictive) -> np.ndarray:
    return np.column_stack([predictive.mean, np.sqrt(predictive.variance)])


class OneRow:
    """`predict` for a single row of numbers, without a pass, whose time would be all Python's."""

    def __init__(
        self, moments: Callable[..., Any], trend: Trend, noise_variance: float, limits: Limits
    ) -> None:
        """A row must lie between the `limits` of each input."""
        self._low, self._high = (np.clip(ends, -1e100, 1e100).tolist() for ends in limits)
        self._moments, self._trend, self._noise = moments, trend, noise_variance
        self._n_inputs, self._shifted = len(trend.origin), bool(trend.origin.any())

    @classmethod
    def of(cls, posterior: Posterior, trend: Trend, limits: Limits) -> "OneRow | None":
        likelihood = posterior.parameters.likelihood
        with blas.one_thread:
            moments = posterior.row_predictor() if likelihood.constant_noise else None
        return moments and cls(moments, trend, likelihood.noise_variance, limits)

    def predict(self, x: np.ndarray, with_std: bool, noisy: bool) -> tuple[np.ndarray, ...] | None:
        """The mean, and if asked the standard deviation, each as an array of one value.

        None for a row that needs a pass, to be refused, warned of or computed with care.
        """
        values = x.tolist()
        inside = all(map(le, self._low, values)) and all(map(le, values, self._high))
        if len(values) != self._n_inputs or not inside:
            return None
        if self._shifted:
            x = x - self._trend.origin
        if (found := self._moments(x, with_std)) is None:
            return None
        mean = np.array([found[0] + self._trend.at(x)])
        if not with_std:
            return (mean,)
        return mean, np.array([math.sqrt(found[1] + self._noise if noisy else found[1])])
