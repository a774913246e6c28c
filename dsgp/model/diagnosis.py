"""Measures of a fit on a sample of its rows: its error, and each input's effect."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.approximations import Posterior
from dsgp.preparation import Encoding, Trend
from dsgp.rows import Rows

if TYPE_CHECKING:
    from dsgp.model.fitted import Model

_ROWS = 1024
#: Each measured effect costs a prediction, so of very many inputs only this many are measured.
_MEASURED = 64


def diagnose(
    posterior: Posterior, trend: Trend, sample: Rows, encoding: Encoding
) -> dict[str, Any]:
    sample = sample.take(slice(int(posterior.diagnosis_share * _ROWS)))
    x, y, known = sample.x, sample.y, sample.variance
    fitted = posterior.mean(x)
    groups = list(encoding.reported.values())
    effects = np.zeros(len(groups))
    if len(groups) > _MEASURED:
        effects = _linear_effects(posterior, trend, x, groups)
    coded = posterior.parameters.kernel.coded_inputs()  # along which a slope means nothing
    uneven = (i for i, inputs in enumerate(groups) if coded.intersection(inputs))
    for i in {*np.argsort(-effects)[:_MEASURED], *uneven}:
        swapped, inputs = x.copy(), groups[i]
        swapped[:, inputs] = np.roll(x[:, inputs], 1, axis=0)
        change = posterior.mean(swapped) - fitted + (trend.at(swapped) - trend.at(x))
        effects[i] = np.sqrt(np.mean(change**2) / 2)
    return {
        # How far the mean moves when an input takes another row's value (Jansen's total effect).
        "effects": effects,
        "squared_error": float(np.mean((y - fitted) ** 2)),
        "sample_variance": float(np.var(y + trend.at(x))),
        "typical": np.stack([x.min(axis=0), np.median(x, axis=0), x.max(axis=0)]) + trend.origin,
        "fitted_variance": float(np.var(fitted)),
        "known_variance": 0.0 if known is None else float(known.mean()),
    }


def _linear_effects(
    posterior: Posterior, trend: Trend, x: np.ndarray, groups: list[list[int]]
) -> np.ndarray:
    """The effect of each group of inputs to first order, from one gradient at each row."""
    slopes = posterior.slopes(x) + (0 if trend.slope is None else trend.slope)
    changes = slopes * (np.roll(x, 1, axis=0) - x)
    return np.sqrt([np.mean(changes[..., inputs].sum(axis=-1) ** 2) / 2 for inputs in groups])


def relevance(model: "Model") -> dict[str, float]:
    """Each column's or input's effect on the mean, as a share of the strongest."""
    effects = model.report.diagnostics["effects"]
    shares = effects / (effects.max() or 1)
    return dict(zip(model.encoding.reported, shares.tolist(), strict=True))
