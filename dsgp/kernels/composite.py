"""Sums and products of two kernels."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.base import (
    Backward,
    Derivative,
    DiagonalBackward,
    Features,
    Gradients,
    Kernel,
    RowEvaluator,
)
from dsgp.kernels.hint import Hint
from dsgp.kernels.parameters import Values, prefixed

#: The ratio between the start lengthscales of equal terms in a sum.
_TWIN_RATIO = 4


@dataclass(eq=False, repr=False)
class _Pair(Kernel):
    k1: Kernel
    k2: Kernel

    join: ClassVar[Any]

    def against(self, a: np.ndarray, space: Workspace) -> RowEvaluator:
        return _PairRowEvaluator(self, a, space)

    @property
    def shift_invariant(self) -> bool:
        return self.k1.shift_invariant and self.k2.shift_invariant

    @property
    def one_sided(self) -> bool:
        return self.k1.one_sided and self.k2.one_sided

    @property
    def takes_stacks(self) -> bool:
        return True

    @property
    def constant_variance(self) -> bool:
        return self.k1.constant_variance and self.k2.constant_variance

    def own_coded_inputs(self) -> set[int]:
        return self.k1.coded_inputs() | self.k2.coded_inputs()

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """The parts' coordinates side by side. A part with no lengthscale yields to one with."""
        parts = [k for k in (self.k1, self.k2) if k.sensitivity(x.shape[1]).any()]
        if len(parts) == 1:
            return parts[0].embed(x)
        first, second = self._coordinate_weights(x.shape[1])
        return np.hstack([first * self.k1.embed(x), second * self.k2.embed(x)])

    def _coordinate_weights(self, width: int) -> np.ndarray:
        return np.ones(2)

    def inverse_lengths(self, width: int) -> np.ndarray:
        return np.maximum(self.k1.sensitivity(width), self.k2.sensitivity(width))

    def local_inverse_lengths(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(self.k1.local_sensitivity(x), self.k2.local_sensitivity(x))


class _PairRowEvaluator(RowEvaluator):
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
        # Equal terms that start alike would stay alike, so each later one starts shorter.
        second = replace(second, stretch=hint.stretch / _TWIN_RATIO ** self.k1.occurrences(self.k2))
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

    def _coordinate_weights(self, width: int) -> np.ndarray:
        """At short range, 1 - correlation is the terms' mean, weighted by their variances."""
        if not self.constant_variance:
            return np.ones(2)
        variances = np.hstack([k.variances(np.zeros((1, width)))[0] for k in (self.k1, self.k2)])
        return np.sqrt(variances / variances.sum())

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}" if self.columns is None else super().__repr__()


class Product(_Pair):
    """k1 * k2."""

    join = operator.mul

    def scaled(self, factor: float) -> Self:
        return super().scaled(factor**0.5)

    def start(self, hint: Hint) -> Values:
        # A factor with no given variance starts so that the product has the hint's variance.
        second = self.k2.resolve(replace(hint, variance=1.0))
        first = self.k1.resolve(
            replace(hint, variance=hint.variance / _mean_variance(second, hint))
        )
        second = self.k2.resolve(
            replace(hint, variance=hint.variance / _mean_variance(first, hint))
        )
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


def _paired(join: Any, first: Features, second: Features, factor: Any, x: np.ndarray) -> np.ndarray:
    return join(first(x), factor * second(x))


def _named(first: Values, second: Values) -> Values:
    return prefixed("k1", first) | prefixed("k2", second)


def _joined(first: Gradients, second: Gradients) -> Gradients:
    found = _named(first.parameters, second.parameters)
    return Gradients(found, first.a + second.a, first.b + second.b)


def _mean_variance(kernel: Kernel, hint: Hint) -> float:
    return float(kernel.variances(hint.x)[0].mean()) or 1.0
