"""What training recorded: the objective's climb, and the inputs that matter."""

from collections import defaultdict
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from dsgp.model import diagnosis
from dsgp.plot.canvas import PLAIN, axes
from dsgp.training.settings import at_least

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsgp.estimators.base import Estimator

_LONGEST_NAME = 40


def history(gp: "Estimator", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the objective per row at each iteration: a colour for a stage, a line for a start.

    Stages score different rows, so the level steps between them. The first climb from a poor
    start is cut off, so that the rest can be seen.
    """
    records = gp._model.report.history
    if not records:
        raise ValueError("this fit made no iterations, so it has no history to plot")
    stages: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for r in records:
        stage = f"{r['stage']} ({r['rows']:,} rows)"
        stages[stage][r["start"]].append((r["iteration"], r["objective_per_row"]))

    ax = axes(ax)
    for number, (stage, starts) in enumerate(stages.items()):
        for i, points in enumerate(starts.values()):
            x, y = np.transpose(points)
            turns = np.flatnonzero(np.diff(x) > 1) + 1  # where other starts had their turn
            x, y = (np.insert(values, turns, np.nan) for values in (x, y))
            ax.plot(x, y, ".-", c=f"C{number}", ms=3, lw=1, label=None if i else stage)
    scores = np.array([r["objective_per_row"] for r in records])
    top, floor = scores.max(), min(np.median(scores), scores[-1])
    if scores.min() < (bottom := floor - max(4 * (top - floor), 0.5)):
        ax.set_ylim(bottom, top + 0.05 * (top - bottom))
    ax.set(xlabel="iteration", ylabel="objective per row")
    ax.legend(loc="lower right", fontsize="small")
    return ax


def relevance(gp: "Estimator", *, ax: "Axes | None" = None, top: int = 20) -> "Axes":
    """Draw `relevance_` for the `top` strongest inputs."""
    at_least("top", top, Integral, 1)
    shares = diagnosis.relevance(gp._single_model)
    names = sorted(shares, key=lambda name: -shares[name])[:top]
    short = [n if len(n) <= _LONGEST_NAME else f"{n[:19]}…{n[-20:]}" for n in names]

    ax = axes(ax, (6.4, 1.2 + 0.25 * len(names)))
    bars = ax.barh(range(len(names)), [shares[name] for name in names])
    ax.bar_label(bars, fmt="%.2f", padding=3, fontsize="small")
    ax.set_yticks(range(len(names)), short, **PLAIN)
    ax.set(xlim=(0, 1.12), ylim=(len(names) - 0.4, -0.6))
    ax.set_xlabel("effect on the mean, as a share of the strongest")
    if len(names) < len(shares):
        ax.set_title(f"the strongest {len(names)} of {len(shares)} inputs", fontsize="medium")
    return ax
