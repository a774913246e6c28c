"""The one guard on outputs, and the one way to replace a file or folder: draft it, then swap it in.

Models, checkpoints, predictions and converted stores all go through `drafting`.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dsgp import disk
from dsgp.data.storage.location import ZARR_MARKS, Location

#: How long to wait for another process that is writing the same target.
WAIT_SECONDS = 10.0
#: How many objects of a remote store are copied or removed at a time.
_REQUESTS = 32
#: How much of a target's name goes into its draft's, to stay within a file name's 255 bytes.
_NAME_BYTES = 200


def target_of(path: Any) -> Location:
    """Where a path, a URL or a zarr store object is."""
    if isinstance(path, Location):
        return path
    if isinstance(path, str | os.PathLike):
        return Location.of(path)
    if location := Location.of_store(path):
        return location
    raise TypeError(f"workers cannot write to a {type(path).__name__}: give a path or a URL")


def check_output(
    path: Any, overwrite: bool, inputs: Iterable[Location] = (), *, folder: bool = True
) -> None:
    """Refuse a target that cannot be written, or whose replacement is unasked for or loses data.

    `folder` is whether a zarr store will be written there, and not a file.
    """
    target = target_of(path)
    if target.on_web:
        raise ValueError(
            f"cannot write to {target}, on a web server: use a path or an object store"
        )
    if target.local:
        _check_writable(Path(target.url))
    if not target.exists():
        return
    check_not_input(target, inputs)
    if target.is_folder():
        if not folder:
            raise IsADirectoryError(f"{target} is a folder: name a file")
        if not target.children():
            return
        if not any((target / mark).exists() for mark in ZARR_MARKS):
            raise FileExistsError(
                f"{target} is a folder that is not a zarr store, so even overwrite will not "
                "replace it: choose another name"
            )
    if not overwrite:
        raise FileExistsError(f"{target} exists: replace it with overwrite=True (--overwrite)")


def _check_writable(path: Path) -> None:
    folder = next((parent for parent in path.parents if parent.exists()), path)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"cannot write {path}: {folder} is not a writable folder")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is a device or a pipe: name an ordinary file")


def check_not_input(target: Location, inputs: Iterable[Location]) -> None:
    """Refuse an existing target that is an input, holds one, or is a file of one, by any name."""
    inputs = {source.url: source for source in inputs}.values()
    protected = {place for source in inputs for place in _lineage(source)}
    own = _lineage(target)
    inside = not target.is_folder() and any(_lineage(source)[0] in own for source in inputs)
    if own[0] in protected or inside:
        raise ValueError(f"{target} holds the input: write the output somewhere else")


def _lineage(location: Location) -> list[Any]:
    """What identifies a location, and each folder above it, however they are spelt."""
    if location.local and (path := Path(location.url).resolve()).exists():
        found = ((place, place.stat()) for place in (path, *path.parents))
        return [(status.st_dev, status.st_ino) if status.st_ino else p for p, status in found]
    parts = re.split(r"[/\\]+", str(location))
    return [tuple(parts[:n]) for n in range(len(parts), 0, -1)]


@contextmanager
def drafting(
    target: Location, overwrite: bool, inputs: Iterable[Location] = (), *, folder: bool = True
) -> Iterator[Location]:
    """A place to write, which becomes `target` if the block ends well, and is removed if not.

    Only one process drafts a target at a time, so the block may read the target first.
    """
    check_output(target, overwrite, inputs, folder=folder)
    with claim(target) as (draft, claimed):
        check_output(target, overwrite, folder=folder)
        yield draft
        if not claimed.exists():
            raise RuntimeError(f"another process has started to write {target}")
        check_output(target, overwrite, folder=folder)
        publish(draft, target, draft.with_ending(".replaced"))


@contextmanager
def claim(target: Location) -> Iterator[tuple[Location, Location]]:
    """An unused name in the hidden folder `.NAME.partial`, and this process's marker file there.

    The folder is locked, and emptied of what a killed run left. Where there are no locks the later
    of two writers empties it, and the earlier finds its mark gone.
    """
    name = os.fsencode(target.name)[:_NAME_BYTES].decode(errors="ignore")
    drafts = target.sibling(f".{name}.partial")
    draft = drafts / os.urandom(8).hex()
    mark = draft.with_ending(".claimed")
    held = _locked(Path(drafts.url), target) if target.local else None
    try:
        with target.hiding_credentials():
            for left in drafts.children() if drafts.exists() else ():
                if left.name != disk.LOCK_FILE:
                    remove(left)
            mark.write(b"")
            yield draft, mark
    finally:
        if held and (held.locked or mark.exists()):
            held.remove()
        elif held:
            held.release()
        elif mark.exists():
            remove(drafts)


def _locked(drafts: Path, target: Location) -> disk.LockedFolder:
    drafts.parent.mkdir(parents=True, exist_ok=True)
    try:
        return disk.LockedFolder(drafts, WAIT_SECONDS)
    except BlockingIOError:
        raise RuntimeError(
            f"another process is writing {target}: run this again when it has finished"
        ) from None


def publish(draft: Location, target: Location, aside: Location) -> None:
    """Put a complete file or store in the target's place. The old one may be moved to `aside`."""
    if target.local:
        _swap(Path(draft.url), Path(target.url), Path(aside.url))
        return
    if not draft.is_folder():
        target.attempt(lambda: target.fs.cp_file(draft.url, target.url))
        return
    # An object store cannot rename. A store is whole only while it has its root metadata.
    for mark in ZARR_MARKS:
        remove(target / mark)
    remove(target)

    def copy(name: str) -> None:
        target.attempt(lambda: target.fs.cp_file((draft / name).url, (target / name).url))

    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(copy, set(_names_under(draft)) - {"zarr.json"}))
    copy("zarr.json")


def _swap(draft: Path, target: Path, aside: Path) -> None:
    """Rename the draft to the target, whose permissions and group it takes on."""
    if draft.is_file():
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
    if target.exists() and target.is_dir() == draft.is_dir():
        old = target.stat()
        for owner in (old.st_uid, -1) if hasattr(os, "chown") else ():
            with suppress(OSError):  # only root may give a file away
                os.chown(draft, owner, old.st_gid)
        with suppress(OSError):  # some file systems have no permissions
            shutil.copymode(target, draft)
    try:
        if target.exists() and (target.is_dir() or draft.is_dir()):
            target.rename(aside)  # only a file can be replaced in one step
        draft.replace(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)


def remove(location: Location) -> None:
    """Remove a file or folder, if it is there. fsspec's `rm` would take its name as a pattern."""
    if location.local:
        disk.remove(Path(location.url))
    elif location.is_folder():
        with ThreadPoolExecutor(_REQUESTS) as pool:
            list(pool.map(_remove_file, [location / name for name in _names_under(location)]))
    elif location.exists():
        _remove_file(location)


def _remove_file(location: Location) -> None:
    with suppress(FileNotFoundError):
        location.attempt(lambda: location.fs.rm_file(location.url))


def _names_under(folder: Location) -> list[str]:
    """The paths of all files under a remote folder, from that folder."""

    def listed() -> list[str]:
        root = folder.fs.info(folder.url)["name"].rstrip("/")
        return [key.removeprefix(f"{root}/") for key in folder.fs.find(folder.url)]

    return folder.attempt(listed)
