"""What the scale benchmarks share: generated stores, a small cluster, and meters."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import numpy as np
import zarr
from distributed import Client, LocalCluster
from zarr.codecs import BloscCodec, Crc32cCodec

from dsgp.passes import Passes

N_INPUTS, NOISE, _CHUNK = 8, 0.1, 100_000
#: The size of a rehearsal.
ROWS, CORES = 10**9, 1000
#: The allocator's settings that docs/clusters.md advises for workers.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": "67108864", "MALLOC_MMAP_THRESHOLD_": "33554432"}


def rows(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function in which the eight inputs matter less and less, plus noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, N_INPUTS))
    y = np.sin(3 * x[:, 0] + x[:, 1]) + x[:, 1] * x[:, 2] + x[:, 3:] ** 2 @ 0.5 ** np.arange(1, 6)
    return x, y + NOISE * rng.normal(size=n)


def store(folder: Path, n: int, draw: Callable[[int, int], Any] = rows) -> str:
    """The path of a store of n rows from `draw`, compressed and checksummed, written only once.

    A smaller store holds the first rows of a larger one.
    """
    path = folder / f"{draw.__name__}-{n}.zarr"
    if not path.exists():
        draft, width = path.with_suffix(".draft"), draw(1, 0)[0].shape[1]
        group = zarr.open_group(draft, mode="a")
        options = {"dtype": "float64", "compressors": [BloscCodec(cname="lz4"), Crc32cCodec()]}
        x = group.require_array("X", shape=(n, width), chunks=(_CHUNK, width), **options)
        y = group.require_array("y", shape=(n,), chunks=(_CHUNK,), **options)
        for start in range(0, n, _CHUNK):
            if not (draft / f"y/c/{start // _CHUNK}").exists():  # else left by an earlier call
                span = slice(start, start + _CHUNK)
                x[span], y[span] = draw(min(_CHUNK, n - start), start + 1)
        draft.rename(path)
    return str(path)


@contextmanager
def two_workers(memory_limit: str | None) -> Iterator[Client]:
    """Two worker processes of one thread, with Dask's default settings but for `MALLOC`."""
    with (
        dask.config.set({f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in MALLOC.items()}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def many_workers(count: int) -> Iterator[Client]:
    """A scheduler and this many worker processes on loopback, with `CORES` threads in all."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        file = f"{folder}/scheduler.json"

        def start(role: str, *options: str) -> None:
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = sys.executable, "-m", "dask", role, "--scheduler-file", file
            # Dask's profiler would wake each of the sleeping threads' processes 100 times a second.
            env = os.environ | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
            process = subprocess.Popen(
                [*command, *local, *options], stderr=subprocess.DEVNULL, env=env | MALLOC
            )
            stack.callback(process.wait)
            stack.callback(process.kill)

        start("scheduler", "--port", "0")
        for _ in range(count):
            start("worker", "--no-nanny", "--memory-limit", "0", "--nthreads", str(CORES // count))
        with Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=300)
            yield client


def meters(client: Client) -> np.ndarray:
    """The time, the scheduler's tasks and CPU seconds, and the bytes that workers have sent."""
    tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    cpu = client.run_on_scheduler(lambda: time.process_time())
    return np.array([time.perf_counter(), tasks, cpu, sum(sent.values())])


def peak_mib(pid: int | str = "self") -> float:
    """The most memory that a process has had resident. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def timed_passes(n_rows: int) -> Iterator[dict[str, list[float]]]:
    """Collects the seconds of each sum over n_rows rows, by its job's name, in order."""
    found: dict[str, list[float]] = defaultdict(list)
    reduce = Passes.reduce

    def timed(passes: Passes, job: Any, **options: Any) -> Any:
        began = time.perf_counter()
        result = reduce(passes, job, **options)
        if passes.n_rows == n_rows:
            found[getattr(job, "func", job).__name__].append(time.perf_counter() - began)
        return result

    with mock.patch.object(Passes, "reduce", timed):
        yield found


def print_table(header: Sequence[str], *lines: Sequence[str]) -> None:
    for line in (header, ["---"] * len(header), *lines):
        print("|", " | ".join(line), "|")
    print(flush=True)


def print_estimate(what: str, work: float, lost: float) -> None:
    """For `work` core-seconds, and the seconds that a rehearsal lost on top of them."""
    print_table(
        ["cores", f"{what} (estimate)", "efficiency (estimate)"],
        *(
            [f"{cores:,}", f"{work / cores + lost:.0f} s", f"{work / (work + lost * cores):.0%}"]
            for cores in (CORES // 10, CORES)
        ),
    )
