"""Which columns are the inputs, the target and the variance, and whether they suit the model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dsgp.data.readers.arrays import label_field
from dsgp.data.readers.fields import BATCH_VALUES, Dataset, Field, Ref
from dsgp.data.readers.formats import column_labels, open_any
from dsgp.data.schema import KIND_WORDS, Column, Schema
from dsgp.data.select.assemble import FieldSource
from dsgp.data.select.opening import Data, absent, check_names, column_names, listing
from dsgp.data.source import MemorySource, Rows, Source


def as_source(
    X: Any,
    y: Any = None,
    y_variance: Any = None,
    *,
    target: bool,
    schema: Schema | None = None,
    labels: bool = False,
    row_for_row: bool = False,
) -> Source:
    """Whatever a user passed, as rows. `schema` is that of the fitted model, if there is one.

    With `labels`, the target may be text. `row_for_row` keeps a table's empty rows, as is
    always done where there is no target.
    """
    if type(X) is np.ndarray and y_variance is None and not target and _is_ready(X, schema):
        return MemorySource(Rows(X), schema or Schema.unnamed(X.shape[1]))
    if isinstance(X, Source):
        return X
    data = Data.of(X)
    labels = bool(schema.labels) if schema else labels
    y = _single(data.y if y is None else y, labels)
    variance = data.y_variance if y_variance is None else y_variance
    options = replace(data.options, row_for_row=row_for_row or not target or _is_array(y))
    if schema:
        headings = column_labels(data.source)
        as_array = not schema.named or any(column.name in headings for column in schema.columns)
    else:
        as_array = _is_array(y) and data.x is None
    opened = open_any(data.source, "X", options, as_array)
    found: dict[str, list[Ref]] = {}
    if isinstance(opened, Dataset):
        y, variance = _settle_roles(opened, data.x, y, variance, schema, target)
    if target and y is None:
        choice = f": name one of {listing(opened.names)}" if isinstance(opened, Dataset) else ""
        raise ValueError(f"this requires y to be passed, but the target y is None{choice}")
    y = y if target else None

    x_names = [name for name in _input_names(opened, data.x, schema) if name not in data.exclude]
    names = [*x_names, *column_names(y, variance)]
    check_names(opened, names)
    if isinstance(opened, Dataset):
        _require_inputs(x_names, opened.label)
        known = {name: Column(name) for name in column_names(None if labels else y, variance)}
        known |= {column.name: column for column in schema.columns} if schema else {}
        found = dict(zip(names, opened.columns(names, known), strict=True))
    x = opened.refs if isinstance(opened, Field) else [r for name in x_names for r in found[name]]
    _require_inputs(x, opened.label)

    def vector(value: Any, role: str) -> Ref:
        text = labels and role == "y"
        if isinstance(value, str) and value in found:
            return _vector(found[value], role, text)
        words = label_field(value) if text else None
        array = words or open_any(_flattened(value, opened), role, options, as_array=True)
        if isinstance(array, Field):
            return _vector(array.refs, role, text)
        names = array.inputs()
        found_there = array.columns(names, {} if text else {name: Column(name) for name in names})
        return _vector([ref for refs in found_there for ref in refs], role, text)

    y_ref = None if y is None else vector(y, "y")
    if variance is not None:
        variance = _constant(variance) if _is_scalar(variance) else vector(variance, "y_variance")
    if schema:
        x = _match(x, schema, opened.label)
        if labels and y_ref and y_ref.column.kind != "text":
            raise ValueError(f"y must be the labels {listing(schema.labels)}, but it holds numbers")
    else:
        schema = replace(_schema(x), target=_name(y_ref), variance=_name(variance))
        if y_ref and labels:
            levels = tuple(sorted(y_ref.column.levels))
            schema = replace(schema, labels=levels, boolean=bool(y_ref.field.boolean))
        by_default = data.x is None and getattr(opened, "positional", True)
        if not by_default and x_names != [column.name for column in schema.columns]:
            schema = replace(schema, arrays=tuple(x_names))
    source = FieldSource(schema, x, y_ref, variance)
    source.grid = getattr(opened, "grid", None)
    source.locations = [place for part in (opened, *source.fields) for place in part.locations]
    return source


def _settle_roles(
    dataset: Dataset,
    x: Sequence[str] | None,
    y: Any,
    variance: Any,
    schema: Schema | None,
    target: bool,
) -> tuple[Any, Any]:
    """The target and variance: the caller's, else those the model had, else the format's."""
    inputs = [column.name for column in schema.columns] if schema and schema.named else []
    trained = (schema.target, schema.variance) if schema else (None, None)
    dataset.respell([*inputs, *(x or ()), *column_names(y, variance, *trained)])
    y, variance = dataset.adopt(y, "y"), dataset.adopt(variance, "y_variance")
    for name in set(x or ()).intersection(column_names(y, variance)):
        raise ValueError(f"{name!r} is an input, so it cannot be the target or its variance")

    def choose(given: Any, *usual: str | None) -> str | None:
        free = (n for n in usual if n in dataset.names and n not in inputs and n not in (x or ()))
        return next(chain(column_names(given), free), None)

    dataset.target = choose(y, trained[0], dataset.target)
    dataset.variance = choose(variance, trained[1], dataset.variance)
    if dataset.target:
        check_names(dataset, [dataset.target] if target else [])
        dataset.target = dataset.target if dataset.target in dataset.names else None
    if variance is None and target and dataset.variance != dataset.target:
        variance = dataset.variance
    return dataset.target if y is None else y, variance


def _input_names(
    opened: Dataset | Field, x: Sequence[str] | None, schema: Schema | None
) -> list[str]:
    if x is not None or isinstance(opened, Field):
        return list(x or ())
    if schema and schema.arrays and set(schema.arrays) <= set(opened.names):
        return list(schema.arrays)
    if schema and schema.named:
        names = [column.name for column in schema.columns]
        if not opened.positional or set(names) <= set(opened.names):
            return names
    return opened.inputs()


def _require_inputs(inputs: Sequence[Any], label: str) -> None:
    if not inputs:
        raise ValueError(f"{label} has no inputs: 0 feature(s) while a minimum of 1 is required")


def _flattened(value: Any, opened: Dataset | Field) -> Any:
    """An array in the shape of the data's grid as rows, and any other as it is."""
    grid = getattr(opened, "grid", None)
    return (
        value.reshape(-1)
        if grid and isinstance(value, np.ndarray) and value.shape == grid.shape
        else value
    )


