"""The starts that are raced. Each differs only in values that the user left out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from dsgp.data.source import Rows
from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint
from dsgp.maths.prior import Parameters
from dsgp.training import inducing
from dsgp.training.coordinates import Coordinates
from dsgp.training.pilot import GroupedProblem
from dsgp.training.problem import Problem
from dsgp.training.run import Run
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
    sample: Rows
    hint: Hint
    problem: Problem
    #: False for a likelihood with no noise. The sample then holds rough latent values, whose
    #: noise the pilot alone learns.
    noisy: bool = True

    @property
    def open(self) -> bool:
        """Whether there is a lengthscale to guess, and so more than one start."""
        guesses = self._resolved(self._plain_stretch), self._resolved(self._plain_stretch / 4)
        return "kernel" not in self.fixed and not _same(*guesses)

    @property
    def all_fixed(self) -> bool:
        learned = "kernel" not in self.fixed and self._resolved(self._plain_stretch).steps(
            self.hint
        )
        return (
            not learned and ("noise" in self.fixed or not self.noisy) and "inducing" in self.fixed
        )

    def plain(self, size: int) -> Parameters:
        return self.placed(self._resolved(self._plain_stretch), self._noise, size)

    def all(self, size: int, late: Callable[[], bool]) -> dict[str, Parameters]:
        """Every start that differs from the others, by name. Fewer, once it is `late`."""
        plain = self.plain(size)
        found = {"plain": plain}

        def add(name: str, kernel: Kernel, noise: float) -> None:
            if not (late() or any(_same(kernel, other.kernel) for other in found.values())):
                moved = replace(plain, kernel=kernel, noise_variance=noise)
                held = "inducing" in self.fixed
                found[name] = self._jittered(moved) if held else self.placed(kernel, noise, size)

        if not self.open:
            return found
        add("short", self._resolved(self._plain_stretch / 4), self._noise)
        for column, length in self._fine_inputs(size):
            stretch = 3 * self._plain_stretch
            stretch[column] = length
            name = self.hint.names[column] if self.hint.names else f"input {column}"
            add(f"fine in {name}", self._resolved(stretch), self._noise)
        if np.count_nonzero(self.hint.spread) >= _MANY_INPUTS:
            pilot = self._pilot(plain, late)
            add("pilot", pilot.kernel, pilot.noise_variance)
        if "pilot" in found and "inducing" not in self.fixed:
            # Until the points suit the kernel, the bound gains most by switching weak inputs off.
            run = self.run("pilot", found["pilot"], "kernel")
            rows = min(_PILOT[-1][0], len(self.sample.x))
            found["pilot"] = _climbed(run, self.problem, rows, _SETTLING, late)
        return found

    def revived(self, found: Parameters, size: int) -> Parameters | None:
        """A new start near `found`, with the inputs that it switched off back on, if there are any.

        Few rows cannot show a weak input, and once it is off no gradient brings it back.
        """
        shortness = found.kernel.sensitivity(len(self.hint.spread)) * self.hint.scale
        varying = shortness[(self.hint.spread > 0) & (shortness > 0)]
        if not (self.open and len(varying) and varying.min() < 1 / _OFF):
            return None
        hint = replace(self.hint, stretch=1 / np.maximum(shortness, 1 / _ON))
        kernel = self.kernel.resolve(replace(hint, variance=found.prior_variance))
        return self.placed(kernel, found.noise_variance, size)

    def placed(self, kernel: Kernel, noise: float, size: int) -> Parameters:
        """These hyperparameters, with `size` inducing inputs that suit them."""
        noise = noise if self.noisy else self._noise
        if isinstance(self.inducing, np.ndarray):
            z = self.inducing
        elif self.inducing == "auto":
            z = inducing.choose("kmeans", self.sample, size, kernel, noise, max(8 * size, 2048))
        else:
            z = inducing.choose(
                self.inducing, self.sample, size, kernel, noise, max(4 * size, 2**14)
            )
        return self._jittered(Parameters(kernel, z, noise))

    def run(self, name: str, start: Parameters, *fixed: str) -> Run:
        return self._run(name, start, fixed if self.noisy else [*fixed, "noise"])

    def _run(self, name: str, start: Parameters, fixed: Collection[str]) -> Run:
        # Below this floor, the objective's rounding errors would outweigh what the noise explains.
        floor = max(1e-10, 1e-15 * self.problem.n_rows) * self.hint.variance
        floor = max(floor, 1e-15 * self.problem.n_rows * start.prior_variance)
        return Run.of(name, Coordinates.at(start, self.hint, {*self.fixed, *fixed}, floor))

    @property
    def _plain_stretch(self) -> np.ndarray:
        return np.full(len(self.hint.spread), np.sqrt(np.count_nonzero(self.hint.spread) or 1))

    @property
    def _noise(self) -> float:
        return 0.1 * self.hint.variance if self.noise_variance is None else self.noise_variance

    def _resolved(self, stretch: np.ndarray) -> Kernel:
        return self.kernel.resolve(replace(self.hint, stretch=stretch))

    def _jittered(self, parameters: Parameters) -> Parameters:
        if not self.noisy:
            parameters = replace(parameters, noise_variance=0.0)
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

    def _pilot(self, plain: Parameters, late: Callable[[], bool]) -> Parameters:
        """Hyperparameters from exact GPs on a few rows."""
        stretch, found = self._plain_stretch / 2, plain
        variance, noise = self.hint.variance, self._noise
        if self.noise_variance is None and "noise" not in self.fixed:
            noise *= 3
        for rows, iterations in _PILOT:
            problem = GroupedProblem(self.sample.take(slice(rows)), 1 / (stretch * self.hint.scale))
            kernel = self.kernel.resolve(replace(self.hint, stretch=stretch, variance=variance))
            run = self._run("pilot", Parameters(kernel, plain.inducing, noise), ["inducing"])
            found = _climbed(run, problem, problem.n_rows, iterations, late)
            # An input that is switched off has no gradient to bring it back, so stop short of that.
            stretch = 1 / np.maximum(found.kernel.sensitivity(len(stretch)) * self.hint.scale, 0.1)
            variance, noise = max(found.prior_variance, 0.1 * variance), found.noise_variance
            if rows >= len(self.sample.x):
                break
        if "inducing" in self.fixed:
            return found
        # A few inducing points need longer lengthscales than an exact GP does.
        values = found.values()
        lengths = (name for name in run.coordinates.steps if name.endswith("lengthscale"))
        return found.with_values({name: 2 * values[name] for name in lengths})


def _climbed(
    run: Run, problem: Problem, rows: int, iterations: int, late: Callable[[], bool]
) -> Parameters:
    stage = Stage("pilot", rows, 0, iterations, iterations + 4, 1e-3, 1, False, 0)
    while not (run.outcome(stage) or late()):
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
