"""Which columns are the inputs, the target and the variance, and whether they suit the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from dsgp.data.assemble import FieldSource
from dsgp.data.fields import Dataset, Field, Ref
from dsgp.data.formats import Options, open_any
from dsgp.data.schema import Column, Schema
from dsgp.data.source import MemorySource, Rows, Source

_KINDS = {"number": "numbers", "time": "times", "text": "text"}


@dataclass(frozen=True, repr=False, eq=False)
class Data:
    """Data with its roles named, from `open_data`. It is accepted wherever `X` is."""

    source: Any
    x: Sequence[str] | None = None
    y: Any = None
    y_variance: Any = None
    options: Options = Options()  # noqa: RUF009

    def __repr__(self) -> str:
        return f"<dsgp data from {self._label}>"

    @cached_property
    def _label(self) -> str:
        return self.open().label

    def open(self) -> Dataset | Field:
        return open_any(self.source, "X", self.options)


def open_data(
    source: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: Any = None,
    y_variance: Any = None,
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
    options = Options(storage_options, absent_chunks, decimal, date_format)
    names = None if x is None else [x] if isinstance(x, str) else [str(name) for name in x]
    data = Data(source, names, y, y_variance, options)
    if isinstance(source, Data):
        data = replace(source, **{k: v for k, v in _given(data).items() if v is not None})
    opened = data.open()
    data.__dict__["_label"] = opened.label
    _check_names(opened, [*(data.x or ()), *_names(data.y, data.y_variance)])
    return data


def _given(data: Data) -> dict[str, Any]:
    options = None if data.options == Options() else data.options
    return {"x": data.x, "y": data.y, "y_variance": data.y_variance, "options": options}


def as_source(
    X: Any, y: Any = None, y_variance: Any = None, *, target: bool, schema: Schema | None = None
) -> Source:
    """Whatever a user passed, as rows. `schema` is that of the fitted model, if there is one."""
    if type(X) is np.ndarray and y_variance is None and not target and _is_ready(X, schema):
        return MemorySource(Rows(X), schema or Schema.unnamed(X.shape[1]))
    if isinstance(X, Source):
        return X
    data = X if isinstance(X, Data) else Data(X)
    y = _single(data.y if y is None else y)
    y_variance = data.y_variance if y_variance is None else y_variance
    opened = data.open()
    if isinstance(opened, Dataset):
        y, y_variance = _default_roles(opened, y, y_variance, schema, target)
    if target and y is None:
        choice = f": name one of {_listing(opened.names)}" if isinstance(opened, Dataset) else ""
        raise ValueError(f"this requires y to be passed, but the target y is None{choice}")

    x_names = _input_names(opened, data.x, y, y_variance, schema)
    y = y if target else None
    names = [*x_names, *_names(y, y_variance)]
    _check_names(opened, names)
    if isinstance(opened, Dataset):
        known = {name: Column(name) for name in _names(y, y_variance)}
        known |= {column.name: column for column in schema.columns} if schema else {}
        found = dict(zip(names, opened.columns(names, known), strict=True))
        x = [ref for name in x_names for ref in found[name]]
    else:
        found, x = {}, opened.refs

    def vector(value: Any, role: str) -> Ref:
        if isinstance(value, str) and value in found:
            return _vector(found[value], role)
        array = open_any(value, role, data.options, grid=getattr(opened, "grid", None))
        if isinstance(array, Field):
            return _vector(array.refs, role)
        return _vector([ref for refs in array.columns(array.names, {}) for ref in refs], role)

    y_ref = None if y is None else vector(y, "y")
    variance: Ref | float | None = None
    if _is_scalar(y_variance):
        variance = float(y_variance)
        if not 0 <= variance < np.inf:
            raise ValueError(f"y_variance must be finite and not negative, but is {variance}")
    elif y_variance is not None:
        variance = vector(y_variance, "y_variance")

    if schema:
        x = _match(x, schema, opened.label)
    else:
        schema = replace(_schema(x, opened.label), target=_name(y_ref), variance=_name(variance))
    source = FieldSource(schema, x, y_ref, variance)
    if isinstance(opened, Dataset):
        source.grid, source.locations = opened.grid, opened.locations
    return source


def _is_ready(X: np.ndarray, schema: Schema | None) -> bool:
    if X.ndim != 2 or X.dtype != np.float64 or not X.flags.c_contiguous or not X.shape[1]:
        return False
    return schema is None or (schema.all_numbers and len(schema.columns) == X.shape[1])


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.number) or getattr(value, "shape", None) == ()


def _names(*values: Any) -> list[str]:
    return [value for value in values if isinstance(value, str) and not _is_path(value)]


def _is_path(text: str) -> bool:
    return "://" in text or ".zarr" in text or text.endswith(".npy")


def _name(ref: Ref | float | None) -> str | None:
    return ref.column.name if isinstance(ref, Ref) and ref.field.named else None


def _listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")


def _several_targets(what: str) -> ValueError:
    return ValueError(
        f"{what}, but a model has one target. Fit one model for each, as "
        "sklearn.multioutput.MultiOutputRegressor does"
    )


def _single(y: Any) -> Any:
    """A list of one name as that name."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], str):
        if len(y) > 1:
            raise _several_targets(f"y names {len(y)} columns")
        return y[0]
    return y


