"""What a model remembers of its data, and the one place where later data is held against it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from dsgp.data import units
from dsgp.data.levels import level_codes, missing_numbers, recode
from dsgp.data.options import Options
from dsgp.data.readers.fields import Ref
from dsgp.data.schema import DURATION, KIND_WORDS, ROLES, Column, Role, Schema
from dsgp.data.select.conversions import blank_and_scale, look_up
from dsgp.data.select.opening import absent, listing

#: The columns of the inputs, under "x", and of each role that is filled.
Refs = dict[Role | Literal["x"], list[Ref]]


def new_schema(
    refs: Refs,
    picked: Sequence[str],
    in_roles: Sequence[str],
    labels: bool,
    real_values: tuple[float, ...],
) -> Schema:
    """The schema of training data, whose inputs were `picked`, and others `in_roles`, by name."""
    named = _is_named(refs["x"])
    columns = tuple(
        _remembered(ref, ref.column.name if named else f"x{i}") for i, ref in enumerate(refs["x"])
    )
    targets, variance, weight, exposure = (
        [_remembered(ref, _own_name(ref, in_roles)) for ref in refs.get(role, ())] for role in ROLES
    )
    return Schema(
        columns,
        named,
        targets=tuple(targets),
        variance=next(iter(variance), None),
        weight=next(iter(weight), None),
        exposure=next(iter(exposure), None),
        arrays=() if list(picked) == [column.name for column in columns] else tuple(picked),
        boolean=labels and len(targets) == 1 and bool(refs["y"][0].field.info.boolean),
        real_values=real_values,
    )


def with_trained_na_values(options: Options, schema: Schema) -> Options:
    """The options, with the words for "missing" that the model was fitted with."""
    everywhere = set.intersection(*(set(column.na_values) for column in schema.all_columns))
    by_name = {column.name: column.na_values for column in schema.all_columns if column.na_values}
    for name, cells in options.column_na_values.items():
        by_name[name] = (*by_name.get(name, ()), *cells)
    na_values = (*options.na_values, *sorted(everywhere))
    return replace(options, na_values=na_values, column_na_values=by_name)


def known_inputs(names: Sequence[str], schema: Schema) -> dict[str, Column]:
    """The model's inputs by the names that they have in later data, to guide the reading of text.

    A parser takes a known column's date format, day order and decimal mark where its own cells
    leave them in doubt.
    """
    known = {column.name: column for column in schema.columns}
    if len(names) == len(schema.columns) and not (schema.named and set(names) & set(known)):
        return {n: replace(c, name=n) for n, c in zip(names, schema.columns, strict=True)}
    return known


def in_trained_order(refs: Refs, schema: Schema, label: str, ignored: Collection[str]) -> Refs:
    """Later data's inputs and targets, in the order of the model's."""
    refs = refs | {"x": _matched_inputs(refs["x"], schema, label, ignored)}
    if "y" in refs and schema.targets:
        refs["y"] = _matched_targets(refs["y"], schema)
    return refs


def as_trained(refs: Refs, schema: Schema, label: str) -> Refs:
    """The columns with the schema's units and level codes. What cannot be converted is refused."""
    matched = dict(refs)
    for role, group in refs.items():
        if trained := schema.columns if role == "x" else schema.columns_in(role):
            pairs = zip(group, trained, strict=True)
            matched[role] = [_as_trained(ref, column, role, label) for ref, column in pairs]
    return matched


def _is_named(x: Sequence[Ref]) -> bool:
    """Columns have names unless they are all from one array that gives them none."""
    return any(ref.field.info.named for ref in x) or len({ref.field.label for ref in x}) > 1


def _own_name(ref: Ref, given: Sequence[str]) -> str:
    """In a table with no header, a column has a name, such as "2", only if it was given by it."""
    return ref.column.name if ref.field.info.named or ref.column.name in given else ""


def _remembered(ref: Ref, name: str) -> Column:
    return replace(ref.column, name=name, levels=tuple(sorted(ref.column.levels)))


