"""How unlike the targets of two rows are, by the distance between them."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from dsgp.blas import Workspace
from dsgp.kernels import Matern12, Sphere
from dsgp.model.fitted import Model
from dsgp.plot.canvas import PLAIN, axes
from dsgp.plot.slices import inputs_of, named
from dsgp.rows import Rows
from dsgp.training.scan import scan
from dsgp.training.vecchia.patches import nearest_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsgp.estimators.regression import Regressor

#: Pairs come from this many random rows, and from patches of this many rows round some of them.
_SAMPLE, _PATCHES, _PATCH_ROWS = 2048, 128, 32
#: The bins are equally wide in the log of the lag. One is drawn if it has this many pairs.
_BINS, _LEAST_PAIRS = 24, 20
_HOUR = 3600


def variogram(
    gp: "Regressor",
    X: Any,
    y: Any = None,
    *,
    ax: "Axes | None" = None,
    columns: Any = None,
    y_variance: Any = None,
    client: Any = None,
) -> "Axes":
    """Draw the data's semivariance, and the model's for the same pairs of rows, against the lag.

    Both are of the target as the GP sees it: after any transform, and less the trend. The model's
    includes the noise. Long lags come from a random sample, and short ones from patches at the
    data's full density.

    Parameters
    ----------
    columns
        The names or positions of the columns in which distance is measured. By default the
        longitude and latitude if there are any, and else every input.
    """
    model, passes = gp._single_model, gp._targets(X, y, y_variance, client)
    if model.likelihood.target != "number":
        raise ValueError("a variogram is for a model of a number, not of classes or counts")
    inputs = _inputs(model, columns)
    place, label = _places(model, inputs)
    found = scan(passes, _SAMPLE, seed=0)
    sets = [found.sample]
    if not found.complete:
        share = len(found.sample) / found.moments.n
        near, patch = nearest_rows(passes, place, found.sample, share, _PATCHES, _PATCH_ROWS)
        sets += [near.take(patch == i) for i in np.unique(patch)]
    pairs = np.hstack([[pdist(place(rows)), *_semivariances(model, rows)] for rows in sets])
    pairs = pairs[:, pairs[0] > 0]
    if pairs.shape[1] < _LEAST_PAIRS:
        raise ValueError("there are too few rows in different places for a variogram")

    bins = np.histogram_bin_edges(log_lags := np.log(pairs[0]), _BINS)
    counts, *sums = (np.histogram(log_lags, bins, weights=w)[0] for w in (None, *pairs))
    shown = counts >= min(_LEAST_PAIRS, counts.max())
    lag, of_data, of_model = np.array(sums)[:, shown] / counts[shown]
    ax = axes(ax, (6.4, 4))
    ax.plot(lag, of_data, "o", label="data")
    ax.plot(lag, of_model, label="model")
    ax.set(xscale="log", ylim=(0, None))
    ax.set_xlabel(label, **PLAIN)
    target = ("transformed " if model.transform else "") + (model.schema.target or "y")
    ax.set_ylabel(f"semivariance of {target}", **PLAIN)
    ax.legend(fontsize="small")
    return ax


def _inputs(model: Model, columns: Any) -> list[int]:
    if columns is None:
        return list(model.encoding.globe or range(len(model.encoding.names)))
    chosen = (named(model.schema, key) for key in np.ravel(np.array(columns, object)))
    return [d for column in chosen for d in inputs_of(model, column)]


def _places(model: Model, inputs: list[int]) -> tuple[Any, str]:
    """The map from prepared rows to points whose distance is the lag, and the axis's label."""
    encoding, origin = model.encoding, model.trend.origin
    if sorted(inputs) == sorted(encoding.globe or ()):
        sphere = Sphere(Matern12(), 0, 1, columns=encoding.globe)
        return partial(_on_globe, sphere, origin), "distance, km"
    names = ", ".join(encoding.names[d] for d in inputs) if len(inputs) < 4 else "the inputs"
    times = np.array([encoding.input_columns[d].kind == "time" for d in inputs])
    label = f"distance in {names}" + (", with time in hours" if times.any() else "")
    return partial(_scaled, inputs, np.where(times, 1 / _HOUR, 1)), label


def _on_globe(sphere: Sphere, origin: np.ndarray, rows: Rows) -> np.ndarray:
    return sphere.mapped(sphere.own(rows.x + origin))


def _scaled(inputs: list[int], scale: np.ndarray, rows: Rows) -> np.ndarray:
    return rows.x[:, inputs] * scale


def _semivariances(model: Model, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of rows: half the squared difference of their targets, and its prior mean."""
    parameters: Any = model.posterior.parameters
    k = parameters.kernel.cross(rows.x, rows.x, Workspace())[0]
    total = k.diagonal() + model.posterior.noise(rows).variance
    expected = squareform((total[:, None] + total) / 2 - k, checks=False)
    estimate, y = model.posterior.estimated_trend(), rows.y
    y = y - estimate.basis(rows.x) @ estimate.beta if estimate else y
    return pdist(y[:, None], "sqeuclidean") / 2, expected
