"""The data files that a path, a folder or a pattern stands for. What is left out is named."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from dsgp.data.readers.file_kinds import COMPRESSED, VAGUE_ENDING, kind_by_name, kind_of_file
from dsgp.data.storage.location import ZARR_MARKS, Location

_WILDCARD = re.compile(r"[*?[]")
#: What systems leave beside data: checksums, logs of commits, locks and a desktop's own files.
_MARKER = re.compile(
    r"(?i)_(success|metadata|common_metadata|(started|committed)_.*)|.*(\.crc|_\$folder\$)"
    r"|\._.*|\.ds_store|\.git.*|\.keep|__macosx|thumbs\.db|desktop\.ini|~\$.*|\.~lock\..*"
)
#: Notes about data, and the drafts of dsgp's own outputs.
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|changelog)(\.(txt|md|rst))?|.*\.partial(-\w+)?")
#: The parts that Hive and Hadoop write, such as 000000_0 and part-00000.gz.
_BARE_PART = re.compile(rf"(part-|\d)[^.]*(\.c\d+)?{COMPRESSED}")
#: Formats whose folders keep the files of deleted rows, and a pattern that only their logs match.
_LOGGED_TABLES = {
    "a Delta table": "_delta_log",
    "an Iceberg table": "metadata/*.metadata.json",
    "a Hudi table": ".hoodie",
}
_NAMES_SHOWN = 10


class _Confidence(IntEnum):
    """How surely a name is that of data. Of the files found, only the surest are read."""

    NONE = 0
    OTHER_ENDING = 1
    VAGUE = 2
    SURE = 3


def data_files(given: Location) -> list[tuple[str, Location]]:
    """The kind and location of each file or store, with part-2 before part-10."""
    if _is_store(given):
        return [("zarr", given)]
    if not given.exists():
        entries = given.glob() if _WILDCARD.search(str(given)) else []
        if not entries:
            raise FileNotFoundError(f"{given} does not exist")
        top = _fixed_folder(given)
    elif not given.is_folder():
        return [(kind_of_file(given), given)]
    else:
        entries, top = given.children(), given
        if not entries or ".zarr" in given.name:
            raise FileNotFoundError(f"{given} is neither a zarr store nor a folder of data files")

    found = sorted(_distinct(_walk(entries, _parts(top))), key=lambda item: _natural(item[0]))
    surest = max((rank for _, rank, _ in found), default=_Confidence.NONE) or _Confidence.SURE
    files = [(kind or kind_of_file(place), place) for place, rank, kind in found if rank == surest]
    _refuse_logged_table(top, [place for kind, place in files if kind == "parquet"])
    skipped = [place for place, rank, _ in found if rank != surest]
    if skipped:
        names = ", ".join(repr(place.name) for place in skipped[:_NAMES_SHOWN])
        more = f" and {len(skipped) - _NAMES_SHOWN:,} more" if skipped[_NAMES_SHOWN:] else ""
        message = f"skipped {names}{more} in {given}, as empty or not data"
        warnings.warn(f"{message}. To read such files, list their paths", stacklevel=1)
    return files


def partition_folders(given: Location | None, files: Sequence[Location]) -> list[list[str]]:
    """For each file, the `name=value` folders of its path that are columns of the table.

    As in `pyarrow.dataset`, those are the ones below a `given` folder, and none for a given file.
    The files of a pattern, or of a list (None), also keep the partition that they all share.
    """
    paths = [_parts(file)[:-1] for file in files]
    if given and given.exists():
        top = _parts(given)
    else:
        shared = (len(set(names)) == 1 for names in zip(*paths, strict=False))
        top = _above_partitions(paths[0][: [*shared, False].index(False)])
    return [[name for name in path[len(top) :] if "=" in name] for path in paths]


_Entry = tuple[Location, _Confidence, str | None]  # the last is "zarr" for a store


def _walk(entries: Iterable[Location], top: list[str]) -> Iterator[_Entry]:
    """The files and stores among `entries` and in their folders. `top` is the folder searched."""
    for entry in entries:
        names = _parts(entry)[len(top) :]
        if not names or any(map(_MARKER.fullmatch, names)):
            continue
        if any(map(_is_hidden, names[:-1])) or _NOT_DATA.fullmatch(entry.name):
            yield entry, _Confidence.NONE, None
        elif _is_store(entry):
            yield entry, _Confidence.NONE if _is_hidden(entry.name) else _Confidence.SURE, "zarr"
        elif not entry.is_folder():
            yield entry, _confidence(entry), None
        elif _is_hidden(entry.name):
            yield entry, _Confidence.NONE, None
        elif ".zarr" in entry.name:
            raise FileNotFoundError(f"{entry} is not a zarr store")
        else:
            # An object store may list a folder's own marker among its contents.
            yield from _walk((c for c in entry.children() if _parts(c) != _parts(entry)), top)


def _confidence(file: Location) -> _Confidence:
    name, kind = file.name, kind_by_name(file)
    # Parquet's own libraries pass over names that start with an underscore.
    if name.startswith(".") or (name.startswith("_") and kind in (None, "parquet")):
        return _Confidence.NONE
    if (kind and not VAGUE_ENDING.search(name)) or _BARE_PART.fullmatch(name):
        # Hive and Spark write a file of no bytes for an empty partition.
        return _Confidence.NONE if file.fingerprint()[0] == 0 else _Confidence.SURE
    return _Confidence.VAGUE if kind or "." not in name else _Confidence.OTHER_ENDING


def _is_hidden(folder: str) -> bool:
    return folder.startswith((".", "_")) and "=" not in folder


def _is_store(location: Location) -> bool:
    return not kind_by_name(location) and any((location / mark).exists() for mark in ZARR_MARKS)


def _distinct(entries: Iterable[_Entry]) -> list[_Entry]:
    """Each file once, though a pattern matched both it and its folder, or a link to it."""
    found: dict[object, _Entry] = {}
    for entry in sorted(entries, key=lambda entry: -entry[1]):
        place = entry[0]
        found.setdefault(Path(place.url).resolve() if place.local else tuple(_parts(place)), entry)
    return list(found.values())


def _refuse_logged_table(top: Location, files: Sequence[Location]) -> None:
    """Raise if these Parquet files are part of a table whose log says which of them count."""
    folders = {tuple(_above_partitions(_parts(file)[:-1])) for file in files}
    # Iceberg keeps its files in a folder `data` beside its log.
    roots = {folder[:-1] if folder[-1:] == ("data",) else folder for folder in folders}
    for root in [top, *(_with_parts(top, parts) for parts in sorted(roots))] if files else ():
        for name, log in _LOGGED_TABLES.items():
            folder, _, pattern = log.partition("/")
            with suppress(PermissionError):  # a folder above the one that was named may be closed
                if (root / folder).exists() and (not pattern or _holds(root / folder, pattern)):
                    raise ValueError(
                        f"{root} is {name}, whose folders also hold deleted rows. Read it with "
                        "that format's own library and pass the table, or export it as Parquet"
                    )


def _holds(folder: Location, pattern: str) -> bool:
    return folder.is_folder() and any(Path(c.name).match(pattern) for c in folder.children())


def _parts(location: Location) -> list[str]:
    """The names in a path, without its protocol, which has several spellings."""
    return str(location).rpartition("://")[2].split("/")


def _with_parts(like: Location, parts: Sequence[str]) -> Location:
    protocol, separator, _ = like.url.rpartition("://")
    return replace(like, url=protocol + separator + "/".join(parts))


def _fixed_folder(pattern: Location) -> Location:
    """The folder in which the first wildcard of a pattern looks."""
    parts = _parts(pattern)
    return _with_parts(pattern, parts[: [bool(_WILDCARD.search(p)) for p in parts].index(True)])


def _above_partitions(folders: list[str]) -> list[str]:
    while folders and "=" in folders[-1]:
        folders = folders[:-1]
    return folders


def _natural(location: Location) -> list[int | str]:
    return [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", location.url)]
