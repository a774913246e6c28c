"""The local disk: folders that last as long as their owner, and the error for a full disk."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

if sys.platform != "win32":
    import fcntl

LOCK_FILE = "lock"
_POLL_SECONDS = 0.02
_TEMPORARY_NAME = re.compile(r"dsgp-temporary-[0-9a-f]{16}")


class DiskFull(OSError):
    def __str__(self) -> str:
        return str(self.strerror)


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Inside, running out of space raises an error that names `what` and the remedy."""
    try:
        yield
    except DiskFull:
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFull(
            error.errno,
            f"cannot write {what}: {os.strerror(error.errno)}. Free some space or write "
            "elsewhere, then run the same again",
        ) from error


class LockedFolder:
    """A private folder, made if need be, that this object holds by a lock on a file in it.

    The system frees the lock however the process ends, which tells an abandoned folder from one
    in use. If another holds it for `wait` seconds, `BlockingIOError` is raised. `locked` is false
    on a file system that has no locks.
    """

    def __init__(self, path: Path, wait: float = 0) -> None:
        self.path, deadline = path, time.monotonic() + wait
        while True:
            try:
                self._descriptor, self.locked = _lock(path)
                return
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_SECONDS)
            except FileNotFoundError:  # its last holder has just removed it
                if not path.parent.is_dir():
                    raise

    def release(self) -> None:
        os.close(self._descriptor)

    def remove(self) -> None:
        """Remove the folder with all that it holds, and release it."""
        try:
            with suppress(OSError):
                # The lock goes last: until then nobody else can start to use the folder.
                for entry in sorted(self.path.iterdir(), key=lambda p: p.name == LOCK_FILE):
                    remove(entry)
        finally:
            self.release()
        with suppress(OSError):
            self.path.rmdir()


def _lock(folder: Path) -> tuple[int, bool]:
    """The descriptor of the folder's lock file, and whether the file system could lock it."""
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        status = folder.lstat()
        mine = sys.platform == "win32" or status.st_uid == os.geteuid()
        if not (mine and stat.S_ISDIR(status.st_mode)):
            raise PermissionError(f"{folder} is in the way, and is not a folder of yours") from None
    descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    if sys.platform == "win32":
        return descriptor, False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), (folder / LOCK_FILE).stat()):
            raise FileNotFoundError(folder)
    except (BlockingIOError, FileNotFoundError):
        os.close(descriptor)
        raise
    except OSError:
        return descriptor, False
    return descriptor, True


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class TemporaryFolder:
    """A new, empty folder `path` under `parent` (by default TMPDIR), for files that need names.

    It is removed by `close`, or when this object is collected or its process exits, but never by
    a forked process or by a pickled copy. What a killed process left under `parent` is removed
    when the next folder is made there. `copy.deepcopy` gives the same object.
    """

    def __init__(self, parent: str | os.PathLike[str] | None = None) -> None:
        parent = Path(parent or tempfile.gettempdir()).expanduser().resolve()
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        held = LockedFolder(parent / f"dsgp-temporary-{os.urandom(8).hex()}", wait=10)
        self._finalizer: Any = weakref.finalize(self, _remove_if_owner, held, os.getpid())
        self.path = held.path / "files"
        self.path.mkdir()

    def close(self) -> None:
        if self._finalizer:
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_finalizer": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _remove_if_owner(folder: LockedFolder, owner: int) -> None:
    if os.getpid() == owner:
        folder.remove()


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob("dsgp-temporary-*"):
        if _TEMPORARY_NAME.fullmatch(path.name):
            with suppress(OSError):  # it is in use, or another user's
                folder = LockedFolder(path)
                if folder.locked:
                    folder.remove()
                else:
                    folder.release()
