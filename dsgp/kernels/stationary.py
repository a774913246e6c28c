"""Kernels that are a function of r, the distance between inputs in lengthscales."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from dsgp.blas import Workspace
from dsgp.kernels.base import (
    Backward,
    Derivative,
    DiagonalBackward,
    Features,
    Gradients,
    RowEvaluator,
    drop_outdated,
)
from dsgp.kernels.distances import Distances, PointDistances, ScaledPoints, StackedDistances
from dsgp.kernels.lengthscales import Lengthscaled
from dsgp.kernels.parameters import Values


class Profile(NamedTuple):
    """A kernel's matrix, and its derivative by r^2, which is factor * slope."""

    value: np.ndarray  # (m, n)
    slope: np.ndarray  # (m, n)
    factor: float = 1.0
    #: From weights to the gradients of any parameters besides lengthscale and variance.
    others: Callable[[np.ndarray], Values] | None = None


@dataclass(eq=False, repr=False)
class Stationary(Lengthscaled):
    """A kernel of r alone. A subclass defines `profile`.

    Parameters
    ----------
    lengthscale : number, duration, or one for each input, optional
    variance : float, optional
        k(x, x), in the target's units squared.
    ard : bool
        Learn a lengthscale for each input. If false, the inputs share one.
    """

    #: The nu of the Matern kernel with this spectrum, if there is one.
    smoothness: ClassVar[float] = math.nan

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_outdated(cls, Stationary, ("profile",), ("smoothness", "frequencies"))

    def profile(self, distances: Distances, space: Workspace) -> Profile:
        raise NotImplementedError

    @property
    def shift_invariant(self) -> bool:
        return True

    @property
    def one_sided(self) -> bool:
        return True

    @property
    def takes_stacks(self) -> bool:
        return True

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        if not space.set_size:
            distances = Distances(self._scaled(a, space), b, space)
        elif not (distances := StackedDistances(a, self.input_lengthscales, space)).accurate:
            return self._set_by_set(a, space)
        value, slope, factor, others = self.profile(distances, space)

        def backward(weights: np.ndarray) -> Gradients:
            found = others(weights) if others else {}
            level = None if slope is value else float(np.vdot(weights, value))
            weights *= slope
            by = distances.backward(weights, factor)
            found["variance"] = (by.total if level is None else level) / self.variance
            by_length = by.log_lengths / self.input_lengthscales
            found["lengthscale"] = self.lengthscale_gradient(by_length)
            return Gradients(found, by.a, by.b)

        return value, backward

    def _scaled(self, a: np.ndarray, space: Workspace) -> ScaledPoints:
        """a in lengthscales, from the workspace's memo if it holds these very points."""
        lengths = self.input_lengthscales
        make = partial(ScaledPoints, a, lengths)
        found = space.once((ScaledPoints, a.shape[1], np.asarray(lengths).tobytes()), make)
        return found if np.array_equal(found.a, a) else make()

    def against(self, a: np.ndarray, space: Workspace) -> RowEvaluator:
        quick = _StationaryRowEvaluator(self, a, space)
        precise = quick.points.precision(space.dtype, space.tolerance) is not None
        return quick if precise else RowEvaluator(self, a, space)

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        return np.full(len(x), self.variance), lambda weights: {"variance": weights.sum()}

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        if self.smoothness <= 1 and direction.any():
            raise ValueError(
                f"{type(self).__name__}'s functions have no derivative, so its std is infinite: "
                "use Matern32 or a smoother kernel"
            )
        points = self._scaled(a, space)
        u, v = points.u, points.scaled(b)
        value, slope, factor, _ = self.profile(Distances(points, b, space), space)
        moves = np.broadcast_to(direction * points.scale, v.shape)
        by_b = slope * (2 * factor * (np.sum(v * moves, axis=1) - u @ moves.T))
        at_zero = self.profile(Distances(ScaledPoints(a[:1], 1.0), a[:1], Workspace()), Workspace())
        curvature = -2 * at_zero.factor * at_zero.slope[0, 0] * np.sum(moves**2, axis=1)
        return Derivative(value, by_b, self.variance, 0.0, curvature)

    def frequencies(self, tails: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
        """The norms of frequency, in `width` dimensions, that have these tail probabilities."""
        nu = self.smoothness
        if math.isnan(nu):
            raise TypeError(
                f"{type(self).__name__} does not define `frequencies`, which this needs"
            )
        if math.isinf(nu):
            return np.sqrt(special.chdtri(width, tails))
        return np.sqrt(2 * nu * (1 / special.betaincinv(nu, width / 2, tails) - 1))

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        # Inducing points explain the low frequencies, so the high ones are drawn more often than
        # their share, and weighted down.
        grid = (rng.permutation(count) + rng.uniform(0.01, 1, count)) / count
        width = a.shape[1]
        waves = rng.standard_normal((count, width))
        waves *= (self.frequencies(grid**3, width, rng) / np.linalg.norm(waves, axis=1))[:, None]
        heights = np.sqrt(2 * self.variance * 3 * grid**2 / count)
        phases = rng.uniform(0, 2 * np.pi, count)
        return partial(self._waves, a.mean(axis=0), waves, phases[:, None], heights[:, None])

    def _waves(
        self, centre: np.ndarray, waves: np.ndarray, phases: Any, heights: Any, x: np.ndarray
    ) -> np.ndarray:
        """heights * cos(waves @ u + phases), through tan, which NumPy vectorises in float64."""
        t = waves @ ((x - centre) / (2 * self.input_lengthscales)).T
        t += phases / 2
        np.square(np.tan(t, out=t), out=t)
        t += 1
        return np.subtract(np.divide(2 * heights, t, out=t), heights, out=t)

    def _decay(self, t: np.ndarray, space: Workspace) -> np.ndarray:
        """variance * exp(-t)."""
        result = np.subtract(math.log(self.variance), t, out=space.array(t.shape))
        return np.exp(result, out=result)


class _StationaryRowEvaluator(RowEvaluator):
    kernel: Stationary

    def __init__(self, kernel: Stationary, a: np.ndarray, space: Workspace) -> None:
        super().__init__(kernel, a, space)
        self.points = ScaledPoints(kernel.own(a), kernel.input_lengthscales)

    def at(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        kernel, space = self.kernel, self.space
        distances = PointDistances(self.points, kernel.own(x), space)
        return kernel.profile(distances, space).value.ravel(), kernel.variance
