"""`VecchiaGP()` beside LightGBM on maps and tables: scores, and how their intervals hold."""

import numpy as np

from benchmarks import datasets
from benchmarks.report import duration

WILD = "wild targets in power"
SETS = (
    *("jason3", datasets.HEATON, "kin40k", "pol", "protein", "elevators", "power", WILD),
    *("pumadyn32nm", *datasets.RAW_TABLES, datasets.ERA5),
)
WITH_INTERVALS = ("diamonds", "housing", "protein", "power", "flights")
#: The share of rows that an interval should miss, and its two ends.
MISSED, ENDS = 0.1, (0.05, 0.95)
RATIO = "RMSE over LightGBM's"


def measure(bench):
    tables = dict.fromkeys(SETS, bench.table("accuracy", ratio=RATIO))
    tables |= dict.fromkeys(datasets.RAW_TABLES, bench.table("raw", ratio=RATIO))
    tables[WILD] = bench.table("wild")
    intervals = bench.table("intervals", ratio="score over LightGBM's")
    for name in filter(bench.wants, SETS):
        split, unit = rows_of(bench, name)
        if name in datasets.RAW_TABLES:
            ours = bench.call("vecchia", "fit_by_commands", split, bench.scratch, ENDS)
        else:
            ours = bench.call("vecchia", "fit", split, ENDS if name in WITH_INTERVALS else ())
        tables[name].add(compared(name, split, unit, ours, bench.call("LightGBM", "fit", split)))
        if name in WITH_INTERVALS:
            theirs = bench.call("LightGBM", "quantile_regression", split, ENDS)
            intervals.add({"data": name} | _intervals(split.y_test, unit, ours, theirs))


def rows_of(bench, name):
    """The split, and the unit of its scores."""
    load = datasets.raw_table if name in datasets.RAW_TABLES else datasets.in_own_units
    split = bench.shortened(load(bench.data, "power" if name == WILD else name))
    unit = 1 if name == datasets.HEATON else split.y.std()
    if name == WILD:
        rng, n = np.random.default_rng(0), len(split.y)
        wild = split.y.mean() + unit * rng.uniform(5, 20, n) * rng.choice([-1, 1], n)
        split = split._replace(y=np.where(rng.random(n) < 0.02, wild, split.y))
    return split, unit


def compared(name, split, unit, ours, theirs):
    """A row of scores, each as dsgp's / LightGBM's."""

    def both(cell):
        return f"{cell(ours)} / {cell(theirs)}"

    return {
        "data": name,
        "rows, inputs": "{:,}, {}".format(*split.x.shape),
        "RMSE": both(lambda found: f"{found['rmse'] / unit:.4f}"),
        RATIO: f"{ours['rmse'] / theirs['rmse']:.3f}",
        "inside 95%": both(lambda found: f"{found['coverage95']:.1%}"),
        "NLPD": both(lambda found: f"{found['nlpd'] - np.log(unit):.3f}"),
        "time": both(lambda found: duration(found["seconds"])),
    }


def _intervals(y, unit, ours, their_bounds):
    quarters = np.array_split(np.argsort(ours["mean"]), 4)
    cells, scores, negative = {}, [], []
    for library, (low, high) in {"dsgp": ours["bounds"], "LightGBM": their_bounds}.items():
        outside = np.maximum(low - y, 0) + np.maximum(y - high, 0)
        inside = (f"{np.mean(outside[rows] == 0):.1%}" for rows in quarters)
        cells[f"inside 90% by quarter, {library}"] = ", ".join(inside)
        negative.append(f"{np.mean(low < 0):.1%}")
        scores.append(np.mean(high - low + 2 / MISSED * outside) / unit)
    return cells | {
        "negative lower bounds": " / ".join(negative),
        "interval score": "{:.3f} / {:.3f}".format(*scores),
        "score over LightGBM's": f"{scores[0] / scores[1]:.3f}",
    }
