"""Default fits of 10 and 100 million rows from disk, on two workers of 1 GiB each."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import dsgp
from benchmarks import scale_tools as tools

LINES = {
    "fit": ("whole fit, s", ".0f"),
    "evaluation": ("one evaluation on all rows, s", ".1f"),
    "ratio": ("the fit, in such evaluations", ".1f"),
    "count": ("evaluations on all rows that it made", ".0f"),
    "first": ("pass 1, s per million rows", ".3f"),
    "second": ("pass 2, s per million rows", ".3f"),
    "driver": ("peak memory of driver and scheduler, MiB", ".0f"),
    "worker": ("peak memory of a worker, MiB", ".0f"),
    "rmse": (f"held-out RMSE (the noise is {tools.NOISE})", ".4f"),
}


def measure(path: str, n: int, size: int) -> dict[str, float]:
    """One fit. Its own passes over all rows are timed, so none is added."""
    gp = dsgp.SparseGP(size, verbose=True)
    with tools.two_workers("1GiB") as client, tools.timed_passes(n) as passes:
        workers, began = client.run(os.getpid), time.perf_counter()
        gp.fit(path, client=client)
        seconds = time.perf_counter() - began
        assert client.run(os.getpid) == workers, "a worker was restarted"
        peaks = {"driver": tools.peak_mib(), "worker": max(map(tools.peak_mib, workers.values()))}
    assert gp.n_rows_ == gp.history_[-1]["rows"] == n
    first = median(passes["first_pass"] + passes["unwhitened_pass"])
    second = median(passes["second_pass"] + passes["folded_pass"])
    return peaks | {
        "fit": seconds,
        "evaluation": first + second,
        "ratio": seconds / (first + second),
        "count": len(passes["second_pass"] + passes["folded_pass"]),
        "first": 1e6 * first / n,
        "second": 1e6 * second / n,
        "rmse": gp.evaluate(*tools.rows(100_000, seed=0))["rmse"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores: 72 MB a million rows")
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--size", type=int, default=128, help="the inducing points")
    options = parser.parse_args()
    results = []
    for n in (10**6 * millions for millions in options.millions):
        # A new driver for each size, so that its peak is that fit's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
            path = tools.store(options.folder, n)
            results.append(driver.submit(measure, path, n, options.size).result())
        print(n, results[-1], file=sys.stderr, flush=True)
    tools.print_table(
        ["", *(f"{millions} million rows" for millions in options.millions)],
        *([name, *(format(r[key], form) for r in results)] for key, (name, form) in LINES.items()),
    )


if __name__ == "__main__":
    main()
