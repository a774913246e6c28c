"""The training rows, sorted into tiles of nearby rows."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.spatial import cKDTree

from dsgp import disk
from dsgp.approximations.vecchia.geometry import Router, SearchSpace, cells
from dsgp.data.tiles import Tile, as_table
from dsgp.kernels import Kernel
from dsgp.kernels.base import Values
from dsgp.passes import Passes, Tasks
from dsgp.passes.reductions import random_keys
from dsgp.passes.shuffle import Bucket, shuffle
from dsgp.rows import Prepare, Rows

#: A tile has at most this many rows, and this many values of the inputs.
_TILE_ROWS, _TILE_VALUES = 2**15, 2**20
#: One task of the sort holds about this many tiles' worth of rows.
_TILES_A_BUCKET = 8
#: Up to this many rows, and this many values of the inputs, are kept in memory.
_MEMORY_ROWS, _MEMORY_VALUES = 2**17, 2**23
#: The sample that places the buckets has this many rows for each.
_SAMPLE_A_BUCKET = 256
#: The flops that take as long as sorting a row into its tile.
_ROW_FLOPS = 5e4


def memory_rows(n_inputs: int) -> int:
    """The most rows that are held in memory, and not in a store on disk."""
    return min(_MEMORY_ROWS, _MEMORY_VALUES // (n_inputs + 2))


def check_disk(n_rows: int, sample: Rows, temp_dir: Any) -> None:
    """Refuse a sort that would fill the disk. It holds each row twice for a while."""
    needed = 2 * n_rows * (as_table(sample.take(slice(1)))[0].nbytes + 8)
    folder = Path(temp_dir or tempfile.gettempdir()).expanduser()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if n_rows > memory_rows(sample.x.shape[1]) and needed > free:
        raise OSError(
            f"sorting {n_rows:,} rows needs {needed / 2**30:.3g} GiB of disk, and {folder} has "
            f"{free / 2**30:.3g} GiB free: set temp_dir= (--temp-dir) to a folder with more room"
        )


@dataclass(frozen=True, eq=False)
class Tiling:
    space: SearchSpace
    tiles: list[Tile]
    #: (tiles, 2, E): the space's `box` for each tile's rows.
    boxes: np.ndarray
    #: Where new tiles go when they are too many for memory. None is TMPDIR.
    temp_dir: Any = None
    #: A tile may hold this many rows, even if that is over the usual limit.
    least_capacity: int = 0

    @classmethod
    def empty(cls, space: SearchSpace, temp_dir: Any = None, least_capacity: int = 0) -> Self:
        return cls(space, [], np.empty((0, 2, len(space.std))), temp_dir, least_capacity)

    @cached_property
    def n_rows(self) -> int:
        return sum(tile.n_rows for tile in self.tiles)

    @property
    def in_memory(self) -> bool:
        return all(tile.in_memory for tile in self.tiles)

    def nearest_tile(self, points: np.ndarray) -> np.ndarray:
        """For each point, the tile whose box has the nearest centre."""
        return self._centres.query(points)[1]

    @cached_property
    def _centres(self) -> cKDTree:
        return cKDTree(self.boxes[:, :, : len(self.space.std)].mean(axis=1))

    def tasks(self, row_flops: float, client: Any, tiles: list[Tile] | None = None) -> Tasks:
        """Over the tiles, or some others."""
        tiles = self.tiles if tiles is None else tiles
        local = all(tile.in_memory for tile in tiles)
        return Tasks(tiles, row_flops * sum(tile.n_rows for tile in tiles), client, local)

    def extended(self, passes: Passes, finish: Prepare | None, n_inputs: int) -> Self:
        """With the rows of `passes` too. `finish` is applied to the rows of each new tile.

        Rows that fit in memory join the nearest tiles. More are sorted on disk into tiles of their
        own, placed by a random sample of them.
        """
        if passes.n_rows <= memory_rows(n_inputs):
            return self.with_rows(passes.gather(), finish)
        capacity = self._capacity(n_inputs)
        bucket_rows = _TILES_A_BUCKET * capacity
        n_buckets = math.ceil(passes.n_rows / bucket_rows)
        share = _SAMPLE_A_BUCKET * n_buckets / passes.n_rows
        if not (sampled := passes.reduce(partial(_thinned, share), cost=0)):
            return self
        sample = Rows.join(sampled)
        check_disk(passes.n_rows, sample, self.temp_dir)
        router = Router(self.space, sample, math.ceil(len(sample) / n_buckets))
        store = disk.TemporaryFolder(self.temp_dir)
        build = partial(_build_tiles, self.space, capacity, finish, store, Bucket.read)
        with disk.TemporaryFolder(self.temp_dir) as folder:
            buckets = shuffle(passes, router, router.n_cells, bucket_rows, folder)
            built = Tasks(buckets, _ROW_FLOPS * passes.n_rows, passes.client, False).map(build)
        # The folder is deleted with the driver's object, so tiles must hold it and not a copy.
        owned = [[(replace(tile, place=store), box) for tile, box in pairs] for pairs in built]
        return self._with_tiles(range(len(self.tiles)), owned)

    def with_rows(self, rows: Rows, finish: Prepare | None = None, in_memory: bool = False) -> Self:
        """With these rows too, each in the tile that is nearest to it."""
        if not len(rows):
            return self
        n_inputs = rows.x.shape[1]
        in_memory |= self.n_rows + len(rows) <= memory_rows(n_inputs)
        if self.tiles:
            homes = self.nearest_tile(self.space(rows.x))
            changed = np.unique(homes).tolist()
            items = [(self.tiles[i], rows.take(homes == i)) for i in changed]
        else:
            changed, items = [], [(None, rows)]
        store = None if in_memory else disk.TemporaryFolder(self.temp_dir)
        build = partial(_build_tiles, self.space, self._capacity(n_inputs), finish, store, _joined)
        flops = _ROW_FLOPS * (len(rows) + sum(self.tiles[i].n_rows for i in changed))
        built = Tasks(items, flops, None, local=True).map(build)
        return self._with_tiles(sorted(set(range(len(self.tiles))) - set(changed)), built)

    def held(self) -> Self:
        """The same, with every tile in memory."""
        return replace(self, tiles=[tile.held() for tile in self.tiles])

    def _capacity(self, n_inputs: int) -> int:
        return max(min(_TILE_ROWS, _TILE_VALUES // n_inputs), self.least_capacity)

    def _with_tiles(self, kept: Any, built: list[list[tuple[Tile, np.ndarray]]]) -> Self:
        new = [pair for pairs in built for pair in pairs]
        tiles = [self.tiles[i] for i in kept] + [tile for tile, _ in new]
        boxes = np.array([*self.boxes[list(kept)], *(box for _, box in new)])
        return replace(self, tiles=tiles, boxes=boxes)

    def to_record(self) -> Values:
        tiles = [{"name": tile.name, "n_rows": tile.n_rows} for tile in self.tiles]
        return {"space": self.space.to_record(), "tiles": tiles, "boxes": self.boxes}

    @classmethod
    def from_record(cls, record: Values, kernel: Kernel, path: Path, n_inputs: int) -> Self:
        """Few rows are read now. Many stay in the file, and are read as they are needed."""
        tiles = [Tile(tile["name"], tile["n_rows"], path) for tile in record["tiles"]]
        found = cls(SearchSpace.from_record(kernel, record["space"]), tiles, record["boxes"])
        return found.held() if found.n_rows <= memory_rows(n_inputs) else found


def _build_tiles(
    space: SearchSpace,
    capacity: int,
    finish: Prepare | None,
    folder: disk.TemporaryFolder | None,
    read: Callable[[Any], Rows],
    item: Any,
) -> list[tuple[Tile, np.ndarray]]:
    """Cut an item's rows into tiles, each in the source's order, and give them with their boxes."""
    rows = read(item)
    points, built = space.of_rows(rows), []
    for members in map(np.sort, cells(points, capacity)):
        own = rows.take(members)
        with disk.writing("the model's training rows"):
            tile = Tile.write(finish(own) if finish else own, folder)
        built.append((tile, space.box(own, points[members])))
    return built


def _joined(item: tuple[Tile | None, Rows]) -> Rows:
    tile, rows = item
    return rows if tile is None else Rows.join([tile.read(), rows])


def _thinned(share: float, blocks: Iterator[Rows]) -> list[Rows]:
    """About this share of the rows, and at least one of each block."""
    keys = ((rows, random_keys(rows.number, 1)) for rows in blocks)
    return [rows.take(key <= max(share, key.min())) for rows, key in keys]
