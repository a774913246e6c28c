"""Training one of several targets from the parameters that they share."""

from dataclasses import replace

import numpy as np
from scipy import special

from dsgp.approximations import Parameters, Posterior
from dsgp.training import choices, staged, vecchia
from dsgp.training.controls import Controls, Record, Result
from dsgp.training.data import TrainingData
from dsgp.training.detail import within_groups
from dsgp.training.settings import Settings
from dsgp.training.vecchia.adjustment import Adjustment
from dsgp.training.vecchia.learner import Learner
from dsgp.training.vecchia.search import Search

#: The shared fit stops at this gain a row and iteration.
_LEAST_GAIN = 1e-3
#: A target stops once this many iterations have gained less than this a row, on average: on the
#: first sample, and on the larger one. It has at most `_ITERATIONS` on each.
_FIRST_STOP, _SECOND_STOP, _ITERATIONS = (2, 2e-3), (4, 5e-4), 100
#: Inducing points are scarce if they leave this share of the noise variance unexplained.
_SCARCE = 0.05
#: The larger sample has one row in this many, but at least this many for each inducing coordinate.
_THINNING, _ROWS_A_VALUE = 4, 64
#: The exact GP's sample is this share of the rows, which takes a sixteenth of the work.
_EXACT_SHARE = 0.4
#: A target's signal may have been taken for noise if the share of its variance that is explained
#: is below this multiple of the mixture's, and the mixture's is above the second.
_COLLAPSED, _SOME_SIGNAL = 0.5, 0.1
#: An input is all but switched off if its lengthscale is this many standard deviations.
_LONG = 5
#: An inducing point this many lengthscales beyond the rows is lost, and this share may be.
_LOST, _MOST_LOST = 3, 0.15
#: Residuals depend on an input if, on this many rows, they differ between this many ranges of it
#: at this significance.
_TEST_ROWS, _BINS, _SIGNIFICANCE = 2048, 8, 1e-5


