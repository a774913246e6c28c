"""Which columns are longitude and latitude, and one number for each meridian."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dsgp.data.schema import Column
from dsgp.preparation.encoders import Number

#: The data's own convention is kept unless an empty band of longitudes is wider than this many
#: degrees, and is twice as wide as the one in which that convention has its cut.
_WIDE_GAP = 20.0


@dataclass(frozen=True)
class Axis:
    """How a geographic coordinate is known: by its CF attributes, or by its name and range."""

    standard_name: str
    units: str
    words: tuple[str, ...]
    low: float
    high: float

    def may_be(self, column: Column) -> bool:
        in_degrees = (column.unit or "deg").lower().startswith("deg")
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column.name).lower())
        named = in_degrees and not set(words).isdisjoint(self.words)
        return column.kind == "number" and (named or self._declared(column))

    def holds(self, column: Column, values: np.ndarray) -> bool:
        """`values` are a sample of the column's, with no blanks."""
        in_range = self.low <= values.min() and values.max() <= self.high
        return self.may_be(column) and (in_range or self._declared(column))

    def _declared(self, column: Column) -> bool:
        by_unit = re.fullmatch(f"degrees?_?({self.units})", column.unit or "", re.IGNORECASE)
        return bool(by_unit) or column.standard_name == self.standard_name


LONGITUDE = Axis("longitude", "e|east", ("lon", "lons", "lng", "long", "longitude"), -180, 360)
LATITUDE = Axis("latitude", "n|north", ("lat", "lats", "latitude"), -90, 90)


@dataclass(frozen=True, eq=False)
class Longitude(Number):
    """Degrees east, moved by whole turns into the 360 degrees that start at `west`."""

    name: ClassVar[str] = "longitude"

    west: float = -180.0

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """The cut goes in the middle of a band that has no rows."""
        low, high = values.min(), values.max()
        own_gap = max(low + 360 - high, 0)
        west = low - own_gap / 2
        around = np.sort(values % 360)
        gaps = np.diff(around, append=around[0] + 360)
        if gaps.max() > max(2 * own_gap, _WIDE_GAP):
            middle = around[gaps.argmax()] + gaps.max() / 2
            west = (middle + 270) % 360 - 270  # so that Greenwich is 0 and the dateline 180
        return cls(float(np.median(cls(0.0, west)(values))), float(west))

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        degrees = super().__call__(values)
        return degrees - 360 * np.floor((degrees - self.west) / 360)


@dataclass(frozen=True, eq=False)
class Latitude(Number):
    """Degrees north, as they are."""

    name: ClassVar[str] = "latitude"
