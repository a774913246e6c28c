"""One objective and gradient of `fitc`, beside GPflow, which is the fastest peer that has it."""

from benchmarks.problem import Problem
from benchmarks.report import timing

#: The rows, the inputs and the inducing points.
SHAPES = (100_000, 8, 128), (100_000, 8, 256), (430_000, 19, 173), (20_000, 3, 64), (5000, 8, 1024)


def measure(bench):
    table = bench.table("fitc")
    for rows, inputs, size in SHAPES:
        if bench.wants(problem := Problem(rows, inputs=inputs, size=size, method="fitc")):
            found = bench.evaluations(problem := bench.sized(problem), ("GPflow",))
            ratio = found["GPflow"]["seconds"] / found["dsgp"]["seconds"]
            times = {name: timing(each) for name, each in found.items()}
            table.add({"work": problem, **times, "times as fast": f"{ratio:.2f}"})
