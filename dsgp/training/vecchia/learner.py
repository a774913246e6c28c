"""Climbs the log density of some blocks, one run after another, with history and checkpoints."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsgp.approximations import Parameters
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia.blocks import Blocks
from dsgp.kernels import Hint
from dsgp.training.controls import Controls, Record, Status, iteration_record
from dsgp.training.data import TrainingData
from dsgp.training.parameter_vector import ParameterVector
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.settings import Settings
from dsgp.training.stages import Stage
from dsgp.training.starts import noise_floor
from dsgp.training.vecchia.runs import BlockMinibatchRun, BlockProblem

#: A fit usually evaluates about this many rows in all. It only scales the progress that is shown.
_USUAL_ROWS = 1_000_000
#: Of `max_time`, the sort and the last pass are expected to take this long for each row.
_SECONDS_A_ROW = 6e-6


class Fitted(NamedTuple):
    parameters: Parameters
    #: The log density per row, with the kernel's log prior.
    score: float


class Learner:
    """The runs of a fit follow from one another's results alone. So a checkpoint holds each
    finished run's result, and a resumed fit repeats its choices without repeating the runs.
    """

    def __init__(self, settings: Settings, controls: Controls) -> None:
        self.settings, self.controls = settings, controls
        state = (controls.checkpoint and controls.checkpoint.state) or {}
        self.history: list[Record] = state.get("history", [])
        self._finished: list[dict[str, Any]] = state.get("finished", [])
        self._resumed: dict[str, Any] | None = state.get("run")
        self._earlier = self.history[-1]["seconds"] if self.history else 0.0
        self._count = self._rows_seen = 0
        #: Why the fit must stop short, once it must.
        self.interrupted: str | None = None
        self.outcome, self.n_iter = "fixed", 0
        #: The last run's recent gain per row and iteration.
        self.last_gain = 0.0

    def optimise(
        self,
        label: tuple[str, str],
        start: Parameters,
        blocks: list[Blocks],
        data: TrainingData,
        hint: Hint,
        limits: tuple[int, float],
        trend: str = "zero",
        kind: type[Run] = Run,
        float32: bool = False,
    ) -> Fitted:
        """`label` names the stage and the start. `limits` are the iterations and the tolerance."""
        self._count += 1
        if self._count <= len(self._finished):
            done = self._finished[self._count - 1]
            self.outcome, self.n_iter = done["outcome"], done["iterations"]
            self.last_gain = done["gain"]
            return Fitted(Parameters.from_record(done["parameters"]), done["score"])
        stage = self._stage(label[0], blocks, *limits)
        if kind is BlockMinibatchRun:
            stage = replace(stage, batch=stage.rows // len(blocks))
        basis = TrendBasis.of(trend, data.sample.x)
        problem = BlockProblem(self.settings.approximation, data, start.jitter, 0.0, blocks, basis)
        if self._resumed:
            run, self._resumed = kind.from_record(self._resumed), None
        else:
            floor = noise_floor(stage.rows, hint.variance, start.prior_variance)
            vector = ParameterVector.at(start, hint, self.settings.held | {"inducing"}, floor)
            run = replace(kind.of(label[1], vector), float32=float32)
        while not (outcome := self.interrupted or run.outcome(stage)):
            self._step(run, problem, stage)
        self.outcome, self.n_iter = outcome, max(run.iterations, int(run.optimiser.stuck))
        self.last_gain = float(np.mean(run.gains or 0))
        if not self.interrupted:
            result = {
                "parameters": run.parameters.to_record(),
                "score": run.score,
                "gain": self.last_gain,
            }
            self._finished.append(result | {"outcome": outcome, "iterations": self.n_iter})
        return Fitted(run.parameters, run.score)

    def _stage(self, name: str, blocks: list[Blocks], iterations: int, tol: float) -> Stage:
        given, rows = self.settings, sum(group.n_own for group in blocks)
        if given.max_iter is not None:
            iterations = given.max_iter if name == "last" else min(iterations, given.max_iter)
        tol = tol if given.tol is None else given.tol
        return Stage(name, rows, 0, iterations, 2 * iterations + 4, tol, 1, False, np.inf)

    def _step(self, run: Run, problem: Problem, stage: Stage) -> None:
        controls = self.controls
        if moved := run.step(problem, stage):
            number, seconds = len(self.history) + 1, self._earlier + controls.elapsed
            self.history.append(
                iteration_record(stage.name, run.name, stage.rows, number, run.score, seconds)
            )
        if controls.checkpoint:
            state = {"finished": self._finished, "run": run.to_record(), "history": self.history}
            controls.checkpoint.save(state)
        self._rows_seen += stage.step_rows
        fraction = self._rows_seen / (self._rows_seen + _USUAL_ROWS + 2 * problem.data.n_rows)
        reached = run.score if np.isfinite(run.score) else None
        controls.show(Status(stage.name, stage.rows, reached, fraction))
        if moved and controls.callback and controls.callback(dict(self.history[-1])):
            self.interrupted = "callback"
        elif controls.out_of_time(_SECONDS_A_ROW * problem.data.n_rows):
            self.interrupted = "max_time"
