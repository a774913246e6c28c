"""Writes a sample of each stored format into a new folder, once, when a format version is released.

python -m tests.stored.record tests/stored/v1
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dsgp
from dsgp import kernels as K
from dsgp.data import convert


def table():
    rng = np.random.default_rng(0)
    depth, site = rng.uniform(0, 5, 80), rng.choice(["north", "south"], 80)
    when = pd.date_range("2024-01-01", periods=80, freq="h")
    level = np.sin(depth) + (site == "north") + rng.normal(0, 0.1, 80)
    targets = {
        "level": level,
        "n": rng.poisson(np.exp(level)),
        "high": np.where(level > 0.5, "y", "n"),
    }
    return pd.DataFrame({"when": when, "site": site, "depth": depth} | targets)


def rows(folder, y="level"):
    return dsgp.open_data(folder / "rows.zarr", x=["when", "site", "depth"], y=y)


def unfinished():
    return dsgp.SparseGP(6)


def draws(folder):
    gp = dsgp.load(folder / "sparse.dsgp")
    return gp.sample(folder / "rows.zarr", 2)[::20].compute().tolist()


def main(folder):
    folder.mkdir()
    convert(table(), folder / "rows.zarr")
    kernel = K.Matern32() + K.Periodic("24h", columns="when") * K.Linear(columns="depth")
    models = {
        "sparse": (dsgp.SparseGP(6, kernel=kernel, method="pep", trend="linear"), "level"),
        "exact": (
            dsgp.ExactGP(K.Projected(K.RationalQuadratic(), 1, columns=["site", "depth"])),
            "level",
        ),
        "classes": (dsgp.SparseGPClassifier(6), "high"),
        "counts": (dsgp.SparseGPPoissonRegressor(6), "n"),
    }
    scores = {}
    for name, (gp, y) in models.items():
        gp.set_params(max_iter=2).fit(rows(folder, y)).save(folder / f"{name}.dsgp")
        scores[name] = gp.evaluate(folder / "rows.zarr") | {"objective": gp.objective_}
    (folder / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
    (folder / "draws.json").write_text(json.dumps(draws(folder)) + "\n")
    unfinished().fit(
        rows(folder), checkpoint=folder / "checkpoint", callback=lambda r: r["iteration"] == 12
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
