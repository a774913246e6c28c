"""Inducing points under any likelihood, by the bound of Hensman et al. (2013)."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from dsgp.approximations.base import Approximation, Effort, Evaluation, Posterior
from dsgp.approximations.basis import Parameters
from dsgp.approximations.variational.bound import maximise
from dsgp.approximations.variational.posterior import q_from_record
from dsgp.kernels.base import Values
from dsgp.passes import Passes

#: An evaluation costs about this many collapsed ones, plus this much quadrature a row.
_PASSES, _QUADRATURE_WORK = 3, 3e4


class Variational(Approximation):
    """The objective is the bound at its best q, which natural gradients find anew each time."""

    iterative: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = True

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        return maximise(passes, parameters, effort, gradient=False).posterior

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        if effort.dtype != np.float64:
            raise FloatingPointError("natural gradients are float64 only")
        found = maximise(passes, parameters, effort, gradient=True)
        return Evaluation(found.posterior.objective, found.gradients, found.posterior)

    def update(self, posterior: Posterior, passes: Passes) -> tuple[Posterior, int]:
        raise ValueError(
            "only a model with Gaussian noise can be updated, not "
            f"{posterior.parameters.likelihood.name}: fit again on all the rows, with "
            "warm_start=True"
        )

    def load(self, record: Values, path: Path) -> Posterior:
        return q_from_record(record)

    def work(self, n_rows: int, n_inducing: int) -> float:
        return _PASSES * super().work(n_rows, n_inducing) + _QUADRATURE_WORK * n_rows
