"""A default `VecchiaGP` fit and its test predictions with std, beside GPBoost's."""

from benchmarks import datasets
from benchmarks.report import duration

#: Each data set, its training rows (None for all), and GPBoost's approximation. Quickest first.
CASES = [
    ("power", None, "vecchia"),
    ("jason3", None, "vecchia"),
    (datasets.ERA5, 20_000, "vecchia"),
    ("protein", 5000, "vecchia"),
    ("kin40k", None, "vecchia"),
    (datasets.HEATON, None, "vecchia"),
    ("power", 1000, "vif"),
    ("kin40k", 1000, "vif"),
]


def measure(bench):
    tables = {
        "vecchia": bench.table("gpboost", ratio="times as fast"),
        "vif": bench.table("vif"),
    }
    for name, rows, approximation in CASES:
        slow = approximation == "vif"
        if not bench.wants(f"vif, {name}" if slow else name, optional=slow):
            continue
        split = bench.shortened(datasets.in_own_units(bench.data, name).subset(rows))
        kernel = "exponential" if name == datasets.HEATON else "matern_ard"
        unit = 1 if name == datasets.HEATON else split.y.std()
        ours = bench.call("vecchia", "fit", split)
        theirs = bench.call(
            "GPBoost", "fit", split, approximation, kernel, 2 if bench.quick else 100
        )
        cells = {
            "data": f"{'vif, ' if slow else ''}{name}, N={len(split.y):,}",
            "test rows": f"{len(split.y_test):,}",
            "dsgp": duration(ours["seconds"]),
            "GPBoost": duration(theirs["seconds"]),
            "times as fast": f"{theirs['seconds'] / ours['seconds']:.1f}",
            "RMSE, dsgp / GPBoost": f"{ours['rmse'] / unit:.4f} / {theirs['rmse'] / unit:.4f}",
        }
        tables[approximation].add(cells)
