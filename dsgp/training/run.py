"""One start's optimisation, through the stages that it survives."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dsgp.kernels.base import Values
from dsgp.maths.posterior import Posterior, SparsePosterior
from dsgp.maths.prior import Parameters
from dsgp.training.coordinates import Coordinates, chained
from dsgp.training.lbfgs import Lbfgs
from dsgp.training.problem import Problem
from dsgp.training.stages import Stage

#: The last stage ends with at least this many iterations in float64.
_POLISH = 3


@dataclass
class Run:
    name: str
    coordinates: Coordinates
    optimiser: Lbfgs
    jitter: float
    narrow: bool = False
    iterations: int = 0
    evaluations: int = 0
    #: The objective per row at the best point, when it was last evaluated.
    score: float = -np.inf
    gains: list[float] = field(default_factory=list)
    #: At the best point so far, if that was evaluated with no short cut in this stage. Not stored.
    posterior: Posterior | None = None
    #: At the best point so far in any stage, for a problem that starts its evaluations from it.
    near: Any = None

    @classmethod
    def of(cls, name: str, coordinates: Coordinates) -> Self:
        groups, origin = coordinates.groups(), coordinates.origin
        optimiser = Lbfgs(np.zeros(len(groups)), groups, coordinates.units(origin))
        return cls(name, coordinates, optimiser, origin.jitter)

    @property
    def parameters(self) -> Parameters:
        """The best so far."""
        return self.coordinates.parameters(self.optimiser.x, self.jitter)[0]

    def begin(self, stage: Stage, *, same_rows: bool = False) -> None:
        self.iterations = self.evaluations = 0
        if stage.last or not same_rows or self.optimiser.value is None:
            self.narrow, self.gains = stage.narrow, []
            self._restart()

    def outcome(self, stage: Stage) -> str | None:
        """Why the run should stop in this stage, if it should."""
        if self.optimiser.stuck:
            # No step lowers the objective: either rounding hides the rest, or a wall is in the way.
            # A bound that is found by iteration is known less exactly, and so is its slope.
            level = 1e-2 if self.near else 1e-3
            flat = self.optimiser.value is not None and self.optimiser.steepness < level
            return "converged" if flat else "no_progress"
        if self.optimiser.value is None and not (stage.last and self.iterations):
            return None
        if self._level(stage):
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
                parameters, slopes = self.coordinates.parameters(optimiser.trial, self.jitter)
                dtype = np.float32 if self.narrow else np.float64
                posterior, gradients = problem.differentiate(stage, parameters, dtype, self.near)
                value = -posterior.objective / stage.rows
                gradient = -chained(gradients, slopes) / stage.rows
        except (np.linalg.LinAlgError, ArithmeticError):
            if self.narrow:
                self._widen(stage)
                return False
        self.evaluations += 1
        moved = optimiser.tell(value, gradient)
        if moved or before is None:
            self.score = -np.inf if optimiser.value is None else -optimiser.value
        if moved or (before is None and optimiser.value is not None):
            if problem.iterative:
                self.near = posterior
            elif stage.last and posterior:
                self.posterior = None if posterior.rough else posterior
        if moved and before is not None:
            self.iterations += 1
            self.gains = [*self.gains[1 - stage.window :], before - value]
            optimiser.units = self.coordinates.units(parameters)

        if self.narrow and (optimiser.stuck or optimiser.trials > 2 or self._nearly_done(stage)):
            self._widen(stage)
        elif moved and not self._nearly_done(stage):
            wanted = problem.jitter(parameters)
            if wanted != self.jitter:
                self.jitter = wanted  # this changes the objective, so it is kept between restarts
                self._restart()
        return moved

    def _level(self, stage: Stage) -> bool:
        return len(self.gains) >= stage.window and sum(self.gains) < stage.window * stage.tol

    def _nearly_done(self, stage: Stage) -> bool:
        left = min(stage.iterations - self.iterations, stage.evaluations - self.evaluations - 1)
        return stage.last and (left <= _POLISH or (self.narrow and self._level(stage)))

    def _widen(self, stage: Stage) -> None:
        self.narrow, self.gains = False, self.gains[_POLISH - stage.window :]
        self._restart()

    def _restart(self) -> None:
        self.posterior = None
        self.optimiser.restart()

    def to_record(self) -> Values:
        plain = {"coordinates": self.coordinates.to_record(), "optimiser": vars(self.optimiser)}
        return vars(self) | plain | {"posterior": None, "near": self.near and self.near.to_record()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        coordinates = Coordinates.from_record(record["coordinates"])
        built: Values = {"coordinates": coordinates, "optimiser": Lbfgs(**record["optimiser"])}
        built["near"] = record["near"] and SparsePosterior.from_record(record["near"])
        return cls(**record | built)
