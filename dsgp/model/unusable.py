"""The rows that get no result under `missing="drop"`: how many there are, and why."""

import warnings

import numpy as np

from dsgp.passes import Passes

#: How many columns are named as causes.
_CAUSES = 5


def count_unusable(passes: Passes, need_some: bool = True) -> int:
    """Count the rows that the passes drop, and warn of them. With `need_some`, all is an error."""
    if not (passes.may_drop and passes.n_rows):
        return 0
    gaps = passes.count_gaps()
    if not (count := gaps.pop("rows")):
        return 0
    causes = []
    for field, counts in gaps.items():
        for i in np.flatnonzero(counts):
            column = passes.source.schema.columns[i] if field == "x" else None
            what = "missing or infinite"
            if column and column.kind == "text":
                what = "blank, or a level that training did not see,"
            name = repr(column.name) if column else f"the {field}"
            causes.append((counts[i], f"{name} is {what} in {counts[i]:,}"))
    causes.sort(key=lambda cause: -cause[0])
    more = [f"and so are {len(causes) - _CAUSES:,} more columns"] if causes[_CAUSES:] else []
    why = "; ".join([text for _, text in causes[:_CAUSES]] + more)
    if need_some and count == passes.n_rows:
        raise ValueError(f"there is no usable row, of {count:,}: {why}")
    message = f"{count:,} of {passes.n_rows:,} rows have no result, and hold NaN: {why}"
    warnings.warn(message, stacklevel=2)
    return count
