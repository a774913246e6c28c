"""Read-only access to a zarr store in a folder, in a zip file or on a server."""

from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Any

import zarr
from fsspec.implementations.zip import ZipFileSystem
from fsspec.spec import AbstractBufferedFile
from zarr.abc.store import RangeByteRequest
from zarr.storage import FsspecStore, ZipStore

from dsgp.data.storage import cache
from dsgp.data.storage.location import Location


class StoreRef:
    """A zarr store, as its location where it has one, so that any process can open it."""

    def __init__(self, store: Any) -> None:
        if isinstance(store, ZipStore) and store.path:
            store = Location.of(str(store.path))
        elif isinstance(store, _LocatedStore):
            store = store.location
        found = store if isinstance(store, Location) else Location.of_store(store)
        #: The store object, if it has no location.
        self.held = None if found else store
        self.location = found or Location(type(store).__name__)
        self._token = cache.new_token()

    @property
    def store(self) -> Any:
        return self.held or cache.handles.get(self._token, self._connect)

    def open(self, path: str, zarr_format: Any = None) -> Any:
        """The array or group at `path`."""
        return self.location.attempt(
            lambda: zarr.open(self.store, path=path, mode="r", zarr_format=zarr_format)
        )

    def _connect(self) -> Any:
        location = self.location
        store: Any
        if location.zipped:
            # Neither kind of file holds a descriptor between reads, as zarr's ZipStore would.
            file = (
                AbstractBufferedFile(location.fs, location.url, cache_type="none")
                if location.local
                else location.open()
            )
            absent = (FileNotFoundError, KeyError)
            store = _ArchiveStore.from_mapper(ZipFileSystem(file).get_mapper(), True, absent)
        elif location.on_web:
            store = _WebStore.from_url(location.url.partition("?")[0], location.options, True)
        else:
            return location.store(read_only=True)
        store.location = location
        return store


class _LocatedStore(FsspecStore):
    """A store whose location cannot be worked out from its file system."""

    location: Location


class _ArchiveStore(_LocatedStore):
    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """FsspecStore would give whole paths here, because the root of an archive has no name."""
        for name in self.fs.sync_fs.ls(prefix, detail=False):
            yield PurePosixPath(name).name


class _WebStore(_LocatedStore):
    """Sends the URL's query, such as a signature, with each key. Takes a 403 for an absent key."""

    #: A key that the server has given.
    _served: str | None = None

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        _, mark, query = self.location.url.partition("?")
        try:
            value = await super().get(key + mark + query, prototype, byte_range)
        except Exception as error:
            if getattr(error, "status", None) != 403:
                raise
            # An expired signature also gives 403, but for every key: this then raises.
            if self._served:
                await super().get(self._served, prototype, RangeByteRequest(0, 1))
            return None
        if value is not None and not self._served:
            self._served = key + mark + query
        return value
