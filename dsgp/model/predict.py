"""A fitted model's results for each row, and its scores over rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dsgp import blas, memory
from dsgp.data import Rows, ZarrOutput, check_output
from dsgp.kernels.base import Values
from dsgp.maths.draws import Draws
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.outputs import draw
from dsgp.maths.posterior import Posterior, SparsePosterior
from dsgp.maths.sums import Sums, noise_of
from dsgp.maths.tallies import checksum
from dsgp.model import file
from dsgp.model.fitted import Model
from dsgp.model.settings import digest
from dsgp.objective import collapsed, variational
from dsgp.passes import Block, Passes

COLUMNS = ("mean", "std")


def per_row(passes: Passes, job: Callable[[Block], np.ndarray], width: int, products: float) -> Any:
    """The job's (rows, width) results: NumPy for data in memory, else a lazy Dask array."""
    run = passes.map if passes.source.in_memory else passes.lazy
    return run(job, width, products=products)


def columns(passes: Passes, values: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    """Each column of `per_row`'s results, in the shape that the data came in."""
    return tuple(passes.source.shaped(values[:, i].copy(), name) for i, name in enumerate(names))


def mean(model: Model, passes: Passes) -> Any:
    return columns(passes, per_row(passes, model.outputs.mean, 1, 0), COLUMNS[:1])[0]


def mean_and_std(model: Model, passes: Passes, noisy: bool) -> tuple[Any, ...]:
    return columns(passes, per_row(passes, _predictor(model, noisy), 2, 2), COLUMNS)


def mean_and_covariance(model: Model, passes: Passes, noisy: bool) -> tuple[Any, np.ndarray]:
    n, remedy = passes.n_rows, "use return_std, or sample, or at most {} rows at a time"
    memory.check_square(f"the covariance of {n:,} rows", n, 3, remedy)
    rows, numbers = gathered(passes)
    with blas.one_thread:
        covariance = model.posterior.covariance(rows.x) if len(numbers) else np.empty((0, 0))
    if noisy:
        blas.shifted(covariance, noise_of(model.posterior.parameters, rows))
    if len(numbers) < n:
        kept, covariance = covariance, np.full((n, n), np.nan)
        covariance[np.ix_(numbers, numbers)] = kept
    return mean(model, passes), covariance


def stream(model: Model, passes: Passes, noisy: bool) -> Iterator[np.ndarray]:
    """The mean and std of consecutive rows."""
    return passes.stream(_predictor(model, noisy), 2, products=2)


def write(
    model: Model,
    passes: Passes,
    store: Any,
    noisy: bool,
    overwrite: bool,
    show: Callable[[float], None],
) -> None:
    """Write the mean and std to a zarr group. `show` is told the share that is done."""
    source = passes.source
    check_output(store, overwrite, source.locations)  # before a pass is spent on the checksum
    rows = passes.reduce(checksum, products=0) % 2**64  # which also finds a bad row early
    identity = [file.to_record(model) | {"report": None}, noisy, rows]
    output = ZarrOutput(store, source, COLUMNS, token=digest(identity), overwrite=overwrite)
    left = sum(stop - start for start, stop in output.pending)
    job = _predictor(model, noisy)
    for count in passes.write(job, 2, output.pending, output.write, products=2):
        left -= count
        show(1 - left / max(source.n_rows, 1))
    output.finish()


def left_out(model: Model, passes: Passes, noisy: bool) -> tuple[Any, ...]:
    return columns(passes, per_row(passes, partial(model.outputs.left_out, noisy), 2, 2), COLUMNS)


def residual_variance(model: Model, passes: Passes) -> Any:
    return columns(passes, per_row(passes, model.outputs.residual, 1, 1), ("residual_variance",))[0]


def slopes(model: Model, passes: Passes, with_std: bool) -> Any:
    width, shaped = len(model.schema.input_names), passes.source.shaped
    job = partial(model.outputs.slopes, with_std)
    if not with_std:
        return shaped(per_row(passes, job, width, 1), "gradient")
    with blas.one_thread:  # refuse a kernel with no derivative now, not when a lazy result is used
        model.posterior.slope_variance(model.posterior.parameters.inducing[:1], np.ones(width))
    both = per_row(passes, job, 2 * width, 3 * width)
    return shaped(both[:, :width], "gradient"), shaped(both[:, width:], "gradient_std")


def sample(model: Model, passes: Passes, count: int, seed: int) -> Any:
    with blas.one_thread:
        draws = Draws(model.posterior, count, seed)
    cost = 2 + (2e5 + 5000 * (count + passes.width)) / passes.width**2
    found = per_row(passes, partial(draw, draws, model.trend), count, cost)
    return passes.source.shaped(found, "sample")


def evaluate(model: Model, passes: Passes) -> dict[str, Any]:
    sums = passes.reduce(model.outputs.score, products=2)
    _require_rows(len(sums), passes)
    targets, report = sums.pop("targets"), model.report
    means = {name: total / targets.n for name, total in sums.items()}
    found = model.likelihood.metrics(means, targets, (report.target_mean, report.target_variance))
    counts = {"n": targets.n, "n_dropped": passes.n_rows - targets.n}
    return {name: float(value) for name, value in found.items()} | counts


def objective(model: Model, passes: Passes, gradient: bool) -> float | tuple[float, Values]:
    fitted, parameters = model.posterior, model.posterior.parameters

    def reduce(job: Callable[[Any], Sums], *, products: float) -> Sums:
        sums = passes.reduce(job, products=products)
        _require_rows(sums.get("n", 1), passes)
        return sums

    found: Posterior
    if not isinstance(fitted, SparsePosterior):
        memory.check_exact(passes.n_rows)
        with blas.one_thread:
            rows = gathered(passes)[0]
            _require_rows(len(rows.x), passes)
            found = ExactPosterior(parameters, *rows)
            gradients = found.gradients() if gradient else {}
    elif model.likelihood.name != "gaussian":
        found, _, gradients = variational.maximise(
            reduce, model.likelihood, parameters, fitted, gradient=gradient
        )
        gradients.pop("noise_variance", None)
    elif gradient:
        found, gradients = collapsed.differentiate(reduce, fitted.method, parameters, passes.n_rows)
    else:
        found = collapsed.condition(reduce, fitted.method, parameters)
    if not gradient:
        return found.objective
    return found.objective, {k: gradients[k] for k in parameters.values() if k in gradients}


def _require_rows(found: int, passes: Passes) -> None:
    if not found:
        raise ValueError(f"there is no usable row, of {passes.n_rows}")


def _predictor(model: Model, noisy: bool) -> Callable[[Block], np.ndarray]:
    return partial(model.outputs.predict, noisy)


def gathered(passes: Passes) -> tuple[Rows, np.ndarray]:
    """All usable rows, and their numbers."""
    blocks = passes.reduce(list, products=0)
    if not blocks:
        return Rows(np.empty((0, 0))), np.empty(0, int)
    return Rows.join([block.rows for block in blocks]), np.concatenate([b.row for b in blocks])
