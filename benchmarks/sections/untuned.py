"""`VecchiaGP()` beside LightGBM on data that played no part in the choice of dsgp's defaults."""

from functools import partial

from sklearn.datasets import make_friedman3

from benchmarks import datasets
from benchmarks.sections.accuracy import RATIO, compared

#: These sets are small, so more of their rows are held out.
SHARE = 0.25
_from_r = partial(datasets.from_r, share=SHARE)
SETS = {
    "quakes, a map": partial(_from_r, "datasets/quakes", "depth", "mag|stations"),
    "ames, a wide table": partial(_from_r, "modeldata/ames", "Sale_Price"),
    "College, a small table": partial(_from_r, "ISLR/College", "Outstate"),
    "Computers, discrete inputs": partial(_from_r, "Ecdat/Computers", "price"),
    "friedman3, a simulator": lambda: datasets.held_out(
        *make_friedman3(5000, noise=0.02, random_state=0), share=SHARE
    ),
}


def measure(bench):
    table = bench.table("untuned", ratio=RATIO)
    for name in filter(bench.wants, SETS):
        split = bench.shortened(SETS[name]())
        found = [bench.call(library, "fit", split) for library in ("vecchia", "LightGBM")]
        table.add(compared(name, split, split.y.std(), *found))
