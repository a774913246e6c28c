"""Arrays in memory, and sets of arrays by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import UTC
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from dsgp.data.batches import BATCH_VALUES, as_numbers, join
from dsgp.data.boxes import overlaps
from dsgp.data.levels import recode
from dsgp.data.options import Options
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field, MemoryField, Ref
from dsgp.data.schema import DURATION, Column, Role
from dsgp.extras import require


def array_field(values: Any, role: str) -> Field:
    """Anything that NumPy can make an array of, as numbers or times. `role` is for messages."""
    if hasattr(values, "tocsr") or hasattr(values, "todense"):
        raise TypeError(f"{role} is sparse, but dense data is required: use {role}.toarray()")
    values = unmasked(values)
    if values.dtype == object and (zone := _zone_of(values, role)):
        in_utc = np.frompyfunc(lambda t: t and t.astimezone(UTC).replace(tzinfo=None), 1, 1)
        field = array_field(in_utc(np.where(values == values, values, None)), role)
        return field.with_info(columns=tuple(replace(c, zone=zone) for c in field.columns))
    if values.dtype.kind in "OSUT":
        values = _from_objects(values, role)
    if values.ndim == 0 or (role == "X" and values.ndim == 1 and values.dtype.kind in "biuf"):
        raise ValueError(
            f"Expected a 2D array of (rows, columns) for {role}, but its shape is {values.shape}. "
            "Reshape your data with .reshape(-1, 1) for one column, or .reshape(1, -1) for one row"
        )
    if values.ndim == 2 and not values.shape[1]:
        raise ValueError(
            f"{role} has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    return MemoryField.of(values, role)


def label_field(values: Any) -> Field | None:
    """An array or list of words in memory as one text column. None for anything else."""
    if isinstance(values, list | tuple):
        values = np.array(values, object)
    elif hasattr(values, "to_numpy") and not any(
        hasattr(values, a) for a in ("compute", "columns")
    ):
        values = np.asarray(values)  # a series in memory, from any library
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "OUT"):
        return None
    levels = sorted({str(word) for word in values.flat if isinstance(word, str)})
    if not levels or values.shape[1:] not in ((), (1,)):
        return None
    codes = {word: code for code, word in enumerate(levels)}
    numbers = np.array([codes.get(word, np.nan) for word in values.flat])
    return MemoryField.of(numbers, "y").with_info(columns=(Column("y", "text", tuple(levels)),))


def unmasked(values: Any) -> np.ndarray:
    """As a plain array, with NaN for whatever is masked."""
    if hasattr(values, "filled") and values.dtype.kind in "biuf":
        return values.astype(np.float64).filled(np.nan)
    if hasattr(values, "filled") and values.dtype.kind in "mM":
        return values.filled(np.array("NaT", values.dtype))
    return np.asarray(values)


def _zone_of(objects: np.ndarray, role: str) -> str:
    """Their time zone as `Column.zone` has it, which NumPy would drop. "" if they have none."""
    if not any(getattr(value, "tzinfo", None) for value in objects.flat):
        return ""
    present = (value for value in objects.flat if value is not None and value == value)
    zones = {str(getattr(value, "tzinfo", None) or "") for value in present}
    if "" in zones:
        raise ValueError(f"{role} has times with a zone beside other values: pass a data frame")
    return min(zones - {"UTC"}, default="UTC")


def _from_objects(values: np.ndarray, role: str) -> np.ndarray:
    times = (hasattr(value, "isoformat") for value in values.flat if value is not None)
    try:
        # NumPy would take a whole number among times as microseconds.
        return values.astype("datetime64[us]" if next(times, False) and all(times) else np.float64)
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"{role}: {error}. Pass text, or times beside numbers, in a data frame"
        ) from None


def with_text_parsed(field: Field, options: Options, known: Mapping[str, Column]) -> Field:
    """An array of strings as numbers, times or levels. Any other field is left as it is."""
    if not any(column.kind == "text" and not column.levels for column in field.columns):
        return field
    require("pyarrow", "tables")
    from dsgp.data.readers.table import ParsedField

    return ParsedField(field, options, known)


#: The arrays that have a role beside `X`, as `convert` names them.
ROLE_ARRAYS: dict[Role, str] = {
    "y": "y",
    "y_variance": "y_variance",
    "sample_weight": "y_weight",
    "exposure": "y_exposure",
}


class Arrays(Dataset):
    """Named arrays. `X` is the inputs by default, and `ROLE_ARRAYS` have their roles.

    If one of those arrays has names for its columns, a column can be picked by its name.
    """

    def __init__(
        self, label: str, names: Sequence[str], field: Callable[[str], Field], options: Options
    ) -> None:
        self.label, self.arrays, self.options = label, list(names), options
        self.field = cache(field)
        self._x = "X" if "X" in names else None
        self._roles = {role: array for role, array in ROLE_ARRAYS.items() if array in names}
        if "x" in names and not self._x:  # it stands for `X` if it is 2-D, or the only input
            if set(names) - set(self._roles.values()) == {"x"} or not self.field("x").info.named:
                self._x = "x"
            else:
                self._roles.pop("y", None)  # x and y among other columns are coordinates
        self.positional = self._x is not None

        #: The named columns inside `X` and the role arrays.
        self._inner: dict[str, Ref] = {}
        for array in filter(None, (*self._roles.values(), self._x)):
            if self.field(array).info.named:
                self._inner |= {ref.column.name: ref for ref in self.field(array).refs}
        self.names = list(dict.fromkeys([*names, *self._inner]))
        self.target = self._names_in("y")[0] if "y" in self._roles else None

    def usual_roles(self) -> dict[Role, list[str]]:
        return {role: self._names_in(array) for role, array in self._roles.items()}

    def _names_in(self, array: str) -> list[str]:
        field = self.field(array)
        return [column.name for column in field.columns] if field.info.named else [array]

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        parsed = cache(lambda field: with_text_parsed(field, self.options, known).refs)
        found = [self._refs(name) for name in names]
        self.rows_per_file = next((ref.field.rows_per_file for refs in found for ref in refs), ())
        return [[parsed(ref.field)[ref.at] for ref in refs] for refs in found]

    def _refs(self, name: str) -> list[Ref]:
        return [self._inner[name]] if name in self._inner else self.field(name).refs

    def stored_values(self, name: str) -> Iterator[np.ndarray]:
        (field, at, column, _), *others = self._refs(name)
        if others:
            raise ValueError(f"cannot keep {name!r}, which has several columns")
        step = max(BATCH_VALUES // len(field.columns), 1)
        for start in range(0, field.n_rows, step):
            values = field.read(start, min(start + step, field.n_rows))[:, at]
            if column.levels:  # a converted store holds positions among them, and times as seconds
                values = np.array([*column.levels, None])[np.nan_to_num(values, nan=-1).astype(int)]
            elif column.kind == "time" and values.dtype.kind == "f":
                values = np.rint(values * 1e6).astype("M8[us]")
            yield values

    def inputs(self) -> list[str]:
        return self._names_in(self._x) if self._x else self.arrays

    def all_fields(self) -> list[Field]:
        return [self._surveyed(name) for name in self.arrays]

    def _surveyed(self, name: str) -> Field:
        try:
            field = self.field(name)
        except (ValueError, TypeError) as error:
            field = MemoryField.of(np.empty(0), self.label, name)
            field = field.with_info(problems={name: str(error)})
        return with_text_parsed(field, self.options, {})


def _names_and_kinds(field: Field) -> list[tuple[str, str, bool]]:
    return [(column.name, column.kind, column.unit == DURATION) for column in field.columns]


class Stacked(Field):
    """Fields with the same columns, one below the other."""

    def __init__(self, pieces: Sequence[Field]) -> None:
        first = pieces[0]
        for piece in pieces:
            if _names_and_kinds(piece) != _names_and_kinds(first):
                raise ValueError(f"{piece.label} does not have the same columns as {first.label}")
        columns = tuple(
            replace(same[0], levels=tuple(sorted({text for c in same for text in c.levels})))
            for same in zip(*(piece.columns for piece in pieces), strict=True)
        )
        self.pieces = dict(enumerate(pieces))
        self.edges = [0, *accumulate(piece.n_rows for piece in pieces)]
        self.info = replace(first.info, n_rows=self.edges[-1], columns=columns)

    def read(self, start: int, stop: int) -> np.ndarray:
        found = [self._read(self.pieces[i], *r) for i, *r in overlaps(self.edges, start, stop)]
        alike = len({values.dtype for values in found}) == 1
        return join(found if alike else [as_numbers(values) for values in found])

    @property
    def rows_per_file(self) -> list[int]:  # type: ignore[override]
        return np.diff(self.edges).tolist()

    def _read(self, piece: Field, start: int, stop: int) -> np.ndarray:
        values = piece.read(start, stop)
        for i, (own, shared) in enumerate(zip(piece.columns, self.columns, strict=True)):
            if own.levels != shared.levels:
                values = values.astype(np.float64)
                values[:, i] = recode(values[:, i], own.levels, shared.levels)
        return values

    def for_task(self, start: int, stop: int) -> Field:
        part = copy(self)
        found = overlaps(self.edges, start, stop) or [(0, 0, 0)]
        part.pieces = {k: self.pieces[i] for k, (i, _, _) in enumerate(found)}
        part.edges = self.edges[found[0][0] : found[0][0] + 1] + [
            self.edges[i + 1] for i, _, _ in found
        ]
        return part

    def where(self, row: int, column: int) -> str:
        i, first, _ = overlaps(self.edges, row, row + 1)[0]
        return self.pieces[i].where(first, column)


def stack(label: str, parts: Sequence[Arrays], options: Options) -> Arrays:
    """Several sets of arrays as one, each array below its namesake."""
    seen: dict[str, list[int]] = {}

    def field(name: str) -> Field:
        for part in parts:
            if name not in part.arrays:
                raise ValueError(f"{part.label} has no array {name!r}, but {parts[0].label} has")
        stacked = Stacked([part.field(name) for part in parts])
        for other, edges in seen.items():
            # Equal totals would hide rows that are shifted against each other.
            if edges[-1] == stacked.n_rows and edges != stacked.edges:
                raise ValueError(f"{name!r} and {other!r} differ in length in a part of {label}")
        seen[name] = stacked.edges
        return stacked

    return Arrays(label, parts[0].arrays, field, options)
