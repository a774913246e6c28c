"""One evaluation from zarr on two worker processes, against GPflow on arrays in memory."""

from benchmarks.problem import Problem
from benchmarks.report import timing


def measure(bench):
    table = bench.table("cluster")
    for method in filter(bench.wants, ("vfe", "fitc")):
        problem = bench.sized(Problem(200_000, size=512, method=method))
        store = bench.store(*problem.data())
        ours, theirs = bench.evaluations(problem, ["GPflow"], store=store, cluster=True).values()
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
        table.add(cells)
