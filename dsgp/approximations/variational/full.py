"""The full GP under a likelihood with no closed form: the bound, with a point at every row."""

from dataclasses import replace
from typing import ClassVar

from dsgp.approximations.base import Effort, Evaluation, Posterior, require_rows
from dsgp.approximations.basis import Parameters
from dsgp.approximations.variational import Variational
from dsgp.passes import Passes


class FullVariational(Variational):
    has_inducing: ClassVar[bool] = False

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        return super().condition(passes, self._at_every_row(passes, parameters), effort)

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        found = super().differentiate(passes, self._at_every_row(passes, parameters), effort)
        del found.gradients["inducing"]
        return found

    def _at_every_row(self, passes: Passes, parameters: Parameters) -> Parameters:
        self.check_size(passes.n_rows, 0)
        rows = passes.gather()
        require_rows(len(rows), passes)
        return replace(parameters, inducing=rows.x)

    def check_size(self, n_rows: int, n_inducing: int) -> None:
        super().check_size(n_rows, n_rows)

    def sample_size(self, n_rows: int, n_inducing: int, n_inputs: int) -> int:
        return n_rows

    def race_rows(self, n_inducing: int) -> int:
        return 256

    def work(self, n_rows: int, n_inducing: int) -> float:
        return super().work(n_rows, n_rows)
