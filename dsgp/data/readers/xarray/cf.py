"""What a variable's numbers mean by the CF conventions: which are missing, and which are times.

xarray unpacks values and masks `_FillValue` and `missing_value`. The rest is done here, because
xarray ignores valid ranges and unwritten values, cannot read "months since", and reads a missing
date of a model calendar as the reference date.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas
import xarray
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from dsgp.data.batches import as_numbers
from dsgp.data.schema import Column
from dsgp.data.units import calendar_name, seconds_in
from dsgp.extras import require

#: How xarray is asked to open a data set, so that its defaults, which change, do not matter.
DECODING: Any = {
    "decode_times": False,
    "decode_timedelta": CFTimedeltaCoder(decode_via_units=False, decode_via_dtype=True),
}
EPOCH_UNITS = "seconds since 1970-01-01"
#: What NetCDF gives for a value that was never written, by type. Bytes have no such value.
UNWRITTEN_FLOAT = 9.969209968386869e36
UNWRITTEN_INTEGER = {
    **{"i2": -32767, "i4": -(2**31) + 1, "i8": -(2**63) + 2},
    **{"u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2},
}
#: How xarray stores NaT.
NOT_A_TIME = -(2**63)
#: datetime64[ns] holds times up to about this many seconds from 1970.
NANOSECOND_RANGE = 9.2e9

#: The units that xarray decodes itself.
_XARRAY_STEPS = "(day|hour|minute|(milli|micro|nano)?second)s since "
_MONTHS_IN = {"month": 1, "year": 12, "yr": 12, "common_year": 12}
_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class TimeUnits:
    """Units such as "days since 1850-01-01", in a calendar."""

    step: str
    #: The reference date, in seconds since 1970 of the calendar.
    origin: float
    #: As cftime knows it.
    calendar: str
    #: The reference date states its time zone.
    zoned: bool

    @classmethod
    def of(cls, attributes: dict[str, Any]) -> Self | None:
        """None unless the units count from a date: "days since sowing" are plain numbers."""
        match = re.fullmatch(r"\s*(\w+)\s+since\s+(.*\S)\s*", str(attributes.get("units")), re.I)
        if not match:
            return None
        step = match[1].lower()
        if not (seconds_in(step) or step.removesuffix("s") in _MONTHS_IN):
            return None
        calendar = str(attributes.get("calendar", "standard")).lower()
        if calendar != "proleptic_gregorian":  # which spells dates before 1582 in its own way
            calendar = calendar_name(calendar)
        zero = xarray.Variable((), 0, {"units": f"seconds since {match[2]}", "calendar": calendar})
        for coder in (CFDatetimeCoder(False, "us"), CFDatetimeCoder(True)):
            try:
                origin = _seconds(coder.decode(zero).values.reshape(1)).item()
            except (ValueError, OverflowError):
                continue
            zoned = re.search(r"(Z|UTC|GMT|:\d\d(\.\d*)?\s*[+-][\d:]+)$", match[2])
            return cls(step, origin, calendar, bool(zoned))
        return None

    def seconds(self, counts: np.ndarray) -> np.ndarray:
        """Counts of these units as seconds since 1970 of the calendar."""
        if not (size := seconds_in(self.step)):
            months = _MONTHS_IN[self.step.removesuffix("s")]
            return self._after_months(counts.astype(np.float64) * months)
        if size >= 1:
            return self.origin + counts.astype(np.float64) * size
        # Whole seconds first, so that a time gives the same number in every unit.
        per_second = round(1 / size)
        whole, part = np.divmod(counts.astype(np.result_type(counts, np.int64)), per_second)
        return self.origin + whole + part / per_second

    def _after_months(self, months: np.ndarray) -> np.ndarray:
        """Whole months are those of the calendar, and a fraction is of the month it falls in."""
        cftime = require("cftime", "grids")
        reference = cftime.num2date(self.origin, EPOCH_UNITS, self.calendar)
        whole = np.unique(np.floor(months[np.isfinite(months)])).astype(int)
        knots = np.unique([0, *whole, *(whole + 1)])
        dates = (divmod(12 * reference.year + reference.month - 1 + int(n), 12) for n in knots)
        firsts = [cftime.datetime(y, m + 1, 1, calendar=self.calendar) for y, m in dates]
        starts = _seconds(np.array(firsts))
        seconds = self.origin + np.interp(months, knots, starts - starts[knots == 0])
        return np.where(np.isfinite(months), seconds, np.nan)


class Conventions:
    """The CF attributes of one variable, as a function from its values to numbers."""

    def __init__(self, variable: Any) -> None:
        attributes, encoding = variable.attrs, variable.encoding
        numeric = variable.dtype.kind in "iuf"
        self.time = TimeUnits.of(attributes) if numeric else None
        self.facts = _facts(variable, self.time)
        self.is_text = variable.dtype.kind in "OSUT" and "kind" not in self.facts
        self.scale, self.offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
        #: The type on disk. Only values that are as they were read have one: arithmetic drops it.
        self.stored = np.dtype(encoding["dtype"]) if numeric and "dtype" in encoding else None
        #: The stored values that are missing, and the range of those that are not.
        self.marks: list[Any] = [NOT_A_TIME] if self.time else []
        self.low = self.high = None
        if self.stored is None:
            return
        for name in ("_FillValue", "missing_value"):  # left there if xarray was told not to mask
            self.marks += np.ravel(attributes.get(name, [])).tolist()
        has_fill = "_FillValue" in attributes or encoding.get("_FillValue") is not None
        if self.stored.str[1:] in UNWRITTEN_INTEGER and not has_fill and not is_from_zarr(variable):
            self.marks.append(UNWRITTEN_INTEGER[self.stored.str[1:]])
        bounds = tuple(np.ravel(attributes.get("valid_range", [])))
        if len(bounds) != 2:
            bounds = attributes.get("valid_min"), attributes.get("valid_max")
        unsigned = str(encoding.get("_Unsigned")).lower() == "true"
        self.low, self.high = (_stored_bound(bound, self.stored, unsigned) for bound in bounds)

    @property
    def masks_nothing(self) -> bool:
        """Whether no stored value is a mark for missing, or out of a valid range."""
        return not self.marks and self.low is None and self.high is None

    def describe(self, column: Column) -> Column:
        return replace(column, **self.facts)

    def masked(self, values: np.ndarray) -> np.ndarray:
        """The values, with NaN wherever the netCDF4 library would mask them."""
        if values.dtype.kind not in "iuf":
            return values
        stored = values
        if self.stored is not None and (self.scale != 1 or self.offset != 0):
            stored = (values.astype(np.float64) - self.offset) / self.scale
            stored = np.rint(stored) if self.stored.kind in "iu" else stored.astype(self.stored)
        missing = np.zeros(values.shape, bool)
        if stored.dtype.kind == "f" and stored.itemsize > 2:
            # Unpacking rounds, so an unwritten value is recognised to six digits.
            missing |= (stored > UNWRITTEN_FLOAT * 0.999999) & (stored < UNWRITTEN_FLOAT * 1.000001)
        for mark in self.marks:
            missing |= stored == mark
        if self.low is not None:
            missing |= stored < self.low
        if self.high is not None:
            missing |= stored > self.high
        return np.where(missing, np.nan, values) if missing.any() else values

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """The masked values. Times that are not datetime64 become seconds since 1970."""
        if self.time:
            return self.time.seconds(self.masked(values))
        if values.dtype.kind != "O" or self.facts.get("kind") != "time":
            return self.masked(values)
        if self.facts["zone"]:  # pandas' timestamps
            utc = pandas.to_datetime(values.ravel(), utc=True).tz_convert(None)
            values = utc.to_numpy().reshape(values.shape)
        return _seconds(values)

    def numbers_of(self, array: Any) -> Any:
        """`numbers` of a NumPy array, or lazily of a Dask array."""
        if not hasattr(array, "map_blocks"):
            return self.numbers(np.asarray(array))
        if array.dtype.kind not in "iuf" and "kind" not in self.facts:
            return array
        if array.dtype.kind in "iu" and self.masks_nothing:
            return array
        return array.map_blocks(self._floats, meta=np.empty((0,) * array.ndim))

    def _floats(self, values: np.ndarray) -> np.ndarray:
        return self.numbers(np.asarray(values)).astype(np.float64, copy=False)


def is_from_zarr(variable: Any) -> bool:
    return "compressors" in variable.encoding


def is_geographic(name: str, variable: Any) -> bool:
    """Whether a variable's name or attributes mark it as longitude or latitude."""
    marks = (name, variable.attrs.get("standard_name"), variable.attrs.get("units"))
    pattern = "(?i)lon(gitude)?|lat(itude)?|degrees?_?(east|north|e|n)"
    return any(re.fullmatch(pattern, str(mark)) for mark in marks)


