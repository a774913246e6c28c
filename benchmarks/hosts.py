"""A fit over TLS on hosts with their own addresses, one of which is cut off in a pass.

The hosts are network namespaces, joined only to each other. Needs Linux, root and iproute2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from distributed import Client

import dsgp
from benchmarks import scale_tools as tools

ROWS, WORKERS, SCHEDULER = 2 * 10**6, 3, "tls://10.77.0.1:8786"


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def network() -> Iterator[list[str]]:
    """The names of a head, which holds the bridge, and of the workers' hosts."""
    head, *others = hosts = [f"dsgp-{os.getpid()}-{i}" for i in range(WORKERS + 1)]
    with ExitStack() as stack:
        for host in hosts:
            ip(f"netns add {host}")
            stack.callback(ip, f"netns delete {host}")
        ip(f"-n {head} link add eth0 type bridge")
        for i, host in enumerate(others):
            ip(f"-n {head} link add port{i} up master eth0 type veth peer name eth0 netns {host}")
        for i, host in enumerate(hosts):
            ip(f"-n {host} address add 10.77.0.{i + 1}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")
            ip(f"-n {host} link set lo up")
        yield hosts


def drive(path: str) -> None:
    """On the head: fit on the hosts, pulling one's cable, then on threads, and compare."""
    cut = threading.Timer(0.2, ip, ["link set port0 down"])

    def watch(record: dict[str, Any]) -> None:
        if record["rows"] == ROWS and cut.ident is None:
            cut.start()

    gp = dsgp.SparseGP(64, max_iter=3)
    with Client(SCHEDULER, set_as_default=False) as client:
        client.wait_for_workers(WORKERS, timeout=120)
        before = sorted(client.nthreads())
        gp.fit(path, client=client, callback=watch)
        after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    alone = dsgp.SparseGP(64, max_iter=3).fit(path)
    same = gp.objective_ == alone.objective_ and (gp.inducing_ == alone.inducing_).all()
    stall = max(b["seconds"] - a["seconds"] for a, b in pairwise(gp.history_))
    tools.print_table(
        ["", ""],
        ["workers at the start", ", ".join(before)],
        ["at the end, with their tasks", ", ".join(f"{w} ({n})" for w, n in after.items())],
        ["the iteration that held the cut", f"{stall:.0f} s"],
        ["the same bits as on threads", "yes" if same else "no"],
    )
    assert same and len(after) == WORKERS - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the store")
    parser.add_argument("--drive", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    path = tools.store(options.folder, ROWS)
    if options.drive:
        return drive(path)
    with network() as (head, *others), tempfile.TemporaryDirectory() as keys, ExitStack() as stack:
        subprocess.run([Path(__file__).parents[1] / "deploy/make-tls.sh", f"{keys}/a"], check=True)
        env = os.environ | tools.MALLOC | {"DASK_CONFIG": f"{keys}/a/dask.yaml"}

        def start(host: str, *module: str, **streams: Any) -> subprocess.Popen[bytes]:
            command = "ip", "netns", "exec", host, sys.executable, "-m", *module
            process = subprocess.Popen(command, env=env, **streams)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        quiet, local = {"stderr": subprocess.DEVNULL}, ("--dashboard-address", "127.0.0.1:0")
        start(head, "dask", "scheduler", "--host", SCHEDULER, *local, **quiet)
        for host in others:
            start(host, "dask", "worker", SCHEDULER, "--nthreads=1", "--no-nanny", *local, **quiet)
        sys.exit(start(head, "benchmarks.hosts", str(options.folder), "--drive").wait(600))


if __name__ == "__main__":
    main()
