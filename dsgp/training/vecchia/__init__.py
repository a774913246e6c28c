"""A Vecchia fit: learn and choose on rows in memory, then sort all rows and make one pass."""

from dataclasses import replace

import numpy as np

from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia import condition, tile_finish
from dsgp.approximations.vecchia.posterior import VecchiaPosterior
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.tiling import Tiling, check_disk
from dsgp.training.controls import Controls, Result, Status
from dsgp.training.data import SCAN_SIZE, TrainingData
from dsgp.training.problem import singular
from dsgp.training.settings import Settings
from dsgp.training.vecchia.learner import Learner
from dsgp.training.vecchia.pool import left_out
from dsgp.training.vecchia.search import Search
from dsgp.training.vecchia.seasons import with_cycles
from dsgp.training.vecchia.validation import Trial

#: With nothing to choose by, a model has this many neighbours and inducing points.
_NEIGHBOURS, _INDUCING = 64, 32
#: Error bars are calibrated on this many rows.
_CALIBRATION_ROWS = 1536
#: They do harm if they clearly add this share to the squared error, or seem to add the second.
_HARM, _GREAT_HARM = 0.08, 0.5


def train(settings: Settings, data: TrainingData, controls: Controls, warm: bool) -> Result:
    return finished(Search(settings, data, Learner(settings, controls)), warm)


def chosen(search: Search, warm: bool) -> Trial:
    """The best trial, with its neighbours and inducing points."""
    settings, learns = search.settings, _learns(search)
    if learns:
        best = _search(settings, search, warm)
    else:
        best = _unlearned(settings, search)
        search.learner.outcome = "max_iter" if settings.max_iter == 0 else "fixed"
    best = _neighbours(settings, search, best, choose=learns and search.may_choose)
    if learns and best.candidate and "kernel" not in settings.held and search.may_choose:
        best = with_cycles(search, best)
    return _inducing(settings, search, best, choose=learns and search.may_choose)


def finished(search: Search, warm: bool) -> Result:
    """The `chosen` trial, conditioned on all rows and calibrated."""
    settings, learner = search.settings, search.learner
    check_disk(search.pool.data.n_rows, search.pool.data.sample, settings.temp_dir)
    best = chosen(search, warm)
    posterior, harmful = _calibrated(search, best)
    if harmful and _may_transform(settings, warm) and _learns(search) and search.may_choose:
        best = search.untransformed(best)
        posterior = _calibrated(search, best)[0]
    return Result(posterior, learner.outcome, learner.n_iter, learner.history, best.pool.data)


def _calibrated(search: Search, best: Trial) -> tuple[VecchiaPosterior, bool]:
    """The posterior, and whether its likeliest error bars clearly spoil a transformed mean.

    If they do, and were left to choose, it has plainer ones.
    """
    settings, learns, optimism = search.settings, _learns(search), 1.0
    kinds = settings.noise if learns or settings.noise != "auto" else "gaussian"
    # A small fit is calibrated on rows that its parameters have seen, which flatter it.
    if kinds != "gaussian" and learns and best.pool.is_small and search.may_choose:
        optimism = best.optimism()
    if learns:
        best = search.on_all_rows(best)
    posterior = _conditioned(settings, best, search.learner.controls)
    if kinds == "gaussian":
        return posterior, False

    fewer = min(posterior.n_neighbors, search.calibration_neighbours)
    prior = replace(posterior.prior, dtype=best.pool.dtype)
    rows = best.pool.dense.take(slice(_CALIBRATION_ROWS))  # the held-out rows come first
    found = left_out(replace(posterior, prior=prior, n_neighbors=fewer), rows)
    spoilt = False
    for option in [kinds, "varying", "gaussian"] if kinds == "auto" else [kinds]:
        calibration = best.calibration(rows, found, option)
        harm = best.harm_of(calibration, rows, found)
        clear = harm.mean > _HARM and harm.clearly_over(0.0, errors=2.0)
        spoilt |= clear
        if not (clear or harm.mean > _GREAT_HARM):
            break
    return replace(posterior, calibration=calibration.widened(optimism)), spoilt


