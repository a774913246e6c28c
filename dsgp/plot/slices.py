"""The line or plane through the inputs on which a fit is drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral
from typing import Any, Self

import numpy as np

from dsgp.data import Column, Schema
from dsgp.model.diagnosis import relevance
from dsgp.model.fitted import Model
from dsgp.plot.canvas import placed
from dsgp.preparation import Encoding


@dataclass(frozen=True)
class Slice:
    """One or two columns vary, and the others are held at a point."""

    encoding: Encoding
    free: list[Column]
    point: np.ndarray  # (D,)

    @classmethod
    def of(cls, model: Model, columns: Any, at: Mapping[Any, Any], typical: np.ndarray) -> Self:
        """Columns that `at` leaves out are held at the median or commonest level of `typical`."""
        schema = model.schema
        given = {named(schema, key): value for key, value in at.items()}
        free = _strongest(model, given) if columns is None else _chosen(schema, columns, given)
        point = np.median(typical, axis=0)
        for column in schema.columns:
            own = inputs_of(model.encoding, column)
            if column in given:
                point[own] = encoded(column, given[column])
            elif column.kind == "text":
                point[own] = np.arange(len(own)) == typical[:, own].mean(axis=0).argmax()
        return cls(model.encoding, free, point)

    @property
    def inputs(self) -> list[int]:
        return [inputs_of(self.encoding, column)[0] for column in self.free]

    @property
    def held(self) -> list[Column]:
        return [column for column in self.encoding.columns if column not in self.free]

    def rows(self, coordinates: np.ndarray) -> np.ndarray:
        """(n, D) inputs, from their (n, 1 or 2) coordinates on the slice."""
        x = np.tile(self.point, (len(coordinates), 1))
        x[:, self.inputs] = coordinates
        return x

    def caption(self) -> str:
        words = [self._value(column) for column in self.held[:3]]
        if more := len(self.held) - len(words):
            words.append(f"and {more} more")
        return f"at {', '.join(words)}"

    def _value(self, column: Column) -> str:
        values = self.point[inputs_of(self.encoding, column)]
        if column.kind == "text":
            return f"{column.name} = {column.levels[values.argmax()]}"
        if column.kind == "time":
            when = np.datetime_as_string(placed(column, values.round())[0], "auto")
            return f"{column.name} = {when}"
        return f"{column.name} = {values[0]:.4g}"


def named(schema: Schema, key: Any) -> Column:
    """The column with this name or position."""
    names = [column.name for column in schema.columns]
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return schema.columns[int(key)]
    if isinstance(key, str) and key in names:
        return schema.columns[names.index(key)]
    raise ValueError(f"the model has no column {key!r}: choose from {', '.join(names)}")


def inputs_of(encoding: Encoding, column: Column) -> list[int]:
    return [i for i, owner in enumerate(encoding.input_columns) if owner == column]


def encoded(column: Column, value: Any) -> Any:
    """A user's value as the column's input, or as the indicators of its levels."""
    if column.kind == "text":
        if str(value) not in column.levels:
            levels = ", ".join(column.levels)
            raise ValueError(f"{column.name!r} has no level {value!r}: choose from {levels}")
        return np.array(column.levels) == str(value)
    try:
        if column.kind == "number":
            number = float(value)
        elif isinstance(value, datetime) and value.tzinfo:
            number = value.timestamp()
        else:
            number = (np.datetime64(value) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        wanted = 'a time such as "2024-01-31"' if column.kind == "time" else "a finite number"
        raise ValueError(f"{column.name!r} needs {wanted}, not {value!r}")
    return number


def _strongest(model: Model, held: Mapping[Column, Any]) -> list[Column]:
    """The two most relevant columns that can vary, in the model's order."""
    shares = relevance(model)
    able = [c for c in model.schema.columns if c.kind != "text" and c not in held]
    if not able:
        raise ValueError("the plot needs a column of numbers or times that `at` does not hold")
    best = sorted(able, key=lambda column: -shares[column.name])[:2]
    return [column for column in able if column in best]


def _chosen(schema: Schema, columns: Any, held: Mapping[Column, Any]) -> list[Column]:
    free = [named(schema, key) for key in ([columns] if np.isscalar(columns) else columns)]
    if len(free) not in (1, 2) or len(set(free)) < len(free):
        raise ValueError(f"columns must be one or two different columns, not {columns!r}")
    for column in free:
        if column.kind == "text":
            choice = {column.name: column.levels[0]}
            raise ValueError(f"{column.name!r} is text, so it cannot be an axis: use at={choice}")
        if column in held:
            raise ValueError(f"{column.name!r} cannot be in both columns and at")
    return free
