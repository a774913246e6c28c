"""Columns that sort a source's rows into times, blocks or groups, and need not be inputs."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from dsgp.data.options import Options
from dsgp.data.readers.fields import Field, Ref
from dsgp.data.schema import Schema
from dsgp.data.select.assemble import FieldSource
from dsgp.data.select.binding import open_beside
from dsgp.data.select.conversions import as_declared
from dsgp.data.select.opening import check_names
from dsgp.data.source import Source


def keys_of(source: Source, given: Any, argument: str) -> Source:
    """The columns that `given` names or holds, as the inputs of a source with the same rows."""
    refs = columns_beside(source, given, argument)
    return FieldSource(Schema(tuple(ref.column for ref in refs)), {"x": refs})


def columns_beside(source: Source, given: Any, argument: str) -> list[Ref]:
    """`given` is a name, a list of names or positions, an array, or a DataArray on the grid."""
    dataset, options = source.dataset, source.options or Options()
    if np.isscalar(given) and not isinstance(given, str):
        raise TypeError(f"{argument} must be a column's name or an array, not {given!r}")
    given = dataset.attach(given, argument) if dataset else given
    if names := _names(source, given):
        refs = _named(source, names, argument)
    else:
        opened = open_beside(given, source, argument, options, labels=True)
        found = [opened.refs] if isinstance(opened, Field) else opened.columns(opened.inputs(), {})
        refs = [ref for each in found for ref in each]
    if (n_rows := refs[0].field.n_rows) != source.n_rows:
        raise ValueError(f"{argument} has {n_rows:,} rows, but the data has {source.n_rows:,}")
    return [as_declared(ref, options) for ref in refs]


def _names(source: Source, given: Any) -> list[str]:
    """The columns that are given by name, or by position among the inputs; none for values."""
    if isinstance(given, str):
        return [given]
    if not isinstance(given, list | tuple) or len(given) == source.n_rows:
        return []
    inputs = dict(enumerate(column.name for column in source.schema.columns))
    names = [inputs.get(key) if isinstance(key, int) else key for key in given]
    texts = [name for name in names if isinstance(name, str)]
    return texts if len(texts) == len(names) else []


def _named(source: Any, names: Sequence[str], argument: str) -> list[Ref]:
    """An input is taken as it is already read. That includes x0, x1, ... of a bare array."""
    inputs = dict(zip((c.name for c in source.schema.columns), source.refs["x"], strict=True))
    if not (others := [name for name in names if name not in inputs]):
        return [inputs[name] for name in names]
    if source.dataset is None:
        raise ValueError(f"the data is one array, so it has no column {others[0]!r} for {argument}")
    check_names(source.dataset, others)
    found = dict(zip(others, source.dataset.further_columns(others), strict=True))
    return [ref for name in names for ref in found.get(name) or [inputs[name]]]


def with_columns(source: Any, **columns: Sequence[Ref]) -> Source:
    """The source, with these columns in further fields of its `Rows`."""
    joined = copy(source)
    FieldSource.__init__(joined, source.schema, source.refs | source.constants | columns)
    return joined
