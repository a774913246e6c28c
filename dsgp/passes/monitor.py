"""Waits on a cluster, and turns each way in which that could last for ever into an error."""

import asyncio
import concurrent.futures
import pkgutil
import time
from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

import dask
from distributed import KilledWorker

from dsgp import compat
from dsgp._version import __version__

#: Seconds between two looks at a cluster that is being waited for.
_POLL = 0.5
_MORE_MEMORY = (
    "Give each worker more memory (--memory-limit) or fewer threads, or use fewer inducing points"
)
#: A call that needs only the standard library to be unpickled.
_VERSION = pkgutil.resolve_name, "dsgp:__version__"
#: For each client whose scheduler has this version of dsgp, the workers known to have it too.
_same_version: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def configured_timeout() -> float:
    """The seconds to wait for a worker, or for the scheduler to answer."""
    return dask.utils.parse_timedelta(dask.config.get("dsgp.timeout", 30))


class ClusterMonitor:
    """Asks a client's cluster for workers and results, within the configured timeout."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.timeout = configured_timeout()
        #: When each paused worker was first seen holding each set of tasks.
        self._stalled: dict[tuple[str, frozenset[Any]], float] = {}

    def workers(self, wanted: int = 1) -> dict[str, int]:
        """The thread count of each worker that takes tasks, once there are enough."""
        self._check_scheduler_version()
        deadline, demand = time.monotonic() + self.timeout, None
        try:
            while len(running := self._ask("ncores_running")) < wanted:
                if time.monotonic() > deadline:
                    paused = self._paused(running)
                    if paused:
                        raise self._out_of_memory(paused[0])
                    raise self._too_few(len(running), wanted)
                # An adaptive cluster grows only for a waiting task.
                demand = demand or self.client.submit(int, pure=False)
                time.sleep(_POLL / 5)
        finally:
            if demand is not None:
                demand.release()
        self._check_worker_versions(running)
        return running

    def gather(self, futures: list[Any]) -> list[Any]:
        """The futures' results, or their first error as soon as there is one."""
        try:
            return self._wait(
                lambda: self.client.gather(futures, asynchronous=True), self._check_stalled
            )
        except KilledWorker as error:
            self.workers()  # raises if the cause is a worker that joined without dsgp
            raise RuntimeError(
                f"{error.allowed_failures + 1} workers died in turn under one task, the last at "
                f"{error.last_worker.address}; most likely they ran out of memory, which their "
                f"logs will show. {_MORE_MEMORY}"
            ) from error
        except MemoryError as error:
            raise MemoryError(f"a worker ran out of memory ({error}). {_MORE_MEMORY}") from error
        except concurrent.futures.CancelledError as error:
            self._check_connection()
            raise RuntimeError(
                "the tasks were cancelled, as happens when a cluster is restarted: make the call "
                "again. A fit with a checkpoint carries on"
            ) from error

    def _check_stalled(self) -> None:
        """Dask pauses a worker that is short of memory, and may leave tasks on it for good."""
        running, now = self.workers(), time.monotonic()
        paused = self._paused(running)
        busy = self._ask("processing") if paused else {}
        holding = [(worker, frozenset(busy[worker])) for worker in paused if busy.get(worker)]
        self._stalled = {state: self._stalled.get(state, now) for state in holding}
        for (worker, _), since in self._stalled.items():
            if now - since > self.timeout:
                raise self._out_of_memory(worker)

    def _paused(self, running: Collection[str]) -> list[str]:
        return [worker for worker in self._ask("ncores") if worker not in running]

    def _check_worker_versions(self, workers: Collection[str]) -> None:
        """Dask compares its own versions across a cluster, but not those of other packages."""
        known = _same_version[self.client]
        if new := [worker for worker in workers if worker not in known]:
            # No timeout is needed: the scheduler gives up on a worker that it cannot reach.
            answers = self._wait(lambda: self.client.run(*_VERSION, workers=new, on_error="return"))
            new = [worker for worker in new if isinstance(answers.get(worker), str | ImportError)]
            for worker in new:
                _check_version(f"the worker at {worker}", answers[worker])
            known.update(new)

    def _check_scheduler_version(self) -> None:
        if self.client not in _same_version:
            try:
                found = self._answer(lambda: self.client.run_on_scheduler(*_VERSION))
            except ImportError as error:
                found = error
            _check_version(f"the scheduler at {self.client.scheduler.address}", found)
            _same_version[self.client] = set()

    def _ask(self, question: str) -> Any:
        return self._answer(lambda: compat.ask_scheduler(self.client, question))

    def _answer(self, call: Callable[[], Any]) -> Any:
        """The result of a call that a scheduler in good health answers at once."""
        polls = 0  # counted, not timed: this process may itself have been suspended

        def check() -> None:
            nonlocal polls
            polls += 1
            if polls * _POLL > self.timeout:
                raise TimeoutError(f"no answer for {self.timeout:g} s")

        self._check_connection()
        try:
            return self._wait(call, check)
        except _SchedulerLost:
            raise
        except OSError as error:
            raise _SchedulerLost(str(error)) from error

    def _wait(self, call: Callable[[], Any], check: Callable[[], None] = lambda: None) -> Any:
        """Await `call()` on the client's event loop, and call `check` now and then meanwhile."""

        async def awaited() -> Any:
            return await call()

        pending = asyncio.run_coroutine_threadsafe(awaited(), compat.event_loop(self.client))
        while not concurrent.futures.wait([pending], _POLL).done:
            self._check_connection()
            check()
        if pending.cancelled() or pending.exception():
            self._check_connection()
        return pending.result()

    def _check_connection(self) -> None:
        if self.client.status != "running":
            closed = self.client.status in ("closing", "closed")
            raise _SchedulerLost("the client is closed" if closed else "the connection broke")

    def _too_few(self, count: int, wanted: int) -> RuntimeError:
        has = f"only {count} of {wanted}" if count else "no"
        return RuntimeError(
            f"the cluster has {has} workers after {self.timeout:g} s. Start some, or wait longer: "
            "set dsgp.timeout in Dask's configuration (--wait-timeout)"
        )

    def _out_of_memory(self, worker: str) -> RuntimeError:
        return RuntimeError(
            f"the worker at {worker} is out of memory, and Dask has kept it paused for "
            f"{self.timeout:g} s. {_MORE_MEMORY}"
        )


class _SchedulerLost(ConnectionError):
    def __str__(self) -> str:
        return (
            f"lost the Dask scheduler ({self.args[0]}). See that it is running, connect anew and "
            "make the call again. A fit with a checkpoint carries on"
        )


def _check_version(who: str, found: str | ImportError) -> None:
    if found != __version__:
        has = f"has dsgp {found}" if isinstance(found, str) else f"cannot import dsgp ({found})"
        raise RuntimeError(
            f"{who} {has}, and this process has dsgp {__version__}: install the same version for "
            "the scheduler and every worker, and restart them"
        )
