"""What a cluster costs: on two workers, and in a rehearsal of a billion rows on 1,000 cores.

The rehearsal runs dsgp's own graphs on a real scheduler and real worker processes. Each task sleeps
for as long as its rows would take, and parameters and sums of the real sizes cross the sockets.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import dsgp
from benchmarks import scale_standin as standin
from benchmarks import scale_tools as tools
from benchmarks.scale_tools import CORES, ROWS
from dsgp.data import as_source
from dsgp.passes import Passes, layout

SIZE = 512


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def model(size: int) -> Any:
    return dsgp.SparseGP(size, max_iter=0).fit(*tools.rows(4 * size, seed=0))


def against_threads(folder: Path) -> None:
    path, gp = tools.store(folder, 2 * 10**6), model(128)
    with tools.two_workers("1GiB") as client:
        empty = partial(Passes(as_source(path, target=True), 128, client=client).reduce, cost=2)
        empty(standin.nothing)
        overhead = median(seconds(lambda: empty(standin.nothing)) for _ in range(20))
        pairs = [
            [seconds(partial(gp.objective, path, gradient=True, client=c)) for c in (None, client)]
            for _ in range(3)
        ]
    threads, workers = np.median(pairs, axis=0)
    tools.print_table(
        ["two workers", ""],
        ["a pass that does nothing", f"{1000 * overhead:.0f} ms"],
        ["an evaluation, 2 million rows, M = 128", f"{workers:.2f} s; on threads {threads:.2f} s"],
    )


def costs(folder: Path, n: int = 200_000) -> tuple[list[float], float]:
    """Each pass's seconds for a row on one of two busy cores, and the driver's own seconds."""
    path, gp = tools.store(folder, n), model(SIZE)
    with tools.timed_passes(n) as passes:
        total = seconds(partial(gp.objective, path, gradient=True))
    taken = [found[0] for found in passes.values()]
    return [2 * each / n for each in taken], total - sum(taken)


def rehearse(folder: Path, count: int) -> None:
    per_row, serial = costs(folder)
    source = as_source(tools.store(folder, 200_000), target=True)
    leaf_rows = ROWS / len(layout.leaves(ROWS, SIZE))
    with tools.many_workers(count) as client:
        Passes(source, SIZE, client=client, n_rows=ROWS // 100).reduce(standin.nothing, cost=5)
        passes = Passes(source, SIZE, client=client, n_rows=ROWS)
        before = tools.meters(client)
        for matrices, products, cost in zip((1, 2), (2, 5), per_row, strict=True):
            job = partial(standin.sleep, np.ones((matrices, SIZE, SIZE)), cost * leaf_rows)
            passes.reduce(job, cost=products)
        taken, tasks, cpu, sent = tools.meters(client) - before

    work = ROWS * sum(per_row)
    lost = taken - work / CORES + serial
    tools.print_table(
        [f"one evaluation, rehearsed on {count} workers of {CORES // count} threads", ""],
        ["a row's work on one core", f"{1e6 * sum(per_row):.1f} µs"],
        ["tasks", f"{tasks:,.0f}"],
        ["the scheduler's CPU time for a task", f"{1000 * cpu / tasks:.2f} ms"],
        ["sent by workers, in all", f"{sent / 2**20:,.0f} MiB"],
        ["the driver's own algebra", f"{serial:.2f} s"],
        ["the two passes", f"{taken:.1f} s, against {work / CORES:.1f} s with no overhead"],
    )
    tools.print_estimate("one evaluation", work, lost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores")
    parser.add_argument("--workers", type=int, default=20, help="processes in the rehearsal")
    parser.add_argument("--only", choices=["small", "rehearsal"])
    options = parser.parse_args()
    if options.only != "rehearsal":
        against_threads(options.folder)
    if options.only != "small":
        rehearse(options.folder, options.workers)


if __name__ == "__main__":
    main()
