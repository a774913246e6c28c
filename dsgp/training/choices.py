"""What a fit chooses before it trains, by the marginal likelihood of small pilot fits."""

from dataclasses import replace

from scipy import optimize

from dsgp.preparation.transform import POWERS
from dsgp.training import staged
from dsgp.training.controls import Controls, Result
from dsgp.training.data import TrainingData
from dsgp.training.settings import Settings

#: A pilot has at most these rows, inducing points and iterations.
_ROWS, _POINTS, _ITERATIONS = 2048, 64, 25
#: A learned power is found to within about this.
_POWER_TOLERANCE = 0.02
#: "auto" departs from the plain model for a gain of this many nats, plus this many a row.
_CLEAR_GAIN, _CLEAR_GAIN_A_ROW = 4.0, 0.01


def train(settings: Settings, data: TrainingData, controls: Controls, warm: bool) -> Result:
    """`staged.train`, after the choices that the settings leave open."""
    if settings.target_transform in ("power", "auto") and data.scan.moments.std[-1]:
        pilot = Pilot(settings, data.head(_ROWS), controls)
        plain = pilot.score(pilot.data)
        power, score = pilot.best_power()
        if settings.target_transform == "power" or pilot.is_clear(score - plain):
            data = data.transformed(data.power_transform(power))
    result = staged.train(settings, data, controls, warm)
    return result._replace(transform=data.preparation.transform)


class Pilot:
    """Small sparse fits to the first rows of the sample. Each starts where the best one ended."""

    def __init__(self, settings: Settings, data: TrainingData, controls: Controls) -> None:
        self.data, self._best, self._warm = data, -float("inf"), False
        self._settings = replace(
            settings,
            method="tight",
            n_inducing=_POINTS,
            inducing="auto",
            fixed=settings.held - {"inducing"},
            jitter="auto",
            max_iter=_ITERATIONS,
            tol=1e-4,
        )
        # The pilots have half of any time limit, unless the fit must be able to repeat them.
        limit = None if controls.checkpoint or controls.max_time is None else controls.max_time / 2
        self._controls = Controls(limit, began=controls.began)

    def score(self, data: TrainingData) -> float:
        """The log objective of the targets, in their own units."""
        posterior = staged.train(self._settings, data, self._controls, self._warm).posterior
        score, found = posterior.objective + data.log_jacobian, posterior.parameters
        if score > self._best:
            self._best, self._warm = score, True
            self._settings = replace(
                self._settings,
                kernel=found.kernel,
                noise_variance=found.noise_variance,
                inducing=found.inducing + data.preparation.trend.origin,
                fixed=self._settings.held | {"inducing"},
            )
        return score

    def best_power(self) -> tuple[float, float]:
        """The transform's best power, and its score."""

        def loss(power: float) -> float:
            return -self.score(self.data.transformed(self.data.power_transform(power)))

        options = {"xatol": _POWER_TOLERANCE}
        found = optimize.minimize_scalar(loss, bounds=POWERS, method="bounded", options=options)
        return float(found.x) * bool(found.x > _POWER_TOLERANCE), -float(found.fun)

    def is_clear(self, gain: float) -> bool:
        return gain > _CLEAR_GAIN + _CLEAR_GAIN_A_ROW * self.data.n_rows
