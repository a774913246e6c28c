"""The fitted function, over one input or two."""

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.model.fitted import Model
from dsgp.passes import Passes
from dsgp.plot.canvas import PLAIN, axes, label, legend_below, placed
from dsgp.plot.slices import Slice, as_number, named, predictive
from dsgp.rows import Rows
from dsgp.training.scan import scan
from dsgp.training.settings import at_least

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsgp.estimators.base import Estimator

#: How many points lie along each axis, for one axis and for two.
_STEPS = {1: 2000, 2: 120}


def fit(
    gp: "Estimator",
    X: Any = None,
    y: Any = None,
    *,
    ax: "Axes | None" = None,
    columns: Any = None,
    at: Mapping[Any, Any] | None = None,
    limits: Mapping[Any, tuple[Any, Any]] | None = None,
    show: str = "mean",
    max_points: int = 1000,
    client: Any = None,
) -> "Axes":
    """Draw the fit, with its inducing points and any data.

    Over one column this is the mean with 95% bands, and over two a map. The mean is a
    classifier's probability of its second class, and a Poisson regressor's expected count.

    With further columns it is a slice. Inducing points are projected onto it, and under Gaussian
    noise each row's target is moved by what the model attributes to the columns that are held.

    Parameters
    ----------
    X, y
        Data, as for `fit`. One pass draws about `max_points` rows at random from all of it.
    columns
        One or two names or positions, for the axes. By default the two most relevant.
    at
        Values for other columns, such as `{"site": "north"}`. By default each is held at its
        median or commonest level in the data. With no data, the medians are those of training,
        and the level is one that most rows had, or else the first.
    limits
        Ends for the axes, such as `{"depth": (0, 9)}`. By default those of the data, or else of
        a sample of the training rows.
    show : {"mean", "std"}
        "std" draws how uncertain the function is, without the noise.
    """
    model = gp._single_model
    if model.likelihood.latent_shape:
        raise ValueError("plot.fit draws at most two classes: for more, use plot.calibration")
    if show not in ("mean", "std"):
        raise ValueError(f'show must be "mean" or "std", not {show!r}')
    if X is None and y is not None:
        raise ValueError("y needs its X")
    at_least("max_points", max_points, Integral, 1)
    # The least, median and most of each input in training.
    rows, total, corners = None, 0, model.report.diagnostics["typical"]
    view = Slice.of(model, columns, at or {}, corners[1:2])  # refuses a bad call before the pass
    if X is not None:
        rows, total, corners = _thinned(model, gp._targets(X, y, 0, client), max_points)
        view = Slice.of(model, columns, at or {}, rows.x)
        rows = _moved(model, view, rows)
    ticks = _ticks(model, view, corners, limits or {})

    ax = axes(ax)
    (_curve if len(ticks) == 1 else _map)(ax, model, view, ticks, show, rows, total)
    for axis, column in zip((ax.xaxis, ax.yaxis), view.free, strict=False):
        label(axis, column)
    if view.held:
        ax.set_title(view.caption(), fontsize="medium", **PLAIN)
    legend_below(ax)
    return ax


def _thinned(model: Model, passes: Passes, size: int) -> tuple[Rows, int, np.ndarray]:
    """A sample in the user's units, the count of usable rows, and the inputs' least and most."""
    if not passes.n_rows:
        raise ValueError("there are no rows to plot")
    found, trend = scan(passes, 2 * size + 32, seed=0), model.trend
    rows = found.sample.take(slice(size))
    corners = np.array([found.moments.low[:-1], found.moments.high[:-1]]) + trend.origin
    return Rows(rows.x + trend.origin, model.outputs.targets(rows)), found.moments.n, corners


def _moved(model: Model, view: Slice, rows: Rows) -> Rows:
    """Rows that lie as far from the slice's mean as they did from their own."""
    if not view.held or model.likelihood.target != "number":
        return rows
    there = view.rows(rows.x[:, view.inputs])
    return Rows(rows.x, rows.y + predictive(model, there).mean - predictive(model, rows.x).mean)


