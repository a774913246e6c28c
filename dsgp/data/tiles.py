"""Groups of rows that a model keeps: in memory, in a temporary folder, or in the model's file.

On disk a tile is a zarr array of (rows, columns) with a CRC32C checksum. Its name is a hash of
its values, so a tile is never changed: new rows make a new tile.
"""

import hashlib
import math
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dsgp.data.storage.cache import Cache
from dsgp.disk import TemporaryFolder
from dsgp.rows import Rows

#: The zarr group in a model's file that holds the tiles.
GROUP = "rows.zarr"

#: The shape of one row of each field of `Rows`, in the order of a table's columns.
Fields = dict[str, tuple[int, ...]]

#: Opening a zip reads its whole index, so the last few stay open.
_open_zips = Cache(limit=lambda: 4, size=lambda store: 1)


def as_table(rows: Rows) -> tuple[np.ndarray, Fields]:
    """The fields side by side in one float64 array."""
    arrays = rows.arrays()
    table = np.column_stack(list(arrays.values()))
    return np.ascontiguousarray(table, float), {k: v.shape[1:] for k, v in arrays.items()}


def from_table(table: np.ndarray, fields: Fields) -> Rows:
    arrays, start = {}, 0
    for name, shape in fields.items():
        columns = table[:, start : (start := start + math.prod(shape))]
        dtype = np.int64 if name == "number" else float
        arrays[name] = np.ascontiguousarray(columns, dtype).reshape(len(table), *shape)
    return Rows(**arrays)


@dataclass(frozen=True, eq=False)
class Tile:
    name: str
    n_rows: int
    #: The rows themselves, the folder that holds the array, or the model file that does.
    place: Rows | TemporaryFolder | Path

    @classmethod
    def write(cls, rows: Rows, folder: TemporaryFolder | None) -> Self:
        """A tile in the folder, or in memory if there is none."""
        table, fields = as_table(rows)
        name = hashlib.sha1(table.data, usedforsecurity=False).hexdigest()[:24]
        if folder is not None:
            _write_array(require_visible(folder) / name, table, fields)
        return cls(name, len(rows), rows if folder is None else folder)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.place, Rows)

    def held(self) -> Self:
        """The same tile, in memory."""
        return type(self)(self.name, self.n_rows, self.read())

    def read(self) -> Rows:
        if isinstance(self.place, Rows):
            return self.place
        import zarr

        store, path = self._store()
        try:
            array: Any = zarr.open_array(store, path=path, mode="r", zarr_format=3)
            table, fields = array[:], array.attrs["fields"]
            if not np.isfinite(table).all():  # zarr reads an absent chunk as NaN
                raise ValueError("a chunk is missing")
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"the model's training rows in {store} are damaged, or the file has been "
                f"replaced since it was loaded ({error}): load the model again, or copy it anew"
            ) from error
        return from_table(table, dict(fields))

    def add_to(self, archive: zipfile.ZipFile) -> None:
        from zarr.storage import MemoryStore

        members: dict[str, Any] = {}
        _write_array(MemoryStore(members), *as_table(self.read()))
        for key in sorted(members):
            archive.writestr(zipfile.ZipInfo(f"{GROUP}/{self.name}/{key}"), members[key].to_bytes())

    def _store(self) -> tuple[Any, str]:
        from zarr.storage import ZipStore

        if isinstance(self.place, TemporaryFolder):
            return require_visible(self.place), self.name
        path = self.place
        assert isinstance(path, Path)
        if not path.is_file():
            raise FileNotFoundError(
                f"the model reads its training rows from {path}, which this process cannot see. "
                "Keep the file in place while the model is in use, on a disk that workers share"
            )
        status = path.stat()
        key = path, status.st_ino, status.st_mtime_ns, os.getpid()
        return _open_zips.get(key, lambda: ZipStore(path, mode="r")), f"{GROUP}/{self.name}"


def add_group(archive: zipfile.ZipFile, tiles: list[Tile]) -> None:
    """Write the tiles into a zip, one at a time, as the arrays of a zarr group.

    What the zip has already, from another target's model, is not written again.
    """
    present = set(archive.namelist())
    metadata = '{"zarr_format": 3, "node_type": "group"}'
    if (name := f"{GROUP}/zarr.json") not in present:
        archive.writestr(zipfile.ZipInfo(name), metadata)
    for tile in tiles:
        if f"{GROUP}/{tile.name}/zarr.json" not in present:
            tile.add_to(archive)


def require_visible(folder: TemporaryFolder) -> Path:
    if not folder.path.is_dir():
        raise FileNotFoundError(
            f"the model keeps its training rows in {folder.path}, which this process cannot see. "
            "On a cluster, set temp_dir= (--temp-dir) to a folder that all workers share"
        )
    return folder.path


def _write_array(store: Any, table: np.ndarray, fields: Fields) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec

    zarr.create_array(
        store,
        data=table,
        chunks=table.shape,
        fill_value=np.nan,
        compressors=[Crc32cCodec()],
        dimension_names=["row", "column"],
        attributes={"fields": list(fields.items())},
        overwrite=True,
    )
