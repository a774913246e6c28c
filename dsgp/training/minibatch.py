"""A last stage on minibatches: natural gradients for q(u), and Adam for the parameters."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from dsgp.approximations.basis import Basis
from dsgp.approximations.collapsed.posterior import PosteriorSums
from dsgp.approximations.variational.bound import bound, natural_step
from dsgp.approximations.variational.posterior import q_from_sites
from dsgp.approximations.variational.sites import site_pass
from dsgp.kernels.base import Values
from dsgp.training.parameter_vector import chain_rule, with_prior
from dsgp.training.problem import Problem
from dsgp.training.run import Run
from dsgp.training.stages import Stage

#: Adam's step, in each coordinate's natural unit, and q's share of the way to a batch's sites.
_RATE, _SHARE = 0.01, 0.1
#: Adam's step grows to its full size over this many iterations.
_WARM_UP = 20


@dataclass
class Adam:
    """Climbs a noisy gradient (Kingma and Ba 2015)."""

    x: np.ndarray
    last_step: np.ndarray
    moments: np.ndarray  # (2, len(x)): the running means of the gradient and of its square
    stuck: ClassVar[bool] = False
    decays: ClassVar[np.ndarray] = np.array([[0.9], [0.99]])

    def climb(self, gradient: np.ndarray, rate: np.ndarray, iteration: int) -> None:
        decays = self.decays
        self.moments = decays * self.moments + (1 - decays) * np.array([gradient, gradient**2])
        first, second = self.moments / (1 - decays**iteration)
        self.last_step = rate * first / (np.sqrt(second) + 1e-12)
        self.x = self.x + self.last_step

    def to_record(self) -> Values:
        return {"x": self.x, "last_step": self.last_step, "moments": self.moments}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        return cls(record["x"], record["last_step"], record["moments"])


@dataclass
class MinibatchRun(Run):
    """q is `previous_posterior`. Both rates fall to zero by the end of the stage."""

    kind: ClassVar[str] = "minibatch"
    optimiser_class: ClassVar[Any] = Adam

    @classmethod
    def after(cls, run: Run) -> Self:
        x = run.optimiser.x
        adam = Adam(x, np.zeros_like(x), np.zeros((2, len(x))))
        kept: Any = {"score": run.score, "previous_posterior": run.previous_posterior}
        return cls(run.name, run.vector, adam, run.jitter, **kept)

    def begin(self, stage: Stage, *, same_rows: bool = False) -> None:
        """`after` has done all that is needed."""

    def outcome(self, stage: Stage) -> str | None:
        if self.iterations >= stage.iterations:
            return "max_iter"
        return "budget" if self.evaluations >= stage.evaluations else None

    def step(self, problem: Problem, stage: Stage) -> bool:
        assert stage.batch
        adam, count = self.optimiser, min(stage.iterations, stage.evaluations)
        parameters, slopes = self.vector.parameters(adam.x, self.jitter)
        self.evaluations += 1
        try:
            with np.errstate(all="ignore"):
                basis, backward = Basis.of(parameters)
                sites = self._sites(problem, stage, basis)
                q = q_from_sites(basis, sites)
                batch = problem.data.batch(self.evaluations, count, stage.batch, stage.n_inducing)
                found = bound(batch, q, backward, stage.rows / stage.batch)
                objective, gradients = with_prior(parameters, q.objective, found.gradients)
                gradient = chain_rule(gradients, slopes) / stage.rows
                left = 1 - self.evaluations / (count + 1)
                share = max(_SHARE * left**0.5, stage.batch / stage.rows)
                moved = q_from_sites(basis, natural_step(sites, found.target, share))
            if not np.isfinite([objective, *gradient]).all():
                raise FloatingPointError
        except (np.linalg.LinAlgError, ArithmeticError):
            adam.x = adam.x - adam.last_step / 2
            return False
        self.iterations += 1
        rate = _RATE * left * min(self.iterations / _WARM_UP, 1) * self.vector.units(parameters)
        adam.climb(gradient, rate, self.iterations)
        self.previous_posterior, self.score = moved, objective / stage.rows
        return True

    def _sites(self, problem: Problem, stage: Stage, basis: Basis) -> PosteriorSums:
        """q's A and b. The first come from as many rows as their running mean will remember."""
        if self.iterations:
            return self.previous_posterior.sums
        assert stage.batch
        rows = min(int(stage.batch / _SHARE), problem.data.n_sample)
        job = partial(site_pass, basis, self.previous_posterior)
        sums = problem.data.passes(rows, stage.n_inducing).reduce(job, cost=2)
        return replace(sums, A=sums.A * (stage.rows / rows), b=sums.b * (stage.rows / rows))
