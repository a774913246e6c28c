"""The names and kinds of a data set's columns: what a model remembers of its data."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

Kind = Literal["number", "time", "text"]
KIND_WORDS = {"number": "numbers", "time": "times", "text": "text"}
#: The newest version of the `dsgp` attribute, which is on every array that dsgp writes.
STORE_VERSION = 1


@dataclass(frozen=True)
class Column:
    """One column as the user knows it. A text column becomes one input per level."""

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()

    @property
    def input_names(self) -> list[str]:
        if self.kind == "text":
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name]

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return cls(record["name"], record["kind"], tuple(record["levels"]))


@dataclass(frozen=True)
class Schema:
    """The input columns, and the names of the target and its known variance, if any.

    `named` is false where the data has no column names and they are made up as x0, x1, ...
    """

    columns: tuple[Column, ...]
    named: bool = True
    target: str | None = None
    variance: str | None = None
    #: The names that the inputs were picked by, where some stand for several columns.
    arrays: tuple[str, ...] = ()
    #: The levels of a target that is text. `Rows.y` then holds positions among them.
    labels: tuple[str, ...] = ()
    #: The target came as an array of booleans.
    boolean: bool = False

    @classmethod
    def unnamed(cls, n_columns: int) -> Self:
        return cls(tuple(Column(f"x{i}") for i in range(n_columns)), named=False)

    @cached_property
    def input_names(self) -> list[str]:
        """A name for each of the D columns of `Rows.x`."""
        return [name for column in self.columns for name in column.input_names]

    @cached_property
    def input_columns(self) -> list[Column]:
        """The user's column behind each of the D columns of `Rows.x`."""
        return [column for column in self.columns for _ in column.input_names]

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        columns = tuple(map(Column.from_json, record["columns"]))
        arrays, labels = tuple(record["arrays"]), tuple(record["labels"])
        return cls(
            columns,
            record["named"],
            record["target"],
            record["variance"],
            arrays,
            labels,
            record["boolean"],
        )
