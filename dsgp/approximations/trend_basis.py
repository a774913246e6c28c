"""The functions whose coefficients make a trend that is estimated by generalised least squares."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

#: A direction of the standardised inputs with less variance than this has no slope of its own.
_COLLINEAR = 1e-10


@dataclass(frozen=True, eq=False)
class TrendBasis:
    """phi(x) = offset + x @ matrix: nothing, a constant, or a constant and whitened inputs.

    Their coefficients have a flat prior, as in ordinary and universal kriging.
    """

    offset: np.ndarray  # (p,)
    matrix: np.ndarray  # (D, p)

    @classmethod
    def of(cls, kind: str, x: np.ndarray) -> Self:
        """The basis for a trend of this kind, conditioned for rows like x."""
        if kind != "linear":
            size = int(kind == "constant")
            return cls(np.ones(size), np.zeros((x.shape[1], size)))
        std = (x - x[0]).std(axis=0)
        scale = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
        standard = (x - x.mean(axis=0)) * scale
        variances, directions = np.linalg.eigh(standard.T @ standard / len(x))
        kept = variances > _COLLINEAR
        matrix = scale[:, None] * directions[:, kept] / np.sqrt(variances[kept])
        offset = np.append(1.0, -x.mean(axis=0) @ matrix)
        return cls(offset, np.column_stack([np.zeros(len(std)), matrix]))

    def __len__(self) -> int:
        return len(self.offset)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(n, p)."""
        return self.offset + x @ self.matrix

    def to_record(self) -> dict[str, Any]:
        return {"offset": self.offset, "matrix": self.matrix}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["offset"], record["matrix"])


class TrendEstimate(NamedTuple):
    """The coefficients of a basis are N(beta, cov_factor cov_factor')."""

    basis: TrendBasis
    beta: np.ndarray  # (p,)
    cov_factor: np.ndarray  # (p, any)
