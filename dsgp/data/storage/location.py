"""A path or URL that any process can open, and that never shows its credentials."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from dsgp.extras import require

T = TypeVar("T")
#: A file's size in bytes, and its ETag or the time at which it was last written.
Fingerprint = tuple[int | None, str]

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
#: What file systems call the version of a file, best first.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")
RETRY_DELAYS = (0.1, 0.5, 2.0)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[\w.%-]+=[^\s'\"]*")
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|connection", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or a URL, with the options that fsspec needs for it."""

    url: str
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Self:
        url = os.fspath(path).removeprefix("file://")
        if "://" not in url:
            return cls(str(Path(url).expanduser().resolve()))
        if url.startswith("s3://"):
            require("s3fs", "s3")
        # A remembered listing would hide what has been written since.
        fresh = {"use_listings_cache": False} if url.startswith("s3://") else {}
        return cls(url.rstrip("/"), fresh | (options or {}))

    @classmethod
    def of_store(cls, store: Any) -> Self | None:
        """Where a zarr store object keeps its data, or None if only this process can tell."""
        from zarr.storage import FsspecStore, LocalStore

        if type(store) is LocalStore:
            return cls.of(store.root)
        if isinstance(store, FsspecStore):
            fs = getattr(store.fs, "sync_fs", store.fs)
            options = {k: v for k, v in fs.storage_options.items() if k != "asynchronous"}
            return cls.of(fs.unstrip_protocol(store.path), options)
        return None

    def __repr__(self) -> str:
        return _URL_SECRETS.sub("", self.url)

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}") if name else self

    def with_ending(self, ending: str) -> Self:
        return replace(self, url=self.url + ending)

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def zipped(self) -> bool:
        return self.name.lower().endswith(".zip")

    @property
    def fs(self) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.url, **self.options)[0]

    def exists(self) -> bool:
        return Path(self.url).exists() if self.local else self.fs.exists(self.url)

    def is_folder(self) -> bool:
        if self.url.startswith("http"):
            return False  # a web server has no listings to rely on
        return Path(self.url).is_dir() if self.local else self.fs.isdir(self.url)

    def children(self) -> list[Self]:
        return [child for child in self._found(self.fs.ls(self.url, detail=False)) if child != self]

    def glob(self) -> list[Self]:
        return self._found(self.fs.glob(self.url))

    def _found(self, names: list[str]) -> list[Self]:
        urls = names if self.local else map(self.fs.unstrip_protocol, names)
        return [replace(self, url=url.rstrip("/")) for url in urls]

    def open(self, mode: str = "rb") -> IO[bytes]:
        return Path(self.url).open(mode) if self.local else self.fs.open(self.url, mode)

    def reopen(self) -> IO[bytes]:
        """Open a file that is known to have been there."""
        try:
            return self.open()
        except FileNotFoundError:
            raise self.unseen() from None

    def fingerprint(self) -> Fingerprint:
        """A value that changes when this file is rewritten. Remotely it costs one request."""
        if self.local:
            status = Path(self.url).stat()
            return status.st_size, str(status.st_mtime_ns)
        info = self.attempt(lambda: self.fs.info(self.url))
        return info.get("size"), next((str(info[k]) for k in _VERSION_KEYS if info.get(k)), "")

    def check_unchanged(self, fingerprint: Fingerprint) -> None:
        """Raise if this file has gone, or has been rewritten, since `fingerprint` was taken."""
        try:
            now = self.fingerprint()
        except FileNotFoundError:
            raise self.unseen() from None
        if now != fingerprint:
            raise ValueError(f"{self} has been changed since it was opened: open it again")

    def store(self, *, read_only: bool = True) -> Any:
        from zarr.core.sync import sync
        from zarr.storage import FsspecStore, LocalStore, ZipStore

        if self.zipped:
            if self.local:
                return sync(ZipStore.open(self.url, mode="r"))
            protocol = self.url.partition("://")[0]
            return FsspecStore.from_url(f"zip://::{self.url}", {protocol: self.options}, True)
        if self.local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, self.options, read_only)

    def attempt(self, action: Callable[[], T]) -> T:
        """Run a read, trying again after a passing fault. No error repeats a credential."""
        for delay in RETRY_DELAYS:
            try:
                return self._scrubbed(action)
            except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
                raise
            except OSError:
                time.sleep(delay)
        return self._scrubbed(action)

    def _scrubbed(self, action: Callable[[], T]) -> T:
        if self.local:
            return action()
        try:
            return action()
        except Exception as error:
            kinds = (FileNotFoundError, PermissionError, ImportError, ValueError, TypeError)
            kind = next((k for k in kinds if isinstance(error, k)), OSError)
            text = _URL_SECRETS.sub("", str(error))
        for secret in _secrets(self.options):
            text = text.replace(secret, "***")
        raise kind(text if str(self) in text else f"cannot read {self}: {text}")

    def unseen(self) -> FileNotFoundError:
        """The error for data that was opened, and that this process cannot find."""
        import socket

        return FileNotFoundError(
            f"{self} was there when it was opened, but cannot be seen from {socket.gethostname()}. "
            "Every worker must reach the data at the same path: use a shared disk or a URL"
        )


def _secrets(options: dict[str, Any]) -> list[str]:
    found = []
    for name, value in options.items():
        if isinstance(value, dict):
            found += _secrets(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
            found.append(value)
    return found


def zip_members(archive: Any) -> list[str]:
    """The files in a zip archive, without those that macOS adds."""
    names = archive.namelist()
    return [n for n in names if not n.endswith(("/", ".DS_Store")) and "__MACOSX/" not in n]
