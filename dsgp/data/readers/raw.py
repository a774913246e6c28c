"""Arrays that lie uncompressed in a file: `.npy`, memory maps and unpacked `.npz`."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from dsgp import forking
from dsgp.data.batches import BATCH_VALUES
from dsgp.data.options import Options
from dsgp.data.readers.arrays import Arrays
from dsgp.data.readers.fields import Field, FieldInfo
from dsgp.data.storage import cache
from dsgp.data.storage.location import Fingerprint, Location

#: A memory map of this size is data on disk. A smaller one is an array like any other.
MAPPED_BYTES = 2**28

#: As NumPy gives it: an array's shape, whether it is stored by column, and its type.
Header = tuple[tuple[int, ...], bool, np.dtype]


class _FileBytes:
    """A file, sliced as an array of bytes. It must stay as it was when this was made."""

    def __init__(self, location: Location) -> None:
        self.location, self.fingerprint = location, location.fingerprint()

    def __getitem__(self, span: slice) -> np.ndarray:
        def read() -> np.ndarray:
            with self.location.reopen() as file:
                file.seek(span.start)
                return np.frombuffer(file.read(span.stop - span.start), np.uint8)

        found = self.location.attempt(read)
        self.location.check_unchanged(self.fingerprint)
        return found


class RawField(Field):
    """An array that starts `offset` bytes into `file`."""

    def __init__(self, file: Any, label: str, name: str, header: Header, offset: int = 0) -> None:
        self.file, self.offset = file, offset
        shape, self.by_column, self.dtype = header
        if self.dtype.hasobject:
            raise ValueError(f"{label} holds pickled objects, which are not safe to load")
        self.info = FieldInfo.of_array(label, name, shape, self.dtype, str(self.dtype))

    def read(self, start: int, stop: int) -> np.ndarray:
        width, n = len(self.columns), stop - start
        if self.by_column:
            columns = [self._values(i * self.n_rows + start, n) for i in range(width)]
            return np.stack(columns, axis=1)
        return self._values(start * width, n * width).reshape(n, width)

    def _values(self, first: int, count: int) -> np.ndarray:
        start, size = self.offset + first * self.dtype.itemsize, count * self.dtype.itemsize
        found = self.file[start : start + size].ravel()
        if len(found) != size:
            raise ValueError(f"{self.label} is cut short: the file is damaged or has been changed")
        return found.view(self.dtype)


def _header(file: IO[bytes], label: str) -> Header:
    npy: Any = np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    except ValueError as error:
        raise ValueError(f"{label} is not a NumPy array: {error}") from None


class _RecordField(RawField):
    """One named member of every record in a record array."""

    def __init__(self, file: Any, label: str, header: Header, offset: int, name: str) -> None:
        shape, _, records = header
        member = (*shape, *records[name].shape), False, records[name].base
        super().__init__(file, f"member {name!r} of {label}", name, member, offset)
        self.dtype, self.name = records, name

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self._values(start, stop - start)[self.name]
        return values.reshape(stop - start, len(self.columns))


def open_npy(location: Location, options: Options) -> Arrays | Field:
    with location.open() as file:
        label = str(location)
        header, offset = _header(file, label), file.tell()
    shape, _, dtype = header
    if dtype.names and len(shape) == 1 and not dtype.hasobject:
        field = partial(_RecordField, _FileBytes(location), label, header, offset)
        return Arrays(label, dtype.names, field, options)
    return RawField(_FileBytes(location), label, "", header, offset)


def _member(
    location: Location, fingerprint: Fingerprint, name: str, size: int = 8 * BATCH_VALUES
) -> Iterator[Any]:
    """An array's file in an archive, as (up to `size`, 1) pieces of bytes."""
    location.check_unchanged(fingerprint)
    try:
        with location.reopen() as file, zipfile.ZipFile(file).open(f"{name}.npy") as member:
            while piece := member.read(size):
                yield np.frombuffer(piece, np.uint8)[:, None]
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"array {name!r} of {location} is damaged: {error}") from None


class _NpzField(RawField):
    """An array of an archive, unpacked only if it is used."""

    _unpacking = forking.Lock()

    def __init__(self, location: Location, fingerprint: Fingerprint, name: str) -> None:
        self._location, self._pieces = location, partial(_member, location, fingerprint, name)
        label = f"array {name!r} of {location}"
        start = io.BytesIO(location.attempt(lambda: bytes(next(self._pieces(2**16), b""))))
        super().__init__(None, label, name, _header(start, label), start.tell())

    def read(self, start: int, stop: int) -> np.ndarray:
        self.for_task(start, stop)
        return self._location.attempt(partial(super().read, start, stop))

    def for_task(self, start: int, stop: int) -> RawField:
        with self._unpacking:
            self.file = self.file or self._location.attempt(
                lambda: cache.Scratch(self._pieces(), self._pieces)
            )
        return self


def open_npz(location: Location, members: list[str], options: Options) -> Arrays:
    names = [name.removesuffix(".npy") for name in members]
    return Arrays(
        str(location), names, partial(_NpzField, location, location.fingerprint()), options
    )


def open_mapped(array: np.memmap, label: str) -> Field | None:
    """A large memory map as its file, for workers to read rather than be sent."""
    whole = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    if array.nbytes < MAPPED_BYTES or not array.flags.c_contiguous or array.dtype.names:
        return None
    if array.mode not in ("r", "r+", "w+") or not (
        array.filename and Path(array.filename).exists()
    ):
        return None
    whole.flush()
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    header = array.shape, False, array.dtype
    return RawField(_FileBytes(Location.of(array.filename)), label, "", header, offset)
