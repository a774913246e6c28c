"""Arrow tables, and what pandas and polars mean by the columns that they hand to Arrow."""

import json
from typing import Any

import pyarrow as pa

from dsgp.data.readers.frames import Frame, Key


class ArrowFrame(Frame):
    """An Arrow table, which is how polars frames arrive too."""

    def _headings(self, frame: pa.Table) -> tuple[list[Any], list[str]]:
        names, index = frame.column_names, index_columns(frame.schema)
        return [n for n in names if n not in index], [n for n in names if n in index]

    def _values(self, key: Key) -> Any:
        return decoded(self.frame[key[0]], self.frame.schema.field(key[0]))


def index_columns(schema: pa.Schema) -> dict[str, range | None]:
    """The levels of the pandas index, each with its values if they are a range, never stored."""
    found: dict[str, range | None] = {}
    for level in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, str):
            found[level] = None
        elif isinstance(level["name"], str) and level["name"] not in schema.names:
            found[level["name"]] = range(level["start"], level["stop"], level["step"])
    return found


def decoded(array: Any, field: pa.Field) -> Any:
    """The array in one of the types that a `Parser` reads. `field` is its entry in the schema."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if frequency := _period_frequency(field):
        import pandas as pd

        ordinals = getattr(array, "storage", array).fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        return pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.string()))
    return array


def _period_frequency(field: pa.Field) -> str | None:
    """Periods are stored as counts. Until pandas registers their type, only metadata says so."""
    if getattr(field.type, "extension_name", "") == "pandas.period":
        return field.type.freq
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None
