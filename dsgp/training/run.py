"""One start's optimisation, through the stages that it survives."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from dsgp.approximations import Parameters, Posterior
from dsgp.approximations.variational.posterior import q_from_record
from dsgp.kernels.base import Values
from dsgp.training.lbfgs import Lbfgs
from dsgp.training.parameter_vector import ParameterVector, chain_rule, with_prior
from dsgp.training.problem import Problem
from dsgp.training.stages import Stage

#: The last stage ends with at least this many iterations in float64.
_POLISH = 3
#: A run that can find no step uphill has converged if its slopes per row are below this. An
#: objective that is itself found by iteration is known less exactly, and so are its slopes.
_FLAT, _FLAT_IF_ITERATIVE = 1e-3, 1e-2


@dataclass
class Run:
    kind: ClassVar[str] = "passes"
    optimiser_class: ClassVar[Any] = Lbfgs

    name: str
    vector: ParameterVector
    optimiser: Any
    jitter: float
    float32: bool = False
    iterations: int = 0
    evaluations: int = 0
    #: The objective per row at the best point, when it was last evaluated.
    score: float = -np.inf
    gains: list[float] = field(default_factory=list)
    #: At the best point of the last stage, if that was evaluated with no short cut. Not stored.
    posterior: Posterior | None = None
    #: At the best point so far in any stage, for an iterative approximation to start from.
    previous_posterior: Any = None

    @classmethod
    def of(cls, name: str, vector: ParameterVector) -> Self:
        groups, origin = vector.groups(), vector.origin
        optimiser = Lbfgs(np.zeros(len(groups)), groups, vector.units(origin))
        return cls(name, vector, optimiser, origin.jitter)

    @property
    def parameters(self) -> Parameters:
        """The best so far."""
        return self.vector.parameters(self.optimiser.x, self.jitter)[0]

    @property
    def dtype(self) -> Any:
        return np.float32 if self.float32 else np.float64

    def begin(self, stage: Stage, *, same_rows: bool = False) -> None:
        self.iterations = self.evaluations = 0
        if stage.last or not same_rows or self.optimiser.value is None:
            self.float32 = stage.float32
            self.gains = self.gains[_POLISH - stage.window :] if same_rows else []
            self._restart()

    def outcome(self, stage: Stage) -> str | None:
        """Why the run should stop in this stage, if it should."""
        if self.optimiser.stuck:
            # No step lowers the objective: either rounding hides the rest, or a wall is in the way.
            level = _FLAT_IF_ITERATIVE if self.previous_posterior else _FLAT
            flat = self.optimiser.value is not None and self.optimiser.steepness < level
            return "converged" if flat else "no_progress"
        if self.optimiser.value is None and not (stage.last and self.iterations):
            return None
        if self._levelled_out(stage):
            return "converged"
        if self.iterations >= stage.iterations:
            return "max_iter"
        return "budget" if self.evaluations >= stage.evaluations else None

    def step(self, problem: Problem, stage: Stage) -> bool:
        """Make one evaluation, and return whether it completed an iteration."""
        optimiser, before = self.optimiser, self.optimiser.value
        posterior, value, gradient = None, np.inf, None
        try:
            with np.errstate(all="ignore"):
                parameters, slopes = self.vector.parameters(optimiser.trial, self.jitter)
                found = problem.differentiate(
                    stage, parameters, self.dtype, self.previous_posterior
                )
                objective, gradients = with_prior(parameters, found.objective, found.gradients)
                posterior, value = found.posterior, -objective / stage.rows
                gradient = -chain_rule(gradients, slopes) / stage.rows
        except (np.linalg.LinAlgError, ArithmeticError):
            if self.float32:
                self._switch_to_float64(stage)
                return False
        self.evaluations += 1
        moved = optimiser.tell(value, gradient)
        if moved or before is None:
            self.score = -np.inf if optimiser.value is None else -optimiser.value
        if moved or (before is None and optimiser.value is not None):
            if problem.approximation.iterative:
                self.previous_posterior = posterior
            elif stage.last:
                self.posterior = posterior
        if moved and before is not None:
            self.iterations += 1
            self.gains = [*self.gains[1 - stage.window :], before - value]
            optimiser.units = self.vector.units(parameters)

        if self.float32 and (optimiser.stuck or optimiser.trials > 2 or self._nearly_done(stage)):
            self._switch_to_float64(stage)
        elif moved and not self._nearly_done(stage):
            wanted = problem.jitter(parameters)
            if wanted != self.jitter:
                self.jitter = wanted  # which changes the objective, so the optimiser restarts
                self._restart()
        return moved

    def _levelled_out(self, stage: Stage) -> bool:
        tol = stage.tol / max(self.iterations / stage.short_climb, 1)
        return len(self.gains) >= stage.window and sum(self.gains) < stage.window * tol

    def _nearly_done(self, stage: Stage) -> bool:
        left = min(stage.iterations - self.iterations, stage.evaluations - self.evaluations - 1)
        return stage.last and (left <= _POLISH or (self.float32 and self._levelled_out(stage)))

    def _switch_to_float64(self, stage: Stage) -> None:
        self.float32, self.gains = False, self.gains[_POLISH - stage.window :]
        self._restart()

    def _restart(self) -> None:
        self.posterior = None
        self.optimiser.restart()

    def to_record(self) -> Values:
        return {
            "kind": self.kind,
            "name": self.name,
            "vector": self.vector.to_record(),
            "optimiser": self.optimiser.to_record(),
            "jitter": self.jitter,
            "float32": self.float32,
            "iterations": self.iterations,
            "evaluations": self.evaluations,
            "score": self.score,
            "gains": self.gains,
            "previous_posterior": self.previous_posterior and self.previous_posterior.to_record(),
        }

    @classmethod
    def from_record(cls, record: Values) -> Self:
        previous = record["previous_posterior"]
        plain = "jitter", "float32", "iterations", "evaluations", "score", "gains"
        return cls(
            record["name"],
            ParameterVector.from_record(record["vector"]),
            cls.optimiser_class.from_record(record["optimiser"]),
            **{name: record[name] for name in plain},
            previous_posterior=previous and q_from_record(previous),
        )
