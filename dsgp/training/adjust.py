"""Training one of several targets from the parameters that they share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from dsgp.approximations import Parameters, Posterior
from dsgp.training import choices, staged, vecchia
from dsgp.training.controls import Controls, Record, Result
from dsgp.training.data import TrainingData
from dsgp.training.detail import within_groups
from dsgp.training.settings import Settings

#: The shared fit has one row in this many, but at least this many for each inducing coordinate.
_THINNING, _ROWS_A_VALUE = 4, 16
#: A target's sample is such that its usual iterations take this share of one full fit's work.
_USUAL_ITERATIONS, _WORK_SHARE = 10, 1 / 16
#: It stops after this many iterations, or when this many have gained less than this a row.
_ITERATIONS, _WINDOW, _LEAST_GAIN = 50, 2, 1e-3
#: An input is all but switched off if its lengthscale is this many standard deviations.
_LONG = 5
#: Residuals depend on an input if, on this many rows, they differ between this many ranges of it
#: at this significance.
_TEST_ROWS, _BINS, _SIGNIFICANCE = 2048, 8, 1e-5


@dataclass(frozen=True)
class SharedStart:
    """A fit to a mixture of the targets. Its inducing inputs are in the data's units."""

    parameters: Parameters
    input_names: list[str]
    target_variance: float
    history: list[Record]
    stop_reason: str
    n_iter: int

    @staticmethod
    def suits(settings: Settings) -> bool:
        """Whether a mixture has the targets' likelihood."""
        return settings.noises == ["gaussian"] and settings.target_transform is None

    @staticmethod
    def rows_needed(settings: Settings, n_rows: int, n_inputs: int) -> int:
        """For the shared fit."""
        approximation, size = settings.approximation, settings.inducing_count(n_rows)
        n_values = size * n_inputs * approximation.has_inducing
        return max(n_rows // _THINNING, _ROWS_A_VALUE * n_values, approximation.race_rows(size))

    def train(
        self, settings: Settings, data: TrainingData, controls: Controls, warm: bool
    ) -> Result:
        """A target that the shared parameters turn out not to suit is fitted from scratch."""
        if data.preparation.encoding.names == self.input_names:
            scale, held = data.hint.variance / self.target_variance, "noise" in settings.held
            noise = settings.noise_variance if held else scale * self.parameters.noise_variance
            start = replace(
                settings,
                kernel=self.parameters.kernel.scaled(scale),
                noise_variance=noise,
                max_iter=min(settings.max_iter or _ITERATIONS, _ITERATIONS),
            )
            result = self._adjusted(start, data, replace(controls, checkpoint=None, callback=None))
            if not _misses_an_input(result.posterior.coarse(), result.data or data):
                return result._replace(
                    stop_reason=self.stop_reason, n_iter=self.n_iter, history=self.history
                )
        return self._from_scratch(settings, data, controls, warm)

    _from_scratch = staticmethod(choices.train)

    def _adjusted(self, start: Settings, data: TrainingData, controls: Controls) -> Result:
        """Adjust the parameters on a sample, then condition on all rows."""
        scores: list[float] = []

        def levelled_out(record: Record) -> bool:
            scores.append(record["objective_per_row"])
            return len(scores) > _WINDOW and scores[-1] - scores[-1 - _WINDOW] < _LEAST_GAIN

        method = "vfe" if start.method == "svgp" else start.method
        start = replace(start, method=method, inducing=self.parameters.inducing)
        sample = data.subset(slice(self._affordable_rows(start, data)))
        result = staged.train(start, sample, replace(controls, callback=levelled_out), True)
        if sample.n_rows == data.n_rows:
            return result
        found = result.posterior.parameters
        end = replace(
            start,
            kernel=found.kernel,
            inducing=found.inducing + data.preparation.trend.origin,
            noise_variance=found.noise_variance,
            max_iter=0,
        )
        return staged.train(end, data, controls, True)

    def _affordable_rows(self, settings: Settings, data: TrainingData) -> int:
        approximation, size = settings.approximation, len(self.parameters.inducing)
        spent = sum(approximation.work(record["rows"], size) for record in self.history)
        spent += self.n_iter * approximation.work(data.n_rows, size)
        rows, least = data.n_sample, approximation.race_rows(size)
        while (
            rows > least
            and _USUAL_ITERATIONS * approximation.work(rows, size) > _WORK_SHARE * spent
        ):
            rows = max(rows * 4 // 5, least)
        return rows


class VecchiaSharedStart(SharedStart):
    """The kernel's structure is shared. Each target chooses its transform, noise and neighbours."""

    @staticmethod
    def suits(settings: Settings) -> bool:
        return settings.target_transform in (None, "auto")

    @staticmethod
    def rows_needed(settings: Settings, n_rows: int, n_inputs: int) -> int:
        """All, since thinning would hide short ranges."""
        return n_rows

    _from_scratch = staticmethod(vecchia.train)

    def _adjusted(self, start: Settings, data: TrainingData, controls: Controls) -> Result:
        return vecchia.train(replace(start, tol=start.tol or _LEAST_GAIN), data, controls, True)


def shared_start_for(settings: Settings) -> type[SharedStart] | None:
    """None if the targets must be fitted one by one, or there is no kernel to learn."""
    kind = VecchiaSharedStart if settings.method == "vecchia" else SharedStart
    learns = settings.max_iter != 0 and "kernel" not in settings.held
    return kind if learns and kind.suits(settings) else None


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
