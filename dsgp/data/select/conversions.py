"""Changes to a column's numbers once they are read, which are the same for every format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from dsgp.data.readers.fields import Field, Options, Ref
from dsgp.data.schema import MAX_LEVELS, Column, Role

#: The columns of the inputs, under "x", and of each role that is filled.
Refs = dict[Role | Literal["x"], list[Ref]]
_BOOLEAN_LEVELS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Conversion:
    """Turns a column into `column`: by blanking and scaling numbers, or by looking up codes."""

    column: Column
    missing: tuple[float, ...] = ()
    scale: float = 1.0
    #: (2, K): numbers in rising order, above their codes. Any other number is missing.
    codes: np.ndarray | None = None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.codes is None:
            return np.where(np.isin(values, self.missing), np.nan, values * self.scale)
        numbers, codes = self.codes
        at = np.searchsorted(numbers, values).clip(max=len(numbers) - 1)
        return np.where(numbers[at] == values, codes[at], np.nan)


class ConvertedField(Field):
    """A field with some of its columns converted, by position."""

    def __init__(self, field: Field, conversions: Mapping[int, Conversion]) -> None:
        columns = tuple(
            conversions[at].column if at in conversions else column
            for at, column in enumerate(field.columns)
        )
        self.field, self.conversions = field, conversions
        self.info, self.step = replace(field.info, columns=columns), field.step
        self.in_memory, self.lazy, self.locations = field.in_memory, field.lazy, field.locations

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self.field.read(start, stop).astype(np.float64)
        for at, conversion in self.conversions.items():
            values[:, at] = conversion(values[:, at])
        return values

    def cut(self, start: int, stop: int) -> Any:
        part, bare = self.field.cut(start, stop), copy(self)
        del bare.field
        if isinstance(part, Field):
            return _around(bare, part)
        from dask.task_spec import Task

        return Task(None, _around, bare, part)

    def graph(self) -> dict[Any, Any]:
        return self.field.graph()

    def where(self, row: int, column: int) -> str:
        return self.field.where(row, column)


def _around(bare: ConvertedField, part: Field) -> Field:
    field = copy(bare)
    field.field = part
    return field


def converted(refs: Refs, conversion: Callable[[Any, int, Ref], Conversion | None]) -> Refs:
    """The columns, each with the conversion for its role and its position in that role.

    Those of one field still share one reading of it.
    """
    by_field: dict[Field, dict[int, Conversion]] = {}
    for role, group in refs.items():
        for i, ref in enumerate(group):
            if found := conversion(role, i, ref):
                by_field.setdefault(ref.field, {})[ref.at] = found
    fields = {field: ConvertedField(field, found) for field, found in by_field.items()}
    return {role: [Ref(fields.get(f, f), at) for f, at in group] for role, group in refs.items()}


def as_declared(refs: Refs, options: Options) -> Refs:
    """The columns under `na_values`, and the inputs under `categorical`."""

    def conversion(role: str, _: int, ref: Ref) -> Conversion | None:
        return _declared(ref, role == "x" and ref.column.name in options.categorical, options)

    return converted(refs, conversion)


def _declared(ref: Ref, categorical: bool, options: Options) -> Conversion | None:
    cells = options.missing_in(ref.column.name)
    if not cells and not categorical:
        return None
    column = replace(ref.column, na_values=tuple(dict.fromkeys([*ref.column.na_values, *cells])))
    if column.kind == "text":
        kept = [(at, level) for at, level in enumerate(column.levels) if level not in cells]
        return _to_levels(column, kept)
    if column.kind == "time":
        if categorical:
            raise ValueError(f"{column.name!r} holds times, so it cannot be categorical")
        return Conversion(column)
    missing = missing_numbers(cells)
    if not categorical:
        return Conversion(column, missing)
    numbers = np.setdiff1d(_distinct(ref), missing).tolist()
    return _to_levels(column, [(n, _level(n, ref.field.info.boolean)) for n in numbers])


def _to_levels(column: Column, levels: Sequence[tuple[float, str]]) -> Conversion:
    """Text whose levels are stored as these numbers, in rising order."""
    numbers = [number for number, _ in levels] or [np.nan]
    text = replace(column, kind="text", levels=tuple(level for _, level in levels), unit="")
    codes = np.array([numbers, range(len(numbers))], float)
    return Conversion(text if levels else replace(text, kind="number"), codes=codes)


def _distinct(ref: Ref) -> np.ndarray:
    found = np.empty(0)
    for batch in ref.field.batches():
        values = batch[:, ref.at].astype(np.float64)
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


def missing_numbers(cells: Iterable[str]) -> tuple[float, ...]:
    """The numbers among `na_values`."""
    return tuple(number for cell in cells for number in _stored_forms(cell))


def level_codes(levels: Sequence[str]) -> np.ndarray | None:
    """`Conversion.codes` for the levels that can be stored as numbers, or None if none can."""
    codes = {n: code for code, level in enumerate(levels) for n in _stored_forms(level)[::-1]}
    codes |= {n: code for code, level in enumerate(levels) for n in _stored_forms(level)[:1]}
    return np.array(sorted(codes.items()), float).T if codes else None


def _stored_forms(text: str) -> list[float]:
    """The number that a text spells, if any. A fraction also comes as float32 would round it."""
    with suppress(ValueError), np.errstate(over="ignore"):
        number = _BOOLEAN_LEVELS[text] if text in _BOOLEAN_LEVELS else float(text)
        if np.isfinite(number):
            whole = number.is_integer() and abs(number) < 2**53
            return [number] if whole else [number, float(np.float32(number))]
    return []
