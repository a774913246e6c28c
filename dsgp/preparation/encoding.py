"""The user's columns as a GP's inputs. A column of text becomes several."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.data.schema import Column, Schema
from dsgp.rows import Rows

#: A text column has an indicator for each level, up to this many.
MAX_INDICATORS = 50


@dataclass(frozen=True)
class Encoding:
    """Numbers and times are inputs as they are. Text is an indicator of 0 or 1 for each level."""

    columns: tuple[Column, ...]

    @classmethod
    def of(cls, schema: Schema) -> Self:
        for column in schema.columns:
            if len(column.levels) > MAX_INDICATORS:
                raise ValueError(
                    f"column {column.name!r} is text with more than {MAX_INDICATORS} different "
                    "values: leave it out with exclude= (--exclude)"
                )
        return cls(schema.columns)

    @cached_property
    def names(self) -> list[str]:
        """A name for each of the D inputs."""
        return [name for column in self.columns for name in _input_names(column)]

    @cached_property
    def source_column(self) -> list[int]:
        """For each of the D inputs, the position of the column that it comes from."""
        return [i for i, column in enumerate(self.columns) for _ in _input_names(column)]

    @cached_property
    def input_columns(self) -> list[Column]:
        """For each of the D inputs, the column that it comes from."""
        return [self.columns[i] for i in self.source_column]

    def __call__(self, rows: Rows) -> Rows:
        if all(column.kind != "text" for column in self.columns):
            return rows
        inputs: list[Any] = [
            _indicators(values, len(column.levels)) if column.kind == "text" else values
            for column, values in zip(self.columns, rows.x.T, strict=True)
        ]
        return rows.replace(x=np.ascontiguousarray(np.column_stack(inputs), float))


def _indicators(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """(n, n_levels), with NaN throughout a row whose code is missing."""
    return (codes[:, None] == np.arange(n_levels)) + 0 * codes[:, None]


def _input_names(column: Column) -> list[str]:
    if column.kind == "text":
        return [f"{column.name}={level}" for level in column.levels]
    return [column.name]
