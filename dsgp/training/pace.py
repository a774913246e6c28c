"""How long the rest of a fit may take, for `max_time` and the progress display."""

from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.stages import Stage

#: About how many times as fast an evaluation is in float32.
_NARROW_SPEED = 1.7


class Pace:
    """Scales the last evaluation's time by the work, and by the threads that would share it."""

    def __init__(self, problem: Problem, stages: list[Stage]) -> None:
        self._problem, self._stages = problem, stages
        self._rate = 0.0  # seconds for a unit of work on one thread, in float64
        self._threads: dict[tuple[int, int], int] = {}

    def note(self, stage: Stage, seconds: float, narrow: bool) -> None:
        self._rate = seconds * (_NARROW_SPEED if narrow else 1) / self._load(stage.step_rows, stage)

    def step(self, stage: Stage) -> float:
        """Seconds for an evaluation in float64; 0 until one has been timed."""
        return self._rate * self._load(stage.step_rows, stage)

    def last_pass(self) -> float:
        """It takes no gradient, but an iterative problem repeats it until q has settled."""
        last = self._stages[-1]
        return self._rate * self._load(last.rows, last) * (1.0 if self._problem.iterative else 0.4)

    def left(self, run: Run, index: int) -> float:
        """A guess. A run that has levelled out will need few steps from here on."""
        stage = self._stages[index]
        level = bool(run.gains) and run.gains[-1] < 3 * stage.tol

        def seconds(later: Stage, done: int) -> float:
            usual = later.window + 3 if level else 120 if later.last else 30
            most = min(later.iterations, later.evaluations)
            steps = most if later.batch else min(max(usual, done + later.window), most)
            return self.step(later) * max(steps - done, 1)

        rest = sum(seconds(later, 0) for later in self._stages[index + 1 :])
        return (seconds(stage, run.evaluations) + rest) / (_NARROW_SPEED if run.narrow else 1)

    def _load(self, rows: int, stage: Stage) -> float:
        shape = rows, stage.size
        if shape not in self._threads:
            self._threads[shape] = self._problem.threads(*shape)
        return self._problem.work(*shape) / self._threads[shape]
