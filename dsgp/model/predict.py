"""A fitted model's results for each row, and its scores over rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dsgp import blas, memory
from dsgp.data import Rows, ZarrOutput
from dsgp.kernels.base import Values
from dsgp.maths import outputs
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.posterior import SparsePosterior
from dsgp.maths.sums import noise_of
from dsgp.model import file
from dsgp.model.fitted import Model
from dsgp.model.settings import digest
from dsgp.objective import collapsed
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
    job = partial(outputs.mean, model.posterior, model.trend)
    return columns(passes, per_row(passes, job, 1, 0), COLUMNS[:1])[0]


def mean_and_std(model: Model, passes: Passes, noisy: bool) -> tuple[Any, ...]:
    return columns(passes, per_row(passes, _predictor(model, noisy), 2, 2), COLUMNS)


def mean_and_covariance(model: Model, passes: Passes, noisy: bool) -> tuple[Any, np.ndarray]:
    n, remedy = passes.n_rows, "use return_std, or sample, or at most {} rows at a time"
    memory.check_square(f"the covariance of {n:,} rows", n, 3, remedy)
    rows, numbers = _gathered(passes)
    with blas.one_thread:
        covariance = model.posterior.covariance(rows.x) if len(numbers) else np.empty((0, 0))
    if noisy:
        covariance.flat[:: len(numbers) + 1] += noise_of(model.posterior.parameters, rows)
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
    identity = [file.to_record(model) | {"report": None}, noisy, passes.fingerprint()]
    output = ZarrOutput(store, source, COLUMNS, token=digest(identity), overwrite=overwrite)
    left = sum(stop - start for start, stop in output.pending)
    job = _predictor(model, noisy)
    for count in passes.write(job, 2, output.pending, output.write, products=2):
        left -= count
        show(1 - left / max(source.n_rows, 1))
    output.finish()


def evaluate(model: Model, passes: Passes) -> dict[str, Any]:
    sums = passes.reduce(partial(outputs.score, model.posterior, model.trend), products=2)
    if not sums:
        raise ValueError(f"there is no usable row to score, of {passes.n_rows}")
    found = outputs.metrics(sums, model.report.target_mean, model.report.target_variance)
    return found | {"n_dropped": passes.n_rows - found["n"]}


def objective(model: Model, passes: Passes, gradient: bool) -> float | tuple[float, Values]:
    fitted = model.posterior
    if not passes.n_rows:
        raise ValueError("there are no rows to take the objective over")
    if not isinstance(fitted, SparsePosterior):
        remedy = "use SparseGP, or at most {} rows"
        memory.check_square(f"an exact GP on {passes.n_rows:,} rows", passes.n_rows, 6, remedy)
        with blas.one_thread:
            exact = ExactPosterior(fitted.parameters, _gathered(passes)[0])
            return (exact.objective, exact.gradients()) if gradient else exact.objective
    if not gradient:
        return collapsed.condition(passes.reduce, fitted.method, fitted.parameters).objective
    posterior, gradients = collapsed.differentiate(passes.reduce, fitted.method, fitted.parameters)
    return posterior.objective, {name: gradients[name] for name in fitted.parameters.values()}


def _predictor(model: Model, noisy: bool) -> Callable[[Block], np.ndarray]:
    return partial(outputs.predict, model.posterior, model.trend, noisy)


def _gathered(passes: Passes) -> tuple[Rows, np.ndarray]:
    """All usable rows, and their numbers."""
    blocks = passes.reduce(list, products=0)
    if not blocks:
        return Rows(np.empty((0, 0))), np.empty(0, int)
    return Rows.join([block.rows for block in blocks]), np.concatenate([b.row for b in blocks])
