"""The pilot's objective: exact GPs on small groups of nearby rows, which share their parameters."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dsgp.approximations import Evaluation, Parameters, Posterior
from dsgp.approximations.exact import Exact, ExactPosterior
from dsgp.blas import on_threads
from dsgp.kernels.base import Values
from dsgp.rows import Rows
from dsgp.sums import added
from dsgp.training.data import TrainingData
from dsgp.training.problem import Problem
from dsgp.training.stages import Stage

_GROUP = 256


@dataclass(frozen=True)
class PilotProblem(Problem):
    """Groups are taken as independent. That loses little, since a row's neighbours tell it most."""

    groups: list[Rows]

    @classmethod
    def of(cls, data: TrainingData, n: int, inverse_lengths: np.ndarray) -> "PilotProblem":
        """On the first n rows of the sample, grouped by their distance in these lengths."""
        groups = _halved(data.latent_sample.take(slice(n)), inverse_lengths)
        return cls(Exact(), data, 0.0, 0.0, groups)

    def differentiate(
        self, stage: Stage, parameters: Parameters, dtype: Any, previous: Posterior | None
    ) -> Evaluation:
        def evaluate(rows: Rows) -> tuple[float, Values]:
            posterior = ExactPosterior(parameters, rows)
            return posterior.objective, posterior.gradients()

        objectives, gradients = zip(*on_threads(evaluate, self.groups), strict=True)
        return Evaluation(sum(objectives), reduce(added, gradients), None)


def _halved(rows: Rows, inverse_lengths: np.ndarray) -> list[Rows]:
    """Cut at the median of the widest input, until no group has more than `_GROUP` rows."""
    if len(rows) <= _GROUP:
        return [rows]
    order = np.argsort(rows.x[:, np.argmax(rows.x.std(axis=0) * inverse_lengths)], kind="stable")
    halves = (rows.take(half) for half in np.array_split(order, 2))
    return [group for half in halves for group in _halved(half, inverse_lengths)]
