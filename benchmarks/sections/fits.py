"""A whole default fit, against GPflow's SGPR as a careful user runs it."""

from benchmarks.report import timing

#: Each data set, its training rows (None for all) and M.
CASES = [
    ("pumadyn32nm", None, 25),
    ("kin40k", None, 256),
    ("pol", None, 256),
    ("elevators", None, 128),
    ("protein", None, 128),
    ("power", None, 128),
    ("heaton_satellite", 30_000, 128),
    ("protein", None, 16),
    ("protein", 1000, 256),
    ("kin40k", 1000, 128),
    ("kin40k", 1000, 32),
    ("pol", 1000, 64),
    ("elevators", 1000, 64),
    ("power", 1000, 64),
]


def measure(bench):
    table = bench.table("fits", ratio="times as fast", bars="times as fast")
    for name, rows, size in CASES:
        split, size = bench.split(name, rows), bench.size(size)
        label = f"{name}, N={len(split.y):,}, M={size}"
        if not bench.wants(label):
            continue
        path = bench.file(split)
        ours = bench.call("dsgp", "fit", path, size)
        theirs = bench.call("GPflow", "fit", path, size, iterations=3 if bench.quick else 500)
        cells = {
            "data": label,
            "dsgp": timing(ours),
            "GPflow": timing(theirs),
            "times as fast": f"{theirs['seconds'] / ours['seconds']:.1f}",
            "RMSE, dsgp / GPflow": f"{ours['rmse']:.4f} / {theirs['rmse']:.4f}",
            "NLPD, dsgp / GPflow": f"{ours['nlpd']:.3f} / {theirs['nlpd']:.3f}",
        }
        table.add(cells)
