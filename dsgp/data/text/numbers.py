"""Numbers as people write them. A cell that is not one gives NaN."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.text.cells import CellError, matches, to_numpy

#: What may stand between groups of three digits, beside a point or a comma.
_SPACERS = " \u00a0\u202f'"
#: Fortran writes `1.5D+03`.
_EXPONENT = r"(e[-+]?|d[-+])\d+"


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_SPACERS}]\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}([{point}]\d*)?|[{point}]\d+)({_EXPONENT})?|inf|infinity)$"


#: A number that can be read, by its decimal mark.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_DIGITS = rf"[-+\u2212(]?[.,]?\d[\d.,'\s]*({_EXPONENT})?[-)]?"
#: What is meant as a number, even if it cannot be read, such as `(1.5)` or `12,34,567`.
NUMBER_LIKE = re.compile(rf"(?i){_DIGITS}|[-+]?inf|true|false")
#: A number with something added, where `#` stands for its digits: `$5`, `<0.5`, `5 kg`, `45°30'N`.
_AMOUNT = r"[-(]?([$€£¥₹<>~]|[A-Z]{3} ) ?#[kKMB)]?|#\s?[^#]{1,6}|#°.*"


class NumberReader:
    """Reads one column's batches. A decimal mark may be `given`, or `remembered` by a model."""

    def __init__(self, given: str | None, remembered: str | None) -> None:
        self._given, self._remembered = given, remembered
        #: The mark for `Column.decimal`. A point is stored only where `1.234` would be in doubt.
        self.decimal = remembered
        self.start_file(set(), None)

    def start_file(self, marks: set[str], separator: str | None) -> None:
        """The next batches are from a file whose first rows prove these decimal marks."""
        #: The decimal mark, if it is certain.
        self._mark = self._given or (next(iter(marks)) if len(marks) == 1 else None)
        #: The mark by which to read `1.234` if no other cell tells.
        self._fallback = None if self._remembered == separator else self._remembered
        #: Whether a batch with no comma in it may be taken to have decimal points.
        self._points = not marks and separator != ";" and self._remembered != ","
        if self._given or self._mark == "," or (self._mark and separator == ";"):
            self.decimal = self._mark

    def read_plain(self, text: pa.Array) -> np.ndarray | None:
        mark = self._mark or ("." if self._points else None)
        return read_plain(text, mark or ".") if mark or not matches(text, "[.,]").any() else None

    def read(self, text: pa.Array) -> np.ndarray:
        if (values := self.read_plain(text)) is not None:
            return values
        if self._mark or (self._points and not matches(text, ",").any()):
            return _read_marked(text, self._mark or ".")
        values, proven = _read_either_mark(text, self._fallback)
        self._fallback = proven or self._fallback
        self.decimal = proven if proven == "," else self.decimal
        return values


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: `1,5` proves a comma, and `1,500` nothing."""
    patterns = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
    fits = ({mark for mark in patterns if patterns[mark].match(cell)} for cell in set(cells))
    return {mark for marks in fits if len(marks) == 1 for mark in marks}


def are_amounts(cells: list[str]) -> bool:
    """Whether most of these different cells are numbers with a unit or a currency sign."""
    forms = [re.sub(r"[-+]?\d[\d.,]*", "#", cell) for cell in cells]
    amounts = [
        (cell, form) for cell, form in zip(cells, forms, strict=True) if re.fullmatch(_AMOUNT, form)
    ]
    if len(amounts) < 2 or 2 * len(amounts) <= len(cells):
        return False
    # A few whole amounts, such as `36 months` and `60 months`, serve well as levels.
    alike = sum(form == amounts[0][1] for _, form in amounts)
    many = alike > 10 and 2 * alike > len(cells) and not amounts[0][1][0].isalpha()
    return many or any(re.search(r"\d[.,°]\d", cell) for cell, _ in amounts)


def read_plain(text: pa.Array, decimal: str) -> np.ndarray | None:
    """The quick way: None unless every cell is a number as a program would write it."""
    if decimal == ",":
        if matches(text, "[.]").any():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return to_numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _read_marked(text: pa.Array, decimal: str) -> np.ndarray:
    """Numbers with this decimal mark and any thousands marks. True and false are 1 and 0."""
    text = pc.replace_substring(text, "\u2212", "-")
    fits = matches(text, NUMBER[decimal])
    thousands = f"[{_SPACERS}{'.,'.replace(decimal, '')}]"
    plain = pc.replace_substring_regex(text.filter(fits), thousands, "")
    plain = pc.replace_substring_regex(plain, "[dD]", "e")
    values = np.full(len(text), np.nan)
    values[fits] = to_numpy(pc.replace_substring(plain, ",", ".").cast(pa.float64()))
    values[matches(text, "(?i)^true$")], values[matches(text, "(?i)^false$")] = 1, 0
    return values


def _read_either_mark(text: pa.Array, fallback: str | None) -> tuple[np.ndarray, str | None]:
    """Numbers whose decimal mark is not known, and the one mark that they prove, if any.

    A cell such as `1,234` is read by that mark, or by `fallback` if the cells prove none.
    """
    point, comma = _read_marked(text, "."), _read_marked(text, ",")
    only = {".": np.isnan(comma) & ~np.isnan(point), ",": np.isnan(point) & ~np.isnan(comma)}
    proven = [mark for mark in only if only[mark].any()]
    mark = fallback if not proven else proven[0] if len(proven) == 1 else None
    unclear = (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
    if unclear.any() and not mark:
        row = int(unclear.argmax())
        raise CellError(
            row,
            f"could be {point[row]:g} or {comma[row]:g}. Give the decimal mark with "
            "open_data(..., decimal=) or --decimal",
        )
    return comma if mark == "," else np.where(only[","], comma, point), mark if proven else None
