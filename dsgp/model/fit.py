"""From a source and settings to a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from dsgp import blas, memory
from dsgp.data import Rows, Schema, Source
from dsgp.kernels import Hint, Kernel, SquaredExponential
from dsgp.maths.likelihoods import Bernoulli, Gaussian, Likelihood, Poisson
from dsgp.maths.methods import method_named
from dsgp.maths.sums import checked_noise
from dsgp.maths.trend import Moments, Trend
from dsgp.model.diagnosis import diagnose
from dsgp.model.feed import Feed, Reader
from dsgp.model.fitted import Model, Report
from dsgp.model.given import given_inducing, warmed
from dsgp.model.settings import Settings, digest, seed_of
from dsgp.training import stages
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.problem import ExactProblem, Problem, SparseProblem, VariationalProblem
from dsgp.training.starts import Starts
from dsgp.training.survey import Survey, sample_size
from dsgp.training.trainer import Controls, Result, Status, Trainer, conditioned

#: Start values are found from this many rows.
_HINT_ROWS = 2**14
_EXACT_JITTER = 1e-10


def fit(
    source: Source, settings: Settings, controls: Controls, client: Any, previous: Model | None
) -> Model:
    """Fit a model, starting from `previous` if there is one."""
    schema, checkpoint = source.schema, controls.checkpoint
    settings = replace(settings, inducing=given_inducing(settings.inducing, schema))
    n_rows, seed = _pinned(source, settings, checkpoint)
    kernel = settings.kernel or SquaredExponential()
    size = _checked_size(settings, kernel, source, n_rows)

    controls.show(Status("reading", n_rows))
    reader, before = Reader(source, n_rows, client, settings.missing == "drop"), controls.elapsed
    held = n_rows if settings.method == "exact" else sample_size(size, len(schema.input_names))
    found = reader.survey(held, seed)
    controls.reading = 0.0 if found.complete else controls.elapsed - before
    if settings.noise_variance == 0:
        checked_noise(found.least_variance)
    # What was constant in the last fit has a placeholder for its scale, which would never move.
    varying = found.moments.spread > 0
    warm = previous is not None and not (varying & ~previous.report.diagnostics["varying"]).any()
    if checkpoint:
        warm = checkpoint.stored("warm") if checkpoint.state else warm
        checkpoint.claim("other data", {"values": found.checksum, "warm": warm})
    start = warmed(settings, previous) if previous and warm else settings

    with blas.one_thread:
        likelihood, trend = _prior_mean(settings, kernel, found, schema)
        feed = Feed(reader, found, trend, likelihood, seed)
        start = _placed(start, feed, trend, size)
        size = size if isinstance(start.inducing, str) else len(start.inducing)
        problem = _problem(start, likelihood, feed, found)
        sample, hint = _hinted(schema, likelihood, trend, feed.sample, found.moments)
        noise = None if start.noise_variance is None else float(start.noise_variance)
        kernel, noisy = start.kernel or kernel, isinstance(likelihood, Gaussian)
        starts = Starts(kernel, noise, start.inducing, start.held, sample, hint, problem, noisy)
        result = _trained(settings, problem, starts, size, controls, warm)
        diagnostics = diagnose(result.posterior, trend, sample) | {"varying": varying}
    report = Report(
        n_rows=found.moments.n,
        n_dropped=n_rows - found.moments.n,
        stop_reason=result.stop_reason,
        n_iter=result.n_iter,
        history=result.history,
        seconds=controls.elapsed,
        target_mean=float(found.moments.mean[-1]),
        target_variance=Trend.fit("constant", found.moments).unexplained(found.moments),
        known_variance=source.has_variance,
        diagnostics=diagnostics,
    )
    return Model(settings, schema, trend, likelihood, result.posterior, report)


def _pinned(source: Source, settings: Settings, checkpoint: Checkpoint | None) -> tuple[int, int]:
    """The row count and the seed, which a resumed fit takes from its checkpoint."""
    n_rows, seed = source.n_rows, seed_of(settings.random_state)
    if not checkpoint:
        return n_rows, seed
    checkpoint.claim("another model", settings.identity())
    if checkpoint.state:
        seed = checkpoint.stored("seed")
        if not source.in_memory:
            n_rows = min(n_rows, checkpoint.stored("row count"))
    columns = digest(source.schema.identity())
    checkpoint.claim("other data", {"seed": seed, "row count": n_rows, "columns": columns})
    if n_rows < source.n_rows:
        warnings.warn(
            f"the data has grown to {source.n_rows:,} rows since the checkpoint was made. The fit "
            f"carries on with the first {n_rows:,}; `update` can add the rest",
            stacklevel=4,
        )
    return n_rows, seed


def _checked_size(start: Settings, kernel: Kernel, source: Source, n_rows: int) -> int:
    """M, after refusing whatever can be refused before a pass over the data."""
    placed = isinstance(start.inducing, np.ndarray)
    size = len(start.inducing) if placed else min(start.n_inducing, n_rows)
    if start.method == "exact":
        memory.check_exact(n_rows)
    else:
        memory.check_square(f"a fit with {size:,} inducing points", size, 16, "use at most {}")
    if start.noise_variance == 0 and not source.has_variance:
        raise ValueError("noise_variance may be 0 only when y_variance is given")
    if source.has_variance and start.likelihood != "gaussian":
        raise ValueError(f"y_variance is for Gaussian noise, not the {start.likelihood} likelihood")
    width = len(source.schema.input_names)
    kernel.resolve(_named(Hint.of(np.vstack([np.zeros(width), np.eye(width)])), source.schema))
    return size


def _prior_mean(
    settings: Settings, kernel: Kernel, found: Survey, schema: Schema
) -> tuple[Likelihood, Trend]:
    """A likelihood that is not Gaussian holds the constant trend itself, on the latent scale."""
    shift, centred = kernel.shift_invariant, settings.trend == "constant"
    if settings.likelihood == "gaussian":
        return Gaussian(), Trend.fit(settings.trend, found.moments, shift=shift)
    sample = found.sample.y
    assert sample is not None
    labels = (False, True) if schema.boolean else schema.labels
    likelihood: Likelihood = (
        Bernoulli.of(sample, found.moments, centred, labels)
        if settings.likelihood == "bernoulli"
        else Poisson.of(sample, found.moments, centred)
    )
    return likelihood, Trend.fit("zero", found.moments, shift=shift)


def _problem(settings: Settings, likelihood: Likelihood, feed: Feed, found: Survey) -> Problem:
    if settings.method == "exact":
        return ExactProblem(feed.sample, feed.in_order)
    jitter = None if settings.jitter == "auto" else float(settings.jitter)
    if isinstance(likelihood, Gaussian):
        method = method_named(settings.method, settings.pep_power)
        return SparseProblem(method, feed, jitter, found.least_variance)
    assert feed.sample.y is not None  # a count of y is like an observation of variance 1 / y
    return VariationalProblem(likelihood, feed, jitter, 1 / max(float(feed.sample.y.mean()), 1))


def _hinted(
    schema: Schema, likelihood: Likelihood, trend: Trend, sample: Rows, moments: Moments
) -> tuple[Rows, Hint]:
    """The sample with its targets on the latent scale, and what the kernel is told of it."""
    assert sample.y is not None
    y, spread = likelihood.rough(sample.y), moments.spread[:-1]
    gaussian = isinstance(likelihood, Gaussian)
    variance = trend.unexplained(moments) if gaussian else max(float(np.mean(y**2)), 0.1)
    hint = Hint(sample.x[:_HINT_ROWS], y[:_HINT_ROWS], variance, spread, np.ones_like(spread))
    return sample._replace(y=y), _named(hint, schema)


def _named(hint: Hint, schema: Schema) -> Hint:
    is_time = tuple(column.kind == "time" for column in schema.input_columns)
    owners = tuple(i for i, column in enumerate(schema.columns) for _ in column.input_names)
    names = tuple(schema.input_names) if schema.named else ()
    return replace(hint, names=names, is_time=is_time, owners=owners)


def _placed(start: Settings, feed: Feed, trend: Trend, size: int) -> Settings:
    """The settings with any inducing inputs that need no choosing, as the GP sees them."""
    if start.method == "exact":  # it has none, but the prior variance is judged at these rows
        return replace(start, inducing=feed.sample.x[:size], fixed=start.held | {"inducing"})
    if not isinstance(start.inducing, str):
        return replace(start, inducing=start.inducing - trend.origin)
    sites = feed.sites(size)
    if sites is None or len(sites) > size:
        return start if sites is None else replace(start, inducing=sites[:size])
    # With a point at every distinct input the model is exact, but for the jitter.
    jitter = _EXACT_JITTER if start.jitter == "auto" else start.jitter
    return replace(start, inducing=sites, fixed=start.held | {"inducing"}, jitter=jitter)


def _trained(
    settings: Settings, problem: Problem, starts: Starts, size: int, controls: Controls, warm: bool
) -> Result:
    if settings.max_iter == 0 or starts.all_fixed:
        reason = "fixed" if starts.all_fixed else "max_iter"
        return Result(conditioned(problem, starts.plain(size)), reason, 0, [])
    n_sample = len(starts.sample.x)
    placed = isinstance(starts.inducing, np.ndarray) or "inducing" in starts.fixed
    race_size = size if placed else min(size, stages.RACE_SIZE)
    batch = _batch(settings, size, problem.n_rows)
    # Where an evaluation takes several passes, minibatches soon beat a larger sample.
    largest = max(8 * batch, 4096) if batch and problem.iterative else n_sample
    plan = stages.plan(
        problem.n_rows,
        min(n_sample, largest),
        size,
        problem.work,
        width=starts.sample.x.shape[1],
        race_rows=512 if settings.method == "exact" else max(2048, 8 * race_size),
        race_size=race_size,
        # A start that is given whole may be an optimum, which a sample would only spoil.
        direct=warm or (placed and n_sample == problem.n_rows and not starts.open),
        batch=batch,
        max_iter=settings.max_iter,
        tol=settings.tol,
    )
    return Trainer(problem, starts, plan, controls).fit()


def _batch(settings: Settings, size: int, n_rows: int) -> int | None:
    """The rows in a minibatch, or None for whole passes."""
    if settings.method != "svgp":
        return None
    if settings.batch_size != "auto":
        return int(settings.batch_size)
    rows = max(4096, 16 * size)
    return rows if n_rows > 8 * rows else None
