"""k(x, x') = inner(u(x), u(x')): all that follows from the map u, by the chain rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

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
    SplitBackward,
    diagonal_blocks,
)
from dsgp.kernels.parameters import Values, prefixed

#: From the (n, E) gradient by u to the gradients by the map's parameters and by the (n, D) rows.
Pullback = Callable[[np.ndarray], tuple[Values, np.ndarray]]


class Transformed(Kernel):
    """An inner kernel of a map from D inputs to E coordinates.

    A subclass is a dataclass with a field `kernel`. It defines `start`, which resolves that kernel
    on the mapped data, `transform` and `tangent`.
    """

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """The (n, E) coordinates u of the rows, and their pullback."""
        raise NotImplementedError

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The rate of change of u, (E,) or (n, E), as x moves along a (D,) or (n, D) direction."""
        raise NotImplementedError

    @property
    def inner(self) -> Kernel:
        """The kernel between the coordinates."""
        return vars(self)["kernel"]

    def from_inner(self, gradients: Values) -> Values:
        """The gradients by the inner kernel's parameters, under this kernel's names for them."""
        return prefixed("kernel", gradients)

    def origin(self, a: np.ndarray) -> np.ndarray | None:
        """A (D,) point that may be taken from both a and b for precision, with no other effect."""
        return None

    def jacobian(self, width: int) -> np.ndarray:
        """A typical du/dx, as (E, D): by default, that at x = 0."""
        return self.tangent(np.zeros((width, width)), np.eye(width)).T

    @property
    def constant_variance(self) -> bool:
        return self.inner.constant_variance

    @property
    def takes_stacks(self) -> bool:
        return True

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        origin = self.origin(a)
        (u, pull_a), (v, pull_b) = (self.transform(_less(x, origin)) for x in (a, b))
        value, inner_backward = self.inner.cross(u, v, space)

        def backward(weights: np.ndarray) -> Gradients:
            found, du, dv = inner_backward(weights)
            (from_a, da), (from_b, db) = pull_a(du), pull_b(dv)
            own = {name: from_a[name] + from_b[name] for name in from_a}
            return Gradients(self.from_inner(found) | own, da, db)

        return value, backward

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        inner = self.inner
        constant = inner.constant_variance  # then one row's coordinates stand for every row's
        u, pullback = self.transform(x[:1] if constant else x)
        value, inner_backward = inner.variances(np.broadcast_to(u, (len(x), u.shape[1])))

        def backward(weights: np.ndarray) -> Values:
            found = self.from_inner(inner_backward(weights))
            return found if constant else found | pullback(_diagonal_slopes(inner, u, weights))[0]

        return value, backward

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        origin = self.origin(a)
        u, v = self.mapped(a, origin), self.mapped(b, origin)
        return self.inner.cross_derivative(u, v, self.tangent(_less(b, origin), direction), space)

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        origin = self.origin(a)
        inner = self.inner.cross_features(self.feature_points(self.mapped(a, origin)), count, rng)
        return partial(self._features_at, inner, origin)

    def feature_points(self, u: np.ndarray) -> np.ndarray:
        """The points near which the inner kernel's random features are centred."""
        return u

    def against(self, a: np.ndarray, space: Workspace) -> RowEvaluator:
        return _TransformedRowEvaluator(self, a, space)

    def inverse_lengths(self, width: int) -> np.ndarray:
        jacobian = self.jacobian(width)
        return np.linalg.norm(self.inner.sensitivity(len(jacobian))[:, None] * jacobian, axis=0)

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        return self.inner.embed(self.mapped(x))

    def embed_acyclic(self, x: np.ndarray) -> np.ndarray | None:
        return self.inner.embed_acyclic(self.mapped(self.own(x)))

    def peel(self, x: np.ndarray) -> tuple[Kernel, np.ndarray, SplitBackward]:
        u, pullback = self.transform(self.own(x))
        innermost, v, inner_backward = self.inner.peel(u)

        def backward(gradients: Values, dv: np.ndarray) -> tuple[Values, np.ndarray]:
            found, du = inner_backward(gradients, dv)
            own, dx = pullback(du)
            return self.from_inner(found) | own, self.widen(dx, x.shape[1])

        return innermost, v, backward

    def mapped(self, x: np.ndarray, origin: np.ndarray | None = None) -> np.ndarray:
        """The coordinates u alone."""
        return self.transform(_less(x, origin))[0]

    def _features_at(self, inner: Features, origin: np.ndarray | None, x: np.ndarray) -> np.ndarray:
        return inner(self.mapped(x, origin))


class _TransformedRowEvaluator(RowEvaluator):
    """Maps the fixed points once."""

    def __init__(self, kernel: Transformed, a: np.ndarray, space: Workspace) -> None:
        self.outer, self.origin = kernel, kernel.origin(kernel.own(a))
        super().__init__(kernel.inner, kernel.mapped(kernel.own(a), self.origin), space)

    def at(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        return super().at(self.outer.mapped(self.outer.own(x)[None], self.origin)[0])


def require_kernel(outer: Kernel, given: Any) -> None:
    if not isinstance(given, Kernel):
        raise TypeError(f"{type(outer).__name__} takes a kernel such as Matern32(), not {given!r}")


def _less(x: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
    return x if origin is None else x - origin


def _diagonal_slopes(kernel: Kernel, u: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gradient of sum(weights * k(u, u)) by u, from small blocks along the diagonal."""
    slopes = np.empty_like(u)
    for rows in diagonal_blocks(len(u)):
        found = kernel.cross(u[rows], u[rows], Workspace())[1](np.diag(weights[rows]))
        slopes[rows] = found.a + found.b
    return slopes
