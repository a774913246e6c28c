"""Kernels of finite rank."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.base import (
    Backward,
    Derivative,
    DiagonalBackward,
    Features,
    Gradients,
    Kernel,
    Values,
)
from dsgp.kernels.hint import Hint, positive, start_variance


@dataclass(eq=False, repr=False)
class Constant(Kernel):
    """variance: an unknown offset."""

    variance: Any = None

    learned: ClassVar[tuple[str, ...]] = ("variance",)

    @property
    def shift_invariant(self) -> bool:
        return True

    @property
    def one_sided(self) -> bool:
        return True

    def start(self, hint: Hint) -> Values:
        return {"variance": start_variance(self.variance, hint)}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        value = space.array((len(a), len(b)))
        value.fill(self.variance)

        def backward(weights: np.ndarray) -> Gradients:
            found = {"variance": weights.sum(dtype=float)}
            return Gradients(found, np.zeros_like(a), np.zeros_like(b if space.both else b[:0]))

        return value, backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        return np.full(len(x), self.variance), lambda weights: {"variance": weights.sum()}

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        value = self.matrix(a, b, space)[0]
        return Derivative(value, np.zeros_like(value), self.variance, 0.0, 0.0)

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        return partial(_planes, np.zeros((count, a.shape[1])), 0.0, np.sqrt(self.variance / count))


@dataclass(eq=False, repr=False)
class Linear(Kernel):
    """sum(variance * (x - origin) * (x' - origin)): planes through the origin.

    Parameters
    ----------
    variance : number, or one for each input, optional
        Of the slope along each input.
    origin : number, or one for each input, optional
        Not learned. By default, the mean of the inputs.
    ard : bool
        Learn a variance for each input. If false, the inputs share one.
    """

    variance: Any = None
    origin: Any = None
    ard: bool = field(default=True, kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ("variance",)

    @property
    def one_sided(self) -> bool:
        return True

    def start(self, hint: Hint) -> Values:
        width = len(hint.spread)
        for name in ("variance", "origin"):
            if np.shape(getattr(self, name)) not in ((), (width,)):
                raise ValueError(
                    f"Linear's {name} needs one value, or one for each of {width} inputs"
                )
        origin = hint.x.mean(axis=0) if self.origin is None else np.zeros(width) + self.origin
        if self.variance is not None:
            variance = positive("variance", self.variance) * np.ones(width)
        elif self.ard:
            variance = hint.variance / (width * hint.scale**2)
        else:
            variance = np.full(width, hint.variance / (np.sum(hint.spread**2) or 1.0))
        if not self.ard and (variance != variance[0]).any():
            raise ValueError("ard=False ties the variances: give one value for all inputs")
        return {"variance": variance if self.ard else float(variance[0]), "origin": origin}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        root = np.sqrt(self.variance)
        u, v = (((x - self.origin) * root).astype(space.dtype, copy=False) for x in (a, b))

        def backward(weights: np.ndarray) -> Gradients:
            du, dv = weights @ v, weights.T @ u if space.both else v[:0]
            found = self._gradient(np.sum(du * u, axis=0, dtype=float) / self.variance)
            return Gradients(found, du * root, dv * root)

        return np.matmul(u, v.T, out=space.array((len(a), len(b)))), backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        squares = (x - self.origin) ** 2
        value = (squares * self.variance).sum(axis=1)
        return value, lambda weights: self._gradient(weights @ squares)

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        value, variance = self.matrix(a, b, space)[0], self.diagonal(b)[0]
        scaled = self.variance * direction
        if direction.ndim == 1:
            slope = np.outer((a - self.origin) @ scaled, np.ones(len(b)))
            rise, curvature = (b - self.origin) @ scaled, direction @ scaled
        else:
            slope = (a - self.origin) @ scaled.T
            rise, curvature = (np.sum(v * scaled, axis=1) for v in (b - self.origin, direction))
        return Derivative(value, slope, variance, rise, curvature)

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Distance here is the prior standard deviation of f(x) - f(x')."""
        return (x - self.origin) * np.sqrt(self.variance)

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        slopes = rng.choice([-1, 1], (count, a.shape[1])) * np.sqrt(self.variance / count)
        return partial(_planes, slopes, self.origin, 0.0)

    def _gradient(self, per_input: np.ndarray) -> Values:
        return {"variance": per_input if self.ard else per_input.sum()}


def _planes(slopes: np.ndarray, origin: Any, height: float, x: np.ndarray) -> np.ndarray:
    return slopes @ (x - origin).T + height
