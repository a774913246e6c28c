"""The one view of data that the layers above have: ranges of float64 rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from dsgp.data.schema import ROLES, Column, Schema
from dsgp.rows import Prepare, Rows

Range = tuple[int, int]


class Source(ABC):
    """A data set whose row count is pinned when it is opened."""

    n_rows: int
    schema: Schema
    has_variance: bool = False
    has_weight: bool = False
    has_exposure: bool = False
    #: The rows live in this process's memory: results are NumPy, and a cluster is sent the rows.
    in_memory: bool = False
    #: The `Grid` that the rows were flattened from, if any.
    grid: Any = None
    #: The files or stores that the rows come from.
    locations: Sequence[Any] = ()
    #: The `Dataset` that the columns were picked from, if any, which may hold others.
    dataset: Any = None
    #: The `Options` that it was read with.
    options: Any = None
    #: Where the rows are those of several files in turn, each file's name and count of rows.
    files: Sequence[tuple[str, int]] = ()
    #: Makes one target of the several that `read` gives. A pass applies it after its checks.
    select: Prepare | None = None

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """Rows `start` to `stop` in order, in batches of bounded size. Thread-safe."""

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        """What each task needs to read its range: a Dask graph, and one task argument a range.

        An argument is a picklable `Part`, or a `dask.task_spec.TaskRef` to a key of the graph
        that computes one.
        """
        return {}, [Part(self, start, stop) for start, stop in ranges]

    def locate(self, role: str, row: int, column: int = 0) -> str:
        """Where a value of the field `role` of `Rows` is, in the user's terms, for an error."""
        if role == "x":
            name = repr(self.schema.columns[column].name) if self.schema.named else column
            return f"X, column {name}, row {row}"
        argument = next(name for name, array in ROLES.items() if array == role)
        return f"{argument}, row {row}"

    def selecting(self, target: Column, select: Prepare) -> "Source":
        """The same rows, with the one target that `select` makes."""
        source = copy(self)
        source.schema, source.select = replace(self.schema, targets=(target,)), select
        return source

    def shaped(self, values: Any, name: str) -> Any:
        """Per-row results (NumPy or Dask, rows first) in the shape the data came in."""
        return values


@dataclass(frozen=True)
class Part:
    """One task's rows: iterating reads them."""

    source: Source
    start: int
    stop: int

    def __iter__(self) -> Iterator[Rows]:
        return self.source.read(self.start, self.stop)


class MemorySource(Source):
    """Rows that are already float64 arrays in memory."""

    in_memory = True

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows = rows
        self.schema = schema
        self.n_rows = len(rows.x)
        self.has_variance = rows.variance is not None
        self.has_weight, self.has_exposure = rows.weight is not None, rows.exposure is not None

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        yield self.rows if stop - start == self.n_rows else self.rows.take(slice(start, stop))

    def parts(self, ranges: Sequence[Range]) -> tuple[dict[Any, Any], list[Any]]:
        pieces = (MemorySource(self.rows.take(slice(*r)), self.schema) for r in ranges)
        return {}, [Part(piece, 0, piece.n_rows) for piece in pieces]
