"""Large evaluations against the arithmetic floor, and a cluster against threads."""

from benchmarks.problem import Problem
from benchmarks.report import Table, duration

LEAST_SHARE, MOST_OVERHEAD = 0.85, 0.10
METHODS = ("vfe", "tight", "fitc")
LARGE = [Problem(size=size, method=method) for size in (512, 1024) for method in METHODS]
LONG = [Problem(400_000, size=512, method="tight"), Problem(4_000_000, size=128, method="tight")]


def measure(bench):
    table, rates = Table(), [bench.dgemm_rate()]

    def add(problem, seconds, against, reference, *verdict):
        cells = {"problem": problem, "dsgp": seconds, "against": against, "result": reference}
        table.add(cells, *verdict)

    for problem in map(bench.sized, LARGE):
        seconds = bench.evaluations(problem, [])["dsgp"]["seconds"]
        rates.append(bench.dgemm_rate())  # a shared machine's speed drifts
        floor = problem.flops / max(rates[-2:])
        share = floor / seconds
        verdict = f"{LEAST_SHARE:.0%}", share >= LEAST_SHARE
        result = f"{share:.0%} of the limit"
        add(problem, duration(seconds), f"the floor, {duration(floor)}", result, *verdict)
    span = f"{min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f}"
    table.note = (
        f"`dgemm` ran at {span} GFLOP/s. A row takes the better of its rates before and after."
    )
    for problem in map(bench.sized, LONG):
        store = bench.store(*problem.data())
        threads, cluster = (
            bench.evaluations(problem, [], store=store, workers=workers)["dsgp"]["seconds"]
            for workers in (0, 2)
        )
        overhead = cluster / threads - 1
        verdict = f"within {MOST_OVERHEAD:.0%}", overhead <= MOST_OVERHEAD
        times = f"a cluster, {duration(cluster)}", f"threads, {duration(threads)}"
        add(f"{problem}, zarr", *times, f"{overhead:+.0%} in time", *verdict)
    return table
