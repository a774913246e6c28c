"""Arrays that lie uncompressed in a file: `.npy`, and the scratch copies of `.npz` and CSV."""

import io
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from dsgp.data.readers.arrays import Arrays
from dsgp.data.readers.fields import BATCH_VALUES, Field, Options, as_numbers
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location

#: A memory map of this size is data on disk. A smaller one is an array like any other.
MAPPED_BYTES = 2**28


class Scratch:
    """A temporary file that holds what `pieces` yields, so that it is decoded only once.

    It lasts as long as this object. A process that cannot see it makes a copy of its own, by
    calling `again`.
    """

    def __init__(self, pieces: Iterable[Any], again: Callable[[], Iterable[Any]]) -> None:
        self.again, self.size = again, 0
        with tempfile.NamedTemporaryFile(prefix="dsgp-", delete=False, buffering=0) as file:
            self.path = Path(file.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            for piece in pieces:
                try:
                    view = memoryview(piece).cast("B") if len(piece) else b""
                    while view:
                        view = view[file.write(view) :]
                except OSError as error:
                    raise cache.no_room(error) from None
            self.size = file.tell()

    def read(self, offset: int, size: int) -> np.ndarray:
        try:
            return np.fromfile(self.path, np.uint8, size, offset=offset)
        except FileNotFoundError:
            return cache.block(self.path, self._bytes)[offset : offset + size].ravel()

    def _bytes(self) -> Iterator[np.ndarray]:
        size = 0
        for piece in self.again():
            yield np.frombuffer(piece, np.uint8)[:, None]
            size += memoryview(piece).nbytes
        if size < self.size:
            raise ValueError("the data has been changed since it was opened")


class _Bytes:
    """Ranges of bytes of a file."""

    def __init__(self, location: Location) -> None:
        self.location, self.fingerprint = location, location.fingerprint()

    def read(self, offset: int, size: int) -> np.ndarray:
        def once() -> np.ndarray:
            with self.location.reopen() as file:
                file.seek(offset)
                return np.frombuffer(file.read(size), np.uint8)

        found = self.location.attempt(once)
        self.location.check_unchanged(self.fingerprint)
        return found


class RawField(Field):
    """An array that starts `offset` bytes into `file`."""

    def __init__(
        self, file: Any, label: str, name: str, header: tuple[Any, bool, np.dtype], offset: int = 0
    ) -> None:
        self.file, self.label, self.offset = file, label, offset
        shape, self.by_column, self.dtype = header
        if self.dtype.hasobject:
            raise ValueError(f"{label} holds pickled objects, which are not safe to load")
        self.describe_array(name, shape, self.dtype)
        self.layout = f"{self.dtype}"

    def read(self, start: int, stop: int) -> np.ndarray:
        width, n = len(self.columns), stop - start
        if self.by_column:
            columns = [self._values(i * self.n_rows + start, n) for i in range(width)]
            return as_numbers(np.stack(columns, axis=1))
        return as_numbers(self._values(start * width, n * width).reshape(n, width))

    def _values(self, first: int, count: int) -> np.ndarray:
        size = self.dtype.itemsize
        found = self.file.read(self.offset + first * size, count * size)
        if len(found) != count * size:
            raise ValueError(f"{self.label} is cut short: the file is damaged or has been changed")
        return found.view(self.dtype)


def _header(file: IO[bytes], label: str) -> tuple[Any, bool, np.dtype]:
    npy: Any = np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    except ValueError as error:
        raise ValueError(f"{label} is not a NumPy array: {error}") from None


def open_npy(location: Location) -> Field:
    with location.open() as file:
        label = str(location)
        return RawField(_Bytes(location), label, "", _header(file, label), file.tell())


def _member(location: Location, name: str, size: int = 8 * BATCH_VALUES) -> Iterator[bytes]:
    try:
        with location.reopen() as file, zipfile.ZipFile(file).open(f"{name}.npy") as member:
            yield from iter(partial(member.read, size), b"")
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"array {name!r} of {location} is damaged: {error}") from None


class _NpzField(RawField):
    """An array of an archive, unpacked only if it is used."""

    _unpacking = threading.Lock()

    def __init__(self, location: Location, name: str) -> None:
        self._location, self._pieces = location, partial(_member, location, name)
        label = f"array {name!r} of {location}"
        start = io.BytesIO(location.attempt(lambda: next(self._pieces(2**16), b"")))
        super().__init__(None, label, name, _header(start, label), start.tell())

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._location.attempt(partial(RawField.read, self.cut(start, stop), start, stop))

    def cut(self, start: int, stop: int) -> RawField:
        with self._unpacking:
            self.file = self.file or self._location.attempt(
                lambda: Scratch(self._pieces(), self._pieces)
            )
        return self


def open_npz(location: Location, members: list[str], options: Options) -> Arrays:
    names = [name.removesuffix(".npy") for name in members]
    return Arrays(str(location), names, partial(_NpzField, location), options)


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
    return RawField(_Bytes(Location.of(array.filename)), label, "", header, offset)
