"""A data set on disk, which each process opens for itself."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from dsgp import forking
from dsgp.compat import close_files
from dsgp.data.storage import cache
from dsgp.data.storage.location import Location

T = TypeVar("T")

#: The NetCDF library is not thread-safe.
netcdf_lock = forking.Lock()


class DatasetHandle:
    """Pickles as `opener`, a function that returns the xarray data set.

    It refuses `netcdf_files` that have been rewritten, and leaves none open for HDF5 to lock.
    """

    def __init__(
        self, location: Location, opener: Callable[..., Any], netcdf_files: Sequence[Location] = ()
    ) -> None:
        self.location, self.opener, self.token = location, opener, cache.new_token()
        self.fingerprints = {file: file.fingerprint() for file in netcdf_files}

    def dataset(self) -> Any:
        def open_unchanged() -> Any:
            self._check_unchanged()
            return self.location.attempt(self.opener)

        try:
            return cache.handles.get(self.token, open_unchanged)
        except FileNotFoundError:
            raise self.location.unseen() from None

    def read(self, action: Callable[[], T]) -> T:
        """Run something that reads from the data set."""
        if not self.fingerprints:  # a zarr store's arrays retry and check their own reads
            return action()
        with ExitStack() as afterwards:
            # Many remote files would take a request each, so they are checked only on opening.
            if self.location.local or len(self.fingerprints) == 1:
                afterwards.callback(self._check_unchanged)
            if self.location.local:
                afterwards.enter_context(netcdf_lock)
                afterwards.callback(close_files, self.dataset())
            return self.location.attempt(action)

    def _check_unchanged(self) -> None:
        for file, fingerprint in self.fingerprints.items():
            file.check_unchanged(fingerprint)
