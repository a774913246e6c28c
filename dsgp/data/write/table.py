"""Per-row results, streamed into a Parquet or CSV file."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dsgp.data.storage.location import Location
from dsgp.data.write.contents import Contents, Cursor

#: A spreadsheet would run a cell that starts like this, unless it is a number or a lone sign.
_FORMULA, _HARMLESS = r"^(\s*[=+@-]|[\t\r])", r"^\s*[+-]([\d.,]+([eE][+-]?\d+)?|inf)?\s*$"


def write_table(
    draft: Location, contents: Contents, batches: Iterable[np.ndarray], as_csv: bool
) -> None:
    """Write the results after the coordinates and the copied columns."""
    tables = _tables(contents, batches)
    tables = map(_without_formulas, tables) if as_csv else tables
    writer = pa.csv.CSVWriter if as_csv else pa.parquet.ParquetWriter
    with draft.open("wb") as file, writer(file, next(tables).schema) as out:
        for table in filter(len, tables):
            # pyarrow 20 writes a CSV file's header twice if the first chunk is empty.
            out.write_table(table.combine_chunks())


def _tables(contents: Contents, batches: Iterable[np.ndarray]) -> Iterator[pa.Table]:
    """A table with no rows, and then one for each batch."""
    cursors, row = {column.name: Cursor(column) for column in contents.copied}, 0
    for batch in chain([np.empty((0, len(contents.results)))], batches):
        places = contents.coordinates.table(row, row + len(batch)) if contents.grid else {}
        columns = {name: _arrow(values, zone) for name, (values, zone) in places.items()}
        for name, cursor in cursors.items():
            columns[name] = pa.chunked_array(map(_arrow, cursor.take(len(batch))))
        yield pa.table(columns | dict(zip(contents.results, batch.T, strict=True)))
        row += len(batch)


def _arrow(values: Any, zone: str | None = None) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    array = pa.array(values, pa.string() if values.dtype.kind in "OU" else None)
    zoned = zone and values.dtype.kind == "M"
    return array.cast(pa.timestamp(array.type.unit, zone)) if zoned else array


def _without_formulas(table: pa.Table) -> pa.Table:
    """The table with an apostrophe before each name or text that a spreadsheet would run."""
    names = _quoted(pa.array(table.column_names), "").to_pylist()
    return pa.table(list(map(_quoted, table.columns, table.column_names)), names=names)


def _quoted(cells: pa.Array, name: str) -> pa.Array:
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return cells
    try:
        cells = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ValueError(
            f"cannot keep {name!r}: only a Parquet output can hold {cells.type}"
        ) from None
    runs = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (_FORMULA, _HARMLESS)))
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
