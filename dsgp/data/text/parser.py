"""One column of a table, batch by batch, from Arrow to float64: its kind, levels and faults."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.readers.fields import Options
from dsgp.data.schema import DURATION, KIND_WORDS, Column, Kind
from dsgp.data.text import dates, durations, numbers
from dsgp.data.text.cells import (
    MISSING_WORDS,
    NO_VALUE,
    CellError,
    matches,
    quoted,
    to_numpy,
    without,
)
from dsgp.data.text.forms import SAMPLE_CELLS, Form, commonest_form, form_of
from dsgp.data.text.levels import Levels, as_categories

#: Names a row of a batch, for a message.
Where = Callable[[int], str]
#: Gives all the batches of a column, for what one batch cannot tell.
Batches = Callable[[], Iterable[pa.Array]]


class Parser:
    """Turns a column into numbers: a time is UTC seconds, and text is the code of its level.

    With a `known` column, its kind is required, any other level is missing, and the way that it
    was read settles whatever these cells leave in doubt.
    """

    def __init__(self, name: str, options: Options, known: Column | None = None) -> None:
        self.name, self.options, self.known = name, options, known
        self.kind: Kind | None = known.kind if known else None
        self.levels = Levels(name, known.levels if known else None)
        #: Why the column cannot be used, under `options.lenient`.
        self.problem: str | None = None
        #: `finish` found that `NA` is a level, so the cells must be parsed again.
        self.stale = False
        #: What the cells have shown so far, as `Column` has it.
        self.zone: str | None = None
        self.unit: str | None = None
        self.day_first: bool | None = None
        self.decimal: str | None = None
        self.date_format: str | None = None

        self._declared = name in options.categorical and self.kind in (None, "text")
        if self._declared:
            self._take_as_categories()
        self._format = options.date_format or (known.date_format if known else None)
        self._words: tuple[str, ...] = ()
        self._has_words = self._has_na = False
        #: The message for the first word among the levels, in case most of them are numbers.
        self._first_word = ""
        self._set_marks(set(), None)

    def start_file(self, marks: set[str], separator: str) -> None:
        """The next batches are from a text file, whose first rows prove these decimal marks.

        Each file has its own decimal mark and day order, and has words for what is missing.
        """
        self._set_marks(marks, separator)
        self.day_first = None
        levels = self.known.levels if self.known else ()
        self._words = tuple(word for word in MISSING_WORDS if word not in levels)

    def _set_marks(self, marks: set[str], separator: str | None) -> None:
        remembered = self.known.decimal if self.known else None
        #: The decimal mark, if it is certain.
        self._mark = self.options.decimal or (next(iter(marks)) if len(marks) == 1 else None)
        #: The mark by which to read `1.234` if no other cell tells.
        self._fallback = None if remembered == separator else remembered
        #: Cells with no comma among them have decimal points.
        self._points = not marks and separator != ";" and remembered != ","
        if self.options.decimal or self._mark == "," or (self._mark and separator == ";"):
            self.decimal = self._mark

    def parse(self, array: pa.Array, where: Where, rest: Batches = tuple) -> np.ndarray:
        """One batch as float64, with NaN for what is missing."""
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        try:
            if not self.problem:
                return self._parse(array, where, rest)
        except ValueError as error:
            self._refuse(str(error))
        return np.where(to_numpy(array.is_null()), np.nan, 0)

    def _refuse(self, problem: str) -> None:
        if not self.options.lenient:
            raise ValueError(problem) from None
        self.problem = problem

    def _parse(self, array: pa.Array, where: Where, rest: Batches) -> np.ndarray:
        if array.null_count == len(array):
            return np.full(len(array), np.nan)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
            if self.kind in (None, "text") and not pa.types.is_temporal(array.type):
                self._take_as_categories()
        if not re.match("(large_|fixed_size_)?(string|binary)", str(array.type)):
            if not self._takes_numbers_as_levels:
                return self._typed(array, where)
            if pa.types.is_floating(array.type):
                array = pc.if_else(pc.is_nan(array), None, array)
                with suppress(pa.ArrowInvalid):  # or a long whole number gets an exponent
                    array = array.cast(pa.int64())
        try:
            text = array.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise ValueError(
                f"column {self.name!r} from {where(0)} on is not UTF-8 text: save it as UTF-8"
            ) from None
        try:
            return self._from_text(text, where, rest)
        except CellError as error:
            raise ValueError(f"{where(error.row)}, {self._about(text, error)}") from None

    def _about(self, text: pa.Array, error: CellError) -> str:
        return f"column {self.name!r}: {quoted(text[error.row].as_py().strip())} {error.reason}"

    def _take_as_categories(self) -> None:
        self.kind, self.levels.exact = "text", not self.levels.fixed

    @property
    def _takes_numbers_as_levels(self) -> bool:
        return self.levels.exact or self._declared or self._has_numeric_level

    @cached_property
    def _has_numeric_level(self) -> bool:
        return bool(self.known and any(map(numbers.NUMBER_LIKE.fullmatch, self.known.levels)))

    def _typed(self, array: pa.Array, where: Where) -> np.ndarray:
        """A batch that is stored as numbers, times or durations."""
        stored = array.type
        if pa.types.is_date(stored):
            array = array.cast(pa.timestamp("ms"))
        elif pa.types.is_time(stored):
            array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
        elif pa.types.is_decimal(stored):
            array = array.cast(pa.string())  # a direct cast does not give the nearest float
        if pa.types.is_temporal(array.type) and not pa.types.is_interval(array.type):
            values = dates.seconds(array)
        else:
            try:
                values = to_numpy(array.cast(pa.float64(), safe=False))
            except pa.ArrowNotImplementedError:
                raise ValueError(
                    f"column {self.name!r} holds {stored}, which is not numbers, times or text"
                ) from None
        if np.isnan(values).all():
            return values
        kind: Kind = "time" if pa.types.is_timestamp(array.type) else "number"
        if self.kind not in (None, kind):
            raise ValueError(
                f"{where(0)}, column {self.name!r} holds {KIND_WORDS[kind]}, but should hold "
                f"{KIND_WORDS[self.kind or kind]}"
            )
        self.kind = kind
        if kind == "time":
            self._note(partial(where, 0), zone=dates.zone_name(array.type.tz))
        else:
            self._note(partial(where, 0), unit=DURATION if pa.types.is_duration(array.type) else "")
        return values

    def _note(
        self, where: Callable[[], str], zone: str | None = None, unit: str | None = None
    ) -> None:
        """Take note of a zone or a unit, and refuse one that cannot share a column with others."""
        if None not in (zone, self.zone) and bool(zone) != bool(self.zone):
            raise ValueError(
                f"{where()}, column {self.name!r} has times with a zone beside times with none, "
                "which could be UTC or local. Give every time a zone, or none"
            )
        if None not in (unit, self.unit) and unit != self.unit:
            raise ValueError(f"{where()}, column {self.name!r} has durations beside plain numbers")
        self.zone = zone if zone is not None and self.zone in (None, "UTC") else self.zone
        self.unit = self.unit if unit is None else unit

    def _from_text(self, text: pa.Array, where: Where, rest: Batches) -> np.ndarray:
        blanks = self.options.missing_in(self.name)
        if self.kind == "number" and self.unit == "" and not self._has_words:
            if (values := self._plain_numbers(without(text, blanks))) is not None:
                return values
            self._has_words = True  # a cast that fails is slow, so later batches skip it
        text = without(pc.utf8_trim_whitespace(text), ["", *blanks])
        if self._declared:
            text = without(as_categories(text), blanks)
        if self.kind in (None, "text") and "NA" in self._words and not self._has_na:
            self._has_na = pc.index(text, "NA").as_py() >= 0
        text = without(text, self._words)
        if text.null_count == len(text):
            return np.full(len(text), np.nan)

        if self.kind is None or (self.kind == "number" and self.unit is None):
            form = form_of(text, None if self.kind else self._format)
            self.kind = self.kind or ("number" if form == "duration" else form)
            if self.kind == "number":
                self.unit = DURATION if form == "duration" else ""
        if self.kind == "text":
            return self._codes(text)
        if self.kind == "time":
            values = self._times(text, rest)
        else:
            values = durations.read_durations(text) if self.unit else self._numbers(text)
        if np.isnan(values).sum() > text.null_count:
            no_value = pc.is_in(pc.utf8_lower(text), pa.array(NO_VALUE, text.type))
            stray = np.isnan(values) & to_numpy(text.is_valid()) & ~to_numpy(no_value)
            if stray.any():
                raise self._stray(int(stray.argmax()), "duration" if self.unit else self.kind)
            text = pc.if_else(no_value, None, text)
        if self.kind == "time" and text.null_count < len(text):
            for zone, row in sorted(dates.zones(text).items(), key=lambda found: found[1]):
                self._note(partial(where, row), zone=zone)
        return values

    def _stray(self, row: int, form: Form) -> CellError:
        remedies = ["if it marks a gap, name it in open_data(..., na_values=) or --na-values"]
        if form == "time":
            remedies.append("give its spelling with date_format= or --date-format")
        if not self.known:
            remedies.append("read the column as levels with categorical= or --categorical")
        return CellError(row, f"is not a {form}. Correct it; or {'; or '.join(remedies)}")

    def _plain_numbers(self, text: pa.Array) -> np.ndarray | None:
        mark = self._mark or ("." if self._points else None)
        if not mark and matches(text, "[.,]").any():
            return None
        return numbers.read_plain(text, mark or ".")

    def _numbers(self, text: pa.Array) -> np.ndarray:
        if (values := self._plain_numbers(text)) is not None:
            return values
        if self._mark or (self._points and not matches(text, ",").any()):
            return numbers.read_numbers(text, self._mark or ".")
        values, proven = numbers.read_either_mark(text, self._fallback)
        self._fallback = proven or self._fallback
        self.decimal = proven if proven == "," else self.decimal
        return values

    def _times(self, text: pa.Array, rest: Batches) -> np.ndarray:
        if self._format:
            values = dates.read_formatted(text, self._format)
            if not np.isnan(values).all():
                self.date_format = self._format
                return values
        return dates.read_times(text, lambda: self._day_order(text, rest))

    def _day_order(self, text: pa.Array, rest: Batches) -> bool | None:
        """Whether the day comes first: by the format, else by any cell, else as it was known."""
        if self.day_first is None:
            self.day_first = dates.format_day_first(self._format)
        if self.day_first is None:
            self.day_first = dates.proven_day_first(text)
        if self.day_first is None:
            proofs = (dates.proven_day_first(batch.cast(pa.large_string())) for batch in rest())
            remembered = self.known.day_first if self.known else None
            self.day_first = next((proof for proof in proofs if proof is not None), remembered)
        return self.day_first

    def _codes(self, text: pa.Array) -> np.ndarray:
        settled = self._first_word or self.levels.fixed or self.levels.exact
        if not settled and (words := matches(text, r"[^-+.,\d\s]|^\D+$|\d[-+]")).any():
            self._first_word = self._about(text, self._stray(int(words.argmax()), "number"))
        return self.levels.encode(text)

    def merge(self, other: "Parser") -> None:
        """Take in what another parser found in another part of the same column."""
        self._first_word = self._first_word or other._first_word
        if self.kind and other.kind and self.kind != other.kind:
            raise ValueError(
                self._first_word or f"column {self.name!r} holds values of different kinds"
            )
        self._note(lambda: "among the partitions", other.zone, other.unit)
        for fact in ("kind", "problem", "day_first", "decimal", "date_format"):
            if getattr(self, fact) is None:
                setattr(self, fact, getattr(other, fact))
        if not self.levels.fixed and not self.problem:
            self.levels.exact |= other.levels.exact
            try:
                for level, count in other.levels.counts():
                    self.levels.add(level, count)
            except ValueError as error:
                self._refuse(str(error))

    def finish(self) -> Column:
        """The column as it has turned out to be. From now on its kind and levels are fixed."""
        column = self.known or Column(self.name)
        if not self.known and self.kind in (None, "text") and not self.problem:
            try:
                levels = self._final_levels()
                column = Column(self.name, "text" if levels else "number", levels)
            except ValueError as error:
                self._refuse(str(error))
        if not self.known and self.kind and (self.kind != "text" or self.problem):
            column = Column(self.name, self.kind)
        self.known = replace(
            column,
            zone=self.zone,
            calendar="standard",
            unit=self.unit,
            date_format=self.date_format or (column.date_format if self._format else None),
            day_first=column.day_first if self.day_first is None else self.day_first,
            decimal=(self.decimal or column.decimal) if column.kind == "number" else None,
        )
        self.kind, self.levels = column.kind, Levels(self.name, column.levels)
        vars(self).pop("_has_numeric_level", None)
        return self.known

    def _final_levels(self) -> tuple[str, ...]:
        sample = dict(islice(self.levels.counts(), SAMPLE_CELLS))
        if self._first_word and not self.levels.exact and commonest_form(sample) == "number":
            raise ValueError(self._first_word)
        # Among other codes in capitals, `NA` is North America or Namibia.
        codes = [level for level in sample if re.fullmatch("[A-Z]{2,5}", level)]
        if self._has_na and codes and 2 * len(codes) >= len(sample) and "YES" not in codes:
            self.levels.add("NA", 1)
            self.stale = True
        return self.levels.finish()
