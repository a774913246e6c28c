"""Lengths of time as users write them."""

import re
from datetime import timedelta
from typing import Any

import numpy as np


def is_duration(value: Any) -> bool:
    return isinstance(value, str | timedelta | np.timedelta64)


def seconds(duration: str | timedelta | np.timedelta64) -> float:
    """The seconds in a timedelta, or in a string such as "24h", "15min" or "1.5 days"."""
    from dask.utils import parse_timedelta

    if isinstance(duration, np.timedelta64):
        return float(duration / np.timedelta64(1, "s"))
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    problem = f"{duration!r} is not a duration: write a number and one of ms, s, min, h, d or w"
    if duration.endswith("M"):  # months to pandas, minutes to Dask
        raise ValueError(problem)
    try:
        return float(parse_timedelta(re.sub("mins?$", "m", duration), default=False))
    except (KeyError, IndexError, ValueError):
        raise ValueError(problem) from None
