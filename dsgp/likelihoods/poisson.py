"""Counts, with a logarithmic link."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from dsgp.kernels.base import Step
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
from dsgp.likelihoods.count_mixtures import NegativeBinomialLogNormal, PoissonLogNormal, log_choose
from dsgp.rows import Rows
from dsgp.sums import Moments

#: The logarithm of an exposure of zero: finite, but its exponential is zero.
_LOG_ZERO = -1000.0
#: The logarithm of a number that is tiny, and yet far from underflow.
_LOG_TINY = -100.0
#: A learned dispersion starts at this share of the counts' excess spread, and at least at this.
_START_SHARE, _LEAST_START = 0.25, 1e-3
#: The ranges of a `Spread`'s log dispersion at the average count, its power and its noise.
_SPREAD_BOUNDS = (-14, 6), (1, 2), (0, 4)
#: They are sought until a step gains less than this share of the log density.
_SPREAD_TOLERANCE = 1e-6
#: A smaller mean, as under an exposure of 0, takes the dispersion of this one.
_LEAST_LOG_MEAN = -20.0


class Spread(NamedTuple):
    """How a new count varies about its mean.

    It is negative binomial with the variance mean + dispersion mean^variance_power, after its log
    rate has been given normal noise of variance `rate_noise`, which lengthens its upper tail.
    """

    dispersion: float
    variance_power: float = 2.0
    rate_noise: float = 0.0


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts have the rate exposure * exp(offset + f)."""

    name: ClassVar[str] = "poisson"
    target: ClassVar[Literal["count"]] = "count"

    offset: float
    #: Whether the targets are whole numbers, among which a fraction is a fault, or else rates.
    whole: bool
    #: A count of mean r has the variance r + dispersion r^2.
    dispersion: ClassVar[Any] = 0.0

    @property
    def predictive_spread(self) -> Spread:
        return Spread(0.0)

    @classmethod
    def from_data(cls, targets: Targets) -> "Poisson":
        """The negative binomial, unless the fit asks for no dispersion."""
        y, exposure = targets.sample.y, targets.sample.exposure
        exposure = np.ones(len(y)) if exposure is None else exposure
        if not exposure.any():
            raise ValueError("every exposure is 0, so the counts say nothing of their rate")
        usual = np.average(exposure, weights=targets.sample.weight)
        rate = max(targets.moments.mean[-1], 0.5 / targets.moments.weight) / usual
        offset = float(np.log(rate)) if targets.centred else 0.0
        whole = bool(np.mean(y % 1 == 0) > 0.5)
        if not targets.dispersion:
            return Poisson(offset, whole)
        if targets.dispersion != "auto":
            return NegativeBinomial(offset, whole, float(targets.dispersion), held=True)
        mean = rate * exposure
        excess = max(np.sum((y - mean) ** 2 - mean) / np.sum(mean**2), 0)
        start = max(_START_SHARE * float(np.log1p(excess)), _LEAST_START)
        return NegativeBinomial(offset, whole, start, held=False)

    def encode(self, rows: Rows) -> np.ndarray:
        refuse_targets(rows.y < 0, rows, "is negative, so it is not a count")
        fractions = self.whole & (rows.y % 1 != 0)
        refuse_targets(fractions, rows, "is not a whole number, as the counts are")
        if rows.exposure is not None:
            impossible = (rows.exposure == 0) & (rows.y > 0)
            refuse_targets(impossible, rows, "cannot be counted in an exposure of 0")
        return rows.y

    def log_prior_rate(self, rows: Rows) -> Any:
        """The log rate at f = 0, as (n,) or one number."""
        if rows.exposure is None:
            return self.offset
        return self.offset + np.maximum(special.xlogy(1, rows.exposure), _LOG_ZERO)

    def initial_latent(self, rows: Rows) -> np.ndarray:
        prior = np.maximum(self.log_prior_rate(rows), _LOG_TINY)
        return np.log(rows.y + np.minimum(np.exp(prior), 0.5)) - prior

    def least_noise(self, sample: Rows) -> float:
        """A count of y measures its log rate with a variance of about 1 / y."""
        return 1 / max(float(sample.y.mean()), 1)

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        y, g = rows.y, mean + self.log_prior_rate(rows)
        rate = np.exp(g + variance / 2)
        value = y * g - rate - special.gammaln(y + 1)
        return Expectation(value, y - rate, rate, {})

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        return PoissonLogNormal(mean + self.log_prior_rate(rows), variance, noisy)

    def scores(self, y: np.ndarray, predictive: Predictive) -> Scores:
        rate, y_log_y = predictive.mean, special.xlogy(y, y)
        return super().scores(y, predictive) | {
            "deviance": 2 * (y_log_y - special.xlogy(y, rate) - y + rate),
            "y_log_y": y_log_y,
        }

    def metrics(self, means: Scores, targets: Moments, baseline: tuple[float, float]) -> Scores:
        centre = targets.mean[0]
        null = 2 * (means["y_log_y"] - special.xlogy(centre, centre)) if targets.std[0] else 0.0
        return super().metrics(means, targets, baseline) | {
            "deviance": means["deviance"],
            "d2": 1 - error_ratio(means["deviance"], null, centre),
        }


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """A Poisson count whose rate is scaled by gamma noise of mean 1 and variance `dispersion`."""

    name: ClassVar[str] = "negative-binomial"
    learned: ClassVar[tuple[str, ...]] = ("dispersion",)

    dispersion: float = 1.0  # type: ignore[misc]
    #: Whether the user fixed the dispersion.
    held: bool = False
    #: The fields of the `Spread` that predictions use, if it is not the one that training does.
    spread: tuple[float, ...] = ()

    @property
    def predictive_spread(self) -> Spread:
        return Spread(*self.spread or [float(self.dispersion)])

    @property
    def poisson(self) -> Poisson:
        return Poisson(self.offset, self.whole)

    def steps(self) -> dict[str, Step]:
        return {} if self.held else super().steps()

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        y, shape, std = rows.y, 1 / np.float64(self.dispersion), np.sqrt(variance + 1e-10)
        centre = mean + self.log_prior_rate(rows) - np.log(shape)
        log_odds, trials = centre + std * NODES, y + shape
        p, softplus = special.expit(log_odds), WEIGHTS @ np.logaddexp(0, log_odds)
        value = y * centre - trials * softplus + log_choose(y, shape)
        by_mean = y - trials * (WEIGHTS @ p)
        # The derivatives are those of the quadrature itself, so they agree with its value.
        w = np.maximum(trials * ((WEIGHTS * NODES[:, 0]) @ p) / std, 0)
        by_shape = special.digamma(trials) - special.digamma(shape) - softplus - by_mean / shape
        return Expectation(value, by_mean, w, {"dispersion": -(shape**2) * rows.total(by_shape)})

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        g = mean + self.log_prior_rate(rows)
        dispersion, power, noise = self.predictive_spread
        dispersion *= np.exp((power - 2) * np.maximum(g + variance / 2, _LEAST_LOG_MEAN))
        noise *= noisy
        return NegativeBinomialLogNormal(g - noise / 2, variance + noise, noisy, dispersion)

    def with_likeliest_spread(
        self, rows: Rows, mean: np.ndarray, variance: np.ndarray
    ) -> "NegativeBinomial":
        """Given f's moments at rows that they have not seen."""
        from scipy import optimize

        centre = np.log(max(rows.y.mean(), _LEAST_START))

        def at(x: np.ndarray) -> NegativeBinomial:
            """x is the log dispersion at the average count, the power, and the noise."""
            log_dispersion, power, noise = x.tolist()
            return replace(
                self, spread=(math.exp(log_dispersion + (2 - power) * centre), power, noise)
            )

        def loss(x: np.ndarray) -> float:
            densities = at(x).predictive(rows, mean, variance, True).log_density(rows.y)
            return -float(np.average(densities, weights=rows.weight))

        start = [np.log(max(self.dispersion, _LEAST_START)), 2, 0]
        return at(optimize.minimize(loss, start, bounds=_SPREAD_BOUNDS, tol=_SPREAD_TOLERANCE).x)

    def describe(self) -> tuple[str, str]:
        dispersion, power, noise = self.predictive_spread
        text = f"negative binomial, variance = mean + {dispersion:.3g} mean^{power:.3g}"
        return "likelihood", text + f", and noise of variance {noise:.3g} in the log rate" * (
            noise > 0
        )
