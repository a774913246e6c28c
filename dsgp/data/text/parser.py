"""One column of a table, batch by batch, from Arrow to float64: its kind, levels and faults."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.options import Options
from dsgp.data.schema import DURATION, KIND_WORDS, Column, Kind
from dsgp.data.text import dates, durations, numbers
from dsgp.data.text.cells import (
    MISSING_WORDS,
    NO_VALUE,
    Batches,
    CellError,
    matches,
    quoted,
    to_numpy,
    without,
)
from dsgp.data.text.forms import SAMPLE_CELLS, commonest_form, form_of
from dsgp.data.text.levels import Levels, as_categories

#: Names a row of a batch, for a message.
Where = Callable[[int], str]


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
        self.needs_reparsing = False
        #: What the cells have shown so far, as `Column` has it.
        self.zone: str | None = None
        self.unit: str | None = None

        usual = known or Column(name)
        self._numbers = numbers.NumberReader(options.decimal, usual.decimal)
        self._times = dates.TimeReader(options.date_format or usual.date_format, usual.day_first)
        #: The user has named it as categorical.
        self._declared = name in options.categorical and self.kind in (None, "text")
        if self._declared:
            self._take_as_categories()
        #: The cells that are missing in a text file, and whether `NA` has been among them.
        self._missing_words: tuple[str, ...] = ()
        self._has_na = False
        #: Whether to try Arrow's own cast to numbers first. It is dropped once it has failed.
        self._plain = True
        #: The error to raise if this turns out to be numbers with a stray word, and not levels.
        self._first_word = ""

    def start_file(self, marks: set[str], separator: str) -> None:
        """The next batches are from a text file, whose first rows prove these decimal marks.

        Each file has its own decimal mark and day order, and has words for what is missing.
        """
        self._numbers.start_file(marks, separator)
        self._times.day_first = None
        levels = self.known.levels if self.known else ()
        self._missing_words = tuple(word for word in MISSING_WORDS if word not in levels)

    def parse(self, array: pa.Array, where: Where, rest: Batches = tuple) -> np.ndarray:
        """One batch as float64, with NaN for what is missing."""
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        try:
            if not self.problem:
                return self._parse(array, where, rest)
        except ValueError as error:
            self._reject(str(error))
        return np.where(to_numpy(array.is_null()), np.nan, 0)

    def _reject(self, problem: str) -> None:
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
            raise ValueError(f"{where(error.row)}, {self._message(text, error)}") from None

    def _message(self, text: pa.Array, error: CellError) -> str:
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
        """Record a batch's time zone or unit. Refuse one that clashes with an earlier batch's."""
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
        if self.kind == "number" and self.unit == "" and self._plain:
            values = self._numbers.read_plain(without(text, self.options.missing_in(self.name)))
            if values is not None:
                return values
            self._plain = False
        text = self._without_gaps(text)
        if text.null_count == len(text):
            return np.full(len(text), np.nan)
        if self.kind is None or (self.kind == "number" and self.unit is None):
            self._settle_kind(text)
        if self.kind == "text":
            return self._codes(text)
        if self.kind == "time":
            values = self._times.read(text, rest)
        else:
            values = durations.read_durations(text) if self.unit else self._numbers.read(text)

        if np.isnan(values).sum() > text.null_count:
            no_value = pc.is_in(pc.utf8_lower(text), pa.array(NO_VALUE, text.type))
            text = pc.if_else(no_value, None, text)
            if (stray := np.isnan(values) & to_numpy(text.is_valid())).any():
                form = "time" if self.kind == "time" else "duration" if self.unit else "number"
                raise self._not_of_form(int(stray.argmax()), form)
        if self.kind == "time" and text.null_count < len(text):
            for zone, row in sorted(dates.zones(text).items(), key=lambda found: found[1]):
                self._note(partial(where, row), zone=zone)
        return values

    def _without_gaps(self, text: pa.Array) -> pa.Array:
        """The cells trimmed, with null for those that are missing in a column of any kind."""
        declared = self.options.missing_in(self.name)
        text = without(pc.utf8_trim_whitespace(text), ["", *declared])
        if self._declared:
            text = without(as_categories(text), declared)
        if self.kind in (None, "text") and "NA" in self._missing_words and not self._has_na:
            self._has_na = pc.index(text, "NA").as_py() >= 0
        return without(text, self._missing_words)

    def _settle_kind(self, text: pa.Array) -> None:
        """Tell the kind from the first cells, and whether numbers are durations."""
        form = form_of(text, None if self.kind else self._times.date_format)
        if form == "text" and self.known and self.known.unit == DURATION:
            form = "duration"  # such as `45m` alone
        self.kind = self.kind or ("number" if form == "duration" else form)
        if self.kind == "number":
            self.unit = DURATION if form == "duration" else ""

    def _not_of_form(self, row: int, form: str) -> CellError:
        remedies = ["if it marks a gap, name it in open_data(..., na_values=) or --na-values"]
        if form == "time":
            remedies.append("give its spelling with date_format= or --date-format")
        if not self.known:
            remedies.append("read the column as levels with categorical= or --categorical")
        return CellError(row, f"is not a {form}. Correct it; or {'; or '.join(remedies)}")

    def _codes(self, text: pa.Array) -> np.ndarray:
        settled = self._first_word or self.levels.fixed or self.levels.exact
        if not settled and (words := matches(text, r"[^-+.,\d\s]|^\D+$|\d[-+]")).any():
            self._first_word = self._message(text, self._not_of_form(int(words.argmax()), "number"))
        return self.levels.encode(text)

    def merge(self, other: "Parser") -> None:
        """Take in what another parser found in another part of the same column."""
        self._first_word = self._first_word or other._first_word
        if self.kind and other.kind and self.kind != other.kind:
            raise ValueError(
                self._first_word or f"column {self.name!r} holds values of different kinds"
            )
        self._note(lambda: "among the partitions", other.zone, other.unit)
        self.kind, self.problem = self.kind or other.kind, self.problem or other.problem
        self._numbers.decimal = self._numbers.decimal or other._numbers.decimal
        if self._times.day_first is None:
            self._times.day_first = other._times.day_first
        if not self.levels.fixed and not self.problem:
            self.levels.exact |= other.levels.exact
            try:
                for level, count in other.levels.counts():
                    self.levels.add(level, count)
            except ValueError as error:
                self._reject(str(error))

    def finish(self) -> Column:
        """The column as it has turned out to be. From now on its kind and levels are fixed."""
        column = replace(self.known or self._new_column(), zone=self.zone, unit=self.unit)
        if column.kind == "number":
            column = replace(column, decimal=self._numbers.decimal)
        if column.kind == "time":
            day_first = column.day_first if self._times.day_first is None else self._times.day_first
            column = replace(
                column,
                calendar="standard",
                date_format=self._times.date_format,
                day_first=day_first,
            )
        self.known = column
        self.kind, self.levels = column.kind, Levels(self.name, column.levels)
        vars(self).pop("_has_numeric_level", None)
        return self.known

    def _new_column(self) -> Column:
        """A column with no values counts as numbers."""
        if self.kind in (None, "text") and not self.problem:
            try:
                levels = self._final_levels()
                return Column(self.name, "text" if levels else "number", levels)
            except ValueError as error:
                self._reject(str(error))
        return Column(self.name, self.kind or "number")

    def _final_levels(self) -> tuple[str, ...]:
        sample = dict(islice(self.levels.counts(), SAMPLE_CELLS))
        if self._first_word and not self.levels.exact and commonest_form(sample) == "number":
            raise ValueError(self._first_word)
        # Among other codes in capitals, `NA` is North America or Namibia.
        codes = [level for level in sample if re.fullmatch("[A-Z]{2,5}", level)]
        if self._has_na and codes and 2 * len(codes) >= len(sample) and "YES" not in codes:
            self.levels.add("NA", 1)
            self.needs_reparsing = True
        return self.levels.finish()
