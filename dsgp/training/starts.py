"""The starts that are raced. Each differs only in values that the user left out."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsgp.approximations import Parameters
from dsgp.approximations.base import ROUNDING_A_ROW
from dsgp.kernels import Hint, Kernel
from dsgp.likelihoods import Gaussian, Likelihood
from dsgp.rows import Rows
from dsgp.training import detail, inducing
from dsgp.training.parameter_vector import ParameterVector
from dsgp.training.pilot import PilotProblem
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.settings import Settings
from dsgp.training.stages import FEW_ROWS, Stage

#: The "short" start's lengthscales are this share of the plain start's.
_SHORT = 0.25
#: The spacing of the rows makes a start if it is under this share of the short lengthscales.
_CLOSE = 2 / 3
#: A start that is fine in one input has this multiple of the plain lengthscales in the others.
_LONG = 3.0
#: The noise starts at this share of the target's variance, or at the second if it is low.
_NOISE, _LOW_NOISE = 0.1, 1e-3
#: Starts for a smooth function with little noise: a multiple of the plain lengthscales, then the
#: kernel's variance and the noise as multiples of the target's variance.
_SMOOTH = ((0.5, 1, 1e-6), (2, 1, 1e-3), (1, 30, 1e-6), (2, 1000, 1e-4))
#: Up to this many rows, a fit can afford all the smooth starts.
_VERY_FEW_ROWS = 64
#: Inducing inputs are chosen among this many rows for each, and at least this many in all: by
#: default, and by a named strategy.
_AUTO_POOL, _NAMED_POOL = (8, 2048), (4, 2**14)
#: With this many inputs, inducing points that start at random can miss the few that matter.
_MANY_INPUTS = 6
#: The pilot's rows and iterations. A second step tries again any inputs that the first left off.
_PILOT = ((512, 12), (2048, 10))
#: The iterations in which the pilot's inducing inputs move alone.
_SETTLING = 12
#: The pilot starts at this share of the plain lengthscales, and this multiple of the plain noise.
_PILOT_LENGTH, _PILOT_NOISE = 0.5, 3
#: Its second step starts with lengthscales of at most this many standard deviations, and with at
#: least this share of the first step's variance.
_PILOT_LONGEST, _PILOT_LEAST_VARIANCE = 10, 0.1
#: A pilot stops at this gain a row, and may make this many more evaluations than iterations.
_PILOT_TOLERANCE, _PILOT_RETRIES = 1e-3, 4
#: A few inducing points need lengthscales this many times as long as an exact GP does.
_SPARSE_LENGTHS = 2
#: In standard deviations: a lengthscale that switches an input off, and one that brings it back.
_OFF, _ON = 30.0, 5.0
#: The least noise, as a share of the target's variance.
_LEAST_NOISE = 1e-10


@dataclass(frozen=True)
class Starts:
    """What the user gave, and the sample from which the rest is found."""

    kernel: Kernel
    noise_variance: float | None
    #: An array, the name of a strategy, or "auto".
    inducing: np.ndarray | str
    fixed: Collection[str]
    problem: Problem

    @classmethod
    def of(cls, settings: Settings, problem: Problem) -> Self:
        noise = None if settings.noise_variance is None else float(settings.noise_variance)
        return cls(settings.start_kernel, noise, settings.inducing, settings.held, problem)

    @property
    def sample(self) -> Rows:
        return self.problem.data.latent_sample

    @property
    def hint(self) -> Hint:
        return self.problem.data.hint

    @property
    def has_free_lengthscale(self) -> bool:
        """Whether there is a lengthscale to guess, and so more than one start."""
        guesses = self._resolved(self._plain_stretch), self._resolved(_SHORT * self._plain_stretch)
        return "kernel" not in self.fixed and not _same(*guesses)

    @property
    def all_fixed(self) -> bool:
        kernel = self._resolved(self._plain_stretch)
        learns_kernel = "kernel" not in self.fixed and kernel.steps(self.hint)
        learns_noise = "noise" not in self.fixed and self._likelihood(self._noise).steps()
        return not (learns_kernel or learns_noise) and "inducing" in self.fixed

    def plain(self, size: int) -> Parameters:
        kernel = self._resolved(self._plain_stretch)
        return self.with_inducing(kernel, self._likelihood(self._noise), size)

    def all(self, size: int, out_of_time: Callable[[], bool]) -> dict[str, Parameters]:
        """Every start that differs from the others, by name. Fewer, if time runs out."""
        plain = self.plain(size)
        found = {"plain": plain}

        def add(name: str, kernel: Kernel, noise: float) -> None:
            likelihood = self._likelihood(noise)
            rivals = (p for p in found.values() if p.noise_variance == likelihood.noise_variance)
            if not (out_of_time() or any(_same(kernel, other.kernel) for other in rivals)):
                if "inducing" in self.fixed:
                    found[name] = self._jittered(Parameters(kernel, plain.inducing, likelihood))
                else:
                    found[name] = self.with_inducing(kernel, likelihood, size)

        if not self.has_free_lengthscale:
            return found
        for guess in self._guesses(size):
            add(*guess)
        if self._has_pilot:
            pilot = self._pilot(plain, out_of_time)
            add("pilot", pilot.kernel, pilot.noise_variance)
        if "pilot" in found and "inducing" not in self.fixed:
            # Until the points suit the kernel, the bound gains most by switching weak inputs off.
            run = self.run("pilot", found["pilot"], "kernel")
            rows = min(_PILOT[-1][0], len(self.sample))
            found["pilot"] = _optimise(run, self.problem, rows, _SETTLING, out_of_time)
        # The likeliest winner goes first, so that the others can stop once they follow it.
        return dict(sorted(found.items(), key=lambda item: item[0] != "pilot"))

    def with_inputs_restored(self, found: Parameters, size: int) -> Parameters | None:
        """A new start near `found`, with the inputs that it switched off back on, if there are any.

        Few rows cannot show a weak input, and once it is off no gradient brings it back.
        """
        if not (self.has_free_lengthscale and self._switched_off(found, _OFF)):
            return None
        hint = replace(self.hint, stretch=1 / np.maximum(self._inverse_lengths(found), 1 / _ON))
        kernel = self.kernel.resolve(replace(hint, variance=found.prior_variance))
        return self.with_inducing(kernel, found.likelihood, size)

    def with_inducing(self, kernel: Kernel, likelihood: Likelihood, size: int) -> Parameters:
        """These hyperparameters, with `size` inducing inputs that suit them."""
        noise = likelihood.noise_variance or self._noise
        if isinstance(self.inducing, np.ndarray):
            z = self.inducing
        else:
            auto = self.inducing == "auto"
            each, least = _AUTO_POOL if auto else _NAMED_POOL
            strategy, pool = "kmeans" if auto else self.inducing, max(each * size, least)
            z = inducing.choose(strategy, self.sample, size, kernel, noise, pool)
        return self._jittered(Parameters(kernel, z, likelihood))

    def run(self, name: str, start: Parameters, *fixed: str) -> Run:
        """A run from `start`, which holds `fixed` as well as what the user fixed."""
        floor = noise_floor(self.problem.data.n_rows, self.hint.variance, start.prior_variance)
        return Run.of(name, ParameterVector.at(start, self.hint, {*self.fixed, *fixed}, floor))

    @property
    def _plain_stretch(self) -> np.ndarray:
        return np.full(len(self.hint.spread), np.sqrt(np.count_nonzero(self.hint.spread) or 1))

    @property
    def _noise(self) -> float:
        return _NOISE * self.hint.variance if self.noise_variance is None else self.noise_variance

    @property
    def _has_pilot(self) -> bool:
        return bool(np.count_nonzero(self.hint.spread) >= _MANY_INPUTS)

    @property
    def _guesses_noise(self) -> bool:
        return self.noise_variance is None and "noise" not in self.fixed

    def _guesses(self, size: int) -> Iterator[tuple[str, Kernel, float]]:
        """The name, kernel and noise variance of each start besides the plain one and the pilot."""
        hint, plain, approximation = self.hint, self._plain_stretch, self.problem.approximation
        if not self._has_pilot or self.problem.data.n_rows <= FEW_ROWS:  # a pilot starts short
            yield "short", self._resolved(_SHORT * plain), self._noise
        n_points = size if approximation.has_inducing else approximation.race_rows(size)
        spacing = detail.spacing((hint.x / hint.scale)[:, hint.spread > 0], n_points)
        close = self._resolved(np.full_like(plain, spacing))
        if spacing < _CLOSE * _SHORT * plain[0]:
            yield "spacing", close, self._noise
        fine = detail.by_bins(hint, size)
        if self.problem.data.n_rows <= min(FEW_ROWS, 2 * size):
            fine |= detail.by_neighbors(hint)
            yield from self._low_noise_guesses(close)
        for column, length in fine.items():
            stretch = _LONG * plain
            stretch[column] = length
            name = hint.names[column] if hint.names else f"input {column}"
            yield f"fine in {name}", self._resolved(stretch), self._noise

    def _low_noise_guesses(self, close: Kernel) -> Iterator[tuple[str, Kernel, float]]:
        """Few rows may be explained as well by no noise as by much, with a dip between the two."""
        if not (self._guesses_noise and "noise_variance" in self._likelihood(self._noise).learned):
            return
        hint = self.hint
        yield "low noise", close, _LOW_NOISE * hint.variance
        count = len(_SMOOTH) if self.problem.data.n_rows <= _VERY_FEW_ROWS else 1
        for number, (length, variance, noise) in enumerate(_SMOOTH[:count], 1):
            guess = replace(
                hint, stretch=length * self._plain_stretch, variance=variance * hint.variance
            )
            yield f"smooth {number}", self.kernel.resolve(guess), noise * hint.variance

    def _likelihood(self, noise: float) -> Likelihood:
        """The fit's likelihood with this noise variance, if it has one."""
        return self.problem.data.preparation.likelihood.with_values({"noise_variance": noise})

    def _resolved(self, stretch: np.ndarray) -> Kernel:
        return self.kernel.resolve(replace(self.hint, stretch=stretch))

    def _inverse_lengths(self, found: Parameters) -> np.ndarray:
        """(D,), with the inputs measured in standard deviations."""
        return found.kernel.sensitivity(len(self.hint.spread)) * self.hint.scale

    def _switched_off(self, found: Parameters, length: float) -> bool:
        """Whether an input that the kernel reads has a longer lengthscale than this."""
        inverse = self._inverse_lengths(found)[self.hint.spread > 0]
        return bool(((inverse > 0) & (inverse < 1 / length)).any())

    def _jittered(self, parameters: Parameters) -> Parameters:
        return replace(parameters, jitter=self.problem.jitter(parameters))

    def _pilot(self, plain: Parameters, out_of_time: Callable[[], bool]) -> Parameters:
        """Hyperparameters from exact GPs with Gaussian noise, on a few rows' latent values."""
        stretch, found = _PILOT_LENGTH * self._plain_stretch, plain
        variance, noise = self.hint.variance, self._noise
        if self._guesses_noise:
            noise *= _PILOT_NOISE
        for rows, iterations in _PILOT:
            problem = PilotProblem.of(self.problem.data, rows, 1 / (stretch * self.hint.scale))
            kernel = self.kernel.resolve(replace(self.hint, stretch=stretch, variance=variance))
            run = self.run("pilot", Parameters(kernel, plain.inducing, Gaussian(noise)), "inducing")
            found = _optimise(run, problem, min(rows, len(self.sample)), iterations, out_of_time)
            # An input that is switched off has no gradient to bring it back, so stop short of that.
            stretch = 1 / np.maximum(self._inverse_lengths(found), 1 / _PILOT_LONGEST)
            variance = max(found.prior_variance, _PILOT_LEAST_VARIANCE * variance)
            noise = found.noise_variance
            if rows >= len(self.sample) or not self._switched_off(found, _PILOT_LONGEST):
                break
        if "inducing" in self.fixed:
            return found
        values = found.values()
        lengths = (name for name in run.vector.steps if name.endswith("lengthscale"))
        return found.with_values({name: _SPARSE_LENGTHS * values[name] for name in lengths})


def noise_floor(n_rows: int, target_variance: float, prior_variance: float) -> float:
    """The least noise variance that is not lost in the objective's rounding error."""
    rounding = ROUNDING_A_ROW * n_rows
    return max(max(_LEAST_NOISE, rounding) * target_variance, rounding * prior_variance)


def _optimise(
    run: Run, problem: Problem, rows: int, iterations: int, out_of_time: Callable[[], bool]
) -> Parameters:
    evaluations = iterations + _PILOT_RETRIES
    stage = Stage("pilot", rows, 0, iterations, evaluations, _PILOT_TOLERANCE, 1, False, 0)
    while not (run.outcome(stage) or out_of_time()):
        run.step(problem, stage)
    return run.parameters


def _same(first: Kernel, second: Kernel) -> bool:
    others = second.values()
    return all(np.array_equal(value, others[name]) for name, value in first.values().items())
