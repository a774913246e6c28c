"""The likeliest power transform of the target, and a trial's move to another power."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia.blocks import Blocks
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.two_pass import Coefficients, first_pass
from dsgp.passes import Tasks
from dsgp.training.vecchia.validation import Trial

#: The powers that are tried. The middle one, 1, changes nothing.
_POWERS = np.arange(21) / 10


def best_power(trial: Trial, blocks: list[Blocks]) -> tuple[float, float]:
    """The best power at the trial's correlations, and its gain per row over a power of 1.

    Each power is one column of targets in a single pass, with its own scale and trend.
    """
    data = trial.pool.data
    transforms = [data.power_transform(power) for power in _POWERS]
    columns, jacobians = [], np.zeros(len(_POWERS))
    for group in blocks:
        rows = group.rows
        y = rows.y + trial.pool.centre + data.preparation.trend.at(rows.x)
        y = y if rows.observed is None else rows.observed
        table = np.column_stack(
            [transform.forward(y) - transform.centre for transform in transforms]
        )
        columns.append(replace(group, rows=rows.replace(y=table)))
        own = y[group.own]
        jacobians += [transform.log_slope(own).sum() for transform in transforms]
    prior = Prior(trial.parameters, TrendBasis.of("constant", data.sample.x))
    tasks = Tasks(columns, sum(group.flops for group in columns), None, local=True)
    sums = tasks.reduce(partial(first_pass, prior))
    squares = np.maximum(Coefficients(sums, 0).square, 1e-300)
    scores = jacobians / sums.n - np.log(squares) / 2
    best = int(np.argmax(scores))
    return float(_POWERS[best]), float(scores[best] - scores[len(_POWERS) // 2])


def with_power(trial: Trial, power: float | None, held: Collection[str]) -> Trial:
    """The trial under this power, or none. Variances that are not `held` follow the new spread."""
    data, parameters = trial.pool.data, trial.parameters
    transform = None if power is None else data.power_transform(power)
    pool = trial.pool.transformed(data.transformed(transform))
    factor = (pool.spread / trial.pool.spread) ** 2
    if "kernel" not in held:
        parameters = replace(parameters, kernel=parameters.kernel.scaled(factor))
    if "noise" not in held:
        parameters = parameters.with_values({"noise_variance": factor * parameters.noise_variance})
    return replace(trial, pool=pool, parameters=parameters)
