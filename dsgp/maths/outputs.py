"""What a fitted model gives for a block of rows, from which the trend has been removed."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dsgp.maths.posterior import Posterior
from dsgp.maths.sums import Block, Sums, add_into, noise_of
from dsgp.maths.trend import Moments, Trend

_Z95 = 1.959963984540054


def mean(posterior: Posterior, trend: Trend, block: Block) -> np.ndarray:
    return (posterior.mean(block.x) + trend.at(block.x))[:, None]


def predict(posterior: Posterior, trend: Trend, noisy: bool, block: Block) -> np.ndarray:
    """The mean and the standard deviation, as two columns."""
    centre, variance = posterior.moments(block.x)
    result = np.empty((len(centre), 2))
    result[:, 0] = centre + trend.at(block.x)
    result[:, 1] = np.sqrt(variance + noise_of(posterior.parameters, block) if noisy else variance)
    return result


def score(posterior: Posterior, trend: Trend, blocks: Iterable[Block]) -> Sums:
    """The sums behind `metrics`."""
    from scipy.special import erf

    sums: Sums = {}
    for block in blocks:
        centre, variance = posterior.moments(block.x)
        std = np.sqrt(variance + noise_of(posterior.parameters, block))
        error = block.y - centre
        z = error / std
        crps = z * erf(z / np.sqrt(2)) + (np.sqrt(2) * np.exp(-z * z / 2) - 1) / np.sqrt(np.pi)
        terms = {
            "squared": error @ error,
            "mae": np.abs(error).sum(),
            "nlpd": np.sum(z * z / 2 + np.log(std * np.sqrt(2 * np.pi))),
            "crps": std @ crps,
            "coverage95": np.count_nonzero(np.abs(z) <= _Z95),
            "targets": Moments.of(block.x[:, :0], block.y + trend.at(block.x)),
        }
        add_into(sums, terms)
    return sums


def metrics(sums: Sums, train_mean: float, train_variance: float) -> dict[str, Any]:
    """Held-out scores. `msll` is relative to a normal fitted to the training targets."""
    targets = sums["targets"]
    n, variance = targets.n, targets.spread[0] ** 2
    mse, nlpd = sums["squared"] / n, sums["nlpd"] / n
    # As in scikit-learn, a constant target scores an r2 of 1 if it is predicted, and else 0.
    smse = mse / variance if variance else float(mse > (1e-12 * targets.mean[0]) ** 2)
    offset = variance + (targets.mean[0] - train_mean) ** 2
    trivial = (np.log(2 * np.pi * train_variance) + offset / train_variance) / 2
    found = {
        "rmse": np.sqrt(mse),
        "mae": sums["mae"] / n,
        "r2": 1 - smse,
        "smse": smse,
        "nlpd": nlpd,
        "msll": nlpd - trivial,
        "crps": sums["crps"] / n,
        "coverage95": sums["coverage95"] / n,
    }
    return {name: float(value) for name, value in found.items()} | {"n": n}
