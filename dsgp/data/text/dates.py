"""Dates and times as people write them, as UTC seconds. A cell that is not one gives NaN."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.batches import as_numbers
from dsgp.data.text.cells import Batches, CellError, groups, matches, to_numpy

_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
_MONTH_NUMBER = "(0?[1-9]|1[0-2])"
#: Spellings that pandas does not know, and what to put in their place. A month or a quarter
#: stands for its first day.
_REWRITES = (
    (rf"(?i)^{_MONTH}[-/. ,]*(\d{{4}})$", r"01 \1 \2"),  # Mar-2018
    (rf"(?i)^(\d{{4}})[-/. ]?{_MONTH}$", r"01 \2 \1"),  # 2018 March
    (rf"(?i)^(\d\d?)[-/. ]*{_MONTH}[-/. ,]*(\d{{4}})(?:$|[ :])", r"\1 \2 \3 "),  # 31JAN2018
    (rf"^{_MONTH_NUMBER}[-/](\d{{4}})$", r"\2-\1-01"),  # 03/2018
    (r"^((?:19|20)\d\d)M(0[1-9]|1[0-2])$", r"\1-\2-01"),  # 2018M03
    (r"^(Q[1-4])[-/ ]?(\d{4})$", r"\2\1"),  # Q1 2018
    *((rf"^(\d{{4}})[-/ ]?Q{q + 1}$", rf"\1-{3 * q + 1:02}-01") for q in range(4)),  # 2018Q1
)
#: The start of what is meant as a date, even if it cannot be read without a format.
DATE_LIKE = re.compile(
    r"(?i)^(\d{4}-(0[1-9]|1[0-2])$"  # 2024-01
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?(\D|$)|\d{8}T\d"  # 2024-01-31, 20240131T12
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d(\D|$)"  # 31.01.2024, 1/31/24
    r"|[\d:]{4,8},? \d+[-/.]\d+[-/.]\d+$"  # 10:00 31/01/2024
    r"|[0-3]\d[-.][0-3]\d[-.]\d\d( |$)"  # 31.01.24
    rf"|([a-z]+,? )?(\d\d?(st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/. ,]*"  # Wed, 31 Jan 2024, Jan 31 2024
    r"(\d\d?(st|nd|rd|th)?[-/, ]+([\d:]+ (\S+ )?)?)?\d{4}(\D|$)"
    rf"|\d{{4}}[-/. ]?{_MONTH}([-/. ]\d|$)|(\d\d?[- ])?{_MONTH}-\d\d( |$)"  # 2024-Jan, Jan-24
    r"|\d\d?\.? [^\d\s]{3,9} (19|20)\d\d$|\d{4}年\d"  # 31 janv. 2024
    rf"|{_MONTH_NUMBER}[-/](19|20)\d\d$|Q[1-4][-/ ]?(19|20)\d\d$"  # 01/2024, Q1 2024
    r"|(19|20)\d\d(M[01]\d|[-/ ]?Q[1-4]|-W\d\d(-\d)?)$)"  # 2024M01, 2024Q1, 2024-W05
)
_ZONE = (
    r"(?:\d:\d\d|\dT\d\d)[\d:.,]*\s*(?i:[ap]m)?\s*"
    r"(?P<zone>[Zz]|[A-Z]{3,4}|[A-Z]\w+/\w+|(?:UTC|GMT)?[-+]\d\d:?(?:\d\d)?)(?: \d{4})?$"
)
#: A zone whose offset is zero.
_UTC = "(?i)^(Z|(Etc/)?(UTC|GMT)|[-+]00:?(00)?)$"


class TimeReader:
    """Reads the batches of one column, by `date_format` wherever any cell of a batch fits it.

    `remembered` says whether the day came first in a model's training data.
    """

    def __init__(self, date_format: str | None, remembered: bool | None) -> None:
        self.date_format, self._remembered = date_format, remembered
        #: Whether 01/02/2024 starts with the day, once a cell has raised the question.
        self.day_first: bool | None = None

    def read(self, text: pa.Array, rest: Batches) -> np.ndarray:
        if self.date_format:
            values = read_formatted(text, self.date_format)
            if not np.isnan(values).all():
                return values
        return _read_usual(text, lambda: self._day_order(text, rest))

    def _day_order(self, text: pa.Array, rest: Batches) -> bool | None:
        """By the format, else by any cell of the column, else as remembered."""
        if self.day_first is None:
            self.day_first = _format_day_first(self.date_format)
        if self.day_first is None:
            self.day_first = _proven_day_first(text)
        if self.day_first is None:
            proofs = (_proven_day_first(batch.cast(pa.large_string())) for batch in rest())
            self.day_first = next((p for p in proofs if p is not None), self._remembered)
        return self.day_first


def seconds(array: pa.Array) -> np.ndarray:
    """Arrow's timestamps or durations in seconds. Timestamps count from 1970 in UTC."""
    return as_numbers(to_numpy(array.view(pa.duration(array.type.unit))))[:, 0]