def _may_transform(settings: Settings, warm: bool) -> bool:
    """Not if the user gave a variance, which is in the target's own units."""
    scale_is_free = (warm or settings.noise_variance is None) and not settings.held - {"inducing"}
    return settings.target_transform == "auto" and scale_is_free


def _learns(search: Search) -> bool:
    settings = search.settings
    held = settings.max_iter == 0 or {"kernel", "noise"} <= settings.held
    return not held and search.pool.spread > 0


def _asks_for_robust(settings: Settings) -> bool:
    return "student-t" in settings.noise


def _unlearned(settings: Settings, search: Search) -> Trial:
    """The start values, with the power and the outliers that were asked for."""
    best = search.start()
    if settings.target_transform == "power" and best.pool.spread:
        best = search.start(pool=search.refine_power(best).pool)
    if _asks_for_robust(settings):
        best = replace(best, pool=best.pool.with_outliers_found(best.parameters))
    return best


def _search(settings: Settings, search: Search, warm: bool) -> Trial:
    counts = np.unique(search.pool.data.scan.sample.y, return_counts=True)[1]
    # Of only two values, the rarer is no outlier.
    robust = (settings.noise == "auto" and len(counts) > 2) or _asks_for_robust(settings)
    # If most targets are equal, a power gains density just by being steep at that value.
    mostly_tied = counts.max() >= counts.sum() / 2
    may_transform = _may_transform(settings, warm) and not mostly_tied
    power = settings.target_transform == "power"
    best = search.on_patches(search.start() if warm else search.race(robust))
    if robust and search.may_choose:
        best = search.outliers(best, forced=_asks_for_robust(settings))
    automatic = best.candidate and "kernel" not in settings.held
    if automatic and best.pool.is_small:  # first, or a transform or a warp would stand in for it
        best = search.smoothness(best)
    plain = best
    if power or (may_transform and search.may_choose):
        best = search.transform(best, forced=power)
    if automatic and search.may_choose:
        best = search.learned_inputs(best)
        if best is not plain or not best.pool.is_small:
            best = search.smoothness(best)
        best = search.second_scale(best) if search.may_choose else best
    if best.pool.data.preparation.transform and settings.target_transform in ("power", "auto"):
        best = search.refine_power(best)
    return search.polish(best)


def _neighbours(settings: Settings, search: Search, best: Trial, choose: bool) -> Trial:
    if settings.n_neighbors != "auto":
        return replace(best, n_neighbors=int(settings.n_neighbors))
    return search.neighbours(best) if choose else replace(best, n_neighbors=_NEIGHBOURS)


def _inducing(settings: Settings, search: Search, best: Trial, choose: bool) -> Trial:
    if settings.n_inducing != "auto":
        return search.with_inducing(best, int(settings.n_inducing))
    automatic = choose and isinstance(settings.inducing, str)
    return search.inducing_points(best) if automatic else search.with_inducing(best, _INDUCING)


def _conditioned(settings: Settings, best: Trial, controls: Controls) -> VecchiaPosterior:
    data, k = best.pool.data, best.n_neighbors
    robust = _asks_for_robust(settings) or len(best.pool.outliers) > 0
    prior = Prior(best.parameters, TrendBasis.of(settings.trend, data.sample.x))
    space, passes = best.pool.space(best.parameters.kernel), data.new_passes(data.n_rows, SCAN_SIZE)
    empty, finish = Tiling.empty(space, settings.temp_dir, k), tile_finish(prior, space, robust)
    try:
        controls.show(Status("sorting", data.n_rows, fraction=0.5))
        if data.in_order:
            tiling = empty.with_rows(data.in_order, finish, in_memory=True)
        else:
            tiling = empty.extended(passes, finish, data.sample.x.shape[1])
        controls.show(Status("last pass", data.n_rows, fraction=0.7))
        found = condition(prior, tiling, k, passes.client, robust)
    except np.linalg.LinAlgError as error:
        raise singular(best.parameters) from error
    return replace(found, next_number=data.reader.n_rows)
