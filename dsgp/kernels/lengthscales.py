"""A variance and a lengthscale for each input, with their start values."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint, start_variance
from dsgp.kernels.parameters import Values


@dataclass(eq=False, repr=False)
class Lengthscaled(Kernel):
    """The parameters that `Stationary` and `Periodic` share."""

    lengthscale: Any = None
    variance: Any = None
    ard: bool = field(default=True, kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ("lengthscale", "variance")
    _derived: ClassVar[tuple[str, ...]] = ("ties",)
    #: (D,) each input's position in `lengthscale`, where some inputs share one and others do not.
    _ties: ClassVar[Any] = None

    def start(self, hint: Hint) -> Values:
        ties = None
        if hint.tied_inputs:
            _, firsts, labels = np.unique(hint.ties, return_index=True, return_inverse=True)
            hint, ties = hint.take(np.sort(firsts).tolist()), firsts.argsort().argsort()[labels]
        if self.lengthscale is None:
            lengths = self.guess(hint)
            varying = lengths[hint.spread > 0] if hint.spread.any() else lengths
            shared = float(np.sqrt(np.mean(varying**2)))
        else:
            lengths = hint.lengths("lengthscale", self.lengthscale)
            shared = float(lengths[0])
            if not self.ard and (lengths != shared).any():
                raise ValueError("ard=False ties the lengthscales: give one value for all inputs")
        return {
            "lengthscale": lengths if self.ard else shared,
            "variance": start_variance(self.variance, hint),
            "_ties": ties if self.ard else None,
        }

    def guess(self, hint: Hint) -> np.ndarray:
        """(D,) lengthscales to start from."""
        return hint.stretch * hint.scale

    @property
    def input_lengthscales(self) -> Any:
        """(D,), or a float for all the inputs."""
        return self.lengthscale if self._ties is None else self.lengthscale[self._ties]

    def lengthscale_gradient(self, per_input: np.ndarray) -> Any:
        """The gradient by `lengthscale`, from the (D,) gradient by `input_lengthscales`."""
        if self._ties is None:
            return shaped_like(self.lengthscale, per_input)
        return np.bincount(self._ties, per_input)

    def inverse_lengths(self, width: int) -> np.ndarray:
        return np.ones(width) / self.input_lengthscales


def shaped_like(parameter: Any, per_input: np.ndarray) -> Any:
    """A gradient for each input, summed if the inputs share the parameter."""
    return per_input if isinstance(parameter, np.ndarray) else per_input.sum()
