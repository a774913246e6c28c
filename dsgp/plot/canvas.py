"""What the pictures share: their axes, and how a column is shown along one."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.data import Column
from dsgp.durations import as_times
from dsgp.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: For text that holds a user's names, in which a $ is only a $.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    """The user's axes, or those of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def placed(column: Column, values: np.ndarray) -> np.ndarray:
    """An input's values as matplotlib should see them: seconds become times."""
    return as_times(values) if column.kind == "time" else values


def label(axis: Any, column: Column) -> None:
    axis.set_label_text(column.name, **PLAIN)
    if column.kind == "time":
        dates = require("matplotlib.dates", "plot")
        axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def legend_below(ax: "Axes") -> None:
    """Under the axes, where it hides nothing."""
    labels = ax.get_legend_handles_labels()[1]
    if not labels:
        return
    transforms = require("matplotlib.transforms", "plot")
    drop = transforms.ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)  # inches
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + drop,
        ncols=3 if max(map(len, labels)) <= 24 else 2,
        frameon=False,
        fontsize="small",
    )
