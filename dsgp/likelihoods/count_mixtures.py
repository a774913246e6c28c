"""The distribution of a count whose log rate g is normal."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from dsgp.likelihoods.base import NODES, WEIGHTS, Predictive

#: Keeps a latent variance of zero from being divided by.
_LEAST_VARIANCE = 1e-12
#: Beyond this, float64 cannot tell one count from the next.
_LARGEST_COUNT = 2.0**52
#: Newton steps towards the peak of an integrand, each of at most 1 in g.
_NEWTON_STEPS = 20


@dataclass(frozen=True)
class PoissonLogNormal(Predictive):
    """A Poisson count of rate exp(g) or, unless `noisy`, that rate."""

    latent_mean: np.ndarray
    latent_variance: np.ndarray
    noisy: bool
    dispersion: ClassVar[Any] = 0.0

    @property
    def mean(self) -> np.ndarray:
        return np.exp(self.latent_mean + self.latent_variance / 2)

    @property
    def variance(self) -> np.ndarray:
        excess = np.expm1(self.latent_variance + self.noisy * np.log1p(self.dispersion))
        return self.mean * (self.noisy + self.mean * excess)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """By quadrature around the integrand's peak, which is narrow for a large count."""
        mean, variance = self.latent_mean, self.latent_variance + _LEAST_VARIANCE
        peak, gain = self._peak(y, variance)
        g = peak + np.sqrt(variance / (1 + gain)) * NODES
        terms = self._log_mass(y, g) - (g - mean) ** 2 / (2 * variance) + NODES**2 / 2
        total = special.logsumexp(terms, axis=0, b=WEIGHTS[:, None])
        return total - np.log1p(gain) / 2 + self._log_coefficient(y)

    def cdf(self, y: Any) -> np.ndarray:
        """A count is at most k just if g < t, for a log waiting time t that is independent of g.

        The quadrature is over the narrower of g and t, so that its integrand is smooth.
        """
        y = np.broadcast_to(y, self.latent_mean.shape)
        mean, std = self.latent_mean, np.sqrt(self.latent_variance + _LEAST_VARIANCE)
        if not self.noisy:
            return special.ndtr((np.log(np.maximum(y, np.finfo(float).tiny)) - mean) / std)
        k = np.floor(np.clip(y, 0, _LARGEST_COUNT))
        t_std = np.sqrt(1 / (k + 1) + self.dispersion)
        found, by_g, by_t = np.empty(len(k)), std < t_std, ~(std < t_std)
        rate = np.exp(mean[by_g] + std[by_g] * NODES)
        found[by_g] = WEIGHTS @ self._take(by_g)._cdf_at_rate(k[by_g], rate)
        t = np.log1p(k[by_t]) + t_std[by_t] * NODES
        log_weights = self._take(by_t)._log_mass(k[by_t] + 1, t)
        log_weights += NODES**2 / 2 + np.log(WEIGHTS[:, None])
        below = special.ndtr((t - mean[by_t]) / std[by_t])
        found[by_t] = (special.softmax(log_weights, axis=0) * below).sum(axis=0)
        return np.where(y < 0, 0.0, np.minimum(found, 1))

    def quantile(self, q: Any) -> np.ndarray:
        if not self.noisy:
            return np.exp(self.latent_mean + special.ndtri(q) * np.sqrt(self.latent_variance))
        if np.ndim(q):
            return np.array([self.quantile(each) for each in np.ravel(q)])
        # Bisection for the least count whose cdf reaches q, within Cantelli's bounds.
        std, odds = np.sqrt(self.variance), q / (1 - q)
        low = np.floor(np.fmax(self.mean - std / odds**0.5, 0))
        high = np.floor(np.fmin(self.mean + std * odds**0.5, _LARGEST_COUNT))
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            reached = self._take(open_).cdf(middle) >= q
            high[open_[reached]], low[open_[~reached]] = middle[reached], middle[~reached] + 1
        return high

    def rank(self, y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        below = self.cdf(y - 1)
        return below + (self.cdf(y) - below) * uniform

    def _take(self, index: np.ndarray) -> Self:
        """The distribution at some of the rows."""
        return replace(self, **{name: v[index] for name, v in vars(self).items() if np.ndim(v)})

    def _log_mass(self, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        """The terms of log p(y | g) that involve g."""
        return y * g - np.exp(g)

    def _log_coefficient(self, y: np.ndarray) -> np.ndarray:
        """The other terms."""
        return -special.gammaln(y + 1)

    def _cdf_at_rate(self, k: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return special.pdtr(k, rate)

    def _peak(self, y: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest g given y, and the precision that y adds there, over the prior's."""
        gain = special.wrightomega(np.log(variance) + self.latent_mean + y * variance)
        return self.latent_mean + y * variance - gain, gain


@dataclass(frozen=True)
class NegativeBinomialLogNormal(PoissonLogNormal):
    """At the rate r = exp(g), a count has the mean r and the variance r + dispersion r^2."""

    #: One number, or (n,).
    dispersion: Any  # type: ignore[misc]

    def _log_mass(self, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        log_odds = g + np.log(self.dispersion)
        return y * log_odds - (y + 1 / self.dispersion) * np.logaddexp(0, log_odds)

    def _log_coefficient(self, y: np.ndarray) -> np.ndarray:
        return log_choose(y, 1 / self.dispersion)

    def _cdf_at_rate(self, k: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return special.betainc(1 / self.dispersion, k + 1, 1 / (1 + self.dispersion * rate))

    def _peak(self, y: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        g, trials = super()._peak(y, variance)[0], y + 1 / self.dispersion
        for _ in range(_NEWTON_STEPS):
            p = special.expit(g + np.log(self.dispersion))
            gain = variance * trials * p * (1 - p)
            g = g + np.clip(
                (variance * (y - trials * p) - g + self.latent_mean) / (1 + gain), -1, 1
            )
        return g, gain


def log_choose(y: np.ndarray, shape: Any) -> np.ndarray:
    """The logarithm of the negative binomial's coefficient, (y + shape - 1) choose y."""
    return -np.log(y + shape) - special.betaln(y + 1, shape)
