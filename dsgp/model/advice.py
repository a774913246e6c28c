"""What a practitioner should hear about a fit, from the measures in its report."""

import warnings

import numpy as np
from scipy import special

from dsgp.approximations.outliers import outlier_notes
from dsgp.model.diagnosis import relevance
from dsgp.model.fitted import Model
from dsgp.model.residuals import COSINES
from dsgp.model.several import Several, each_target

#: An input is weak if its effect is under this share of the strongest input's.
_WEAK = 0.03
#: Weak inputs can go if together they would add no more than this share to the squared error, and
#: the residuals do not depend on them at this significance.
_HARMLESS, _SIGNIFICANCE = 0.02, 1e-3
#: A fit explains almost nothing below this share of the target's variance. An error below the
#: second share is too small to advise on, and a target below the third of its square is constant.
_NOTHING, _NEGLIGIBLE, _CONSTANT = 0.05, 1e-4, 1e-24
#: The noise has collapsed below this share of the squared error.
_COLLAPSED = 2 / 3
#: More inducing points would help if the residual variance is above this share of the noise.
_COARSE = 0.1
#: At most this many inputs are named in a sentence.
_NAMED = 32

STOP_REASONS = {
    "converged": "the objective stopped rising",
    "fixed": "every parameter is fixed",
    "budget": "the last stage used its default number of passes; max_iter allows more",
    "max_iter": "it reached max_iter; raise that to go on",
    "max_time": "it ran out of max_time; a checkpoint or warm_start carries on from here",
    "callback": "the callback asked it to",
    "no_progress": "rounding hid any further gain, as it does on data with almost no noise",
}


def notes(model: Model) -> list[str]:
    """Findings in plain words, each with its remedy."""
    found, report = model.report.diagnostics, model.report
    said = outlier_notes(found)
    if report.n_dropped:
        said.append(f"{report.n_dropped:,} rows with a missing value were left out.")
    if found["sample_variance"] <= _CONSTANT * report.target_mean**2 and not found["far_targets"]:
        return [*said, "The target is constant, so the model predicts that constant."]
    if found["contradicted"]:
        said.append(
            "Rows that were added by update contradict the fitted parameters, so the error bars "
            "are too narrow. Fit again on all the rows."
        )
    if found["far_targets"] and not found.get("n_outliers"):  # they spoil any other advice too
        return [*said, _far_targets(model)]
    others = _inputs(model), collapsed_noise(model), _too_few_points(model), _too_coarse(model)
    return [*said, *filter(None, others)]


def collapsed_noise(model: Model) -> str | None:
    found, method = model.report.diagnostics, model.settings.method
    noise, error = model.posterior.parameters.noise_variance, found["squared_error"]
    if method not in ("fitc", "pep") or error < _NEGLIGIBLE * found["sample_variance"]:
        return None
    if noise + found["known_variance"] > _COLLAPSED * error or not model.likelihood.constant_noise:
        return None
    return (
        f"The noise has collapsed: its sd is {noise**0.5:.3g}, but the residuals' is "
        f"{error**0.5:.3g}. {method} has passed the noise off as the inducing points' residual "
        'variance, so intervals are too narrow near them. Use method="tight", '
        'or a noise_variance with fixed=("noise",).'
    )


def warn_if_overconfident(model: Model | Several) -> None:
    """For an estimator's method that gives the spread of the function without the noise."""
    if coarse := next(filter(_overconfident, each_target(model)), None):
        warnings.warn(_too_coarse(coarse), stacklevel=3)


def _far_targets(model: Model) -> str:
    outliers = model.report.diagnostics["far_targets"]
    rows = ", ".join(f"row {each['row']} ({each['target']:.6g})" for each in outliers)
    return (
        f"Outliers distort the fit. The target is far from what the other rows predict in {rows}, "
        "counting rows from 0. Mend or drop what is wrong and fit again, or if such values are "
        'real, use noise="student-t".'
    )


