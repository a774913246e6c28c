"""What a model of classes or counts learns from its residuals, once its GP is trained.

Under `kernel="auto"` it looks for cell effects. Counts then choose their spread about the mean.
Both start from the GP's moments at each row without that row, and are kept only for a clear gain.
"""

import time
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsgp.approximations import Posterior
from dsgp.approximations.variational.posterior import cavity
from dsgp.likelihoods import Likelihood, NegativeBinomial
from dsgp.preparation.cell_effects import CellEffects, binned
from dsgp.rows import Rows
from dsgp.training.backfitting import Backfitting, column_bins
from dsgp.training.controls import Controls, Status
from dsgp.training.data import TrainingData
from dsgp.training.holdout import is_clear_gain, relative_weights
from dsgp.training.settings import Settings

#: Cell effects are found from at most this many values, and need this many rows.
_SAMPLE_VALUES, _FEWEST_ROWS = 2**22, 500
#: A fold holds out one row in this many. Folds are added until this many rows are scored.
_PARTS, _ENOUGH_ROWS = 5, 4096
#: The most cells of a model, which bounds what is sent to every task.
_MOST_CELLS = 2**18
#: The share of `max_time` that training leaves for cell effects.
_TIME_SHARE = 0.2
#: They take only the rows whose moments are found in this share of the time that is left.
_MOMENTS_SHARE = 0.125
#: The spread of counts is fitted to at most this many rows.
_SPREAD_ROWS = 2**14
#: Moments are found for this many rows at a time.
_BLOCK = 1024


def _seeks_effects(settings: Settings) -> bool:
    is_number = settings.likelihood_class.target == "number"
    return settings.automatic_kernel and not is_number and settings.max_iter != 0


def training_controls(settings: Settings, controls: Controls) -> Controls:
    """Those of the GP's training, which must leave time for `refined`."""
    if controls.max_time is None or not _seeks_effects(settings):
        return controls
    return replace(controls, max_time=(1 - _TIME_SHARE) * controls.max_time)


class Refined(NamedTuple):
    posterior: Posterior
    #: Those of each latent function, or none.
    effects: tuple[CellEffects, ...] = ()
    #: For each column, the variance of the cell effects that involve it.
    variances: np.ndarray | None = None

    def amended(self, diagnostics: dict[str, Any]) -> dict[str, Any]:
        """The GP's diagnostics, with the cell effects counted in each column's relevance."""
        if self.variances is None:
            return diagnostics
        return diagnostics | {
            "effects": np.sqrt(diagnostics["effects"] ** 2 + self.variances),
            "fitted_variance": diagnostics["fitted_variance"] + float(self.variances.max()),
        }


def refined(
    settings: Settings, data: TrainingData, posterior: Posterior, controls: Controls
) -> Refined:
    likelihood = posterior.parameters.likelihood
    found, held_out = Refined(posterior), None
    if _seeks_effects(settings) and not controls.out_of_time():
        controls.show(Status("looking for cell effects", fraction=1.0))
        found, held_out = _with_cell_effects(data, posterior, controls)
    learned = "noise" not in settings.held and settings.max_iter != 0
    if isinstance(likelihood, NegativeBinomial) and learned and not likelihood.held:
        sample = held_out or _Sample.of(posterior, data.sample.take(slice(_SPREAD_ROWS)))
        sample = sample.take(slice(_SPREAD_ROWS))
        other = likelihood.with_likeliest_spread(sample.rows, *sample.moments())
        gains = sample.log_density(other) - sample.log_density(likelihood)
        if is_clear_gain(gains, sample.rows.weight):
            posterior = copy(posterior)
            posterior.parameters = replace(posterior.parameters, likelihood=other)
    return found._replace(posterior=posterior)


@dataclass(frozen=True)
class _Sample:
    """Prepared rows, and the GP's moments at each without it: (n,), or (K, n) for K functions."""

    rows: Rows
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, posterior: Any, rows: Rows, seconds: float = np.inf) -> Self:
        """Of as many of the rows as the time allows."""
        found, end = [], time.monotonic() + seconds
        for start in range(0, len(rows), _BLOCK):
            found.append(cavity(posterior, rows.take(slice(start, start + _BLOCK))))
            if time.monotonic() > end:
                break
        return cls(rows.take(slice(start + _BLOCK)), *np.concatenate(found, axis=-1))

    def take(self, index: slice | np.ndarray) -> "_Sample":
        return _Sample(self.rows.take(index), self.mean[..., index], self.variance[..., index])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.with_effects(self.mean, self.variance)

    def log_density(self, likelihood: Likelihood) -> np.ndarray:
        return likelihood.predictive(self.rows, *self.moments(), True).log_density(self.rows.y)


def _with_cell_effects(
    data: TrainingData, posterior: Posterior, controls: Controls
) -> tuple[Refined, _Sample | None]:
    """Also returns the held-out rows, if the effects gained on them and so are kept."""
    likelihood, encoding = posterior.parameters.likelihood, data.preparation.encoding
    latents, rng = list(np.ndindex(likelihood.latent_shape)), np.random.default_rng(data.seed)
    raw = data.reader.survey(_SAMPLE_VALUES // (len(encoding.names) + 2 * len(latents)), data.seed)
    if len(raw) < _FEWEST_ROWS:
        return Refined(posterior), None
    raw = raw.take(rng.permutation(len(raw)))
    left = (controls.max_time or np.inf) - controls.elapsed
    sample = _Sample.of(posterior, data.preparation(raw), _MOMENTS_SHARE * left)
    n, columns = len(sample.rows), encoding.plain(raw.x[: len(sample.rows)])
    spread = data.hint.spread
    strength = posterior.parameters.kernel.sensitivity(len(spread)) * spread
    bins = [
        each
        for i in np.argsort(-np.bincount(encoding.owners, strength)[: columns.shape[1]]).tolist()
        for each in column_bins(i, columns[:, i], ordered=encoding.columns[i].kind != "text")
    ]
    # A Poisson fit keeps the total of the expected counts right, whatever their spread.
    working = likelihood.poisson if isinstance(likelihood, NegativeBinomial) else likelihood

    def backfittings(index: slice | np.ndarray) -> list[Backfitting]:
        part, rows, budget = sample.take(index), binned(columns[index]), _MOST_CELLS // len(latents)
        return [
            Backfitting(factor, seen, rows, part.mean[k], part.variance[k], budget)
            for k in latents
            for factor, seen in [working.factor(part.rows, k)]
        ]

    held, found = n // _PARTS, []
    for start in range(0, min(_ENOUGH_ROWS, _PARTS * held), held):
        fold = slice(start, start + held)
        fits = backfittings(np.delete(np.arange(n), fold))
        effects = tuple(each.search(bins, rng, controls.out_of_time) for each in fits)
        if not any(each.tables for each in effects):
            return Refined(posterior), None
        found.append(replace(encoding, effects=effects).effects_at(columns[fold]))
    plain = sample.take(slice(held * len(found)))
    trial = replace(plain, rows=plain.rows.replace(effects=np.concatenate(found)))
    gains = trial.log_density(likelihood) - plain.log_density(likelihood)
    if not is_clear_gain(relative_weights(plain.rows) * gains):
        return Refined(posterior), None
    effects = tuple(map(Backfitting.settled, backfittings(slice(None)), effects))
    variances = [each.variances(binned(columns[:held]), columns.shape[1]) for each in effects]
    return Refined(posterior, effects, np.mean(variances, axis=0)), trial
