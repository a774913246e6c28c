"""The prior: a GP's parameters, and its inducing points as a whitened basis."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.blas.device import current_device
from dsgp.kernels.base import Backward, DiagonalBackward, Kernel, Values, prefixed, unprefixed
from dsgp.likelihoods import LIKELIHOODS
from dsgp.rows import Rows
from dsgp.sums import added

#: The error that float32 blocks may have in a kernel entry, as a share of its variance.
_FLOAT32_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Parameters:
    """All that is learned, and the jitter, which is a share of the mean of K_mm's diagonal."""

    kernel: Kernel
    inducing: np.ndarray  # (M, D)
    likelihood: Any
    jitter: float = 0.0

    @property
    def noise_variance(self) -> float:
        return self.likelihood.noise_variance

    def values(self) -> Values:
        found = {"inducing": self.inducing} | self.likelihood.values()
        return found | prefixed("kernel", self.kernel.values())

    def with_values(self, values: Values) -> Self:
        """A copy with the parameters that `values` names replaced. It may name the jitter too."""
        return type(self)(
            self.kernel.with_values(unprefixed("kernel", values)),
            values.get("inducing", self.inducing),
            self.likelihood.with_values(values),
            values.get("jitter", self.jitter),
        )

    @cached_property
    def prior_variance(self) -> float:
        """The mean of k(z, z) over the inducing inputs, or its value at zero if there are none."""
        z = self.inducing if len(self.inducing) else np.zeros((1, self.inducing.shape[1]))
        return float(self.kernel.variances(z)[0].sum() / len(z))

    @property
    def tolerance(self) -> float:
        """The error that the jitter hides in a kernel entry, as a share of its variance."""
        return 0.1 * max(self.jitter, 1e-12)

    def to_record(self) -> Values:
        return {
            "kernel": self.kernel.to_record(),
            "inducing": self.inducing,
            "likelihood": self.likelihood.to_record(),
            "jitter": self.jitter,
        }

    @classmethod
    def from_record(cls, record: Values) -> Self:
        stored = record["likelihood"]["fields"]
        likelihood = LIKELIHOODS[record["likelihood"]["name"]](**stored)
        if absent := likelihood.values().keys() - stored.keys():
            raise ValueError(f"the likelihood lacks {min(absent)}")
        kernel = Kernel.from_record(record["kernel"])
        return cls(kernel, record["inducing"], likelihood, record["jitter"])


class Projection(NamedTuple):
    """A block of n rows in the whitened basis."""

    v: np.ndarray  # (M, n)
    d: np.ndarray  # (n,)
    backward: Backward
    diagonal_backward: DiagonalBackward


@dataclass(frozen=True)
class Basis:
    """What a task needs to turn rows into v = L^-1 k and d = k(x, x) - |v|^2."""

    parameters: Parameters
    whiten: np.ndarray  # (M, M): L^-1, in the blocks' precision
    #: What the kernel derives from the inducing inputs alone, which every block shares.
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, parameters: Parameters, tolerance: float = 0.0) -> tuple[Self, Backward]:
        """The basis, and the function from weights on K_mm, jitter included, to gradients."""
        kernel, z, jitter = parameters.kernel, parameters.inducing, parameters.jitter
        space = Workspace(tolerance=tolerance, both=not kernel.one_sided)
        k_mm, backward = kernel.cross(z, z, space)

        def jittered(matrix: np.ndarray) -> np.ndarray:  # a linear map that is its own adjoint
            return blas.add_to_diagonal(matrix, jitter * matrix.trace() / len(z))

        # A linear kernel is zero at its origin, and then any basis will do.
        factor = blas.cholesky(jittered(k_mm.copy()) if k_mm.any() else np.eye(len(z)))
        basis = cls(parameters, blas.invert_triangle(factor))
        return basis, lambda weights: backward(jittered(weights))

    def workspace(self, *, both: bool = False, strips: bool = False) -> Workspace:
        """With `both`, the kernel also gives gradients by the rows.

        It is on the pass's device, unless it is for `strips` of rows, which are too short for one.
        """
        dtype, both = self.whiten.dtype, both or not self.parameters.kernel.one_sided
        tolerance = self.parameters.tolerance if dtype == np.float64 else _FLOAT32_TOLERANCE
        device = None if strips else current_device.get()
        return Workspace(dtype, tolerance, both=both, memo=self.memo, device=device)

    def cross(self, x: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        """Start a new block in `space`, with the (M, n) kernel between the points and the rows."""
        space.reset()
        return self.parameters.kernel.cross(self.parameters.inducing, x, space)

    def whitened(self, k: np.ndarray) -> np.ndarray:
        """L^-1 k for an (M, n) k, which it may overwrite."""
        return blas.trmm(self.whiten, k)

    def project(self, x: np.ndarray, space: Workspace, *, gradient: bool = False) -> Projection:
        """Start a new block in `space`. Without `gradient`, v overwrites the kernel's matrix."""
        k, backward = self.cross(x, space)
        diagonal, diagonal_backward = self.parameters.kernel.variances(x)
        v = self.whitened(space.copy(k) if gradient else k)
        d = np.maximum(diagonal - blas.column_dots(v, v), 0)
        return Projection(v, d, backward, diagonal_backward)

    def project_rows(self, rows: Rows, space: Workspace, *, gradient: bool = False) -> Projection:
        """`project` for a block of a pass, which a subclass may know again by its row numbers."""
        return self.project(rows.x, space, gradient=gradient)

    @cached_property
    def condition_number(self) -> float:
        """The prior variance times the trace of K_mm's inverse: how far rounding is magnified."""
        return self.parameters.prior_variance * float(np.vdot(self.whiten, self.whiten))


def row_gradients(
    total: Values,
    backward: Backward,
    by_k: np.ndarray,
    diagonal_backward: DiagonalBackward,
    by_diagonal: np.ndarray,
) -> Values:
    """`total` plus the gradients that follow from a block's (M, n) dF/dk and (n,) dF/dk_ii."""
    found = backward(by_k)
    total = added(total, {"inducing": found.a} | prefixed("kernel", found.parameters))
    return added(total, prefixed("kernel", diagonal_backward(by_diagonal)))


def k_mm_gradients(backward: Backward, two_df_dkmm: np.ndarray) -> Values:
    """The gradients that follow from 2 dF/dK_mm.

    Only the kernel's first argument is differentiated, as in `row_gradients`. Where the matrix is
    itself a sum over the rows' dF/dk, the rounding errors of the two shares then cancel.
    """
    parameters, by_first, _ = backward(two_df_dkmm)
    halves = {name: value / 2 for name, value in parameters.items()}
    return {"inducing": by_first} | prefixed("kernel", halves)
