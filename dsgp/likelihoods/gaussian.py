"""y = f + Gaussian noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from dsgp.kernels.base import Values
from dsgp.likelihoods.base import (
    LOG_ROOT_2PI,
    Expectation,
    Likelihood,
    Predictive,
    Scores,
    error_ratio,
)
from dsgp.rows import Rows
from dsgp.sums import Moments


class Normal(Predictive):
    def __init__(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self._mean, self._variance = mean, variance

    @property
    def mean(self) -> np.ndarray:
        return self._mean

    @property
    def variance(self) -> np.ndarray:
        return self._variance

    @cached_property
    def std(self) -> np.ndarray:
        return np.sqrt(self._variance)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        z = (y - self.mean) / self.std
        return -(z * z / 2 + np.log(self.std) + LOG_ROOT_2PI)

    def cdf(self, y: Any) -> np.ndarray:
        return special.ndtr((y - self.mean) / np.maximum(self.std, np.finfo(float).tiny))

    def quantile(self, q: Any) -> np.ndarray:
        return self.mean + special.ndtri(q) * self.std

    def crps(self, y: np.ndarray) -> np.ndarray:
        return mean_distance(y - self.mean, self.std) - self.std / np.pi**0.5


def mean_distance(offset: np.ndarray, std: np.ndarray) -> np.ndarray:
    """E|X|, for a normal X of this mean and std."""
    z = offset / std
    return offset * special.erf(z / 2**0.5) + 2 * std * np.exp(-z * z / 2 - LOG_ROOT_2PI)


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """A row's noise variance s is the learned one plus any known one."""

    name: ClassVar[str] = "gaussian"
    conjugate: ClassVar[bool] = True
    constant_noise: ClassVar[bool] = True
    learned: ClassVar[tuple[str, ...]] = ("noise_variance",)

    noise_variance: float = 1.0  # type: ignore[misc]

    def noise(self, rows: Rows) -> tuple[Any, Callable[[Any], Values]]:
        """s, as (n,) or one number, and the function from (n,) dF/ds to the gradients of F."""
        learned = np.float64(self.noise_variance)
        s = learned if rows.variance is None else learned + rows.variance
        return s, lambda by_s: {"noise_variance": np.sum(by_s)}

    def positive_noise(self, rows: Rows) -> Any:
        """s, for rows that are conditioned on, which must have some noise."""
        return check_noise(self.noise(rows)[0])

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        s, backward = self.noise(rows)
        square = ((rows.y - mean) ** 2 + variance) / s
        value = -(np.log(s) + square) / 2 - LOG_ROOT_2PI
        gradients = backward(rows.weighted((square - 1) / (2 * s)))
        return Expectation(value, (rows.y - mean) / s, 1 / s, gradients)

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        return Normal(mean, variance + self.noise(rows)[0] if noisy else variance)

    def scores(self, y: np.ndarray, predictive: Predictive) -> Scores:
        return super().scores(y, predictive) | {"crps": predictive.crps(y)}

    def metrics(self, means: Scores, targets: Moments, baseline: tuple[float, float]) -> Scores:
        centre, variance = targets.mean[0], targets.std[0] ** 2
        smse = error_ratio(means["mse"], variance, centre)
        offset = (variance + (centre - baseline[0]) ** 2) / baseline[1]
        trivial_nlpd = (np.log(baseline[1]) + offset) / 2 + LOG_ROOT_2PI
        return {
            "rmse": np.sqrt(means["mse"]),
            "mae": means["mae"],
            "r2": 1 - smse,
            "smse": smse,
            "nlpd": means["nlpd"],
            "msll": means["nlpd"] - trivial_nlpd,
            "crps": means["crps"],
        }

    def describe(self) -> tuple[str, str]:
        return "noise sd", f"{self.noise_variance**0.5:.4g}"


def check_noise(s: Any) -> Any:
    if (s.min() if np.ndim(s) else s) == 0:
        raise ValueError("noise_variance is 0, so every row's y_variance must be above 0")
    return s
