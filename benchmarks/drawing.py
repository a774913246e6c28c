"""One look for every figure in the docs."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

IMAGES = Path(__file__).parents[1] / "docs" / "images"
#: Okabe and Ito's colours, which stay distinct for colour-blind readers.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
PINK, AMBER, GREY = "#CC79A7", "#E69F00", "#777777"

matplotlib.rcParams.update(
    {
        "font.size": 10,
        "axes.titlesize": 11,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


def figure(rows=1, columns=1, *, width=9, height=3.6, **options):
    made = Figure(figsize=(width, height), layout="constrained")
    return made, made.subplots(rows, columns, **options)


def plain_ticks(axis):
    """1, 2, 5, 10 on a logarithmic axis."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def save(made, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.savefig(path, dpi=100)
