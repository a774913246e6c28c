"""`as_source`: opens what a user passed, and binds each role to the columns that fill it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.arrays import label_field
from dsgp.data.readers.dataset import Dataset
from dsgp.data.readers.fields import Field, Ref
from dsgp.data.readers.formats import column_labels, open_any
from dsgp.data.schema import KIND_WORDS, ROLES, Column, Role, Schema
from dsgp.data.select import matching
from dsgp.data.select.assemble import FieldSource
from dsgp.data.select.conversions import as_declared
from dsgp.data.select.matching import Refs
from dsgp.data.select.opening import Data, Names, check_names, column_names, is_words, listing
from dsgp.data.select.roles import choose_roles, named_inputs
from dsgp.data.source import MemorySource, Rows, Source


class MissingTarget(ValueError):
    """Nothing says which column is the target. `choice` lists those that could be, in words."""

    def __init__(self, choice: str) -> None:
        super().__init__(choice)
        self.choice = choice

    def __str__(self) -> str:
        return f"this requires y to be passed, but the target y is None{self.choice}"


def as_source(
    X: Any,
    y: Any = None,
    y_variance: Any = None,
    *,
    target: bool,
    sample_weight: Any = None,
    exposure: Any = None,
    schema: Schema | None = None,
    labels: bool = False,
    row_for_row: bool = False,
    noisy: bool = True,
    ignored: Collection[str] = (),
) -> Source:
    """Whatever a user passed, as rows. `schema` is that of the fitted model, if there is one.

    With `labels`, the target may be text. `row_for_row` keeps a table's empty rows, as is always
    done where there is no target. Without `noisy`, the known variance is not read. Nor are
    the model's `ignored` inputs, which are given as zeros.
    """
    if isinstance(X, Source):
        return X
    if not target and y_variance is None and exposure is None and _is_ready(X, schema):
        return MemorySource(Rows(X), schema or Schema.unnamed(X.shape[1]))
    labels = bool(schema.labels) if schema else labels
    data = Data.of(X).given(
        y=y, y_variance=y_variance, sample_weight=sample_weight, exposure=exposure
    )
    if is_words(data.y) and (len(data.y) == 1 or not labels):
        data = data.given(y=Names(data.y))
    beside = any(_is_array(data.value(role)) for role in ROLES)
    options = replace(data.options, row_for_row=row_for_row or not target or beside)
    options = matching.with_trained_na_values(options, schema) if schema else options
    opened = open_any(data.source, "X", options, _is_matrix(data, schema))

    inputs, values = _choose(opened, data, schema)
    if target and values["y"] is None:
        names = listing(opened.names) if isinstance(opened, Dataset) else ""
        raise MissingTarget(names and f": name one of {names}")
    used = {"y": target, "sample_weight": target or not schema, "y_variance": noisy}
    values = {role: v for role, v in values.items() if used.get(role, True) and v is not None}
    constants = {r: _constant(r, v) for r, v in values.items() if r != "y" and _is_scalar(v)}
    values = {role: value for role, value in values.items() if role not in constants}

    inputs = [name for name in inputs if name not in ignored] or inputs
    refs = _bind(opened, inputs, values, options, schema, labels)
    if schema:
        refs = matching.in_trained_order(refs, schema, opened.label, ignored)
    else:
        picked = inputs if data.x is not None or not getattr(opened, "positional", True) else []
        in_roles = column_names(*values.values())
        schema = matching.new_schema(refs, picked, in_roles, labels, data.real_values)
    refs = matching.as_trained(refs, schema, opened.label)
    columns = {"x": refs["x"]} | {ROLES[role]: refs[role] for role in values}
    source = FieldSource(schema, columns | {ROLES[r]: value for r, value in constants.items()})
    source.grid, source.options = getattr(opened, "grid", None), options
    source.dataset = opened if isinstance(opened, Dataset) else None
    source.files = list(zip(map(str, opened.locations), opened.rows_per_file, strict=False))
    source.locations = [place for part in (opened, *source.fields) for place in part.locations]
    return source


def plain_row(X: Any) -> np.ndarray | None:
    """The values of an array or a list that holds one row of numbers; None for anything else."""
    if type(X) is np.ndarray:
        plain = X.ndim == 2 and len(X) == 1 and X.dtype.kind in "fiu"
    else:
        plain = type(X) is list and len(X) == 1 and type(X[0]) is list
        plain = plain and all(isinstance(value, float | int) for value in X[0])
    return np.asarray(X[0], float) if plain else None


def _is_ready(X: Any, schema: Schema | None) -> bool:
    """Whether X can be `Rows.x` as it is."""
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype != np.float64 or not X.shape[1]:
        return False
    fits = schema is None or (schema.all_numbers and len(schema.columns) == X.shape[1])
    return fits and X.flags.c_contiguous


def _is_matrix(data: Data, schema: Schema | None) -> bool:
    """Whether a 2-D DataArray, if the data is one, is rows and columns rather than a grid."""
    if not schema:
        return _is_array(data.y) and data.x is None
    headings = column_labels(data.source)
    return not schema.named or any(column.name in headings for column in schema.columns)


def _choose(
    opened: Dataset | Field, data: Data, schema: Schema | None
) -> tuple[list[str], dict[Role, Any]]:
    """The inputs' names, and what fills each role: names, an array, a number or None."""
    if isinstance(opened, Field):
        return list(data.x or ()), {role: data.value(role) for role in ROLES}
    opened.match_case([*data.names, *(schema.names if schema else ())])
    data = data.given(**{role: opened.attach(data.value(role), role) for role in ROLES})
    roles = choose_roles(data, opened.names, opened.usual_roles(), schema)
    # A grid's rows, and its inputs by default, are the target's dimensions.
    opened.target = next((name for name in roles["y"] if name in opened.names), None)
    inputs = named_inputs(data, opened.names, opened.positional, schema)
    if inputs is None:
        left_out = {*data.exclude, *(name for names in roles.values() for name in names)}
        inputs = [name for name in opened.inputs() if name not in left_out]
    chosen = {role: Names(names) or None for role, names in roles.items()}
    return inputs, {r: chosen[r] if data.value(r) is None else data.value(r) for r in ROLES}


