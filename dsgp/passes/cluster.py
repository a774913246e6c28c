"""The two places where a graph runs: Dask's threads, and a `distributed` cluster."""

import sys
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

#: Seconds to wait on a cluster that has no workers, unless `dsgp.worker-timeout` is configured.
_WORKER_TIMEOUT = 60


class Runner(Protocol):
    remote: bool

    @property
    def threads(self) -> int: ...

    def keep(self, values: list[Any]) -> list[Any]:
        """Task arguments that stand for these values, without their being sent again."""

    def compute(self, graph: dict[Any, Any], keys: list[Any], spread: list[Any]) -> Sequence[Any]:
        """The values of `keys`. The tasks in `spread` do the work, and should go to all workers."""


def runner_for(client: Any) -> Runner:
    """The given client, else the current one, else this process's threads."""
    if client is None and "distributed" in sys.modules:
        from distributed import Client
        from distributed.worker import thread_state

        if not hasattr(thread_state, "execution_state"):  # a task that waited on tasks could hang
            try:
                client = Client.current()
            except ValueError:
                client = None
    return Threads() if client is None else Cluster(client)


class Threads:
    remote = False

    @cached_property
    def threads(self) -> int:
        import dask
        from dask.system import CPU_COUNT

        return int(dask.config.get("num_workers", None) or CPU_COUNT)

    def keep(self, values: list[Any]) -> list[Any]:
        return values

    def compute(self, graph: dict[Any, Any], keys: list[Any], spread: list[Any]) -> Sequence[Any]:
        import dask
        from dask import local, threaded

        chosen = dask.config.get("scheduler", None)
        if callable(chosen) and not hasattr(chosen, "__self__"):
            return chosen(graph, keys)
        serial = chosen in ("sync", "synchronous", "single-threaded")
        return local.get_sync(graph, keys) if serial else threaded.get(graph, keys)


class Cluster:
    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client

    @cached_property
    def workers(self) -> dict[str, int]:
        """Each worker's thread count, once there is a worker."""
        import dask

        timeout = dask.utils.parse_timedelta(
            dask.config.get("dsgp.worker-timeout", _WORKER_TIMEOUT)
        )
        deadline = time.monotonic() + timeout
        while not (workers := self.client.nthreads()):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"the cluster has had no workers for {timeout:g} s: start some, or wait for "
                    "them first with client.wait_for_workers (--wait-for-workers)"
                )
            time.sleep(0.1)
        return workers

    @property
    def threads(self) -> int:
        return sum(self.workers.values())

    def keep(self, values: list[Any]) -> list[Any]:
        # Not scattered: that would die with its worker, while a task can be run again.
        name = f"dsgp-rows-{uuid.uuid4().hex}"
        with _large_graphs():
            return [
                self.client.submit(
                    _identity, value, key=(name, i), workers=home, allow_other_workers=True
                )
                for i, (value, home) in enumerate(
                    zip(values, self._homes(len(values)), strict=True)
                )
            ]

    def compute(self, graph: dict[Any, Any], keys: list[Any], spread: list[Any]) -> Sequence[Any]:
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
        from distributed import wait

        # Tasks that share their only input would all be sent to the worker that holds it.
        homes = dict(zip(spread, self._homes(len(spread)), strict=True))
        notes = {"workers": homes.get, "allow_other_workers": True}
        layers = {
            "spread": MaterializedLayer({key: graph[key] for key in spread}, annotations=notes),
            "rest": MaterializedLayer({k: task for k, task in graph.items() if k not in homes}),
        }
        with _large_graphs():
            whole = HighLevelGraph(layers, {"spread": set(), "rest": set()})
            futures = self.client.get(whole, keys, sync=False)
        try:
            while True:
                try:
                    wait(futures, timeout=2)
                    return self.client.gather(futures)
                except TimeoutError:
                    Cluster(self.client).workers  # noqa: B018
        finally:
            for future in futures:
                future.release()

    def _homes(self, count: int) -> list[list[str]]:
        """A worker for each task. Neighbours share one, so their sums and caches stay on it."""
        slots = [name for name, threads in sorted(self.workers.items()) for _ in range(threads)]
        return [[slots[i * len(slots) // count]] for i in range(count)]


@contextmanager
def _large_graphs() -> Iterator[None]:
    """Dask warns of graphs over 10 MB, which one matrix of parameters may rightly be."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _identity(value: Any) -> Any:
    return value
