"""A fitted model's results for each row, and its scores over rows."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from dsgp import blas, memory
from dsgp.approximations import Effort
from dsgp.approximations.base import require_rows
from dsgp.kernels.base import Values
from dsgp.model.fingerprint import Fingerprint
from dsgp.model.fitted import Model
from dsgp.model.limits import check_draws
from dsgp.model.outputs import Outputs
from dsgp.model.several import Several, by_key, per_target, stacked
from dsgp.model.unusable import count_unusable
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.training.settings import at_least

#: The flops that a row's draws take: for its random features, and for each draw or inducing point.
_FEATURE_FLOPS, _DRAW_FLOPS = 2e5, 5000

COLUMNS = ("mean", "std")


def per_row(passes: Passes, job: Callable[[Rows], np.ndarray], n_outputs: int, cost: float) -> Any:
    """The job's (rows, n_outputs) results: NumPy for data in memory, else a lazy Dask array."""
    if not passes.source.in_memory:
        count_unusable(passes)
        return passes.lazy(job, n_outputs, cost=cost)
    results = passes.map(job, n_outputs, cost=cost)
    if passes.drop and np.isnan(results).any():
        count_unusable(passes, need_some=len(results) > 1)  # rows may be served one at a time
    return results


def columns(passes: Passes, values: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    """Each column of `per_row`'s results, in the shape that the data came in."""
    return tuple(passes.source.shaped(values[:, i].copy(), name) for i, name in enumerate(names))


@per_target()
def mean(model: Model, passes: Passes, noisy: bool = True) -> Any:
    job = partial(model.outputs.mean, noisy=noisy)
    return columns(passes, per_row(passes, job, 1, 0), COLUMNS[:1])[0]


@per_target()
def mean_and_std(model: Model, passes: Passes, noisy: bool) -> tuple[Any, ...]:
    return columns(passes, per_row(passes, _predictor(model, noisy), 2, 2), COLUMNS)


@per_target()
def quantiles(model: Model, passes: Passes, q: Any, noisy: bool) -> Any:
    job = partial(model.outputs.predict, noisy, levels=check_levels(q))
    return _after_std(passes, job, q, "quantile")


@per_target()
def exceedance(model: Model, passes: Passes, threshold: Any, noisy: bool) -> Any:
    job = partial(model.outputs.predict, noisy, thresholds=check_thresholds(threshold))
    return _after_std(passes, job, threshold, "exceedance")


def _after_std(passes: Passes, job: Callable[[Rows], np.ndarray], asked: Any, name: str) -> Any:
    """The columns of `Outputs.predict` that follow the std, one for each value in `asked`."""
    found = per_row(passes, job, len(COLUMNS) + np.size(asked), 2)[:, len(COLUMNS) :]
    return passes.source.shaped((found if np.ndim(asked) else found[:, 0]).copy(), name)


def check_levels(q: Any) -> list[float]:
    return _between(q, 0, 1, "a quantile's level must be above 0 and below 1, such as 0.95")


def check_thresholds(threshold: Any) -> list[float]:
    return _between(threshold, -np.inf, np.inf, "a threshold must be a finite number")


def _between(given: Any, low: float, high: float, rule: str) -> list[float]:
    """One number, or a list of them, as a list."""
    values = np.atleast_1d(given)
    numbers = values.ndim == 1 and values.dtype.kind in "fiu"
    if not (numbers and np.all((low < values) & (values < high))):
        raise ValueError(f"{rule}, or a list of them, not {given!r}")
    return values.astype(float).tolist()


def _means_and_covariances(results: list[Any]) -> tuple[Any, np.ndarray]:
    """(n, P) and (n, n, P), as in scikit-learn."""
    means, covariances = zip(*results, strict=True)
    return stacked(means), np.stack(covariances, axis=-1)


@per_target(_means_and_covariances)
def mean_and_covariance(model: Model, passes: Passes, noisy: bool) -> tuple[Any, np.ndarray]:
    n, remedy = passes.n_rows, "use return_std, or sample, or at most {} rows at a time"
    memory.check_square(f"the covariance of {n:,} rows", n, 3, remedy)
    rows = passes.gather()
    numbers = rows.number
    with blas.one_thread:
        covariance = model.outputs.covariance(rows, noisy) if len(numbers) else np.empty((0, 0))
    if len(numbers) < n:
        kept, covariance = covariance, np.full((n, n), np.nan)
        covariance[np.ix_(numbers, numbers)] = kept
    return mean(model, passes, noisy), covariance


@per_target()
def left_out(model: Model, passes: Passes, noisy: bool) -> tuple[Any, ...]:
    job = partial(_left_out, model.outputs, model.report.fingerprint, noisy)
    return columns(passes, per_row(passes, job, 2, 2), COLUMNS)


def _left_out(outputs: Outputs, fingerprint: Fingerprint | None, noisy: bool, rows: Rows) -> Any:
    if fingerprint:
        fingerprint.check(rows)
    return outputs.left_out(noisy, rows)


@per_target()
def residual_variance(model: Model, passes: Passes) -> Any:
    return columns(
        passes, per_row(passes, model.outputs.residual_variance, 1, 1), ("residual_variance",)
    )[0]


@per_target()
def slopes(model: Model, passes: Passes, with_std: bool) -> Any:
    n_inputs, shaped = len(model.encoding.names), passes.source.shaped
    job = partial(model.outputs.slopes, with_std)
    if not with_std:
        return shaped(per_row(passes, job, n_inputs, 1), "gradient")
    with blas.one_thread:  # refuse a kernel with no derivative now, not when a lazy result is used
        model.posterior.slope_variance(np.zeros((1, n_inputs)), np.ones(n_inputs))
    both = per_row(passes, job, 2 * n_inputs, 3 * n_inputs)
    return shaped(both[:, :n_inputs], "gradient"), shaped(both[:, n_inputs:], "gradient_std")


def sample(model: Model | Several, passes: Any, count: int, seed: int, noisy: bool) -> Any:
    if isinstance(model, Several):
        each = zip(model.models, passes.each, model.seeds(seed), strict=True)
        return stacked([sample(one, own, count, own_seed, noisy) for one, own, own_seed in each])
    job, cost = draws(model, count, seed, noisy)
    if passes.source.in_memory:
        what, remedy = f"drawing {count:,} functions at {passes.n_rows:,} rows", "use sample_to"
        memory.check_square(what, math.isqrt(count * passes.n_rows), 2, remedy)
    return passes.source.shaped(per_row(passes, job, count, cost), "sample")


def draws(
    model: Model, count: int, seed: int, noisy: bool
) -> tuple[Callable[[Rows], np.ndarray], float]:
    """The job that gives each row's `count` draws, and its cost."""
    at_least("n_samples", count, Integral, 1)
    check_draws(count)
    with blas.one_thread:
        functions = model.posterior.draws(count, seed)
    size = max(len(model.posterior.parameters.inducing), 1)
    cost = 2 + (_FEATURE_FLOPS + _DRAW_FLOPS * (count + size)) / size**2
    return partial(model.outputs.draw, functions, seed if noisy else None), cost


@per_target(by_key)
def evaluate(model: Model, passes: Passes) -> dict[str, Any]:
    sums = passes.reduce(model.outputs.score, cost=2)
    if not sums and passes.source.select:  # the rows have only other targets
        return {"n": 0, "n_dropped": passes.n_rows}
    require_rows(len(sums), passes)
    targets, coverage, report = sums.pop("targets"), sums.pop("coverage", None), model.report
    means = {name: total / targets.weight for name, total in sums.items()}
    found = model.likelihood.metrics(means, targets, (report.target_mean, report.target_variance))
    found |= coverage.metrics() if coverage else {}
    counts = {"n": targets.n, "n_dropped": passes.count_dropped(targets.n)}
    return {name: float(value) for name, value in found.items()} | counts


def _total_objective(results: list[Any]) -> Any:
    """The sum over the targets, and any gradients by each target's own parameters, as a list."""
    if not isinstance(results[0], tuple):
        return sum(results)
    values, gradients = zip(*results, strict=True)
    return sum(values), list(gradients)


@per_target(_total_objective)
def objective(model: Model, passes: Passes, gradient: bool) -> float | tuple[float, Values]:
    approximation, parameters = model.settings.approximation, model.posterior.parameters
    effort, jacobian = Effort(previous=model.posterior), model.log_jacobian(passes)
    with blas.one_thread:
        if not gradient:
            return approximation.condition(passes, parameters, effort).objective + jacobian
        value, gradients, _ = approximation.differentiate(passes, parameters, effort)
    return value + jacobian, {k: gradients[k] for k in parameters.values() if k in gradients}


def _predictor(model: Model, noisy: bool) -> Callable[[Rows], np.ndarray]:
    return partial(model.outputs.predict, noisy)
