"""What training and prediction ask of any kind of GP."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from zipfile import ZipFile

import numpy as np

from dsgp import memory
from dsgp.approximations.basis import Parameters
from dsgp.approximations.outliers import Outliers, far_rows
from dsgp.approximations.trend_basis import TrendEstimate
from dsgp.kernels.base import Values
from dsgp.likelihoods import Predictive
from dsgp.passes import Passes
from dsgp.passes.layout import Layout
from dsgp.rows import Rows

#: The kernel and the other sweeps over a block cost about as much as this many more columns.
_SWEEP_COLUMNS = 80
#: The M x M matrices that the driver holds at once.
_MATRICES = 16
#: The driver's sample has this many rows for each inducing point, within this many values.
_SAMPLE_PER_POINT, _SAMPLE_VALUES = 1024, 2**23
#: The automatic jitter is this share of noise / prior variance, within these limits.
_JITTER_SHARE, LEAST_JITTER, _MOST_JITTER = 3e-4, 1e-10, 1e-6
#: The rounding error that each row adds to a sum, as a share of the variance.
ROUNDING_A_ROW = 1e-15


class Posterior:
    """A GP given its training rows. Each method takes one block of n prepared rows."""

    parameters: Parameters
    #: The log objective over the training rows.
    objective: float
    #: The mean over the training rows of d, the prior variance that the model leaves unexplained.
    residual_variance: float = 0.0
    #: Whether a prediction uses the nearby training rows, and so follows detail at any scale.
    uses_neighbors: ClassVar[bool] = False
    #: The summary's measures take this share of their usual rows.
    diagnosis_share: ClassVar[float] = 1.0

    @property
    def layout(self) -> Layout:
        """How rows are best cut into blocks for this posterior."""
        return Layout(len(self.parameters.inducing))

    def mean(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latent function's (n,) mean and variance."""
        raise NotImplementedError

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The latent mean and variance at each of these training rows, given all the others."""
        raise NotImplementedError

    def predictive(
        self, rows: Rows, trend: Any, noisy: bool, left_out: bool = False, strict: bool = True
    ) -> Predictive:
        """The distribution of the targets, given the prior mean `trend` at these rows.

        If `strict`, a row to be `left_out` is refused if it is clearly not a training row.
        """
        mean, variance = self.left_out(rows) if left_out else self.moments(rows.x)
        if left_out and strict:
            refuse_unfitted(self.above_prior(rows.x, variance), rows)
        mean, variance = rows.with_effects(mean + trend, variance)
        return self.parameters.likelihood.predictive(rows, mean, variance, noisy)

    def above_prior(self, x: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Where a left-out variance is clearly above the prior's, which no training row's is."""
        prior = self.parameters.kernel.variances(x)[0]
        return variance > 2 * prior + self.parameters.prior_variance

    def noise(self, rows: Rows) -> Predictive:
        """For a target that is the function plus noise: the distribution of that noise."""
        zero = np.zeros(len(rows))
        return self.parameters.likelihood.predictive(rows, zero, zero, True)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The (n, n) latent covariance."""
        raise NotImplementedError

    def variance_of_sum(self, x: np.ndarray, weights: np.ndarray) -> float:
        """weights' covariance(x) weights, without that matrix."""
        raise NotImplementedError

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The (n, D) gradient of the mean."""
        raise NotImplementedError

    def slope_variance(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The (n,) variance of the function's derivative along a direction."""
        raise NotImplementedError

    def draws(self, count: int, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        """`count` functions from the posterior, as one map from x to (n, count) values."""
        raise NotImplementedError

    def estimated_trend(self) -> TrendEstimate | None:
        """The trend that it estimates by generalised least squares, if it does so."""
        return None

    def row_predictor(self) -> Callable[..., tuple[float, float] | None] | None:
        """A quick route to the moments at a single row, if there is one: see `one_row.py`."""
        return None

    def to_record(self) -> Values:
        raise NotImplementedError

    def outliers(self, passes: Passes) -> Outliers | None:
        """The training rows that it all but ignores, if it can do so. `passes` reads them all."""
        robust = self.parameters.likelihood.robust
        return passes.reduce(partial(far_rows, self), cost=2) if robust else None

    def coarse(self) -> "Posterior":
        """A posterior whose mean is about the same, and as quick as can be, for diagnostics."""
        return self

    def add_members(self, archive: ZipFile) -> None:
        """Write into a model's file whatever is too large for the record."""

    def describe(self) -> list[tuple[str, str]]:
        """Headings and values that the summary shows for this kind of posterior alone."""
        return []


@dataclass(frozen=True)
class Effort:
    """How much an evaluation may spend, and what it may start from. The default is exact."""

    #: The precision of the blocks. An approximation that cannot use it raises FloatingPointError.
    dtype: Any = np.float64
    #: The memory in which blocks may be kept from the first pass to the second.
    cache_bytes: int = 0
    #: For an iterative approximation: the posterior at nearby parameters to start from, the gain
    #: per row at which to stop, and the most passes.
    previous: Posterior | None = None
    tolerance: float = 1e-11
    max_passes: int = 300


class Evaluation(NamedTuple):
    objective: float
    gradients: Values
    #: None after a short cut that is good enough to steer a fit, but not to end one.
    posterior: Posterior | None


class Approximation:
    """A kind of GP. The defaults are those of a model with M inducing points."""

    #: Whether an evaluation repeats its pass until the posterior settles.
    iterative: ClassVar[bool] = False
    #: False where `Parameters.inducing` only says at which rows the prior variance is judged.
    has_inducing: ClassVar[bool] = True
    #: Whether its sums count each row by `Rows.weight`.
    takes_weights: ClassVar[bool] = False

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        """The posterior given the rows of `passes`."""
        raise NotImplementedError

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        """The objective and its gradient. Raises LinAlgError where the covariance is singular."""
        raise NotImplementedError

    def update(self, posterior: Any, passes: Passes) -> tuple[Posterior, int]:
        """The posterior given its old rows and these, and the count of new rows that it used."""
        raise NotImplementedError

    def grow(self, posterior: Any, passes: Passes, points: np.ndarray) -> tuple[Posterior, int]:
        """`update` for a model whose M was capped, with (n, D) new inputs to add to its points."""
        return self.update(posterior, passes)

    def load(self, record: Values, path: Path) -> Posterior:
        """The posterior whose `to_record` gave this, in the model file at `path`."""
        raise NotImplementedError

    def check_size(self, n_rows: int, n_inducing: int) -> None:
        """Refuse a fit whose matrices cannot be held in memory."""
        what = f"a fit with {n_inducing:,} inducing points"
        memory.check_square(what, n_inducing, _MATRICES, "use at most {}")

    def sample_size(self, n_rows: int, n_inducing: int, n_inputs: int) -> int:
        """The most rows that the driver holds."""
        wanted = _SAMPLE_PER_POINT * max(n_inducing, 32)
        return max(min(wanted, _SAMPLE_VALUES // (n_inputs + 2)), 4 * n_inducing)

    def race_rows(self, n_inducing: int) -> int:
        """The rows on which a fit's starts are compared."""
        return max(2048, 8 * n_inducing)

    def work(self, n_rows: int, n_inducing: int) -> float:
        """The relative cost of an evaluation."""
        return float(n_rows + n_inducing) * n_inducing * (n_inducing + _SWEEP_COLUMNS)

    def threads(self, passes: Passes) -> int:
        """How many threads share an evaluation."""
        return passes.threads(cost=4)

    def jitter(self, parameters: Parameters, least_noise: float) -> float:
        """Jitter costs up to jitter * variance / (2 s) nats a row, so it follows the noise.

        It is a power of ten, so that it changes seldom.
        """
        noise = parameters.noise_variance + least_noise
        wanted = _JITTER_SHARE * noise / (parameters.prior_variance or 1.0)
        wanted = min(max(wanted, LEAST_JITTER), _MOST_JITTER)
        return float(f"1e{math.floor(math.log10(wanted) + 1e-9)}")


def require_rows(n_usable: int, passes: Passes) -> None:
    if not n_usable:
        raise ValueError(f"there is no usable row, of {passes.n_rows}")


def refuse_unfitted(unfitted: np.ndarray, rows: Rows) -> None:
    if unfitted.any():
        raise ValueError(
            "loo is for the rows that the model was trained on, and row "
            f"{rows.number[np.argmax(unfitted)]} is not one of them: pass those rows as they were "
            "fitted, or score other rows with predict or evaluate"
        )
