"""How long the rest of a fit may take, for `max_time` and the progress display."""

from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.stages import Stage

#: About how many times as fast an evaluation is in float32.
_FLOAT32_SPEED = 1.7
#: Pass 1's share of an evaluation.
_PASS_ONE_SHARE = 0.4
#: The usual evaluations of the last stage, and of an earlier one.
_USUAL_LAST, _USUAL_EARLIER = 120, 30


class TimeEstimate:
    """Scales the last evaluation's time by the work, and by the threads that would share it."""

    def __init__(self, problem: Problem, stages: list[Stage]) -> None:
        self._problem, self._stages = problem, stages
        self._rate = 0.0  # seconds for a unit of work on one thread, in float64
        self._threads: dict[tuple[int, int], int] = {}

    def note(self, stage: Stage, seconds: float, float32: bool) -> None:
        self._rate = (
            seconds * (_FLOAT32_SPEED if float32 else 1) / self._load(stage.step_rows, stage)
        )

    def step(self, stage: Stage) -> float:
        """Seconds for an evaluation in float64; 0 until one has been timed."""
        return self._rate * self._load(stage.step_rows, stage)

    def last_pass(self) -> float:
        """Seconds to condition on all rows. An iterative approximation repeats that pass."""
        last = self._stages[-1]
        share = 1.0 if self._problem.approximation.iterative else _PASS_ONE_SHARE
        return self._rate * self._load(last.rows, last) * share

    def left(self, run: Run, index: int) -> float:
        """A guess at the seconds that remain. A run that has levelled out needs few more steps."""
        stage = self._stages[index]
        level = bool(run.gains) and run.gains[-1] < 3 * stage.tol

        def seconds(later: Stage, done: int) -> float:
            usual = later.window + 3 if level else _USUAL_LAST if later.last else _USUAL_EARLIER
            most = min(later.iterations, later.evaluations)
            steps = most if later.batch else min(max(usual, done + later.window), most)
            return self.step(later) * max(steps - done, 1)

        rest = sum(seconds(later, 0) for later in self._stages[index + 1 :])
        return (seconds(stage, run.evaluations) + rest) / (_FLOAT32_SPEED if run.float32 else 1)

    def _load(self, rows: int, stage: Stage) -> float:
        shape = rows, stage.n_inducing
        if shape not in self._threads:
            self._threads[shape] = self._problem.threads(*shape)
        return self._problem.approximation.work(*shape) / self._threads[shape]
