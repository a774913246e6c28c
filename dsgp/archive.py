"""Model files and checkpoints: a zip of one JSON record and the .npy arrays that it refers to."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dsgp import disk
from dsgp._version import __version__

T = TypeVar("T")
_RECORD = "dsgp.json"


def write(path: Path, kind: str, version: int, record: dict[str, Any]) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with disk.writing(f"the {kind} {path}"), draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:

                def stored(value: Any) -> Any:
                    if isinstance(value, np.generic):
                        return value.item()
                    if not isinstance(value, np.ndarray):
                        raise TypeError(f"cannot store a {type(value).__name__} in a {kind}")
                    name = f"{len(archive.filelist)}.npy"
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.save(member, value, allow_pickle=False)
                    return {"$array": name}

                header = {"format": kind, "version": version, "written_by": __version__}
                archive.writestr(
                    zipfile.ZipInfo(_RECORD), json.dumps(header | record, default=stored)
                )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, kind: str, version: int, build: Callable[[dict[str, Any]], T]) -> T:
    """`build` applied to the stored record. Zip's checksums find any damage."""
    if not path.exists():
        raise FileNotFoundError(f"there is no {kind} at {path}")
    try:
        with zipfile.ZipFile(path) as archive:

            def loaded(value: dict[str, Any]) -> Any:
                if "$array" not in value:
                    return value
                with archive.open(value["$array"]) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            record = json.loads(archive.read(_RECORD), object_hook=loaded)
        if record["format"] == kind and record["version"] <= version:
            return build(record)
    except PermissionError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        KeyError,
        ValueError,
        RuntimeError,
    ) as error:
        raise ValueError(
            f"{path} is damaged, cut short or not a {kind} ({error}): copy or make it again"
        ) from error
    if record["format"] != kind:
        raise ValueError(f"{path} is a {record['format']}, not a {kind}")
    raise ValueError(
        f"{path} is in a newer format (version {record['version']}, from dsgp "
        f"{record['written_by']}) than dsgp {__version__} reads (version {version}): upgrade dsgp"
    )


def is_archive(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return _RECORD in archive.namelist()
