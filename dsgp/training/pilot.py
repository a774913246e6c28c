"""The pilot's objective: exact GPs on small groups of nearby rows, which share their parameters."""

from typing import Any

import numpy as np

from dsgp.data.source import Rows
from dsgp.kernels.base import Values
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Parameters
from dsgp.maths.sums import add_into
from dsgp.training.problem import ExactProblem
from dsgp.training.stages import Stage

_GROUP = 256


class GroupedProblem(ExactProblem):
    """Groups are taken as independent. That loses little, since a row's neighbours tell it most.

    `scale` gives the inverse lengths by which rows are near.
    """

    def __init__(self, rows: Rows, scale: np.ndarray) -> None:
        super().__init__(rows)
        self.groups = _halved(rows, scale)

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, near: Posterior | None
    ) -> tuple[Posterior, Values]:
        total, gradients = Posterior(), dict[str, Any]()
        total.objective = 0.0
        for rows in self.groups:
            posterior = ExactPosterior(parameters, *rows)
            total.objective += posterior.objective
            add_into(gradients, posterior.gradients())
        return total, gradients


def _halved(rows: Rows, scale: np.ndarray) -> list[Rows]:
    """Cut at the median of the widest input, until no group has more than `_GROUP` rows."""
    if len(rows.x) <= _GROUP:
        return [rows]
    order = np.argsort(rows.x[:, np.argmax(rows.x.std(axis=0) * scale)], kind="stable")
    halves = (rows.take(half) for half in np.array_split(order, 2))
    return [group for half in halves for group in _halved(half, scale)]
