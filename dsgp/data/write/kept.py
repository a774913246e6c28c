"""A column that `keep=` names, in one type that loses none of its values."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsgp.data.readers.table import to_arrow
from dsgp.data.source import Source
from dsgp.data.write.contents import Copied

#: Text that a number spells out again, digit for digit: not 007, +1, 1.10 or 20 digits.
_WHOLE = r"^(0|-?[1-9]\d{0,18})$"
_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?(e[+-]\d+)?$"


def kept_column(source: Source, name: str, as_numpy: bool) -> Copied:
    """A column as the data stores it. It is read once now, to settle its type."""

    def stored() -> Iterator[Any]:
        n_rows = 0
        for values in source.dataset.stored_values(name):
            n_rows += len(values)
            yield from _plain(values)
        if n_rows != source.n_rows:
            raise ValueError(
                f"cannot keep {name!r}: it has {n_rows:,} rows, and the inputs {source.n_rows:,}"
            )

    try:
        kind = _text_type(stored()) if source.dataset.is_untyped(name) else _common_type(stored())
        kind = _numpy_type(kind, stored) if as_numpy else kind
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ValueError(f"cannot keep {name!r}: {error}") from None

    def batches() -> Iterator[Any]:
        for values in chain([pa.nulls(0)], stored()):
            values = pa.nulls(len(values), kind) if values.null_count == len(values) else values
            values = values.cast(kind)
            if as_numpy and kind == pa.string():
                values = values.fill_null("")
            yield values.to_numpy(zero_copy_only=False) if as_numpy else values

    return Copied(name, batches, getattr(kind, "tz", None))


def _plain(values: Any) -> Iterator[Any]:
    """Any kind of array as Arrow arrays that are neither chunked nor encoded by a dictionary."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "ST":
        values = values.astype(str if values.dtype.kind == "S" else object)
    elif isinstance(values, np.ndarray):
        kind = values.dtype.kind
        coarse = kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns")
        values = values.astype(f"{kind}8[s]" if coarse else values.dtype.newbyteorder("="))
    values = to_arrow(values)
    for chunk in getattr(values, "chunks", [values]):
        chunk = chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
        text = chunk.type in (pa.large_string(), pa.string_view())
        yield chunk.cast(pa.string()) if text else chunk


def _common_type(batches: Iterable[pa.Array]) -> pa.DataType:
    """The type that holds the values of every file or partition."""
    found = dict.fromkeys((values.type, values.null_count < len(values)) for values in batches)
    kinds = [kind for kind, has_values in found if has_values] or [kind for kind, _ in found]
    schemas = [pa.schema({"values": kind}) for kind in (pa.null(), *kinds)]
    (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
    return pa.string() if common == pa.null() else common


def _text_type(batches: Iterable[pa.Array]) -> pa.DataType:
    """For cells of text: whole numbers or floats where those lose nothing, and otherwise text."""
    possible = {pa.int64(): _WHOLE, pa.float64(): _DECIMAL}
    for cells in batches:
        cells = cells.cast(pa.string()).drop_null()
        for kind, pattern in list(possible.items()):
            if pc.match_substring_regex(cells, pattern).false_count or not _casts(cells, kind):
                del possible[kind]
    return next(iter(possible), pa.string())


def _casts(values: pa.Array, kind: pa.DataType) -> bool:
    try:
        values.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def _numpy_type(kind: pa.DataType, stored: Callable[[], Iterator[pa.Array]]) -> pa.DataType:
    """The nearest type that NumPy has. Its integers and booleans cannot be missing."""
    types = pa.types
    if kind == pa.float16():  # which NetCDF lacks
        return pa.float32()
    if types.is_date(kind):
        return pa.timestamp("s")
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_duration(kind):
        return kind
    if not (types.is_integer(kind) or types.is_boolean(kind)):
        if kind != pa.string() and not all(_casts(values, pa.string()) for values in stored()):
            raise pa.ArrowTypeError(f"only a Parquet output can hold {kind}")
        return pa.string()
    gaps, exact = False, True
    for values in stored():  # Arrow refuses a cast to float64 that would round
        gaps |= values.null_count > 0
        exact &= values.null_count == len(values) or _casts(values.cast(kind), pa.float64())
    return kind if not gaps else pa.float64() if exact else pa.string()
