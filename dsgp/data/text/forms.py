"""What a column of text stands for: numbers, durations, times or levels."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from dsgp.data.text import dates, durations, numbers
from dsgp.data.text.cells import LONGEST_VALUE, NO_VALUE, matches

#: A column's form is told from this many cells.
SAMPLE_CELLS = 5000

Form = Literal["number", "duration", "time", "text"]
_TESTS: dict[Form, Callable[[str], object]] = {
    "time": dates.DATE_LIKE.match,
    "duration": durations.CLOCK_LIKE.fullmatch,
    "number": numbers.NUMBER_LIKE.fullmatch,
}


def form_of(text: pa.Array, date_format: str | None) -> Form:
    """The form of a batch of cells, which are not all null."""
    sample = text.drop_null().slice(0, SAMPLE_CELLS)
    # A number such as 20240131 is a time only by a format that spells out a whole date.
    if date_format and re.fullmatch(r"(%[a-zA-Z]){3,}", date_format):
        fits = ~np.isnan(dates.read_formatted(sample, date_format))
        if (fits & matches(sample, r"^\d{8}")).all():
            return "time"
    if (values := numbers.read_plain(sample, ".")) is not None and not np.isnan(values).all():
        return "number"
    form = commonest_form(Counter(sample.to_pylist()))
    if form in ("text", "duration") and date_format:
        dated = sample.filter(matches(sample, r"\d"))
        if not np.isnan(dates.read_formatted(dated, date_format)).all():
            return "time"
    return form


def commonest_form(counts: Mapping[str, int]) -> Form:
    """What most of these cells are, so that a stray word is a fault and not a level."""
    cells = {cell[:LONGEST_VALUE]: n for cell, n in counts.items() if cell.lower() not in NO_VALUE}
    if not cells:
        return "text"
    for form, test in _TESTS.items():
        fitting = [n for cell, n in cells.items() if test(cell)]
        if 2 * len(fitting) > len(cells) or 2 * sum(fitting) >= sum(cells.values()):
            return form
    if durations.are_in_units(list(cells)):
        return "duration"
    return "number" if numbers.are_amounts(list(cells)) else "text"
