"""From a source and settings to a model."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.unknown_mean import WithUnknownMean
from dsgp.data import Schema, Source
from dsgp.data.sentinels import check_targets
from dsgp.kernels import Hint
from dsgp.likelihoods import Targets
from dsgp.likelihoods.gaussian import check_noise
from dsgp.model.diagnosis import diagnose
from dsgp.model.extrapolation import InputRanges
from dsgp.model.fingerprint import Fingerprint
from dsgp.model.fitted import Model, Report
from dsgp.model.given import given_inducing, warm_started, with_last_dispersion
from dsgp.model.limits import check_inputs, check_magnitudes
from dsgp.model.residuals import examine
from dsgp.preparation import Encoding, PowerTransform, Preparation, Trend
from dsgp.training import choices, refinement, vecchia
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.controls import Controls, Result, Status
from dsgp.training.data import SCAN_SIZE, Reader, TrainingData, with_names
from dsgp.training.scan import DataScan
from dsgp.training.settings import Settings, digest, seed_of
from dsgp.training.survey import choose_encoding, survey_size, with_medians

#: A kernel is first tried on about this many made-up rows, in which every input varies.
_STAND_IN_ROWS = 64
#: The methods that are not trained in stages on inducing points.
_TRAINERS = {"vecchia": vecchia.train}


def fit(
    source: Source,
    settings: Settings,
    controls: Controls,
    client: Any,
    previous: Model | None,
    train: Callable[..., Result] | None = None,
) -> Model:
    """Fit a model, starting from `previous` if there is one. `train` replaces the method's."""
    schema, checkpoint = source.schema, controls.checkpoint
    if checkpoint and checkpoint.predates("dispersion") and settings.dispersion == "auto":
        settings = replace(settings, dispersion=None)
    n_rows, seed = _resume_identity(source, settings, checkpoint)
    _check_before_reading(settings, source, n_rows)

    controls.show(Status("reading", n_rows))
    reader = Reader(source, n_rows, client, settings.missing)
    if surveyed := survey_size(schema, settings):
        encoding = choose_encoding(schema, settings, reader.survey(surveyed, seed))
    else:
        encoding = Encoding.of(schema)
    settings = replace(settings, inducing=given_inducing(settings.inducing, schema, encoding))
    _check_kernel(settings, encoding, schema)
    before = controls.elapsed
    shape = n_rows, settings.inducing_count(n_rows), len(encoding.names)
    out_of_fold = replace(encoding, training=True)
    found = reader.scan(out_of_fold, settings.approximation.sample_size(*shape), seed)
    controls.reading = 0.0 if found.complete else controls.elapsed - before
    if not surveyed:
        encoding = with_medians(encoding, found.sample.x)
    check_magnitudes(found.moments, encoding.names)
    check_targets(found.sample.y, schema)
    if settings.noise_variance == 0:
        check_noise(found.least_variance)
    n_used, merge = found.moments.n, settings.approximation.takes_weights
    if checkpoint:  # one of format version 1 goes on with the rows as they are
        merge = checkpoint.stored("merged") if checkpoint.state else merge
        checkpoint.claim("other data", {"merged": merge})
    found = found.merged(seed) if merge else found
    # An input that was constant in the last fit has a placeholder lengthscale, with no gradient.
    varying = found.moments.std > 0
    warm = (
        previous is not None
        and previous.encoding.names == encoding.names
        and not (varying & ~previous.report.diagnostics["varying"]).any()
    )
    if checkpoint:
        warm = checkpoint.stored("warm") if checkpoint.state else warm
        checkpoint.claim("other data", {"values": found.checksum, "warm": warm})
    start = warm_started(settings, previous) if previous and warm else settings

    controls.callback = controls.callback and blas.one_thread.released()(controls.callback)
    with blas.one_thread:
        preparation = _preparation(settings, found, reader, out_of_fold)
        if previous and warm:
            preparation = with_last_dispersion(preparation, previous)
        start = replace(start, kernel=start.kernel or preparation.likelihood.default_kernel())
        data = TrainingData(reader, found, preparation, seed, settings.trend)
        data = data.transformed(_given_transform(settings))
        train = train or _TRAINERS.get(settings.method, choices.train)
        result = train(start, data, refinement.training_controls(settings, controls), warm)
        data = result.data or data
        trend, transform = data.preparation.trend, data.preparation.transform
        coarse = result.posterior.coarse()
        diagnostics = diagnose(coarse, trend, data.latent_sample, encoding)
        diagnostics |= examine(coarse, data) | {"varying": varying, "contradicted": False}
        likelihood = data.preparation.likelihood
        passes = reader.whole(result.posterior.layout.n_inducing, data.preparation)
        if outliers := result.posterior.outliers(passes):
            diagnostics |= outliers.to_diagnostics()
        refined = refinement.refined(settings, data, result.posterior, controls)
        posterior, diagnostics = refined.posterior, refined.amended(diagnostics)
        encoding = replace(encoding, effects=refined.effects)
        if isinstance(fitted := settings.fitted_approximation, WithUnknownMean):
            posterior = fitted.estimate(
                posterior, TrendBasis.of(settings.trend, data.sample.x), passes
            )
    if likelihood.target == "number":
        settings = replace(settings, likelihood=likelihood.name)
    blas.free_idle_buffers()
    report = Report(
        n_rows=n_used,
        weight=found.moments.weight,
        n_dropped=reader.whole(SCAN_SIZE, None).count_dropped(n_used),
        stop_reason=result.stop_reason,
        n_iter=result.n_iter,
        history=result.history,
        seconds=controls.elapsed,
        target_mean=float(found.moments.mean[-1]),
        target_variance=Trend.fit("constant", found.moments).unexplained(found.moments),
        known_variance=source.has_variance,
        diagnostics=diagnostics,
        ranges=InputRanges.of(found.moments),
        log_jacobian=data.log_jacobian,
        fingerprint=Fingerprint.of(data),
    )
    return Model(settings, schema, encoding, trend, posterior, report, transform)


