"""Batches of rows, as (rows, columns) arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

#: How many values are decoded at a time, where the format leaves the choice.
BATCH_VALUES = 2**20


def as_numbers(values: np.ndarray) -> np.ndarray:
    """An array as (rows, columns), with times and durations as seconds."""
    if values.dtype.kind in "mM":
        # Whole seconds first, so that a time gives the same number at every resolution.
        whole = values.astype(f"{values.dtype.kind}8[s]")
        values = whole.view(np.int64) + (values - whole) / np.timedelta64(1, "s")
    return as_rows(values)


def as_rows(values: np.ndarray) -> np.ndarray:
    """A vector as one column, and a (rows, columns) array as it is."""
    return values[:, None] if values.ndim == 1 else values


def join(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def read_blocks(start: int, stop: int, step: int, block: Callable[[int], Any]) -> np.ndarray:
    """Rows `start` to `stop` from blocks of `step` rows, which `block` gives by first row."""
    firsts = range(start - start % step, stop, step)
    return join([block(first)[max(start - first, 0) : stop - first] for first in firsts])


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Vectors as the columns of a C-ordered float64 array, filled in pieces that stay in cache."""
    out = np.empty((len(columns[0]), len(columns)))
    size = max(2**15 // len(columns), 1024)
    for first in range(0, len(out), size):
        for i, column in enumerate(columns):
            out[first : first + size, i] = column[first : first + size]
    return out
