"""One objective and gradient on arrays in memory, against the fastest peer."""

from benchmarks.problem import Problem
from benchmarks.sections.races import PEERS, Races

#: GPy and GPJax are far behind GPflow where all four run, so they are spared the other problems.
FASTER = ("GPflow", "GPyTorch")
#: Each problem, its peers and any target. Only GPflow and GPy have fitc.
CASES = [
    (Problem(size=128), PEERS, 4),
    (Problem(size=256), FASTER, 4),
    (Problem(size=128, method="fitc"), ("GPflow", "GPy"), 3),
    (Problem(size=256, method="fitc"), ("GPflow",), 3),
    (Problem(size=128, kernel="Matern12"), FASTER, 2.5),
    (Problem(size=128, kernel="Matern52"), PEERS, 2.5),
    (Problem(size=128, kernel="SquaredExponential + Matern32"), FASTER, 2.5),
    (Problem(size=128, kernel="SquaredExponential * Matern32"), FASTER, 2.5),
    (Problem(200, size=16), PEERS, None),
    (Problem(1000, size=256), PEERS, None),
    (Problem(5000, size=2048), FASTER, None),
    (Problem(size=16), PEERS, None),
    (Problem(inputs=1, size=128), FASTER, None),
    (Problem(inputs=100, size=128), FASTER, None),
]


def measure(bench):
    table = Races()
    for problem, peers, target in CASES:
        problem = bench.sized(problem)
        table.race(str(problem), bench.evaluations(problem, peers), target)
    return table
