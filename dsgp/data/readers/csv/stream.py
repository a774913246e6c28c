"""A text file's bytes: decompressed, and tidied so that Arrow can split them into cells."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from dsgp.data.storage.location import Location, zip_members

#: The separator that stands for any run of spaces and tabs.
SPACES = " "
MAX_ROW_BYTES = 2**26
#: Notes below the table are looked for in this much of the file's end.
_TAIL_BYTES = 2**16
_READ_BYTES = 2**20
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


@contextmanager
def open_bytes(location: Location) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed."""
    ending = location.name.lower().rpartition(".")[2]
    try:
        with location.reopen() as file:
            if ending == "zip":
                archive = zipfile.ZipFile(file)
                yield archive.open(zip_members(archive)[0])
            elif ending == "xz":
                with lzma.LZMAFile(file) as stream:
                    yield stream
            else:
                yield pa.input_stream(file, _CODECS[ending]) if ending in _CODECS else file
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, lzma.LZMAError) as error:
        # Arrow reports a damaged stream as a bare OSError.
        if isinstance(error, OSError) and not re.search("(?i)compress|inflate", str(error)):
            raise
        raise ValueError(f"{location} is damaged or cut short: {error}") from None


def row_too_long(location: Location) -> ValueError:
    return ValueError(
        f"{location} has a row of more than {MAX_ROW_BYTES // 2**20} MB, which is the limit. "
        "Look for a quote that is never closed"
    )


@contextmanager
def open_table(
    location: Location, separator: str, without_notes: Callable[[bytes], bytes]
) -> Iterator[IO[bytes]]:
    """The file with one separator between cells. `without_notes` is applied to its last lines.

    No line is added or removed before those, so line numbers are the file's own.
    """
    with open_bytes(location) as file:
        pieces = _whole_lines(file, location, without_notes)
        yield io.BufferedReader(
            _IteratorFile(map(_single_spaced, pieces) if separator == SPACES else pieces)
        )


def _whole_lines(
    file: IO[bytes], location: Location, without_notes: Callable[[bytes], bytes]
) -> Iterator[bytes]:
    held = file.read(_READ_BYTES).removeprefix(codecs.BOM_UTF8)
    while True:
        end = held.rfind(b"\n", 0, -_TAIL_BYTES) + 1 or held.rfind(b"\r", 0, -_TAIL_BYTES) + 1
        end += held[end - 1 : end + 1] == b"\r\n"
        yield held[:end]
        held = held[end:]
        if len(held) > MAX_ROW_BYTES + _TAIL_BYTES:
            raise row_too_long(location)
        if not (more := file.read(max(_READ_BYTES, len(held)))):
            break
        held += more
    yield without_notes(held)


def _single_spaced(lines: bytes) -> bytes:
    """Lines with one space between their cells. A comment becomes an empty line."""
    squeezed = (b" ".join(line.split()) for line in lines.splitlines())
    return b"".join(b"\n" if line.startswith(b"#") else line + b"\n" for line in squeezed)


class _IteratorFile(io.RawIOBase):
    """A file that holds these pieces, one after another."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._left = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        left = self._left or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size
