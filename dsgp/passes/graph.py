"""The Dask graph of a pass, and the choice of where it runs."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any

import numpy as np

from dsgp import blas, disk
from dsgp.data.source import Range, Source
from dsgp.passes import cluster, devices, layout, reductions
from dsgp.passes.layout import Layout
from dsgp.passes.tasks import Work, combine, map_items, map_rows, sum_items, sum_leaves
from dsgp.rows import Prepare, Rows
from dsgp.sums import added

#: How many results one task adds up. Above this M they are large, and are added in pairs.
_FAN_IN, _WIDE = 8, 512
#: The seconds of work that make a task worth scheduling.
_THREAD_TASK, _CLUSTER_TASK = 0.008, 0.3
#: Rows in this process's memory go to a cluster only for a pass of this many seconds.
_WORTH_SENDING = 0.2
#: A task of a map holds its outputs in memory: at most this many values.
_MAP_VALUES = 2**21
#: A core's speed, and the flops that take as long as reading a value.
_FLOPS_A_SECOND, _READING_FLOPS = 6e10, 1000


class Passes:
    """Passes over one source, cut by a `Layout`, or as suits that many inducing points.

    A job is a picklable function of blocks. Its `cost` is the flops that it spends on a row, in
    units of M^2. That only sizes the tasks, and never changes the result.
    Rows that are known to be usable, and have their numbers, need no `check`.
    """

    def __init__(
        self,
        source: Source,
        cuts: int | Layout,
        *,
        client: Any = None,
        drop: bool = False,
        prepare: Prepare | None = None,
        imputed: tuple[int, ...] = (),
        n_rows: int | None = None,
        check: bool = True,
    ) -> None:
        self.source, self.layout = source, Layout(cuts) if isinstance(cuts, int) else cuts
        self.n_rows = source.n_rows if n_rows is None else n_rows
        self.client, self.drop, self._imputed = client, drop, imputed
        self._work = partial(
            Work,
            layout=self.layout,
            drop=drop,
            prepare=prepare,
            imputed=imputed,
            select=source.select,
            check=check,
        )
        self._parts: dict[bool, tuple[list[Range], dict[Any, Any], list[Any]]] = {}

    def reduce(self, job: Callable[[Iterator[Rows]], Any], *, cost: float) -> Any:
        """The sum of `job` over all rows. It returns a value that has +, or a dict of them."""
        work, leaves = self._work(job), self.layout.leaves(self.n_rows)
        runner = self._runner(cost)
        # Rows that are sent to a cluster are cut once, for passes of any cost.
        count = self._task_count(runner, 3 if self._sends_rows(runner) else cost)
        groups = layout.even_cuts(len(leaves), min(count, len(leaves)))
        ranges = [(leaves[first][0], leaves[last - 1][1]) for first, last in groups]
        arguments = [(first, leaves[first:last]) for first, last in groups]
        return _total(self._run(runner, sum_leaves, work, ranges, arguments, combine))

    def gather(self) -> Rows:
        """All usable rows, in memory."""
        blocks = self.reduce(list, cost=0)
        return Rows.join(blocks) if blocks else Rows(np.empty((0, 0)), number=np.empty(0, int))

    @property
    def may_drop(self) -> bool:
        """Whether a row to be predicted could be left out: some of its gaps are not filled in."""
        source = self.source
        unfilled = len(self._imputed) < len(source.schema.columns)
        return self.drop and (unfilled or source.has_variance or source.has_exposure)

    def count_dropped(self, n_used: int) -> int:
        """The rows left out for a missing value, if a job saw `n_used`. Others had no weight."""
        if not self.source.has_weight or n_used == self.n_rows:
            return self.n_rows - n_used
        return self.count_gaps()["rows"] if self.drop else 0

    def recut(self, cuts: Layout) -> "Passes":
        """Passes over the same rows, with another layout."""
        other = copy(self)
        other.layout, other._work, other._parts = cuts, partial(self._work, layout=cuts), {}
        return other

    def on_device(self) -> "Passes":
        """These passes, cut for the GPU and run on it if the user chose one and they suit it."""
        n_columns = len(self.source.schema.columns)
        return self.recut(devices.layout_for(self.layout, self.n_rows, n_columns))

    def then(self, step: Prepare) -> "Passes":
        """Passes over the same rows, which are given one more step of preparation."""
        other = copy(self)
        other._work = partial(
            self._work, prepare=partial(_both, self._work.keywords["prepare"], step)
        )
        return other

    def count_gaps(self) -> dict[str, Any]:
        """The sums of `reductions.count_gaps`, over the rows that a job would never see."""
        unchecked = copy(self)
        unchecked._work = partial(self._work, check=False, prepare=None)
        return unchecked.reduce(partial(reductions.count_gaps, self._imputed), cost=0)

    def map(self, job: Callable[[Rows], np.ndarray], n_outputs: int, *, cost: float) -> np.ndarray:
        """`job`'s (rows, n_outputs) results for every row, in memory."""
        result, done = np.empty((self.n_rows, n_outputs)), 0
        for batch in self.stream(job, n_outputs, cost=cost):
            result[done : done + len(batch)] = batch
            done += len(batch)
        return result

    def stream(
        self, job: Callable[[Rows], np.ndarray], n_outputs: int, *, cost: float
    ) -> Iterator[np.ndarray]:
        """`job`'s results for consecutive rows, with a few tasks' worth in memory at a time."""
        runner, work = self._runner(cost), self._work(job)
        for ranges in _waves(self._map_ranges(runner, n_outputs, cost), runner):
            yield from self._run(runner, map_rows, work, ranges, [(*r, n_outputs) for r in ranges])

    def write(
        self,
        job: Callable[[Rows], np.ndarray],
        n_outputs: int,
        ranges: Sequence[Range],
        writer: Callable[[int, int, np.ndarray], None],
        *,
        cost: float,
    ) -> Iterator[int]:
        """Have each range's task pass its results to `writer`. Yields counts of finished rows."""
        runner, work = self._runner(cost), self._work(job)
        for wave in _waves(ranges, runner):
            self._run(runner, _write_rows, work, wave, [(*r, n_outputs, writer) for r in wave])
            yield sum(stop - start for start, stop in wave)

    def lazy(self, job: Callable[[Rows], np.ndarray], n_outputs: int, *, cost: float) -> Any:
        """`job`'s (rows, n_outputs) results for every row, as a Dask array."""
        import dask.array

        ranges = self._map_ranges(self._runner(cost), n_outputs, cost)
        graph, parts = self.source.parts(ranges)
        arguments = [(*r, n_outputs) for r in ranges]
        graph, keys = _graph(graph, map_rows, self._work(job), parts, arguments)
        chunks = tuple(stop - start for start, stop in ranges), (n_outputs,)
        return dask.array.Array(graph, keys[0][0], chunks, meta=np.empty((0, 0)))

    def threads(self, cost: float) -> int:
        """How many threads a `reduce` would keep busy."""
        runner, leaves = self._runner(cost), self.layout.leaves(self.n_rows)
        return min(self._task_count(runner, cost), len(leaves), runner.threads)

    def _seconds(self, cost: float) -> float:
        """A rough time on one core."""
        columns = len(self.source.schema.columns)
        reading = 0 if self.source.in_memory else _READING_FLOPS * columns
        return self.n_rows * (self.layout.row_flops(cost, columns) + reading) / _FLOPS_A_SECOND

    def _runner(self, cost: float) -> cluster.Runner:
        if self.source.in_memory and (not cost or self._seconds(cost) < _WORTH_SENDING):
            return cluster.Threads()
        return cluster.runner_for(self.client)

    def _sends_rows(self, runner: cluster.Runner) -> bool:
        return runner.remote and self.source.in_memory

    def _task_count(self, runner: cluster.Runner, cost: float) -> int:
        return _task_count(runner, self._seconds(cost))

    def _map_ranges(self, runner: cluster.Runner, n_outputs: int, cost: float) -> list[Range]:
        count = max(self._task_count(runner, cost), self.n_rows * n_outputs // _MAP_VALUES)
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
        """`_compute`, on the source's part for each range."""
        if runner.remote not in self._parts or self._parts[runner.remote][0] != ranges:
            graph, parts = self.source.parts(ranges)
            parts = runner.keep(parts) if self._sends_rows(runner) else parts
            self._parts[runner.remote] = list(ranges), graph, parts
        _, graph, parts = self._parts[runner.remote]
        return _compute(runner, graph, task, work, parts, arguments, combiner)


class Tasks:
    """Runs a picklable job on each of some items, such as tiles, that take `flops` in all.

    Items that hold their own rows, and so would have to be sent, stay `local`.
    """

    def __init__(self, items: Sequence[Any], flops: float, client: Any, local: bool) -> None:
        self._runner = cluster.Threads() if local else cluster.runner_for(client)
        count = _task_count(self._runner, flops / _FLOPS_A_SECOND)
        self._groups = layout.even_cuts(len(items), min(count, len(items)))
        self._parts = [items[first:last] for first, last in self._groups]

    def map(self, job: Callable[[Any], Any]) -> list[Any]:
        results = self._run(map_items, job, [()] * len(self._parts), None)
        return [value for values in results for value in values]

    def reduce(self, job: Callable[[Any], Any]) -> Any:
        """The sum of the results, added in an order that depends only on the count of items."""
        firsts = [(first,) for first, _ in self._groups]
        return _total(self._run(sum_items, job, firsts, combine))

    def _run(self, task: Any, job: Any, arguments: list[Any], combiner: Any) -> Sequence[Any]:
        work = Work(job, Layout(0), drop=False)
        return _compute(self._runner, {}, task, work, self._parts, arguments, combiner)


def _both(first: Prepare | None, second: Prepare, rows: Rows) -> Rows:
    return second(first(rows) if first else rows)


def _total(results: Sequence[list[layout.Subtree]]) -> Any:
    return reduce(added, (subtree.total for subtree in combine(*results)))


def _task_count(runner: cluster.Runner, seconds: float) -> int:
    if seconds < _THREAD_TASK / 10:
        return 1
    shortest = _CLUSTER_TASK if runner.remote else _THREAD_TASK
    return layout.task_count(seconds, runner.threads, shortest)


def _compute(
    runner: cluster.Runner,
    reading: dict[Any, Any],
    task: Callable[..., Any],
    work: Work,
    parts: Sequence[Any],
    arguments: Sequence[tuple[Any, ...]],
    combiner: Callable[..., Any] | None,
) -> Sequence[Any]:
    """Run task(work, part, *arguments) on each part, then any combiner over the results."""
    if not (reading or runner.remote) and (len(parts) == 1 or len(parts) <= runner.threads):
        # With a thread for each task there is nothing to schedule, so a graph only costs time.
        return blas.on_threads(lambda i: task(work, parts[i], *arguments[i]), range(len(parts)))
    graph, keys = _graph(reading, task, work, parts, arguments)
    fan_in = _FAN_IN if work.layout.n_inducing <= _WIDE else 2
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
