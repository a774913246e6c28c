"""The posterior that follows from the sums of pass 1."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.maths.methods import Method
from dsgp.maths.prior import Basis, Parameters, dots
from dsgp.maths.sums import Sums


class Posterior(ABC):
    """A GP whose mean is k(x, inducing) @ alpha."""

    parameters: Parameters
    objective: float

    @property
    @abstractmethod
    def alpha(self) -> np.ndarray: ...

    @abstractmethod
    def workspace(self) -> Workspace: ...

    @abstractmethod
    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the latent variance of each row of a block."""

    @abstractmethod
    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The latent covariance between the rows."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        kernel, z = self.parameters.kernel, self.parameters.inducing
        return self.alpha @ kernel.cross(z, x, self.workspace())[0]

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The gradient of the mean at each row of a block."""
        space = self.workspace()
        k, backward = self.parameters.kernel.cross(self.parameters.inducing, x, space)
        weights = space.array(k.shape)
        weights[:] = self.alpha[:, None]
        return backward(weights).b


class SparsePosterior(Posterior):
    """The whitened inducing values are normal, with precision B = I + A and mean m = B^-1 b."""

    def __init__(self, basis: Basis, method: Method, sums: Sums) -> None:
        self.parameters, self.basis, self.method, self.sums = basis.parameters, basis, method, sums
        precision = sums["A"].T.copy()  # the lower triangle is all that is read
        precision.flat[:: len(precision) + 1] += 1
        self.factor = blas.cholesky(precision)
        # By triangular solves: through an explicit inverse, F would be rough at low noise.
        self.m = blas.solved(self.factor, sums["b"])
        half_log_det = np.log(self.factor.diagonal()).sum()
        self.objective = float(sums["c"] - half_log_det + sums["b"] @ self.m / 2)

    @cached_property
    def alpha(self) -> np.ndarray:
        return self.m @ self.basis.whiten

    @cached_property
    def root(self) -> np.ndarray:
        """The lower triangular R with B^-1 = R' R."""
        return blas.inverted(self.factor)

    def workspace(self) -> Workspace:
        return self.basis.workspace()

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        v, d, _, _ = self.basis.project(x, self.workspace())
        mean = self.m @ v
        u = blas.trmm(self.root, v)
        return mean, dots(u, u) + (d if self.method.residual else 0)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        v, d, _, _ = self.basis.project(x, Workspace())
        u = blas.trmm(self.root, v.copy())
        if not self.method.residual:
            return u.T @ u
        result = self.parameters.kernel.cross(x, x, Workspace())[0]
        result -= v.T @ v
        np.fill_diagonal(result, d)
        result += u.T @ u
        return result
