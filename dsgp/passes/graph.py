"""The Dask graph of a pass, and the choice of where it runs."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from dsgp import disk
from dsgp.data.source import Range, Source
from dsgp.passes import cluster, layout
from dsgp.passes.tasks import Block, Work, combine, map_rows, sum_leaves

#: How many results one task adds up. Above this width they are large, and are added in pairs.
_FAN_IN, _WIDE = 8, 512
#: The seconds of work that make a task worth scheduling.
_THREAD_TASK, _CLUSTER_TASK = 0.008, 0.3
#: Rows in this process's memory go to a cluster only for a pass of this many seconds.
_WORTH_SENDING = 0.2
#: A task of a map holds its outputs in memory: at most this many values.
_MAP_VALUES = 2**21


class Passes:
    """Passes over one source, for jobs that turn each row into `width` numbers.

    A job is a picklable function of blocks. Its cost is given as `products`: how many times
    width^2 flops it spends on a row. That only sizes the tasks, and never changes the result.
    """

    def __init__(
        self,
        source: Source,
        width: int,
        *,
        client: Any = None,
        drop: bool = False,
        prepare: Callable[[Block], Block] | None = None,
        n_rows: int | None = None,
    ) -> None:
        self.source, self.width = source, width
        self.n_rows = source.n_rows if n_rows is None else n_rows
        self._client = client
        self._work = partial(Work, width=width, drop=drop, prepare=prepare)
        self._parts: dict[bool, tuple[list[Range], dict[Any, Any], list[Any]]] = {}

    def reduce(self, job: Callable[[Iterator[Block]], Any], *, products: float) -> Any:
        """The sum of `job` over all rows. It returns a value that has +, or a dict of them."""
        work, leaves = self._work(job), layout.leaves(self.n_rows, self.width)
        runner = self._runner(products)
        # Rows that are sent to a cluster are cut once, for passes of any cost.
        count = self._task_count(runner, 3 if self._sends_rows(runner) else products)
        groups = layout.even_cuts(len(leaves), min(count, len(leaves)))
        ranges = [(leaves[first][0], leaves[last - 1][1]) for first, last in groups]
        arguments = [(first, leaves[first:last]) for first, last in groups]
        subtrees = combine(*self._run(runner, sum_leaves, work, ranges, arguments, combine))
        return reduce(layout.added, (subtree.total for subtree in subtrees))

    def map(
        self, job: Callable[[Block], np.ndarray], n_outputs: int, *, products: float
    ) -> np.ndarray:
        """`job`'s (rows, n_outputs) results for every row, in memory."""
        result, done = np.empty((self.n_rows, n_outputs)), 0
        for batch in self.stream(job, n_outputs, products=products):
            result[done : done + len(batch)] = batch
            done += len(batch)
        return result

    def stream(
        self, job: Callable[[Block], np.ndarray], n_outputs: int, *, products: float
    ) -> Iterator[np.ndarray]:
        """The same in order, with a few tasks' results in memory at a time."""
        runner, work = self._runner(products), self._work(job)
        for ranges in _waves(self._map_ranges(runner, n_outputs, products), runner):
            yield from self._run(runner, map_rows, work, ranges, [(*r, n_outputs) for r in ranges])

    def write(
        self,
        job: Callable[[Block], np.ndarray],
        n_outputs: int,
        ranges: Sequence[Range],
        writer: Callable[[int, int, np.ndarray], None],
        *,
        products: float,
    ) -> Iterator[int]:
        """Have each range's task pass its results to `writer`. Yields counts of finished rows."""
        runner, work = self._runner(products), self._work(job)
        for wave in _waves(ranges, runner):
            self._run(runner, _write_rows, work, wave, [(*r, n_outputs, writer) for r in wave])
            yield sum(stop - start for start, stop in wave)

    def lazy(self, job: Callable[[Block], np.ndarray], n_outputs: int, *, products: float) -> Any:
        """The same as a Dask array."""
        import dask.array

        ranges = self._map_ranges(self._runner(products), n_outputs, products)
        graph, parts = self.source.parts(ranges)
        arguments = [(*r, n_outputs) for r in ranges]
        graph, keys = _graph(graph, map_rows, self._work(job), parts, arguments)
        chunks = tuple(stop - start for start, stop in ranges), (n_outputs,)
        return dask.array.Array(graph, keys[0][0], chunks, meta=np.empty((0, 0)))

    def threads(self, products: float) -> int:
        """How many threads a `reduce` would keep busy."""
        runner, leaves = self._runner(products), layout.leaves(self.n_rows, self.width)
        return min(self._task_count(runner, products), len(leaves), runner.threads)

    def _seconds(self, products: float) -> float:
        """A rough time on one core."""
        columns = len(self.source.schema.input_names)
        reading = 0 if self.source.in_memory else 1000 * columns
        per_row = products * self.width**2 + self.width * (150 + 6 * columns) + reading
        return self.n_rows * per_row / 6e10

    def _runner(self, products: float) -> cluster.Runner:
        if self.source.in_memory and (not products or self._seconds(products) < _WORTH_SENDING):
            return cluster.Threads()
        return cluster.runner_for(self._client)

    def _sends_rows(self, runner: cluster.Runner) -> bool:
        return runner.remote and self.source.in_memory

    def _task_count(self, runner: cluster.Runner, products: float) -> int:
        seconds = self._seconds(products)
        if seconds < _THREAD_TASK / 10:
            return 1
        shortest = _CLUSTER_TASK if runner.remote else _THREAD_TASK
        return layout.task_count(seconds, runner.threads, shortest)

    def _map_ranges(self, runner: cluster.Runner, n_outputs: int, products: float) -> list[Range]:
        count = max(self._task_count(runner, products), self.n_rows * n_outputs // _MAP_VALUES)
        return layout.even_cuts(self.n_rows, min(count, self.n_rows // 64 + 1))

    def _run(
        self,
        runner: cluster.Runner,
        task: Callable[..., Any],
        work: Work,
        ranges: Sequence[Range],
        arguments: Sequence[tuple[Any, ...]],
        combiner: Callable[..., Any] | None = None,
    ) -> Sequence[Any]:
        """Run task(work, part, *arguments) on each range, then any combiner over the results."""
        if runner.remote not in self._parts or self._parts[runner.remote][0] != ranges:
            graph, parts = self.source.parts(ranges)
            parts = runner.keep(parts) if self._sends_rows(runner) else parts
            self._parts[runner.remote] = list(ranges), graph, parts
        _, graph, parts = self._parts[runner.remote]
        if len(parts) == 1 and not graph and not runner.remote:
            return [task(work, parts[0], *arguments[0])]
        graph, keys = _graph(graph, task, work, parts, arguments)
        fan_in = _FAN_IN if self.width <= _WIDE else 2
        results = _tree(graph, combiner, keys, fan_in) if combiner else keys
        return runner.compute(graph, results, keys)


def _graph(
    reading: dict[Any, Any],
    task: Callable[..., Any],
    work: Work,
    parts: Sequence[Any],
    arguments: Sequence[tuple[Any, ...]],
) -> tuple[dict[Any, Any], list[Any]]:
    """A task for each part. The work is in the graph once, so it outlives any worker."""
    from dask.task_spec import DataNode, Task, TaskRef

    token = uuid.uuid4().hex  # an optimiser may come back to a point, and keys must not
    shared = f"dsgp-parameters-{token}"
    name = getattr(work.job, "func", work.job).__name__.strip("_")
    keys = [(f"dsgp-{name.replace('_', '-')}-{token}", i, 0) for i in range(len(parts))]
    graph = reading | {shared: DataNode(shared, work)}
    for key, part, rest in zip(keys, parts, arguments, strict=True):
        graph[key] = Task(key, task, TaskRef(shared), part, *rest)
    return graph, keys


def _tree(
    graph: dict[Any, Any], combiner: Callable[..., Any], keys: list[Any], fan_in: int
) -> list[Any]:
    """Add combining tasks to the graph, so that few results are left for the driver.

    The keys are halved as the leaves are, so the upper tasks end with one sum each and not many.
    """
    from dask.task_spec import Task, TaskRef

    if len(keys) <= fan_in:
        return keys
    pieces, results = min(2 ** ((len(keys) - 1) // fan_in).bit_length(), fan_in), []
    for first, last in layout.even_cuts(len(keys), pieces):
        below = _tree(graph, combiner, keys[first:last], fan_in)
        if len(below) > 1:
            key = (f"dsgp-add-{keys[0][0][-32:]}", len(graph))  # with the pass's own token
            graph[key], below = Task(key, combiner, *map(TaskRef, below)), [key]
        results += below
    return results


def _waves(ranges: Sequence[Range], runner: cluster.Runner) -> Iterator[Sequence[Range]]:
    size = 8 * runner.threads if len(ranges) > 1 else 1
    return (ranges[i : i + size] for i in range(0, len(ranges), size))


def _write_rows(
    work: Work, part: Any, start: int, stop: int, n_outputs: int, writer: Callable[..., None]
) -> None:
    values = map_rows(work, part, start, stop, n_outputs)
    with disk.writing("the results"):
        writer(start, stop, values)
