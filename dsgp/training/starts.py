"""The starts that are raced. Each differs only in values that the user left out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsgp.approximations import Parameters
from dsgp.kernels import Hint, Kernel
from dsgp.likelihoods import Gaussian, Likelihood
from dsgp.rows import Rows
from dsgp.training import inducing
from dsgp.training.parameter_vector import ParameterVector
from dsgp.training.pilot import PilotProblem
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.settings import Settings
from dsgp.training.stages import Stage

#: With this many inputs, inducing points that start at random can miss the few that matter.
_MANY_INPUTS = 6
#: The pilot's rows and iterations. The second step recovers inputs too weak for the first.
_PILOT = ((512, 12), (2048, 10))
#: The iterations in which the pilot's inducing inputs move alone.
_SETTLING = 12
#: In standard deviations: a lengthscale that switches an input off, and one that brings it back.
_OFF, _ON = 30.0, 5.0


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
        guesses = self._resolved(self._plain_stretch), self._resolved(self._plain_stretch / 4)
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
            if not (out_of_time() or any(_same(kernel, other.kernel) for other in found.values())):
                likelihood = self._likelihood(noise)
                if "inducing" in self.fixed:
                    found[name] = self._jittered(Parameters(kernel, plain.inducing, likelihood))
                else:
                    found[name] = self.with_inducing(kernel, likelihood, size)

        if not self.has_free_lengthscale:
            return found
        add("short", self._resolved(self._plain_stretch / 4), self._noise)
        for column, length in self._fine_inputs(size):
            stretch = 3 * self._plain_stretch
            stretch[column] = length
            name = self.hint.names[column] if self.hint.names else f"input {column}"
            add(f"fine in {name}", self._resolved(stretch), self._noise)
        if np.count_nonzero(self.hint.spread) >= _MANY_INPUTS:
            pilot = self._pilot(plain, out_of_time)
            add("pilot", pilot.kernel, pilot.noise_variance)
        if "pilot" in found and "inducing" not in self.fixed:
            # Until the points suit the kernel, the bound gains most by switching weak inputs off.
            run = self.run("pilot", found["pilot"], "kernel")
            rows = min(_PILOT[-1][0], len(self.sample))
            found["pilot"] = _optimise(run, self.problem, rows, _SETTLING, out_of_time)
        return found

    def with_inputs_restored(self, found: Parameters, size: int) -> Parameters | None:
        """A new start near `found`, with the inputs that it switched off back on, if there are any.

        Few rows cannot show a weak input, and once it is off no gradient brings it back.
        """
        inverse_length = found.kernel.sensitivity(len(self.hint.spread)) * self.hint.scale
        varying = inverse_length[(self.hint.spread > 0) & (inverse_length > 0)]
        if not (self.has_free_lengthscale and len(varying) and varying.min() < 1 / _OFF):
            return None
        hint = replace(self.hint, stretch=1 / np.maximum(inverse_length, 1 / _ON))
        kernel = self.kernel.resolve(replace(hint, variance=found.prior_variance))
        return self.with_inducing(kernel, found.likelihood, size)

    def with_inducing(self, kernel: Kernel, likelihood: Likelihood, size: int) -> Parameters:
        """These hyperparameters, with `size` inducing inputs that suit them."""
        noise = likelihood.noise_variance or self._noise
        if isinstance(self.inducing, np.ndarray):
            z = self.inducing
        elif self.inducing == "auto":
            z = inducing.choose("kmeans", self.sample, size, kernel, noise, max(8 * size, 2048))
        else:
            z = inducing.choose(
                self.inducing, self.sample, size, kernel, noise, max(4 * size, 2**14)
            )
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
        return 0.1 * self.hint.variance if self.noise_variance is None else self.noise_variance

    def _likelihood(self, noise: float) -> Likelihood:
        """The fit's likelihood with this noise variance, if it has one."""
        return self.problem.data.preparation.likelihood.with_values({"noise_variance": noise})

    def _resolved(self, stretch: np.ndarray) -> Kernel:
        return self.kernel.resolve(replace(self.hint, stretch=stretch))

    def _jittered(self, parameters: Parameters) -> Parameters:
        return replace(parameters, jitter=self.problem.jitter(parameters))

    def _fine_inputs(self, size: int) -> list[tuple[int, float]]:
        """Up to two inputs along which the target has detail that a long lengthscale cannot feel.

        The test is the variance explained by the means of many bins over that explained by few.
        Each input comes with the bins' width, in standard deviations.
        """
        x, y = self.hint.x, self.hint.y
        bins = min(size, len(y) // 4) // 8 * 8
        if bins < 16:
            return []
        gains, widths = np.zeros(x.shape[1]), np.ones(x.shape[1])
        for d in np.flatnonzero(self.hint.spread):
            low, high = np.quantile(x[:2048, d], [0.002, 0.998])
            if high == low:
                continue
            fine = np.clip((x[:, d] - low) * (bins / (high - low)), 0, bins - 1).astype(int)
            (near, many), (far, few) = _within(fine, y), _within(fine // (bins // 8), y)
            if many > few and near > 0:
                ratio = (far - near) / (many - few) / (near / (len(y) - many))  # an F statistic
                if ratio > 1 + 5 * np.sqrt(2 / (many - few)):
                    gains[d] = (1 - 1 / ratio) * (far - near) / (len(y) * self.hint.variance)
            widths[d] = (high - low) / bins / self.hint.spread[d]
        best = np.argsort(-gains)[:2]
        return [(int(d), widths[d]) for d in best if gains[d] > 0.02]

    def _pilot(self, plain: Parameters, out_of_time: Callable[[], bool]) -> Parameters:
        """Hyperparameters from exact GPs with Gaussian noise, on a few rows' latent values."""
        stretch, found = self._plain_stretch / 2, plain
        variance, noise = self.hint.variance, self._noise
        if self.noise_variance is None and "noise" not in self.fixed:
            noise *= 3
        for rows, iterations in _PILOT:
            problem = PilotProblem.of(self.problem.data, rows, 1 / (stretch * self.hint.scale))
            kernel = self.kernel.resolve(replace(self.hint, stretch=stretch, variance=variance))
            run = self.run("pilot", Parameters(kernel, plain.inducing, Gaussian(noise)), "inducing")
            found = _optimise(run, problem, min(rows, len(self.sample)), iterations, out_of_time)
            # An input that is switched off has no gradient to bring it back, so stop short of that.
            stretch = 1 / np.maximum(found.kernel.sensitivity(len(stretch)) * self.hint.scale, 0.1)
            variance, noise = max(found.prior_variance, 0.1 * variance), found.noise_variance
            if rows >= len(self.sample):
                break
        if "inducing" in self.fixed:
            return found
        # A few inducing points need longer lengthscales than an exact GP does.
        values = found.values()
        lengths = (name for name in run.vector.steps if name.endswith("lengthscale"))
        return found.with_values({name: 2 * values[name] for name in lengths})


def noise_floor(n_rows: int, target_variance: float, prior_variance: float) -> float:
    """The least noise variance that is not lost in the objective's rounding error."""
    return max(max(1e-10, 1e-15 * n_rows) * target_variance, 1e-15 * n_rows * prior_variance)


def _optimise(
    run: Run, problem: Problem, rows: int, iterations: int, out_of_time: Callable[[], bool]
) -> Parameters:
    stage = Stage("pilot", rows, 0, iterations, iterations + 4, 1e-3, 1, False, 0)
    while not (run.outcome(stage) or out_of_time()):
        run.step(problem, stage)
    return run.parameters


def _within(groups: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """The sum of squares about the groups' means, and the number of groups."""
    counts = np.bincount(groups)
    means = np.bincount(groups, y) / np.maximum(counts, 1)
    return float(np.sum((y - means[groups]) ** 2)), int(np.count_nonzero(counts))


def _same(first: Kernel, second: Kernel) -> bool:
    others = second.values()
    return all(np.array_equal(value, others[name]) for name, value in first.values().items())
