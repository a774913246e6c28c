"""A path or URL that any process can open, and that never shows its credentials."""

import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from dsgp import display
from dsgp.extras import require

T = TypeVar("T")
#: A file's size in bytes, and its ETag or the time at which it was last written.
Fingerprint = tuple[int | None, str]

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
#: What file systems call the version of a file, best first.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")
RETRY_DELAYS = (0.1, 0.5, 2.0)
#: Errors after which another attempt would not help.
_LASTING = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|connection", re.IGNORECASE)


class Unreachable(OSError):
    """A read that has failed on every attempt."""


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or a URL, with the options that fsspec needs for it."""

    url: str
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Self:
        url = os.fspath(path)
        if url.startswith("file://"):
            from urllib.request import url2pathname

            url = url2pathname(re.sub("^file://(localhost(?=/))?", "", url))
        if "://" not in url:
            return cls(str(Path(url).expanduser().resolve()))
        url = re.sub("^s3a://", "s3://", url)  # as listings spell it
        if url.startswith("s3://"):
            require("s3fs", "s3")
        if url.startswith(("http://", "https://")):
            require("aiohttp", "http")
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
            local = "file" in fs.protocol
            return cls.of(store.path if local else fs.unstrip_protocol(store.path), options)
        return None

    def __repr__(self) -> str:
        return display.printable(display.public_url(self.url))

    def __truediv__(self, name: str) -> Self:
        path, mark, query = self.url.partition("?") if self.on_web else (self.url, "", "")
        return replace(self, url=f"{path.rstrip('/')}/{name}{mark}{query}") if name else self

    def with_ending(self, ending: str) -> Self:
        return replace(self, url=self.url + ending)

    def sibling(self, name: str) -> Self:
        """Another name in the same folder."""
        if self.local:
            return replace(self, url=str(Path(self.url).with_name(name)))
        return replace(self, url=f"{self.url.rpartition('/')[0]}/{name}")

    @property
    def on_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return Path(display.public_url(self.url)).name

    @property
    def zipped(self) -> bool:
        return self.name.lower().endswith(".zip")

    @property
    def fs(self) -> Any:
        import fsspec

        if self.local:
            return fsspec.filesystem("file")  # a path is not parsed: it may hold "::"
        return fsspec.url_to_fs(self.url, **self.options)[0]

    def exists(self) -> bool:
        if not self.on_web:
            return self.attempt(lambda: self.fs.exists(self.url))
        try:  # fsspec's `exists` would take a server's every error for absence
            return bool(self.attempt(lambda: self.fs.info(self.url)))
        except FileNotFoundError:
            return False
        except PermissionError as error:
            # A bucket that may not be listed answers 403 for what it does not hold.
            if self.name in ZARR_MARKS and "HTTP 403" in str(error):
                return False
            raise

    def is_folder(self) -> bool:
        """A web server has no listings to rely on, and so no folders."""
        return not self.on_web and self.attempt(lambda: self.fs.isdir(self.url))

    def children(self) -> list[Self]:
        names = self.attempt(lambda: self.fs.ls(self.url, detail=False))
        return [child for child in self._found(names) if child != self]

    def glob(self) -> list[Self]:
        return self._found(self.attempt(lambda: self.fs.glob(self.url)))

    def _found(self, names: list[str]) -> list[Self]:
        urls = names if self.local else map(self.fs.unstrip_protocol, names)
        return [replace(self, url=url.rstrip("/")) for url in urls]

    def open(self, mode: str = "rb") -> IO[bytes]:
        if self.local:
            return Path(self.url).open(mode)  # libraries take quicker ways with a real file
        return self.attempt(lambda: self.fs.open(self.url, mode))

    def read(self) -> bytes:
        return self.attempt(lambda: self.fs.cat_file(self.url))

    def write(self, data: bytes) -> None:
        self.attempt(lambda: self.fs.pipe_file(self.url, data))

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
        from zarr.storage import FsspecStore, LocalStore

        if self.local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, self.options, read_only)

    def attempt(self, action: Callable[[], T]) -> T:
        """Run a request, and try again after a passing fault. No error repeats a credential."""
        for delay in (*RETRY_DELAYS, None):
            try:
                return action()
            except Exception as error:
                fault = error if self.local else self._described(error)
            final = isinstance(fault, (*_LASTING, Unreachable)) or not isinstance(fault, OSError)
            if final or delay is None:
                break
            time.sleep(delay)
        # Raised out here, so that the library's own error is not chained to it.
        raise fault if final or self.local else Unreachable(str(fault))

    def _described(self, error: Exception) -> Exception:
        """A remote library's error as a built-in one that names this location."""
        kinds = Unreachable, *_LASTING, ImportError, ValueError, TypeError, MemoryError
        kind, text = next((k for k in kinds if isinstance(error, k)), OSError), str(error)
        # fsspec reports any failure to ask a web server about a file as its absence.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and self.on_web else None
        status = getattr(cause or error, "status", None)
        if isinstance(status, int):
            text = f"HTTP {status} {getattr(cause or error, 'message', '')}".strip()
            if status in (401, 403):
                kind, text = PermissionError, f"{text}. Check the credentials or the signature"
            else:
                kind = FileNotFoundError if status in (404, 410) else OSError
        elif cause and not isinstance(cause, FileNotFoundError):
            kind, text = OSError, str(cause) or type(cause).__name__
        text = self._without_credentials(text)
        return kind(text if str(self) in text else f"cannot reach {self}: {text}")

    @contextmanager
    def hiding_credentials(self) -> Iterator[None]:
        """Inside, an error that would show one of this location's credentials is replaced."""
        try:
            yield
        except Exception as error:
            shown = "" if self.local else "".join(traceback.format_exception(error))
            if self._without_credentials(shown) == shown:
                raise
            raise self._described(error) from None

    def _without_credentials(self, text: str) -> str:
        text = display.without_credentials(text.replace(self.url, str(self)))
        for secret in _secrets(self.options):
            text = text.replace(secret, "***")
        return text

    def unseen(self) -> FileNotFoundError:
        """The error for data that the driver opened, and that this process cannot find."""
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
