"""A rehearsal of `VecchiaGP`'s sort and pass, for a billion rows on 1,000 cores.

The driver runs dsgp's own code, and its graphs run on a real scheduler and real worker processes.
But each task sleeps for as long as its rows would take, and returns a result of the real size.
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask

import dsgp
from benchmarks import scale_standin as standin
from benchmarks import scale_tools as tools
from benchmarks.scale_tools import CORES, N_INPUTS, ROWS
from dsgp.approximations import vecchia
from dsgp.approximations.vecchia import tiling
from dsgp.data import as_source
from dsgp.passes import Passes, layout, shuffle
from dsgp.training.data import SCAN_SIZE

#: Each step's job, with its module and what it does.
STEPS = {
    "_thinned": (tiling, "drawing the sample that places the buckets"),
    "_spill": (shuffle, "sorting into groups of buckets"),
    "_spill_again": (shuffle, "sorting each group into buckets"),
    "_build_tiles": (tiling, "writing the tiles"),
    "_sum_over_tile": (vecchia, "the pass over the tiles"),
}


def sort_and_pass(posterior: Any, passes: Passes, folder: Path) -> tiling.Tiling:
    empty = tiling.Tiling.empty(posterior.tiling.space, folder)
    tiles = empty.extended(passes, None, N_INPUTS)
    job = partial(vecchia.first_pass, posterior.prior)
    vecchia.sum_over_blocks(tiles, posterior.n_neighbors, passes.client, job)
    return tiles


def costs(posterior: Any, passes: Passes, folder: Path) -> dict[str, float]:
    """Each step's CPU seconds for a row, on real rows."""
    found: Counter[str] = Counter()

    def timed(name: str, job: Any, *arguments: Any) -> Any:
        began = time.process_time()
        result = job(*arguments)
        found[name] += (time.process_time() - began) / passes.n_rows
        return result

    with ExitStack() as stack, dask.config.set(scheduler="sync"):
        stack.enter_context(mock.patch.object(shuffle, "_MOST_SLICES", 0))  # for both rounds
        for name, (module, _) in STEPS.items():
            job = partial(timed, name, getattr(module, name))
            stack.enter_context(mock.patch.object(module, name, job))
        sort_and_pass(posterior, passes, folder)
    return found


def rehearse(folder: Path, count: int) -> None:
    posterior = dsgp.VecchiaGP().fit(*tools.rows(20_000, seed=0))._model.posterior
    source, size = as_source(tools.store(folder, 10**6), target=True), posterior.prior.n_inducing
    per_row = costs(posterior, Passes(source, SCAN_SIZE), folder)
    sizes = {
        "_thinned": (ROWS // len(layout.leaves(ROWS, SCAN_SIZE)), N_INPUTS),
        "_spill": (tiling._TILES_A_BUCKET * posterior.tiling._capacity(N_INPUTS),),
        "_sum_over_tile": (size,),
    }
    with tools.many_workers(count) as client, ExitStack() as stack:
        Passes(source, 512, client=client, n_rows=ROWS // 100).reduce(standin.nothing, cost=5)
        stack.enter_context(mock.patch.object(tiling, "check_disk"))
        for name, (module, _) in STEPS.items():
            job = partial(getattr(standin, name[1:]), per_row[name], *sizes.get(name, ()))
            stack.enter_context(mock.patch.object(module, name, job))
        passes = Passes(source, SCAN_SIZE, client=client, n_rows=ROWS)
        before, began = tools.meters(client), time.process_time()
        tiles = sort_and_pass(posterior, passes, folder)
        driver = time.process_time() - began
        taken, tasks, cpu, sent = tools.meters(client) - before

    work = ROWS * sum(per_row.values())
    tools.print_table(
        [f"a row on one core, with M = {size} and {posterior.n_neighbors} neighbours", "µs"],
        *([what, f"{1e6 * per_row[name]:.2f}"] for name, (_, what) in STEPS.items()),
    )
    tools.print_table(
        [f"rehearsed on {count} workers of {CORES // count} threads", ""],
        ["tiles", f"{len(tiles.tiles):,}"],
        ["tasks", f"{tasks:,.0f}"],
        ["the scheduler's CPU time", f"{cpu:.1f} s"],
        ["the driver's CPU time", f"{driver:.1f} s"],
        ["the driver's peak memory", f"{tools.peak_mib():,.0f} MiB"],
        ["sent by workers, in all", f"{sent / 2**20:,.0f} MiB"],
        ["the sort and the pass", f"{taken:.0f} s, against {work / CORES:.0f} s with no overhead"],
    )
    tools.print_estimate("the sort and the pass", work, taken - work / CORES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores")
    parser.add_argument("--workers", type=int, default=20, help="processes in the rehearsal")
    options = parser.parse_args()
    rehearse(options.folder, options.workers)


if __name__ == "__main__":
    main()
