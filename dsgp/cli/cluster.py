"""The options that choose where a command runs."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from dsgp.cli.options import Command, say, stacked

_LOCAL_SETTINGS = {
    # Dask keeps its last thousand messages for debugging, and ours hold M x M matrices.
    "distributed.admin.low-level-log-length": 0,
    "distributed.worker.profile.enabled": False,  # sampling the stack slows a worker
    # Under Dask's own setting, glibc maps fresh pages for every temporary array of 128 KiB.
    # These are the values that it would grow to by itself.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
#: Workers ignore the signals that go to the whole process group: the command closes them in order.
_IGNORE_SIGNALS = """
import signal
for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
"""
#: The most seconds for one attempt to connect, and the seconds between two.
_CONNECT_SECONDS, _PAUSE_SECONDS = 30, 0.2


def options(command: Command) -> Command:
    """Adds the cluster options. The command gets `connect`, a context that gives a client."""

    @stacked(
        click.option(
            "--workers", type=click.IntRange(1), metavar="N", help="Start a local cluster of N."
        ),
        click.option(
            "--scheduler",
            metavar="ADDRESS",
            help="Run on this Dask cluster.  [default: $DASK_SCHEDULER_ADDRESS, or else threads]",
        ),
        click.option(
            "--scheduler-file", metavar="FILE", help="Or on the one that this file names."
        ),
        click.option(
            "--wait-for-workers",
            type=click.IntRange(1),
            default=1,
            show_default=True,
            metavar="N",
            help="Start once the cluster has N workers.",
        ),
        click.option(
            "--wait-timeout",
            type=click.FloatRange(0, min_open=True),
            metavar="SECONDS",
            help="How long to wait for the scheduler or for workers.  [default: 30]",
        ),
        click.option(
            "--device",
            type=click.Choice(["cpu", "cuda"]),
            help="Where blocks of rows are computed.  [default: $DASK_DSGP__DEVICE, or else cpu]",
        ),
    )
    @wraps(command)
    def with_connect(
        workers: int | None,
        scheduler: str | None,
        scheduler_file: str | None,
        wait_for_workers: int,
        wait_timeout: float | None,
        device: str | None,
        **rest: Any,
    ) -> Any:
        if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
            raise click.UsageError("give only one of --workers, --scheduler and --scheduler-file")
        if not (workers or scheduler_file):
            scheduler = scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
        if wait_for_workers > (workers or 1) and not (scheduler or scheduler_file):
            raise click.UsageError("--wait-for-workers needs --scheduler or --scheduler-file")
        if device:
            _choose_device(device)
        where = connect(workers, scheduler, scheduler_file, wait_for_workers, wait_timeout)
        return command(connect=where, **rest)

    return with_connect


def _choose_device(name: str) -> None:
    """Until the command ends."""
    import dask

    from dsgp.passes.devices import chosen_device

    click.get_current_context().with_resource(dask.config.set({"dsgp.device": name}))
    chosen_device()


@contextmanager
def connect(
    workers: int | None,
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    wanted: int = 1,
    timeout: float | None = None,
) -> Iterator[Any]:
    """A client of a cluster that has its workers, or None for threads."""
    if not (workers or scheduler or scheduler_file):
        yield None
        return
    import dask
    from distributed import Client

    from dsgp.passes.monitor import ClusterMonitor, configured_timeout

    with ExitStack() as stack:
        timeout = timeout or configured_timeout()
        stack.enter_context(dask.config.set({**_LOCAL_SETTINGS, "dsgp.timeout": timeout}))
        # Dask logs tracebacks for faults that it recovers from, or that end in our own message.
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        if workers:
            client = Client(stack.enter_context(_local_cluster(workers)))
        else:
            client = _remote_client(scheduler, scheduler_file, timeout)
        stack.callback(_close, client)
        threads = ClusterMonitor(client).workers(wanted)
        counts = {"worker": len(threads), "thread": sum(threads.values())}
        say(", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items()))
        yield client


def _local_cluster(workers: int) -> Any:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    # Whoever reaches a scheduler can run code on it, so every port is on loopback.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(CPU_COUNT // workers, 1),
        memory_limit=MEMORY_LIMIT // workers,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
        preload=[_IGNORE_SIGNALS],
    )


def _remote_client(address: str | None, scheduler_file: str | None, timeout: float) -> Any:
    """Connect to a scheduler that may still be starting, and may yet replace an old file."""
    from distributed import Client

    deadline = time.monotonic() + timeout
    while True:
        if scheduler_file:
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                address = json.loads(Path(scheduler_file).read_text())["address"]
        try:
            if address:
                return Client(address, timeout=min(timeout, _CONNECT_SECONDS))
        except OSError as error:
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"no Dask scheduler answered at {address} in {timeout:g} s "
                    f"({error.__cause__ or error}). Check that it is running, the address and "
                    "any TLS settings, or wait longer with --wait-timeout"
                ) from error
        if not address and time.monotonic() > deadline:
            raise FileNotFoundError(
                f"no scheduler wrote its address to {scheduler_file} in {timeout:g} s. Start "
                "`dask scheduler --scheduler-file` with that path, or wait longer with "
                "--wait-timeout"
            )
        time.sleep(_PAUSE_SECONDS)


def _close(client: Any) -> None:
    with suppress(OSError):  # the scheduler may already be gone
        client.close(timeout=5)
