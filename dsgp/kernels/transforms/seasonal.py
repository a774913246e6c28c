"""A time column, together with its place in each of some cycles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.composite import Sum
from dsgp.kernels.hint import Hint
from dsgp.kernels.parameters import Values
from dsgp.kernels.transforms.base import Pullback, Transformed, require_kernel

#: In the search for neighbours, a whole period is as far as this share of the way round it.
_PHASE_STEP = 0.01


@dataclass(eq=False, repr=False)
class Seasonal(Transformed):
    """The kernel with a further column for each period: a point on a circle of that length.

    The new columns come last, named "cycle 0", "cycle 1", ..., and each has one lengthscale, in
    periods. The time stays a column, and its lengthscale says how fast the cycles' shape drifts.

    Parameters
    ----------
    kernel : Kernel
    periods : list
        Lengths of time such as "24h", or numbers on a column of numbers. They are not learned.
    time : name or position
        With `columns=`, a position counts among those columns.
    """

    kernel: Kernel
    periods: Any = ("24h",)
    time: Any = "time"

    def start(self, hint: Hint) -> Values:
        require_kernel(self, self.kernel)
        time, *more = hint.positions([self.time])
        if more:
            raise ValueError(f"time={self.time!r} must be one column of times or numbers")
        given = [self.periods] if np.ndim(self.periods) == 0 else self.periods
        periods = tuple(float(hint.take([time]).lengths("periods", each)[0]) for each in given)
        found = {"time": time, "periods": periods}
        with_cycles = self.with_attributes(**found).hint_for_parts(hint)
        return found | {"kernel": self.kernel.resolve(with_cycles)}

    def hint_for_parts(self, hint: Hint) -> Hint:
        width, count = len(hint.spread), len(self.periods)
        labels = [i // 2 for i in range(2 * count)]
        names = (f"cycle {i}={part}" for i in range(count) for part in ("cos", "sin"))

        def extended(own: tuple[int, ...]) -> tuple[int, ...]:
            own = own or tuple(range(width))
            return (*own, *(max(own) + 1 + label for label in labels))

        return replace(
            hint,
            x=self.mapped(hint.x),
            spread=np.append(hint.spread, np.full(2 * count, 1 / (2 * np.pi))),
            stretch=np.append(hint.stretch, np.full(2 * count, hint.stretch[self.time])),
            names=hint.names and (*hint.names, *names),
            is_time=hint.is_time and (*hint.is_time, *[False] * (2 * count)),
            ties=extended(hint.ties),
            owners=extended(hint.owners),
        )

    def own_coded_inputs(self) -> set[int]:
        return {self.time} | self.kernel.coded_inputs()

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        width, (points, speeds) = x.shape[1], self._on_circles(x[:, self.time])

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            dx = du[:, :width].copy()
            dx[:, self.time] += np.sum(du[:, width:] * speeds, axis=1)
            return {}, dx

        return np.hstack([x, points]), pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        direction = np.broadcast_to(direction, x.shape)
        speeds = self._on_circles(x[:, self.time])[1]
        return np.hstack([direction, speeds * direction[:, [self.time]]])

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """With time rescaled, so that a row's neighbours include those of the nearest cycles."""
        u = self.mapped(x)
        u[:, self.time] *= self._time_factor(x.shape[1])
        return self.kernel.embed(u)

    def embed_acyclic(self, x: np.ndarray) -> np.ndarray:
        """As a sum's term that ignores the cycles sees the rows, if it has one."""
        width, u = self.own(x).shape[1], self.mapped(self.own(x))
        u[:, width:] = 0
        if isinstance(self.kernel, Sum) and self.kernel.columns is None:
            for term in self.kernel.k1, self.kernel.k2:
                sensitivity = term.sensitivity(u.shape[1])
                if sensitivity[self.time] and not sensitivity[width:].any():
                    return term.embed(u)
        return self.kernel.embed(u)

    def _time_factor(self, width: int) -> float:
        """Such that the shortest period is as far as `_PHASE_STEP` of its circle."""
        x, period = np.zeros((3, width)), min(self.periods)
        x[1, self.time] = _PHASE_STEP * period
        u = self.mapped(x)
        u[1:, self.time] = 0, period
        first, *others = self.kernel.embed(u)
        along_circle, along_time = np.linalg.norm(others - first, axis=1)
        return along_circle / along_time if along_time else 1.0

    def _on_circles(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, 2 P) points on circles of circumference 1, and their derivatives by the time."""
        periods = np.array(self.periods)
        turned = np.exp(2j * np.pi * (times[:, None] % periods / periods))
        return (turned / (2 * np.pi)).view(float), (1j * turned / periods).view(float)
