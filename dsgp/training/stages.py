"""The plan of a fit: a race on a small sample, larger samples, then all rows.

The plan follows from the problem's shape alone, so that a fit can be repeated bit for bit.
"""

import math
from dataclasses import dataclass, replace

from dsgp.approximations import Approximation
from dsgp.training.settings import Settings

#: The race uses at most this many inducing points.
RACE_SIZE = 256
#: By default the last stage reads about this many rows in all, within these counts of evaluations.
_LAST_ROWS, _FEWEST, _MOST = 30_000_000, 6, 1000
#: By default minibatches cover the rows this many times, within these counts of steps.
_EPOCHS, _FEWEST_BATCHES, _MOST_BATCHES = 4, 300, 3000
#: Each sample has this many times the rows of the last.
_GROWTH = 4
#: The race and the samples stop at these multiples of the last stage's tolerance.
_RACE_SLACK, _SAMPLE_SLACK = 10, 3
#: The iterations of the race's first heat, of each later one, and of a sample.
_FIRST_HEAT, _HEAT, _SAMPLE_ITERATIONS = 10, 15, 100
#: With less work or fewer points than this, matrix products are too small a share of an
#: evaluation for float32 to save much.
_FLOAT32_WORK, _FLOAT32_POINTS = 2**24, 24
#: A fit to this many rows or fewer is cheap and has many optima. It gets more starts, and gives
#: each of them longer.
FEW_ROWS = 512
#: The default tolerance grows by these for each unit of work, and for each free coordinate of the
#: inducing inputs past the first few. It is never below the last.
_TOL_A_WORK, _TOL_A_COORDINATE, _FEW_COORDINATES, _LEAST_TOL = 1e-12, 5e-7, 32, 1e-8
#: Its cap is this times the coordinates a row, within these limits.
_CAP_A_COORDINATE, _LOWEST_CAP, _HIGHEST_CAP = 3e-3, 2e-5, 2.5e-4
#: The default `Stage.short_climb`.
_SHORT_CLIMB = 50


@dataclass(frozen=True)
class Stage:
    name: str
    rows: int
    n_inducing: int
    iterations: int
    evaluations: int
    #: A run has converged when its objective per row gains less than this an iteration.
    tol: float
    #: How many runs go on to the next stage.
    keep: int
    #: Whether blocks may be float32.
    float32: bool
    work: float
    last: bool = False
    #: The rows in a minibatch, where an iteration is one minibatch and not a pass.
    batch: int | None = None
    #: Whether this is the largest sample, on which switched-off inputs are tried again.
    largest_sample: bool = False
    #: Past this many iterations `tol` shrinks in proportion, since a long climb has a long tail.
    short_climb: float = math.inf

    @property
    def step_rows(self) -> int:
        return self.batch or self.rows

    @property
    def window(self) -> int:
        """Convergence is judged on the mean gain of this many iterations: fewer, if costly."""
        return 10 if self.work < 2**32 else 4


@dataclass(frozen=True)
class Planner:
    approximation: Approximation
    n_inputs: int
    settings: Settings

    def samples(self, n_rows: int, n_sample: int, size: int, race_size: int) -> list[Stage]:
        """The stages before the last, for `n_rows` rows of which the driver holds `n_sample`."""
        race_rows = self.approximation.race_rows(race_size)
        rows = n_rows if n_rows <= min(1.5 * race_rows, n_sample) else min(race_rows, n_sample)
        stages = [
            self._stage("race", rows, race_size, _FIRST_HEAT, 2 + (rows <= FEW_ROWS), _RACE_SLACK),
            self._stage("race", rows, race_size, _HEAT, 2, _RACE_SLACK),
        ]
        if _GROWTH * rows > n_rows / 2 or size > race_size:
            stages.append(self._stage("race", rows, race_size, _HEAT, 1, _RACE_SLACK))
        rows, race = max(rows, 2 * size), len(stages)
        while rows < n_sample and _GROWTH * rows <= n_rows / 2:
            rows = min(_GROWTH * rows, n_sample)
            if stages[-1].keep > 1:
                stages.append(self._stage("race", rows, size, _HEAT, 1, _RACE_SLACK))
            stages.append(self._stage("sample", rows, size, _SAMPLE_ITERATIONS, 1, _SAMPLE_SLACK))
        return [*stages[:-1], replace(stages[-1], keep=1, largest_sample=len(stages) > race)]

    def last(self, n_rows: int, size: int, batch: int | None) -> Stage:
        if batch is None or batch >= n_rows:
            return self._stage("all rows", n_rows, size, _MOST, 1, 1, last=True)
        max_iter = self.settings.max_iter
        steps = max_iter or min(max(_EPOCHS * n_rows // batch, _FEWEST_BATCHES), _MOST_BATCHES)
        limits = (steps, steps + 1) if max_iter else (steps + 1, steps)
        work = self.approximation.work(batch, size)
        return Stage("minibatches", n_rows, size, *limits, 0, 1, False, work, True, batch)

    def _stage(
        self,
        name: str,
        rows: int,
        size: int,
        iterations: int,
        keep: int,
        slack: float,
        last: bool = False,
    ) -> Stage:
        work, max_iter, tol = (
            self.approximation.work(rows, size),
            self.settings.max_iter,
            self.settings.tol,
        )
        evaluations = 2 * iterations + 10
        if last and max_iter is None:
            evaluations = min(max(_LAST_ROWS // rows, _FEWEST), _MOST)
        elif max_iter is not None:
            iterations = max_iter if last else min(iterations, max_iter)
            evaluations = 20 * iterations + 20
        float32 = work >= _FLOAT32_WORK and size >= _FLOAT32_POINTS and evaluations > 2 * _FEWEST
        limits = iterations, evaluations, self._tolerance(rows, size, work) * slack
        stage = Stage(
            name, rows, size, *limits, keep, float32, work, last, short_climb=_SHORT_CLIMB
        )
        return stage if tol is None else replace(stage, tol=tol, short_climb=math.inf)

    def _tolerance(self, rows: int, size: int, work: float) -> float:
        """The default gain per row and iteration at which a run has converged.

        A cheap objective of few parameters is climbed to the top. Another is left once the rest of
        the climb would add a few thousandths of a nat a row: sooner if there are few rows to a
        parameter, since less of that gain then carries over to new rows.
        """
        count = 0 if "inducing" in self.settings.held else size * self.n_inputs
        affordable = max(_TOL_A_WORK * work, _TOL_A_COORDINATE * (count - _FEW_COORDINATES))
        cap = min(max(_CAP_A_COORDINATE * count / rows, _LOWEST_CAP), _HIGHEST_CAP)
        return min(max(affordable, _LEAST_TOL), cap)
