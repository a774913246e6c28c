"""Each column's effect on the fitted function, in a panel of its own."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.data import Column
from dsgp.display import printable
from dsgp.extras import require
from dsgp.model.fitted import Model
from dsgp.plot.canvas import PLAIN, label, placed
from dsgp.plot.slices import Slice, by_relevance, inputs_of, level_inputs, named, predictive
from dsgp.training.settings import at_least

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsgp.estimators.base import Estimator

#: The points on a curve, the most levels in a panel, and the most panels in a row.
_STEPS, _MOST_LEVELS, _ACROSS = 200, 12, 3
_BAND = np.array([[0.025], [0.975]])


def effects(
    gp: "Estimator",
    *,
    ax: "Sequence[Axes] | None" = None,
    columns: Any = None,
    top: int = 6,
    at: Mapping[Any, Any] | None = None,
) -> "list[Axes]":
    """Draw the mean and the function's 95% band as each column varies and the others are held.

    Of text with many levels, some are drawn, from the lowest mean target to the highest.
    With more than two classes, each one's probability is drawn, and no band.

    Parameters
    ----------
    ax
        Axes for the panels, one for each. They are returned as a list.
    columns
        Names or positions. By default the `top` most relevant, strongest first.
    at
        Values at which to hold columns, as for `fit`.
    """
    model = gp._single_model
    at_least("top", top, Integral, 1)
    if columns is None:
        chosen = by_relevance(model)[:top]
    else:
        chosen = [named(model.schema, key) for key in np.ravel(np.array(columns, object))]
    panels = _panels(len(chosen)) if ax is None else list(np.ravel(np.array(ax, object)))
    if len(panels) < len(chosen):
        raise ValueError(f"ax has {len(panels)} axes, but there are {len(chosen)} columns to draw")
    typical = model.report.diagnostics["typical"]
    point = Slice.point_at(model, at or {}, typical[1:2])
    for panel, column in zip(panels, chosen, strict=False):
        view = Slice(model, [column], point)
        if column.kind == "text":
            _levels(panel, model, view, column)
        else:
            low, _, high = typical[:, view.inputs[0]]
            _curve(panel, model, view, np.linspace(low, high, _STEPS))
        label(panel.xaxis, column)
    for panel in panels[::_ACROSS]:
        panel.set_ylabel(model.likelihood.mean_name(model.schema.target or "y"), **PLAIN)
    if model.likelihood.latent_shape:
        for text in panels[0].legend(fontsize="small").get_texts():
            text.set(**PLAIN)
    return panels


def _panels(count: int) -> "list[Axes]":
    across, down = min(count, _ACROSS), -(-count // _ACROSS)
    size = 3.4 * across, 2.8 * down
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    first = figure.add_subplot(down, across, 1)
    return [
        first,
        *(figure.add_subplot(down, across, i + 1, sharey=first) for i in range(1, count)),
    ]


def _curve(ax: "Axes", model: Model, view: Slice, values: np.ndarray) -> None:
    x = placed(view.free[0], values)
    if (band := _draw_mean(ax, model, x, view.rows(values[:, None]), "-")) is not None:
        ax.fill_between(x, *band, color=ax.lines[-1].get_color(), alpha=0.3, lw=0)


def _levels(ax: "Axes", model: Model, view: Slice, column: Column) -> None:
    inputs, shown = level_inputs(model, column), np.arange(len(column.levels))
    if len(shown) > _MOST_LEVELS:
        spaced = np.linspace(0, len(shown) - 1, _MOST_LEVELS).round().astype(int)
        shown = np.argsort(inputs[:, 0], kind="stable")[spaced]
    x = np.tile(view.point, (len(shown), 1))
    x[:, inputs_of(model, column)] = inputs[shown]
    across = np.arange(len(shown))
    if (band := _draw_mean(ax, model, across, x, "o")) is not None:
        ax.vlines(across, *band, color=ax.lines[-1].get_color())
    names = [printable(column.levels[i]) for i in shown]
    ax.set_xticks(across, names, rotation=45, ha="right", rotation_mode="anchor", **PLAIN)
    ax.set_xmargin(0.1)


def _draw_mean(ax: "Axes", model: Model, across: np.ndarray, x: np.ndarray, style: str) -> Any:
    """Draw the mean at the inputs x. Returns the (2, n) ends of its band, if it has one."""
    found: Any = predictive(model, x)
    if not model.likelihood.latent_shape:
        ax.plot(across, found.mean, style)
        return found.quantile(_BAND)
    classes: Any = model.likelihood
    ax.plot(across, found.probabilities, style, label=[printable(str(c)) for c in classes.labels])
    return None
