"""The step of a Vecchia fit that tries a kernel with cycles.

The likelihood of a dense series rewards little but the next reading. So the cycles' term is learned
from a thin sample, and is then held while the others are learned at the full density.
"""

from dataclasses import replace

import numpy as np

from dsgp.kernels import Kernel, Sum
from dsgp.training.candidates import Candidate
from dsgp.training.cycles import Cycles
from dsgp.training.vecchia.pool import without_copies
from dsgp.training.vecchia.search import Search
from dsgp.training.vecchia.validation import Gain, Trial

#: The rows of the thin sample, and the rows' worth of blocks at the full density.
_THIN, _DENSE = 2560, 4096
_ITERATIONS, _TOLERANCE = 40, 2e-4
#: The positions in `SHAPES` that are tried for the cycles' term.
_SMOOTHNESSES = 0, 2
#: A forecast needs neighbours from many earlier cycles.
_NEIGHBOURS = 128
#: Of this many random rows, one stretch in this many is held out, and this many rows are scored.
_JUDGED, _ONE_IN, _SCORED = 2**15, 5, 768
#: In a single series, the gain at rows between others counts this much beside that across a period.
_SERIES_WEIGHT = 0.25
#: The errors of a stretch are correlated, so a gain below this may well be chance.
_LEAST_GAIN = 0.05


def with_cycles(search: Search, best: Trial) -> Trial:
    """A trial with cycles, if the sample shows any and they predict better. Otherwise `best`."""
    data = best.pool.data
    cycles = Cycles.find(Candidate.plain(data.preparation.encoding), data.hint)
    if not cycles:
        return best
    plain, times = best, data.hint.x[:, cycles.time]
    weight = _SERIES_WEIGHT if len(np.unique(times)) > len(times) / 2 else 1.0
    across = _errors_across_periods(best, cycles)

    def consider(candidate: Cycles) -> None:
        nonlocal best, across
        found = learned_cycles(search, plain, candidate)
        errors = _errors_across_periods(found, cycles)
        near = Gain.of(best.errors, found.errors, search.spread)
        gain = Gain.of(across, errors, plain.pool.spread)
        gain += Gain(weight * near.mean, weight * near.error)
        if search.may_choose and gain.clearly_over(_LEAST_GAIN):
            best, across = found, errors

    for smoothness in _SMOOTHNESSES:
        consider(replace(cycles, smoothness=smoothness))
    if isinstance(best.candidate, Cycles):
        for candidate in best.candidate.with_another(times):
            consider(candidate)
    return best


def learned_cycles(search: Search, plain: Trial, cycles: Cycles) -> Trial:
    pool, hint = plain.pool, search.hint(plain.pool)
    thin = replace(
        pool, dense=pool.screened(without_copies(pool.data.sample.take(slice(-_THIN, None))))
    )
    start = search.start(pool=pool).parameters
    count = _NEIGHBOURS if search.settings.n_neighbors == "auto" else plain.n_neighbors
    trial = Trial(thin, cycles, replace(start, kernel=cycles.start(hint)), -np.inf, count)
    trial = replace(search.refit("cycles", trial, _THIN, _ITERATIONS, _TOLERANCE), pool=pool)
    if len(pool.dense) <= _THIN:
        return trial
    learned = trial.parameters
    held = replace(trial, parameters=replace(learned, kernel=_with_cycles_held(learned.kernel)))
    trial = search.refit("last", held, _DENSE, _ITERATIONS, _TOLERANCE)
    return replace(trial, parameters=learned.with_values(trial.parameters.values()))


def _with_cycles_held(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Sum):
        return kernel.with_attributes(k1=kernel.k1.with_attributes(fixed=kernel.k1.learned))
    return kernel.with_attributes(kernel=_with_cycles_held(vars(kernel)["kernel"]))


def _errors_across_periods(trial: Trial, cycles: Cycles) -> np.ndarray:
    """In held-out stretches as long as the shortest period, and as a quarter of the longest."""
    lengths = {cycles.periods[0], max(cycles.periods[-1] / 4, cycles.periods[0])}
    return np.concatenate([_errors_across(trial, cycles.time, each) for each in sorted(lengths)])


def _errors_across(trial: Trial, time: int, length: float) -> np.ndarray:
    pool = trial.pool
    rows = pool.screened(pool.data.sample.take(slice(_JUDGED)))
    ages = rows.x[:, time].max() - rows.x[:, time]
    stretches = np.unique(ages // min(length, ages.max() / (2 * _ONE_IN)), return_inverse=True)[1]
    held = stretches % _ONE_IN == 0
    scored = rows.take(held).take(slice(_SCORED))
    rest = replace(pool, dense=without_copies(rows.take(~held)))
    mean = rest.posterior(trial.parameters, trial.n_neighbors).mean(scored.x)
    return scored.y - pool.centre - mean
