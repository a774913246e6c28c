"""The held-out NLPD of `VecchiaGP()` and of `SparseGP()`, on every set in the data folder."""

from pathlib import Path

import numpy as np

import dsgp
from benchmarks import datasets

#: A set with no test rows is cut into this many folds, each of which is held out in turn.
FOLDS = 5
SMALL = ("mcycle", "snelson1d", "co2")
LARGE = (
    *("power", "pumadyn32nm", "kin40k", "pol", "elevators", "jason3", "housing", "protein"),
    *(datasets.HEATON, datasets.ERA5),
)
#: `SparseGP` fills blanks only if asked to.
MODELS = dsgp.VecchiaGP(), dsgp.SparseGP(missing="impute")


def measure(bench):
    table = bench.table("density")
    bench.versions["density"] = f"dsgp {dsgp.__version__}"
    for name in filter(bench.wants, SMALL + LARGE):
        splits = [bench.shortened(split) for split in splits_of(bench.data, name)]
        unit = 1 if name == datasets.HEATON else splits[0].y.std()
        ours, theirs = (scores(model, splits, unit) for model in MODELS)
        cells = {key: f"{ours[key]:.3f} / {theirs[key]:.3f}" for key in ours}
        table.add({"data": name} | cells | {"gain in NLPD": f"{theirs['NLPD'] - ours['NLPD']:.3f}"})


def splits_of(folder, name):
    if name in LARGE:
        return [(datasets.raw_table if name == "housing" else datasets.in_own_units)(folder, name)]
    if name == "co2":
        path = Path(folder) / "co2-mm-mlo.csv"
        year, y = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
        x = year[:, None]
    else:
        x, y = datasets.raw(folder, name)
    fold = np.random.default_rng(0).permutation(len(y)) % FOLDS
    return [datasets.held_out(x, y, fold == k) for k in range(FOLDS)]


def scores(model, splits, unit):
    found = [model.fit(s.x, s.y).evaluate(s.x_test, s.y_test) for s in splits]
    n, nlpd, rmse = np.array([[each[key] for each in found] for key in ("n", "nlpd", "rmse")])
    return {
        "NLPD": np.average(nlpd, weights=n) - np.log(unit),
        "RMSE": np.sqrt(np.average(rmse**2, weights=n)) / unit,
    }
