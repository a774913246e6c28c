"""The format of one file, from its name or its first bytes."""

import re
import zipfile

from dsgp.data.storage.location import ZARR_MARKS, Location, zip_members

COMPRESSED = r"(\.(gz|bz2|xz|zst|lz4))?"
ENDINGS = {
    "csv": rf"(csv|tsv|tab|txt|dat){COMPRESSED}",
    "parquet": "parquet|parq|pq",
    "netcdf": "nc|nc4|cdf|netcdf",
    "npy": "npy",
    "zip": "zip|npz",
}
#: Endings that a table may have, and so may notes or any other format.
VAGUE_ENDING = re.compile(rf"(?i)\.(txt|dat){COMPRESSED}$")
#: How a file starts, for one whose name does not tell.
_SIGNATURES = {
    "parquet": b"PAR1",
    "netcdf": b"\x89HDF|CDF[\x01\x02\x05]",
    "npy": b"\x93NUMPY",
}
#: Formats that have no reader here: their endings, how they start, and what to do instead.
_UNSUPPORTED = {
    "a MATLAB file": ("mat", rb"MATLAB \d\.\d MAT", "load its arrays with scipy.io.loadmat"),
    "a GRIB file": (r"gri?b\d?", b"GRIB...[\x01\x02]", "open it with xarray and cfgrib"),
    "an HDF4 file": ("hdf4?|h4", b"\x0e\x03\x13\x01", "convert it to NetCDF"),
    "a TIFF image": ("tiff?", b"II[*+]\0|MM\0[*+]", "open it with rioxarray"),
    "a FITS file": ("fits", b"SIMPLE  =", "load it with astropy"),
    "a workbook or an archive": (
        "xls[xmb]?|ods",
        b"PK\x03\x04|\xd0\xcf\x11\xe0",
        "save its table as CSV",
    ),
    "an archive": (rf"tar{COMPRESSED}|tgz|7z|rar", b"7z\xbc\xaf|Rar!\x1a", "unpack it"),
    "an Arrow or Feather file": ("arrow|feather", b"ARROW1\0|FEA1\0", "use pandas.read_feather"),
    "an ORC file": ("orc", b"ORC[\0-\x08\x11]", "use pandas.read_orc"),
    "an Avro file": ("avro", b"Obj\x01", "save its table as Parquet"),
    "a JSON file": ("(geo|nd)?jsonl?", None, "use pandas.read_json"),
    "an SQLite database": ("sqlite3?|gpkg", b"SQLite format 3\0", "use pandas.read_sql"),
    "a pickle": ("pkl|pickle", b"\x80[\x02-\x05]", "load it yourself if you trust it"),
    "an R data file": ("rds|rda|rdata", rb"RD[AX]\d\n", "save its table as CSV or Parquet"),
    "a Stata file": ("dta", b"<stata_dta>", "use pandas.read_stata"),
    "an SPSS file": ("z?sav", rb"\$FL[23]", "use pandas.read_spss"),
    "a SAS file": ("sas7bdat|xpt", None, "use pandas.read_sas"),
    "a shapefile": ("shp|dbf", b"\0\0\x27\x0a", "save its table as CSV or Parquet"),
    "a picture or a document": ("png|jpe?g|pdf", b"\x89PNG|\xff\xd8\xff|%PDF-", "name the data"),
}
_SIGNATURE_BYTES = 32


def kind_by_name(location: Location) -> str | None:
    return next((kind for kind, ending in ENDINGS.items() if _ends_in(location, ending)), None)


def kind_of_file(location: Location) -> str:
    """One of `ENDINGS`, "npz" or "zipped zarr". A format with no reader is refused by name."""
    kind = kind_by_name(location)
    if kind == "zip":
        return _kind_of_archive(location)
    if kind and not VAGUE_ENDING.search(location.name):
        return kind
    with location.open() as file:
        start = file.read(_SIGNATURE_BYTES)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return kind
    for name, (ending, pattern, remedy) in _UNSUPPORTED.items():
        if _ends_in(location, ending) or (pattern and re.match(pattern, start, re.DOTALL)):
            raise ValueError(f"{location} is {name}, which dsgp does not read: {remedy}")
    return "csv"


def members(location: Location) -> list[str]:
    """The names of the files in a zip archive."""
    try:
        with location.open() as file:
            return zip_members(zipfile.ZipFile(file))
    except zipfile.BadZipFile as error:
        raise ValueError(f"{location} is damaged: {error}") from None


def _kind_of_archive(location: Location) -> str:
    names = members(location)
    if any(name.endswith(ZARR_MARKS) for name in names):
        return "zipped zarr"
    if names and all(name.endswith(".npy") for name in names):
        return "npz"
    if len(names) != 1:
        raise ValueError(f"{location} holds {len(names)} files: unzip it, and name the data")
    return "csv"


def _ends_in(location: Location, ending: str) -> bool:
    return bool(re.search(rf"(?i)\.({ending})$", location.name))
