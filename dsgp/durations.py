"""Times and lengths of time, between what users see and seconds."""

import re
from datetime import timedelta
from typing import Any

import numpy as np


def is_duration(value: Any) -> bool:
    return isinstance(value, str | timedelta | np.timedelta64)


def as_times(values: Any) -> np.ndarray:
    """Seconds since 1970 as times, to the microsecond."""
    return np.round(np.multiply(values, 1e6)).astype("datetime64[us]")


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
