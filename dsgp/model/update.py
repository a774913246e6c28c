"""Absorbing new rows at the fitted parameters."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from dsgp import blas, memory
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.outputs import absorbed
from dsgp.maths.posterior import Posterior, SparsePosterior
from dsgp.maths.trend import Moments
from dsgp.model.fitted import Model
from dsgp.model.predict import gathered
from dsgp.passes import Passes
from dsgp.passes.layout import added


def update(model: Model, passes: Passes) -> Model:
    """The model conditioned on its old rows and these."""
    if model.likelihood.name != "gaussian":
        raise ValueError(
            f"only a model with Gaussian noise can be updated, not {model.likelihood.name}: "
            "fit again on all the rows, with warm_start=True"
        )
    old, report = model.posterior, model.report
    with blas.one_thread:
        absorb = _sparse if isinstance(old, SparsePosterior) else _exact
        posterior, new = absorb(model, passes)
    report = replace(report, n_dropped=report.n_dropped + passes.n_rows - (new.n if new else 0))
    if new:
        mean, scatter = np.array([report.target_mean]), report.n_rows * report.target_variance
        both = Moments(report.n_rows, mean, np.array([[scatter]]), mean, mean) + new
        report = replace(
            report,
            n_rows=both.n,
            target_mean=float(both.mean[0]),
            target_variance=float(both.spread[0] ** 2),
        )
    return replace(model, posterior=posterior, report=report)


def _sparse(model: Model, passes: Passes) -> tuple[Posterior, Moments | None]:
    old = model.posterior
    assert isinstance(old, SparsePosterior)
    sums = passes.reduce(partial(absorbed, old.basis, old.method, model.trend), products=2)
    targets = sums.pop("targets", None)
    if targets:
        now, before = (each["residual"] / each["n"] for each in (sums, old.sums))
        noise = old.parameters.noise_variance + model.report.diagnostics["known_variance"]
        if now > 3 * before and now > min(noise, 0.1 * old.parameters.prior_variance):
            warnings.warn(
                "the new rows lie where the inducing points cannot represent them: their residual "
                f"variance is {now:.3g}, and the old rows' is {before:.3g}. The model learns "
                "little from them, so fit it again on all the rows",
                stacklevel=4,
            )
    return SparsePosterior(old.basis, old.method, added(old.sums, sums)), targets


def _exact(model: Model, passes: Passes) -> tuple[Posterior, Moments | None]:
    old = model.posterior
    assert isinstance(old, ExactPosterior)
    memory.check_exact(len(old.y) + passes.n_rows)
    (x, y, known), _ = gathered(passes)
    if y is None:
        return old, None
    variances = [np.zeros(len(t)) if v is None else v for t, v in ((old.y, old.known), (y, known))]
    inputs, targets = np.vstack([old.parameters.inducing, x]), np.append(old.y, y)
    posterior = ExactPosterior(old.parameters, inputs, targets, np.concatenate(variances))
    return posterior, Moments.of_targets(y + model.trend.at(x))
