"""Lets a Dask worker reuse the memory of its temporary arrays."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def relax() -> None:
    """Undo Dask's own setting, and no other, under which each array of 128 KiB is mapped anew.

    The page faults took a tenth of a pass. These values are the ones glibc would grow to by itself.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
