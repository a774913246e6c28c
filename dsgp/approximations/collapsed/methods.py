"""The collapsed methods. They differ only in a row's weight and its penalty."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# From the residual variance d, the noise variance s and the power a: p, dp/dd and dp/ds.
Penalty = Callable[[np.ndarray, Any, float], tuple[Any, Any, Any]]


def _none(d: np.ndarray, s: Any, a: float) -> tuple[Any, Any, Any]:
    return 0.0, 0.0, 0.0


def _trace(d: np.ndarray, s: Any, a: float) -> tuple[Any, Any, Any]:
    return d / (2 * s), 1 / (2 * s), -d / s / (2 * s)


def _logarithm(d: np.ndarray, s: Any, a: float) -> tuple[Any, Any, Any]:
    by_d = 1 / (2 * (s + d))
    return np.log1p(d / s) / 2, by_d, -by_d * d / s


def _power(d: np.ndarray, s: Any, a: float) -> tuple[Any, Any, Any]:
    by_d = (1 - a) / (2 * (s + a * d))
    return (1 - a) / (2 * a) * np.log1p(a * d / s), by_d, -by_d * d / s


class Method(NamedTuple):
    name: str
    power: float  # a: the share of d that counts as noise
    penalty: Penalty
    #: Where dF/dd = -fold * w / 2 on every row, pass 2 is one product with an M x M matrix.
    fold: float | None = None
    #: Whether d is part of the predictive variance.
    has_remainder: bool = True

    def weight(self, d: np.ndarray, s: Any) -> Any:
        """w, which is one number where it is the same for all rows."""
        return 1 / (s + self.power * d) if self.power else 1 / s


METHODS = {
    method.name: method
    for method in (
        Method("tight", 0.0, _logarithm),
        Method("vfe", 0.0, _trace, fold=1.0),
        Method("fitc", 1.0, _none),
        Method("pep", 0.5, _power),
        Method("dtc", 0.0, _none, fold=0.0),
        Method("sor", 0.0, _none, fold=0.0, has_remainder=False),
    )
}
