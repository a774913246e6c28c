"""Measures of a fit on a sample of its rows, and what a practitioner should hear about them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.approximations import Posterior
from dsgp.model.outliers import outlier_notes
from dsgp.preparation import Encoding, Trend
from dsgp.rows import Rows

if TYPE_CHECKING:
    from dsgp.model.fitted import Model

_ROWS = 1024
#: An input matters if its effect is at least this share of the strongest input's.
_RELEVANT = 0.03

STOP_REASONS = {
    "converged": "the objective stopped rising",
    "fixed": "every parameter is fixed",
    "budget": "the last stage used its default number of passes; max_iter allows more",
    "max_iter": "it reached max_iter; raise that to go on",
    "max_time": "it ran out of max_time; a checkpoint or warm_start carries on from here",
    "callback": "the callback asked it to",
    "no_progress": "rounding hid any further gain, as it does on data with almost no noise",
}


def diagnose(
    posterior: Posterior, trend: Trend, sample: Rows, encoding: Encoding
) -> dict[str, Any]:
    sample = sample.take(slice(_ROWS))
    x, y, known = sample.x, sample.y, sample.variance
    fitted = posterior.mean(x)
    effects = np.empty(len(encoding.reported))
    for i, inputs in enumerate(encoding.reported.values()):
        swapped = x.copy()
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


def relevance(model: "Model") -> dict[str, float]:
    """Each column's or input's effect on the mean, as a share of the strongest."""
    effects = model.report.diagnostics["effects"]
    shares = effects / (effects.max() or 1)
    return dict(zip(model.encoding.reported, shares.tolist(), strict=True))


def collapsed_noise(model: "Model") -> str | None:
    found, method = model.report.diagnostics, model.settings.method
    noise, error = model.posterior.parameters.noise_variance, found["squared_error"]
    if method not in ("fitc", "pep"):
        return None
    if noise + found["known_variance"] > 2 * error / 3 or error < 1e-4 * found["sample_variance"]:
        return None
    return (
        f"The noise has collapsed: its sd is {noise**0.5:.3g}, but the residuals' is "
        f"{error**0.5:.3g}. {method} has passed the noise off as the inducing points' residual "
        'variance, so intervals are too narrow near them. Use method="tight", '
        'or a noise_variance with fixed=("noise",).'
    )


def notes(model: "Model") -> list[str]:
    """Findings in plain words, each with its remedy."""
    found, report = model.report.diagnostics, model.report
    noise = model.posterior.parameters.noise_variance + found["known_variance"]
    said = outlier_notes(found)
    if report.n_dropped:
        said.append(f"{report.n_dropped:,} rows with a missing value were left out.")
    if found["sample_variance"] < 1e-24 * report.target_mean**2 or not found["sample_variance"]:
        return [*said, "The target is constant, so the model predicts that constant."]

    explained = 1 - found["squared_error"] / found["sample_variance"]
    if model.likelihood.target != "number":  # its latent values were only guessed from y
        explained, noise = (
            found["fitted_variance"] / found["sample_variance"],
            found["squared_error"],
        )
    shares = relevance(model)
    strong = sorted((k for k in shares if shares[k] >= _RELEVANT), key=lambda k: -shares[k])
    if explained < 0.05:
        said.append(
            f"The fit explains almost nothing: {max(explained, 0):.0%} of the target's variance. "
            "Check that the inputs bear on the target and that their rows line up; if the signal "
            "is fine-grained, give the kernel a short lengthscale and use more inducing points."
        )
    elif len(strong) < len(shares):
        said.append(
            f"The inputs that matter, strongest first: {', '.join(strong)}. The other "
            f"{len(shares) - len(strong)} have almost no effect, and can be left out."
        )
    elif len(shares) > 1:
        said.append(f"Every input matters. Strongest first: {', '.join(strong)}.")

    if message := collapsed_noise(model):
        said.append(message)
    residual, size = model.posterior.residual_variance, len(model.inducing)
    if residual > 0.1 * max(noise, found["squared_error"], 1e-4 * found["sample_variance"]):
        said.append(
            f"More inducing points would help: the {size} leave a variance of {residual:.3g} "
            f"unexplained, beside noise of {noise:.3g}. Try n_inducing={2 * size}."
        )
    return said