def _given_transform(settings: Settings) -> PowerTransform | None:
    """The transform, unless it is left for the trainer to learn."""
    given = settings.target_transform
    if given == "log":
        return PowerTransform(0)
    return given if isinstance(given, PowerTransform) else None


def _resume_identity(
    source: Source, settings: Settings, checkpoint: Checkpoint | None
) -> tuple[int, int]:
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


def _check_before_reading(settings: Settings, source: Source, n_rows: int) -> None:
    """Refuse whatever can be refused before a pass over the data."""
    check_inputs(len(source.schema.columns))
    settings.check_exposure(source.has_exposure)
    settings.check_weight(source.has_weight)
    settings.approximation.check_size(n_rows, settings.inducing_count(n_rows))
    if settings.noise_variance == 0 and not source.has_variance:
        raise ValueError("noise_variance may be 0 only when y_variance is given")
    if source.has_variance and settings.likelihood_class.target != "number":
        raise ValueError(
            f"y_variance is for Gaussian noise, not the {settings.likelihood} likelihood"
        )


def _check_kernel(settings: Settings, encoding: Encoding, schema: Schema) -> None:
    """Refuse a kernel that does not suit the inputs."""
    n_inputs = len(encoding.names)
    check_inputs(n_inputs)
    rows = np.arange(-1, min(n_inputs, _STAND_IN_ROWS))
    stand_in = Hint.of(1.0 * (rows[:, None] == np.arange(n_inputs) % _STAND_IN_ROWS))
    settings.start_kernel.resolve(with_names(stand_in, encoding, schema.named))


def _preparation(
    settings: Settings, found: DataScan, reader: Reader, encoding: Encoding
) -> Preparation:
    schema, count = reader.source.schema, partial(reader.count_targets, found)
    labels = (False, True) if schema.boolean else schema.labels
    targets = Targets(
        found.sample,
        found.moments,
        labels,
        settings.trend == "constant",
        count,
        settings.dispersion,
    )
    likelihood = settings.likelihood_class.from_data(targets)
    kind = settings.trend if likelihood.target == "number" else "zero"
    on_globe = settings.automatic_kernel and encoding.globe
    shift = settings.start_kernel.shift_invariant and not on_globe
    trend = Trend.fit(kind, found.moments, shift=shift)
    return Preparation(encoding, likelihood, trend)
