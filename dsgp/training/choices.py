"""What a fit chooses before it trains, by the marginal likelihood of small pilot fits."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize

from dsgp.likelihoods import NOISES, Likelihood
from dsgp.preparation.transform import POWERS
from dsgp.training import automatic, staged
from dsgp.training.controls import Controls, Result, Status
from dsgp.training.data import TrainingData
from dsgp.training.settings import Settings

#: A pilot has at most these rows, inducing points and iterations.
_ROWS, _POINTS, _ITERATIONS = 2048, 64, 25
#: A learned power is found to within about this.
_POWER_TOLERANCE = 0.02
#: "auto" departs from the plain model for a gain of this many nats, plus this many a row.
_CLEAR_GAIN, _CLEAR_GAIN_A_ROW = 4.0, 0.01
#: If this share of the targets are equal, it takes no model of this many times the least error.
_TIED_SHARE, _MOST_ERROR = 0.05, 1.1


def train(settings: Settings, data: TrainingData, controls: Controls, warm: bool) -> Result:
    """`staged.train`, after choosing the transform and the noise where they are left open."""
    options = list(product(_transformed(settings, data, controls), settings.noises))
    data, noise = _best(options, settings, controls) if len(options) > 1 else options[0]
    if noise != "gaussian":
        replace(settings, likelihood=noise).approximation.check_size(data.n_rows, 0)
        last = settings.noise.values() if isinstance(settings.noise, Likelihood) else {}
        settings, data = replace(settings, likelihood=noise), data.with_noise(NOISES[noise], last)
    settings = automatic.settled(settings, data, controls)
    return staged.train(settings, data, controls, warm)._replace(data=data)


def _transformed(settings: Settings, data: TrainingData, controls: Controls) -> list[TrainingData]:
    """The data under each transform that is worth trying."""
    if settings.target_transform not in ("power", "auto") or not data.scan.moments.std[-1]:
        return [data]
    # Under heavy tails, if they are allowed, so that no wild target decides the power.
    pilot = Pilot(settings, data, controls, max(settings.noises, key=lambda n: NOISES[n].robust))
    plain = pilot.fit(pilot.data).score
    power, score = pilot.best_power()
    best = data.transformed(data.power_transform(power))
    if settings.target_transform == "power":
        return [best]
    return [data, best] if score > plain + pilot.clear_gain else [data]


def _best(
    options: list[tuple[TrainingData, str]], settings: Settings, controls: Controls
) -> tuple[TrainingData, str]:
    """The likeliest pair of data and noise.

    Where many targets are equal, as with a floor at zero, a model gains likelihood by fitting only
    those. So it must then also predict about as well as any other.
    """
    merits, errors = [], []
    for data, noise in options:
        pilot = Pilot(settings, data, controls, noise)
        score, error = pilot.fit(pilot.data)
        merits.append(score - pilot.clear_gain * (noise != "gaussian"))
        errors.append(error)
    y = pilot.data.scan.sample.y
    tied = np.unique(y, return_counts=True)[1].max() > _TIED_SHARE * len(y)
    misled = tied & (np.array(errors) > _MOST_ERROR * min(errors))
    return options[np.argmax(np.where(misled, -np.inf, merits))]


class Trial(NamedTuple):
    #: The log objective of the targets in their own units, plus the noise's log prior.
    score: float
    #: The norm of the errors of the medians, with each row left out in turn.
    error: float


class Pilot:
    """Small sparse fits to the first rows of the sample. Each starts where the best one ended."""

    def __init__(
        self, settings: Settings, data: TrainingData, controls: Controls, noise: str
    ) -> None:
        controls.show(Status("choosing the noise and transform"))
        self.data = data.subset(slice(_ROWS)).with_noise(NOISES[noise], {})
        self.clear_gain = _CLEAR_GAIN + _CLEAR_GAIN_A_ROW * self.data.n_rows
        self._best, self._warm = -float("inf"), False
        self._settings = replace(
            settings,
            likelihood=noise,
            method="tight",
            n_inducing=_POINTS,
            inducing="auto",
            fixed=settings.held - {"inducing"},
            jitter="auto",
            max_iter=_ITERATIONS,
            tol=1e-4,
        )
        self._controls = controls.for_trials()

    def fit(self, data: TrainingData) -> Trial:
        posterior = staged.train(self._settings, data, self._controls, self._warm).posterior
        found = posterior.parameters
        score = posterior.objective + data.log_jacobian + found.likelihood.log_prior()[0]
        if score > self._best:
            self._best, self._warm = score, True
            self.data = self.data.with_noise(type(found.likelihood), found.likelihood.values())
            self._settings = replace(
                self._settings,
                kernel=found.kernel,
                noise_variance=found.noise_variance,
                inducing=found.inducing + data.preparation.trend.origin,
                fixed=self._settings.held | {"inducing"},
            )
        rows, transform = data.sample, data.preparation.transform
        median = posterior.left_out(rows)[0] + data.preparation.trend.at(rows.x)
        errors = data.scan.sample.y - (transform.inverse(median) if transform else median)
        return Trial(score, np.sqrt(rows.total(errors**2)))

    def best_power(self) -> tuple[float, float]:
        """The transform's best power, and its score."""

        def loss(power: float) -> float:
            return -self.fit(self.data.transformed(self.data.power_transform(power))).score

        options = {"xatol": _POWER_TOLERANCE}
        found = optimize.minimize_scalar(loss, bounds=POWERS, method="bounded", options=options)
        return float(found.x) * bool(found.x > _POWER_TOLERANCE), -float(found.fun)
