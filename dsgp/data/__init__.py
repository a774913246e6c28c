"""Any source of data as ranges of float64 rows. The only layer that knows file formats."""

from dsgp.data.conversion import convert
from dsgp.data.description import describe
from dsgp.data.opening import Data, open_data
from dsgp.data.output import ZarrOutput, write_table
from dsgp.data.roles import as_source, plain_row
from dsgp.data.schema import Column, Schema
from dsgp.data.source import MemorySource, Part, Range, Rows, Source
from dsgp.data.staging import check_output

__all__ = [
    "Column",
    "Data",
    "MemorySource",
    "Part",
    "Range",
    "Rows",
    "Schema",
    "Source",
    "ZarrOutput",
    "as_source",
    "check_output",
    "convert",
    "describe",
    "open_data",
    "plain_row",
    "write_table",
]
