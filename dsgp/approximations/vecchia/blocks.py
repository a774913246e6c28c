"""Blocks of nearby rows in a random order, each with its context: the nearest earlier rows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dsgp.approximations.vecchia.geometry import cells, squared_distances
from dsgp.approximations.vecchia.prior import stacks
from dsgp.rows import Rows

#: A block has about as many rows as its context, within these limits. A context has no more than
#: the second, unless it can hold all the rows.
_SMALLEST, _LARGEST = 64, 128
#: A context is chosen from the nearest earlier blocks: this many contexts' worth of rows, and
#: this many more for each direction in which the rows spread.
_CANDIDATES, _CANDIDATES_PER_DIMENSION = 2, 1
#: The blocks that share one call of the kernel's transforms hold about this many rows.
_GROUP_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Blocks:
    """Some blocks, one after another in `rows`. Each block's context comes before its own rows."""

    rows: Rows
    #: For each block: where its context starts, where its own rows start, and where they stop.
    bounds: list[tuple[int, int, int]]

    @property
    def n_own(self) -> int:
        return sum(stop - own for _, own, stop in self.bounds)

    @cached_property
    def own(self) -> np.ndarray:
        """The positions of the blocks' own rows."""
        return np.concatenate([np.arange(own, stop) for _, own, stop in self.bounds])

    @cached_property
    def stacks(self) -> list[tuple[np.ndarray, int]]:
        """Blocks of one shape: the (B, n) positions of their rows, and their contexts' length."""
        starts = defaultdict(list)
        for start, own, stop in self.bounds:
            starts[stop - start, own - start].append(start)
        return [
            (np.add.outer(firsts[some], np.arange(size)), n_context)
            for (size, n_context), firsts in starts.items()
            for some in stacks(len(firsts), size)
        ]

    @property
    def flops(self) -> float:
        """The flops that take as long as pass 1."""
        return sum((stop - start) ** 2 * (stop - start + 200.0) for start, _, stop in self.bounds)


def block_groups(
    rows: Rows,
    points: np.ndarray,
    n_neighbors: int,
    dimension: int,
    seed: int,
    most_rows: float = np.inf,
) -> Iterator[Blocks]:
    """All the rows as blocks, or a random choice of blocks that hold about `most_rows`.

    `points` are the rows' coordinates, which spread in about `dimension` directions.
    """
    n_context = n_neighbors if n_neighbors >= len(rows) else min(n_neighbors, _LARGEST)
    size = max(n_context, _SMALLEST) * math.sqrt(2) if n_context else 1
    rng, unordered = np.random.default_rng(seed), cells(points, size)
    blocks = [unordered[i] for i in rng.permutation(len(unordered))]
    sizes = np.array([len(block) for block in blocks])
    sums = np.add.reduceat(points[np.concatenate(blocks)], np.cumsum(sizes) - sizes)
    centres = sums / sizes[:, None]
    block_rows = len(rows) / len(blocks)
    wanted = (_CANDIDATES + _CANDIDATES_PER_DIMENSION * dimension) * n_context
    n_candidates = math.ceil(wanted / block_rows)

    def context(i: int) -> np.ndarray:
        if not (i and n_context):
            return np.empty(0, int)
        gaps = centres[:i] - centres[i]
        near = _least(np.einsum("ij,ij->i", gaps, gaps), n_candidates)
        candidates = np.concatenate([blocks[j] for j in near])
        distances = squared_distances(points[blocks[i]], points[candidates]).min(axis=0)
        return candidates[_least(distances, n_context)]

    chosen = rng.permutation(len(blocks))[: math.ceil(min(most_rows / block_rows, len(blocks)))]
    chosen = chosen[np.argsort(sizes[chosen], kind="stable")]  # so that a group has few shapes
    n_groups = math.ceil(len(chosen) * (block_rows + min(n_context, len(rows))) / _GROUP_ROWS)
    for group in np.array_split(chosen, min(n_groups, len(chosen))):
        yield _gathered(rows, [piece for i in group for piece in (context(i), blocks[i])])


def regrouped(groups: list[Blocks], count: int) -> list[Blocks]:
    """The same blocks in up to this many groups of equal cost, each with few shapes."""
    rows = Rows.join([group.rows for group in groups])
    offsets = np.cumsum([0, *(len(group.rows) for group in groups)])
    bounds = np.vstack([np.add(g.bounds, first) for g, first in zip(groups, offsets, strict=False)])
    bounds = bounds[np.argsort(bounds[:, 2] - bounds[:, 0], kind="stable")]
    costs = (bounds[:, 2] - bounds[:, 0]) ** 2
    homes = count * (np.cumsum(costs) - costs // 2 - 1) // costs.sum()
    return [
        _gathered(rows, [np.arange(*ends) for b in bounds[homes == home] for ends in pairwise(b)])
        for home in np.unique(homes)
    ]


def _gathered(rows: Rows, pieces: list[np.ndarray]) -> Blocks:
    """From the positions of each block's context and of its own rows, in turn."""
    edges = np.cumsum([0, *map(len, pieces)]).tolist()
    bounds = list(zip(edges[:-1:2], edges[1::2], edges[2::2], strict=True))
    return Blocks(rows.take(np.concatenate(pieces)), bounds)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` least values, in increasing order of position."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.sort(np.argpartition(values, count - 1)[:count])
