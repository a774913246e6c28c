"""Numbers and times as people write them, read from Arrow strings. What does not fit is NaN."""

import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.readers.fields import as_numbers

_GAP = " \u00a0\u202f'"


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_GAP}]\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf|infinity)$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
DATE = re.compile(
    r"(?i)^(\d{4}-(0[1-9]|1[0-2])$"  # 2024-01
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?(\D|$)|\d{8}T\d"  # 2024-01-31, 20240131T12
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d(\D|$)"  # 31.01.2024, 1/31/24
    r"|[0-3]\d[-.][0-3]\d[-.]\d\d( |$)"  # 31.01.24
    rf"|.*\b{_MONTH}[-. ,]+(\d\d?,? )?\d{{4}}|(\d\d?-)?{_MONTH}-\d\d$)"  # 31 Jan 2024, Jan-24
)


class Unclear(ValueError):
    """The value at `row` can be read in two ways."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason


def to_numpy(array: Any, dtype: Any = np.float64, blank: Any = np.nan) -> np.ndarray:
    """An Arrow array of `dtype`, with `blank` for null. Arrow's own way imports pandas."""
    if not len(array):
        return np.empty(0, dtype)
    valid, data = array.buffers()
    values = np.frombuffer(data, dtype, array.offset + len(array))
    if array.null_count:
        bits = np.unpackbits(np.frombuffer(valid, np.uint8), count=len(values), bitorder="little")
        values = np.where(bits, values, blank)
    return values[array.offset :]


def matches(text: Any, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(text, pattern).cast(pa.uint8()), np.uint8, 0) > 0


def seconds(array: Any) -> np.ndarray:
    """Arrow's timestamps or durations, which count from the start of 1970 in UTC, in seconds."""
    ticks = to_numpy(array.view(pa.int64()), np.int64, np.iinfo(np.int64).min)
    return as_numbers(ticks.view(f"m8[{array.type.unit}]"))[:, 0]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: `1,5` proves a comma, and `1,500` nothing."""
    fits = (
        {mark for mark in NUMBER if re.match(NUMBER[mark], cell.strip())} for cell in set(cells)
    )
    return {mark for marks in fits if len(marks) == 1 for mark in marks}


def numbers(text: Any, decimal: str | None) -> np.ndarray:
    """With no `decimal` mark given, each value must be a number by only one of them."""
    text = pc.replace_substring(text, "\u2212", "-")
    if decimal is None:
        point, comma = numbers(text, "."), numbers(text, ",")
        for row in np.flatnonzero(np.abs(point - comma) > 0)[:1].tolist():
            raise Unclear(
                row,
                f"could be {point[row]:g} or {comma[row]:g}. Give the decimal mark with "
                "open_data(..., decimal=) or --decimal",
            )
        return np.where(np.isnan(point), comma, point)
    fits = pc.match_substring_regex(text, NUMBER[decimal])
    plain = pc.replace_substring_regex(
        text.filter(fits), f"[{_GAP}{'.,'.replace(decimal, '')}]", ""
    )
    values = np.full(len(text), np.nan)
    values[to_numpy(fits.cast(pa.uint8()), np.uint8, 0) > 0] = to_numpy(
        pc.replace_substring(plain, ",", ".").cast(pa.float64())
    )
    return values


def day_first(text: Any) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day, if any of these tells."""
    if matches(text, r"^\s*((1[3-9]|[23]\d)[-/]|\d\d?\.)\d\d?[-/.]\d{4}").any():
        return True
    return False if matches(text, r"^\s*\d\d?[-/](1[3-9]|[23]\d)[-/]\d{4}").any() else None


def times(text: Any, date_format: str | None, order: Callable[[], bool | None]) -> np.ndarray:
    """UTC seconds. A time with no zone is taken as UTC. `order` says if the day comes first."""
    for zone in (None, "UTC"):
        try:
            return seconds(text.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            pass
    import pandas as pd

    values = np.full(len(text), np.nan)

    def read(source: Any, spelling: str) -> None:
        left = np.isnan(values)
        found = pd.to_datetime(
            source.filter(left).to_pandas(), format=spelling, utc=True, errors="coerce"
        )
        values[left] = as_numbers(found.dt.tz_localize(None).to_numpy())[:, 0]

    if date_format:
        read(text, date_format)
        return values
    for row in np.flatnonzero(matches(text, _YEAR_LAST))[:1].tolist():
        if order() is None:
            raise Unclear(
                row,
                "could start with the day or the month. Say which with open_data(..., "
                'date_format="%d/%m/%Y") or --date-format',
            )
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if order() else r"\3-\1-\2")
    dated = matches(text, DATE.pattern) & matches(text, r"\d{4}")
    read(text, "ISO8601")
    values[~dated] = np.nan
    # Each spelling that is left is guessed from its first value.
    while (left := np.flatnonzero(dated & np.isnan(values))).size:
        # pandas knows a 12-hour clock only where it agrees with a 24-hour one, and in capitals.
        sample = re.sub(r"(?i)\d\d?(:[\d:.]+ ?)[ap]m", r"11\1AM", text[left[0]].as_py())
        with warnings.catch_warnings(action="ignore"):
            spelling = pd.tseries.api.guess_datetime_format(sample)
        if spelling and "%Y" in spelling and not re.search("%Y.%d.%m", spelling):
            read(text, spelling)
        if np.isnan(values[left[0]]):
            break
    return values
