"""A learned projection onto a few directions."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint, finite
from dsgp.kernels.parameters import Step, Values
from dsgp.kernels.transforms.base import Pullback, Transformed, require_kernel


@dataclass(eq=False, repr=False)
class Projected(Transformed):
    """kernel(P x, P x') for a learned P of `rank` rows (Snelson and Ghahramani 2006).

    P starts along the directions in which the target's slope and curvature are greatest.
    """

    kernel: Kernel
    rank: int
    projection: Any = None  # P, (rank, D)

    learned: ClassVar[tuple[str, ...]] = ("projection",)

    @property
    def shift_invariant(self) -> bool:
        return self.kernel.shift_invariant

    def start(self, hint: Hint) -> Values:
        require_kernel(self, self.kernel)
        shape = self.rank, len(hint.spread)
        if not isinstance(self.rank, int | np.integer) or not 1 <= self.rank <= shape[1]:
            raise ValueError(f"rank must be from 1 to {shape[1]}, the inputs' count: {self.rank!r}")
        if self.projection is None:
            projection = _directions(hint)[: self.rank] / hint.scale
        else:
            projection = finite("projection", self.projection, shape)
        kernel = self.kernel.resolve(_projected(hint, projection))
        return {"projection": projection, "kernel": kernel}

    def hint_for_parts(self, hint: Hint) -> Hint:
        return _projected(hint, self.projection)

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        spread = self.hint_for_parts(hint).spread
        size = np.outer(np.where(spread > 0, spread, 1), 1 / hint.scale)
        return {"projection": Step(size, logarithmic=False)}

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        return x @ self.projection.T, lambda du: ({"projection": du.T @ x}, du @ self.projection)

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return (self.projection @ direction.T).T

    def jacobian(self, width: int) -> np.ndarray:
        return self.projection


def _projected(hint: Hint, projection: np.ndarray) -> Hint:
    stretch = np.median(hint.stretch) * np.sqrt(len(projection) / len(hint.stretch))
    inner = Hint.of(hint.x @ projection.T, hint.y, hint.variance)
    return replace(inner, stretch=inner.stretch * stretch)


def _directions(hint: Hint) -> np.ndarray:
    """Orthonormal rows, best first, from the target's first and second moments with the inputs."""
    x = (hint.x - hint.x.mean(axis=0)) / hint.scale
    slope = np.linalg.lstsq(x, hint.y - hint.y.mean(), rcond=1e-3)[0]
    curvature = (x.T * (hint.y - hint.y.mean() - x @ slope)) @ x / len(x)
    rows = np.linalg.eigh(np.outer(slope, slope) + curvature @ curvature)[1].T[::-1]
    return rows * np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])[:, None]
