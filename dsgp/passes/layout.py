"""How rows are cut up, and in what order their sums are added.

Rows are cut into leaves, and leaves into blocks, by the problem's shape alone. The leaves' sums
are added along one fixed binary tree. A task is any run of leaves, so tasks can be sized for the
workers at hand without changing one bit of the result.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from dsgp.data.source import Range

_MOST_LEAVES = 2**15
#: A longer task would make an interrupt or a lost worker costly.
_LONG_TASK_SECONDS = 3.0
_MOST_TASKS = 4096


def block_rows(width: int) -> int:
    """About how many rows a block has: few for the cache, but many for BLAS and the GIL."""
    return min(max(2**18 // width, 1024), 8192)


def even_cuts(n: int, pieces: int) -> list[Range]:
    return list(pairwise(n * i // pieces for i in range(pieces + 1)))


def leaves(n_rows: int, width: int) -> list[Range]:
    """Enough leaves to share among many cores, each long enough to repay its overheads."""
    busy = 2**24 / (width * (width + 80))  # rows whose arithmetic outweighs the Python around it
    short, medium = max(min(1.5 * width, 1024), busy), 4 * max(1.5 * width, busy)
    count = max(
        min(n_rows / short, 8), min(n_rows / medium, 32), n_rows / max(16 * width, 2**13), 1
    )
    return even_cuts(n_rows, min(2 ** int(math.log2(count)), _MOST_LEAVES))


def block_sizes(n_rows: int, width: int) -> list[int]:
    """Nearly equal blocks. A stride that is a multiple of 512 bytes would thrash the cache."""
    count = round(n_rows / block_rows(width))
    if count <= 1:
        return [n_rows] if n_rows else []
    size = math.ceil(n_rows / count / 16) * 16
    size += 16 * (size % 64 == 0)
    full, rest = divmod(n_rows, size)
    return [size] * full + [rest] * (rest > 0)


def task_count(seconds: float, threads: int, shortest: float) -> int:
    """Whole waves of tasks over the threads, each task worth `shortest` seconds if possible."""
    if seconds < threads * shortest / 10:
        return max(int(10 * seconds / shortest), 1)
    waves = max(min(seconds / shortest, 4 * threads), seconds / _LONG_TASK_SECONDS) / threads
    return threads * max(int(min(waves, _MOST_TASKS / threads)), 1)


class Subtree(NamedTuple):
    """The sum over `size` leaves from `first`, where `size` is a power of two that divides it."""

    first: int
    size: int
    total: Any


def merged(subtrees: Iterable[Subtree]) -> list[Subtree]:
    """Consecutive subtrees, with every pair of siblings added."""
    stack: list[Subtree] = []
    for right in subtrees:
        while stack and stack[-1].size == right.size and stack[-1].first % (2 * right.size) == 0:
            left = stack.pop()
            right = Subtree(left.first, 2 * left.size, added(left.total, right.total))
        stack.append(right)
    return stack


def added(left: Any, right: Any) -> Any:
    """The sum of two values, or of two dictionaries key by key. Neither is changed."""
    if isinstance(left, dict):
        return left | {k: added(left[k], v) if k in left else v for k, v in right.items()}
    return left + right
