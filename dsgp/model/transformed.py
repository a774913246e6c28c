"""`Outputs` for a model of a transformed target z, carried back to the target's own units."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from dsgp.model.outputs import Draws, Outputs
from dsgp.preparation.transform import SCORE_WEIGHTS, SCORES, PowerTransform, Transformed
from dsgp.rows import Rows

#: A covariance is a power series in z's correlation, with this many terms.
_TERMS = 12


@dataclass(frozen=True)
class TransformedOutputs(Outputs):
    transform: PowerTransform

    def predictive(self, rows: Rows, noisy: bool, left_out: bool = False) -> Transformed:
        if left_out:
            self.transform.log_jacobian(rows)  # which refuses a row that cannot have been fitted
        inner = super().predictive(rows if left_out else self._new(rows), noisy, left_out)
        return self.transform.predictive(inner)

    def _new(self, rows: Rows) -> Rows:
        """The rows with any known variance carried to z at the prediction, not at the target."""
        if rows.variance is None:
            return rows
        known = rows.variance
        if rows.observed is not None:
            known = self.transform.carried(known, rows.observed, -1)
        median = self.transform.inverse(super().mean(rows)[:, 0])
        return rows.replace(variance=self.transform.carried(known, median))

    def targets(self, rows: Rows) -> np.ndarray:
        return rows.observed

    def mean(self, rows: Rows, noisy: bool = True) -> np.ndarray:
        return self.predictive(rows, noisy).mean[:, None]

    def covariance(self, rows: Rows, noisy: bool) -> np.ndarray:
        """By Mehler's formula, from each row's expansion in Hermite polynomials."""
        correlation, found = (
            super().covariance(self._new(rows), noisy),
            self.predictive(rows, noisy),
        )
        std = np.sqrt(correlation.diagonal()) + np.finfo(float).tiny
        correlation /= std
        correlation /= std[:, None]
        total, centred = np.zeros_like(correlation), found.nodes - found.mean
        for k in range(_TERMS, 0, -1):
            coefficients = (SCORE_WEIGHTS * special.eval_hermitenorm(k, SCORES[:, 0])) @ centred
            total += np.outer(coefficients, coefficients / math.factorial(k))
            total *= correlation
        np.fill_diagonal(total, found.variance)
        return total

    def covariance_of_pairs(self, rows: Rows, weights: np.ndarray) -> float:
        """By the first term of Mehler's formula: each value's regression on its own z."""
        found = self.predictive(rows, False)
        std = np.sqrt(found.inner.variance) + np.finfo(float).tiny
        slopes = (SCORE_WEIGHTS * SCORES[:, 0]) @ (found.nodes - found.mean) / std
        return super().covariance_of_pairs(rows, weights * slopes)

    def slopes(self, with_std: bool, rows: Rows) -> np.ndarray:
        found = self.predictive(rows, True)
        by_z = np.exp(-self.transform.log_slope(found.nodes)) * (
            found.nodes > self.transform.lowest
        )
        return super().slopes(with_std, rows) * (SCORE_WEIGHTS @ by_z)[:, None]

    def draw(self, draws: Draws, noise_seed: int | None, rows: Rows) -> np.ndarray:
        return self.transform.inverse(super().draw(draws, noise_seed, self._new(rows)))
