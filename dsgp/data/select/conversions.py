"""Changes to a column's numbers once they are read, which are the same for every format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dsgp.data.levels import missing_numbers
from dsgp.data.options import Options
from dsgp.data.readers.fields import Ref
from dsgp.data.schema import MAX_LEVELS, Column


def blank_and_scale(missing: Sequence[float], scale: float, values: np.ndarray) -> np.ndarray:
    return np.where(np.isin(values, missing), np.nan, values * scale)


def look_up(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`table` is (2, K): numbers in rising order, above their codes. Any other is missing."""
    numbers, codes = table
    at = np.searchsorted(numbers, values).clip(max=len(numbers) - 1)
    return np.where(numbers[at] == values, codes[at], np.nan)


def as_declared(ref: Ref, options: Options, is_input: bool = True) -> Ref:
    """The column under `na_values` and, if it is an input, under `categorical`."""
    cells = options.missing_in(ref.column.name)
    categorical = is_input and ref.column.name in options.categorical
    if not cells and not categorical:
        return ref
    column = replace(ref.column, na_values=tuple(dict.fromkeys([*ref.column.na_values, *cells])))
    if column.kind == "text":
        kept = [(at, level) for at, level in enumerate(column.levels) if level not in cells]
        return _as_levels(ref, column, kept)
    if column.kind == "time":
        if categorical:
            raise ValueError(f"{column.name!r} holds times, so it cannot be categorical")
        return ref.converted(column)
    missing = missing_numbers(cells)
    if not categorical:
        return ref.converted(column, partial(blank_and_scale, missing, 1.0))
    numbers = np.setdiff1d(_distinct(ref), missing).tolist()
    return _as_levels(ref, column, [(n, _level(n, ref.field.info.boolean)) for n in numbers])


def _as_levels(ref: Ref, column: Column, levels: Sequence[tuple[float, str]]) -> Ref:
    """Text whose levels are stored as these numbers, in rising order."""
    numbers = [number for number, _ in levels] or [np.nan]
    names = tuple(level for _, level in levels)
    column = replace(column, kind="text" if levels else "number", levels=names, unit="")
    return ref.converted(column, partial(look_up, np.array([numbers, range(len(numbers))], float)))


def _distinct(ref: Ref) -> np.ndarray:
    found = np.empty(0)
    for values in ref.batches():
        found = np.union1d(found, values[np.isfinite(values)])
        if len(found) > MAX_LEVELS:
            raise ValueError(
                f"column {ref.column.name!r} has more than {MAX_LEVELS:,} different values, "
                "which is too many for it to be categorical"
            )
    return found


def _level(number: float, boolean: bool) -> str:
    """A number as a level, spelt as a text file would have it."""
    if boolean:
        return "true" if number else "false"
    if number.is_integer():
        return str(int(number))
    return str(np.float32(number)) if float(np.float32(number)) == number else str(number)