def check_dates(variable: Any, name: str, source: str | None) -> None:
    """Refuse cftime dates that xarray decoded from a file in which some are missing."""
    encoding = variable.encoding
    source = encoding.get("source", source)
    marked = encoding.keys() & {"_FillValue", "missing_value"} and "calendar" in encoding
    if variable.dtype != object or not (marked and source and Path(source).exists()):
        return
    with xarray.open_dataset(source, **DECODING) as stored:
        if name in stored.variables and stored[name].isnull().any():
            raise ValueError(
                f"{name!r} has missing dates in {source}, which xarray reads as its reference "
                "date: pass the path, or open it with decode_times=False"
            )


def as_coordinate(variable: Any) -> Any:
    """A variable in memory, masked, with its times as dates where xarray can hold them."""
    conventions = Conventions(variable)
    variable = variable.to_base_variable().compute()
    if conventions.masks_nothing:
        return variable
    values, attributes = conventions.masked(variable.values), _without_ranges(variable.attrs)
    if not (time := conventions.time):
        return xarray.Variable(variable.dims, values, attributes)
    seconds = time.seconds(values)
    attributes["calendar"] = time.calendar
    gaps = conventions.facts["calendar"] != "standard" and np.isnan(seconds).any()
    if gaps or not re.match(_XARRAY_STEPS, attributes["units"]):
        values, attributes["units"] = seconds, EPOCH_UNITS
    coordinate = xarray.Variable(variable.dims, values, attributes)
    if gaps:  # cftime has no missing date
        return coordinate
    unit: Any = "us" if (np.abs(seconds) > NANOSECOND_RANGE).any() else "ns"
    return CFDatetimeCoder(time_unit=unit).decode(coordinate).compute()


