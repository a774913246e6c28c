"""The log density of some blocks as an optimiser's problem, and a run that climbs it by Adam."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from dsgp.approximations import Evaluation, Parameters, Posterior
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia.blocks import Blocks
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.two_pass import differentiate
from dsgp.passes import Tasks
from dsgp.training.minibatch import Adam, MinibatchRun
from dsgp.training.parameter_vector import ParameterVector, chain_rule, with_prior
from dsgp.training.problem import Problem
from dsgp.training.stages import Stage

#: Adam's first step, in each coordinate's natural unit. It falls to zero by the end of the run.
_RATE = 0.1
#: The score is a running mean of the minibatches' own, over about this many.
_REMEMBERED = 20


@dataclass(frozen=True)
class BlockProblem(Problem):
    """The log density of fixed groups of blocks, which are in the driver's memory."""

    groups: list[Blocks]
    trend: TrendBasis

    @cached_property
    def _tasks(self) -> Tasks:
        return Tasks(self.groups, 2 * sum(group.flops for group in self.groups), None, local=True)

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, previous: Posterior | None
    ) -> Evaluation:
        prior = Prior(parameters, self.trend, dtype)
        return Evaluation(*differentiate(prior, self._tasks.reduce), None)

    def minibatch(self, step: int) -> Self:
        """One group. Each comes once in a round, and each round has its own random order."""
        turn, place = divmod(step, len(self.groups))
        order = np.random.default_rng([self.data.seed, turn]).permutation(len(self.groups))
        return replace(self, groups=[self.groups[order[place]]])


class _ShortAdam(Adam):
    """With a memory to suit a run of a hundred steps."""

    decays = np.array([[0.8], [0.95]])


@dataclass
class BlockMinibatchRun(MinibatchRun):
    """Warps and a metric have hundreds of parameters. L-BFGS needs thousands of rows at each step
    not to overfit them, where Adam needs hundreds, and new ones each time.
    """

    kind: ClassVar[str] = "blocks"
    optimiser_class: ClassVar[Any] = _ShortAdam

    @classmethod
    def of(cls, name: str, vector: ParameterVector) -> Self:
        x = np.zeros(len(vector.groups()))
        return cls(name, vector, _ShortAdam(x, x, np.zeros((2, len(x)))), vector.origin.jitter)

    def step(self, problem: Problem, stage: Stage) -> bool:
        assert isinstance(problem, BlockProblem)
        adam, batch = self.optimiser, problem.minibatch(self.evaluations)
        parameters, slopes = self.vector.parameters(adam.x, self.jitter)
        self.evaluations += 1
        scale = stage.rows / batch.groups[0].n_own
        try:
            with np.errstate(all="ignore"):
                found = batch.differentiate(stage, parameters, self.dtype, None)
                gradients = {name: scale * value for name, value in found.gradients.items()}
                objective, gradients = with_prior(parameters, scale * found.objective, gradients)
                gradient = chain_rule(gradients, slopes) / stage.rows
            if not (np.isfinite(objective) and np.isfinite(gradient).all()):
                raise FloatingPointError
        except (np.linalg.LinAlgError, ArithmeticError):
            adam.x = adam.x - adam.last_step / 2
            return False
        self.iterations += 1
        adam.climb(
            gradient, _RATE * (1 - self.iterations / (stage.iterations + 1)), self.iterations
        )
        share = 1 / min(self.iterations, _REMEMBERED)
        earlier = (1 - share) * self.score if self.iterations > 1 else 0.0
        self.score = earlier + share * objective / stage.rows
        return True
