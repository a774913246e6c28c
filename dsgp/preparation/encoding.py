"""The user's columns as a GP's inputs: an encoder for each column, then indicators of blanks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.data.schema import Column, Schema
from dsgp.preparation.cell_effects import CellEffects, binned
from dsgp.preparation.encoders import Encoder, Ignored, Indicators, Number
from dsgp.preparation.longitude import Latitude, Longitude
from dsgp.rows import Rows

#: Text with more levels than this never has an indicator for each.
_MOST_INDICATORS = 50


def has_many_levels(column: Column) -> bool:
    return len(column.levels) > _MOST_INDICATORS


@dataclass(frozen=True, eq=False)
class Encoding:
    """Called on rows as a source gives them, it returns rows with D finite inputs."""

    columns: tuple[Column, ...]
    encoders: tuple[Encoder, ...]
    #: For each of the last inputs, the columns for which it is 1 where they are blank.
    blanks: tuple[tuple[int, ...], ...] = ()
    #: Whether relevance is reported for each column, and not for each input.
    by_column: bool = False
    #: Whether the rows are those of the fit, whose text is then encoded out of fold.
    training: bool = False
    #: Those of each latent function, or none. They are looked up by the columns, not the inputs.
    effects: tuple[CellEffects, ...] = ()

    def __post_init__(self) -> None:
        """Leave out the names of many levels, since an encoding is sent to every task."""
        columns = (replace(c, levels=()) if has_many_levels(c) else c for c in self.columns)
        object.__setattr__(self, "columns", tuple(columns))

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """The encoding that needs no data: numbers as they are, and an indicator for each level."""
        encoders = (
            Indicators(len(c.levels)) if c.kind == "text" else Number() for c in schema.columns
        )
        return cls(schema.columns, tuple(encoders))

    def __call__(self, rows: Rows) -> Rows:
        if self.effects:
            rows = rows.replace(effects=self.effects_at(self.plain(rows.x)))
        if self.is_identity and np.isfinite(rows.x).all():
            return rows
        numbers = rows.number if self.training else None
        inputs = [encode(x, numbers) for encode, x in zip(self.encoders, rows.x.T, strict=True)]
        inputs += [np.mean(~np.isfinite(rows.x[:, group]), axis=1) for group in self.blanks]
        return rows.replace(x=np.ascontiguousarray(np.column_stack(inputs), float))

    def plain(self, x: np.ndarray) -> np.ndarray:
        """A copy of (n, columns) values, with each longitude in the encoding's own convention."""
        x = x.copy()
        for i, each in enumerate(self.encoders):
            if isinstance(each, Longitude):
                x[:, i] = np.where(np.isfinite(x[:, i]), each(x[:, i])[:, 0], np.nan)
        return x

    def effects_at(self, columns: np.ndarray) -> np.ndarray:
        """`Rows.effects`, for (n, columns) values that `plain` gave."""
        rows = binned(columns)
        found = [each.at(rows, len(columns)) for each in self.effects]
        return np.stack(found, axis=1) if found[1:] else found[0]

    @cached_property
    def is_identity(self) -> bool:
        """Whether a row with no blank is its own inputs."""
        return not self.blanks and all(type(each) in (Number, Latitude) for each in self.encoders)

    @cached_property
    def names(self) -> list[str]:
        """A name for each of the D inputs."""
        own = (name for names in self._own_names for name in names)
        return [*own, *(f"{self.columns[group[0]].name} is blank" for group in self.blanks)]

    @cached_property
    def owners(self) -> list[int]:
        """For each input, its column's position. Indicators of blanks count as further columns."""
        own = (i for i, names in enumerate(self._own_names) for _ in names)
        return [*own, *range(len(self.columns), len(self.columns) + len(self.blanks))]

    @cached_property
    def input_columns(self) -> list[Column]:
        """For each input, the column that `owners` stands for."""
        columns = self.columns
        pairs = zip(self.owners, self.names, strict=True)
        return [columns[i] if i < len(columns) else Column(name) for i, name in pairs]

    @cached_property
    def reported(self) -> dict[str, list[int]]:
        """The inputs behind each name in `relevance_`. A column has its indicator of blanks."""
        if not self.by_column:
            return {name: [d] for d, name in enumerate(self.names)}
        first = len(self.names) - len(self.blanks)
        flags = {i: [first + k] for k, group in enumerate(self.blanks) for i in group}
        return {c.name: self.inputs_of(i) + flags.get(i, []) for i, c in enumerate(self.columns)}

    @property
    def effect_names(self) -> list[str]:
        """The columns, and the pairs of columns, that have cell effects."""
        tables = (axes for each in self.effects for axes in each.tables)
        groups = dict.fromkeys(tuple(sorted(bins.column for bins in axes)) for axes in tables)
        return [" by ".join(self.columns[i].name for i in group) for group in groups]

    @cached_property
    def ignored(self) -> set[str]:
        """The names of the columns that have no effect, whatever they hold."""
        pairs = zip(self.columns, self.encoders, strict=True)
        return {column.name for column, each in pairs if isinstance(each, Ignored)}

    def inputs_of(self, position: int) -> list[int]:
        """The inputs that the encoder of the column at this position makes."""
        return [d for d, owner in enumerate(self.owners) if owner == position]

    @property
    def globe(self) -> tuple[int, int] | None:
        """The positions among the inputs of the first longitude and the first latitude."""
        lon, lat = (self._inputs_by(kind) for kind in (Longitude, Latitude))
        return (lon[0], lat[0]) if lon and lat else None

    def wrapped(self, x: np.ndarray) -> np.ndarray:
        """A copy of (n, D) inputs, with each longitude in the encoding's own convention."""
        x = x.copy()
        for d in self._inputs_by(Longitude):
            x[:, [d]] = self.encoders[self.owners[d]](x[:, d])
        return x

    def to_record(self) -> dict[str, Any]:
        return {
            "encoders": [each.to_record() for each in self.encoders],
            "blanks": self.blanks,
            "by_column": self.by_column,
            "effects": [each.to_record() for each in self.effects],
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], schema: Schema) -> Self:
        encoders = tuple(map(Encoder.from_record, record["encoders"]))
        blanks = tuple(map(tuple, record["blanks"]))
        effects = tuple(map(CellEffects.from_record, record["effects"]))
        return cls(schema.columns, encoders, blanks, record["by_column"], effects=effects)

    @cached_property
    def _own_names(self) -> list[list[str]]:
        return [each.names(c) for each, c in zip(self.encoders, self.columns, strict=True)]

    def _inputs_by(self, kind: type[Encoder]) -> list[int]:
        encoders = enumerate(self.encoders)
        return [self.owners.index(i) for i, each in encoders if isinstance(each, kind)]
