"""The warning that a prediction is far outside the inputs' training ranges."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dsgp.data import Column
from dsgp.display import printable
from dsgp.durations import as_times
from dsgp.passes.cluster import warn_the_user
from dsgp.preparation import Preparation
from dsgp.rows import Rows
from dsgp.sums import Moments

#: A value is far if it lies this many widths of the training range beyond one of its ends.
_FAR = 1.5
#: A range of more than this many standard deviations shows a heavy tail, in which held-out rows
#: stray further. Its margin grows with the square of the excess, up to this many times.
_LIGHT_TAILS, _MOST_WIDENING = 8, 10


@dataclass(frozen=True)
class InputRanges:
    """Of each of the D inputs over the training rows."""

    low: np.ndarray
    high: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, moments: Moments) -> Self:
        return cls(moments.low[:-1], moments.high[:-1], moments.std[:-1])

    def including(self, moments: Moments) -> Self:
        """The ranges with those of further rows."""
        new = self.of(moments)
        return type(self)(np.minimum(self.low, new.low), np.maximum(self.high, new.high), self.std)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Beyond these a value is far. A constant input has no effect, and so no limits."""
        width = self.high - self.low
        with np.errstate(all="ignore"):
            widening = np.clip((width / (_LIGHT_TAILS * self.std)) ** 2, 1, _MOST_WIDENING)
            margin = np.where(width > 0, _FAR * widening * width, np.inf)
            return self.low - margin, self.high + margin

    def in_words(self, d: int, column: Column) -> str:
        ends = np.array([self.low[d], self.high[d]])
        if column.kind == "time":
            return " to ".join(np.datetime_as_string(as_times(ends.round()), "auto"))
        return f"{ends[0]:.6g} to {ends[1]:.6g}"


@dataclass(frozen=True)
class RangeCheck:
    """Prepares rows. Of those to be predicted, it warns of the first far one in this process.

    The check is made where the rows are read, so a lazy result warns when it is computed.
    """

    preparation: Preparation
    ranges: InputRanges
    _warned: dict[str, object] = field(default_factory=dict)

    def __call__(self, rows: Rows) -> Rows:
        if rows.y is not None:
            return self.preparation(rows)
        rows, (low, high) = self.preparation.encoding(rows), self.ranges.limits()
        far = np.flatnonzero(((rows.x < low) | (rows.x > high)).any(axis=0))
        # `setdefault` is atomic, so of several threads only one gets its own token back.
        if len(far) and self._warned.setdefault("by", token := object()) is token:
            column = self.preparation.encoding.input_columns[far[0]]
            warn_the_user(
                f"some rows have {printable(column.name)!r} far outside its training range, "
                f"{self.ranges.in_words(far[0], column)}, so their predictions rest on the trend "
                "and the kernel, not on data. Check the column's units"
            )
        return self.preparation.of_encoded(rows)
