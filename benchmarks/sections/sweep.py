"""One evaluation over a wide range of shapes, changing one thing at a time."""

from dataclasses import replace

from benchmarks.problem import Problem
from benchmarks.report import duration

BASE = Problem(size=128, method="tight")
CHANGES = {
    "rows": (200, 1000, 10_000, 100_000, 1_000_000, 10_000_000),
    "inputs": (1, 3, 30, 100),
    "size": (16, 32, 64, 256, 512, 1024, 2048),
    "method": ("vfe", "dtc", "sor", "fitc", "pep"),
    "kernel": (
        "Matern12",
        "Matern32",
        "Matern52",
        "RationalQuadratic",
        "Periodic",
        "Projected",
        "SquaredExponential + Linear",
        "SquaredExponential + Matern32",
        "SquaredExponential * Matern32",
    ),
}
SYMBOLS = {"rows": "N", "inputs": "D", "size": "M"}
#: From this many rows, the data is read from zarr.
ON_DISK = 1_000_000


def measure(bench):
    rate = bench.dgemm_rate()
    table = bench.table("sweep", bars="share of the limit")
    table.note = f"`dgemm` ran at {rate / 1e9:.0f} GFLOP/s."
    for name, values in CHANGES.items():
        for value in values:
            label = f"{SYMBOLS[name]}={value:,}" if name in SYMBOLS else value
            if not bench.wants(label):
                continue
            wanted = replace(BASE, **{name: value})
            problem = bench.sized(wanted)
            store = bench.store(*problem.data()) if wanted.rows >= ON_DISK else None
            seconds = bench.call("dsgp", "evaluation", problem, bench.budget / 4, store)["seconds"]
            label += ", zarr" if store else ""
            share = problem.flops / rate / seconds
            cells = {"change": label, "time": duration(seconds)}
            cells["ns a row"] = f"{seconds / problem.rows * 1e9:,.0f}"
            table.add(cells | {"share of the limit": f"{share:.0%}"})