class SharedStart:
    """Two trainers: `learn` for a mixture of the targets, and after that `train` for each."""

    #: What `learn` found, and the rows as it saw them.
    result: Result
    data: TrainingData

    @staticmethod
    def suits(settings: Settings) -> bool:
        """Whether a mixture has the targets' likelihood."""
        return settings.noises == ["gaussian"] and settings.target_transform is None

    @staticmethod
    def rows_needed(settings: Settings, n_rows: int) -> int:
        """For the shared fit, and for each target's first sample."""
        approximation = settings.approximation
        rows = approximation.race_rows(settings.inducing_count(n_rows))
        return rows if approximation.has_inducing else max(rows, int(_EXACT_SHARE * n_rows))

    def learn(
        self, settings: Settings, data: TrainingData, controls: Controls, warm: bool
    ) -> Result:
        settings = replace(settings, tol=settings.tol or _LEAST_GAIN)
        self.result = self._learned(settings, data, controls, warm)
        self.data = self.result.data or data
        return self.result

    def train(
        self, settings: Settings, data: TrainingData, controls: Controls, warm: bool
    ) -> Result:
        """A target that the shared parameters turn out not to suit is fitted from scratch."""
        if data.preparation.encoding.names == self.data.preparation.encoding.names:
            found = self._adjusted(
                settings, data, replace(controls, checkpoint=None, callback=None)
            )
            if self._succeeded(found.posterior, found.data or data):
                return self.result._replace(posterior=found.posterior, data=found.data)
        return self._from_scratch(settings, data, controls, warm)

    _learned = _from_scratch = staticmethod(choices.train)

    def _succeeded(self, posterior: Posterior, data: TrainingData) -> bool:
        explained = _explained(posterior, data)
        by_shared = _explained(self.result.posterior, self.data)
        collapsed = by_shared > _SOME_SIGNAL and explained < _COLLAPSED * by_shared
        lost = _has_lost_points(posterior.parameters, data.sample.x)
        return not (collapsed or lost or _misses_an_input(posterior.coarse(), data))

    def _adjusted(self, settings: Settings, data: TrainingData, controls: Controls) -> Result:
        """Adjust the parameters on a sample, then condition on all rows.

        Scarce inducing points have to suit the target, and it takes a larger sample to place them.
        """
        shared, held = self.result.posterior.parameters, "noise" in settings.held
        scale = data.hint.variance / self.data.hint.variance
        noise = settings.noise_variance if held else scale * shared.noise_variance
        start = replace(
            settings,
            method="vfe" if settings.method == "svgp" else settings.method,
            kernel=shared.kernel.scaled(scale),
            inducing=shared.inducing + self.data.preparation.trend.origin,
            noise_variance=noise,
            max_iter=min(settings.max_iter or _ITERATIONS, _ITERATIONS),
        )
        rows = self.rows_needed(start, data.n_rows)
        result, start = _climbed(start, data, rows, _FIRST_STOP, controls)
        if (
            result.posterior.residual_variance
            > _SCARCE * result.posterior.parameters.noise_variance
        ):
            rows = max(data.n_rows // _THINNING, _ROWS_A_VALUE * start.inducing.size)
            result, start = _climbed(start, data, rows, _SECOND_STOP, controls)
        if min(rows, data.n_sample) >= data.n_rows:
            return result
        return staged.train(replace(start, max_iter=0), data, controls, True)


def _climbed(
    start: Settings, data: TrainingData, rows: int, stop: tuple[int, float], controls: Controls
) -> tuple[Result, Settings]:
    """A fit to the sample's first rows, and the settings that start where it ended."""
    window, least = stop
    scores: list[float] = []

    def levelled_out(record: Record) -> bool:
        scores.append(record["objective_per_row"])
        return len(scores) > window and scores[-1] - scores[-1 - window] < window * least

    sample = data.subset(slice(rows))
    result = staged.train(start, sample, replace(controls, callback=levelled_out), True)
    found = result.posterior.parameters
    inducing = found.inducing + data.preparation.trend.origin
    return result, replace(
        start, kernel=found.kernel, inducing=inducing, noise_variance=found.noise_variance
    )


class VecchiaSharedStart(SharedStart):
    """The kernel's structure is shared. Each target chooses its transform and its kind of noise."""

    @staticmethod
    def suits(settings: Settings) -> bool:
        return settings.target_transform in (None, "auto")

    @staticmethod
    def rows_needed(settings: Settings, n_rows: int) -> int:
        """All, since thinning would hide short ranges."""
        return n_rows

    _from_scratch = staticmethod(vecchia.train)

    def _learned(
        self, settings: Settings, data: TrainingData, controls: Controls, warm: bool
    ) -> Result:
        """A start needs no pass over all the rows, and no calibration."""
        learner = Learner(settings, controls)
        self.trial = best = vecchia.chosen(Search(settings, data, learner), warm)
        found = learner.outcome, learner.n_iter, learner.history
        return Result(best.posterior, *found, best.pool.data)

    def _adjusted(self, settings: Settings, data: TrainingData, controls: Controls) -> Result:
        search = Adjustment(settings, data, Learner(settings, controls), self.trial)
        return vecchia.finished(search, warm=False)


def shared_start_for(settings: Settings) -> SharedStart | None:
    """None if the targets must be fitted one by one, or there is no kernel to learn."""
    kind = VecchiaSharedStart if settings.method == "vecchia" else SharedStart
    learns = settings.max_iter != 0 and "kernel" not in settings.held
    return kind() if learns and kind.suits(settings) else None


def _explained(posterior: Posterior, data: TrainingData) -> float:
    """The share of the target's variance that is not noise."""
    return 1 - posterior.parameters.noise_variance / data.hint.variance


def _has_lost_points(parameters: Parameters, x: np.ndarray) -> bool:
    """Points may stray along an input that is off, and be far from any row once it is on."""
    z = parameters.inducing
    beyond = (z - z.clip(x.min(axis=0), x.max(axis=0))) * parameters.kernel.sensitivity(z.shape[1])
    return bool(np.sum(np.linalg.norm(beyond, axis=1) > _LOST) > _MOST_LOST * len(z))


def _misses_an_input(posterior: Posterior, data: TrainingData) -> bool:
    """Whether the residuals, or their sizes, depend on an input that is switched off.

    No gradient would bring that input back. The test is a one-way analysis of variance.
    """
    rows, scale = data.sample.take(slice(_TEST_ROWS)), data.hint.scale
    off = posterior.parameters.kernel.sensitivity(len(scale)) * scale < 1 / _LONG
    if not off.any():
        return False
    residuals = rows.y - posterior.mean(rows.x)
    for x in rows.x.T[off]:
        bins = np.searchsorted(np.sort(x), x) * _BINS // len(x)
        for values in (residuals, np.abs(residuals)):
            (within, count), total = within_groups(bins, values), len(x) * values.var()
            testable = 1 < count < len(x) and total > within
            if (
                testable
                and special.betainc((len(x) - count) / 2, (count - 1) / 2, within / total)
                < _SIGNIFICANCE
            ):
                return True
    return False