def _matched_inputs(
    x: list[Ref], schema: Schema, label: str, ignored: Collection[str]
) -> list[Ref]:
    """The model's columns in the model's order: by name if both have names, else by position."""
    if schema.named and _is_named(x):
        by_name = {ref.column.name: ref for ref in x}
        for column in schema.columns:
            if column.name in ignored:
                by_name[column.name] = x[0].converted(column, np.zeros_like)
            elif column.name not in by_name:
                raise absent(column.name, list(by_name), label)
        x = [by_name[column.name] for column in schema.columns]
    if len(x) != len(schema.columns):
        raise ValueError(
            f"X has {len(x)} features, but dsgp is expecting {len(schema.columns)} "
            "features as input"
        )
    return x


def _matched_targets(y: list[Ref], schema: Schema) -> list[Ref]:
    """The targets in the model's order: by name if they have the model's names."""
    if len(y) != len(schema.targets):
        raise ValueError(f"y has {len(y)} columns, but had {len(schema.targets)} in training")
    if schema.labels and y[0].column.kind != "text":
        raise ValueError(f"y must be the labels {listing(schema.labels)}, but it holds numbers")
    by_name = {ref.column.name: ref for ref in y}
    names = [column.name for column in schema.targets]
    if len(y) > 1 and all(names) and all(ref.field.info.named for ref in y):
        if set(names) != set(by_name):
            raise ValueError(
                f"y has {listing(list(by_name))}, but had {listing(names)} in training"
            )
        return [by_name[name] for name in names]
    return y


def _as_trained(ref: Ref, trained: Column, role: str, label: str) -> Ref:
    """The column, converted so that its numbers mean what they meant in training."""
    found = ref.column
    codes = level_codes(trained.levels) if found.kind == "number" else None
    if found.kind == trained.kind == "text" and found.levels != trained.levels:
        own = np.arange(len(found.levels))
        codes = np.array([own, recode(own, found.levels, trained.levels)])
    if codes is not None:
        return ref.converted(trained, partial(look_up, codes))
    if difference := _difference(trained, found):
        if all(np.isnan(values).all() for values in ref.batches()):
            return ref  # the type of a column with no values says nothing
        before, now, remedy = difference
        what, where = ("input", label) if role == "x" else (role, ref.field.label)
        name = f"{what} {trained.name!r}" if trained.name else what
        raise ValueError(
            f"the model's {name} held {before} in training, but in {where} it holds {now}{remedy}"
        )
    missing = missing_numbers(set(trained.na_values) - set(found.na_values))
    scale = units.ratio(found.unit, trained.unit) or 1.0
    if found.kind != "number" or (not missing and scale == 1):
        return ref
    return ref.converted(trained, partial(blank_and_scale, missing, scale))


def _difference(trained: Column, found: Column) -> tuple[str, str, str] | None:
    """What the column held, what it holds, and the remedy, if no conversion is certain."""
    if found.kind != trained.kind:
        return KIND_WORDS[trained.kind], KIND_WORDS[found.kind], ""
    if found.kind == "number" and units.ratio(found.unit, trained.unit) is None:
        remedy = ". Convert it, and give it the same type or units"
        return _unit_words(trained.unit), _unit_words(found.unit), remedy
    if found.kind == "time" and not units.same_calendar(found.calendar, trained.calendar):
        before, now = (f"dates of the {c.calendar!r} calendar" for c in (trained, found))
        return before, now, ". Convert them, as xarray's convert_calendar does"
    # A time with no zone is read as UTC, which is a guess once the other side names a zone.
    zones = {trained.zone, found.zone}
    if found.kind == "time" and "" in zones and zones - {"", "UTC", None}:
        before, now = _zone_words(trained.zone), _zone_words(found.zone)
        if trained.zone:
            return before, now, ". Give them a zone, as pandas' tz_localize does"
        return before, now, ". Use tz_convert(None) if those were UTC, or else tz_localize(None)"
    return None


def _zone_words(zone: str | None) -> str:
    return f"times in the zone {zone}" if zone else "times with no zone"


def _unit_words(unit: str | None) -> str:
    return "durations" if unit == DURATION else f"values in {unit!r}" if unit else "plain numbers"
