"""What training, prediction and scoring ask of a likelihood.

Throughout, `mean` and `variance` are (n,) arrays: those of the latent function f at each row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import special

from dsgp.kernels.base import Kernel, Step, Values
from dsgp.rows import Rows
from dsgp.sums import Moments

LOG_ROOT_2PI = np.log(2 * np.pi) / 2

#: The levels of a CRPS's quadrature, as equally spaced normal scores, and their weights.
_CRPS_SCORES = np.linspace(-4, 4, 81)[:, None]
_CRPS_WEIGHTS = special.softmax(-(_CRPS_SCORES[:, 0] ** 2) / 2)

Scores = dict[str, Any]


class Targets(NamedTuple):
    """What a fit knows of its targets before it trains."""

    #: A random sample of the rows.
    sample: Rows
    #: Of all rows, with the target as the last column.
    moments: Moments
    #: For a target that is text or boolean, the label of each code.
    labels: tuple[Any, ...] = ()
    #: Whether the prior mean is to be set from the data, and not left at zero.
    centred: bool = True
    #: How many of all rows have each value, or a part of that once it has more values than this.
    count_values: Callable[[int], dict[float, int]] = lambda most: {}
    #: For counts: "auto", a number or None.
    dispersion: Any = None


class Expectation(NamedTuple):
    """E, each row's expected log likelihood, and its derivatives."""

    value: np.ndarray  # (n,)
    by_mean: np.ndarray  # (n,)
    w: Any  # (n,) or one number: -2 dE/dvariance, which is never negative
    #: The gradient of sum(E) by each learned parameter, with each row counted by its weight.
    gradients: Values
    #: (n,) or None for all: the share of d that the bound counts. dE/dd is -share * w / 2.
    share: Any = None

    def weighted(self, rows: Rows) -> "Expectation":
        """With the other fields counted by the rows' weights too."""
        value, by_mean, w = map(rows.weighted, self[:3])
        return self._replace(value=value, by_mean=by_mean, w=w)