def zone_name(zone: str | None) -> str:
    """A zone as `Column.zone` has it."""
    return "UTC" if zone and re.match(_UTC, zone) else zone or ""


def zones(text: pa.Array) -> dict[str, int]:
    """The zones of these times, as `Column.zone` has them, each with the first row that has it."""
    # Most columns have no zone, and this is much quicker than extracting one.
    if not matches(text, _ZONE).any():
        return {"": pc.index(text.is_valid(), True).as_py()}
    found = pc.if_else(text.is_valid(), groups(text, _ZONE)["zone"].fill_null(""), None)
    written = found.drop_null().unique().to_pylist()
    return {zone_name(zone): pc.index(found, zone).as_py() for zone in reversed(written)}


def _proven_day_first(text: pa.Array) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day, if any of these tells."""
    if matches(text, r"^\s*((1[3-9]|[23]\d)[-/]|\d\d?\.)\d\d?[-/.]\d{4}").any():
        return True
    return False if matches(text, r"^\s*\d\d?[-/](1[3-9]|[23]\d)[-/]\d{4}").any() else None


def _format_day_first(date_format: str | None) -> bool | None:
    """Whether a `strptime` format such as `%d/%m/%Y` starts with the day, or with the month."""
    found = re.search(r"%([dm]).%[dm].%[yY]", date_format or "")
    return found[1] == "d" if found else None


def read_formatted(text: pa.Array, date_format: str) -> np.ndarray:
    """Times in one `strptime` format, or in pandas' "ISO8601". One with no zone is taken as UTC."""
    import pandas as pd

    found = pd.to_datetime(text.to_pandas(), format=date_format, utc=True, errors="coerce")
    values = as_numbers(found.dt.tz_localize(None).to_numpy())[:, 0]
    # Before version 3, pandas drops the years outside 1677 to 2262.
    with suppress(ValueError):
        for row in np.flatnonzero(np.isnan(values) & to_numpy(text.is_valid())):
            time = datetime.strptime(text[row].as_py(), date_format)
            values[row] = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return values


def _read_usual(text: pa.Array, day_first: Callable[[], bool | None]) -> np.ndarray:
    """Times in any usual spelling. `day_first` is called only if the year of some comes last."""
    for zone in (None, "UTC"):
        # Not nanoseconds, at which some versions of Arrow wrap round before 1677 and after 2262.
        with suppress(pa.ArrowInvalid):
            return seconds(text.cast(pa.timestamp("us", zone)))

    dated = matches(text, DATE_LIKE.pattern) & matches(text, r"\d{4}")
    if (year_last := matches(text, _YEAR_LAST)).any():
        if (order := day_first()) is None:
            raise CellError(
                int(year_last.argmax()),
                "could start with the day or the month. Say which with open_data(..., "
                'date_format="%d/%m/%Y") or --date-format',
            )
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if order else r"\3-\1-\2")
    else:
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
        text = pc.utf8_trim_whitespace(text)

    values = np.full(len(text), np.nan)
    values[dated] = read_formatted(text.filter(dated), "ISO8601")
    # Each spelling that is left is worked out from its first cell, until a cell fits none.
    while (left := np.flatnonzero(dated & np.isnan(values))).size:
        if date_format := _format_of(text[left[0]].as_py()):
            values[left] = read_formatted(text.take(left), date_format)
        if np.isnan(values[left[0]]):
            break
    return values


def _format_of(cell: str) -> str | None:
    """The `strptime` format of a cell, if it leaves no doubt about the year, day or zone."""
    import pandas as pd

    # pandas knows a 12-hour clock only where it agrees with a 24-hour one, and in capitals.
    sample = re.sub(r"(?i)\d\d?(:[\d:.]+ ?)[ap]m", r"11\1AM", cell)
    sample = re.sub(f"(?i){_MONTH}", lambda month: month[0].capitalize(), sample)
    # Before version 3, it knows only recent years. The calendar repeats every 400.
    year = r"(?<!\d)\d{4}(?!\d)"
    sample = re.sub(year, lambda found: str(1800 + (int(found[0]) - 1800) % 400), sample, count=1)
    if re.search(r"(?<![\d:])\d\d?[-/.]\d\d?[-/.]\d{4}", sample):
        return None  # pandas would guess which is the day
    found = pd.tseries.api.guess_datetime_format(sample)
    if not found or "%Y" not in found or re.search("%Y.%d.%m", found):
        return None
    # A name such as CST stands for several zones, and `GMT+1` has two opposite meanings.
    named = re.search("%Z|[A-Z]{3}", found)  # before version 3, pandas keeps the name as it is
    return None if named and not re.search(r"\b(UTC|GMT)( |$)", cell) else found
