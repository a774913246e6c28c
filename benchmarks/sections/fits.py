"""A whole default fit, against GPflow's SGPR as a careful user runs it."""

from statistics import geometric_mean

from benchmarks.report import Table, timing

#: Each data set, its training rows (None for all) and M.
CASES = [
    ("pumadyn32nm", None, 25),
    ("kin40k", None, 256),
    ("pol", None, 256),
    ("elevators", None, 128),
    ("protein", None, 128),
    ("power", None, 128),
    ("protein", None, 16),
    ("protein", 1000, 256),
    ("kin40k", 1000, 128),
    ("kin40k", 1000, 32),
    ("pol", 1000, 64),
    ("elevators", 1000, 64),
    ("power", 1000, 64),
]
LEAST_RATIO, MEAN_RATIO = 2, 5
MOST_RMSE, MOST_NLPD = 1.01, 0.02


def measure(bench):
    table, ratios = Table("times as fast as GPflow"), []
    for name, rows, size in CASES:
        split, size = bench.split(name, rows), bench.size(size)
        path = bench.file(split)
        ours = bench.call("dsgp", "fit", path, size)
        theirs = bench.call("GPflow", "fit", path, size, iterations=3 if bench.quick else 500)
        ratios.append(theirs["seconds"] / ours["seconds"])
        label = f"{name}, N={len(split.y):,}, M={size}"
        cells = {
            "data": label,
            "dsgp": timing(ours),
            "GPflow": timing(theirs),
            "times as fast": f"{ratios[-1]:.1f}",
            "RMSE, dsgp / GPflow": f"{ours['rmse']:.4f} / {theirs['rmse']:.4f}",
            "NLPD, dsgp / GPflow": f"{ours['nlpd']:.3f} / {theirs['nlpd']:.3f}",
        }
        accurate = ours["rmse"] <= MOST_RMSE * theirs["rmse"]
        accurate &= ours["nlpd"] <= theirs["nlpd"] + MOST_NLPD
        table.add(cells, f"{LEAST_RATIO}, as accurate", accurate and ratios[-1] >= LEAST_RATIO)
        table.bar(label, ratios[-1], LEAST_RATIO)
    mean = geometric_mean(ratios)
    table.add(
        {"data": "geometric mean", "times as fast": f"{mean:.1f}"}, MEAN_RATIO, mean >= MEAN_RATIO
    )
    table.bar("geometric mean", mean, MEAN_RATIO)
    return table
