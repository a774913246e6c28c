"""What a worker runs: read rows, cut them into blocks, check them, and hand them to a job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from dsgp import blas
from dsgp._version import __version__
from dsgp.data.source import Part, Range, Rows, Source
from dsgp.passes.layout import Subtree, block_sizes, merged


class Block(NamedTuple):
    """Rows that can all be used, with their numbers in the source."""

    x: np.ndarray
    y: Any
    variance: np.ndarray | None
    row: np.ndarray

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, self.variance)


@dataclass(frozen=True)
class Work:
    """A job, and how to feed it. One copy is shared by all the tasks of a pass."""

    job: Callable[[Any], Any]
    width: int
    drop: bool
    prepare: Callable[[Block], Block] | None = None
    version: str = __version__

    def blocks(self, part: Part, start: int, sizes: Sequence[int]) -> Iterator[Block]:
        if self.version != __version__:
            raise RuntimeError(
                f"a worker has dsgp {__version__} and the driver has {self.version}: "
                "install the same version on both"
            )
        for size, rows in zip(sizes, _recut(part, sizes), strict=True):
            block = _checked(rows, start, part.source, self.drop)
            yield self.prepare(block) if self.prepare else block
            start += size


def sum_leaves(work: Work, part: Part, first: int, leaves: Sequence[Range]) -> list[Subtree]:
    """Run the job on each leaf's blocks, and add the results as far as the tree allows."""
    sizes = [block_sizes(stop - start, work.width) for start, stop in leaves]
    blocks = work.blocks(part, leaves[0][0], list(chain.from_iterable(sizes)))

    def leaf(number: int) -> Subtree:
        filled = (block for block in islice(blocks, len(sizes[number])) if len(block.x))
        return Subtree(first + number, 1, work.job(filled))

    with blas.one_thread, np.errstate(all="ignore"):  # the driver deals with what is not finite
        return merged(map(leaf, range(len(leaves))))


def combine(*parts: list[Subtree]) -> list[Subtree]:
    with np.errstate(all="ignore"):
        return merged(chain.from_iterable(parts))


def map_rows(work: Work, part: Part, start: int, stop: int, n_outputs: int) -> np.ndarray:
    """The job's outputs for each row, and NaN for a row that is dropped."""
    result = np.full((stop - start, n_outputs), np.nan)
    with blas.one_thread, np.errstate(over="ignore"):  # a row may lie very far away
        for block in work.blocks(part, start, block_sizes(stop - start, work.width)):
            if len(block.x):
                result[block.row - start] = work.job(block)
    return result


def _recut(batches: Iterable[Rows], sizes: Sequence[int]) -> Iterator[Rows]:
    """The same rows in batches of the given sizes."""
    stream, used = iter(batches), 0
    batch = Rows(np.empty((0, 0)))
    for size in sizes:
        pieces = []
        while size:
            if used == len(batch.x):
                batch, used = next(stream), 0
                continue
            count = min(size, len(batch.x) - used)
            pieces.append(batch.take(slice(used, used + count)))
            used, size = used + count, size - count
        yield Rows.join(pieces)


def _checked(rows: Rows, start: int, source: Source, drop: bool) -> Block:
    x, y, variance = rows
    numbers = np.arange(start, start + len(x))
    if variance is not None and (variance < 0).any():
        i = int(np.argmax(variance < 0))
        raise ValueError(
            f"{source.locate('variance', start + i)}: a variance cannot be negative, "
            f"but this is {variance[i]}"
        )
    if all(values is None or np.isfinite(values).all() for values in rows):
        return Block(x, y, variance, numbers)

    fine = np.isfinite(np.column_stack([values for values in rows if values is not None]))
    if drop:
        kept = fine.all(axis=1)
        return Block(*rows.take(kept), numbers[kept])
    i, column = (int(k) for k in np.argwhere(~fine)[0])
    if column < x.shape[1]:
        place, value = source.locate("x", start + i, column), x[i, column]
        is_text = source.schema.input_columns[column].kind == "text"
    elif y is not None and not np.isfinite(y[i]):
        place, value, is_text = source.locate("y", start + i), y[i], bool(source.schema.labels)
    else:
        assert variance is not None
        place, value, is_text = source.locate("variance", start + i), variance[i], False
    what = "is infinity" if np.isinf(value) else "is missing (NaN)"
    what = "is blank, or a level that training did not see" if is_text else what
    raise ValueError(
        f'{place}: the value {what}. Mend the data, or pass missing="drop" (--missing drop) '
        "to leave such rows out"
    )
