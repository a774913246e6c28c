"""Collapsed methods whose M may be capped by the data, with a point at every distinct input.

With a point at each row, every such method is the exact GP. It is then computed as one, since the
sparse sums cancel, and the jitter counts, when the noise is small.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dsgp.approximations.base import (
    LEAST_JITTER,
    ROUNDING_A_ROW,
    Effort,
    Evaluation,
    Posterior,
)
from dsgp.approximations.basis import Basis, Parameters
from dsgp.approximations.collapsed import Collapsed
from dsgp.approximations.collapsed.posterior import SparsePosterior
from dsgp.approximations.collapsed.two_pass import first_pass
from dsgp.approximations.exact import ExactPosterior
from dsgp.kernels.base import Values
from dsgp.passes import Passes
from dsgp.rows import Rows


class CappedPosterior(ExactPosterior):
    """The exact posterior of a sparse model whose inducing inputs are its rows."""

    @cached_property
    def inducing_basis(self) -> Basis:
        return Basis.of(self.parameters)[0]


@dataclass(frozen=True)
class Capped(Collapsed):
    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        if rows := self._rows_at_points(passes, parameters):
            return CappedPosterior(parameters, rows)
        return super().condition(passes, parameters, effort)

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        if not (rows := self._rows_at_points(passes, parameters)):
            return super().differentiate(passes, parameters, effort)
        if effort.dtype != np.float64:
            raise FloatingPointError("the exact GP is float64 only")
        posterior = CappedPosterior(parameters, rows)
        gradients = posterior.gradients() | {"inducing": np.zeros_like(parameters.inducing)}
        return Evaluation(posterior.objective, gradients, posterior)

    def update(self, posterior: Posterior, passes: Passes) -> tuple[Posterior, int]:
        return self.grow(posterior, passes, posterior.parameters.inducing[:0])

    def grow(
        self, posterior: Posterior, passes: Passes, points: np.ndarray
    ) -> tuple[Posterior, int]:
        if isinstance(posterior, CappedPosterior) and passes.reduce(_count, cost=0) == len(points):
            return posterior.with_rows(passes.gather()), len(points)
        return super().update(self._with_points(posterior, points), passes)

    def load(self, record: Values, path: Path) -> Posterior:
        return (
            CappedPosterior.from_record(record) if "rows" in record else super().load(record, path)
        )

    def _rows_at_points(self, passes: Passes, parameters: Parameters) -> Rows | None:
        """The rows, if they are the inducing inputs in some order and no jitter is asked for."""
        z = parameters.inducing
        if passes.n_rows != len(z) or parameters.jitter != LEAST_JITTER:
            return None
        rows = passes.gather()
        same = len(rows) == len(z) and np.array_equal(_sorted(rows.x), _sorted(z))
        return rows if same and self.method.has_remainder else None

    def _with_points(self, posterior: Posterior, points: np.ndarray) -> SparsePosterior:
        """The sparse posterior of the same rows, with these further inducing inputs."""
        parameters, old = posterior.parameters, posterior.parameters.inducing
        z = np.vstack([old, points])
        firsts = np.sort(np.unique(z, axis=0, return_index=True)[1])
        if isinstance(posterior, CappedPosterior):
            least = ROUNDING_A_ROW * len(z) * parameters.prior_variance  # which sparse sums need
            if 0 < parameters.noise_variance < least:
                parameters = parameters.with_values({"noise_variance": least})
            basis = Basis.of(replace(parameters, inducing=z[firsts]))[0]
            sums = first_pass(basis, self.method, [posterior.rows])
            return SparsePosterior(basis, self.method, sums)
        assert isinstance(posterior, SparsePosterior)
        if not len(added := z[firsts[firsts >= len(old)]]):
            return posterior
        # The old rows lie at old points, so in the whitened basis their new coordinates are zero.
        basis = Basis.of(replace(parameters, inducing=np.vstack([old, added])))[0]
        a, b = (np.pad(total, (0, len(added))) for total in (posterior.sums.A, posterior.sums.b))
        return SparsePosterior(basis, self.method, replace(posterior.sums, A=a, b=b))


def _sorted(x: np.ndarray) -> np.ndarray:
    return x[np.lexsort(x.T)]


def _count(blocks: Iterable[Rows]) -> int:
    return sum(map(len, blocks))
