"""Every private name of Dask, distributed and xarray that dsgp uses.

None has a fallback: if a release drops one, the call fails instead of doing less.
"""

import sys
import threading
from collections.abc import Awaitable, Mapping
from typing import Any


def as_tasks(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """A Dask graph in which every value is a task object, not a tuple."""
    from dask._task_spec import convert_legacy_graph

    return convert_legacy_graph(dict(graph))


def empty_frame(frame: Any) -> Any:
    """A pandas frame with the columns and the index of a Dask frame, and no rows."""
    return frame._meta


def close_files(dataset: Any) -> None:
    """Close an xarray data set's files, which its next read reopens. `close` works only once."""
    dataset._close()


def ask_scheduler(client: Any, question: str) -> Awaitable[Any]:
    """One of the scheduler's handlers, such as `ncores_running`, which a client has no call for."""
    return getattr(client.scheduler, question)()


def pickled(value: Any, buffers: list[Any]) -> bytes:
    """A value as `distributed` pickles it. Its large arrays are appended to `buffers` instead."""
    from distributed.protocol.pickle import dumps

    return dumps(value, buffer_callback=buffers.append)


def event_loop(client: Any) -> Any:
    """The loop on which a synchronous `distributed` client runs its coroutines."""
    return client.loop.asyncio_loop


def forget_thread_pools() -> None:
    """Make Dask's threaded scheduler start new threads, if it has been imported."""
    if threaded := sys.modules.get("dask.threaded"):
        threaded.pools.clear()
        vars(threaded).update(default_pool=None, pools_lock=threading.Lock())
