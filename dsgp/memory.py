"""Refuses, before any work, a size whose matrices cannot fit in this machine's memory."""

import math


def check_square(what: str, size: int, copies: int, remedy: str) -> None:
    """`what` needs `copies` matrices of size x size. `remedy` has a {} for a size that fits."""
    needed = 8 * copies * size**2
    if needed < 2**29:
        return
    from dask.utils import format_bytes
    from distributed.system import MEMORY_LIMIT

    if needed > MEMORY_LIMIT:
        fits = math.isqrt(MEMORY_LIMIT // (2 * 8 * copies)) // 100 * 100
        raise ValueError(
            f"{what} needs about {format_bytes(needed)} of memory, and this machine has "
            f"{format_bytes(MEMORY_LIMIT)}: {remedy.format(f'{fits:,}')}"
        )
