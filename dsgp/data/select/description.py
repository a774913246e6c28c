"""What a data set holds, from one pass over all of it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field, apply
from dsgp.data.readers.formats import open_any
from dsgp.data.select.conversions import as_declared
from dsgp.data.select.opening import Data
from dsgp.data.units import same_calendar
from dsgp.extras import require


def describe(data: Any) -> dict[str, Any]:
    """The rows, and each column's kind, range, levels, missing count and storage, fit for JSON."""
    data = Data.of(data)
    opened = open_any(data.source, "X", replace(data.options, lenient=True))
    fields = opened.all_fields() if isinstance(opened, Dataset) else [opened]
    return {
        "source": opened.label,
        "rows": max((field.n_rows for field in fields), default=0),
        "target": getattr(opened, "target", None),
        "columns": [column for field in fields for column in _columns(field, data.options)],
    }


def _columns(field: Field, options: Options) -> list[dict[str, Any]]:
    refs, width = [as_declared(ref, options) for ref in field.refs], len(field.columns)
    missing, low, high = np.zeros(width, int), np.full(width, np.nan), np.full(width, np.nan)
    for batch in field.batches():
        values = np.array([apply(ref.conversions, batch[:, ref.at]) for ref in refs], float)
        bad = ~np.isfinite(values)
        values[bad] = np.nan
        missing += bad.sum(axis=1)
        low, high = (
            np.fmin(low, np.fmin.reduce(values, 1)),
            np.fmax(high, np.fmax.reduce(values, 1)),
        )

    records = []
    for i, column in enumerate(ref.column for ref in refs):
        record: dict[str, Any] = {"name": column.name, "kind": column.kind, "rows": field.n_rows}
        record |= {"missing": int(missing[i]), "storage": field.info.layout}
        if column.name in field.info.problems:
            record["problem"] = field.info.problems[column.name]
        elif column.kind == "text":
            record["levels"] = sorted(column.levels)
        elif missing[i] < field.n_rows:
            show = partial(_time, column.calendar) if column.kind == "time" else float
            record |= {"min": show(low[i]), "max": show(high[i])}
        records.append(record)
    return records


def _time(calendar: str | None, seconds: float) -> str:
    if same_calendar(calendar, "standard"):
        return f"{np.datetime64(int(seconds), 's')}Z"
    date = require("cftime", "grids").num2date(int(seconds), "seconds since 1970-01-01", calendar)
    return f"{date.isoformat()}Z"
