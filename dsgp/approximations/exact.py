"""The full GP, in O(N^3) time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from dsgp import blas, memory
from dsgp.approximations.base import (
    Approximation,
    Effort,
    Evaluation,
    Posterior,
    refuse_unfitted,
    require_rows,
)
from dsgp.approximations.basis import Basis, Parameters, Projection
from dsgp.approximations.posterior import BasisPosterior
from dsgp.blas import Workspace
from dsgp.blas.square import strips
from dsgp.blas.threads import thread_count
from dsgp.kernels.base import Values, prefixed
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.sums import added

T = TypeVar("T")

#: The kernel is computed this many rows at a time, so that one N x N matrix is all it needs.
_STRIP = 256
#: The N x N matrices that are held at once.
_MATRICES = 6
#: Below this ratio of noise to signal, a product with L^-1 loses the digits of a small variance.
_ILL_CONDITIONED = 1e-7
#: Two rows are the same if their values differ by less than this share of each column's spread.
_SAME_ROW = 1e-6


@cache
def _lower_half() -> np.ndarray:
    """Ones below the diagonal and halves on it: it turns a symmetric sum into half of itself."""
    return np.tri(_STRIP) - np.eye(_STRIP) / 2


@dataclass(frozen=True)
class _SolvingBasis(Basis):
    """Whitens by a triangular solve, which is slower than a product but backward stable."""

    factor: np.ndarray = field(kw_only=True)  # (N, N): L
    tolerance: float = field(kw_only=True)  # that of the kernel entries from which L was made

    def whitened(self, k: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(
            solve_triangular(self.factor, k, lower=True, check_finite=False)
        )

    def project(self, x: np.ndarray, space: Workspace, *, gradient: bool = False) -> Projection:
        """A variance below the rounding error of its N terms is raised to that."""
        space.tolerance = self.tolerance
        found = super().project(x, space, gradient=gradient)
        least = (
            np.sqrt(len(self.factor)) * np.finfo(float).eps * self.parameters.kernel.variances(x)[0]
        )
        return found._replace(d=np.maximum(found.d, least))


class ExactPosterior(BasisPosterior):
    """The basis is the rows themselves, whitened by K + s I.

    So u is known exactly, and d is the whole latent variance.
    """

    def __init__(self, parameters: Parameters, rows: Rows) -> None:
        self.parameters, self.rows = replace(parameters, inducing=rows.x), rows.replace(number=None)
        n, x, kernel = len(rows), rows.x, parameters.kernel
        noise = parameters.likelihood.positive_noise(rows)
        s = self.nugget = noise / rows.weighted(1.0)  # that of the mean of a row's repeats
        self._noise_to_signal = float(np.min(s)) / (self.parameters.prior_variance or 1)
        self._tolerance = min(1e-8 * self._noise_to_signal, 1e-10)
        k = np.zeros((n, n))

        def fill(start: int, stop: int, space: Workspace) -> None:
            k[start:stop, :stop] = kernel.cross(x[start:stop], x[:stop], space)[0]

        self._for_strips(fill)
        self.factor = blas.cholesky(blas.add_to_diagonal(k, s))
        half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(-rows.y @ self.alpha / 2 - half_log_det - n / 2 * np.log(2 * np.pi))
        if rows.weight is not None:
            repeats = np.log(2 * np.pi * s).sum() - rows.total(np.log(2 * np.pi * noise))
            self.objective += float(repeats) / 2

    def _for_strips(self, function: Callable[[int, int, Workspace], T]) -> list[T]:
        """The function of each strip's first row, its end and a workspace, on threads."""
        n, both = len(self.rows), not self.parameters.kernel.one_sided

        def run(start: int) -> T:
            with Workspace(np.float64, self._tolerance, both=both) as space:
                return function(start, min(start + _STRIP, n), space)

        return blas.on_threads(run, range(0, n, _STRIP)[::-1])  # the longest first

    @cached_property
    def alpha(self) -> np.ndarray:
        return blas.cho_solve(self.factor, self.rows.y)

    @cached_property
    def basis(self) -> Basis:  # type: ignore[override]
        whiten = blas.invert_triangle(self.factor)
        if self._noise_to_signal < _ILL_CONDITIONED:
            return _SolvingBasis(
                self.parameters, whiten, factor=self.factor, tolerance=self._tolerance
            )
        return Basis(self.parameters, whiten)

    @cached_property
    def m(self) -> np.ndarray:  # type: ignore[override]
        return self.alpha @ self.factor

    def gradients(self) -> Values:
        """Of the log marginal likelihood, through dF/dK = (alpha alpha' - K^-1) / 2."""
        x, kernel = self.rows.x, self.parameters.kernel
        weights = blas.lower_gram(self.basis.whiten)
        blas.ger(weights, -self.alpha, self.alpha)  # now -2 dF/dK

        def share(start: int, stop: int, space: Workspace) -> Values:
            backward = kernel.cross(x[start:stop], x[:stop], space)[1]
            strip = np.negative(weights[start:stop, :stop], out=space.array((stop - start, stop)))
            strip[:, start:] *= _lower_half()[: stop - start, : stop - start]
            return backward(strip).parameters

        found = reduce(added, self._for_strips(share), dict.fromkeys(kernel.values(), 0.0))
        s, noise_backward = self.parameters.likelihood.noise(self.rows)
        repeats = self.rows.weighted(1.0)
        return noise_backward((weights.diagonal() / repeats + (repeats - 1) / s) / -2) | prefixed(
            "kernel", found
        )

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """From the diagonal of (K + s I)^-1 (Rasmussen and Williams 2006, equation 5.12)."""
        from scipy.spatial import KDTree

        own, asked = (np.column_stack([each.x, each.y]) for each in (self.rows, rows))
        spread = np.median(np.abs(own - np.median(own, axis=0)), axis=0)
        unit = _SAME_ROW * np.maximum(spread, _SAME_ROW * np.abs(own).max(axis=0))
        unit[unit == 0] = _SAME_ROW
        gap, at = KDTree(own / unit).query(asked / unit, p=np.inf, distance_upper_bound=1)
        refuse_unfitted(np.isinf(gap), rows)
        columns = self.basis.whiten[:, at]
        precision = blas.column_dots(columns, columns)
        s = np.broadcast_to(self.nugget, len(own))[at]
        return rows.y - self.alpha[at] / precision, np.maximum(1 / precision - s, 0)

    def with_rows(self, new: Rows) -> Self:
        if not len(new):
            return self
        return type(self)(self.parameters, Rows.join([self.rows, new.replace(number=None)]))

    def to_record(self) -> Values:
        """The rows' inputs are stored once, as the parameters' inducing inputs."""
        others = {name: values for name, values in self.rows.arrays().items() if name != "x"}
        return {"parameters": self.parameters.to_record(), "rows": others}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        parameters = Parameters.from_record(record["parameters"])
        return cls(parameters, Rows(parameters.inducing, **record["rows"]))