def _default_roles(
    dataset: Dataset, y: Any, variance: Any, schema: Schema | None, target: bool
) -> tuple[Any, Any]:
    inputs = {column.name for column in schema.columns} if schema else set()

    def first(*names: str | None) -> str | None:
        return next((n for n in names if n in dataset.names and n not in inputs), None)

    if y is None:
        y = first(schema and schema.target, dataset.target)
    if variance is None and target:
        variance = first(schema and schema.variance, dataset.variance)
    return y, variance


def _input_names(
    opened: Dataset | Field, x: Sequence[str] | None, y: Any, variance: Any, schema: Schema | None
) -> list[str]:
    if x is not None:
        for name in set(x).intersection(_names(y, variance)):
            raise ValueError(f"{name!r} is an input, so it cannot be the target or its variance")
        return list(x)
    if isinstance(opened, Field):
        return []
    if schema and schema.named and all(c.name in opened.names for c in schema.columns):
        return [column.name for column in schema.columns]
    if not isinstance(variance, str):
        variance = (schema and schema.variance) or opened.variance
    names = opened.inputs(y if isinstance(y, str) else None, variance)
    if schema and schema.named and not opened.positional:
        return [column.name for column in schema.columns]
    return names


def _check_names(opened: Dataset | Field, names: Sequence[str]) -> None:
    for name in names:
        if isinstance(opened, Field):
            raise ValueError(f"{opened.label} is one array, so it has no column named {name!r}")
        if name not in opened.names:
            raise _absent(name, opened.names, opened.label)
        if names.count(name) > 1 or opened.names.count(name) > 1:
            raise ValueError(f"{name!r} appears twice: each column needs a name of its own")


def _absent(name: str, names: Sequence[str], label: str) -> ValueError:
    close = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, names, 1, 0.7))
    return ValueError(f"{label} has no column {name!r}. It has {_listing(names) or 'none'}.{close}")


def _vector(refs: Sequence[Ref], role: str) -> Ref:
    if len(refs) != 1:
        what = f"{role} has {len(refs)} columns"
        raise _several_targets(what) if role == "y" else ValueError(f"{what}, but must have one")
    if refs[0].column.kind != "number":
        held = _KINDS[refs[0].column.kind]
        raise ValueError(f"{role} must be numbers, but {refs[0].field.label} holds {held}")
    return refs[0]


def _is_named(x: Sequence[Ref]) -> bool:
    return len({ref.field.label for ref in x if not ref.field.named}) != 1 or any(
        ref.field.named for ref in x
    )


def _schema(x: Sequence[Ref], label: str) -> Schema:
    if not x:
        raise ValueError(f"{label} has no inputs: 0 feature(s) while a minimum of 1 is required")
    if _is_named(x):
        return Schema(tuple(ref.column for ref in x))
    return Schema(tuple(replace(ref.column, name=f"x{i}") for i, ref in enumerate(x)), named=False)


def _match(x: list[Ref], schema: Schema, label: str) -> list[Ref]:
    """The model's columns in the model's order: by name if both have names, else by position."""
    if schema.named and _is_named(x):
        by_name = {ref.column.name: ref for ref in x}
        for column in schema.columns:
            if column.name not in by_name:
                raise _absent(column.name, list(by_name), label)
        x = [by_name[column.name] for column in schema.columns]
    if len(x) != len(schema.columns):
        raise ValueError(
            f"X has {len(x)} features, but the model is expecting {len(schema.columns)} "
            "features as input"
        )
    for ref, column in zip(x, schema.columns, strict=True):
        if ref.column.kind != column.kind:
            raise ValueError(
                f"the model's input {column.name!r} held {_KINDS[column.kind]} in training, "
                f"but in {label} it holds {_KINDS[ref.column.kind]}"
            )
    return x