class Predictive:
    """The distribution of a target, or of its expected value, at each of n rows."""

    @property
    def mean(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def variance(self) -> np.ndarray:
        raise NotImplementedError

    def log_density(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def quantile(self, q: Any) -> np.ndarray:
        """(n,) values for one probability, or (len(q), n) for a column of them."""
        raise NotImplementedError

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score: twice the pinball loss, over all levels."""
        levels = special.ndtr(_CRPS_SCORES)
        error = y - self.quantile(levels)
        return 2 * _CRPS_WEIGHTS @ (error * (levels - (error < 0)))

    def rank(self, y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """The probability integral transform of y, which is uniform if the model is right.

        Where the cdf jumps at y, `uniform` gives the place within the jump.
        """
        return self.cdf(y)


@dataclass(frozen=True)
class Likelihood:
    """A frozen dataclass. Its fields are stored with a model, under their own names."""

    name: ClassVar[str]
    #: What the target is. For a "number", the trend is taken off y before the GP sees it. Any
    #: other likelihood holds its own offset, on the latent scale.
    target: ClassVar[Literal["number", "class", "count"]] = "number"
    #: Whether y is f plus Gaussian noise, so that the posterior has a closed form.
    conjugate: ClassVar[bool] = False
    #: Whether, besides that, the noise is `noise_variance` wherever no known variance is given.
    constant_noise: ClassVar[bool] = False
    #: Whether wild targets are expected, which the trend and the start values must then ignore.
    robust: ClassVar[bool] = False
    #: The fields that the optimiser moves. `fixed="noise"` holds them all.
    learned: ClassVar[tuple[str, ...]] = ()
    #: The values above which the optimiser keeps some of them.
    floors: ClassVar[dict[str, float]] = {}
    #: A likelihood with noise makes this a field, and it is then started from the data.
    noise_variance: ClassVar[Any] = 0.0
    #: () for one latent function. With (K,) of them, a mean or a variance is (K, n).
    latent_shape: ClassVar[tuple[int, ...]] = ()

    @classmethod
    def from_data(cls, targets: Targets) -> "Likelihood":
        """The likelihood at the start of a fit."""
        return cls()

    # Training.

    def default_kernel(self) -> Kernel | None:
        """The kernel of a fit that is given none, unless it is the usual default."""
        return None

    def encode(self, rows: Rows) -> np.ndarray:
        """The targets as the other methods take them. One that cannot be used is refused."""
        return rows.y

    def initial_latent(self, rows: Rows) -> np.ndarray:
        """A guess at f from each row's own target, from which the kernel is started."""
        return rows.y

    def least_noise(self, sample: Rows) -> float:
        """About the least variance with which a row measures f, apart from `noise_variance`."""
        return 0.0

    def factor(self, rows: Rows, latent: tuple[int, ...]) -> tuple["Likelihood", Rows]:
        """The factor of the likelihood that involves one latent function, and its rows."""
        return self, rows

    def expected(self, rows: Rows, mean: Any, variance: Any) -> Expectation:
        raise NotImplementedError

    def bound(self, rows: Rows, mean: Any, h: Any, d: Any) -> Expectation:
        """A row's term in a sparse bound, where f's variance is h from u and d from the prior."""
        return self.expected(rows, mean, h + d)

    # Prediction and scores.

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        """The distribution of a new target or, unless `noisy`, of its expected value."""
        raise NotImplementedError

    def scores(self, y: np.ndarray, predictive: Predictive) -> Scores:
        """Each row's (n,) scores, from whose means `metrics` are made."""
        return errors(y, predictive.mean) | {"nlpd": -predictive.log_density(y)}

    def metrics(self, means: Scores, targets: Moments, baseline: tuple[float, float]) -> Scores:
        """`evaluate`'s results, from `scores` per row and y's mean and variance in training."""
        smse = error_ratio(means["mse"], targets.std[0] ** 2, targets.mean[0])
        found = {"rmse": np.sqrt(means["mse"]), "mae": means["mae"], "r2": 1 - smse}
        return found | {"nlpd": means["nlpd"]}

    def describe(self) -> tuple[str, str]:
        """A heading and a value, for the summary."""
        return "likelihood", self.name

    def mean_name(self, target: str) -> str:
        """What the predictive mean is called, for a target of this name."""
        return target

    # Parameters, by the same protocol as a kernel's.

    def values(self) -> Values:
        return {name: getattr(self, name) for name in self.learned}

    def with_values(self, values: Values) -> Self:
        """A copy with those of the values that are its own."""
        return replace(self, **{name: values[name] for name in self.learned if name in values})

    def steps(self) -> dict[str, Step]:
        """How the optimiser moves each learned parameter: by default, in its logarithm."""
        return dict.fromkeys(self.learned, Step())

    def log_prior(self) -> tuple[float, Values]:
        """What the optimiser adds to the objective, and its gradients."""
        return 0.0, {}

    def to_record(self) -> Values:
        return {"name": self.name, "fields": vars(self)}


def gauss_hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """(count, 1) quadrature nodes over a standard normal, and their (count,) weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes[:, None], weights / weights.sum()


NODES, WEIGHTS = gauss_hermite(24)


def errors(y: np.ndarray, predicted: np.ndarray) -> Scores:
    return {"mse": (y - predicted) ** 2, "mae": np.abs(y - predicted)}


def error_ratio(error: float, baseline: float, centre: float) -> float:
    """error / baseline. As in scikit-learn, a constant target gives 0 if it is met, and else 1."""
    return error / baseline if baseline else float(error > (1e-12 * centre) ** 2)


def refuse_targets(bad: np.ndarray, rows: Rows, problem: str) -> None:
    """Raise an error that names the first row for which `bad` is true, if there is one."""
    if bad.any():
        first = int(np.argmax(bad))
        raise ValueError(f"y, row {rows.number[first]}: {rows.y[first]:g} {problem}")