class Exact(Approximation):
    has_inducing: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = True

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> ExactPosterior:
        self.check_size(passes.n_rows, 0)
        rows = passes.gather()
        require_rows(len(rows), passes)
        return ExactPosterior(parameters, rows)

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        if effort.dtype != np.float64:
            raise FloatingPointError("the exact GP is float64 only")
        posterior = self.condition(passes, parameters, effort)
        return Evaluation(posterior.objective, posterior.gradients(), posterior)

    def update(self, posterior: ExactPosterior, passes: Passes) -> tuple[Posterior, int]:
        self.check_size(len(posterior.rows) + passes.n_rows, 0)
        new = passes.gather()
        return posterior.with_rows(new), len(new)

    def load(self, record: Values, path: Path) -> Posterior:
        return ExactPosterior.from_record(record)

    def check_size(self, n_rows: int, n_inducing: int) -> None:
        what, remedy = f"an exact GP on {n_rows:,} rows", "use SparseGP, or at most {} rows"
        memory.check_square(what, n_rows, _MATRICES, remedy)

    def sample_size(self, n_rows: int, n_inducing: int, n_inputs: int) -> int:
        return n_rows

    def race_rows(self, n_inducing: int) -> int:
        return 512

    def work(self, n_rows: int, n_inducing: int) -> float:
        return n_rows**3 / 4

    def threads(self, passes: Passes) -> int:
        return min(len(strips(passes.n_rows)), thread_count())

    def jitter(self, parameters: Parameters, least_noise: float) -> float:
        return 0.0
