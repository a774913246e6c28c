"""Absorbing new rows at the fitted parameters."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from dsgp import blas
from dsgp.approximations import Posterior
from dsgp.model.fingerprint import Fingerprint
from dsgp.model.fitted import Model
from dsgp.model.limits import check_magnitudes
from dsgp.model.outputs import Outputs
from dsgp.model.several import Several
from dsgp.passes import Passes
from dsgp.passes.reductions import random_keys
from dsgp.rows import Rows
from dsgp.sums import Moments, added
from dsgp.training import inducing
from dsgp.training.problem import singular
from dsgp.training.settings import Settings

#: New rows are out of the inducing points' reach if their residual variance is this many times
#: the old rows', and is above the noise or this share of the prior variance.
_WORSE, _PRIOR_SHARE = 3, 0.1
#: About this many new rows are checked. Points are chosen among this many, or this many for each.
_CHECKED, _CANDIDATES, _CANDIDATES_A_POINT = 1024, 2**14, 4
#: New rows contradict a model if they miss its predictions by this many standard deviations, in
#: root mean square. They also do if more fall outside its intervals of this probability than this
#: share would, which allows for heavy tails, at this significance.
_FAR_OFF, _INTERVAL, _USUAL_MISSES, _SIGNIFICANCE = 4, 0.997, 0.03, 1e-3


def update(model: Model | Several, passes: Any) -> Model | Several:
    """The model conditioned on its old rows and these."""
    if isinstance(model, Several):
        return model.updated(map(_update, model.models, passes.each), passes)
    return _update(model, passes)


def _update(model: Model, passes: Passes) -> Model:
    report, room = model.report, _room(model)
    log_jacobian = model.log_jacobian(passes)  # first, since it refuses a target out of range
    wanted = max(_CANDIDATES, _CANDIDATES_A_POINT * room) if room else _CHECKED
    job = partial(_survey, model.outputs, report.fingerprint, wanted / max(passes.n_rows, 1))
    with np.errstate(all="ignore"):
        found = passes.reduce(job, cost=0)
    if not found:
        dropped = report.n_dropped + passes.count_dropped(0)
        return replace(model, report=replace(report, n_dropped=dropped))
    check_magnitudes(found["inputs"], model.encoding.names, spreads=False)
    sample = Rows.join(found["sample"])
    sample = sample.take(np.argsort(random_keys(sample.number, 1)))
    with blas.one_thread:
        posterior, n_new = _absorbed(model, passes, sample, room)
        _warn_if_out_of_reach(model, posterior, n_new)
        contradicted = _contradicts(model.posterior, posterior, sample.take(slice(_CHECKED)))
    if contradicted:
        warnings.warn(
            "the new rows contradict the fitted parameters: they miss the model's predictions by "
            "far more than its error bars allow, so those are now too narrow. Check the rows, then "
            "fit again on all of them",
            stacklevel=4,
        )
    diagnostics = report.diagnostics | ({"contradicted": True} if contradicted else {})
    if outliers := posterior.outliers(passes):
        diagnostics |= outliers.to_diagnostics()
    mean, scatter = np.array([report.target_mean]), report.weight * report.target_variance
    both = Moments(report.n_rows, report.weight, mean, np.array([[scatter]]), mean, mean)
    both += found["targets"]
    report = replace(
        report,
        n_rows=both.n,
        weight=both.weight,
        n_dropped=report.n_dropped + passes.count_dropped(n_new),
        ranges=report.ranges.including(found["inputs"]),
        log_jacobian=report.log_jacobian + log_jacobian,
        target_mean=float(both.mean[0]),
        target_variance=float(both.std[0] ** 2),
        fingerprint=report.fingerprint and report.fingerprint.including(found["hashes"]),
        diagnostics=diagnostics,
    )
    return replace(model, posterior=posterior, report=report)


def _room(model: Model) -> int:
    """How many inducing points the model lacks, if its M was capped by its rows."""
    settings = model.settings
    chosen = isinstance(settings.inducing, str) and "inducing" not in settings.held
    size, asked = len(model.inducing), settings.n_inducing
    if isinstance(asked, str):  # an automatic M with a point at every row grows to the default
        asked = int(Settings.n_inducing) if size == model.report.n_rows else size
    return max(asked - size, 0) if chosen and settings.approximation.has_inducing else 0


def _survey(
    outputs: Outputs, fingerprint: Fingerprint | None, share: float, blocks: Iterable[Rows]
) -> dict[str, Any]:
    """The rows' moments and least hashes, and this share of them. Empty if there is no row."""
    found: dict[str, Any] = {}
    for rows in blocks:
        targets = outputs.targets(rows)
        drawn = random_keys(rows.number, 0) < share
        drawn[0] |= not found  # so that the sample is never empty
        part = {
            "targets": Moments.of_targets(targets, rows.weight),
            "inputs": Moments.of(rows.x + outputs.trend.origin, targets),
            "sample": [rows.take(drawn)],
        }
        found = added(found, part | ({"hashes": fingerprint.least(rows)} if fingerprint else {}))
    return found


def _absorbed(model: Model, passes: Passes, sample: Rows, room: int) -> tuple[Posterior, int]:
    approximation, parameters = model.settings.fitted_approximation, model.posterior.parameters
    try:
        if not room:
            return approximation.update(model.posterior, passes)
        points = inducing.further(parameters.inducing, sample.x, room, parameters.kernel)
        return approximation.grow(model.posterior, passes, points)
    except np.linalg.LinAlgError:
        raise singular(parameters) from None


def _contradicts(before: Posterior, after: Posterior, rows: Rows) -> bool:
    """Whether new rows miss their predictions from the old rows, or from all the other rows.

    The first shows a change between old and new. The second shows a wrong lengthscale or noise.
    """
    from_others = after.predictive(rows, 0.0, True, left_out=True, strict=False)
    for found in (before.predictive(rows, 0.0, True), from_others):
        misses = np.count_nonzero(np.abs(found.cdf(rows.y) - 0.5) > _INTERVAL / 2)
        # Rows that predict one another, as in a forecast, miss together. So they count as fewer.
        share = min(np.mean(from_others.variance / found.variance), 1)
        chance = special.betainc(share * misses, share * (len(rows) - misses) + 1, _USUAL_MISSES)
        too_many = misses > 0 and chance < _SIGNIFICANCE
        if too_many or np.mean((rows.y - found.mean) ** 2 / found.variance) > _FAR_OFF**2:
            return True
    return False


def _warn_if_out_of_reach(model: Model, posterior: Posterior, n_new: int) -> None:
    parameters, before = posterior.parameters, model.posterior.residual_variance
    now = before + (posterior.residual_variance - before) * (model.report.n_rows + n_new) / n_new
    noise = parameters.noise_variance + model.report.diagnostics["known_variance"]
    if now > _WORSE * before and now > min(noise, _PRIOR_SHARE * parameters.prior_variance):
        warnings.warn(
            "the new rows lie where the inducing points cannot represent them: their residual "
            f"variance is {now:.3g}, and the old rows' is {before:.3g}. The model learns "
            "little from them, so fit it again on all the rows",
            stacklevel=5,
        )
