"""What the optimiser sees of a model: an objective on the first n rows of a sample, or on all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgp.approximations import Approximation, Effort, Evaluation, Parameters, Posterior
from dsgp.training.data import TrainingData
from dsgp.training.stages import Stage

#: While the parameters move, an iterative approximation makes at most this many passes at each.
_PASSES_A_STEP = 12


@dataclass(frozen=True)
class Problem:
    approximation: Approximation
    data: TrainingData
    #: None to let it follow the noise.
    fixed_jitter: float | None
    #: The least variance with which a row measures the function, apart from the learned noise.
    least_noise: float

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, previous: Posterior | None
    ) -> Evaluation:
        """Raises LinAlgError or FloatingPointError if it cannot be done in this precision."""
        tolerance = min(max(stage.tol / 20, 1e-11), 1e-4)
        passes = self.data.passes(stage.rows, len(parameters.inducing))
        effort = Effort(dtype, passes.layout.cache_bytes, previous, tolerance, _PASSES_A_STEP)
        return self.approximation.differentiate(passes, parameters, effort)

    def condition(self, parameters: Parameters, previous: Posterior | None = None) -> Posterior:
        """The posterior on all rows, or an error that says what to change."""
        n_rows = self.data.n_rows
        # Each pass over many rows is costly, so their tolerance is looser.
        effort = Effort(previous=previous, tolerance=min(1e-16 * n_rows**2, 1e-6) + 1e-12)
        passes = self.data.passes(n_rows, len(parameters.inducing))
        try:
            with np.errstate(all="ignore"):
                posterior = self.approximation.condition(passes, parameters, effort)
            if np.isfinite(posterior.objective):
                return posterior
        except np.linalg.LinAlgError:
            pass
        raise singular(parameters)

    def jitter(self, parameters: Parameters) -> float:
        if self.fixed_jitter is not None:
            return self.fixed_jitter
        return self.approximation.jitter(parameters, self.least_noise)

    def threads(self, n: int, n_inducing: int) -> int:
        """How many threads would share an evaluation on n rows just now."""
        return self.approximation.threads(self.data.new_passes(n, n_inducing))


def singular(parameters: Parameters) -> ValueError:
    return ValueError(
        "the covariance is singular or overflows at "
        f"noise_variance={parameters.noise_variance:.3g}, "
        f"jitter={parameters.jitter:.3g} and {parameters.kernel!r}: raise the noise variance or "
        "the jitter, or leave them and the kernel's values to be found"
    )
