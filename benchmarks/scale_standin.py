"""Jobs that read no rows and use no CPU, for the workers of a rehearsal."""

import math
import time
import uuid
from typing import Any, Self

import numpy as np

from dsgp.data.tiles import Tile
from dsgp.passes.shuffle import Bucket, SpillFile
from dsgp.rows import Rows


class Sum:
    """Is as large as a matrix on the wire, and costs nothing to make or to add."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def __add__(self, other: Self) -> Self:
        return self

    def __sizeof__(self) -> int:
        return self.matrix.nbytes


def sleep(parameters: np.ndarray, seconds: float, blocks: Any) -> Sum:
    time.sleep(seconds)
    return Sum(parameters[0])


def nothing(blocks: Any) -> int:
    return 0


# Each of these stands for dsgp's function of the same name. Before that function's arguments, it
# takes the seconds for a row and any sizes that they lack. Every bucket gets an equal share.


def thinned(cost: float, n_rows: int, width: int, share: float, blocks: Any) -> list[Rows]:
    time.sleep(cost * n_rows)
    rng, count = np.random.default_rng(), round(share * n_rows)
    x = rng.uniform(-1, 1, (count, width))
    return [Rows(x, x[:, 0].copy(), number=rng.integers(10**9, size=count))]


def spill(cost: float, n_rows: int, route: Any, size: int, n_groups: int, *_: Any) -> list[Any]:
    return [_file(cost, n_rows, n_groups)]


def spill_again(cost: float, route: Any, size: int, folder: Any, part: Bucket) -> SpillFile:
    return _file(cost, part.slices[:, 2].sum(), size)


def build_tiles(cost: float, space: Any, capacity: int, *others: Any) -> list[Any]:
    _, folder, _, bucket = others
    n_rows = int(bucket.slices[:, 2].sum())
    time.sleep(cost * n_rows)
    count = 2 ** math.ceil(math.log2(n_rows / capacity))
    tiles = (Tile(uuid.uuid4().hex[:24], n_rows // count, folder) for _ in range(count))
    return [(tile, np.zeros((2, len(space.std)))) for tile in tiles]


def sum_over_tile(cost: float, size: int, *others: Any) -> Sum:
    time.sleep(cost * others[-1].n_rows)
    return Sum(np.zeros((size, size)))


def _file(cost: float, n_rows: int, n_buckets: int) -> SpillFile:
    time.sleep(cost * n_rows)
    return SpillFile(0, {}, np.full(n_buckets, round(n_rows / n_buckets), np.int32))
