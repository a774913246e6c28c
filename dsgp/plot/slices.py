"""The line or plane through the inputs on which a fit is drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral
from typing import Any, Self

import numpy as np

from dsgp import blas
from dsgp.data import Column, Schema
from dsgp.data.select.opening import listing
from dsgp.likelihoods import Predictive
from dsgp.model.diagnosis import relevance
from dsgp.model.fitted import Model
from dsgp.plot.canvas import placed
from dsgp.preparation.encoders import Encoder
from dsgp.rows import Rows


@dataclass(frozen=True)
class Slice:
    """One or two columns vary, and the others are held at a point."""

    model: Model
    free: list[Column]
    point: np.ndarray  # (D,)

    @classmethod
    def of(cls, model: Model, columns: Any, at: Mapping[Any, Any], typical: np.ndarray) -> Self:
        held = [named(model.schema, key) for key in at]
        free = _strongest(model, held) if columns is None else _chosen(model.schema, columns, held)
        return cls(model, free, cls.point_at(model, at, typical))

    @staticmethod
    def point_at(model: Model, at: Mapping[Any, Any], typical: np.ndarray) -> np.ndarray:
        """Columns that `at` leaves out are at the median or the most typical level of `typical`."""
        given = {named(model.schema, key): value for key, value in at.items()}
        point = np.median(typical, axis=0)
        point[len(point) - len(model.encoding.blanks) :] = 0
        for column in model.schema.columns:
            own = inputs_of(model, column)
            if column.kind == "text":
                typical_level = _nearest_level(model, column, typical[:, own].mean(axis=0))
                code = _code(column, given[column]) if column in given else typical_level
                point[own] = level_inputs(model, column)[code]
            elif column in given:
                point[own] = encoder_of(model, column)(
                    np.array([as_number(column, given[column])])
                )[0]
        return point

    @property
    def inputs(self) -> list[int]:
        return [inputs_of(self.model, column)[0] for column in self.free]

    @property
    def held(self) -> list[Column]:
        return [column for column in self.model.schema.columns if column not in self.free]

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
        values = self.point[inputs_of(self.model, column)]
        if column.kind == "text":
            return f"{column.name} = {column.levels[_nearest_level(self.model, column, values)]}"
        if column.kind == "time":
            when = np.datetime_as_string(placed(column, values.round())[0], "auto")
            return f"{column.name} = {when}"
        return f"{column.name} = {values[0]:.4g}"


def predictive(model: Model, x: np.ndarray, noisy: bool = False) -> Predictive:
    """At encoded inputs. A noisy row has the average known variance of the training rows."""
    known = np.full(len(x), model.report.diagnostics["known_variance"])
    rows = Rows(model.encoding.wrapped(x), variance=known)
    with blas.one_thread:
        return model.outputs.predictive(model.trend.remove(rows), noisy)


def named(schema: Schema, key: Any) -> Column:
    """The column with this name or position."""
    names = [column.name for column in schema.columns]
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return schema.columns[int(key)]
    if isinstance(key, str) and key in names:
        return schema.columns[names.index(key)]
    raise ValueError(f"the model has no column {key!r}: choose from {', '.join(names)}")


def inputs_of(model: Model, column: Column) -> list[int]:
    return model.encoding.inputs_of(model.schema.columns.index(column))


def encoder_of(model: Model, column: Column) -> Encoder:
    return model.encoding.encoders[model.schema.columns.index(column)]


def level_inputs(model: Model, column: Column) -> np.ndarray:
    """(levels, width): the inputs that each level of a text column gives."""
    return 1.0 * encoder_of(model, column)(np.arange(len(column.levels), dtype=float))


def by_relevance(model: Model) -> list[Column]:
    """The columns, strongest first."""
    strength = np.zeros(len(model.encoding.names))
    for name, share in relevance(model).items():
        strength[model.encoding.reported[name]] = share
    return sorted(model.schema.columns, key=lambda c: -strength[inputs_of(model, c)].max())


def _nearest_level(model: Model, column: Column, inputs: np.ndarray) -> int:
    return int(np.argmin(np.sum((level_inputs(model, column) - inputs) ** 2, axis=1)))


def _code(column: Column, level: Any) -> int:
    if str(level) not in column.levels:
        choices = listing(column.levels)
        raise ValueError(f"{column.name!r} has no level {level!r}: choose from {choices}")
    return column.levels.index(str(level))


def as_number(column: Column, value: Any) -> float:
    """A user's number, or a time in seconds."""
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


def _strongest(model: Model, held: list[Column]) -> list[Column]:
    """The two most relevant columns that can vary, in the model's order."""
    able = [c for c in model.schema.columns if c.kind != "text" and c not in held]
    if not able:
        raise ValueError("the plot needs a column of numbers or times that `at` does not hold")
    best = [column for column in by_relevance(model) if column in able][:2]
    return [column for column in able if column in best]


def _chosen(schema: Schema, columns: Any, held: list[Column]) -> list[Column]:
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
