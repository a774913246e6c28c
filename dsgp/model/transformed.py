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
#: The step of a finite difference, as a share of the input's lengthscale or range.
_STEP = 1e-5


@dataclass(frozen=True)
class TransformedOutputs(Outputs):
    transform: PowerTransform
    #: (D,): the range of each input in training.
    widths: np.ndarray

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
        """The mean moves with z's location, and also with its spread. A std has only the first."""
        found, transform = self.predictive(rows, True), self.transform
        by_z = np.exp(-transform.log_slope(found.nodes)) * (found.nodes > transform.lowest)
        slopes = super().slopes(with_std, rows) * (SCORE_WEIGHTS @ by_z)[:, None]
        inverse_lengths = self.posterior.parameters.kernel.sensitivity(rows.x.shape[1])
        steps = _STEP / np.maximum(inverse_lengths, 1 / np.where(self.widths, self.widths, 1))

        def by_spread(move: np.ndarray) -> np.ndarray:
            moved = self.predictive(rows.replace(x=rows.x + move), True)
            change = moved.inner_nodes - found.inner_nodes
            return SCORE_WEIGHTS @ (by_z * (change - SCORE_WEIGHTS @ change)) / move.sum()

        for d, move in enumerate(np.diag(steps)):
            # The spread can jump, so the smaller one-sided difference is the one to trust.
            ahead, behind = by_spread(move), by_spread(-move)
            slopes[:, d] += np.where(np.abs(ahead) < np.abs(behind), ahead, behind)
        return slopes

    def draw(self, draws: Draws, noise_seed: int | None, rows: Rows) -> np.ndarray:
        return self.transform.inverse(super().draw(draws, noise_seed, self._new(rows)))
