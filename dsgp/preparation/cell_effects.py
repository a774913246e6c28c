"""Random effects for the cells of binned columns: detail too fine for inducing points to follow.

A table has an effect for each bin of one column, or for each pair of bins of two columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Bins:
    """Intervals of one column's values. A last, further bin takes blanks and all other values."""

    column: int
    #: The count of bins, with that last one. No column has two sets of bins of one size.
    size: int
    #: (size - 1,) the intervals' ends, in rising order.
    low: np.ndarray = field(compare=False)
    high: np.ndarray = field(compare=False)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The number of each value's bin."""
        at = np.searchsorted(self.low, values, side="right") - 1
        return np.where((at >= 0) & (values <= self.high[at]), at, self.size - 1).astype(np.uint16)


#: A table's bins: those of one column, or of two.
Axes = tuple[Bins, ...]
#: Gives the (n,) bin numbers of some rows.
Binned = Callable[[Bins], np.ndarray]


def binned(columns: np.ndarray) -> Binned:
    """For (n, columns) values. Each set of bins is searched once."""
    return cache(lambda bins: bins(columns[:, bins.column]))


def cells(axes: Axes, rows: Binned) -> np.ndarray:
    """Each row's position in the flattened table."""
    first = rows(axes[0]).astype(np.intp)
    return first * axes[1].size + rows(axes[1]) if axes[1:] else first


@dataclass(frozen=True, eq=False)
class CellEffects:
    """They turn one latent function f into factor * f + shift + an effect from each table."""

    factor: float = 1.0
    shift: float = 0.0
    #: (2, cells): the posterior mean and variance of each effect.
    tables: dict[Axes, np.ndarray] = field(default_factory=dict)

    def at(self, rows: Binned, n_rows: int) -> np.ndarray:
        """(n, 3): each row's `Rows.effects`."""
        found = np.repeat([[self.factor], [self.shift], [0.0]], n_rows, axis=1)
        for axes, table in self.tables.items():
            found[1:] += table.take(cells(axes, rows), axis=1)
        return found.T

    def variances(self, rows: Binned, n_columns: int) -> np.ndarray:
        """For each column, the variance over the rows of the effects that involve it."""
        found = np.zeros(n_columns)
        for axes, table in self.tables.items():
            found[[bins.column for bins in axes]] += table[0, cells(axes, rows)].var()
        return found

    def to_record(self) -> dict[str, Any]:
        tables = [
            {"axes": [vars(bins) for bins in axes], "moments": table}
            for axes, table in self.tables.items()
        ]
        return {"factor": self.factor, "shift": self.shift, "tables": tables}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        tables = {
            tuple(Bins(**bins) for bins in table["axes"]): table["moments"]
            for table in record["tables"]
        }
        return cls(float(record["factor"]), float(record["shift"]), tables)
