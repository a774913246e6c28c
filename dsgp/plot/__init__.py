"""Pictures of a fitted model. Each function takes `ax=` and returns the axes that it drew on."""

from dsgp.plot.function import fit
from dsgp.plot.lags import variogram
from dsgp.plot.panels import effects
from dsgp.plot.reliability import calibration
from dsgp.plot.training import history, relevance

__all__ = ["calibration", "effects", "fit", "history", "relevance", "variogram"]
