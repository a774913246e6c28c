"""The error for a disk that is full."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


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
