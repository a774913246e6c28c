"""The columns that are copied beside the results: those the user keeps, and each row's origin."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.select.opening import check_names
from dsgp.data.source import Source
from dsgp.extras import require

FILE, ROW = "source_file", "source_row"
_ORIGIN_BATCH = 2**16
#: Text that a number spells out again, digit for digit: not 007, +1, 1.10 or 20 digits.
_WHOLE = r"^(0|-?[1-9]\d{0,18})$"
_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?(e[+-]\d+)?$"


class Copied(NamedTuple):
    """A column with a value for each row of the source."""

    name: str
    #: Gives consecutive NumPy or Arrow arrays, all of one type. The first has no rows.
    batches: Callable[[], Iterator[Any]]
    #: The time zone of times that are given in UTC without one.
    zone: str | None = None


def origin(source: Source) -> list[Copied]:
    """Where rows come from several files, each one's file and its position there, from 0."""
    if len(source.files) < 2:
        return []

    def batches(values: Callable[[str, np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        yield values("", np.arange(0))
        for file, n_rows in source.files:
            for first in range(0, n_rows, _ORIGIN_BATCH):
                yield values(file, np.arange(first, min(first + _ORIGIN_BATCH, n_rows)))

    return [
        Copied(FILE, partial(batches, lambda file, rows: np.full(len(rows), file, object))),
        Copied(ROW, partial(batches, lambda file, rows: rows)),
    ]


def kept(source: Source, names: Sequence[str], as_numpy: bool) -> list[Copied]:
    """Columns of the data as it stores them. Each is read once now, to settle its type."""
    if not names:
        return []
    if source.dataset is None:
        raise ValueError(f"the data is one array, so it has no column {names[0]!r} to keep")
    check_names(source.dataset, names)
    return [_kept(source, name, as_numpy) for name in names]


def _kept(source: Source, name: str, as_numpy: bool) -> Copied:
    pa = require("pyarrow", "tables")

    def stored() -> Iterator[Any]:
        n_rows = 0
        for values in source.dataset.verbatim(name):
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
    import pyarrow as pa

    from dsgp.data.readers.table import to_arrow

    if isinstance(values, np.ndarray) and values.dtype.kind in "ST":
        values = values.astype(str if values.dtype.kind == "S" else object)
    elif isinstance(values, np.ndarray):
        kind = values.dtype.kind
        coarse = kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns")
        values = values.astype(f"{kind}8[s]" if coarse else values.dtype.newbyteorder("="))
    values = values if isinstance(values, pa.Array) else to_arrow(values)
    for chunk in getattr(values, "chunks", [values]):
        chunk = chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
        text = chunk.type in (pa.large_string(), pa.string_view())
        yield chunk.cast(pa.string()) if text else chunk


def _common_type(batches: Iterable[Any]) -> Any:
    """The type that holds the values of every file or partition."""
    import pyarrow as pa

    found = dict.fromkeys((values.type, values.null_count < len(values)) for values in batches)
    kinds = [kind for kind, has_values in found if has_values] or [kind for kind, _ in found]
    schemas = [pa.schema({"values": kind}) for kind in (pa.null(), *kinds)]
    (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
    return pa.string() if common == pa.null() else common


def _text_type(batches: Iterable[Any]) -> Any:
    """For cells of text: whole numbers or floats where those lose nothing, and otherwise text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    possible = {pa.int64(): _WHOLE, pa.float64(): _DECIMAL}
    for cells in batches:
        cells = cells.cast(pa.string()).drop_null()
        for kind, pattern in list(possible.items()):
            if pc.match_substring_regex(cells, pattern).false_count or not _casts(cells, kind):
                del possible[kind]
    return next(iter(possible), pa.string())


def _casts(values: Any, kind: Any) -> bool:
    import pyarrow as pa

    try:
        values.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def _numpy_type(kind: Any, stored: Callable[[], Iterator[Any]]) -> Any:
    """The nearest type that NumPy has. Its integers and booleans cannot be missing."""
    import pyarrow as pa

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


class Cursor:
    """Hands out a column's values a given number of rows at a time."""

    def __init__(self, column: Copied) -> None:
        self._batches = column.batches()
        self._rest = next(self._batches)

    def take(self, n_rows: int) -> list[Any]:
        """Arrays that hold the next `n_rows` rows between them. There is at least one."""
        pieces = [self._rest[:0]]
        while n_rows:
            if not len(self._rest):
                self._rest = next(self._batches)
            pieces.append(self._rest[:n_rows])
            self._rest, n_rows = self._rest[n_rows:], n_rows - len(pieces[-1])
        return pieces
