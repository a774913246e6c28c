"""Large evaluations against the arithmetic floor, and a cluster against threads."""

from benchmarks.problem import Problem
from benchmarks.report import duration

METHODS = ("vfe", "tight", "fitc")
LARGE = [Problem(size=size, method=method) for size in (512, 1024) for method in METHODS]
LONG = [Problem(400_000, size=512, method="tight"), Problem(4_000_000, size=128, method="tight")]


def measure(bench):
    table, rates = bench.table("floor"), [bench.dgemm_rate()]

    def add(problem, seconds, against, result):
        span = f"{min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f} GFLOP/s"
        table.note = f"`dgemm` ran at {span}. A row takes the better of its rates before and after."
        table.add({"problem": problem, "dsgp": seconds, "against": against, "result": result})

    for problem in map(bench.sized, filter(bench.wants, LARGE)):
        seconds = bench.evaluations(problem, [])["dsgp"]["seconds"]
        rates.append(bench.dgemm_rate())  # a shared machine's speed drifts
        floor = problem.flops / max(rates[-2:])
        result = f"{floor / seconds:.0%} of the limit"
        add(problem, duration(seconds), f"the floor, {duration(floor)}", result)
    for problem in map(bench.sized, filter(bench.wants, LONG)):
        store = bench.store(*problem.data())
        threads, cluster = (
            bench.evaluations(problem, [], store=store, cluster=cluster)["dsgp"]["seconds"]
            for cluster in (False, True)
        )
        times = f"a cluster, {duration(cluster)}", f"threads, {duration(threads)}"
        add(f"{problem}, zarr", *times, f"{cluster / threads - 1:+.0%} in time")