def _ticks(
    model: Model, view: Slice, corners: np.ndarray, limits: Mapping[Any, tuple[Any, Any]]
) -> list[np.ndarray]:
    given = {named(model.schema, key): ends for key, ends in limits.items()}
    if others := [column.name for column in given if column not in view.free]:
        raise ValueError(f"limits names {others[0]!r}, which is not an axis: see columns")
    ticks = []
    for column, values in zip(view.free, corners[:, view.inputs].T, strict=True):
        margin = 0.03 * np.ptp(values) or 1.0
        low, high = values.min() - margin, values.max() + margin
        if column in given:
            ends = [as_number(column, end) for end in np.ravel(np.array(given[column], object))]
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise ValueError(f"the limits of {column.name!r} must be a pair, low then high")
            low, high = ends
        ticks.append(np.linspace(low, high, _STEPS[len(view.free)]))
    return ticks


def _shown(model: Model, x: np.ndarray, show: str) -> tuple[np.ndarray, str]:
    """The mean or std on the target's scale, and its name."""
    found, name = predictive(model, x), model.likelihood.mean_name(model.schema.target or "y")
    if show == "mean":
        return found.mean, name
    return np.sqrt(found.variance), f"std of {name}, without noise"


def _curve(
    ax: "Axes",
    model: Model,
    view: Slice,
    ticks: list[np.ndarray],
    show: str,
    rows: Rows | None,
    total: int,
) -> None:
    (column,), (index,) = view.free, view.inputs
    x, inputs = placed(column, ticks[0]), view.rows(ticks[0][:, None])
    values, name = _shown(model, inputs, show)
    (line,) = ax.plot(x, values, label=show, zorder=3)
    if show == "mean":
        for (words, band), alpha in zip(_bands(model, inputs).items(), (0.35, 0.15), strict=False):
            ax.fill_between(x, *band, color=line.get_color(), alpha=alpha, lw=0, label=words)
        if rows is not None:
            size, words = np.clip(3000 / len(rows.x), 4, 16), _row_words(model, view, rows, total)
            across = placed(column, rows.x[:, index])
            ax.scatter(across, np.asarray(rows.y), size, "0.25", alpha=0.5, lw=0, label=words)
    if model.settings.approximation.has_inducing:
        z = placed(column, model.inducing[:, index])
        foot: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "scaley": False}
        ax.plot(z, np.full(len(z), 0.025), "^", c="C3", ms=5, label="inducing points", **foot)
    ax.set(xlim=(x[0], x[-1]), ymargin=0.08)
    ax.set_ylabel(name, **PLAIN)


def _bands(model: Model, x: np.ndarray) -> dict[str, np.ndarray]:
    """(2, n) ends of 95% intervals, by their names."""
    ends = np.array([[0.025], [0.975]])
    bands = {"95% for the function": predictive(model, x).quantile(ends)}
    if model.likelihood.target == "number":
        known = model.report.diagnostics["known_variance"]
        words = "95% for a row of average noise" if known else "95% for a new row"
        bands[words] = predictive(model, x, noisy=True).quantile(ends)
    return bands


def _map(
    ax: "Axes",
    model: Model,
    view: Slice,
    ticks: list[np.ndarray],
    show: str,
    rows: Rows | None,
    total: int,
) -> None:
    def positions(columns: Any) -> list[np.ndarray]:
        return list(map(placed, view.free, columns))

    plane = np.column_stack([each.ravel() for each in np.meshgrid(*ticks)])
    values, name = _shown(model, view.rows(plane), show)
    across, up = positions(ticks)
    colours = "viridis" if show == "mean" else "cividis"
    field = ax.contourf(across, up, values.reshape(len(up), -1), levels=20, cmap=colours)
    ax.figure.colorbar(field, ax=ax).set_label(name, **PLAIN)
    if rows is not None:
        # On the map's own colours, a row stands out as far as it differs from the mean.
        style: dict[str, Any] = {"c": rows.y, "cmap": colours, "norm": field.norm}
        style = (style if show == "mean" else {"c": "0.7"}) | {"edgecolors": "0.15", "lw": 0.25}
        words = _row_words(model, view, rows, total)
        a, b = positions(rows.x[:, view.inputs].T)
        ax.scatter(a, b, s=9, label=words, **style)
    if model.settings.approximation.has_inducing:
        z = positions(model.inducing[:, view.inputs].T)
        ax.plot(*z, "^", c="C3", mec="white", mew=0.5, ms=5, label="inducing points")
    ax.set(xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))


def _row_words(model: Model, view: Slice, rows: Rows, total: int) -> str:
    count = f"{len(rows.x):,} of {total:,}" if len(rows.x) < total else f"{total:,}"
    moved = view.held and model.likelihood.target == "number"
    return f"{count} rows" + (", moved onto the slice" if moved else "")
