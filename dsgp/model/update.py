"""Absorbing new rows at the fitted parameters."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dsgp import blas
from dsgp.approximations import Posterior
from dsgp.model.fitted import Model
from dsgp.model.outputs import Outputs
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.sums import Moments, added

#: New rows are out of the inducing points' reach if their residual variance is this many times
#: the old rows', and is above the noise or this share of the prior variance.
_WORSE, _PRIOR_SHARE = 3, 0.1


def update(model: Model, passes: Passes) -> Model:
    """The model conditioned on its old rows and these."""
    jacobian = model.report.log_jacobian + model.log_jacobian(passes)
    with blas.one_thread:
        posterior, n_new = model.settings.approximation.update(model.posterior, passes)
    report = replace(model.report, n_dropped=model.report.n_dropped + passes.count_dropped(n_new))
    if n_new:
        _warn_if_out_of_reach(model, posterior, n_new)
        found = passes.reduce(partial(_moments, model.outputs), cost=0)
        new = found["targets"]
        mean, scatter = np.array([report.target_mean]), report.weight * report.target_variance
        both = Moments(report.n_rows, report.weight, mean, np.array([[scatter]]), mean, mean) + new
        report = replace(
            report,
            n_rows=both.n,
            weight=both.weight,
            ranges=report.ranges.including(found["inputs"]),
            log_jacobian=jacobian,
            target_mean=float(both.mean[0]),
            target_variance=float(both.std[0] ** 2),
        )
    return replace(model, posterior=posterior, report=report)


def _moments(outputs: Outputs, blocks: Iterable[Rows]) -> dict[str, Moments]:
    found: dict[str, Moments] = {}
    for rows in blocks:
        inputs = Moments.of(rows.x + outputs.trend.origin, np.zeros(len(rows)))
        targets = Moments.of_targets(outputs.targets(rows), rows.weight)
        found = added(found, {"targets": targets, "inputs": inputs})
    return found


def _warn_if_out_of_reach(model: Model, posterior: Posterior, n_new: int) -> None:
    parameters, before = posterior.parameters, model.posterior.residual_variance
    now = before + (posterior.residual_variance - before) * (model.report.n_rows + n_new) / n_new
    noise = parameters.noise_variance + model.report.diagnostics["known_variance"]
    if now > _WORSE * before and now > min(noise, _PRIOR_SHARE * parameters.prior_variance):
        warnings.warn(
            "the new rows lie where the inducing points cannot represent them: their residual "
            f"variance is {now:.3g}, and the old rows' is {before:.3g}. The model learns "
            "little from them, so fit it again on all the rows",
            stacklevel=4,
        )
