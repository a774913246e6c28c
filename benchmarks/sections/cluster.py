"""One evaluation from zarr on two worker processes, against GPflow on arrays in memory."""

from benchmarks.problem import Problem
from benchmarks.report import Table, timing

TARGETS = {"vfe": 3, "fitc": 2.2}
MOST_MIB = 500


def measure(bench):
    table = Table()
    for method, target in TARGETS.items():
        problem = bench.sized(Problem(200_000, size=512, method=method))
        store = bench.store(*problem.data())
        ours, theirs = bench.evaluations(problem, ["GPflow"], store=store, workers=2).values()
        bench.stop("GPflow")
        ratio = theirs["seconds"] / ours["seconds"]
        cells = {
            "problem": problem,
            "dsgp": timing(ours),
            "GPflow": timing(theirs),
            "times as fast": f"{ratio:.2f}",
            "each worker's peak": " and ".join(f"{mib:.0f}" for mib in ours["mib"]) + " MiB",
            "GPflow's peak": f"{theirs['mib']:,.0f} MiB",
        }
        met = ratio >= target and max(ours["mib"]) < MOST_MIB
        table.add(cells, f"{target} times, under {MOST_MIB} MiB", met)
    return table
