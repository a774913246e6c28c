"""Takes the starts through the stages, and stops when told to."""

from dataclasses import replace

import numpy as np

from dsgp.approximations import Parameters
from dsgp.training.controls import Controls, Record, Result, Status, iteration_record
from dsgp.training.minibatch import MinibatchRun
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.stages import FEW_ROWS, Stage
from dsgp.training.starts import Starts
from dsgp.training.time_estimate import TimeEstimate

_RUNS = {kind.kind: kind for kind in (Run, MinibatchRun)}
#: A run is dropped if it trails by more than this a row, plus this many times its recent gains.
_HOPELESS, _CATCH_UP = 0.03, 5
#: Unless the rows are few, a run is judged on this many iterations, and need not finish its heat.
_TRIAL = 3
#: Two runs are alike if the logarithms of their inverse lengthscales differ by less than this.
#: Inverse lengthscales are in standard deviations, and those below the second count as zero.
_ALIKE, _NEGLIGIBLE = 0.4, 0.1
#: Their noise variances must also be within this factor.
_ALIKE_NOISE = 100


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
        self._time = TimeEstimate(problem, stages)

    def fit(self) -> Result:
        self._begin()
        reason = self._optimise()
        run = max(self.runs, key=lambda run: run.score)
        posterior, last = run.posterior, self.stages[-1]
        if posterior is None:
            self.controls.show(Status("last pass", last.rows, fraction=1.0))
            posterior = self.problem.condition(
                self._sized(run.parameters, last), run.previous_posterior
            )
        # A line search that finds the run at its top already is an iteration too.
        return Result(
            posterior, reason, max(run.iterations, int(run.optimiser.stuck)), self.history
        )

    def _begin(self) -> None:
        checkpoint, first = self.controls.checkpoint, self.stages[0]
        if checkpoint and checkpoint.state:
            self.index, self.history = checkpoint.state["stage"], checkpoint.state["history"]
            self.runs = [_RUNS[r["kind"]].from_record(r) for r in checkpoint.state["runs"]]
            for run in self.runs:  # only the learned values of its likelihood are the run's own
                origin, given = run.vector.origin, self.problem.data.preparation.likelihood
                origin = replace(origin, likelihood=given.with_values(origin.likelihood.values()))
                run.vector = replace(run.vector, origin=origin)
            self._earlier = self.history[-1]["seconds"] if self.history else 0.0
            return
        self.controls.show(Status("starts"))
        if first.last:
            found = {"given": self.starts.plain(first.n_inducing)}
        else:  # a fit that can be resumed must not depend on the clock
            found = self.starts.all(
                first.n_inducing, lambda: not checkpoint and self.controls.out_of_time()
            )
        self.runs = [self.starts.run(name, start) for name, start in found.items()]
        self._enter(first, same_rows=False)

    def _enter(self, stage: Stage, *, same_rows: bool) -> None:
        if stage.batch:
            self.runs = [MinibatchRun.after(run) for run in self.runs]
        for run in self.runs:
            run.begin(stage, same_rows=same_rows)

    def _optimise(self) -> str:
        must_step = self.controls.checkpoint is not None  # else a requeued job might never advance
        while True:
            stage = self.stages[self.index]
            for place, run in enumerate(self.runs):
                while not (outcome := run.outcome(stage)):
                    tried = stage.rows > FEW_ROWS and run.iterations >= _TRIAL
                    if tried and self._follows(run, self.runs[:place]):
                        break
                    needed = self._time.step(stage) + (
                        0 if run.posterior else self._time.last_pass()
                    )
                    if self.controls.out_of_time(needed) and not must_step:
                        return "max_time"
                    must_step = False
                    if self._step(run, stage):
                        return "callback"
            if stage.last:
                return str(outcome)
            self._advance(stage, self.stages[self.index + 1])

    def _step(self, run: Run, stage: Stage) -> bool:
        """One evaluation. Returns whether the callback asks to stop."""
        before, counted, float32 = self.controls.elapsed, run.evaluations, run.float32
        moved = run.step(self.problem, stage)
        if run.evaluations > counted:
            self._time.note(stage, self.controls.elapsed - before, float32)
        if moved:
            number, seconds = len(self.history) + 1, self._earlier + self.controls.elapsed
            self.history.append(
                iteration_record(stage.name, run.name, stage.rows, number, run.score, seconds)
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
            recent = run.gains[-_TRIAL:] if done.rows > FEW_ROWS else run.gains
            reach = run.score + _HOPELESS + _CATCH_UP * sum(recent)
            hopeful = len(self.runs) < done.keep and reach > ranked[0].score
            if hopeful and not self._follows(run, self.runs):
                self.runs.append(run)
        if stage.n_inducing != done.n_inducing:
            self.runs = [
                self.starts.run(r.name, self._sized(r.parameters, stage)) for r in self.runs
            ]
        if stage.largest_sample:
            restored = self.starts.with_inputs_restored(self.runs[0].parameters, stage.n_inducing)
            self.runs += [self.starts.run("restored", restored)] if restored else []
        self._enter(stage, same_rows=(stage.rows, stage.n_inducing) == (done.rows, done.n_inducing))
        self.index += 1

    def _follows(self, run: Run, others: list[Run]) -> bool:
        """Whether it is on its way to the optimum of a run that is ahead of it."""
        return any(other.score >= run.score and self._alike(run, other) for other in others)

    def _alike(self, first: Run, second: Run) -> bool:
        spread = self.starts.hint.spread
        a, b = (
            run.parameters.kernel.sensitivity(len(spread)) * spread + _NEGLIGIBLE
            for run in (first, second)
        )
        low, high = sorted(run.parameters.noise_variance for run in (first, second))
        return bool(np.abs(np.log(a / b)).max() < _ALIKE and high <= _ALIKE_NOISE * low)

    def _sized(self, parameters: Parameters, stage: Stage) -> Parameters:
        if stage.n_inducing == self.stages[self.index].n_inducing:
            return parameters
        return self.starts.with_inducing(parameters.kernel, parameters.likelihood, stage.n_inducing)

    def _status(self, run: Run, stage: Stage) -> Status:
        left, elapsed = self._time.left(run, self.index), self.controls.elapsed
        if self.controls.max_time is not None:
            left = min(left, max(self.controls.max_time - elapsed, 0))
        self._fraction = max(self._fraction, elapsed / (elapsed + left) if left else 0.0)
        reached = run.score if np.isfinite(run.score) else None
        return Status(stage.name, stage.rows, reached, self._fraction, left)
