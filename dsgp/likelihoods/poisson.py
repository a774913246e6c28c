"""Counts, with a logarithmic link."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import special

from dsgp.likelihoods.base import (
    NODES,
    WEIGHTS,
    Expectation,
    Likelihood,
    Predictive,
    Scores,
    Targets,
    error_ratio,
    refuse_targets,
)
from dsgp.rows import Rows
from dsgp.sums import Moments

#: Equally likely values of a standard normal, as a column.
_STRATA = special.ndtri((np.arange(64)[:, None] + 0.5) / 64)


@dataclass(frozen=True)
class PoissonLogNormal(Predictive):
    """A Poisson count of rate exp(g), or that rate, for a normal g."""

    latent_mean: np.ndarray
    latent_variance: np.ndarray
    noisy: bool

    @property
    def mean(self) -> np.ndarray:
        return np.exp(self.latent_mean + self.latent_variance / 2)

    @property
    def variance(self) -> np.ndarray:
        return self.mean * (self.noisy + self.mean * np.expm1(self.latent_variance))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """By quadrature around the integrand's peak, which is narrow for a large count."""
        mean, variance = self.latent_mean, self.latent_variance + 1e-12
        scaled_rate = special.wrightomega(np.log(variance) + mean + y * variance)
        peak, std = mean + y * variance - scaled_rate, np.sqrt(variance / (1 + scaled_rate))
        g = peak + std * NODES
        terms = y * g - np.exp(g) - (g - mean) ** 2 / (2 * variance) + NODES**2 / 2
        total = special.logsumexp(terms, axis=0, b=WEIGHTS[:, None])
        return total - np.log1p(scaled_rate) / 2 - special.gammaln(y + 1)

    def cdf(self, y: Any) -> np.ndarray:
        rates = np.exp(self.latent_mean + np.sqrt(self.latent_variance) * _STRATA)
        return np.where(y >= 0, special.pdtr(y, rates).mean(axis=0), 0)

    def quantile(self, q: Any) -> np.ndarray:
        """Of the rate."""
        return np.exp(self.latent_mean + special.ndtri(q) * np.sqrt(self.latent_variance))

    def rank(self, y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        below = self.cdf(y - 1)
        return below + (self.cdf(y) - below) * uniform


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts have the rate exp(offset + f)."""

    name: ClassVar[str] = "poisson"
    target: ClassVar[Literal["count"]] = "count"

    offset: float
    #: Whether the targets are whole numbers, among which a fraction is a fault, or else rates.
    whole: bool

    @classmethod
    def from_data(cls, targets: Targets) -> Self:
        rate = max(targets.moments.mean[-1], 0.5 / targets.moments.n)
        offset = float(np.log(rate)) if targets.centred else 0.0
        return cls(offset, bool(np.mean(targets.sample.y % 1 == 0) > 0.5))

    def encode(self, rows: Rows) -> np.ndarray:
        refuse_targets(rows.y < 0, rows, "is negative, so it is not a count")
        fractions = self.whole & (rows.y % 1 != 0)
        refuse_targets(fractions, rows, "is not a whole number, as the counts are")
        return rows.y

    def initial_latent(self, rows: Rows) -> np.ndarray:
        return np.log(rows.y + min(np.exp(self.offset), 0.5)) - self.offset

    def least_noise(self, sample: Rows) -> float:
        """A count of y measures its log rate with a variance of about 1 / y."""
        return 1 / max(float(sample.y.mean()), 1)

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        y, rate = rows.y, np.exp(mean + self.offset + variance / 2)
        value = y * (mean + self.offset) - rate - special.gammaln(y + 1)
        return Expectation(value, y - rate, rate, {})

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        return PoissonLogNormal(mean + self.offset, variance, noisy)

    def scores(self, y: np.ndarray, predictive: Predictive) -> Scores:
        rate, y_log_y = predictive.mean, special.xlogy(y, y)
        return super().scores(y, predictive) | {
            "deviance": 2 * np.sum(y_log_y - special.xlogy(y, rate) - y + rate),
            "y_log_y": y_log_y.sum(),
        }

    def metrics(self, means: Scores, targets: Moments, baseline: tuple[float, float]) -> Scores:
        centre = targets.mean[0]
        null = 2 * (means["y_log_y"] - special.xlogy(centre, centre)) if targets.std[0] else 0.0
        return super().metrics(means, targets, baseline) | {
            "deviance": means["deviance"],
            "d2": 1 - error_ratio(means["deviance"], null, centre),
        }
