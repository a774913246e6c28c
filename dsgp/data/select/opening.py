"""`open_data`: a source of data together with the user's choices of columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field
from dsgp.data.readers.formats import open_any
from dsgp.data.schema import ROLES, Role

#: A message lists at most this many names.
_LISTED = 30


class Names(tuple[str, ...]):
    """The names of columns, as opposed to a target's labels, which are also a list of words."""


@dataclass(frozen=True, repr=False, eq=False)
class Data:
    """Data with its roles named, from `open_data`. It is accepted wherever `X` is."""

    source: Any
    x: Sequence[str] | None = None
    y: Any = None
    y_variance: Any = None
    sample_weight: Any = None
    exposure: Any = None
    exclude: Sequence[str] = ()
    real_values: tuple[float, ...] = ()
    options: Options = field(default_factory=Options)
    label: str = "X"

    @classmethod
    def of(cls, source: Any) -> "Data":
        return source if isinstance(source, cls) else cls(source)

    def given(self, **choices: Any) -> "Data":
        """With those of the choices that are not None in place of its own."""
        return replace(self, **{name: v for name, v in choices.items() if v is not None})

    def value(self, role: Role) -> Any:
        """What the caller gave for a role: names, an array, its path, a number, or None."""
        return getattr(self, role)

    @property
    def names(self) -> list[str]:
        """Every column that the caller has named."""
        declared = (*self.exclude, *self.options.categorical, *self.options.column_na_values)
        return [*(self.x or ()), *column_names(*map(self.value, ROLES)), *declared]

    def __repr__(self) -> str:
        return f"<dsgp data: {self.label}>"


def open_data(
    source: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: Any = None,
    y_variance: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    exclude: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    na_values: Any = None,
    real_values: float | Sequence[float] | None = None,
    storage_options: dict[str, Any] | None = None,
    absent_chunks: str = "check",
    decimal: str | None = None,
    date_format: str | None = None,
) -> Data:
    """Name the inputs and the target in a store, file, data frame or grid.

    Parameters
    ----------
    source
        A zarr store, Parquet, CSV, NetCDF, `.npy` or `.npz` file, by path or URL; a glob, folder
        or list of such files; a data frame; an xarray object; or a mapping of names to arrays.
    x
        The inputs' names. By default the array `X`, a table's other columns, or the dimensions
        of a grid's target.
    y
        The target's name, or a list of several. By default the array `y`; a table needs it.
    y_variance
        The name of each row's known noise variance, or one number for all rows.
    sample_weight
        The name of each row's weight. A weight of 2 is the row twice.
    exposure
        For counts, the name of the column to which the expected count is proportional.
    exclude
        Columns to leave out of the inputs.
    categorical
        Columns to read as text with levels, even where they hold numbers.
    na_values
        A word or number that marks a missing value, a list of them, or a mapping from a
        column's name to either.
    real_values
        Values of the target that are real, though they look like codes for gaps, as -999 does.
    storage_options
        Passed to fsspec for a URL. They are never saved or shown.
    absent_chunks
        `"fill"` confirms that every chunk absent from a zarr store holds only the fill value.
    decimal
        `"."` or `","`, for a CSV file in which `1,234` could be read either way.
    date_format
        A `strptime` format such as `"%d/%m/%Y"`, for text in which `01/02/2024` could be read
        either way.

    Returns
    -------
    Data
        Accepted wherever `X` is. The rows are counted each time it is used.
    """
    data, by_column = Data.of(source), isinstance(na_values, Mapping)
    options = Options(
        storage_options,
        absent_chunks,
        decimal,
        date_format,
        na_values=() if by_column else as_texts(na_values),
        column_na_values={str(n): as_texts(v) for n, v in na_values.items()} if by_column else {},
        categorical=as_texts(categorical),
    )
    changed = {name: v for name, v in vars(options).items() if v != getattr(Options(), name)}
    data = data.given(
        x=None if x is None else as_texts(x),
        y=y,
        y_variance=y_variance,
        sample_weight=sample_weight,
        exposure=exposure,
        exclude=None if exclude is None else as_texts(exclude),
        real_values=None if real_values is None else tuple(map(float, as_texts(real_values))),
        options=replace(data.options, **changed),
    )
    opened = open_any(data.source, "X", data.options)
    if isinstance(opened, Dataset):
        # A list of words is the rows' labels, unless it names columns.
        if is_words(y) and (len(y) == 1 or (len(set(y)) == len(y) and set(y) & set(opened.names))):
            data = data.given(y=Names(y))
        opened.match_case(data.names)
    check_names(opened, list(dict.fromkeys(data.names)))
    return replace(data, label=opened.label)


def as_texts(values: Any) -> tuple[str, ...]:
    """None, one value or several, as a tuple of strings."""
    if values is None:
        return ()
    return (str(values),) if np.isscalar(values) else tuple(map(str, values))


def is_words(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], str)


def column_names(*values: Any) -> list[str]:
    """The names of columns among the values of roles, which may also be arrays or their paths."""
    groups = (value if isinstance(value, Names) else [value] for value in values)
    texts = (text for group in groups for text in group if isinstance(text, str))
    return [t for t in texts if not ("://" in t or ".zarr" in t or t.endswith(".npy"))]


def check_names(opened: Dataset | Field, names: Sequence[str]) -> None:
    if isinstance(opened, Field):
        if names:
            raise ValueError(f"{opened.label} is one array, so it has no column named {names[0]!r}")
        return
    held, asked = Counter(opened.names), Counter(names)
    for name in names:
        if not held[name]:
            raise absent(name, opened.names, opened.label)
        if held[name] > 1 or asked[name] > 1:
            raise ValueError(f"{name!r} appears twice: each column needs a name of its own")


def absent(name: str, names: Sequence[str], label: str) -> ValueError:
    close = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, names, 1, 0.7))
    return ValueError(f"{label} has no column {name!r}. It has {listing(names) or 'none'}.{close}")


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_LISTED])) + (", ..." if len(names) > _LISTED else "")
