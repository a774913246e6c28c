"""Any source of data as ranges of float64 rows. The only layer that knows file formats."""

from dsgp.data.schema import Column, Schema
from dsgp.data.select.binding import MissingTarget, as_source, plain_row
from dsgp.data.select.description import describe
from dsgp.data.select.opening import Data, open_data
from dsgp.data.source import MemorySource, Part, Range, Rows, Source
from dsgp.data.storage.staging import check_output
from dsgp.data.write.conversion import convert
from dsgp.data.write.files import write_file
from dsgp.data.write.zarr_store import ZarrOutput

__all__ = [
    "Column",
    "Data",
    "MemorySource",
    "MissingTarget",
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
    "write_file",
]
