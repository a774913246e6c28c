"""Regroups rows into buckets through files on disk, so that no process holds them all.

Each block of the source is sorted by bucket and written to a file of its own. A bucket is then one
slice of each file, so its rows come back in the source's order on any number of workers.

The count of slices grows as the square of the rows. So very many rows are sorted in two rounds:
into groups of buckets, and then each group into its own buckets.
"""

import math
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsgp import disk
from dsgp.data.tiles import Fields, as_table, from_table, require_visible
from dsgp.passes.graph import Passes, Tasks
from dsgp.passes.layout import LongBlocks
from dsgp.rows import Rows

#: The flops that take as long as routing, sorting and writing a row.
_ROW_FLOPS = 2e4
#: The most slices of a sort in one round.
_MOST_SLICES = 2**18

Route = Callable[[Rows], np.ndarray]


class SpillFile(NamedTuple):
    name: int
    fields: Fields
    counts: np.ndarray  # (buckets,): the rows of each


class Bucket(NamedTuple):
    folder: Path
    #: The round that wrote its files: 1 or 2.
    level: int
    fields: Fields
    #: (files, 3): the number that names a file, and this bucket's first row and row count in it.
    slices: np.ndarray

    def read(self) -> Rows:
        pieces = []
        for name, first, count in self.slices:
            table = np.load(_path(self.folder, self.level, name), mmap_mode="r")
            pieces.append(table[first:][:count].copy())
        return from_table(np.concatenate(pieces), self.fields)

    def split(self, n_rows: int) -> list["Bucket"]:
        """Consecutive parts of about this many rows."""
        part = (np.cumsum(self.slices[:, 2]) - 1) // n_rows
        cuts = np.flatnonzero(np.diff(part)) + 1
        return [self._replace(slices=slices) for slices in np.split(self.slices, cuts)]


def shuffle(
    passes: Passes, route: Route, n_buckets: int, block_rows: int, folder: disk.TemporaryFolder
) -> list[Bucket]:
    """The buckets that get any rows, in order. `route` gives the bucket of each row of a block."""
    few = n_buckets * passes.n_rows / block_rows <= _MOST_SLICES
    group_size = 1 if few else math.isqrt(n_buckets)
    job = partial(_spill, route, group_size, math.ceil(n_buckets / group_size), folder)
    first_files = passes.recut(LongBlocks(0, block_rows, _ROW_FLOPS)).reduce(job, cost=0)
    groups = _buckets(folder, 1, first_files)
    if group_size == 1 or not groups:
        return groups

    parts = [group.split(block_rows) for group in groups]
    flat = [part for of_group in parts for part in of_group]
    tasks = Tasks(flat, _ROW_FLOPS * passes.n_rows, passes.client, local=False)
    files = iter(tasks.map(partial(_spill_again, route, group_size, folder)))
    for file in first_files:
        _path(folder.path, 1, file.name).unlink(missing_ok=True)
    by_group = (list(islice(files, len(of_group))) for of_group in parts)
    return [bucket for own in by_group for bucket in _buckets(folder, 2, own)]


def _buckets(folder: disk.TemporaryFolder, level: int, files: list[SpillFile]) -> list[Bucket]:
    if not files:
        return []
    names, fields, counts = zip(*files, strict=True)
    sizes = np.array(counts)
    firsts = np.cumsum(sizes, axis=1) - sizes
    slices = (np.column_stack([names, *pair]) for pair in zip(firsts.T, sizes.T, strict=True))
    return [Bucket(folder.path, level, fields[0], s[s[:, 2] > 0]) for s in slices if s[:, 2].any()]


def _spill(
    route: Route,
    group_size: int,
    n_groups: int,
    folder: disk.TemporaryFolder,
    blocks: Iterable[Rows],
) -> list[SpillFile]:
    return [_write(rows, route(rows) // group_size, n_groups, folder, 1) for rows in blocks]


def _spill_again(
    route: Route, group_size: int, folder: disk.TemporaryFolder, part: Bucket
) -> SpillFile:
    rows = part.read()
    return _write(rows, route(rows) % group_size, group_size, folder, 2)


def _write(
    rows: Rows, buckets: np.ndarray, n_buckets: int, folder: disk.TemporaryFolder, level: int
) -> SpillFile:
    """Write the rows, sorted by bucket, to a file that is named by the first row's number."""
    name = int(rows.number[0])
    table, fields = as_table(rows.take(np.argsort(buckets, kind="stable")))
    # A task may run twice at once, so each writes a file of its own and renames it.
    draft = require_visible(folder) / f"{uuid.uuid4().hex}.npy"
    with disk.writing(f"the sorted rows in {folder.path}"):
        np.save(draft, table)
    draft.replace(_path(folder.path, level, name))
    return SpillFile(name, fields, np.bincount(buckets, minlength=n_buckets).astype(np.int32))


def _path(folder: Path, level: int, name: int) -> Path:
    return folder / f"{level}-{name}.npy"