def _bind(
    opened: Dataset | Field,
    inputs: Sequence[str],
    values: Mapping[Role, Any],
    options: Options,
    schema: Schema | None,
    labels: bool,
) -> Refs:
    """The columns of the inputs and of each role, read as the options declare."""
    names = [*inputs, *column_names(*values.values())]
    check_names(opened, names)
    found: dict[str, list[Ref]] = {}
    if isinstance(opened, Dataset):
        _require_inputs(inputs, opened.label)
        known = matching.known_inputs(inputs, schema) if schema else {}
        for role, value in values.items():
            known |= _known(column_names(value), role, schema, labels)
        found = dict(zip(names, opened.columns(names, known), strict=True))

    x = opened.refs if isinstance(opened, Field) else [r for name in inputs for r in found[name]]
    _require_inputs(x, opened.label)
    refs: Refs = {"x": x}
    for role, value in values.items():
        refs[role] = [ref for name in column_names(value) for ref in found[name]]
        if not refs[role]:
            beside = open_beside(value, opened, role, options, labels and role == "y")
            refs[role] = _all_columns(beside, role, schema, labels)
        _check_role(refs[role], role, labels)
    return {role: [as_declared(r, options, role == "x") for r in refs[role]] for role in refs}


def _known(
    names: Sequence[str], role: Role, schema: Schema | None, labels: bool
) -> dict[str, Column]:
    """What is settled about the columns in a role: they are numbers, unless they are labels."""
    if labels and role == "y":
        return {}
    trained = {column.name: column for column in schema.columns_in(role)} if schema else {}
    return {name: trained.get(name, Column(name)) for name in names}


def open_beside(
    value: Any, opened: object, role: str, options: Options, labels: bool
) -> Dataset | Field:
    """An array that was passed beside the data. One in the shape of its grid is flattened."""
    grid = getattr(opened, "grid", None)
    if grid and isinstance(value, np.ndarray) and value.shape[: len(grid.shape)] == grid.shape:
        value = value.reshape(-1, *value.shape[len(grid.shape) :])
    value = value[0] if isinstance(value, Names) else value  # the path of an array
    words = label_field(value) if labels else None
    return words or open_any(value, role, options, as_array=True)


def _all_columns(
    opened: Dataset | Field, role: Role, schema: Schema | None, labels: bool
) -> list[Ref]:
    if isinstance(opened, Field):
        return opened.refs
    names = opened.inputs()
    return [r for refs in opened.columns(names, _known(names, role, schema, labels)) for r in refs]


def _check_role(refs: Sequence[Ref], role: Role, labels: bool) -> None:
    if not refs or (len(refs) > 1 and role != "y"):
        raise ValueError(f"{role} has {len(refs)} columns, but must have one")
    kinds = ("number", "text") if labels and role == "y" and len(refs) == 1 else ("number",)
    for ref in refs:
        if ref.column.kind not in kinds:
            held = KIND_WORDS[ref.column.kind]
            raise ValueError(f"{role} must be numbers, but {ref.field.label} holds {held}")


def _require_inputs(inputs: Sequence[object], label: str) -> None:
    if not inputs:
        raise ValueError(f"{label} has no inputs: 0 feature(s) while a minimum of 1 is required")


def _constant(role: Role, value: Any) -> float:
    if not 0 <= float(value) < np.inf:
        raise ValueError(f"{role} must be finite and not negative, but is {value}")
    return float(value)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.number) or getattr(value, "shape", None) == ()


def _is_array(value: Any) -> bool:
    return value is not None and not _is_scalar(value) and not column_names(value)
