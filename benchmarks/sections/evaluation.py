"""One objective and gradient on arrays in memory, against the fastest peer."""

from benchmarks.problem import Problem
from benchmarks.sections.races import PEERS, race

#: GPy and GPJax are far behind GPflow where all four run, so they are spared the other problems.
FASTER = ("GPflow", "GPyTorch")
#: Each problem and its peers. Only GPflow and GPy have fitc.
CASES = [
    (Problem(size=128), PEERS),
    (Problem(size=256), FASTER),
    (Problem(size=128, method="fitc"), ("GPflow", "GPy")),
    (Problem(size=256, method="fitc"), ("GPflow",)),
    (Problem(size=128, kernel="Matern12"), FASTER),
    (Problem(size=128, kernel="Matern52"), PEERS),
    (Problem(size=128, kernel="SquaredExponential + Matern32"), FASTER),
    (Problem(size=128, kernel="SquaredExponential * Matern32"), FASTER),
    (Problem(200, size=16), PEERS),
    (Problem(1000, size=256), PEERS),
    (Problem(5000, size=2048), FASTER),
    (Problem(size=16), PEERS),
    (Problem(inputs=1, size=128), FASTER),
    (Problem(inputs=100, size=128), FASTER),
]


def measure(bench):
    table = bench.table("evaluation", bars="times as fast")
    for problem, peers in CASES:
        if bench.wants(problem):
            problem = bench.sized(problem)
            table.add(race(problem, bench.evaluations(problem, peers)))
