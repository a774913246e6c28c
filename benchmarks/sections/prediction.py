"""Prediction with a standard deviation, and how soon the command line answers."""

import subprocess
import sysconfig
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.problem import Problem
from benchmarks.sections.races import PEERS, race
from benchmarks.timing import best_of

SMALL_FILE = 100


def measure(bench):
    table = bench.table("prediction", bars="times as fast")
    for rows, peers in [(1_000_000, ["GPflow"]), (1, PEERS)]:
        problem = bench.sized(Problem(rows))
        work = f"mean and std, N={problem.rows:,}, M={problem.size}"
        if not bench.wants(work):
            continue
        found = {
            library: bench.call(library, "prediction", problem, bench.budget)
            for library in ("dsgp", *peers)
        }
        stds = {library: result["std"] for library, result in found.items()}
        if not np.allclose(list(stds.values()), stds["dsgp"], rtol=1e-2):
            raise RuntimeError(f"the libraries' predictions differ: {stds}")
        table.add(race(work, found))

    def process(*command):
        run = partial(subprocess.run, command, check=True, capture_output=True)
        return {"seconds": best_of(run, 3 * bench.budget)[0]}

    problem, dsgp = bench.sized(Problem()), Path(sysconfig.get_path("scripts")) / "dsgp"
    model, out = bench.scratch / "model.dsgp", bench.scratch / "out.zarr"
    bench.call("dsgp", "save", problem, str(model))
    predicting = [
        "predict",
        model,
        bench.store(*problem.data(SMALL_FILE)),
        "-o",
        out,
        "--overwrite",
    ]
    importing = {"GPyTorch": process(bench.python("GPyTorch"), "-c", "import gpytorch")}
    for work, arguments in [
        ("`dsgp --help`", ["--help"]),
        (f"`dsgp predict` on {SMALL_FILE} rows of zarr", predicting),
    ]:
        if bench.wants(work):
            found = {"dsgp": process(dsgp, *arguments)} | importing
            table.add(race(f"{work}, against `import gpytorch`", found))
