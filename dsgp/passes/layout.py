"""How rows are cut up, and in what order their sums are added.

Rows are cut into leaves, and leaves into blocks, by the problem's shape alone. The leaves' sums
are added along one fixed binary tree. A task is any run of leaves, so tasks can be sized for the
workers at hand without changing one bit of the result.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from dsgp.data.source import Range
from dsgp.sums import added

_MOST_LEAVES = 2**15
#: A leaf's arithmetic outweighs the Python around it from about this much work.
_LEAF_FLOPS = 2**24
#: A block has about this many kernel entries, within these counts of rows.
_BLOCK_ENTRIES, _SHORTEST_BLOCK, _LONGEST_BLOCK = 2**18, 1024, 8192
#: Few rows are still cut into this many long blocks, for threads to share, if each has this many.
_LONG_BLOCKS_TO_SHARE, _SHORTEST_LONG_BLOCK = 8, 256
#: The flops that take as long as a kernel entry.
_KERNEL_FLOPS = 150
#: A longer task would make an interrupt or a lost worker costly.
_LONG_TASK_SECONDS = 3.0
_MOST_TASKS = 4096


def block_rows(n_inducing: int) -> int:
    """About how many rows a block has: few for the cache, but many for BLAS and the GIL."""
    return min(max(_BLOCK_ENTRIES // n_inducing, _SHORTEST_BLOCK), _LONGEST_BLOCK)


def even_cuts(n: int, pieces: int) -> list[Range]:
    return list(pairwise(n * i // pieces for i in range(pieces + 1)))


@lru_cache(maxsize=8)
def leaves(n_rows: int, n_inducing: int) -> list[Range]:
    """Enough leaves to share among many cores, each long enough to repay its overheads."""
    # The count is the most of: 8 short leaves, 32 medium ones, and as many long ones as fit.
    busy = _LEAF_FLOPS / (n_inducing * (n_inducing + 80))
    short, medium = max(min(1.5 * n_inducing, 1024), busy), 4 * max(1.5 * n_inducing, busy)
    count = max(
        min(n_rows / short, 8), min(n_rows / medium, 32), n_rows / max(16 * n_inducing, 2**13), 1
    )
    return even_cuts(n_rows, min(2 ** int(math.log2(count)), _MOST_LEAVES))


def block_sizes(n_rows: int, n_inducing: int) -> list[int]:
    """Nearly equal blocks. A stride that is a multiple of 512 bytes would thrash the cache."""
    count = round(n_rows / block_rows(n_inducing))
    if count <= 1:
        return [n_rows] if n_rows else []
    size = math.ceil(n_rows / count / 16) * 16
    size += 16 * (size % 64 == 0)
    full, rest = divmod(n_rows, size)
    return [size] * full + [rest] * (rest > 0)


@dataclass(frozen=True)
class Layout:
    """The cuts for a model of M inducing points: blocks that stay in cache."""

    n_inducing: int

    #: The memory in which blocks may wait between an evaluation's two passes.
    cache_bytes: ClassVar[int] = 2**26

    def run(self, job: Callable[[Any], Any], rows: Any) -> Any:
        """The job's result for a block or a leaf, computed where these cuts are meant for."""
        return job(rows)

    def leaves(self, n_rows: int) -> list[Range]:
        return leaves(n_rows, self.n_inducing)

    def block_sizes(self, n_rows: int) -> list[int]:
        return block_sizes(n_rows, self.n_inducing)

    def row_flops(self, cost: float, n_columns: int) -> float:
        """For a job of this cost, which is in units of M^2."""
        return self.n_inducing * (cost * self.n_inducing + _KERNEL_FLOPS + 6 * n_columns)


@dataclass(frozen=True)
class LongBlocks(Layout):
    """The cuts for a job that sorts each block's rows, and so gains from blocks of many."""

    most_rows: int
    flops: float

    def leaves(self, n_rows: int) -> list[Range]:
        few = min(n_rows // _SHORTEST_LONG_BLOCK, _LONG_BLOCKS_TO_SHARE)
        return even_cuts(n_rows, max(math.ceil(n_rows / self.most_rows), few, 1))

    def block_sizes(self, n_rows: int) -> list[int]:
        cuts = even_cuts(n_rows, math.ceil(n_rows / self.most_rows)) if n_rows else []
        return [stop - start for start, stop in cuts]

    def row_flops(self, cost: float, n_columns: int) -> float:
        return self.flops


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
