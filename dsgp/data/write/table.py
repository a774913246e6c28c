"""Per-row results, streamed into a Parquet or CSV file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dsgp.data.source import Source
from dsgp.data.storage.staging import drafting, target_of
from dsgp.data.write.contents import Contents, Results
from dsgp.data.write.copied import Cursor
from dsgp.extras import require

PARQUET_ENDINGS = (".parquet", ".pq")
#: A spreadsheet would run a cell that starts like this, unless it is a number or a lone sign.
_FORMULA, _HARMLESS = r"^(\s*[=+@-]|[\t\r])", r"^\s*[+-]([\d.,]+([eE][+-]?\d+)?|inf)?\s*$"


def write_table(
    path: Any,
    results: Results,
    batches: Iterable[np.ndarray],
    *,
    overwrite: bool,
    source: Source,
    keep: Sequence[str] = (),
) -> None:
    """Write consecutive (rows, results) batches, after the coordinates and the copied columns."""
    target = target_of(path)
    parquet = target.name.lower().endswith(PARQUET_ENDINGS)
    module = require("pyarrow.parquet" if parquet else "pyarrow.csv", "tables")
    with drafting(target, overwrite, source.locations, folder=False) as draft:
        tables = _tables(Contents(source, results, keep, as_arrays=False), batches)
        tables = tables if parquet else map(_without_formulas, tables)
        writer = module.ParquetWriter if parquet else module.CSVWriter
        with draft.open("wb") as file, writer(file, next(tables).schema) as out:
            for table in tables:
                out.write_table(table)


def _tables(contents: Contents, batches: Iterable[np.ndarray]) -> Iterator[Any]:
    """An Arrow table with no rows, and then one for each batch."""
    import pyarrow as pa

    def arrow(values: Any) -> Any:
        text = isinstance(values, np.ndarray) and values.dtype.kind in "OU"
        return (
            values
            if isinstance(values, pa.Array)
            else pa.array(values, pa.string() if text else None)
        )

    cursors, row = {column.name: Cursor(column) for column in contents.copied}, 0
    for batch in chain([np.empty((0, len(contents.results)))], batches):
        columns = {}
        places = contents.coordinates.table(row, row + len(batch)) if contents.grid else {}
        for name, (values, zone) in places.items():
            columns[name] = arrow(values)
            if zone and values.dtype.kind == "M":
                columns[name] = columns[name].cast(pa.timestamp(columns[name].type.unit, zone))
        for name, cursor in cursors.items():
            columns[name] = pa.chunked_array([arrow(piece) for piece in cursor.take(len(batch))])
        values = np.reshape(batch, (len(batch), len(contents.results)))
        yield pa.table(columns | dict(zip(contents.results, map(arrow, values.T), strict=True)))
        row += len(batch)


def _without_formulas(table: Any) -> Any:
    """The table with an apostrophe before each name or text that a spreadsheet would run."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def quoted(cells: Any, name: str) -> Any:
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

    names = quoted(pa.array(table.column_names), "").to_pylist()
    return pa.table(list(map(quoted, table.columns, table.column_names)), names=names)
