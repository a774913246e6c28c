"""The options that choose where a command runs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import click

from dsgp.cli.options import Command, say, stacked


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
            default=60,
            show_default=True,
            metavar="SECONDS",
            help="How long to wait for the scheduler and the workers.",
        ),
    )
    @wraps(command)
    def placed(
        workers: int | None,
        scheduler: str | None,
        scheduler_file: str | None,
        wait_for_workers: int,
        wait_timeout: float,
        **rest: Any,
    ) -> Any:
        if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
            raise click.UsageError("give only one of --workers, --scheduler and --scheduler-file")
        if not (workers or scheduler_file):
            scheduler = scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
        where = connect(workers, scheduler, scheduler_file, wait_for_workers, wait_timeout)
        return command(connect=where, **rest)

    return placed


@contextmanager
def connect(
    workers: int | None,
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    wanted: int = 1,
    timeout: float = 60,
) -> Iterator[Any]:
    if not (workers or scheduler or scheduler_file):
        yield None
        return
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if workers:
            # Whoever reaches a scheduler can run code on it, so every port is on loopback.
            scheduler = stack.enter_context(
                LocalCluster(
                    n_workers=workers,
                    threads_per_worker=max(CPU_COUNT // workers, 1),
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    silence_logs=logging.CRITICAL,
                )
            )
        client = stack.enter_context(
            Client(scheduler, scheduler_file=scheduler_file, timeout=timeout)
        )
        client.wait_for_workers(wanted, timeout=timeout)
        threads = client.nthreads()
        say(f"{len(threads)} workers, {sum(threads.values())} threads")
        yield client
