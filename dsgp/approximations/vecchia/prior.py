"""The prior as a global part of low rank, plus a residual process that neighbours explain.

f(x) = v'u + phi'beta + the residual, where v = L^-1 k as in the sparse model and phi is the trend's
basis. The residual's covariance is K - V'V.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsgp.approximations.basis import Basis, Parameters
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.blas import Workspace
from dsgp.blas.batched import subtract_grams
from dsgp.kernels import Kernel
from dsgp.kernels.base import Backward, SplitBackward, Values
from dsgp.passes.layout import even_cuts
from dsgp.rows import Rows

T = TypeVar("T")

#: Shares of the prior variance that are added in turn to the diagonal of a residual covariance
#: that rounding has left indefinite.
_NUGGETS, _FLOAT32_NUGGETS = (0.0, 1e-13, 1e-11, 1e-9), (1e-5, 1e-3)
#: float32 needs a noise above this share of the variance at this many rows. A kernel's entry may
#: then be wrong by this share of the noise.
_FLOAT32_NOISE, _VARIANCE_ROWS, _FLOAT32_ERROR = 1e-4, 64, 0.02
#: A stack of covariances has about this many entries: few for the cache, but many for the GIL.
_STACK_ENTRIES = 2**18


def stacks(count: int, size: int) -> list[slice]:
    """How to cut this many sets of `size` points into stacks that are computed at once."""
    pieces = min(math.ceil(count * size**2 / _STACK_ENTRIES), count)
    return [slice(*cut) for cut in even_cuts(count, pieces)]


class Points(NamedTuple):
    """n rows, with the kernel's outer transforms applied once for all their uses."""

    kernel: Kernel  # the inner kernel
    u: np.ndarray  # (n, E): the rows as that kernel sees them
    v: np.ndarray  # (n, M)
    #: (n, M + p): v and phi side by side. Their coefficients are u and beta.
    features: np.ndarray
    #: From weights on the (M, n) K_mn to gradients by the inner kernel; None if M is 0.
    cross_backward: Backward | None
    #: From gradients by the inner kernel and by the inducing points' and rows' u, to the kernel's.
    pullback: SplitBackward


@dataclass(frozen=True, eq=False)
class Prior:
    parameters: Parameters
    trend: TrendBasis
    #: float32 is enough for learning and choosing. It is used only where the noise hides its error.
    dtype: Any = np.float64

    @property
    def n_inducing(self) -> int:
        return len(self.parameters.inducing)

    @property
    def n_features(self) -> int:
        return self.n_inducing + len(self.trend)

    @cached_property
    def basis(self) -> Basis:
        if self.n_inducing:
            return Basis.of(self.parameters)[0]
        return Basis(self.parameters, np.empty((0, 0)))

    @cached_property
    def tolerance(self) -> float:
        """The error that the noise hides in a kernel entry, as a share of its variance."""
        noise_to_signal = self.parameters.noise_variance / (self.parameters.prior_variance or 1)
        return float(np.clip(1e-5 * noise_to_signal, 1e-14, 1e-10))

    def noise(self, rows: Rows) -> tuple[np.ndarray, Callable[[np.ndarray], Values]]:
        """Each training row's (n,) noise variance s, and the function from dF/ds to gradients.

        A row of weight w is the mean of w rows, so it has a w-th of their noise.
        """
        s, backward = self.parameters.likelihood.noise(rows)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        excess = 0.0 if rows.excess is None else rows.excess
        return s / weight + excess, lambda by_s: backward(by_s / weight)

    def workspace(self, points: Points) -> Workspace:
        """For the kernel of a block with itself, whose gradients by both arguments are equal."""
        both = not points.kernel.one_sided
        if self.dtype == np.float32:
            variance = points.kernel.variances(points.u[:_VARIANCE_ROWS])[0].max()
            share = self.parameters.noise_variance / max(variance, self.parameters.noise_variance)
            if share > _FLOAT32_NOISE:
                return Workspace(np.float32, _FLOAT32_ERROR * share, both=both)
        return Workspace(tolerance=self.tolerance, both=both)

    def points(self, x: np.ndarray) -> Points:
        size, z = self.n_inducing, self.parameters.inducing
        kernel, u, pullback = self.parameters.kernel.peel(np.vstack([z, x]) if size else x)
        v, backward = np.empty((len(x), 0)), None
        if size:
            space = Workspace(tolerance=min(self.tolerance, self.parameters.tolerance))
            k, backward = kernel.cross(u[:size], u[size:], space)
            v = k.T @ self.basis.whiten.T
        return Points(kernel, u[size:], v, np.hstack([v, self.trend(x)]), backward, pullback)

    def residual_covariances(
        self, points: Points, sets: np.ndarray, noise: Any, space: Workspace, gradient: bool = False
    ) -> tuple[np.ndarray, Backward]:
        """R = K - V'V + diag(noise) for (B, n) sets of the points, and the kernel's backward.

        R is (B, n, n). If B > 1, only its upper triangles are set. Without `gradient`, it
        overwrites the kernel's matrix.
        """
        count, size = sets.shape
        k, backward = points.kernel.stacked(points.u.take(sets.ravel(), axis=0), size, space)
        r = (space.copy(k) if gradient else k).reshape(count, size, size)
        if self.n_inducing:
            v = space.stack(count, size, self.n_inducing, points.v.dtype)
            points.v.take(sets, axis=0, out=v, mode="clip")
            subtract_grams(r, v.astype(space.dtype, copy=False))
        r.reshape(count, -1)[:, :: size + 1] += noise
        return r, backward

    def with_nugget(self, factorise: Callable[[float], T]) -> T:
        """`factorise(nugget)` for the least nugget at which it does not raise LinAlgError."""
        *shares, last = _NUGGETS + (_FLOAT32_NUGGETS if self.dtype == np.float32 else ())
        for share in shares:
            try:
                return factorise(share * self.parameters.prior_variance)
            except np.linalg.LinAlgError:
                continue
        return factorise(last * self.parameters.prior_variance)
