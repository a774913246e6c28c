"""Each row's nearest training rows, found exactly across the edges of tiles."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from dsgp.approximations.vecchia.geometry import SearchSpace, as_queries, as_targets, cells
from dsgp.approximations.vecchia.tiling import Tiling
from dsgp.data.storage.cache import Cache
from dsgp.data.tiles import Tile
from dsgp.rows import Rows

#: A process keeps this much of the tiles that it has searched.
_CACHE_BYTES = 96 * 2**20
#: In this many dimensions a k-d tree visits most of a tile, and is slower than measuring it all.
_BRUTE_DIMENSION = 7
#: The distances that are held at once by a search without a tree.
_BRUTE_VALUES = 2**18
#: Under a kernel with cycles, this share of the neighbours is found without them.
_ACYCLIC_SHARE = 0.25
#: A batch has at most this many rows, pairs of a row and a neighbour, and values at its neighbours.
_BATCH_ROWS, _BATCH_PAIRS, _BATCH_VALUES = 2048, 2**18, 2**22


class Neighbours(NamedTuple):
    #: The training rows that are a neighbour of any of the n rows.
    rows: Rows
    #: (n, k) positions in `rows`, the farthest first.
    index: np.ndarray  # type: ignore[assignment]  # it hides tuple.index, which is not used


class _SearchableTile:
    def __init__(self, tile: Tile, space: SearchSpace) -> None:
        self.rows = tile.read()
        points = space.of_rows(self.rows)
        self.nbytes = 2 * points.nbytes + sum(a.nbytes for a in self.rows.arrays().values())
        self._tree = None
        if space.dimension < _BRUTE_DIMENSION:
            self._tree = cKDTree(points, leafsize=24, balanced_tree=False)
        else:
            self._targets = as_targets(points)

    def nearest(self, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The (n, k) squared distances and positions of the nearest rows, the nearest first."""
        if self._tree is not None:
            distances, positions = self._tree.query(points, k)
            return distances.reshape(-1, k) ** 2, positions.reshape(-1, k)
        step, found = max(_BRUTE_VALUES // len(self.rows), 16), []
        for start in range(0, len(points), step):
            squares = as_queries(points[start : start + step]) @ self._targets
            near = _least(squares, k)
            found.append(_nearest_first(np.take_along_axis(squares, near, axis=1), near, k))
        return np.vstack([squares for squares, _ in found]), np.vstack([near for _, near in found])


_searched = Cache(limit=lambda: _CACHE_BYTES, size=lambda tile: tile.nbytes)


def batches(
    tiling: Tiling, x: np.ndarray, k: int, width: int
) -> Iterator[tuple[np.ndarray, Neighbours]]:
    """The positions of some rows of x that lie together, and their k nearest training rows.

    The batches follow the tiles' order, so that each tile is read about once. The caller
    keeps `width` values for each neighbour.
    """
    points, k = tiling.space(x), min(k, tiling.n_rows)
    pairs = _BATCH_PAIRS
    if tiling.n_rows * width > _BATCH_VALUES:
        pairs = min(pairs, _BATCH_VALUES // width)
    most = min(max(pairs // (k + 1), k if k == tiling.n_rows else 4), _BATCH_ROWS)
    if len(x) == 1:
        yield np.zeros(1, int), _neighbours(tiling, x, points, k)
        return
    homes = tiling.nearest_tile(points)
    order = np.argsort(homes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1):
        # Rows that lie together share many neighbours, and search the same branches of a tree.
        members = members[np.concatenate(cells(points[members], 16))]
        for batch in np.array_split(members, math.ceil(len(members) / most)):
            yield batch, _neighbours(tiling, x[batch], points[batch], k)


def _neighbours(tiling: Tiling, x: np.ndarray, points: np.ndarray, k: int) -> Neighbours:
    """Under a kernel with cycles, some of the k are the nearest in time, and these come last."""
    space, width = tiling.space, points.shape[1]
    found = _nearest(tiling.tiles, space, tiling.boxes[:, :, :width], points, k)
    count = int(_ACYCLIC_SHARE * k)
    if not (space.acyclic and count) or k == tiling.n_rows:
        return found
    boxes = tiling.boxes[:, :, width:]
    recent = _nearest(tiling.tiles, space.acyclic, boxes, space.acyclic(x), count)
    both = Rows.join([found.rows, recent.rows])
    _, firsts, places = np.unique(both.number, return_index=True, return_inverse=True)
    index, last = places[found.index], places[len(found.rows) + recent.index]
    # Those found twice move to the front, where the farthest make way too.
    order = np.argsort((index[:, :, None] != last[:, None]).all(axis=2), axis=1, kind="stable")
    kept = np.take_along_axis(index, order[:, count:], axis=1)
    return Neighbours(both.take(firsts), np.hstack([kept, last]))


def _nearest(
    tiles: list[Tile], space: SearchSpace, boxes: np.ndarray, points: np.ndarray, k: int
) -> Neighbours:
    """Search the tiles from the nearest outwards, until none can hold a nearer row."""
    low, high = boxes[:, 0], boxes[:, 1]
    from_batch = _box_distances(points.min(axis=0), points.max(axis=0), low, high)
    centre = points.mean(axis=0)
    from_centre = _box_distances(centre, centre, low, high)
    best = np.full((len(points), k), np.inf)
    # A row is known by its place in the tiles that have been searched, laid end to end.
    places, offsets = np.zeros(best.shape, int), [0]
    searched: list[Rows] = []
    for i in np.lexsort((from_centre, from_batch)):
        radius = best[:, -1] if k else np.zeros(1)
        if searched and from_batch[i] >= radius.max():
            break
        open_rows = np.flatnonzero(_box_distances(points, points, low[i], high[i]) < radius)
        if searched and not len(open_rows):
            continue
        tile = tiles[i]
        found = _searched.get((tile.name, space.token), partial(_SearchableTile, tile, space))
        if k:
            squares, near = found.nearest(points[open_rows], min(k, tile.n_rows))
            near += offsets[-1]
            if searched or tile.n_rows < k:
                squares = np.hstack([best[open_rows], squares])
                squares, near = _nearest_first(squares, np.hstack([places[open_rows], near]), k)
            best[open_rows], places[open_rows] = squares, near
        searched.append(found.rows)
        offsets.append(offsets[-1] + tile.n_rows)

    used, index = np.unique(places[:, ::-1], return_inverse=True)
    pieces = np.split(used, np.searchsorted(used, offsets[1:-1]))
    taken = [
        rows.take(p - first) for rows, p, first in zip(searched, pieces, offsets, strict=False)
    ]
    return Neighbours(Rows.join(taken), index.reshape(best.shape))


def _least(values: np.ndarray, k: int) -> np.ndarray:
    """The (n, k) positions of the least in each row, in any order.

    The columns are dealt into groups. The k least lie in the k groups whose own least are least, or
    in the few columns that are left over.
    """
    n, width = values.shape
    size = math.isqrt(width // (2 * k))
    if size < 2:
        return np.argpartition(values, k - 1, axis=1)[:, :k]
    count = width // size
    least = values[:, : size * count].reshape(n, size, count).min(axis=1)
    groups = np.argpartition(least, k - 1, axis=1)[:, :k]
    left_over = np.arange(size * count, width)
    members = (groups[:, None] + count * np.arange(size)[:, None]).reshape(n, -1)
    members = np.hstack([members, np.broadcast_to(left_over, (n, len(left_over)))])
    candidates = values.take(members + width * np.arange(n)[:, None])
    return np.take_along_axis(members, np.argpartition(candidates, k - 1, axis=1)[:, :k], axis=1)


def _box_distances(low: np.ndarray, high: np.ndarray, *box: np.ndarray) -> np.ndarray:
    """The squared distances between boxes, or points given as both their corners."""
    gaps = np.maximum(np.maximum(box[0] - high, low - box[1]), 0)
    return np.einsum("...j,...j->...", gaps, gaps)


def _nearest_first(
    squares: np.ndarray, places: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(squares, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(squares, order, axis=1), np.take_along_axis(places, order, axis=1)
