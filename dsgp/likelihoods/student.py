"""Noise with heavy tails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from dsgp.likelihoods.base import Predictive


@dataclass(frozen=True)
class StudentT(Predictive):
    """location + scale * t. With 2 degrees of freedom or fewer, the variance is infinite."""

    location: np.ndarray
    scale: np.ndarray
    degrees_of_freedom: float

    @property
    def mean(self) -> np.ndarray:
        return self.location

    @property
    def variance(self) -> np.ndarray:
        nu = self.degrees_of_freedom
        return self.scale**2 * (nu / (nu - 2) if nu > 2 else np.inf)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        nu, t = self.degrees_of_freedom, (y - self.location) / self.scale
        constant = special.betaln(nu / 2, 0.5) + np.log(nu) / 2
        return -(nu + 1) / 2 * np.log1p(t * t / nu) - np.log(self.scale) - constant

    def cdf(self, y: Any) -> np.ndarray:
        return special.stdtr(self.degrees_of_freedom, (y - self.location) / self.scale)

    def quantile(self, q: Any) -> np.ndarray:
        return self.location + self.scale * special.stdtrit(self.degrees_of_freedom, q)
