"""Kernels made from other kernels."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.base import (
    Against,
    Backward,
    Derivative,
    DiagonalBackward,
    Features,
    Gradients,
    Kernel,
    Step,
    Values,
    chain,
    prefixed,
)
from dsgp.kernels.hint import Hint


@dataclass(eq=False, repr=False)
class _Pair(Kernel):
    k1: Kernel
    k2: Kernel

    join: ClassVar[Any]

    def against(self, a: np.ndarray, space: Workspace) -> Against:
        return _Both(self, a, space)

    @property
    def shift_invariant(self) -> bool:
        return self.k1.shift_invariant and self.k2.shift_invariant

    @property
    def one_sided(self) -> bool:
        return self.k1.one_sided and self.k2.one_sided

    def inverse_lengths(self, width: int) -> np.ndarray:
        return np.maximum(self.k1.sensitivity(width), self.k2.sensitivity(width))


class _Both(Against):
    kernel: _Pair

    def __init__(self, kernel: _Pair, a: np.ndarray, space: Workspace) -> None:
        super().__init__(kernel, a, space)
        self.parts = [part.against(kernel.own(a), space) for part in (kernel.k1, kernel.k2)]

    def at(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        x, join = self.kernel.own(x), self.kernel.join
        (k1, prior1), (k2, prior2) = self.parts[0].at(x), self.parts[1].at(x)
        return join(k1, k2), join(prior1, prior2)


class Sum(_Pair):
    """k1 + k2."""

    join = operator.add

    def start(self, hint: Hint) -> Values:
        first = second = replace(hint, variance=hint.variance / 2)
        if repr(self.k2) in repr(self.k1):  # twins that start alike would stay alike
            second = replace(second, stretch=hint.stretch / 4 ** repr(self.k1).count(repr(self.k2)))
        return {"k1": self.k1.resolve(first), "k2": self.k2.resolve(second)}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        (first, back1), (second, back2) = self.k1.cross(a, b, space), self.k2.cross(a, b, space)

        def backward(weights: np.ndarray) -> Gradients:
            return _joined(back1(space.copy(weights)), back2(weights))

        return np.add(first, second, out=space.array(first.shape)), backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        (first, back1), (second, back2) = self.k1.variances(x), self.k2.variances(x)
        return first + second, lambda weights: _named(back1(weights), back2(weights))

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        p, q = (k.cross_derivative(a, b, direction, space) for k in (self.k1, self.k2))
        return Derivative._make(first + second for first, second in zip(p, q, strict=True))

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        first, second = (k.cross_features(a, count, rng) for k in (self.k1, self.k2))
        return partial(_paired, np.add, first, second, rng.choice([-1.0, 1.0], (count, 1)))

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}" if self.columns is None else super().__repr__()


class Product(_Pair):
    """k1 * k2."""

    join = operator.mul

    def start(self, hint: Hint) -> Values:
        # The factor that is left to choose takes whatever variance the other does not give.
        second = self.k2.resolve(replace(hint, variance=1.0))
        first = self.k1.resolve(replace(hint, variance=hint.variance / _level(second, hint)))
        second = self.k2.resolve(replace(hint, variance=hint.variance / _level(first, hint)))
        return {"k1": first, "k2": second}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        (first, back1), (second, back2) = self.k1.cross(a, b, space), self.k2.cross(a, b, space)

        def backward(weights: np.ndarray) -> Gradients:
            through_first = back1(np.multiply(weights, second, out=space.array(first.shape)))
            return _joined(through_first, back2(np.multiply(weights, first, out=weights)))

        return np.multiply(first, second, out=space.array(first.shape)), backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        (first, back1), (second, back2) = self.k1.variances(x), self.k2.variances(x)
        return first * second, lambda w: _named(back1(w * second), back2(w * first))

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        p, q = (k.cross_derivative(a, b, direction, space) for k in (self.k1, self.k2))
        return Derivative(
            p.value * q.value,
            p.slope * q.value + p.value * q.slope,
            p.variance * q.variance,
            p.rise * q.variance + p.variance * q.rise,
            p.curvature * q.variance + 2 * p.rise * q.rise + p.variance * q.curvature,
        )

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        first, second = (k.cross_features(a, count, rng) for k in (self.k1, self.k2))
        return partial(_paired, np.multiply, first, second, np.sqrt(count))

    def __repr__(self) -> str:
        if self.columns is not None:
            return super().__repr__()
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in (self.k1, self.k2))


@dataclass(eq=False, repr=False)
class Projected(Kernel):
    """kernel(P x, P x') for a learned P of `rank` rows (Snelson and Ghahramani 2006).

    P starts along the directions in which the target's slope and curvature are greatest.
    """

    kernel: Kernel
    rank: int
    projection: Any = None

    learned: ClassVar[tuple[str, ...]] = ("projection",)

    @property
    def shift_invariant(self) -> bool:
        return self.kernel.shift_invariant

    def start(self, hint: Hint) -> Values:
        shape = self.rank, len(hint.spread)
        if not isinstance(self.rank, int | np.integer) or not 1 <= self.rank <= shape[1]:
            raise ValueError(f"rank must be from 1 to {shape[1]}, the inputs' count: {self.rank!r}")
        if self.projection is None:
            projection = _directions(hint)[: self.rank] / hint.scale
        else:
            projection = np.array(self.projection, dtype=float)
        if projection.shape != shape or not np.isfinite(projection).all():
            raise ValueError(f"projection must be a finite array of shape {shape}")
        return {"projection": projection, "kernel": self.kernel.resolve(_through(projection, hint))}

    def hint_for_parts(self, hint: Hint) -> Hint:
        return _through(self.projection, hint)

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        spread = self.hint_for_parts(hint).spread
        size = np.outer(np.where(spread > 0, spread, 1), 1 / hint.scale)
        return {"projection": Step(size, logarithmic=False)}

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        p = self.projection
        value, inner = self.kernel.cross(a @ p.T, b @ p.T, space)

        def backward(weights: np.ndarray) -> Gradients:
            found, du, dv = inner(weights)
            found = prefixed("kernel", found) | {"projection": du.T @ a + dv.T @ b}
            return Gradients(found, du @ p, dv @ p)

        return value, backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        u = x @ self.projection.T
        value, inner = self.kernel.variances(u)

        def backward(weights: np.ndarray) -> Values:
            found = prefixed("kernel", inner(weights))
            if not self.kernel.shift_invariant:  # then k(u, u) moves with u
                found["projection"] = _diagonal_slopes(self.kernel, u, weights).T @ x
            return found

        return value, backward

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        p = self.projection
        return self.kernel.cross_derivative(a @ p.T, b @ p.T, p @ direction, space)

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        return partial(
            chain, self._project, self.kernel.cross_features(self._project(a), count, rng)
        )

    def _project(self, x: np.ndarray) -> np.ndarray:
        return x @ self.projection.T

    def inverse_lengths(self, width: int) -> np.ndarray:
        return np.linalg.norm(self.kernel.sensitivity(self.rank)[:, None] * self.projection, axis=0)


def _paired(join: Any, first: Features, second: Features, factor: Any, x: np.ndarray) -> np.ndarray:
    return join(first(x), factor * second(x))


def _named(first: Values, second: Values) -> Values:
    return prefixed("k1", first) | prefixed("k2", second)


def _joined(first: Gradients, second: Gradients) -> Gradients:
    found = _named(first.parameters, second.parameters)
    return Gradients(found, first.a + second.a, first.b + second.b)


def _level(kernel: Kernel, hint: Hint) -> float:
    return float(kernel.variances(hint.x)[0].mean()) or 1.0


def _through(projection: np.ndarray, hint: Hint) -> Hint:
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


def _diagonal_slopes(kernel: Kernel, u: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gradient of sum(weights * k(u, u)) by u, from small blocks along the diagonal."""
    slopes = np.empty_like(u)
    for start in range(0, len(u), 128):
        rows = slice(start, start + 128)
        found = kernel.cross(u[rows], u[rows], Workspace())[1](np.diag(weights[rows]))
        slopes[rows] = found.a + found.b
    return slopes
