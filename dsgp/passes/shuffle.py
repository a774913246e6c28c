"""Regroups rows into buckets through files on disk, so that no process holds them all.

Each block of the source is sorted by bucket and written to a file of its own. A bucket is then one
slice of each file, so its rows come back in the source's order on any number of workers.
"""

import uuid
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsgp import disk
from dsgp.data.tiles import Fields, as_table, from_table, require_visible
from dsgp.passes.graph import Passes
from dsgp.passes.layout import LongBlocks
from dsgp.rows import Rows

#: The flops that take as long as routing, sorting and writing a row.
_ROW_FLOPS = 2e4


class Bucket(NamedTuple):
    folder: Path
    fields: Fields
    #: (files, 3): the number that names a file, and this bucket's first row and row count in it.
    slices: np.ndarray

    def read(self) -> Rows:
        pieces = []
        for name, first, count in self.slices:
            pieces.append(
                np.load(self.folder / f"{name}.npy", mmap_mode="r")[first:][:count].copy()
            )
        return from_table(np.concatenate(pieces), self.fields)


def shuffle(
    passes: Passes,
    route: Callable[[Rows], np.ndarray],
    n_buckets: int,
    block_rows: int,
    folder: disk.TemporaryFolder,
) -> list[Bucket]:
    """The buckets that get any rows, in order. `route` gives the bucket of each row of a block."""
    job = partial(_spill, route, n_buckets, folder)
    files = passes.recut(LongBlocks(0, block_rows, _ROW_FLOPS)).reduce(job, cost=0)
    if not files:
        return []
    names, fields, counts = zip(*files, strict=True)
    sizes = np.array(counts)
    firsts = np.cumsum(sizes, axis=1) - sizes
    slices = (np.column_stack([names, *pair]) for pair in zip(firsts.T, sizes.T, strict=True))
    return [Bucket(folder.path, fields[0], s[s[:, 2] > 0]) for s in slices if s[:, 2].any()]


def _spill(
    route: Callable[[Rows], np.ndarray],
    n_buckets: int,
    folder: disk.TemporaryFolder,
    blocks: Iterable[Rows],
) -> list[tuple[int, Fields, np.ndarray]]:
    """For each block: the number that names its file, its fields, and each bucket's row count."""
    files = []
    for rows in blocks:
        buckets, name = route(rows), int(rows.number[0])
        table, fields = as_table(rows.take(np.argsort(buckets, kind="stable")))
        # A task may run twice at once, so each writes a file of its own and renames it.
        draft = require_visible(folder) / f"{uuid.uuid4().hex}.npy"
        with disk.writing(f"the sorted rows in {folder.path}"):
            np.save(draft, table)
        draft.replace(folder.path / f"{name}.npy")
        files.append((name, fields, np.bincount(buckets, minlength=n_buckets).astype(np.int32)))
    return files
