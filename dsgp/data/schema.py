"""The names and kinds of a data set's columns: what a model remembers of its data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

Kind = Literal["number", "time", "text"]
#: What a column can be other than an input, by the name of the argument that gives it.
Role = Literal["y", "y_variance", "sample_weight", "exposure"]
#: The array of `Rows` that each role fills.
ROLES: dict[Role, str] = {
    "y": "y",
    "y_variance": "variance",
    "sample_weight": "weight",
    "exposure": "exposure",
}
MAX_LEVELS = 1_000_000
KIND_WORDS = {"number": "numbers", "time": "times", "text": "text"}
#: The newest version of the `dsgp` attribute, which is on every array that dsgp writes.
STORE_VERSION = 2
#: The `unit` of a column of durations, which are read as seconds.
DURATION = "duration"


@dataclass(frozen=True)
class Column:
    """One column as the user knows it. Text is read as positions among its `levels`.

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
    #: The words and numbers that the user declared to mean "missing".
    na_values: tuple[str, ...] = field(default=(), compare=False)

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in _FACTS}
        stated = {"name": self.name, "kind": self.kind, "levels": list(self.levels)}
        return stated | facts | {"na_values": list(self.na_values)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """A fact that the record lacks is unknown."""
        facts = {name: record.get(name) for name in _FACTS}
        levels, na_values = tuple(record["levels"]), tuple(record.get("na_values", ()))
        return cls(record["name"], record["kind"], levels, na_values=na_values, **facts)


_FACTS = ("zone", "calendar", "unit", "standard_name", "date_format", "day_first", "decimal")


@dataclass(frozen=True)
class Schema:
    """The input columns, and the columns in each other role.

    `named` is false where the inputs have no names and they are made up as x0, x1, ... A column
    in another role that came as a bare array has the name "".
    """

    columns: tuple[Column, ...]
    named: bool = True
    targets: tuple[Column, ...] = ()
    variance: Column | None = None
    weight: Column | None = None
    exposure: Column | None = None
    #: The names that the inputs were picked by, where some stand for several columns.
    arrays: tuple[str, ...] = ()
    #: The target came as an array of booleans.
    boolean: bool = False
    #: Values of a target that the user declared to be real, though they look like codes for gaps.
    real_values: tuple[float, ...] = ()

    @classmethod
    def unnamed(cls, n_columns: int) -> Self:
        return cls(tuple(Column(f"x{i}") for i in range(n_columns)), named=False)

    @cached_property
    def all_numbers(self) -> bool:
        """Whether an array of plain numbers can be the inputs as it is."""
        plain = (c.kind == "number" and c.unit != DURATION for c in self.columns)
        return all(plain) and not any(column.na_values for column in self.columns)

    @property
    def target(self) -> str | None:
        """The name of the target, if there is just one and it has a name."""
        return (self.targets[0].name or None) if len(self.targets) == 1 else None

    @property
    def labels(self) -> tuple[str, ...]:
        """The levels of a target that is text. `Rows.y` then holds positions among them."""
        return self.targets[0].levels if self.targets else ()

    def columns_in(self, role: Role) -> tuple[Column, ...]:
        if role == "y":
            return self.targets
        column = getattr(self, ROLES[role])
        return (column,) if column else ()

    @property
    def all_columns(self) -> list[Column]:
        return [*self.columns, *(column for role in ROLES for column in self.columns_in(role))]

    @property
    def names(self) -> list[str]:
        """The names that the columns had in the data, in any role."""
        made_up = 0 if self.named else len(self.columns)
        return [column.name for column in self.all_columns[made_up:] if column.name]

    def identity(self) -> dict[str, Any]:
        """The columns and their roles, without how they were read. A checkpoint stores its hash."""
        return {
            "columns": [{"name": c.name, "kind": c.kind, "levels": c.levels} for c in self.columns],
            "named": self.named,
            "target": self.target,
            "variance": (self.variance and self.variance.name) or None,
            "arrays": self.arrays,
            "labels": self.labels,
            "boolean": self.boolean,
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [column.to_json() for column in self.columns],
            "named": self.named,
            "targets": [column.to_json() for column in self.targets],
            "variance": self.variance and self.variance.to_json(),
            "weight": self.weight and self.weight.to_json(),
            "exposure": self.exposure and self.exposure.to_json(),
            "arrays": list(self.arrays),
            "boolean": self.boolean,
            "real_values": list(self.real_values),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        variance, weight, exposure = (
            record[key] and Column.from_json(record[key])
            for key in ("variance", "weight", "exposure")
        )
        return cls(
            columns=tuple(map(Column.from_json, record["columns"])),
            named=record["named"],
            targets=tuple(map(Column.from_json, record["targets"])),
            variance=variance,
            weight=weight,
            exposure=exposure,
            arrays=tuple(record["arrays"]),
            boolean=record["boolean"],
            real_values=tuple(record["real_values"]),
        )
