"""Makes the trials of a Vecchia fit: their start values, and their runs on blocks of the pool."""

from dataclasses import replace

import numpy as np

from dsgp.approximations import Parameters
from dsgp.approximations.vecchia.blocks import Blocks
from dsgp.kernels import Hint
from dsgp.likelihoods import Gaussian
from dsgp.training import inducing
from dsgp.training.candidates import Candidate
from dsgp.training.data import TrainingData
from dsgp.training.kernel_words import kernel_words
from dsgp.training.run import Run
from dsgp.training.settings import Settings
from dsgp.training.vecchia.learner import Learner
from dsgp.training.vecchia.pool import Pool
from dsgp.training.vecchia.runs import BlockMinibatchRun
from dsgp.training.vecchia.validation import Trial

#: A run stops at this gain per row and iteration, unless it is given another.
LOOSE = 1e-3
#: The usual rows of context for a block, and the neighbours with which trials are compared.
CONTEXT, TRIAL_NEIGHBOURS = 64, 48
#: Inducing inputs are chosen among this many rows.
_INDUCING_POOL = 4096
#: A minibatch has this many rows, and a run's minibatches are drawn from at most this many.
_MINIBATCH, _MOST_CLIMBED = 512, 2**15
_JITTER = 1e-6
#: A run on blocks of fewer flops than this gets more iterations, up to this many times as many.
_CHEAP, _MOST_EFFORT = 1e8, 6


class Fitter:
    def __init__(self, settings: Settings, data: TrainingData, learner: Learner) -> None:
        self.settings, self.learner = settings, learner
        self.pool = Pool.of(data, data.sample)

    def start(self, stretch: float | None = None, pool: Pool | None = None) -> Trial:
        """The plain kernel at start values. `stretch` is its lengthscale in standard deviations."""
        pool, given = pool or self.pool, self.settings
        hint, encoding = self.hint(pool), pool.data.preparation.encoding
        stretch = stretch or np.sqrt(np.count_nonzero(hint.spread) or 1)
        hint = replace(hint, stretch=np.full(len(hint.spread), stretch))
        candidate = Candidate.plain(encoding) if given.automatic_kernel else None
        kernel = candidate.start(hint) if candidate else given.start_kernel.resolve(hint)
        noise = 0.1 * hint.variance if given.noise_variance is None else float(given.noise_variance)
        jitter = _JITTER if given.jitter == "auto" else float(given.jitter)
        parameters = Parameters(kernel, hint.x[:0], Gaussian(noise), jitter)
        return Trial(pool, candidate, parameters, -np.inf, self._given_or(TRIAL_NEIGHBOURS))

    def with_inducing(self, best: Trial, count: int) -> Trial:
        parameters, sample, given = best.parameters, best.pool.data.sample, self.settings.inducing
        count = len(inducing.distinct(sample.x, count)) if count else 0
        if not isinstance(given, str):
            z = given - best.pool.data.preparation.trend.origin
        elif count:
            strategy, noise = "kmeans" if given == "auto" else given, parameters.noise_variance
            z = inducing.choose(strategy, sample, count, parameters.kernel, noise, _INDUCING_POOL)
        else:
            z = sample.x[:0]
        return replace(best, parameters=replace(parameters, inducing=z))

    def refit(
        self, stage: str, trial: Trial, rows: int, iterations: int, tol: float = LOOSE
    ) -> Trial:
        """From the trial's parameters, on blocks whose neighbours are found anew under them."""
        return self._fit(stage, trial, self._blocks(trial, rows), iterations, tol)

    def climb(self, stage: str, trial: Trial, steps: int) -> Trial:
        """`refit` by minibatches, each of rows that the earlier ones did not have, if there are."""
        kernel, context = trial.parameters.kernel, self._given_or(CONTEXT)
        rows = min(steps * _MINIBATCH, _MOST_CLIMBED)
        blocks = trial.pool.blocks(kernel, context, rows, False, 2 * _MINIBATCH)
        return self._fit(stage, trial, blocks, steps, 0.0, kind=BlockMinibatchRun)

    def _fit(
        self,
        stage: str,
        trial: Trial,
        blocks: list[Blocks],
        iterations: int,
        tol: float,
        name: str | None = None,
        trend: str = "zero",
        kind: type[Run] = Run,
    ) -> Trial:
        name = name or (
            ", ".join(kernel_words(trial.parameters.kernel)) if trial.candidate else "given"
        )
        # Few rows are cheap, and their likelihood may rise slowly for long, as with no noise.
        effort = int(np.clip(_CHEAP / sum(group.flops for group in blocks), 1, _MOST_EFFORT))
        data, hint = trial.pool.data, self.hint(trial.pool)
        limits = iterations * effort, tol / effort
        float32 = trial.pool.dtype == np.float32
        found = self.learner.optimise(
            (stage, name), trial.parameters, blocks, data, hint, limits, trend, kind, float32
        )
        return replace(trial, parameters=found.parameters, score=found.score)

    def _blocks(self, trial: Trial, rows: int, context: int = CONTEXT) -> list[Blocks]:
        context = self._given_or(context)
        return trial.pool.blocks(trial.parameters.kernel, context, rows, all_rows=False)

    def _given_or(self, n_neighbors: int) -> int:
        """The user's count of neighbours, kept between 16 and `n_neighbors`; or else that."""
        given = self.settings.n_neighbors
        return n_neighbors if given == "auto" else min(max(int(given), 16), n_neighbors)

    def hint(self, pool: Pool) -> Hint:
        hint = pool.data.hint
        return replace(hint, variance=pool.spread**2) if len(pool.outliers) else hint
