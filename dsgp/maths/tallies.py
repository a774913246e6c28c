"""Small sums over blocks, by which rows are sorted into windows of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Distinct:
    values: np.ndarray

    def __add__(self, other: "Distinct") -> "Distinct":
        return Distinct(np.union1d(self.values, other.values))


def distinct_values(blocks: Iterable[Any]) -> Distinct:
    return Distinct(np.unique(np.concatenate([np.empty(0), *(block.x[:, 0] for block in blocks)])))


def count_between(intervals: np.ndarray, blocks: Iterable[Any]) -> list[list[int]]:
    """For each block: its first row, the row after its last, and its count in each interval."""
    low, high = intervals.T
    return [
        [block.row[0], block.row[-1] + 1, *np.sum((block.x >= low) & (block.x <= high), axis=0)]
        for block in blocks
    ]


def used_inputs(blocks: Iterable[Any]) -> Any:
    """How many rows have a value other than zero in each input."""
    return sum(np.count_nonzero(block.x, axis=0) for block in blocks)
