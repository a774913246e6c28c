"""Training one of several targets from the parameters that they share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from dsgp.approximations import Parameters, Posterior
from dsgp.training import choices, staged
from dsgp.training.controls import Controls, Record, Result
from dsgp.training.data import TrainingData
from dsgp.training.detail import within_groups
from dsgp.training.settings import Settings

#: A target's sample is such that its usual iterations take this share of one full fit's work.
_USUAL_ITERATIONS, _WORK_SHARE = 10, 1 / 16
#: It stops after this many iterations, or when this many have gained less than this a row.
_ITERATIONS, _WINDOW, _LEAST_GAIN = 50, 2, 1e-3
#: An input is all but switched off if its lengthscale is this many standard deviations.
_LONG = 5
#: Residuals depend on an input if, on this many rows, they differ between this many ranges of it
#: at this significance.
_TEST_ROWS, _BINS, _SIGNIFICANCE = 4096, 8, 1e-5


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
        """Whether there is a kernel to learn, under a likelihood that a mixture also has."""
        plain = (
            settings.method != "vecchia"
            and settings.noises == ["gaussian"]
            and settings.target_transform is None
        )
        return plain and settings.max_iter != 0 and "kernel" not in settings.held

    def train(
        self, settings: Settings, data: TrainingData, controls: Controls, warm: bool
    ) -> Result:
        """Adjust the parameters on a sample, then condition on all rows.

        A target that they do not suit is fitted from scratch.
        """
        if data.preparation.encoding.names != self.input_names:
            return choices.train(settings, data, controls, warm)
        scale, noise = data.hint.variance / self.target_variance, settings.noise_variance
        start = replace(
            settings,
            method="vfe" if settings.method == "svgp" else settings.method,
            kernel=self.parameters.kernel.scaled(scale),
            noise_variance=noise
            if "noise" in settings.held
            else scale * self.parameters.noise_variance,
            inducing=self.parameters.inducing,
            max_iter=min(settings.max_iter or _ITERATIONS, _ITERATIONS),
        )
        scores: list[float] = []

        def levelled_out(record: Record) -> bool:
            scores.append(record["objective_per_row"])
            return len(scores) > _WINDOW and scores[-1] - scores[-1 - _WINDOW] < _LEAST_GAIN

        quiet = replace(controls, checkpoint=None, callback=levelled_out)
        sample = data.subset(slice(self._affordable_rows(settings, data)))
        result = staged.train(start, sample, quiet, True)
        if _misses_an_input(result.posterior, data):
            return choices.train(settings, data, controls, warm)
        if sample.n_rows < data.n_rows:
            found = result.posterior.parameters
            end = replace(
                start,
                kernel=found.kernel,
                inducing=found.inducing + data.preparation.trend.origin,
                noise_variance=found.noise_variance,
                max_iter=0,
            )
            result = staged.train(end, data, quiet, True)
        return Result(result.posterior, self.stop_reason, self.n_iter, self.history)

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


def _misses_an_input(posterior: Posterior, data: TrainingData) -> bool:
    """Whether the residuals, or their sizes, depend on an input that is switched off.

    No gradient would bring that input back. The test is a one-way analysis of variance.
    """
    rows, scale = data.sample.take(slice(_TEST_ROWS)), data.hint.scale
    residuals = rows.y - posterior.mean(rows.x)
    for x in rows.x.T[posterior.parameters.kernel.sensitivity(len(scale)) * scale < 1 / _LONG]:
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
