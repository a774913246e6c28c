"""Encoders, each of which turns one of the user's columns into one or more of a GP's inputs."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from dsgp.data.schema import Column

#: Each class of encoder, by the name under which it is stored.
_CLASSES: dict[str, type["Encoder"]] = {}


@dataclass(frozen=True, eq=False)
class Encoder:
    """A frozen dataclass. Its fields are stored with a model, under their own names."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.name] = cls

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        """(n, width) finite inputs for (n,) values, of which any that is not finite is blank.

        `training_rows` are the rows' numbers, if they are those that the model is fitted to.
        """
        raise NotImplementedError

    def names(self, column: Column) -> list[str]:
        """A name for each input."""
        return [column.name]

    def to_record(self) -> dict[str, Any]:
        return {"name": self.name, "fields": {f.name: getattr(self, f.name) for f in fields(self)}}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Encoder":
        return _CLASSES[record["name"]](**record["fields"])


@dataclass(frozen=True, eq=False)
class Number(Encoder):
    """A number or a time as it is. A blank is the median."""

    name: ClassVar[str] = "number"

    median: float = 0.0

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        return np.where(np.isfinite(values), values, self.median)[:, None]


@dataclass(frozen=True, eq=False)
class Ignored(Encoder):
    """Always 0: for a column that was wholly blank, so that values in it later have no effect."""

    name: ClassVar[str] = "ignored"

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        return np.zeros((len(values), 1))


@dataclass(frozen=True, eq=False)
class Indicators(Encoder):
    """An input of 0 or 1 for each level of a text column. For a blank, all are 0."""

    name: ClassVar[str] = "indicators"

    n_levels: int

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        return values[:, None] == np.arange(self.n_levels)

    def names(self, column: Column) -> list[str]:
        return [f"{column.name}={level}" for level in column.levels]


@dataclass(frozen=True, eq=False)
class TwoLevels(Encoder):
    """1 for the second of two levels, and 0 for the first. A blank is the second's share."""

    name: ClassVar[str] = "two levels"

    share: float

    def __call__(self, values: np.ndarray, training_rows: np.ndarray | None = None) -> np.ndarray:
        return np.where(np.isfinite(values), values, self.share)[:, None]

    def names(self, column: Column) -> list[str]:
        return [f"{column.name}={column.levels[1]}"]
