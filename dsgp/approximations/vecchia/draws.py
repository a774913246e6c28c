"""Functions drawn from a Vecchia posterior, by Matheron's rule.

A draw is the mean plus a draw of the prediction's error. That error is a prior function less the
same kriging of its own noisy values at the neighbours, so a draw is one function at any rows.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from dsgp.approximations.draws import Remainder, remainders
from dsgp.approximations.vecchia.kriging import Kriging
from dsgp.blas import Workspace
from dsgp.passes.reductions import random_keys

if TYPE_CHECKING:
    from dsgp.approximations.vecchia.posterior import VecchiaPosterior

#: The points whose random features are held at once.
_POINTS = 512
#: A draw's noise at a training row is keyed by the row's number, plus this times the draw's.
_DRAW_STRIDE = 2**40


class KrigedDraws:
    def __init__(self, posterior: "VecchiaPosterior", count: int, seed: int) -> None:
        self._posterior, self._seed, self._count = posterior, seed, count
        prior, cov_factor = posterior.prior, posterior.coefficients.cov_factor
        for_coefficients = np.random.default_rng(seed).spawn(1)[0]
        #: (M + p, count) draws of the coefficients, less their mean.
        self._errors = cov_factor @ for_coefficients.standard_normal((count, len(cov_factor))).T
        nugget = prior.parameters.jitter * prior.parameters.prior_variance
        anchor = posterior.tiling.tiles[0].read().x[:1]
        self._remainders = remainders(prior.basis, nugget, count, seed, anchor)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(n, count) values."""
        return self._posterior.by_row(x, self._at)

    def _at(self, kriging: Kriging) -> np.ndarray:
        operator, n_neighbours = kriging.error_operator.tocsc(), len(kriging.neighbours)
        keys = kriging.neighbours.number[:, None] + _DRAW_STRIDE * np.arange(self._count)
        noise = np.sqrt(kriging.noise)[:, None] * ndtri(
            random_keys(keys, self._seed + 1) + 2.0**-54
        )
        errors = kriging.h @ self._errors + operator[:, :n_neighbours] @ noise
        from_noise = np.sum(kriging.weights**2 * kriging.noise[kriging.index], axis=1)
        from_function = np.maximum(kriging.variance - from_noise, 0)
        for remainder in self._remainders:
            features = self._kriged_features(remainder, kriging, operator)
            errors[:, remainder.draws] += remainder.scaled(features.T, from_function).T

        scale = self._posterior.scale(kriging.x[kriging.own], self._posterior.moments_of(kriging))
        return kriging.mean[:, None] + np.sqrt(scale)[:, None] * errors

    @staticmethod
    def _kriged_features(remainder: Remainder, kriging: Kriging, operator: Any) -> np.ndarray:
        """(n, features): each feature of the residual process at a row, less its kriged value."""
        total = 0
        for start in range(0, len(kriging.x), _POINTS):
            some = slice(start, start + _POINTS)
            features = remainder.unexplained(kriging.x[some], kriging.points.v[some].T, Workspace())
            total = total + operator[:, some] @ np.ascontiguousarray(features.T)
        return np.asarray(total)
