"""Whether two columns' units or calendars, as the CF conventions spell them, are the same."""

import re

from dsgp.data.schema import DURATION

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, DURATION: 1.0}
_SECONDS |= {"min": 60.0, "h": 3600.0, "d": 86400.0, "week": 604800.0}
#: Common spellings of a unit, by its symbol.
_SPELLINGS = {
    "ns": "nanoseconds?",
    "us": "microseconds?",
    "ms": "milliseconds?|msecs?",
    "s": "seconds?|secs?",
    "min": "minutes?|mins?",
    "h": "hours?|hrs?",
    "d": "days?",
    "week": "weeks",
    "m": "met(er|re)s?",
    "km": "kilomet(er|re)s?",
    "K": "kelvins?|deg(rees?)?_?k",
    "degC": "(deg(rees?)?_?|°)c|(deg(rees?)?_?)?celsius",
    "degree": "deg(rees?)?_?(north|east|n|e)?|°[ne]?",
    "hPa": "mbar|mb|millibars?",
    "%": "percent",
}
_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "365": "noleap",
    "366_day": "all_leap",
    "360": "360_day",
}


def ratio(unit: str | None, wanted: str | None) -> float | None:
    """What a value in `unit` is multiplied by to be in `wanted`, or None if that is not known.

    Plain numbers ("") are taken to be in any stated unit, but not to be durations.
    """
    if unit is None or wanted is None or unit == wanted:
        return 1.0
    unit, wanted = _symbols(unit), _symbols(wanted)
    if unit in _SECONDS and wanted in _SECONDS:
        return _SECONDS[unit] / _SECONDS[wanted]
    if DURATION in (unit, wanted):
        return None
    return 1.0 if unit == wanted or "" in (unit, wanted) else None


def seconds_in(unit: str) -> float | None:
    """The length of a unit of time, or None for any other unit, and for months and years."""
    return _SECONDS.get(_symbol(unit))


def same_calendar(one: str | None, other: str | None) -> bool:
    """True also if either is unknown."""
    if one is None or other is None:
        return True
    return calendar_name(one) == calendar_name(other)


def calendar_name(calendar: str) -> str:
    """One name for all the calendars that count time alike."""
    return _CALENDARS.get(calendar.lower(), calendar.lower())


def _symbols(unit: str) -> str:
    """One spelling for `m/s`, `m s**-1` and `metres s-1`."""
    unit = re.sub(r"(?i)\b(deg(?:rees?)?) +", r"\1_", re.sub(r"\*\*|\^", "", unit))
    unit = re.sub(r"/ *([^\W\d]+)(\d*)", lambda found: f" {found[1]}-{found[2] or 1}", unit)
    return " ".join(re.sub(r"[^-\d\s]+", lambda found: _symbol(found[0]), unit).split())


def _symbol(word: str) -> str:
    matches = (s for s, spelt in _SPELLINGS.items() if re.fullmatch(spelt, word, re.IGNORECASE))
    return next(matches, word)