def _constant(value: Any) -> float:
    if not 0 <= float(value) < np.inf:
        raise ValueError(f"y_variance must be finite and not negative, but is {value}")
    return float(value)


def _is_array(y: Any) -> bool:
    return y is not None and not column_names(y)


def plain_row(X: Any) -> np.ndarray | None:
    """The values of an array or a list that holds one row of numbers; None for anything else."""
    if type(X) is np.ndarray:
        plain = X.ndim == 2 and len(X) == 1 and X.dtype.kind in "fiu"
    else:
        plain = type(X) is list and len(X) == 1 and type(X[0]) is list
        plain = plain and all(isinstance(value, float | int) for value in X[0])
    return np.asarray(X[0], float) if plain else None


def _is_ready(X: np.ndarray, schema: Schema | None) -> bool:
    if X.ndim != 2 or X.dtype != np.float64 or not X.flags.c_contiguous or not X.shape[1]:
        return False
    return schema is None or (schema.all_numbers and len(schema.columns) == X.shape[1])


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.number) or getattr(value, "shape", None) == ()


def _name(ref: Ref | float | None) -> str | None:
    return ref.column.name if isinstance(ref, Ref) and ref.field.named else None


def _several_targets(what: str) -> ValueError:
    return ValueError(
        f"{what}, but a model has one target. Fit one model for each, as "
        "sklearn.multioutput.MultiOutputRegressor does"
    )


def _single(y: Any, labels: bool) -> Any:
    """A list of one name as that name. A longer list of words can only be the rows' labels."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], str):
        if len(y) == 1:
            return y[0]
        if not labels:
            raise _several_targets(f"y names {len(y)} columns")
    return y


def _vector(refs: Sequence[Ref], role: str, text: bool) -> Ref:
    if len(refs) != 1:
        what = f"{role} has {len(refs)} columns"
        raise _several_targets(what) if role == "y" else ValueError(f"{what}, but must have one")
    if refs[0].column.kind not in (("number", "text") if text else ("number",)):
        held = KIND_WORDS[refs[0].column.kind]
        raise ValueError(f"{role} must be numbers, but {refs[0].field.label} holds {held}")
    return refs[0]


def _is_named(x: Sequence[Ref]) -> bool:
    """Columns have names unless they are all from one array that gives them none."""
    return any(ref.field.named for ref in x) or len({ref.field.label for ref in x}) > 1


def _schema(x: Sequence[Ref]) -> Schema:
    named = _is_named(x)
    columns = (
        Column(c.name if named else f"x{i}", c.kind, tuple(sorted(c.levels)))
        for i, c in enumerate(ref.column for ref in x)
    )
    return Schema(tuple(columns), named)


def _match(x: list[Ref], schema: Schema, label: str) -> list[Ref]:
    """The model's columns in the model's order: by name if both have names, else by position."""
    if schema.named and _is_named(x):
        by_name = {ref.column.name: ref for ref in x}
        for column in schema.columns:
            if column.name not in by_name:
                raise absent(column.name, list(by_name), label)
        x = [by_name[column.name] for column in schema.columns]
    if len(x) != len(schema.columns):
        raise ValueError(
            f"X has {len(x)} features, but dsgp is expecting {len(schema.columns)} "
            "features as input"
        )
    for ref, column in zip(x, schema.columns, strict=True):
        if ref.column.kind != column.kind and not _is_blank(ref):
            raise ValueError(
                f"the model's input {column.name!r} held {KIND_WORDS[column.kind]} in training, "
                f"but in {label} it holds {KIND_WORDS[ref.column.kind]}"
            )
    return x


def _is_blank(ref: Ref) -> bool:
    """A column with no values is stored as numbers, whatever it was meant to hold."""
    n_rows, step = ref.field.n_rows, max(BATCH_VALUES // len(ref.field.columns), 1)
    batches = (ref.field.read(i, min(i + step, n_rows)) for i in range(0, n_rows, step))
    return ref.column.kind == "number" and all(np.isnan(b[:, ref.at]).all() for b in batches)