def _inputs(model: Model) -> str | None:
    found, shares = model.report.diagnostics, relevance(model)
    explained = 1 - found["squared_error"] / found["sample_variance"]
    if model.posterior.uses_neighbors:  # it can reproduce its own rows, so they are left out
        explained = min(explained, 1 - found["error"] / found["sample_variance"])
    if model.likelihood.target != "number":  # its latent values were only guessed from y
        explained = found["fitted_variance"] / found["sample_variance"]
    if explained < _NOTHING:
        return (
            f"The fit explains almost nothing: {max(explained, 0):.0%} of the target's variance. "
            "Check that the inputs bear on the target and that their rows line up; if the signal "
            "is fine-grained, give the kernel a short lengthscale"
            + ("." if model.posterior.uses_neighbors else " and use more inducing points.")
        )
    effects = found["effects"]
    weakest = np.argsort(effects, kind="stable")
    harmless = np.cumsum(effects[weakest] ** 2) <= _HARMLESS * found["error"]
    weak = weakest[harmless & (effects[weakest] < _WEAK * effects.max())]
    strong = sorted(shares, key=lambda name: -shares[name])[: len(effects) - len(weak)]
    names = ", ".join(strong[:_NAMED]) + f" and {len(strong) - _NAMED} more" * (
        len(strong) > _NAMED
    )
    if not len(weak):
        return f"Every input matters. Strongest first: {names}." if len(strong) > 1 else None
    if _in_residuals(found["dependence"], weak):
        return (
            f"The inputs that the fit uses, strongest first: {names}. It misses the effect of some "
            f"of the other {len(weak)}, on which its residuals depend, so keep them."
        )
    # A model that misses detail may miss an input's effect too, and an old model did not look.
    sure = found["dependence"] is not None and not (_neighbors(model) or _too_few_points(model))
    others = "The other one has" if len(weak) == 1 else f"The other {len(weak)} have"
    return f"The inputs that matter, strongest first: {names}. {others} almost no " + (
        "effect, and can be left out." if sure else "effect on this fit."
    )


def _in_residuals(dependence: np.ndarray | None, inputs: np.ndarray) -> bool:
    """Whether the residuals depend on one of these inputs, or a little on many."""
    if dependence is None:
        return False
    on_one = len(inputs) * special.chdtrc(COSINES, dependence[inputs].max())
    on_many = special.chdtrc(COSINES * len(inputs), dependence[inputs].sum())
    return bool(min(on_one, on_many) < _SIGNIFICANCE)


def _too_few_points(model: Model) -> str | None:
    found, residual = model.report.diagnostics, model.posterior.residual_variance
    noise = model.posterior.parameters.noise_variance + found["known_variance"]
    if model.likelihood.target != "number":
        noise = found["squared_error"]
    level = max(noise, found["squared_error"], _NEGLIGIBLE * found["sample_variance"])
    if model.posterior.uses_neighbors or residual <= _COARSE * level:
        return None
    size = len(model.inducing)
    return (
        f"More inducing points would help: the {size} leave a variance of {residual:.3g} "
        f"unexplained, beside noise of {noise:.3g}. Try n_inducing={2 * size}."
    )


def _neighbors(model: Model) -> dict[str, float] | None:
    """The likeness of neighbouring residuals, if it is large enough to matter."""
    found = model.report.diagnostics
    alike = found["neighbors"]
    return alike if alike and alike["covariance"] > _NEGLIGIBLE * found["sample_variance"] else None


def _overconfident(model: Model) -> bool:
    """Whether neighbours share more of their residuals than the latent variance allows for."""
    alike = _neighbors(model)
    return alike is not None and alike["covariance"] > alike["latent"]


def _too_coarse(model: Model) -> str:
    """Empty if the model is not."""
    if not (alike := _neighbors(model)):
        return ""
    return (
        "The model is too coarse: the residuals of neighbouring rows have a correlation of "
        f"{alike['correlation']:.2f}, so it takes fine detail for noise. "
        + "Its latent error bars (include_noise=False) and its draws leave that detail out, and "
        "are too confident. "
        * _overconfident(model)
        + "VecchiaGP (--method vecchia) follows such detail."
    )
