"""The short search of one of several targets, from a trial that was fitted to their mixture."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from dsgp.training.cycles import Cycles
from dsgp.training.data import TrainingData
from dsgp.training.settings import Settings
from dsgp.training.vecchia.learner import Learner
from dsgp.training.vecchia.pool import Pool
from dsgp.training.vecchia.search import Search
from dsgp.training.vecchia.seasons import learned_cycles
from dsgp.training.vecchia.validation import Trial

#: The parameters are adjusted on this many rows, in at most this many iterations. A target that is
#: still gaining then gets this many minibatches.
_ROWS, _ITERATIONS, _STEPS = 2048, 8, 40
#: A target makes its own choices if its noise is a share of its variance that is below this
#: multiple of the mixture's, and its squared errors are at least the second multiple of its noise.
_CLEANER, _IMPROVABLE = 0.5, 1.25


class Adjustment(Search):
    """Its trials have no candidate, so the steps that choose a kernel leave them as they are."""

    calibration_neighbours: ClassVar[int] = 48

    def __init__(
        self, settings: Settings, data: TrainingData, learner: Learner, shared: Trial
    ) -> None:
        super().__init__(settings, data, learner)
        self.shared, self.chooses = shared, False

    def race(self, robust: bool) -> Trial:
        pool, shared = self.first_pool(robust), self.shared.parameters
        scale = self._variance(pool) / self._variance(self.shared.pool)
        start = self.start(pool=pool)
        parameters = replace(start.parameters, kernel=shared.kernel.scaled(scale))
        if "noise" not in self.settings.held:
            parameters = parameters.with_values({"noise_variance": scale * shared.noise_variance})
        start = replace(start, candidate=None, parameters=parameters)
        # A random sample of more rows would hide the short ranges: `on_patches` adjusts those.
        return self.refit("adjust", start, _ROWS, _ITERATIONS) if pool.data.scan.complete else start

    def polish(self, best: Trial) -> Trial:
        candidate, gaining = self.shared.candidate, self.learner.outcome == "max_iter"
        if isinstance(candidate, Cycles):
            return replace(learned_cycles(self, best, candidate), candidate=None)
        self.chooses = self.may_choose and self._is_clean(best)
        if self.chooses:
            best = replace(best, candidate=candidate)
            return super().polish(self.smoothness(best) if candidate else best)
        return self.climb("last", best, _STEPS) if gaining and not best.pool.is_small else best

    def neighbours(self, best: Trial) -> Trial:
        if self.chooses or best.pool.is_small:
            return super().neighbours(best)
        return replace(best, n_neighbors=self.shared.n_neighbors)

    def inducing_points(self, best: Trial) -> Trial:
        if self.chooses:
            return super().inducing_points(best)
        return self.with_inducing(best, len(self.shared.parameters.inducing))

    def _is_clean(self, best: Trial) -> bool:
        """Whether it may show detail that the mixture's noise hides, and gain by following it."""
        own, shared = (
            t.parameters.noise_variance / self._variance(t.pool) for t in (best, self.shared)
        )
        noise = best.parameters.noise_variance
        return own < _CLEANER * shared and np.mean(best.errors**2) > _IMPROVABLE * noise

    def _variance(self, pool: Pool) -> float:
        return self.hint(pool).variance
