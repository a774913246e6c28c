"""Takes the starts through the stages, and stops when told to."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Parameters
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.minibatch import MinibatchRun
from dsgp.training.pace import Pace
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.stages import Stage
from dsgp.training.starts import Starts

Record = dict[str, Any]


class Status(NamedTuple):
    """Where a fit has got to."""

    stage: str
    rows: int = 0
    objective_per_row: float | None = None
    #: A guess at the share of the time that has passed.
    fraction: float = 0.0
    seconds_left: float | None = None


@dataclass
class Controls:
    """How the caller watches and limits a fit."""

    max_time: float | None = None
    checkpoint: Checkpoint | None = None
    callback: Callable[[Record], Any] | None = None
    show: Callable[[Status], None] = lambda status: None
    began: float = field(default_factory=time.monotonic)
    #: Seconds that it takes to read all rows.
    reading: float = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def late(self, needed: float = 0.0) -> bool:
        """Whether the time is too short for work of `needed` seconds and one more read."""
        return self.max_time is not None and self.elapsed + needed + self.reading > self.max_time


class Result(NamedTuple):
    posterior: Posterior
    stop_reason: str
    n_iter: int
    history: list[Record]


class Trainer:
    def __init__(
        self, problem: Problem, starts: Starts, stages: list[Stage], controls: Controls
    ) -> None:
        self.problem, self.starts, self.stages, self.controls = problem, starts, stages, controls
        self.index = 0
        self.runs: list[Run] = []
        self.history: list[Record] = []
        self._earlier = 0.0  # seconds spent before a checkpoint was resumed
        self._fraction = 0.0
        self._pace = Pace(problem, stages)

    def fit(self) -> Result:
        self._begin()
        reason = self._optimise()
        run = max(self.runs, key=lambda run: run.score)
        posterior, last = run.posterior, self.stages[-1]
        if posterior is None:
            self.controls.show(Status("last pass", last.rows, fraction=1.0))
            posterior = conditioned(self.problem, self._sized(run.parameters, last), run.near)
        # A line search that finds the run at its top already is an iteration too.
        return Result(
            posterior, reason, max(run.iterations, int(run.optimiser.stuck)), self.history
        )

    def _begin(self) -> None:
        checkpoint, first = self.controls.checkpoint, self.stages[0]
        if checkpoint and checkpoint.state:
            self.index, self.history = checkpoint.state["stage"], checkpoint.state["history"]
            self.runs = [
                (MinibatchRun if "moments" in r else Run).from_record(r)
                for r in checkpoint.state["runs"]
            ]
            self._earlier = self.history[-1]["seconds"] if self.history else 0.0
            return
        self.controls.show(Status("starts"))
        if first.last:
            found = {"given": self.starts.plain(first.size)}
        else:  # a fit that can be resumed must not depend on the clock
            found = self.starts.all(first.size, lambda: not checkpoint and self.controls.late())
        self.runs = [self.starts.run(name, start) for name, start in found.items()]
        self._enter(first, same_rows=False)

    def _enter(self, stage: Stage, *, same_rows: bool) -> None:
        if stage.batch:
            self.runs = [MinibatchRun.after(run) for run in self.runs]
        for run in self.runs:
            run.begin(stage, same_rows=same_rows)

    def _optimise(self) -> str:
        must_step = self.controls.checkpoint is not None  # or a job that is requeued might stall
        while True:
            stage = self.stages[self.index]
            for run in self.runs:
                while not (outcome := run.outcome(stage)):
                    needed = self._pace.step(stage) + (
                        0 if run.posterior else self._pace.last_pass()
                    )
                    if self.controls.late(needed) and not must_step:
                        return "max_time"
                    must_step = False
                    if self._step(run, stage):
                        return "callback"
            if stage.last:
                return str(outcome)
            self._advance(stage, self.stages[self.index + 1])

    def _step(self, run: Run, stage: Stage) -> bool:
        """One evaluation. Returns whether the callback asks to stop."""
        before, counted, narrow = self.controls.elapsed, run.evaluations, run.narrow
        moved = run.step(self.problem, stage)
        if run.evaluations > counted:
            self._pace.note(stage, self.controls.elapsed - before, narrow)
        if moved:
            self.history.append(
                {
                    "stage": stage.name,
                    "start": run.name,
                    "rows": stage.rows,
                    "iteration": len(self.history) + 1,
                    "objective": run.score * stage.rows,
                    "objective_per_row": run.score,
                    "seconds": self._earlier + self.controls.elapsed,
                }
            )
        if self.controls.checkpoint:
            runs = [run.to_record() for run in self.runs]
            self.controls.checkpoint.save(
                {"stage": self.index, "runs": runs, "history": self.history}
            )
        self.controls.show(self._status(run, stage))
        callback = self.controls.callback
        return bool(moved and callback and callback(dict(self.history[-1])))

    def _advance(self, done: Stage, stage: Stage) -> None:
        """Drop the runs that are far behind, or on their way to a better run's optimum."""
        ranked = sorted(self.runs, key=lambda run: -run.score)
        self.runs = ranked[:1]
        for run in ranked[1:]:
            hopeful = ranked[0].score - run.score < 0.05 + 3 * sum(run.gains)
            distinct = not any(self._alike(run, better) for better in self.runs)
            if len(self.runs) < done.keep and hopeful and distinct:
                self.runs.append(run)
        if stage.size != done.size:
            self.runs = [
                self.starts.run(r.name, self._sized(r.parameters, stage)) for r in self.runs
            ]
        if stage.name == "sample" and self.stages[self.index + 2].last:  # the largest sample
            revived = self.starts.revived(self.runs[0].parameters, stage.size)
            self.runs += [self.starts.run("revived", revived)] if revived else []
        self._enter(stage, same_rows=(stage.rows, stage.size) == (done.rows, done.size))
        self.index += 1

    def _alike(self, first: Run, second: Run) -> bool:
        spread = self.starts.hint.spread
        a, b = (
            run.parameters.kernel.sensitivity(len(spread)) * spread + 0.1 for run in (first, second)
        )
        return bool(np.abs(np.log(a / b)).max() < 0.4)

    def _sized(self, parameters: Parameters, stage: Stage) -> Parameters:
        if stage.size == self.stages[self.index].size:
            return parameters
        return self.starts.placed(parameters.kernel, parameters.noise_variance, stage.size)

    def _status(self, run: Run, stage: Stage) -> Status:
        left, elapsed = self._pace.left(run, self.index), self.controls.elapsed
        if self.controls.max_time is not None:
            left = min(left, max(self.controls.max_time - elapsed, 0))
        self._fraction = max(self._fraction, elapsed / (elapsed + left) if left else 0.0)
        reached = run.score if np.isfinite(run.score) else None
        return Status(stage.name, stage.rows, reached, self._fraction, left)


def conditioned(
    problem: Problem, parameters: Parameters, near: Posterior | None = None
) -> Posterior:
    """The posterior on all rows, or an error that says what to change."""
    try:
        with np.errstate(all="ignore"):
            posterior = problem.condition(parameters, near)
        if np.isfinite(posterior.objective):
            return posterior
    except np.linalg.LinAlgError:
        pass
    raise ValueError(
        "the covariance is singular or overflows at "
        f"noise_variance={parameters.noise_variance:.3g}, "
        f"jitter={parameters.jitter:.3g} and {parameters.kernel!r}: raise the noise variance or "
        "the jitter, or leave them and the kernel's values to be found"
    )
