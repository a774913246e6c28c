"""Validation on later data."""

from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from dsgp.data.select.beside import keys_of
from dsgp.durations import as_times, is_duration, seconds
from dsgp.passes.reductions import distinct_values
from dsgp.training.settings import at_least
from dsgp.validation.splits import Validation


def walk_forward(
    estimator: Any,
    data: Any,
    y: Any = None,
    *,
    time: Any,
    n_splits: int = 5,
    train_size: Any = None,
    test_size: Any = None,
    gap: Any = 0,
    client: Any = None,
) -> list[dict[str, Any]]:
    """Fit a clone inside each of several windows of time, and score it on what follows.

    Nothing that a window's model uses comes from outside the window, a text column's levels
    included. The last test window ends at the last time, and a time is never split.

    Parameters
    ----------
    estimator, data, y
        As for `cross_validate`.
    time
        The name of the column that orders the rows, which need not be an input, or an array
        with a value for each row.
    train_size, test_size, gap
        Each is a count of distinct times, or a duration such as "7d"; on a column of numbers, a
        float is a length. By default the training window starts at the first time, and the test
        windows each have 1 / (n_splits + 1) of the times.

    Returns
    -------
    list of dict
        For each window, `train_start`, `train_end`, `test_start` and `test_end`, which are
        the first and last times inside it, `n_train`, and what `evaluate` gives.
    """
    at_least("n_splits", n_splits, Integral, 1)
    validation = Validation(estimator, data, y, client)
    times = keys_of(validation.source, time, "time")
    kinds = [column.kind for column in times.schema.columns]
    if kinds not in (["time"], ["number"]):
        raise ValueError("time must be one column of times or numbers")
    distinct = validation.passes(times).reduce(distinct_values, cost=0).values
    bounds = _bounds(distinct, kinds == ["time"], n_splits, train_size, test_size, gap)
    picks = [partial(_between, *ends) for ends in bounds.reshape(-1, 2)]
    names = ("train_start", "train_end", "test_start", "test_end")
    shown: Any = as_times if kinds == ["time"] else np.ndarray.tolist
    return [
        dict(zip(names, shown(ends.ravel()), strict=True)) | scores
        for ends, scores in zip(bounds, validation.scores(times, picks), strict=True)
    ]


def _between(first: float, last: float, times: np.ndarray) -> np.ndarray:
    return (times[:, 0] >= first) & (times[:, 0] <= last)


def _bounds(
    times: np.ndarray, is_time: bool, n_splits: int, train_size: Any, test_size: Any, gap: Any
) -> np.ndarray:
    """(n_splits, 2, 2): the first and last time of each training and test window."""

    def back(end: int, size: Any, name: str) -> int:
        """The position at which a span starts, if it has this size and ends before `end`."""
        if isinstance(size, Integral) and not is_duration(size) and int(size) >= 0:
            return end - int(size)
        if not (is_duration(size) if is_time else isinstance(size, Real) and not is_duration(size)):
            wanted = 'a duration such as "7d"' if is_time else "a length in the column's units"
            raise ValueError(f"{name} must be a count of distinct times or {wanted}, not {size!r}")
        length = seconds(size) if is_time else float(size)
        if not length >= 0:
            raise ValueError(f"{name} cannot be negative")
        if end == len(times):
            return int(np.searchsorted(times, times[-1] - length, side="right"))
        return int(np.searchsorted(times, times[end] - length))

    test_size = len(times) // (n_splits + 1) if test_size is None else test_size
    end, found = len(times), []
    for _ in range(n_splits):
        test_start = back(end, test_size, "test_size")
        train_end = back(max(test_start, 0), gap, "gap")
        start = (
            0 if train_size is None else max(back(max(train_end, 0), train_size, "train_size"), 0)
        )
        if not start < train_end <= test_start < end:
            raise ValueError(
                f"the {len(times)} distinct times do not hold {n_splits} windows of these sizes, "
                "each with rows to train and to test on: change n_splits, the sizes or the gap"
            )
        found.append(times[[start, train_end - 1, test_start, end - 1]])
        end = test_start
    return np.reshape(found[::-1], (-1, 2, 2))
