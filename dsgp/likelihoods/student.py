"""Noise with heavy tails, under which a wild target moves the fit very little."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy import special

from dsgp.likelihoods.base import LOG_ROOT_2PI, Expectation, Predictive
from dsgp.likelihoods.gaussian import Gaussian, Normal, mean_distance
from dsgp.rows import Rows

#: A t is taken as a mixture of this many normals, which leaves out this much at each end.
_COMPONENTS, _LEFT_OUT = 48, 1e-12
#: Quantiles are interpolated between these angles, whose tangent is the t's scale over f's std.
_ANGLES = np.pi / 2 * np.linspace(0, 1, 129) ** 2
#: For start values, targets are clipped at this many times the distance that holds this share.
_CLIP, _USUAL_SHARE = 2.0, 0.9


@dataclass(frozen=True)
class StudentNoise(Gaussian):
    """y = f + sqrt(s) t, where s is the learned `noise_variance` plus any known one.

    A t is a normal whose precision has a gamma distribution. `expected` is the lower bound that
    treats that precision as independent of f, so no row has a negative weight.
    """

    name: ClassVar[str] = "student-t"
    conjugate: ClassVar[bool] = False
    constant_noise: ClassVar[bool] = False
    robust: ClassVar[bool] = True
    learned: ClassVar[tuple[str, ...]] = ("noise_variance", "degrees_of_freedom")
    #: With fewer, a few wild rows would make every std huge or infinite.
    floors: ClassVar[dict[str, float]] = {"degrees_of_freedom": 3.0}

    degrees_of_freedom: float = 5.0

    def initial_latent(self, rows: Rows) -> np.ndarray:
        centre = np.median(rows.y)
        reach = usual_reach(rows.y - centre)
        return np.clip(rows.y, centre - reach, centre + reach)

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        (s, backward), nu = self.noise(rows), self.degrees_of_freedom
        square = (rows.y - mean) ** 2 + variance
        w = (nu + 1) / (nu * s + square)
        value = StudentT(np.zeros(1), np.sqrt(s), nu).log_density(np.sqrt(square))
        digammas = special.digamma((nu + 1) / 2) - special.digamma(nu / 2)
        by_nu = (digammas + (w * square - 1) / nu - np.log1p(square / (nu * s))) / 2
        gradients = backward(rows.weighted((w * square - 1) / (2 * s)))
        gradients["degrees_of_freedom"] = rows.total(by_nu)
        return Expectation(value, w * (rows.y - mean), w, gradients)

    def bound(self, rows: Rows, mean: Any, h: Any, d: Any) -> Expectation:
        """As in the method "tight", the row may shrink d, to the share that solves a quadratic."""
        nu = self.degrees_of_freedom
        rest = nu * self.noise(rows)[0] + (rows.y - mean) ** 2 + h
        linear = 1 + nu * d / rest
        share = 2 / (linear + np.sqrt(linear**2 + 4 * d / rest))
        found = self.expected(rows, mean, h + share * d)
        return found._replace(value=found.value - (share - 1 - np.log(share)) / 2, share=share)

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        if not noisy:
            return Normal(mean, variance)
        scale = np.sqrt(self.noise(rows)[0]) * np.ones(len(rows))
        noise = StudentT(mean, scale, self.degrees_of_freedom)
        return NormalPlusT(variance, noise) if np.any(variance) else noise

    def describe(self) -> tuple[str, str]:
        scale, nu = self.noise_variance**0.5, self.degrees_of_freedom
        return "noise", f"Student-t, of scale {scale:.4g} with {nu:.3g} degrees of freedom"


def usual_reach(residuals: np.ndarray) -> float:
    """The distance from zero past which a residual should not count in a start value."""
    size = np.abs(residuals)
    return float(_CLIP * np.quantile(size, _USUAL_SHARE) or size.max())


@dataclass(frozen=True)
class StudentT(Predictive):
    """location + scale * t. With 2 degrees of freedom or fewer, the variance is infinite."""

    location: np.ndarray
    scale: np.ndarray
    degrees_of_freedom: Any  # one number, or (n,)

    @property
    def mean(self) -> np.ndarray:
        return self.location

    @property
    def variance(self) -> np.ndarray:
        nu = self.degrees_of_freedom
        return self.scale**2 * np.where(nu > 2, nu / np.maximum(nu - 2, 1e-300), np.inf)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        nu, t = self.degrees_of_freedom, (y - self.location) / self.scale
        constant = special.betaln(nu / 2, 0.5) + np.log(nu) / 2
        return -(nu + 1) / 2 * np.log1p(t * t / nu) - np.log(self.scale) - constant

    def cdf(self, y: Any) -> np.ndarray:
        return special.stdtr(self.degrees_of_freedom, (y - self.location) / self.scale)

    def quantile(self, q: Any) -> np.ndarray:
        return self.location + self.scale * special.stdtrit(self.degrees_of_freedom, q)


@dataclass(frozen=True)
class NormalPlusT(Predictive):
    """A t plus an independent normal of mean zero, computed as a mixture of normals."""

    latent_variance: np.ndarray
    noise: StudentT

    @cached_property
    def _parts(self) -> tuple[Normal, np.ndarray]:
        """The (K, n) components, and their (K,) weights."""
        variances, weights = _mixture(self.noise.degrees_of_freedom)
        return Normal(self.mean, self.latent_variance + variances * self.noise.scale**2), weights

    @property
    def mean(self) -> np.ndarray:
        return self.noise.mean

    @property
    def variance(self) -> np.ndarray:
        return self.latent_variance + self.noise.variance

    def log_density(self, y: np.ndarray) -> np.ndarray:
        parts, weights = self._parts
        found = special.logsumexp(parts.log_density(y), axis=0, b=weights[:, None])
        beyond = np.abs(y - self.mean) > parts.std.max(axis=0)  # where only the t's tail is left
        return np.where(beyond, np.maximum(found, self.noise.log_density(y)), found)

    def cdf(self, y: Any) -> np.ndarray:
        parts, weights = self._parts
        return np.minimum(weights @ parts.cdf(y), 1)

    def quantile(self, q: Any) -> np.ndarray:
        std, scale = np.sqrt(self.latent_variance), self.noise.scale
        angle, nu = np.arctan2(scale, std), self.noise.degrees_of_freedom
        found = np.array([_unit_quantile(nu, float(level))(angle) for level in np.ravel(q)])
        return self.mean + np.hypot(std, scale) * (found if np.ndim(q) else found[0])

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|Y - y| - E|Y - Y'| / 2, over the components and over their pairs."""
        parts, weights = self._parts
        pairs = weights @ [weights @ np.sqrt(each + parts.variance) for each in parts.variance]
        return weights @ mean_distance(y - self.mean, parts.std) - pairs * np.exp(-LOG_ROOT_2PI)


@lru_cache(8)
def _mixture(nu: float) -> tuple[np.ndarray, np.ndarray]:
    """A unit t's (K, 1) variances and (K,) weights, by the trapezoid rule in the log precision."""
    ends = special.gammaincinv(nu / 2, [_LEFT_OUT, 1 - _LEFT_OUT]) / (nu / 2)
    precision = np.geomspace(ends[0], ends[1], _COMPONENTS)
    return 1 / precision[:, None], special.softmax(nu / 2 * (np.log(precision) - precision))


@lru_cache(1024)
def _unit_quantile(nu: float, level: float) -> Any:
    """The quantile of cos(angle) normal + sin(angle) t, as a function of the angle."""
    from scipy.interpolate import PchipInterpolator

    tail, count = min(level, 1 - level), len(_ANGLES)
    unit = NormalPlusT(np.cos(_ANGLES) ** 2, StudentT(np.zeros(count), np.sin(_ANGLES), nu))
    low, high = np.full(count, 2 * special.stdtrit(nu, tail / 2)), np.zeros(count)
    for _ in range(45):
        middle = (low + high) / 2
        above = unit.cdf(middle) > tail
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return PchipInterpolator(_ANGLES, np.sign(0.5 - level) * low)
