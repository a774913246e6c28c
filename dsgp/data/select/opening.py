"""`open_data`: a source of data together with the user's choices of columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from dsgp.data.readers.fields import Dataset, Field, Options
from dsgp.data.readers.formats import open_any


@dataclass(frozen=True, repr=False, eq=False)
class Data:
    """Data with its roles named, from `open_data`. It is accepted wherever `X` is."""

    source: Any
    x: Sequence[str] | None = None
    y: Any = None
    y_variance: Any = None
    options: Options = Options()  # noqa: RUF009
    label: str = "X"
    exclude: Sequence[str] = ()

    @classmethod
    def of(cls, source: Any) -> "Data":
        return source if isinstance(source, cls) else cls(source)

    def __repr__(self) -> str:
        return f"<dsgp data: {self.label}>"


def open_data(
    source: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: Any = None,
    y_variance: Any = None,
    exclude: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    na_values: Any = None,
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
        The target's name. By default the array `y`; a table needs it.
    y_variance
        The name of each row's known noise variance, or one number for all rows.
    exclude
        Columns to leave out of the inputs.
    categorical
        Columns to read as text with levels, even where they hold numbers.
    na_values
        A word or number that marks a missing value, a list of them, or a mapping from a
        column's name to either.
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
    data = Data.of(source)
    by_column = na_values if isinstance(na_values, Mapping) else {}
    options = vars(
        Options(
            storage_options,
            absent_chunks,
            decimal,
            date_format,
            na_values=() if isinstance(na_values, Mapping) else _texts(na_values),
            column_na_values={str(name): _texts(cells) for name, cells in by_column.items()},
            categorical=_texts(categorical),
        )
    )
    given = {name: value for name, value in options.items() if value != getattr(Options(), name)}
    data = replace(
        data,
        x=data.x if x is None else [x] if isinstance(x, str) else [str(name) for name in x],
        y=data.y if y is None else y,
        y_variance=data.y_variance if y_variance is None else y_variance,
        exclude=data.exclude if exclude is None else _texts(exclude),
        options=replace(data.options, **given),
    )
    opened = open_any(data.source, "X", data.options)
    names = [*(data.x or ()), *column_names(data.y, data.y_variance)]
    names += [*data.exclude, *data.options.categorical]
    if isinstance(opened, Dataset):
        opened.respell(names)
    for name in names:
        check_names(opened, [name])
    return replace(data, label=opened.label)


def _texts(values: Any) -> tuple[str, ...]:
    """None, one value or several, as a tuple of strings."""
    if values is None:
        return ()
    return (str(values),) if np.isscalar(values) else tuple(map(str, values))


def column_names(*values: Any) -> list[str]:
    """Those of the values that name a column, and are not an array or the path of one."""
    texts = (value for value in values if isinstance(value, str))
    return [t for t in texts if not ("://" in t or ".zarr" in t or t.endswith(".npy"))]


def check_names(opened: Dataset | Field, names: Sequence[str]) -> None:
    if isinstance(opened, Field):
        for name in names:
            raise ValueError(f"{opened.label} is one array, so it has no column named {name!r}")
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
    return ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
