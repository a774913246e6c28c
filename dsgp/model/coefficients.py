"""A model's trend as intercept + slopes @ x, for its inputs as they are given."""

from typing import NamedTuple

import numpy as np

from dsgp.model.fitted import Model


class TrendCoefficients(NamedTuple):
    intercept: float
    coef: np.ndarray  # (D,)
    #: Standard errors, or None for a trend that was set by ordinary least squares.
    intercept_std: float | None
    coef_std: np.ndarray | None


def trend_coefficients(model: Model) -> TrendCoefficients:
    """The trend that was taken off the targets, plus any that the posterior estimates."""
    trend, estimate = model.trend, model.posterior.estimated_trend()
    coef = np.zeros(len(trend.origin)) if trend.slope is None else trend.slope.copy()
    intercept = float(trend.at(-trend.origin))
    if not (estimate and len(estimate.basis)):
        return TrendCoefficients(intercept, coef, None, None)
    # From the basis's coefficients to the value at x = 0, and to each slope.
    mapping = np.vstack([estimate.basis(-trend.origin), estimate.basis.matrix])
    added, std = mapping @ estimate.beta, np.linalg.norm(mapping @ estimate.cov_factor, axis=1)
    return TrendCoefficients(intercept + float(added[0]), coef + added[1:], float(std[0]), std[1:])
