"""The columns that are copied beside the results: those the user keeps, and each row's origin."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.source import Source

FILE, ROW = "source_file", "source_row"
_ORIGIN_BATCH = 2**16


class Copied(NamedTuple):
    """A column with a value for each row of the source."""

    name: str
    #: Gives consecutive NumPy or Arrow arrays, all of one type. The first has no rows.
    batches: Callable[[], Iterator[Any]]
    #: The time zone of times that are given in UTC without one.
    zone: str | None = None


def origin(source: Source) -> list[Copied]:
    """Where rows come from several files, each one's file and its position there, from 0."""
    if len(source.files) < 2:
        return []

    def batches(values: Callable[[str, np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        yield values("", np.arange(0))
        for file, n_rows in source.files:
            for first in range(0, n_rows, _ORIGIN_BATCH):
                yield values(file, np.arange(first, min(first + _ORIGIN_BATCH, n_rows)))

    return [
        Copied(FILE, partial(batches, lambda file, rows: np.full(len(rows), file, object))),
        Copied(ROW, partial(batches, lambda file, rows: rows)),
    ]


class Cursor:
    """Hands out a column's values a given number of rows at a time."""

    def __init__(self, column: Copied) -> None:
        self._batches = column.batches()
        self._rest = next(self._batches)

    def take(self, n_rows: int) -> list[Any]:
        """Arrays that hold the next `n_rows` rows between them. There is at least one."""
        pieces = [self._rest[:0]]
        while n_rows:
            if not len(self._rest):
                self._rest = next(self._batches)
            pieces.append(self._rest[:n_rows])
            self._rest, n_rows = self._rest[n_rows:], n_rows - len(pieces[-1])
        return pieces
