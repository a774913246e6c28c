"""Inducing points under Gaussian noise, where u is integrated out in closed form."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from dsgp.approximations.base import Approximation, Effort, Evaluation, Posterior
from dsgp.approximations.basis import Parameters
from dsgp.approximations.collapsed.methods import Method
from dsgp.approximations.collapsed.posterior import SparsePosterior
from dsgp.approximations.collapsed.short_cuts import FastTwoPass
from dsgp.approximations.collapsed.two_pass import TwoPass, first_pass
from dsgp.kernels.base import Values
from dsgp.passes import Passes


@dataclass(frozen=True)
class Collapsed(Approximation):
    takes_weights: ClassVar[bool] = True

    method: Method

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        return TwoPass(passes, self.method, parameters).condition()

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        return FastTwoPass(passes, self.method, parameters, effort).differentiate()

    def update(self, posterior: SparsePosterior, passes: Passes) -> tuple[Posterior, int]:
        sums = passes.reduce(partial(first_pass, posterior.basis, self.method), cost=2)
        return SparsePosterior(posterior.basis, self.method, posterior.sums + sums), sums.n

    def load(self, record: Values, path: Path) -> Posterior:
        return SparsePosterior.from_record(record)
