"""A full metric: lengthscales along learned directions, not only along the inputs."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint, finite, positive
from dsgp.kernels.parameters import Step, Values
from dsgp.kernels.stationary import Stationary
from dsgp.kernels.transforms.base import Pullback, Transformed


@dataclass(eq=False, repr=False)
class Anisotropic(Transformed):
    """A stationary kernel of r = |(I + mixing) ((x - x') / lengthscale)|.

    The inputs are mixed after they are scaled, so a long lengthscale switches its input off in
    every direction.

    Parameters
    ----------
    kernel : Stationary
    mixing : (D, D) array, optional
        Learned, by default from zero.
    prior_variance : float
        Of the normal prior, with mean zero, on each entry of `mixing`.
    """

    kernel: Stationary
    mixing: Any = field(default=None, repr=False)
    prior_variance: float = field(default=0.1, kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ("mixing",)
    _derived: ClassVar[tuple[str, ...]] = ("centre",)
    #: (D,) taken from the rows, so that an input far from zero does not round the others away.
    _centre: ClassVar[Any] = None

    @property
    def shift_invariant(self) -> bool:
        return True

    def start(self, hint: Hint) -> Values:
        if not (isinstance(self.kernel, Stationary) and self.kernel.shift_invariant):
            raise TypeError(
                f"Anisotropic takes one stationary kernel, such as Matern32(), not {self.kernel!r}"
            )
        kernel = self.kernel.resolve(hint)
        centre = kernel.own(hint.x).mean(axis=0)
        shape = len(centre), len(centre)
        mixing = np.zeros(shape) if self.mixing is None else finite("mixing", self.mixing, shape)
        variance = positive("prior_variance", self.prior_variance)
        return {"kernel": kernel, "mixing": mixing, "prior_variance": variance, "_centre": centre}

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        return {"mixing": Step(min(self.prior_variance**0.5, 1.0), logarithmic=False)}

    def own_log_prior(self) -> tuple[float, Values]:
        gradient = -self.mixing / self.prior_variance
        return 0.5 * float(np.vdot(gradient, self.mixing)), {"mixing": gradient}

    @property
    def inner(self) -> Kernel:
        return self.kernel.with_attributes(lengthscale=1.0, _ties=None, columns=None)

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        kernel, factor = self.kernel, self._factor()
        centred, lengths = kernel.own(x) - self._centre, kernel.input_lengthscales

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            by_mixing = du.T @ centred / lengths
            by_length = kernel.lengthscale_gradient(-(by_mixing * factor).sum(axis=0))
            found = {"mixing": by_mixing, "kernel__lengthscale": by_length}
            return found, kernel.widen(du @ factor, x.shape[1])

        return centred @ factor.T, pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.kernel.own(direction) @ self._factor().T

    def jacobian(self, width: int) -> np.ndarray:
        return self.kernel.widen(self._factor(), width)

    def _factor(self) -> np.ndarray:
        """The (D, D) matrix that takes x - x' to a vector of length r."""
        return (np.eye(len(self.mixing)) + self.mixing) / self.kernel.input_lengthscales
