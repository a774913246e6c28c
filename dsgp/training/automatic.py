"""`kernel="auto"` and `n_inducing="auto"` for a staged fit, chosen by scores on held-out rows."""

from dataclasses import replace

from dsgp.approximations import Parameters
from dsgp.kernels import Kernel
from dsgp.preparation import Encoding
from dsgp.training.candidates import SHAPES, Candidate
from dsgp.training.controls import Controls, Status
from dsgp.training.cycles import Cycles
from dsgp.training.data import TrainingData
from dsgp.training.holdout import Holdout
from dsgp.training.settings import MOST_AUTO_INDUCING, Settings

#: Kernels are compared with at most this many inducing points, on this many times a race's rows.
_KERNEL_POINTS, _KERNEL_RACES = 128, 2
#: Counts of inducing points are compared on at most this many rows.
_SIZE_ROWS = 2**14
#: The counts double from the first. Those up to the second are all tried, since a function's
#: detail may show only once there are enough points to follow it.
_FEWEST_POINTS, _ALWAYS_TRIED = 16, 256
#: The settings that a choice may change.
_CHOSEN = "kernel", "n_inducing", "noise_variance", "inducing"


def settled(settings: Settings, data: TrainingData, controls: Controls) -> Settings:
    """The settings with a kernel and a count of inducing points in place of "auto"."""
    if not (controls.checkpoint and "auto" in (settings.kernel, settings.n_inducing)):
        return _chosen(settings, data, controls)
    record = controls.checkpoint.remembered(
        "chosen", lambda: _chosen(settings, data, controls).to_record()
    )
    found = Settings.from_record(record)
    return replace(settings, **{name: getattr(found, name) for name in _CHOSEN})


def _chosen(settings: Settings, data: TrainingData, controls: Controls) -> Settings:
    if settings.automatic_kernel:
        controls.show(Status("choosing the kernel"))
        settings = _with_kernel(settings, data, controls.for_trials())
    if settings.n_inducing == "auto" and isinstance(settings.inducing, str):
        controls.show(Status("choosing n_inducing"))
        settings = replace(settings, n_inducing=_best_size(settings, data, controls.for_trials()))
    return settings


def _with_kernel(settings: Settings, data: TrainingData, controls: Controls) -> Settings:
    """The plain kernel, unless another is clearly better. That one starts where its trial ended."""
    encoding = data.preparation.encoding
    candidate = replace(Candidate.plain(encoding), smoothness=len(SHAPES) - 1)
    settings = replace(settings, kernel=_as_a_user_gives_it(candidate, encoding))
    size = min(settings.inducing_count(data.n_rows), _KERNEL_POINTS)
    holdout = Holdout.of(data, _KERNEL_RACES * settings.approximation.race_rows(size), controls)
    if not holdout.folds or settings.max_iter == 0 or "kernel" in settings.held:
        return settings
    small = replace(settings, n_inducing=size)
    best = plain = holdout.trial(lambda fold: small)

    def improves(other: Candidate, afresh: bool = False) -> bool:
        """Try it, from the best trial's values unless `afresh`, and keep the better."""
        nonlocal best, candidate

        def start(fold: int) -> Settings:
            if afresh:
                return replace(small, kernel=_as_a_user_gives_it(other, encoding))
            found, hint = best.parameters[fold], holdout.folds[fold][0].hint
            return _starting_at(replace(found, kernel=other.start(hint, found.kernel)), small, data)

        if controls.out_of_time() or (trial := holdout.trial(start)).score <= best.score:
            return False
        best, candidate = trial, other
        return True

    for richer in reversed(candidate.enriched(plain.parameters[0].kernel, data.hint)):
        improves(richer)
        if not (richer.warps or richer.columns):
            improves(richer, afresh=True)  # where the plain kernel finds nothing, it is no start
    for smoothness in reversed(range(len(SHAPES) - 1)):
        if not improves(replace(candidate, smoothness=smoothness)):
            break
    # Random rows hardly show what a cycle is worth to a forecast, so one that does no harm is kept.
    if (cycles := Cycles.find(candidate, data.hint)) and not controls.out_of_time():
        kernel = replace(cycles, smoothness=len(SHAPES) - 1).start(data.hint)
        trial = holdout.trial(lambda fold: replace(small, kernel=kernel))
        if not best.clearly_beats(trial):
            return _starting_at(trial.parameters[0], settings, data)
    if not best.clearly_beats(plain) or best.squared_error.mean() > plain.squared_error.mean():
        return settings
    return _starting_at(best.parameters[0], settings, data)


def _as_a_user_gives_it(candidate: Candidate, encoding: Encoding) -> Kernel:
    """A kernel with no warps and no values, whose positions count columns and not inputs."""
    if candidate.globe:
        lon, lat = (encoding.owners[d] for d in candidate.globe)
        candidate = replace(candidate, globe=(lon, lat))
    return candidate.kernel()


def _starting_at(found: Parameters, settings: Settings, data: TrainingData) -> Settings:
    """The settings with those of the found values that the user has left to be learned."""
    settings = replace(settings, kernel=found.kernel)
    if "noise" not in settings.held and "noise_variance" in found.likelihood.learned:
        settings = replace(settings, noise_variance=found.noise_variance)
    free = settings.approximation.has_inducing and "inducing" not in settings.held
    if free and len(found.inducing) == settings.n_inducing:
        settings = replace(settings, inducing=found.inducing + data.preparation.trend.origin)
    return settings


def _best_size(settings: Settings, data: TrainingData, controls: Controls) -> int:
    holdout = Holdout.of(data, _SIZE_ROWS, controls)
    best, chosen, size = None, _ALWAYS_TRIED, _FEWEST_POINTS
    while holdout.folds and size <= MOST_AUTO_INDUCING and not controls.out_of_time():
        trial = holdout.trial(lambda fold, size=size: replace(settings, n_inducing=size))  # type: ignore[misc]
        if best is None or trial.clearly_beats(best):
            best, chosen = trial, size
        has_every_input = len(trial.parameters[0].inducing) < size
        if has_every_input or (size >= _ALWAYS_TRIED and size > chosen):
            break
        size *= 2
    return chosen
