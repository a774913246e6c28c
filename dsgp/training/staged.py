"""Training in stages: the choice of starts and of a plan, which a `Trainer` then carries out."""

from dataclasses import replace

import numpy as np

from dsgp.approximations.base import LEAST_JITTER
from dsgp.training import stages
from dsgp.training.controls import Controls, Result
from dsgp.training.data import TrainingData
from dsgp.training.problem import Problem
from dsgp.training.settings import Settings
from dsgp.training.starts import Starts
from dsgp.training.trainer import Trainer

#: An automatic minibatch has this many rows for each inducing point, and at least this many.
_BATCH_PER_POINT, _LEAST_BATCH = 16, 4096
#: Rows that fill no more than this many minibatches are taken whole.
_FEW_BATCHES = 8


def train(settings: Settings, data: TrainingData, controls: Controls, warm: bool) -> Result:
    """Learn the parameters and condition on all rows. If `warm`, the settings hold an optimum."""
    size = settings.inducing_count(data.reader.n_rows)
    settings = _fix_inducing(settings, data, size)
    size = size if isinstance(settings.inducing, str) else len(settings.inducing)
    least_noise = data.scan.least_variance + data.preparation.likelihood.least_noise(data.sample)
    jitter = None if settings.jitter == "auto" else float(settings.jitter)
    problem = Problem(settings.approximation, data, jitter, least_noise)
    starts = Starts.of(settings, problem)
    if settings.max_iter == 0 or starts.all_fixed:
        reason = "fixed" if starts.all_fixed else "max_iter"
        return Result(problem.condition(starts.plain(size)), reason, 0, [])

    placed = isinstance(starts.inducing, np.ndarray) or "inducing" in starts.fixed
    batch = _batch_size(settings, size, data.n_rows)
    n_sample = data.n_sample
    if batch and problem.approximation.iterative:  # minibatches soon beat a larger sample
        n_sample = min(n_sample, max(_FEW_BATCHES * batch, _LEAST_BATCH))
    planner = stages.Planner(problem.approximation, data.sample.x.shape[1], settings)
    plan = [planner.last(data.n_rows, size, batch)]
    # A start that is given whole may be an optimum, which a sample would only spoil.
    given_whole = placed and data.n_sample == data.n_rows and not starts.has_free_lengthscale
    if not (warm or given_whole):
        race_size = size if placed else min(size, stages.RACE_SIZE)
        plan = planner.samples(data.n_rows, n_sample, size, race_size) + plan
    return Trainer(problem, starts, plan, controls).fit()


def _fix_inducing(settings: Settings, data: TrainingData, size: int) -> Settings:
    """The settings with any inducing inputs that need no choosing, as the GP sees them."""
    held = settings.held | {"inducing"}
    if not settings.approximation.has_inducing:
        return replace(settings, inducing=data.sample.x[:size], fixed=held)
    if not isinstance(settings.inducing, str):
        given = data.preparation.encoding.wrapped(settings.inducing)
        return replace(settings, inducing=given - data.preparation.trend.origin)
    inputs = data.distinct_inputs(size)
    if inputs is None or len(inputs) > size:
        return settings if inputs is None else replace(settings, inducing=inputs[:size])
    # With a point at every distinct input the model is exact, but for the jitter.
    jitter = LEAST_JITTER if settings.jitter == "auto" else settings.jitter
    return replace(settings, inducing=inputs, fixed=held, jitter=jitter)


def _batch_size(settings: Settings, size: int, n_rows: int) -> int | None:
    """The rows in a minibatch, or None for whole passes."""
    if settings.method != "svgp":
        return None
    if settings.batch_size != "auto":
        return int(settings.batch_size)
    rows = max(_LEAST_BATCH, _BATCH_PER_POINT * size)
    return rows if n_rows > _FEW_BATCHES * rows else None
