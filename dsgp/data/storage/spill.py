"""Decoded rows, kept in nameless temporary files.

The system's page cache makes them about as quick as memory. They do not count against a worker's
memory limit, and they vanish with the process, however it ends.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from dsgp import forking
from dsgp.data.boxes import overlaps

#: Blocks share a file up to this size, or to a share of all that is spilled if that is more.
#: So few files are open, and little space is held for blocks that are gone.
_FILE_BYTES, _FILE_SHARE = 64 * 2**20, 1 / 32
#: A file stays in memory up to this size, so small data needs no writable disk.
_MEMORY_BYTES = 4 * 2**20


class NoRoom(RuntimeError):
    """The temporary disk is full, or cannot be written."""


class _File:
    """Bytes that are only appended to. Each file starts with a random signature."""

    def __init__(self) -> None:
        self._signature, self._lock = os.urandom(16), forking.Lock()
        self._memory = bytearray(self._signature)
        self._disk: IO[bytes] | None = None
        self.size = len(self._memory)
        _files.add(self)

    def append(self, data: memoryview) -> int:
        """Returns the offset of the data."""
        with self._lock:
            offset = self.size
            if self._disk is None and offset + len(data) <= _MEMORY_BYTES:
                self._memory += data
            else:
                _write(self._on_disk(), data, offset)
            self.size += len(data)
        return offset

    def read_into(self, out: memoryview, offset: int) -> None:
        with self._lock:
            if self._disk is None:
                out[:] = self._memory[offset : offset + len(out)]
                return
            if not hasattr(os, "preadv"):
                self._disk.seek(offset)
                self._disk.readinto(out)  # type: ignore[attr-defined]
                return
        _read(self._disk.fileno(), out, offset)

    def _on_disk(self) -> IO[bytes]:
        with self._lock:
            if self._disk is None:
                try:
                    disk = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                except OSError as error:
                    raise _no_room(error) from None
                weakref.finalize(self, disk.close)
                _write(disk, memoryview(bytes(self._memory)), 0)
                self._disk, self._memory = disk, bytearray()
            return self._disk

    def __reduce__(self) -> tuple[Any, ...]:
        descriptor = self._on_disk().fileno()
        path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        return _ForeignFile, (path, os.fstat(descriptor).st_ino, self._signature)


class _ForeignFile(NamedTuple):
    """Another process's `_File`. Linux lets processes of the same user on the same host read it."""

    path: Path
    inode: int
    signature: bytes

    def read_into(self, out: memoryview, offset: int) -> None:
        if self.path.stat().st_ino == self.inode:  # elsewhere the path may be anything's
            with self.path.open("rb", buffering=0) as file:
                if file.read(len(self.signature)) == self.signature:
                    _read(file.fileno(), out, offset)
                    return
        raise FileNotFoundError(self.path)


def _read(descriptor: int, out: memoryview, offset: int) -> None:
    """Read without the file's position, which forked processes share."""
    while out:
        if not (count := os.preadv(descriptor, [out], offset)):
            raise OSError("a temporary file of decoded rows is cut short")
        out, offset = out[count:], offset + count


def _write(file: IO[bytes], data: memoryview, offset: int) -> None:
    try:
        file.seek(offset)
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        raise _no_room(error) from None


def _no_room(error: OSError) -> NoRoom:
    return NoRoom(
        f"cannot keep decoded rows in {tempfile.tempdir or 'a temporary folder'}: "
        f"{error.strerror}. Point TMPDIR at a disk with room, or make a store that needs no "
        "decoding with `dsgp convert`"
    )


_files: weakref.WeakSet[_File] = weakref.WeakSet()
#: The file that new blocks go to, while any block is in it.
_shared: weakref.WeakSet[_File] = weakref.WeakSet()
_choosing = forking.Lock()
forking.after_fork(_shared.clear)  # only the parent may append to it


def _file_for(size: int, current: _File | None) -> _File:
    """The file for the next piece of a block of `size` bytes so far, which is in `current`."""
    with _choosing:
        limit = max(_FILE_BYTES, _FILE_SHARE * sum(file.size for file in _files))
        if current is not None and size > limit:  # a large block has a file to itself
            return _File() if current in _shared else current
        file = current or next(iter(_shared), None)
        if file is None or (current is None and file.size > limit):
            _shared.clear()
            _shared.add(file := _File())
        return file


class Block:
    """Consecutive (rows, columns) arrays, put away and sliced by rows as if they were one.

    A pickled block refers to its maker's files. Reading one that cannot see them is an `OSError`.
    """

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self._edges, self.nbytes = [0], 0
        #: The file and offset of each run of rows between `_edges`.
        self._runs: list[tuple[_File, int]] = []
        self._width, self._dtype = 1, np.dtype(np.uint8)
        file, end = None, 0
        for piece in pieces:
            self._width, self._dtype = piece.shape[1], piece.dtype
            last, file = file, _file_for(self.nbytes, file)
            offset = file.append(_bytes(np.ascontiguousarray(piece)))
            if file is not last or offset != end:
                self._runs.append((file, offset))
                self._edges.append(self._edges[-1])
            self._edges[-1] += len(piece)
            self.nbytes, end = self.nbytes + piece.nbytes, offset + piece.nbytes

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._edges[-1])
        out = np.empty((max(stop - start, 0), self._width), self._dtype)
        row, row_bytes = 0, self._width * self._dtype.itemsize
        for i, first, last in overlaps(self._edges, start, stop):
            file, offset = self._runs[i]
            file.read_into(_bytes(out[row : row + last - first]), offset + first * row_bytes)
            row += last - first
        return out


def _bytes(values: np.ndarray) -> memoryview:
    return values.reshape(-1).view(np.uint8).data
