"""A last stage on minibatches: natural gradients for q(u), and Adam for the parameters."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dsgp.maths.prior import Basis
from dsgp.maths.sites import site_pass
from dsgp.objective import variational
from dsgp.training.coordinates import chained
from dsgp.training.run import Run
from dsgp.training.stages import Stage

#: Adam's step, in each coordinate's natural unit, and q's share of the way to a batch's sites.
_RATE, _SHARE = 0.01, 0.1
_DECAYS = np.array([[0.9], [0.99]])


@dataclass
class MinibatchRun(Run):
    """The position is in `optimiser.x`, and q in `near`. Both rates fall to zero by the end."""

    moments: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))

    @classmethod
    def after(cls, run: Run) -> Self:
        carried: dict[str, Any] = vars(run) | {"optimiser": replace(run.optimiser)}
        return cls(**carried, moments=np.zeros((2, len(run.optimiser.x))))

    def outcome(self, stage: Stage) -> str | None:
        if self.iterations >= stage.iterations:
            return "max_iter"
        return "budget" if self.evaluations >= stage.evaluations else None

    def step(self, problem: Any, stage: Stage) -> bool:
        assert stage.batch
        feed, likelihood, x = problem.feed, problem.likelihood, self.optimiser.x
        parameters, slopes = self.coordinates.parameters(x, self.jitter)
        self.evaluations += 1
        try:
            with np.errstate(all="ignore"):
                basis, backward = Basis.of(parameters)
                sites = (
                    self.near.sums if self.iterations else self._first_sites(problem, stage, basis)
                )
                q = variational.normal(basis, sites)
                reduce = feed.batch(self.evaluations, stage.batch, stage.size)
                found = variational.bound(reduce, likelihood, q, backward, stage.rows / stage.batch)
                gradient = chained(found.gradients, slopes) / stage.rows
                left = 1 - self.evaluations / (min(stage.iterations, stage.evaluations) + 1)
                share = max(_SHARE * left**0.5, stage.batch / stage.rows)
                moved = variational.normal(basis, variational.towards(sites, found.target, share))
            if not np.isfinite([q.objective, *gradient]).all():
                raise FloatingPointError
        except (np.linalg.LinAlgError, ArithmeticError):  # undo half of the last step
            self.optimiser.x = x - self.optimiser.direction / 2 if self.iterations else x
            return False
        self.iterations += 1
        self.moments = _DECAYS * self.moments + (1 - _DECAYS) * np.array([gradient, gradient**2])
        first, second = self.moments / (1 - _DECAYS**self.iterations)
        rate = _RATE * left * min(self.iterations / 20, 1) * self.coordinates.units(parameters)
        self.optimiser.direction = rate * first / (np.sqrt(second) + 1e-12)
        self.optimiser.x, self.near = x + self.optimiser.direction, moved
        self.score = q.objective / stage.rows
        return True

    def _first_sites(self, problem: Any, stage: Stage, basis: Basis) -> dict[str, Any]:
        """From as many rows as the running mean of the sites will remember."""
        assert stage.batch
        rows = min(int(stage.batch / _SHARE), problem.feed.n_sample)
        job = partial(site_pass, basis, problem.likelihood, self.near)
        sums = problem.feed.over(rows, stage.size)(job, products=2)
        return {name: value * (stage.rows / rows) for name, value in sums.items()}
