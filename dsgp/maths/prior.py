"""The prior: a GP's parameters, and its inducing points as a whitened basis."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp import blas
from dsgp.blas import Pool, Workspace
from dsgp.kernels.base import Backward, DiagonalBackward, Kernel, Values, prefixed, unprefixed

#: The error that float32 blocks may have in a kernel entry, as a share of its variance.
_FLOAT32_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Parameters:
    """All that is learned, and the jitter, which is a share of the mean of K_mm's diagonal."""

    kernel: Kernel
    inducing: np.ndarray
    noise_variance: float
    jitter: float = 0.0

    def values(self) -> Values:
        found = {"inducing": self.inducing, "noise_variance": self.noise_variance}
        return found | prefixed("kernel", self.kernel.values())

    def with_values(self, values: Values) -> Self:
        return replace(
            self,
            kernel=self.kernel.with_values(unprefixed("kernel", values)),
            inducing=values.get("inducing", self.inducing),
            noise_variance=values.get("noise_variance", self.noise_variance),
        )

    @cached_property
    def prior_variance(self) -> float:
        return float(self.kernel.variances(self.inducing)[0].mean())

    @property
    def tolerance(self) -> float:
        """The error that the jitter hides in a kernel entry, as a share of its variance."""
        return 0.1 * max(self.jitter, 1e-12)

    def to_record(self) -> Values:
        found = {"kernel": self.kernel.to_record(), "inducing": self.inducing}
        return found | {"noise_variance": self.noise_variance, "jitter": self.jitter}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        built: Values = {"kernel": Kernel.from_record(record["kernel"])}
        return cls(**record | built)


class Projection(NamedTuple):
    """A block of rows in the whitened basis."""

    v: np.ndarray  # (M, n)
    d: np.ndarray  # (n,)
    backward: Backward
    diagonal_backward: DiagonalBackward


@dataclass(frozen=True)
class Basis:
    """What a task needs to turn rows into v = L^-1 k and d = k(x, x) - |v|^2."""

    parameters: Parameters
    whiten: np.ndarray  # L^-1, in the blocks' precision
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, parameters: Parameters, tolerance: float = 0.0) -> tuple[Self, Backward]:
        """The basis, and the way from weights on K_mm, jitter included, to gradients."""
        kernel, z, jitter = parameters.kernel, parameters.inducing, parameters.jitter
        k_mm, backward = kernel.cross(
            z, z, Workspace(tolerance=tolerance, both=not kernel.one_sided)
        )

        def jittered(matrix: np.ndarray) -> np.ndarray:  # a linear map that is its own adjoint
            return blas.shifted(matrix, jitter * matrix.trace() / len(z))

        # A linear kernel is zero at its origin, and then any basis will do.
        whiten = blas.inverted(
            blas.cholesky(jittered(k_mm.copy()) if k_mm.any() else np.eye(len(z)))
        )
        return cls(parameters, whiten), lambda weights: backward(jittered(weights))

    def narrowed(self, dtype: Any) -> Self:
        return replace(self, whiten=blas.narrowed(self.whiten, dtype))

    def workspace(self, *, both: bool = False, pool: Pool | None = None) -> Workspace:
        """With `both`, the kernel also gives gradients by the rows."""
        dtype, both = self.whiten.dtype, both or not self.parameters.kernel.one_sided
        tolerance = self.parameters.tolerance if dtype == np.float64 else _FLOAT32_TOLERANCE
        return Workspace(dtype, tolerance, both=both, memo=self.memo).reusing(pool)

    def project(self, x: np.ndarray, space: Workspace, *, gradient: bool = False) -> Projection:
        """Start a new block. Without `gradient`, v takes the place of the kernel's matrix."""
        space.reset()
        kernel = self.parameters.kernel
        k, backward = kernel.cross(self.parameters.inducing, x, space)
        diagonal, diagonal_backward = kernel.variances(x)
        v = blas.trmm(self.whiten, space.copy(k) if gradient else k)
        return Projection(v, np.maximum(diagonal - dots(v, v), 0), backward, diagonal_backward)

    @cached_property
    def condition(self) -> float:
        """The prior variance times the trace of K_mm's inverse: how far rounding is magnified."""
        return self.parameters.prior_variance * float(np.vdot(self.whiten, self.whiten))


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot product of each column of a with that of b, as float64."""
    return np.einsum("ij,ij->j", a, b).astype(float, copy=False)
