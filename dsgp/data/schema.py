"""The names and kinds of a data set's columns: what a model remembers of its data."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

Kind = Literal["number", "time", "text"]
KIND_WORDS = {"number": "numbers", "time": "times", "text": "text"}
#: The newest version of the `dsgp` attribute, which is on every array that dsgp writes.
STORE_VERSION = 1
#: The `unit` of a column of durations, which are read as seconds.
DURATION = "duration"


@dataclass(frozen=True)
class Column:
    """One column as the user knows it. A text column becomes one input per level.

    The fields after `levels` say what its numbers mean and how they were read. In each, None
    means unknown, as in a version 1 file, and is never a reason to refuse data.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    #: Of times: "" if they have no zone, "UTC" if every offset is zero, else any other name,
    #: such as "Europe/Paris" or "+01:00".
    zone: str | None = field(default=None, compare=False)
    #: Of times: the CF calendar. That of NumPy, pandas, Arrow and text is "standard".
    calendar: str | None = field(default="standard", compare=False)
    #: Of numbers: `DURATION`, a CF `units` string, or "" if none is stated.
    unit: str | None = field(default="", compare=False)
    #: The CF `standard_name`, such as "longitude".
    standard_name: str | None = field(default=None, compare=False)
    #: Of times read from text: the `strptime` format that read them, if one was given.
    date_format: str | None = field(default=None, compare=False)
    #: Of times read from text: whether 01/02/2024 starts with the day, if the text showed it.
    day_first: bool | None = field(default=None, compare=False)
    #: Of numbers read from text: the decimal mark, if it was given or the text showed it.
    decimal: str | None = field(default=None, compare=False)

    @property
    def input_names(self) -> list[str]:
        if self.kind == "text":
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name]

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        facts = {name: record.get(name) for name in _FACTS}
        return cls(record["name"], record["kind"], tuple(record["levels"]), **facts)


_FACTS = ("zone", "calendar", "unit", "standard_name", "date_format", "day_first", "decimal")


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

    def identity(self) -> dict[str, Any]:
        """The columns and their roles, without how they were read. A checkpoint stores its hash."""
        return {
            "columns": [{"name": c.name, "kind": c.kind, "levels": c.levels} for c in self.columns],
            "named": self.named,
            "target": self.target,
            "variance": self.variance,
            "arrays": self.arrays,
            "labels": self.labels,
            "boolean": self.boolean,
        }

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
