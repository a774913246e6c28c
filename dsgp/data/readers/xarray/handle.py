"""A data set on disk, which each process opens for itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from dsgp import forking
from dsgp.compat import close_files
from dsgp.data.storage import cache
from dsgp.data.storage.location import Fingerprint, Location

T = TypeVar("T")

#: The NetCDF library is not thread-safe.
netcdf_lock = forking.Lock()


class DatasetHandle:
    """Pickles as `opener`, a function that returns the xarray data set."""

    def __init__(self, location: Location, opener: Callable[..., Any]) -> None:
        self.location, self.opener, self.token = location, opener, cache.new_token()

    def dataset(self) -> Any:
        try:
            return cache.handles.get(self.token, lambda: self.location.attempt(self.opener))
        except FileNotFoundError:
            raise self.location.unseen() from None

    def read(self, action: Callable[[], T]) -> T:
        """Run something that reads from the data set."""
        return action()


class NetcdfHandle(DatasetHandle):
    """Refuses files that have been rewritten, and leaves none open, since HDF5 would lock it."""

    def __init__(self, files: Sequence[Location], opener: Callable[[], Any]) -> None:
        self.fingerprints = {file: file.fingerprint() for file in files}
        super().__init__(files[0], partial(_open_unchanged, self.fingerprints, opener))

    def read(self, action: Callable[[], T]) -> T:
        try:
            with self._exclusive():
                return self.location.attempt(action)
        finally:
            # After the read, so that a rewrite during it shows too. Many remote files would take
            # a request each, and are checked only when a process opens them.
            if self.location.local or len(self.fingerprints) == 1:
                _check(self.fingerprints)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self.location.local:
            yield
            return
        with netcdf_lock:
            dataset = self.dataset()
            try:
                yield
            finally:
                close_files(dataset)


def _check(fingerprints: Mapping[Location, Fingerprint]) -> None:
    for file, fingerprint in fingerprints.items():
        file.check_unchanged(fingerprint)


def _open_unchanged(fingerprints: Mapping[Location, Fingerprint], opener: Callable[[], Any]) -> Any:
    _check(fingerprints)
    return opener()
