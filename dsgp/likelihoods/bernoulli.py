"""Two classes, with a probit link."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import special

from dsgp.likelihoods.base import (
    LOG_ROOT_2PI,
    NODES,
    WEIGHTS,
    Expectation,
    Likelihood,
    Predictive,
    Scores,
    Targets,
    gauss_hermite,
)
from dsgp.rows import Rows
from dsgp.sums import Moments

#: Eight nodes give E[log Phi] to 1e-10 where f's standard deviation is below 0.4.
_FEW_NODES, _SMALL_STD = gauss_hermite(8), 0.4


@dataclass(frozen=True)
class Probit(Predictive):
    """A label of 0 or 1 that is 1 with probability Phi(g), or that probability, for a normal g."""

    latent_mean: np.ndarray
    latent_variance: np.ndarray
    noisy: bool

    @cached_property
    def margin(self) -> np.ndarray:
        """The z for which a label of 1 has the predictive probability Phi(z)."""
        return self.latent_mean / np.sqrt(1 + self.latent_variance)

    @property
    def mean(self) -> np.ndarray:
        return special.ndtr(self.margin)

    @property
    def probabilities(self) -> np.ndarray:
        """(n, 2): those of the labels 0 and 1."""
        return special.ndtr(self.margin[:, None] * [-1, 1])

    @property
    def variance(self) -> np.ndarray:
        z, slope = self.margin, 1 / np.sqrt(1 + 2 * self.latent_variance)
        label_noise = 0 if self.noisy else 2 * special.owens_t(z, slope)
        return np.maximum(self.mean * special.ndtr(-z) - label_noise, 0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return special.log_ndtr((2 * y - 1) * self.margin)

    def quantile(self, q: Any) -> np.ndarray:
        if self.noisy:
            return (q > 1 - self.mean).astype(float)
        return special.ndtr(self.latent_mean + special.ndtri(q) * np.sqrt(self.latent_variance))


@dataclass(frozen=True)
class Classes(Likelihood):
    """What the likelihoods for two classes and for more share. `encode` numbers them from 0."""

    target: ClassVar[Literal["class"]] = "class"

    #: The values that y takes, in order.
    classes: tuple[float, ...]
    #: For a target that is text or boolean, the label of each code.
    words: tuple[Any, ...]

    @property
    def labels(self) -> list[Any]:
        return [self._label(value) for value in self.classes]

    def _label(self, value: float) -> Any:
        return self.words[int(value)] if self.words else float(value) if value % 1 else int(value)

    def encode(self, rows: Rows) -> np.ndarray:
        unknown = ~np.isin(rows.y, self.classes)
        if unknown.any():
            first = int(np.argmax(unknown))
            raise ValueError(
                f"y, row {rows.number[first]}: {self._label(rows.y[first])!r} is not one of the "
                f"classes, {', '.join(map(repr, self.labels))}"
            )
        return np.searchsorted(self.classes, rows.y).astype(float)

    def least_noise(self, sample: Rows) -> float:
        return 1.0

    def metrics(self, means: Scores, targets: Moments, baseline: tuple[float, float]) -> Scores:
        return means


@dataclass(frozen=True)
class Bernoulli(Classes):
    """The second class has the probability Phi(offset + f)."""

    name: ClassVar[str] = "bernoulli"

    offset: float

    @classmethod
    def of(cls, classes: tuple[float, ...], targets: Targets) -> Self:
        low, high = classes
        share = np.clip((targets.moments.mean[-1] - low) / (high - low), 1e-12, 1 - 1e-12)
        return cls(classes, targets.labels, float(special.ndtri(share)) if targets.centred else 0.0)

    def initial_latent(self, rows: Rows) -> np.ndarray:
        return 2.0 * (rows.y - special.ndtr(self.offset))

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        sign, std = 2 * rows.y - 1, np.sqrt(variance + 1e-10)
        nodes, weights = _FEW_NODES if np.max(std) < _SMALL_STD else (NODES, WEIGHTS)
        t = sign * (mean + self.offset) + std * nodes
        log_p = special.log_ndtr(t)
        slope = np.exp(-t * t / 2 - LOG_ROOT_2PI - log_p)
        # The derivatives are those of the quadrature itself, so they agree with its value.
        w = np.maximum(-(weights * nodes[:, 0]) @ slope / std, 0)
        return Expectation(weights @ log_p, sign * (weights @ slope), w, {})

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Probit:
        return Probit(mean + self.offset, variance, noisy)

    def scores(self, y: np.ndarray, predictive: Any) -> Scores:
        loss = -predictive.log_density(y)
        return {
            "accuracy": (predictive.margin > 0) == y,
            "log_loss": loss,
            "nlpd": loss,
            "brier": (y - predictive.mean) ** 2,
        }

    def mean_name(self, target: str) -> str:
        return f"P({target} = {self.labels[1]})"
