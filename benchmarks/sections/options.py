"""`SparseGP` with a chosen kernel, or with other noise, beside the same model without."""

import dsgp
from benchmarks.sections import accuracy, density, fits


def measure(bench):
    kernels, noises = bench.table("auto", ratio="auto over default"), bench.table("noises")
    bench.versions["options"] = f"dsgp {dsgp.__version__}"
    for name, rows, size in filter(lambda case: bench.wants(case[0]), fits.CASES):
        split = bench.shortened(bench.split(name, rows))
        auto, plain = (
            density.scores(dsgp.SparseGP(bench.size(size), kernel=kernel), [split], 1)["RMSE"]
            for kernel in ("auto", None)
        )
        label = f"{name}, N={len(split.y):,}, M={size}"
        cells = {"auto": f"{auto:.4f}", "default": f"{plain:.4f}"}
        kernels.add({"data": label} | cells | {"auto over default": f"{auto / plain:.3f}"})

    def add(name, splits, unit, size, **options):
        words = ", ".join(f'{key}="{value}"' for key, value in options.items())
        found = density.scores(dsgp.SparseGP(bench.size(size), **options), splits, unit)
        cells = {key: f"{value:.3f}" for key, value in found.items()}
        noises.add({"fit": f"{name}, `SparseGP({size}, {words})`"} | cells)

    if bench.wants("mcycle"):
        splits = density.splits_of(bench.data, "mcycle")
        for options in ({"noise": "varying"}, {"method": "fitc"}):
            add("mcycle", splits, splits[0].y.std(), 20, **options)
    for name in filter(bench.wants, ("power", accuracy.WILD)):
        split, unit = accuracy.rows_of(bench, name)
        for noise in ("student-t", "gaussian"):
            add(name, [split], unit, 64, noise=noise)
