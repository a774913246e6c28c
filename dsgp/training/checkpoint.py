"""The optimiser's state on disk, replaced after every evaluation."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dsgp import archive, migrations

_KIND, _VERSION = "dsgp checkpoint", 2


class Checkpoint:
    """A folder that holds the state of one fit, and what identifies its data and settings."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if "://" in str(folder):
            raise ValueError("the checkpoint must be a folder on a mounted disk, not a URL")
        self.folder = Path(folder).expanduser().absolute()
        self._path = self.folder / "state.dsgp"
        self._identity: dict[str, Any] = {}
        if self.folder.is_file():
            raise ValueError(f"the checkpoint must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise PermissionError(f"cannot write a checkpoint in {self.folder}")
        self._stored: dict[str, Any] = {}
        self.state: dict[str, Any] | None = None
        if self._path.exists():
            try:
                self._stored, self.state = archive.read(self._path, _KIND, _VERSION, _parts)
            except ValueError as error:
                raise ValueError(f"{error}, or delete {self.folder} to start again") from error

    def stored(self, name: str) -> Any:
        return self._stored.get(name)

    def predates(self, name: str) -> bool:
        """Whether there is a stored fit, from a release that had no such setting."""
        return self.state is not None and name not in self._stored

    def claim(self, what: str, identity: dict[str, Any]) -> None:
        """Add to what identifies this fit, and refuse a stored state that differs in it."""
        self._identity |= identity
        different = [name for name, value in identity.items() if self.stored(name) != value]
        if self.state is not None and different:
            raise ValueError(
                f"the checkpoint in {self.folder} was made from {what} (it differs in "
                f"{', '.join(different)}): name another folder, or delete this one to start again"
            )

    def remembered(self, name: str, find: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """A record that a new fit finds, and that a resumed one reads back."""
        self._identity[name] = self.stored(name) or find()
        return self._identity[name]

    def save(self, state: dict[str, Any]) -> None:
        archive.write(self._path, _KIND, _VERSION, {"identity": self._identity, "state": state})


def _parts(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    record = migrations.checkpoint(record)
    return record["identity"], record["state"]
