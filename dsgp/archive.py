"""Model files and checkpoints: a zip of one JSON record and the .npy arrays that it refers to."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from dsgp import disk, display
from dsgp._version import __version__
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import drafting

T = TypeVar("T")
_RECORD = "dsgp.json"
#: What reading a damaged zip raises, and what building from a record of the wrong shape does.
_DAMAGE = zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError
_WRONG_SHAPE = LookupError, TypeError, AttributeError, ArithmeticError, AssertionError
#: JSON does not keep whole numbers apart from others.
_NUMBERS: dict[Any, type] = {int: Real, float: Real}


def local_path(path: str | os.PathLike[str], kind: str) -> Path:
    """The path that a path or a `file://` URL stands for."""
    url = os.fspath(path)
    if "://" not in url:
        return Path(url).expanduser()
    if not url.startswith("file://"):
        raise ValueError(
            f"a {kind} must be at a local path, not a URL: copy it from or to {Location(url)}"
        )
    return Path(Location.of(url).url)


def write(
    path: Path,
    kind: str,
    version: int,
    record: dict[str, Any],
    add_members: Callable[[zipfile.ZipFile], None] | None = None,
    *,
    overwrite: bool = True,
) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one.

    `add_members` may stream further members into the open zip. It may read the old file meanwhile.
    """
    with (
        disk.writing(f"the {kind} {path}"),
        drafting(Location.of(path), overwrite, folder=False) as draft,
        zipfile.ZipFile(draft.url, "w") as archive,
    ):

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
        archive.writestr(zipfile.ZipInfo(_RECORD), json.dumps(header | record, default=stored))
        if add_members:
            add_members(archive)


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
        if record["format"] != kind:
            problem = f"is a {record['format']}, not a {kind}"
        elif record["version"] > version:
            problem = (
                f"is in a newer format (version {record['version']}, from dsgp "
                f"{record['written_by']}) than dsgp {__version__} reads (version {version}): "
                "upgrade dsgp"
            )
        else:
            return build(record)
    except (PermissionError, ImportError):  # the file is sound
        raise
    except (*_DAMAGE, *_WRONG_SHAPE) as error:
        raise ValueError(
            f"{path} is damaged, cut short or not a {kind} ({display.printable(str(error))}): "
            "copy or make it again"
        ) from error
    raise ValueError(f"{path} {display.printable(problem)}")


def check_types(value: Any, kind: Any = object) -> None:
    """Raise `TypeError` unless `value` is a `kind`, and each field of a dataclass as annotated."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is not None or NoneType not in arguments:
            check_types(value, arguments[0])  # only `X | None` is stored
    elif origin is Literal:
        if value not in arguments:
            raise TypeError(f"{value!r} is not one of {arguments}")
    elif kind is not Any and not isinstance(value, _NUMBERS.get(kind) or origin or kind):
        raise TypeError(f"a {type(value).__name__} is in place of {kind}")
    elif origin is tuple:
        for item in value:
            check_types(item, arguments[0])
    elif is_dataclass(value):
        for name, annotation in _annotations(cast(Hashable, type(value))).items():
            check_types(getattr(value, name), annotation)


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def is_archive(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return _RECORD in archive.namelist()
