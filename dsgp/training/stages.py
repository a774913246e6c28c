"""The plan of a fit: a race on a small sample, larger samples, then all rows.

The plan follows from the problem's shape alone, so that a fit can be repeated bit for bit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

#: The race uses at most this many inducing points.
RACE_SIZE = 256
#: By default the last stage reads about this many rows in all, within these counts of evaluations.
_LAST_ROWS, _FEWEST, _MOST = 30_000_000, 6, 1000
#: By default minibatches cover the rows this many times, in 300 to 3,000 steps.
_EPOCHS = 4
#: Below this much work an evaluation is mostly overhead, and float32 would save nothing.
_WORTH_NARROWING = 2**26


@dataclass(frozen=True)
class Stage:
    name: str
    rows: int
    size: int  # M
    iterations: int
    evaluations: int
    #: A run has converged when its objective per row gains less than this an iteration.
    tol: float
    #: How many runs go on to the next stage.
    keep: int
    #: Whether blocks may be float32.
    narrow: bool
    work: float
    last: bool = False
    #: The rows in a minibatch, where an iteration is one minibatch and not a pass.
    batch: int | None = None

    @property
    def step_rows(self) -> int:
        return self.batch or self.rows

    @property
    def window(self) -> int:
        """Convergence is judged on the mean gain of this many iterations: fewer, if costly."""
        return 10 if self.work < 2**32 else 4


def plan(
    n_rows: int,
    n_sample: int,
    size: int,
    work: Callable[[int, int], float],
    *,
    width: int,
    race_rows: int,
    race_size: int,
    direct: bool,
    batch: int | None,
    max_iter: int | None,
    tol: float | None,
) -> list[Stage]:
    """The stages for `n_rows` rows, of which the driver holds `n_sample`. `direct` skips to all."""

    def stage(name: str, rows: int, size: int, iterations: int, keep: int, slack: float) -> Stage:
        # A cheap objective of few parameters is climbed to the top. Another is left once a
        # hundred iterations would add a few thousandths of a nat a row: sooner if there are few
        # rows to a parameter, since less of that gain then carries over to new rows.
        cost, useful = work(rows, size), min(max(3e-4 * size * width / rows, 1e-5), 4e-5)
        default = min(max(1e-12 * cost, 3e-8 * (size * width - 32), 1e-8), useful) * slack
        last = name == "all rows"
        evaluations = 2 * iterations + 10
        if last and max_iter is None:
            evaluations = min(max(_LAST_ROWS // rows, _FEWEST), _MOST)
        elif max_iter is not None:
            iterations = max_iter if last else min(iterations, max_iter)
            evaluations = 20 * iterations + 20
        narrow = cost >= _WORTH_NARROWING and evaluations > 2 * _FEWEST
        tolerance = default if tol is None else tol
        return Stage(name, rows, size, iterations, evaluations, tolerance, keep, narrow, cost, last)

    stages = []
    if not direct:
        rows = n_rows if n_rows <= min(1.5 * race_rows, n_sample) else min(race_rows, n_sample)
        stages += [
            stage("race", rows, race_size, 10, 3, 30),
            stage("race", rows, race_size, 15, 2, 30),
        ]
        if 4 * rows > n_rows / 2 or size > race_size:
            stages.append(stage("race", rows, race_size, 15, 1, 30))
        rows = max(rows, 2 * size)
        while rows < n_sample and 4 * rows <= n_rows / 2:
            rows = min(4 * rows, n_sample)
            if stages[-1].keep > 1:
                stages.append(stage("race", rows, size, 15, 1, 30))
            stages.append(stage("sample", rows, size, 100, 1, 5))
        stages[-1] = replace(stages[-1], keep=1)
    if batch is None or batch >= n_rows:
        return [*stages, stage("all rows", n_rows, size, _MOST, 1, 1)]
    steps = max_iter or min(max(_EPOCHS * n_rows // batch, 300), 3000)
    limits = (steps, steps + 1) if max_iter else (steps + 1, steps)
    cost = work(batch, size)
    return [*stages, Stage("minibatches", n_rows, size, *limits, 0, 1, False, cost, True, batch)]
