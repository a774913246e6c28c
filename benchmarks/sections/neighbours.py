"""`VecchiaGP` on a map: predictions beside GPBoost's, and the pass over tiles beside `dgemm`."""

import numpy as np

from benchmarks import datasets
from benchmarks.report import duration

#: The places that dsgp predicts, and those that GPBoost is timed on.
PLACES, PEER_PLACES = 1_000_000, 200_000


def measure(bench):
    table, split = bench.table("neighbours"), bench.split(datasets.HEATON)
    for library in ("vecchia", "GPBoost"):
        bench.call(library, "keep_model", split)

    def add(work, seconds, against, result):
        table.add({"work": work, "dsgp": duration(seconds), "against": against, "result": result})

    def predict(library, rows):
        x = np.random.default_rng(0).uniform(split.x.min(axis=0), split.x.max(axis=0), (rows, 2))
        return bench.call(library, "prediction", x, bench.budget / 2)

    if bench.wants(work := "one row with std"):
        ours, theirs = predict("vecchia", 1), predict("GPBoost", 1)
        add(work, ours, f"GPBoost, {duration(theirs)}", f"{theirs / ours:.1f} times as fast")
    if bench.wants(work := "a million rows with std"):
        many, few = (500, 100) if bench.quick else (PLACES, PEER_PLACES)
        ours, theirs = predict("vecchia", many), predict("GPBoost", few)
        against = f"GPBoost, {duration(theirs)} for {few:,} rows"
        add(work, ours, against, f"{theirs / few * many / ours:.1f} times as fast a row")
    if bench.wants("pass 1"):
        rate = bench.dgemm_rate()
        flops, *times = bench.call("vecchia", "tile_pass", bench.budget)
        works = "pass 1 over the tiles", "pass 1, inside the blocks"
        for work, seconds in zip(works, times, strict=True):
            against = f"`dgemm`, {rate / 1e9:.0f} GFLOP/s"
            add(work, seconds, against, f"{flops / seconds / rate:.0%} of its rate")
