"""Outputs are written beside their target and take its place only when they are complete."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsgp.data.storage import cache
from dsgp.data.storage.location import ZARR_MARKS, Location


def target_of(path: Any, storage_options: dict[str, Any] | None = None) -> Location:
    if isinstance(path, Location):
        return path
    if isinstance(path, str | os.PathLike):
        return Location.of(path, storage_options)
    if location := Location.of_store(path):
        return location
    raise TypeError(f"workers cannot write to a {type(path).__name__}: give a path or a URL")


def check_output(path: Any, overwrite: bool, inputs: Sequence[Location] = ()) -> None:
    """Refuse a target that exists without `overwrite`, or whose replacement would lose data."""
    target = target_of(path)
    for source in inputs:
        if f"{source.url}/".startswith(f"{target.url}/"):
            raise ValueError(f"{target} holds the input: write the output somewhere else")
    if target.local:
        folder = next(p for p in Path(target.url).parents if p.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PermissionError(f"cannot write {target}: {folder} is not a writable folder")
    if not target.attempt(target.exists):
        return
    if target.is_folder():
        if not target.children():
            return
        if not any((target / mark).exists() for mark in ZARR_MARKS):
            raise FileExistsError(
                f"{target} is a folder that is not a zarr store, so even overwrite will not "
                "replace it: choose another name"
            )
    if not overwrite:
        raise FileExistsError(f"{target} exists: replace it with overwrite=True (--overwrite)")


def remove(location: Location) -> None:
    if location.exists():
        location.fs.rm(location.url, recursive=True)


def publish(draft: Location, target: Location) -> None:
    """Put a complete file or store in the target's place. The draft may be left to remove."""
    if target.local:
        old = target.with_ending(f".replaced-{cache.new_token()[:8]}")
        if target.exists() and (Path(target.url).is_dir() or Path(draft.url).is_dir()):
            Path(target.url).rename(old.url)
        Path(draft.url).replace(target.url)
        remove(old)
    elif draft.is_folder():
        # An object store cannot rename. A store is whole only while it has its root metadata.
        for mark in ZARR_MARKS:
            remove(target / mark)
        remove(target)
        fs, root = target.fs, target.fs.info(draft.url)["name"].rstrip("/")
        names = {key.removeprefix(f"{root}/") for key in fs.find(draft.url)} - {"zarr.json"}
        for batch in (sorted(names), ["zarr.json"]):
            fs.copy([(draft / n).url for n in batch], [(target / n).url for n in batch])
    else:
        target.fs.mv(draft.url, target.url)


@contextmanager
def drafting(target: Location, overwrite: bool, inputs: Sequence[Location]) -> Iterator[Location]:
    """A place to write, which becomes `target` if the block ends well and is removed if not."""
    check_output(target, overwrite, inputs)
    draft = target.with_ending(f".partial-{cache.new_token()[:8]}")
    if draft.local:
        Path(draft.url).parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        check_output(target, overwrite)
        publish(draft, target)
    finally:
        remove(draft)
