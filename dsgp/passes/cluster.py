"""The two places where a graph runs: Dask's threads, and a `distributed` cluster."""

import pickle
import sys
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dsgp.passes.tasks import Work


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
        from distributed import Client

        from dsgp.passes.watch import Watch

        if not isinstance(client, Client):
            raise TypeError(
                f"client must be a distributed.Client, not a {type(client).__name__}: "
                "pass Client(address) or Client(cluster)"
            )
        if client.asynchronous:
            raise TypeError("client must not be asynchronous: make one with asynchronous=False")
        self.client, self._watch = client, Watch(client)

    @cached_property
    def workers(self) -> dict[str, int]:
        return self._watch.workers()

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

        # Tasks that share their only input would all be sent to the worker that holds it, so each
        # is given a home. Those that read a Dask collection's chunks had better follow them.
        inputs = {key for task in spread for key in graph[task].dependencies if key in graph}
        homes = dict(zip(spread, self._homes(len(spread)), strict=True))
        # They run in the rows' order, after any addition: in Dask's own order, sums pile up.
        turns = {key: -(i + 1) / len(spread) for i, key in enumerate(spread)}
        notes = {"workers": homes.get, "allow_other_workers": True, "priority": turns.get}
        layers = {
            "spread": MaterializedLayer(
                {key: graph[key] for key in spread},
                annotations=notes if len(inputs) <= 2 * self.threads + 1 else None,
            ),
            # dsgp's own readers try again after a passing fault. A collection's tasks do not.
            "rest": MaterializedLayer(
                {key: _sealed(task) for key, task in graph.items() if key not in homes},
                annotations={"retries": 2},
            ),
        }
        with _large_graphs():
            whole = HighLevelGraph(layers, {"spread": set(), "rest": set()})
            futures = self.client.get(whole, keys, sync=False)
        try:
            return self._watch.gather(futures)
        finally:
            for future in futures:  # which cancels the tasks, after an error or an interrupt
                future.release()
            # For debugging, a client keeps its last thousand messages, and ours hold matrices.
            getattr(self.client.scheduler_comm, "recent_message_log", []).clear()

    def _homes(self, count: int) -> list[list[str]]:
        """A worker for each task. Neighbours share one, so their sums and caches stay on it."""
        slots = [name for name, threads in sorted(self.workers.items()) for _ in range(threads)]
        return [[slots[i * len(slots) // count]] for i in range(count)]


def _sealed(node: Any) -> Any:
    """A pass's work as bytes that a task opens. Any other node as it is.

    The work may hold a user's kernel, and a worker that cannot unpickle its orders shuts down.
    """
    from dask.task_spec import DataNode, Task
    from distributed.protocol.pickle import dumps

    if not (isinstance(node, DataNode) and isinstance(node.value, Work)):
        return node
    buffers: list[pickle.PickleBuffer] = []
    data = dumps(node.value, buffer_callback=buffers.append)
    return Task(node.key, _opened, data, *(np.frombuffer(b.raw(), np.uint8) for b in buffers))


def _opened(data: bytes, *buffers: Any) -> Work:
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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _identity(value: Any) -> Any:
    return value
