"""Durations and times of day, as seconds. A cell that is neither gives NaN."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.text.cells import CellError, groups, matches, to_numpy

_AMOUNT = r"\d+(?:\.\d+)?"
_SECONDS_IN = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
#: `18:10`, `6:10:00 PM`, `36:10:00.5`, and the same after a count of days.
_CLOCK = (
    rf"(?i)^(?P<minus>-)?(?:(?P<days>{_AMOUNT}) days?,? \+?)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?(?:\s?(?P<half>[ap])\.?m\.?)?$"
)
#: `3 days`, `1h 30m`, `90 min`, and ISO 8601's `P1DT2H30M`.
_UNITS = (
    rf"(?i)^(?P<minus>-)?P?(?:(?P<days>{_AMOUNT}) ?(?:days?|d),? ?)?T?"
    rf"(?:(?P<hours>{_AMOUNT}) ?(?:hours?|hrs?|h),? ?)?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?(?:minutes?|mins?|m),? ?)?"
    rf"(?:(?P<seconds>{_AMOUNT}) ?(?:seconds?|secs?|s))?$"
)
#: What is meant as a clock reading, even if it cannot be read, such as `18:10+01:00`.
CLOCK_LIKE = re.compile(
    r"(?i)-?(\d+ days?,? \+?)?\d+:[0-5]\d(:\d\d([.,]\d+)?)?\s?([ap]\.?m\.?|z)?"
    r"|\d\d:\d\d:[\d.]+[-+][\d:]+"
)


def are_in_units(cells: list[str]) -> bool:
    """Whether all the cells are durations with units. `5m` or `1990s` alone could be anything."""
    telling = re.compile(r"(?i)day|hour|hr|min|sec|^-?P.*T\d|\d[dhm] ?\d")
    return all(re.match(_UNITS, cell) for cell in cells) and any(map(telling.search, cells))


def read_durations(text: pa.Array) -> np.ndarray:
    clock = groups(text, _CLOCK)
    hours, has_seconds = _amounts(clock["hours"]), to_numpy(clock["seconds"].is_valid())
    unclear = ~has_seconds & (hours > 24)
    if unclear.any() and has_seconds.any():
        raise CellError(
            int(unclear.argmax()),
            "could be hours and minutes, or minutes and seconds. Write it as hours:minutes:seconds",
        )
    values = _seconds(clock)
    twelve_hour, afternoon = matches(clock["half"], ""), matches(clock["half"], "(?i)p")
    values += 12 * 3600 * (afternoon.astype(int) - (twelve_hour & (hours == 12)))
    values[twelve_hour & (hours > 12)] = np.nan
    # Python and pandas write minus one hour as `-1 days +23:00:00`: the sign is the days' alone.
    days = _SECONDS_IN["days"] * _amounts(clock["days"])
    negative = np.where(days > 0, values - 2 * days, -values)
    values = np.where(matches(clock["minus"], ""), negative, values)

    if np.isnan(values).sum() > text.null_count:
        units = groups(text, _UNITS)
        in_units = np.where(matches(units["minus"], ""), -1, 1) * _seconds(units)
        in_units[matches(text, "(?i)^-?P[^T]*M")] = np.nan  # ISO 8601's months have no one length
        values = np.where(np.isnan(values), in_units, values)
    return values


def _amounts(cells: pa.Array) -> np.ndarray:
    return to_numpy(pc.replace_substring(cells, ",", ".").cast(pa.float64()))


def _seconds(parts: dict[str, pa.Array]) -> np.ndarray:
    """The sum of the days, hours, minutes and seconds. NaN where there is none of them."""
    terms = np.array([size * _amounts(parts[unit]) for unit, size in _SECONDS_IN.items()])
    return np.where(np.isnan(terms).all(axis=0), np.nan, np.nansum(terms, axis=0))
