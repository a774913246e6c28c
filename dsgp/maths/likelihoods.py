"""How a row's target depends on the latent function, in the terms that training and scoring need.

Throughout, `mean` and `variance` are those of the latent function at each row, and `s` is the
row's noise variance, which only the Gaussian uses.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from dsgp.maths.sums import Sums
from dsgp.maths.trend import Moments

Z95 = 1.959963984540054
_LOG_ROOT_2PI = np.log(2 * np.pi) / 2


def _quadrature(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes over a standard normal, as a column, and their weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes[:, None], weights / weights.sum()


_NODES, _WEIGHTS = _quadrature(24)
#: Enough for log Phi to 1e-10, where the standard deviation is below 0.4.
_FEW = _quadrature(8)


class Expectation(NamedTuple):
    """E, each row's expected log likelihood, and its derivatives."""

    value: np.ndarray
    by_mean: np.ndarray
    w: Any  # -2 dE/dvariance, which is never negative
    by_noise: Any = 0.0


@dataclass(frozen=True)
class Likelihood:
    name: ClassVar[str]

    def encoded(self, y: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The targets as the other methods take them. One that cannot be used is refused by row."""
        return y

    def expected(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Expectation:
        raise NotImplementedError

    def rough(self, y: np.ndarray) -> np.ndarray:
        """A rough value of the latent function, from the row's target alone."""
        return y

    def predictive(self, mean: Any, variance: Any, s: Any, noisy: bool) -> tuple[Any, Any]:
        """The target's mean, and its variance; unless `noisy`, that of its expected value."""
        raise NotImplementedError

    def scores(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Sums:
        """The sums behind `metrics`."""
        raise NotImplementedError

    def metrics(self, means: Sums, targets: Moments, baseline: tuple[float, float]) -> Sums:
        """From the scores per row, the targets' moments, and the mean and variance in training."""
        return means


@dataclass(frozen=True)
class Gaussian(Likelihood):
    name: ClassVar[str] = "gaussian"

    def expected(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Expectation:
        spread = ((y - mean) ** 2 + variance) / s
        value = -(np.log(s) + spread) / 2 - _LOG_ROOT_2PI
        return Expectation(value, (y - mean) / s, 1 / s, (spread - 1) / (2 * s))

    def predictive(self, mean: Any, variance: Any, s: Any, noisy: bool) -> tuple[Any, Any]:
        return mean, variance + s if noisy else variance

    def scores(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Sums:
        std = np.sqrt(variance + s)
        z = (y - mean) / std
        crps = z * special.erf(z / 2**0.5) + (2**0.5 * np.exp(-z * z / 2) - 1) / np.pi**0.5
        return _errors(y, mean) | {
            "nlpd": np.sum(z * z / 2 + np.log(std) + _LOG_ROOT_2PI),
            "crps": std @ crps,
            "coverage95": np.count_nonzero(np.abs(z) <= Z95),
        }

    def metrics(self, means: Sums, targets: Moments, baseline: tuple[float, float]) -> Sums:
        centre, variance = targets.mean[0], targets.spread[0] ** 2
        smse = _share(means["mse"], variance, centre)
        offset = (variance + (centre - baseline[0]) ** 2) / baseline[1]
        trivial = (np.log(baseline[1]) + offset) / 2 + _LOG_ROOT_2PI
        return {
            "rmse": np.sqrt(means["mse"]),
            "mae": means["mae"],
            "r2": 1 - smse,
            "smse": smse,
            "nlpd": means["nlpd"],
            "msll": means["nlpd"] - trivial,
            "crps": means["crps"],
            "coverage95": means["coverage95"],
        }


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """The second class has the probability Phi(offset + f)."""

    name: ClassVar[str] = "bernoulli"
    offset: float
    classes: tuple[float, float]
    #: For a target that is text or boolean, the label for each number that the rows may hold.
    words: tuple[Any, ...]

    @classmethod
    def of(
        cls, sample: np.ndarray, targets: Moments, centred: bool, words: tuple[Any, ...]
    ) -> Self:
        """The classes are the two commonest labels, so that a stray third is the one refused."""
        values, counts = np.unique(sample, return_counts=True)
        if (values % 1).any() and len(values) > 2 and np.mean(sample % 1 != 0) > 0.05:
            raise ValueError(
                "Unknown label type: continuous. A classifier needs two classes; "
                "for a number, use SparseGP"
            )
        if targets.low[-1] == targets.high[-1]:
            raise ValueError("y holds one class, and a classifier needs two")
        common = values[np.argsort(-counts, kind="stable")[:2]]
        low, high = sorted(common) if len(common) == 2 else (targets.low[-1], targets.high[-1])
        share = np.clip((targets.mean[-1] - low) / (high - low), 1e-12, 1 - 1e-12)
        return cls(
            float(special.ndtri(share)) if centred else 0.0, (float(low), float(high)), words
        )

    def encoded(self, y: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        for i in np.flatnonzero(~np.isin(y, self.classes))[:1]:
            raise ValueError(
                f"y, row {numbers[i]}: {self._label(y[i])!r} is neither class, "
                f"{' or '.join(map(repr, self.labels))}. Only binary classification is supported."
            )
        return (y == self.classes[1]).astype(float)

    @property
    def labels(self) -> list[Any]:
        return [self._label(value) for value in self.classes]

    def _label(self, value: float) -> Any:
        return self.words[int(value)] if self.words else float(value) if value % 1 else int(value)

    def expected(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Expectation:
        sign, std = 2 * y - 1, np.sqrt(variance + 1e-10)
        nodes, weights = _FEW if np.max(std) < 0.4 else (_NODES, _WEIGHTS)
        t = sign * (mean + self.offset) + std * nodes
        log_p = special.log_ndtr(t)
        slope = np.exp(-t * t / 2 - _LOG_ROOT_2PI - log_p)
        # These are the derivatives of the quadrature itself, so they match it however wide it is.
        w = np.maximum(-(weights * nodes[:, 0]) @ slope / std, 0)
        return Expectation(weights @ log_p, sign * (weights @ slope), w)

    def rough(self, y: np.ndarray) -> np.ndarray:
        return 2.0 * (y - special.ndtr(self.offset))

    def margin(self, mean: Any, variance: Any) -> Any:
        """The z for which the second class has the predictive probability Phi(z)."""
        return (mean + self.offset) / np.sqrt(1 + variance)

    def predictive(self, mean: Any, variance: Any, s: Any, noisy: bool) -> tuple[Any, Any]:
        z = self.margin(mean, variance)
        p = special.ndtr(z)
        chance = 0 if noisy else 2 * special.owens_t(z, 1 / np.sqrt(1 + 2 * variance))
        return p, np.maximum(p * special.ndtr(-z) - chance, 0)

    def scores(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Sums:
        z = self.margin(mean, variance)
        loss = -special.log_ndtr((2 * y - 1) * z).sum()
        return {
            "accuracy": np.count_nonzero((z > 0) == y),
            "log_loss": loss,
            "nlpd": loss,
            "brier": np.sum((y - special.ndtr(z)) ** 2),
        }


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts have the rate exp(offset + f)."""

    name: ClassVar[str] = "poisson"
    offset: float
    #: Whether the targets are whole numbers, among which a fraction is a fault, or else rates.
    whole: bool

    @classmethod
    def of(cls, sample: np.ndarray, targets: Moments, centred: bool) -> Self:
        offset = float(np.log(max(targets.mean[-1], 0.5 / targets.n))) if centred else 0.0
        return cls(offset, bool(np.mean(sample % 1 == 0) > 0.5))

    def encoded(self, y: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        _refuse(y < 0, y, numbers, "is negative, so it is not a count")
        _refuse(self.whole & (y % 1 != 0), y, numbers, "is not a whole number, as the counts are")
        return y

    def expected(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Expectation:
        rate = np.exp(mean + self.offset + variance / 2)
        return Expectation(y * (mean + self.offset) - rate - special.gammaln(y + 1), y - rate, rate)

    def rough(self, y: np.ndarray) -> np.ndarray:
        prior = min(np.exp(self.offset), 0.5)
        return np.log(y + prior) - self.offset

    def predictive(self, mean: Any, variance: Any, s: Any, noisy: bool) -> tuple[Any, Any]:
        rate = np.exp(mean + self.offset + variance / 2)
        return rate, rate * (noisy + rate * np.expm1(variance))

    def scores(self, y: np.ndarray, mean: Any, variance: Any, s: Any) -> Sums:
        rate = self.predictive(mean, variance, s, False)[0]
        own = special.xlogy(y, y)
        return _errors(y, rate) | {
            "nlpd": -self._log_density(y, mean + self.offset, variance + 1e-12).sum(),
            "deviance": 2 * np.sum(own - special.xlogy(y, rate) - y + rate),
            "own": own.sum(),
        }

    def metrics(self, means: Sums, targets: Moments, baseline: tuple[float, float]) -> Sums:
        centre, variance = targets.mean[0], targets.spread[0] ** 2
        null = 2 * (means["own"] - special.xlogy(centre, centre)) if variance else 0.0
        return {
            "rmse": np.sqrt(means["mse"]),
            "mae": means["mae"],
            "r2": 1 - _share(means["mse"], variance, centre),
            "deviance": means["deviance"],
            "d2": 1 - _share(means["deviance"], null, centre),
            "nlpd": means["nlpd"],
        }

    @staticmethod
    def _log_density(y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """By quadrature around the integrand's peak, which is narrow for a large count."""
        scaled_rate = special.wrightomega(np.log(variance) + mean + y * variance)
        peak, std = mean + y * variance - scaled_rate, np.sqrt(variance / (1 + scaled_rate))
        f = peak + std * _NODES
        terms = y * f - np.exp(f) - (f - mean) ** 2 / (2 * variance) + _NODES**2 / 2
        total = special.logsumexp(terms, axis=0, b=_WEIGHTS[:, None])
        return total - np.log1p(scaled_rate) / 2 - special.gammaln(y + 1)


LIKELIHOODS: dict[str, Any] = {kind.name: kind for kind in (Gaussian, Bernoulli, Poisson)}


def _errors(y: np.ndarray, predicted: np.ndarray) -> Sums:
    return {"mse": np.sum((y - predicted) ** 2), "mae": np.abs(y - predicted).sum()}


def _share(error: float, baseline: float, centre: float) -> float:
    """As in scikit-learn, a constant target scores perfectly if it is predicted, and else as 0."""
    return error / baseline if baseline else float(error > (1e-12 * centre) ** 2)


def _refuse(bad: np.ndarray, y: np.ndarray, numbers: np.ndarray, problem: str) -> None:
    if bad.any():
        first = int(np.argmax(bad))
        raise ValueError(f"y, row {numbers[first]}: {y[first]:g} {problem}")
