"""What a worker runs: read rows, cut them into blocks, check them, and hand them to a job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from dsgp import blas
from dsgp._version import __version__
from dsgp.data.source import Part, Range, Source
from dsgp.passes.layout import Layout, Subtree, merged
from dsgp.passes.reductions import excusing_some
from dsgp.rows import Prepare, Rows

_NO_ROWS = Rows(np.empty((0, 0)))


@dataclass(frozen=True)
class Work:
    """A job, and how to feed it. One copy is shared by all the tasks of a pass."""

    job: Callable[[Any], Any]
    layout: Layout
    drop: bool
    prepare: Prepare | None = None
    #: The input columns whose blanks `prepare` fills in.
    imputed: tuple[int, ...] = ()
    #: The source's `select`.
    select: Prepare | None = None
    #: If false, the job sees every row, usable or not.
    check: bool = True
    version: str = __version__

    def blocks(self, part: Part, start: int, sizes: Sequence[int]) -> Iterator[Rows]:
        if self.version != __version__:
            raise RuntimeError(
                f"a worker has dsgp {__version__} and the driver has {self.version}: "
                "install the same version on both"
            )
        for size, rows in zip(sizes, _recut(part, sizes), strict=True):
            block = (
                _checked(rows, start, part.source, self.drop, self.imputed) if self.check else rows
            )
            if self.select and block.y is not None:
                block = self.select(block)
            yield self.prepare(block) if self.prepare else block
            start += size


def sum_leaves(work: Work, part: Part, first: int, leaves: Sequence[Range]) -> list[Subtree]:
    """Run the job on each leaf's blocks, and add the results as far as the tree allows."""
    sizes = [work.layout.block_sizes(stop - start) for start, stop in leaves]
    blocks = work.blocks(part, leaves[0][0], list(chain.from_iterable(sizes)))

    def leaf(number: int) -> Subtree:
        filled = (block for block in islice(blocks, len(sizes[number])) if len(block))
        return Subtree(first + number, 1, work.layout.run(work.job, filled))

    with blas.one_thread, np.errstate(all="ignore"):  # the driver deals with what is not finite
        return merged(map(leaf, range(len(leaves))))


def map_items(work: Work, items: Sequence[Any]) -> list[Any]:
    with blas.one_thread, np.errstate(all="ignore"):
        return [work.job(item) for item in items]


def sum_items(work: Work, items: Sequence[Any], first: int) -> list[Subtree]:
    """`sum_leaves`, where each item is a leaf."""
    with blas.one_thread, np.errstate(all="ignore"):
        return merged(Subtree(first + i, 1, work.job(item)) for i, item in enumerate(items))


def combine(*parts: list[Subtree]) -> list[Subtree]:
    with np.errstate(all="ignore"):
        return merged(chain.from_iterable(parts))


def map_rows(work: Work, part: Part, start: int, stop: int, n_outputs: int) -> np.ndarray:
    """The job's outputs for each row, and NaN for a row that is dropped."""
    result = np.full((stop - start, n_outputs), np.nan)
    with blas.one_thread, np.errstate(over="ignore"):  # a row may lie very far away
        for block in work.blocks(part, start, work.layout.block_sizes(stop - start)):
            if len(block):
                result[block.number - start] = work.layout.run(work.job, block)
    return result


def _recut(batches: Iterable[Rows], sizes: Sequence[int]) -> Iterator[Rows]:
    """The same rows in batches of the given sizes."""
    stream, used = iter(batches), 0
    batch = _NO_ROWS
    for size in sizes:
        pieces = []
        while size:
            if used == len(batch.x):
                batch, used = next(stream), 0
                continue
            count = min(size, len(batch.x) - used)
            pieces.append(batch if count == len(batch.x) else batch.take(slice(used, used + count)))
            used, size = used + count, size - count
        yield Rows.join(pieces)


def _checked(rows: Rows, start: int, source: Source, drop: bool, imputed: tuple[int, ...]) -> Rows:
    """The usable rows, with their numbers. A row that is not usable is dropped or refused."""
    fields = rows.values()
    for name in fields.keys() - {"x", "y"}:
        if (fields[name] < 0).any():
            i = int(np.argmax(fields[name] < 0))
            raise ValueError(
                f"{source.locate(name, start + i)}: a {name} cannot be negative, "
                f"but this is {fields[name][i]}"
            )
    rows = rows.replace(number=np.arange(start, start + len(rows)))
    if rows.weight is not None and not rows.weight.all():  # a row of no weight is no row
        rows = rows.take(rows.weight != 0)
        fields = rows.values()
    if all(np.isfinite(values).all() for values in fields.values()):
        return rows

    tables = {name: values.reshape(len(rows), -1) for name, values in fields.items()}
    if imputed:
        tables["x"] = rows.x.copy()
        tables["x"][:, imputed] = 0
    if "y" in tables:
        tables["y"] = excusing_some(tables["y"])
    usable = np.all([np.isfinite(table).all(axis=1) for table in tables.values()], axis=0)
    if drop or usable.all():
        return rows.take(usable)
    i = int(np.argmin(usable))
    name = next(name for name, table in tables.items() if not np.isfinite(table[i]).all())
    column = int(np.argmin(np.isfinite(tables[name][i])))
    what = "is infinity" if np.isinf(tables[name][i, column]) else "is missing (NaN)"
    schema = source.schema
    if schema.columns[column].kind == "text" if name == "x" else name == "y" and schema.labels:
        what = "is blank, or a level that training did not see"
    raise ValueError(
        f"{source.locate(name, rows.number[i], column)}: the value {what}. Mend the data, or pass "
        'missing="drop" (--missing drop) to leave such rows out'
        + (', or missing="impute" (--missing impute) to keep them' if name == "x" else "")
    )
