"""What default fits find, against published and known answers."""

import numpy as np

import dsgp
from benchmarks import datasets
from benchmarks.report import duration

#: Titsias 2009, on snelson1d with the targets centred.
EXACT, BOUND = -55.5647, -55.5708
#: An input counts as found if its `relevance_` is above this.
THRESHOLD = 0.05


def measure(bench):
    table = bench.table("quality")
    bench.versions["dsgp"] = bench.call("dsgp", "versions")
    parts = {"snelson1d": _snelson, "pumadyn32nm": _pumadyn, "kin40k": _kin40k, "era5": _era5}
    for name in filter(bench.wants, parts):
        for fit, result in parts[name](bench):
            table.add({"fit": fit, "result": result})


def _snelson(bench):
    x, y = datasets.raw(bench.data, "snelson1d")
    exact = dsgp.ExactGP().fit(x, y).objective_
    yield "snelson1d, `ExactGP`", f"log evidence {exact:.4f}; published {EXACT}"
    bound = dsgp.SparseGP(15, method="vfe").fit(x, y).objective_
    yield "snelson1d, vfe, M=15", f"bound {bound:.4f}; published {BOUND}"


def _pumadyn(bench):
    path = bench.file(bench.split("pumadyn32nm"))
    seeds = range(1 if bench.quick else 5)
    for method in ("tight", "fitc"):
        fits = [bench.call("dsgp", "fit", path, 25, method=method, random_state=s) for s in seeds]
        errors = [fit["rmse"] for fit in fits]
        found = sorted({tuple(np.flatnonzero(np.array(f["relevance"]) > THRESHOLD)) for f in fits})
        inputs = " or ".join(", ".join(map(str, columns)) for columns in found)
        yield (
            f"pumadyn32nm, {method}, M=25, {len(seeds)} seeds",
            f"RMSE {min(errors):.4f} to {max(errors):.4f}; inputs {inputs}",
        )


def _kin40k(bench):
    split = bench.split("kin40k")
    yield _default(bench, "kin40k", split, 256)
    few, size = split.subset(2000), bench.size(300)
    exact = dsgp.ExactGP().fit(few.x, few.y)
    held = {"kernel": exact.kernel_, "noise_variance": exact.noise_variance_}
    spgp = dsgp.SparseGP(size, method="fitc", fixed=("kernel", "noise"), **held)
    spgp.fit(split.x, split.y)
    ours, theirs = (gp.evaluate(split.x_test, split.y_test)["rmse"] ** 2 for gp in (spgp, exact))
    fit = f"kin40k, fitc, M={size}, with the hyperparameters of `ExactGP` on {len(few.y):,} rows"
    yield fit, f"MSE {ours:.4f}; that GP has {theirs:.4f}"


def _era5(bench):
    yield _default(bench, "era5", bench.split(datasets.ERA5), 128)


def _default(bench, name, split, size):
    size = bench.size(size)
    fit = bench.call("dsgp", "fit", bench.file(split), size, bench.store(split.x, split.y))
    result = f"RMSE {fit['rmse']:.4f} in {duration(fit['seconds'])}"
    return f"{name} from zarr, N={len(split.y):,}, M={size}", result