def standardised(dataset: Any) -> Any:
    """A data set whose values mean the same as those of any other file, so that they can join."""
    changed = {}
    for name, variable in dataset.variables.items():
        conventions = Conventions(variable)
        if conventions.masks_nothing:
            continue
        if name in dataset.dims:
            changed[name] = as_coordinate(variable)
            continue
        attributes = _without_ranges(variable.attrs)
        if conventions.time:
            attributes |= {"units": EPOCH_UNITS, "calendar": conventions.time.calendar}
        chunks = {"preferred_chunks": variable.encoding.get("preferred_chunks", {})}
        numbers = conventions.numbers_of(variable.data)
        changed[name] = xarray.Variable(variable.dims, numbers, attributes, chunks)
    return dataset.assign(changed)


def _without_ranges(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _RANGE_ATTRIBUTES}


def _stored_bound(bound: Any, dtype: np.dtype, unsigned: bool) -> Any:
    """One end of a valid range in the stored type. None if that type cannot hold it."""
    bound = np.ravel(bound)
    if bound.dtype.kind not in "iuf" or len(bound) != 1:
        return None
    with np.errstate(all="ignore"):
        stored = bound.astype(f"u{dtype.itemsize}" if unsigned else dtype)
    fits = dtype.kind == "f" or stored == bound or (unsigned and bound.astype(dtype) == bound)
    return stored[0] if fits else None


def _facts(variable: Any, time: TimeUnits | None) -> dict[str, Any]:
    """The fields of `Column` that a variable's attributes and type settle."""
    facts: dict[str, Any] = {}
    if name := variable.attrs.get("standard_name"):
        facts["standard_name"] = str(name)
    calendar = time.calendar if time else None
    if variable.dtype == object and variable.size:  # dates in a model calendar are objects
        calendar = getattr(variable[(0,) * variable.ndim].values.item(), "calendar", None)
    if calendar:
        facts |= {"kind": "time", "calendar": calendar_name(calendar)}
        facts["zone"] = "UTC" if time and time.zoned else ""
    elif zone := getattr(variable.dtype, "tz", None):
        facts |= {"kind": "time", "zone": str(zone)}
    elif variable.dtype.kind in "iuf":
        facts["unit"] = str(variable.attrs.get("units", ""))
    return facts


def _seconds(dates: np.ndarray) -> np.ndarray:
    """datetime64 or cftime dates as seconds since 1970 of their calendar."""
    if dates.dtype.kind == "M":
        return as_numbers(dates).reshape(dates.shape)
    known = pandas.notna(dates)
    seconds = np.full(dates.shape, np.nan)
    if known.any():
        seconds[known] = require("cftime", "grids").date2num(dates[known], EPOCH_UNITS)
    return seconds
