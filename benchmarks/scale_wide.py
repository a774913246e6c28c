"""One evaluation with thousands of inducing points on two workers: its rate and its memory."""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import dsgp
from benchmarks import scale_tools as tools
from dsgp.kernels import SquaredExponential


def dgemm_rate(size: int = 3000) -> float:
    """The best flops a second of a large product on two threads."""
    a, best = np.random.default_rng(0).normal(size=(3, size, size)), np.inf
    with threadpool_limits(2, "blas"):
        for _ in range(3):
            began = time.perf_counter()
            np.matmul(a[0], a[1], out=a[2])
            best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the store")
    parser.add_argument("-m", type=int, default=4096)
    parser.add_argument("--rows", type=int, default=2**16)
    parser.add_argument("--memory", default="3GiB", help="each worker's limit")
    options = parser.parse_args()
    size, n = options.m, options.rows
    path, machine = tools.store(options.folder, n), dgemm_rate()
    gp = dsgp.SparseGP(
        kernel=SquaredExponential(lengthscale=0.8, variance=1.0),
        noise_variance=tools.NOISE**2,
        inducing=tools.rows(size, seed=0)[0],
        max_iter=0,
    ).fit(*tools.rows(256, seed=0))

    with tools.two_workers(options.memory) as client, tools.timed_passes(n) as passes:
        workers, began = client.run(os.getpid), time.perf_counter()
        gp.objective(path, gradient=True, client=client)
        seconds = time.perf_counter() - began
        assert client.run(os.getpid) == workers, "a worker was restarted"
        worker = max(map(tools.peak_mib, workers.values()))
    in_passes, flops = sum(map(sum, passes.values())), 7 * size**2 * n
    tools.print_table(
        [f"M = {size:,}, {n:,} rows", ""],
        ["one evaluation", f"{seconds:.1f} s, of which {seconds - in_passes:.1f} s on the driver"],
        ["`dgemm` on both cores", f"{machine / 1e9:.0f} GFLOP/s"],
        ["7 M² N flops over the two passes' time", f"{flops / in_passes / machine:.0%} of that"],
        ["the same over the whole evaluation's", f"{flops / seconds / machine:.0%}"],
        ["peak memory of driver and scheduler", f"{tools.peak_mib():,.0f} MiB"],
        [f"peak memory of a worker limited to {options.memory}", f"{worker:,.0f} MiB"],
    )


if __name__ == "__main__":
    main()
