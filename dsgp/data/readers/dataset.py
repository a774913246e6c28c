"""A data set: something that holds fields by name."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dsgp.data.readers.fields import Field, Ref
from dsgp.data.schema import Column, Role
from dsgp.data.storage.location import Location

#: What an index with no name is called once pandas or Dask has saved it.
_UNNAMED_INDEX = re.compile(r"|Unnamed: \d+|__\w+__")


class Dataset(ABC):
    """Something that holds arrays, columns or variables by name."""

    label: str
    names: list[str]
    #: The files or stores that it reads.
    locations: Sequence[Location] = ()
    #: At first, the target by the format's own convention. The chosen one is put here before
    #: `inputs` or `columns` is called, since the rows of a grid are the target's points.
    target: str | None = None
    #: The `Grid` that the rows were flattened from, known once `columns` has been called.
    grid: Any = None
    #: The rows from each of the first `locations`, if it joins files. Known after `columns` too.
    rows_per_file: Sequence[int] = ()
    #: The default inputs are an array's columns, which may have no names to match with a model's.
    positional = False

    @abstractmethod
    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        """The columns under each name. `known` holds those whose kind is already settled."""

    def further_columns(self, names: Sequence[str]) -> list[list[Ref]]:
        """More columns, with a value for each of the rows that `columns` gave."""
        return self.columns(names, {})

    @abstractmethod
    def stored_values(self, name: str) -> Iterator[Any]:
        """A column as it is stored, in consecutive NumPy, pandas or Arrow arrays, for an output."""

    def is_untyped(self, name: str) -> bool:
        """Whether a column is stored as text only because its format has no other type."""
        return False

    def usual_roles(self) -> dict[Role, list[str]]:
        """The names in each role, by the format's own convention."""
        return {}

    def inputs(self) -> list[str]:
        """The names that are inputs unless the caller says otherwise, or gives them a role."""
        return [name for name in self.names if name != self.target]

    def match_case(self, wanted: Sequence[str]) -> None:  # noqa: B027
        """In a table, rename each column that differs only in letter case from one `wanted`."""

    def attach(self, value: Any, role: str) -> Any:
        """In a grid, add a DataArray as a variable and return its name. Else return `value`."""
        return value

    @abstractmethod
    def all_fields(self) -> list[Field]:
        """A field for everything held, each with as many rows as it has."""


class Table(Dataset):
    """Columns of equal length."""

    #: The names of a pandas index's levels, which are inputs only if they are asked for, or if
    #: nothing else is.
    index: Sequence[str] = ()

    def inputs(self) -> list[str]:
        names = [name for name in super().inputs() if not _UNNAMED_INDEX.fullmatch(name)]
        return [name for name in names if name not in self.index] or names

    def match_case(self, wanted: Sequence[str]) -> None:
        # Letter case tells short names apart: t and T are time and temperature.
        for name in set(wanted) - set(self.names):
            alike = [i for i, own in enumerate(self.names) if own.casefold() == name.casefold()]
            if len(alike) == 1 and len(name) > 2 and self.names[alike[0]] not in wanted:
                self.names[alike[0]] = name

    def all_fields(self) -> list[Field]:
        found = self.columns([name for name in self.names if name], {})
        return list(dict.fromkeys(ref.field for refs in found for ref in refs))
