"""Validation on later data."""

from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dsgp.data import Data, Source, as_source
from dsgp.data.select.assemble import FieldSource
from dsgp.data.windows import Selection, Window, with_levels
from dsgp.durations import as_times, is_duration, seconds
from dsgp.estimators.base import Estimator
from dsgp.passes import Passes
from dsgp.passes.reductions import count_between, distinct_values, used_levels
from dsgp.training.data import SCAN_SIZE
from dsgp.training.settings import at_least, check_missing


def walk_forward(
    estimator: Estimator,
    data: Any,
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
    estimator
        A dsgp estimator, which is left as it is.
    data
        What `fit` takes as X, with the target named: see `open_data`.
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
    if not isinstance(estimator, Estimator):
        raise TypeError(f"walk_forward needs a dsgp estimator, not a {type(estimator).__name__}")
    at_least("n_splits", n_splits, Integral, 1)
    source = as_source(data, target=True, labels=is_classifier(estimator))
    times = _time_column(data, source, time)
    passes = partial(
        Passes, n_inducing=SCAN_SIZE, client=client, drop=check_missing(estimator.missing)
    )
    over_times = partial(passes(times).reduce, cost=0)
    distinct = over_times(distinct_values).values
    is_time = times.schema.columns[0].kind == "time"
    bounds = _bounds(distinct, is_time, n_splits, train_size, test_size, gap)
    counts = np.array(over_times(partial(count_between, bounds.reshape(-1, 2))))

    records = []
    for split, (train, test) in enumerate(bounds):

        def window(which: int, schema: Any, ends: np.ndarray, split: int = split) -> Window:
            segments = counts[:, [0, 1, 2 + 2 * split + which]]
            return Window(source, times, Selection(ends[0], ends[1], schema), segments)

        schema = source.schema
        if text := [i for i, column in enumerate(schema.columns) if column.levels]:
            used = passes(window(0, schema, train)).reduce(partial(used_levels, text), cost=0)
            schema = with_levels(schema, {i: codes.values for i, codes in used.items()})
        model = clone(estimator).fit(window(0, schema, train), client=client)
        names = ("train_start", "train_end", "test_start", "test_end")
        ends = np.append(train, test)
        record = dict(zip(names, as_times(ends) if is_time else ends.tolist(), strict=True))
        scores = model.evaluate(window(1, schema, test), client=client)
        records.append(record | {"n_train": model.n_rows_} | scores)
    return records


def _time_column(data: Any, source: Source, time: Any) -> Source:
    if np.isscalar(time) and not isinstance(time, str):
        raise TypeError(f"time must be a column's name or an array, not {time!r}")
    if isinstance(time, str):
        # On a grid, only the target says which dimensions a coordinate is spread over.
        named = replace(Data.of(data), x=[time], y_variance=None, sample_weight=None, exposure=None)
        times = as_source(named, target=source.grid is not None, labels=True)
        if isinstance(times, FieldSource):
            times.picks = {"x": times.picks["x"]}
    else:
        column = np.reshape(time, (-1, 1)) if isinstance(time, np.ndarray | list | tuple) else time
        times = as_source(column, target=False)
    if times.n_rows != source.n_rows or [c.kind for c in times.schema.columns] not in (
        ["time"],
        ["number"],
    ):
        raise ValueError(f"time must be one column of times or numbers, with {source.n_rows} rows")
    return times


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
