"""One column of a table, batch by batch, from Arrow to float64: its kind, levels and faults."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.readers.fields import Options
from dsgp.data.schema import KIND_WORDS, Column, Kind
from dsgp.data.text import spellings
from dsgp.data.text.spellings import Unclear, matches, to_numpy

MAX_LEVELS = 50
#: How a CSV file marks a missing value of any kind.
BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null"]
_NO_VALUE = r"(?i)^(|#?n/?a|<na>|-?nan|nat|null|none)$"
_NUMERIC = re.compile(r"(?i)^[-+\u2212(]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[-)]?$|^(true|false)$")
_DIGITS = re.compile(r"[-+]?\d[\d.,]*")

Where = Callable[[int], str]


class Parser:
    """Turns a column into numbers. Text is numbered in the order in which its levels turn up.

    With a `known` column, its kind is required and any other level is missing.
    """

    def __init__(self, name: str, options: Options, known: Column | None = None) -> None:
        self.name, self.options, self.known = name, options, known
        self.kind: Kind | None = known.kind if known else None
        self.levels = {text: code for code, text in enumerate(known.levels if known else ())}
        self.counts: Counter[str] = Counter()
        #: False where `1.234` may be a thousand and more.
        self.points = options.decimal != ","
        self.day_first: bool | None = None
        self.categorical = False
        self.problem: str | None = None
        self._first_word = ""

    @property
    def column(self) -> Column:
        return self.known or Column(self.name, self.kind or "number", tuple(self.levels))

    def parse(
        self, array: Any, where: Where, rest: Callable[[], Iterable[Any]] = tuple
    ) -> np.ndarray:
        """`where` names a row of this batch, and `rest` gives all batches if one cannot tell."""
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        try:
            if not self.problem:
                return self._parse(array, where, rest)
        except ValueError as error:
            self._refuse(str(error))
        return np.where(to_numpy(array.is_null().cast(pa.uint8()), np.uint8, 1), np.nan, 0)

    def _refuse(self, problem: str) -> None:
        if not self.options.lenient:
            raise ValueError(problem) from None
        self.problem = problem

    def _parse(self, array: Any, where: Where, rest: Callable[[], Iterable[Any]]) -> np.ndarray:
        if array.null_count == len(array):
            return np.full(len(array), np.nan)
        if pa.types.is_dictionary(array.type):
            self.categorical = not pa.types.is_temporal(array.type.value_type)
            array = array.dictionary_decode()
            self.kind = self.kind or ("text" if self.categorical else None)
        if self._numbered:
            array = array.cast(pa.large_string())
        if not any(word in str(array.type).split("<")[0] for word in ("string", "binary")):
            return self._typed(array, where)
        try:
            array = array.cast(pa.large_string() if "large" in str(array.type) else pa.string())
        except pa.ArrowInvalid:
            raise ValueError(
                f"column {self.name!r} from {where(0)} on is not UTF-8 text: save it as UTF-8"
            ) from None
        if self.kind in (None, "number") and (values := self._plain_numbers(array)) is not None:
            self.kind = "number"
            return values
        text = pc.utf8_trim_whitespace(array)
        self.kind = self.kind or self._infer(text)
        if self.kind == "text":
            return self._codes(text, where)
        try:
            if self.kind == "time":
                values = spellings.times(
                    text, self.options.date_format, lambda: self._order(text, rest)
                )
            else:
                values = self._numbers(text)
        except Unclear as error:
            found = text[error.row].as_py()
            raise ValueError(f"{self._at(where, error.row)}: {found!r} {error.reason}") from None
        if np.isnan(values).sum() > text.null_count:
            for row in np.flatnonzero(
                np.isnan(values) & matches(text, "") & ~matches(text, _NO_VALUE)
            )[:1]:
                raise ValueError(self._stray(self._at(where, row), text[row].as_py()))
        return values

    def _at(self, where: Where, row: Any) -> str:
        return f"{where(int(row))}, column {self.name!r}"

    def _stray(self, at: str, found: str) -> str:
        remedy = "Correct it, or leave the cell blank to mark it as missing"
        if self.kind == "time":
            remedy += (
                ', or give its spelling with open_data(..., date_format="...") or --date-format'
            )
        return f"{at}: {found!r} is not a {'time' if self.kind == 'time' else 'number'}. {remedy}"

    def _typed(self, array: Any, where: Where) -> np.ndarray:
        kind: Kind = "number"
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(array.type) or pa.types.is_duration(array.type):
            kind = "time" if pa.types.is_timestamp(array.type) else kind
            values = spellings.seconds(array)
        else:
            try:
                if pa.types.is_decimal(array.type):
                    array = array.cast(pa.string())  # a direct cast is not the nearest float
                values = to_numpy(array.cast(pa.float64(), safe=False))
            except pa.ArrowNotImplementedError:
                raise ValueError(
                    f"column {self.name!r} holds {array.type}, which is not numbers, times or text"
                ) from None
        if self.kind is None or not np.isnan(values).all():
            self.expect(kind, where(0) if self.kind not in (None, kind) else "")
        return values

    def expect(self, kind: Kind | None, where: str) -> None:
        """Take note that the column is of this kind at `where`."""
        if kind and self.kind not in (None, kind) and not self._numbered:
            raise ValueError(
                f"{where}, column {self.name!r} holds {KIND_WORDS[kind]}, but should hold "
                f"{KIND_WORDS[self.kind or kind]}"
            )
        self.kind = self.kind or kind

    @property
    def _numbered(self) -> bool:
        """It is text whose levels may be stored as numbers: categories."""
        return self.kind == "text" and (self.categorical or any(map(_NUMERIC.match, self.levels)))

    def _plain_numbers(self, text: Any) -> np.ndarray | None:
        """The quick way, for a batch that holds nothing but plainly written numbers."""
        if not self.points:
            if matches(text, "[.]" if self.options.decimal else "[.,]").any():
                return None
            text = pc.replace_substring(text, ",", ".")
        try:
            return to_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def _numbers(self, text: Any) -> np.ndarray:
        decimal = self.options.decimal or (
            "." if self.points and not matches(text, ",").any() else None
        )
        values = spellings.numbers(text, decimal)
        values[matches(text, "(?i)^true$")], values[matches(text, "(?i)^false$")] = 1, 0
        return values

    def _order(self, text: Any, rest: Callable[[], Iterable[Any]]) -> bool | None:
        if self.day_first is None:
            self.day_first = spellings.day_first(text)
        for batch in rest() if self.day_first is None else ():
            self.day_first = spellings.day_first(batch.cast(pa.string()))
            if self.day_first is not None:
                break
        return self.day_first

    def _infer(self, text: Any) -> Kind | None:
        sample = Counter(filter(None, text.drop_null().slice(0, 20_000).to_pylist()))
        kind = _kind_of(sample)
        if kind == "text" and self.options.date_format and any(map(_DIGITS.search, sample)):
            fitting = spellings.times(text.slice(0, 1000), self.options.date_format, bool)
            return "time" if np.isfinite(fitting).any() else kind
        return kind

    def _codes(self, text: Any, where: Where) -> np.ndarray:
        encoded = text.dictionary_encode()
        index = to_numpy(encoded.indices, np.int32, len(encoded.dictionary))
        counts, table = np.bincount(index), np.full(len(encoded.dictionary) + 1, np.nan)
        for i, spelt in enumerate(encoded.dictionary.to_pylist()):
            level = " ".join(unicodedata.normalize("NFKC", spelt).split())
            if level and not self.known:
                if not self._first_word and not _NUMERIC.match(level):
                    self._first_word = self._stray(self._at(where, np.argmax(index == i)), level)
                self.counts[level] += int(counts[i])
                self.levels.setdefault(level, len(self.levels))
                if len(self.levels) > MAX_LEVELS:
                    self.check_levels()
            table[i] = self.levels.get(level, self.levels.get(_as_category(level), np.nan))
        return table[index]

    def merge(self, other: "Parser") -> None:
        """Take in what another parser found in another part of the same column."""
        if self.kind and other.kind and self.kind != other.kind:
            found = self._first_word or other._first_word
            raise ValueError(found or f"column {self.name!r} holds both numbers and times")
        self.kind, self.categorical = self.kind or other.kind, self.categorical or other.categorical
        self._first_word, self.problem = (
            self._first_word or other._first_word,
            self.problem or other.problem,
        )
        self.day_first = other.day_first if self.day_first is None else self.day_first
        self.counts += other.counts
        for level in other.levels:
            self.levels.setdefault(level, len(self.levels))

    def finish(self) -> Column:
        """The column as it has turned out to be. From now on its kind and levels are fixed."""
        try:
            if self.kind == "text" and not self.known and not self.problem:
                self.check_levels()
        except ValueError as error:
            self._refuse(str(error))
        self.known = self.column if self.levels or self.kind != "text" else Column(self.name)
        self.kind = self.known.kind
        return self.known

    def check_levels(self) -> None:
        if not self.categorical and _kind_of(self.counts) == "number":
            raise ValueError(self._first_word)
        if len(self.levels) > MAX_LEVELS:
            raise ValueError(
                f"column {self.name!r} is text with more than {MAX_LEVELS} different values "
                f"({', '.join(map(repr, list(self.levels)[:3]))}, ...). Leave it out by naming "
                "the inputs with open_data(x=) or --x, or group its values"
            )
        commonest: dict[str, str] = {}
        for level, count in [] if self.categorical else self.counts.most_common():
            usual = commonest.setdefault(level.casefold().rstrip("."), level)
            if usual != level and len(usual) > 2 and 4 * count <= self.counts[usual]:
                raise ValueError(
                    f"column {self.name!r} has {level!r} in {count} rows beside {usual!r} in "
                    f"{self.counts[usual]}. Spell them alike, or more unlike if they differ"
                )


def _as_category(text: str) -> str:
    """`2.0` or `True`, as a file has them, spelt as the level that such a category gets."""
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"\b\.0+$", "", text)


def _kind_of(counts: Counter[str]) -> Kind | None:
    """What most of a column's values are, so that a stray word is a fault and not a level."""
    counts = (
        Counter({text: n for text, n in counts.items() if not re.match(_NO_VALUE, text)}) or counts
    )
    tests: dict[Kind, Any] = {"time": spellings.DATE.match, "number": _NUMERIC.match}
    for kind, test in tests.items():
        fitting = [n for text, n in counts.items() if test(text)]
        if fitting and (2 * len(fitting) > len(counts) or 2 * sum(fitting) >= counts.total()):
            return kind
    # Many amounts with one unit or currency sign are numbers that need cleaning.
    for unit, n in Counter(_DIGITS.sub("#", text) for text in counts).most_common(1):
        many = n > 10 or (n > 1 and any(re.search(r"\d[.,]\d", text) for text in counts))
        if many and 2 * n > len(counts) and re.fullmatch(r"[$€£¥] ?#|# ?[^\d#]{1,6}", unit):
            return "number"
    return "text" if counts else None
