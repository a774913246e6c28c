"""The two places where a graph runs: Dask's threads, and a `distributed` cluster."""

import pickle
import sys
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dsgp import compat, forking
from dsgp.blas.threads import thread_count
from dsgp.passes.tasks import Work

#: How often a failed task of a Dask collection is run again.
_RETRIES = 2
_configuring = forking.Lock()
#: The client that was current when this process was forked. Its event loop did not come along.
_inherited_clients: list[Any] = []


class Runner(Protocol):
    """Where a graph is computed."""

    #: Tasks and their arguments are sent to other processes.
    remote: bool

    @property
    def threads(self) -> int: ...

    def keep(self, values: list[Any]) -> list[Any]:
        """Task arguments that stand for these values, without their being sent again."""

    def compute(
        self, graph: dict[Any, Any], keys: list[Any], row_tasks: list[Any]
    ) -> Sequence[Any]:
        """The values of `keys`. `row_tasks` read the rows, and should be shared by all workers."""


def runner_for(client: Any) -> Runner:
    """The given client, else the current one, else this process's threads."""
    client = _current_client() if client is None else client
    return Threads() if client is None else Cluster(client)


def warn_the_user(message: str) -> None:
    """Warn in the user's process, also from a task on a worker."""
    if worker := _current_worker():
        worker.log_event("warn", message)  # which a client raises as a warning
    else:
        warnings.warn(message, stacklevel=2)


def _current_worker() -> Any:
    if "distributed" in sys.modules:
        from distributed import get_worker

        with suppress(ValueError):  # raised outside a task
            return get_worker()
    return None


def _current_client() -> Any:
    """Dask's current client. None inside a task, which could hang if it waited for others."""
    if "distributed" not in sys.modules or _current_worker():
        return None
    from distributed import Client

    try:
        client = Client.current()
    except ValueError:
        return None
    return None if client in _inherited_clients else client


forking.after_fork(lambda: _inherited_clients.append(_current_client()))


class Threads:
    remote = False

    @cached_property
    def threads(self) -> int:
        return thread_count()

    def keep(self, values: list[Any]) -> list[Any]:
        return values

    def compute(
        self, graph: dict[Any, Any], keys: list[Any], row_tasks: list[Any]
    ) -> Sequence[Any]:
        import dask
        from dask import local, threaded

        chosen = dask.config.get("scheduler", None)
        if callable(chosen) and not hasattr(chosen, "__self__"):
            return chosen(graph, keys)
        return (local.get_sync if self.threads == 1 else threaded.get)(graph, keys)


class Cluster:
    remote = True

    def __init__(self, client: Any) -> None:
        from distributed import Client

        from dsgp.passes.monitor import ClusterMonitor

        if not isinstance(client, Client):
            raise TypeError(
                f"client must be a distributed.Client, not a {type(client).__name__}: "
                "pass Client(address) or Client(cluster)"
            )
        if client.asynchronous:
            raise TypeError("client must not be asynchronous: make one with asynchronous=False")
        self.client, self._monitor = client, ClusterMonitor(client)

    @cached_property
    def workers(self) -> dict[str, int]:
        return self._monitor.workers()

    @property
    def threads(self) -> int:
        return sum(self.workers.values())

    def keep(self, values: list[Any]) -> list[Any]:
        # Scattered data would be lost with its worker, while a task can be run again.
        name = f"dsgp-rows-{uuid.uuid4().hex}"
        with _large_graphs():
            return [
                self.client.submit(
                    _identity, value, key=(name, i), workers=worker, allow_other_workers=True
                )
                for i, (value, worker) in enumerate(
                    zip(values, self._preferred_workers(len(values)), strict=True)
                )
            ]

    def compute(
        self, graph: dict[Any, Any], keys: list[Any], row_tasks: list[Any]
    ) -> Sequence[Any]:
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        # Tasks that share their only input would all be sent to the worker that holds it, so each
        # gets a preferred worker. Tasks that read a Dask collection's chunks follow those instead.
        inputs = {key for task in row_tasks for key in graph[task].dependencies if key in graph}
        reads_chunks = len(inputs) > 2 * self.threads + 1
        preferred = dict(zip(row_tasks, self._preferred_workers(len(row_tasks)), strict=True))
        # Additions go first, and then the rows in order. In Dask's own order, sums pile up.
        priority = {key: -(i + 1) / len(row_tasks) for i, key in enumerate(row_tasks)}
        placing = {"workers": preferred.get, "allow_other_workers": True, "priority": priority.get}
        layers = {
            "rows": MaterializedLayer(
                {key: graph[key] for key in row_tasks},
                annotations=None if reads_chunks else placing,
            ),
            # dsgp's own readers try again after a passing fault. A collection's tasks do not.
            "rest": MaterializedLayer(
                {key: _prepickled(task) for key, task in graph.items() if key not in preferred},
                annotations={"retries": _RETRIES},
            ),
        }
        with _large_graphs():
            whole = HighLevelGraph(layers, {"rows": set(), "rest": set()})
            futures = self.client.get(whole, keys, sync=False)
        try:
            return self._monitor.gather(futures)
        finally:
            for future in futures:  # which cancels the tasks, after an error or an interrupt
                future.release()

    def _preferred_workers(self, count: int) -> list[list[str]]:
        """A worker for each task. Neighbours share one, so their sums and caches stay on it."""
        slots = [name for name, threads in sorted(self.workers.items()) for _ in range(threads)]
        return [[slots[i * len(slots) // count]] for i in range(count)]


def _prepickled(node: Any) -> Any:
    """A node that holds a pass's `Work` as a task that unpickles it. Any other node as it is.

    The work may hold a user's kernel, which a worker may be unable to import. Inside a task that
    is an ordinary error. While Dask unpickles the graph, it would shut the worker down.
    """
    from dask.task_spec import DataNode, Task

    if not (isinstance(node, DataNode) and isinstance(node.value, Work)):
        return node
    buffers: list[pickle.PickleBuffer] = []
    data = compat.pickled(node.value, buffers)
    return Task(node.key, _unpickle, data, *(np.frombuffer(b.raw(), np.uint8) for b in buffers))


def _unpickle(data: bytes, *buffers: Any) -> Work:
    try:
        return pickle.loads(data, buffers=buffers)
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"a worker cannot load the model ({error}). If the kernel is your own, install its "
            "module on every worker, or send it with client.upload_file"
        ) from error


@contextmanager
def _large_graphs() -> Iterator[None]:
    """Dask warns of graphs over 10 MB, which one matrix of parameters may rightly be."""
    import dask

    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        yield


def _identity(value: Any) -> Any:
    return value
