"""`kernel="auto"` and `n_inducing="auto"` for a staged fit, chosen by scores on held-out rows."""

from dataclasses import replace

from dsgp.approximations import Parameters
from dsgp.kernels import (
    Anisotropic,
    Kernel,
    Matern12,
    Matern32,
    Matern52,
    SquaredExponential,
    Stationary,
    Warped,
)
from dsgp.training.controls import Controls, Status
from dsgp.training.data import TrainingData
from dsgp.training.holdout import Holdout
from dsgp.training.settings import MOST_AUTO_INDUCING, Settings

#: Kernels are compared with at most this many inducing points, on this many times a race's rows.
_KERNEL_POINTS, _KERNEL_RACES = 128, 2
#: A full metric has D^2 parameters, and is tried for at most this many inputs.
_MOST_MIXED = 64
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
    settings = replace(settings, kernel=None)
    size = min(settings.inducing_count(data.n_rows), _KERNEL_POINTS)
    rows = _KERNEL_RACES * settings.approximation.race_rows(size)
    holdout = Holdout.of(data, rows, controls)
    if not holdout.folds or settings.max_iter == 0 or "kernel" in settings.held:
        return settings
    small = replace(settings, n_inducing=size)
    plain = holdout.trial(lambda fold: small)

    best = plain

    def improves(kernel: Kernel, afresh: bool = False) -> bool:
        """Try the kernel, from the best trial's values unless `afresh`, and keep the better."""
        nonlocal best

        def start(fold: int) -> Settings:
            if afresh:
                return replace(small, kernel=kernel)
            found, hint = best.parameters[fold], holdout.folds[fold][0].hint
            started = _with_values_of(found.kernel, kernel.resolve(hint))
            return _starting_at(replace(found, kernel=started), small, data)

        if controls.out_of_time() or (trial := holdout.trial(start)).score <= best.score:
            return False
        best = trial
        return True

    metric = False
    if 1 < len(data.hint.spread) <= _MOST_MIXED:
        # Also afresh: where the plain kernel finds nothing, its values lead nowhere.
        metric = improves(Anisotropic(SquaredExponential()))
        metric |= improves(Anisotropic(SquaredExponential()), afresh=True)

    def shaped(kernel: Stationary, warp: bool) -> Kernel:
        inner = Anisotropic(kernel) if metric else kernel
        return Warped(inner) if warp else inner

    warp = improves(shaped(SquaredExponential(), warp=True))
    for base in (Matern52, Matern32, Matern12):
        if not improves(shaped(base(), warp)):
            break
    if not best.clearly_beats(plain) or best.squared_error.mean() > plain.squared_error.mean():
        return settings
    return _starting_at(best.parameters[0], settings, data)


def _with_values_of(fitted: Kernel, kernel: Kernel) -> Kernel:
    """The kernel with each value that the fitted one has too, however deeply either nests it."""
    found = {name.rpartition("__")[2]: value for name, value in fitted.values().items()}
    values = kernel.values().items()
    return kernel.with_values({k: found.get(k.rpartition("__")[2], v) for k, v in values})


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
