"""L-BFGS, one evaluation at a time."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

_MEMORY = 20
_MOST_TRIALS = 12
_ARMIJO, _WOLFE = 1e-4, 0.95
#: In the initial Hessian, each remembered step counts this share of the one after it.
_DECAY = 0.9
#: A variable's squared moves, and those of its slope, are raised by this share of the median's.
_FLOOR = 0.1
#: Among more than this many variables the usual scale of the steps, s'y / y'y, is too short by
#: about this. Among fewer, longer steps leap to poorer optima.
_FEW_VARIABLES, _BOLDNESS = 32, 1.4
_STORED = (
    *("x", "groups", "units", "reach", "value", "gradient"),
    *("direction", "length", "trials", "stuck", "moves", "changes"),
)


@dataclass
class Lbfgs:
    """Minimises a function whose value and gradient at `trial` the caller passes to `tell`.

    SciPy's L-BFGS-B ends with "success" at the first value that is not finite, cannot be saved
    and resumed, and cannot carry its curvature over to a larger sample. This one backs off from
    a failed step, is plain data, and always holds the best point so far in `x`.

    `units` gives each variable's natural size, and may change between steps. In those units, no
    step moves a variable by more than `reach`. `groups` is 0 for the first variables, which share
    one scale in the initial Hessian. Any others are the entries of a matrix, each with a scale of
    its own, and `groups` gives their rows, counted from 1.
    """

    x: np.ndarray
    groups: np.ndarray
    units: np.ndarray
    reach: float = 2.0
    value: float | None = None
    gradient: np.ndarray = field(default_factory=lambda: np.empty(0))
    direction: np.ndarray = field(default_factory=lambda: np.empty(0))
    length: float = 1.0
    trials: int = 0
    #: No step downhill can be found, even along the gradient.
    stuck: bool = False
    moves: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    changes: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def trial(self) -> np.ndarray:
        return self.x if self.value is None else self.x + self.length * self.direction

    @property
    def steepness(self) -> float:
        """The largest slope at `x`, per natural unit."""
        return float(np.abs(self.gradient * self.units).max(initial=0))

    def restart(self) -> None:
        """Keep the point and the curvature, for a function that has changed a little."""
        self.value, self.stuck = None, False

    def tell(self, value: float, gradient: np.ndarray | None) -> bool:
        """Take the result at `trial`, with None for a failure. Return whether `x` moved."""
        valid = gradient is not None and np.isfinite(value) and np.isfinite(gradient).all()
        if self.value is None:
            self.stuck = not valid
            if gradient is not None and valid:
                self.value, self.gradient = value, gradient
                self._aim(1.0)
            return False

        slope = self.length * (self.gradient @ self.direction)
        if gradient is None or not valid:
            self._back_off(0.25)
        elif not value < self.value + _ARMIJO * slope:
            parabola = -slope / (2 * (value - self.value - slope))
            self._back_off(float(np.clip(parabola, 0.1, 0.5)))
        else:
            move, change = self.length * self.direction, gradient - self.gradient
            self.x, self.value, self.gradient = self.trial, value, gradient
            if move @ change > 1e-10 * np.sqrt(move @ move) * np.sqrt(change @ change):
                self.moves = _remembered(self.moves, move)
                self.changes = _remembered(self.changes, change)
            # A step that left the slope as steep was too short: make the next one longer.
            short = gradient @ move < _WOLFE * slope and not self.trials
            self._aim(3 * max(self.length, 1) if short and move @ change <= 0 else 1.0)
            return True
        return False

    def to_record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{name: record[name] for name in _STORED})

    def _back_off(self, factor: float) -> None:
        self.length *= factor
        self.trials += 1
        if self.trials >= _MOST_TRIALS // (2 if len(self.moves) else 1):
            self.stuck = not len(self.moves)
            self._forget()
            self._aim(1.0)

    def _forget(self) -> None:
        self.moves = self.changes = np.empty((0, 0))

    def _aim(self, length: float) -> None:
        largest = self.steepness
        if largest < 1e-13:
            self.stuck = True
            return
        if len(self.moves):
            self.direction = -self._newton_step(self.gradient)
        if not len(self.moves) or not self.direction @ self.gradient < 0:
            self._forget()
            self.direction = -self.gradient * self.units**2 * (0.25 * self.reach / largest)
        self.length = min(length, self.reach / np.abs(self.direction / self.units).max())
        self.trials = 0

    def _newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """The two-loop recursion, with each loop as a triangular solve."""
        s, y = self.moves, self.changes
        products = s @ y.T
        first = lapack.dtrtrs(products, s @ gradient)[0]
        step = self._scales() * (gradient - first @ y)
        second = lapack.dtrtrs(products, products.diagonal() * first - y @ step, trans=1)[0]
        return step + second @ s

    def _scales(self) -> np.ndarray:
        """The diagonal of the initial inverse Hessian: each variable's recent |s| / |y|."""
        s, y, squared_units = self.moves, self.changes, self.units**2
        if not self.groups[-1]:
            return squared_units * (s[-1] @ y[-1]) / (y[-1] @ (squared_units * y[-1]))
        weights = _DECAY ** np.arange(len(s), 0, -1) / np.einsum("ij,ij->i", s, y)
        moved = self._smoothed(weights @ s**2 / squared_units)
        changed = self._smoothed(weights @ y**2 * squared_units)
        scales = squared_units * np.sqrt(moved / changed)
        boldness = _BOLDNESS if len(scales) > _FEW_VARIABLES else 1
        return scales * (boldness * (s[-1] @ y[-1]) / (y[-1] @ (scales * y[-1])))

    def _smoothed(self, squares: np.ndarray) -> np.ndarray:
        """Group 0 takes its mean. The matrix is averaged with what its rows and columns suggest."""
        first = self.groups.searchsorted(1)
        matrix = squares[first:].reshape(self.groups[-1], -1)
        squares[:first] = squares[:first].sum() / max(first, 1)
        if total := (by_row := matrix.sum(axis=1, keepdims=True)).sum():
            matrix += by_row * (matrix.sum(axis=0) / total)
            matrix /= 2
        median = np.partition(squares, len(squares) // 2)[len(squares) // 2]
        return squares + (_FLOOR * median + 1e-12 * squares.sum())


def _remembered(earlier: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.concatenate([earlier[1 - _MEMORY :].reshape(-1, len(row)), row[None]])
