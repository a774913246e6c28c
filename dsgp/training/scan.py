"""The first pass over the data: check every row, take moments, and draw a random sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dsgp.passes import Passes
from dsgp.passes.reductions import checksum, random_keys
from dsgp.rows import Rows
from dsgp.sums import Moments, added

#: Up to this many rows, identical ones are merged.
_MERGED_ROWS = 8192


@dataclass(frozen=True)
class DataScan:
    moments: Moments
    #: In random order, so that its first rows, however many, come from all over the source.
    sample: Rows
    #: The least known noise variance of any row.
    least_variance: float
    checksum: int
    #: Whether `merged` made it.
    is_merged: bool = False

    @property
    def complete(self) -> bool:
        return len(self.sample) == self.moments.n

    @property
    def order(self) -> np.ndarray:
        """The order in which passes take the sample: the source's, unless it is merged."""
        return np.arange(len(self.sample)) if self.is_merged else np.argsort(self.sample.number)

    def in_order(self) -> Rows:
        return self.sample.take(self.order)

    def merged(self, seed: int) -> "DataScan":
        """For a small problem, identical rows as one weighted row, in an order set by their values.

        An optimiser magnifies rounding, so only this makes weights and repeats the same fit.
        """
        if not self.complete or len(self.sample) > _MERGED_ROWS:
            return self
        rows = self.in_order()
        table = np.column_stack(list(rows.replace(weight=None).values().values()))
        _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
        weight = np.bincount(group.ravel(), rows.weight).astype(float)
        if len(first) == len(rows) and np.all(weight == 1):
            return replace(self, sample=self.sample.replace(weight=None))
        rows = rows.take(first).replace(weight=weight)
        rows = rows.take(np.random.default_rng(seed).permutation(len(rows)))
        return replace(
            self, moments=Moments.of(rows.x, rows.y, rows.weight), sample=rows, is_merged=True
        )


def scan(passes: Passes, size: int, seed: int) -> DataScan:
    """Scan the rows, with a sample of about `size` usable ones, or all if there are fewer."""
    n_rows = passes.n_rows
    found = passes.reduce(partial(_scan, seed, size / max(n_rows, 1), None), cost=0).get("scan")
    if found is None:
        fault = "a weight of zero or " * passes.source.has_weight + "a missing value"
        raise ValueError(
            f"all {n_rows} rows have {fault}, so there is nothing to fit"
            if n_rows
            else "found 0 sample(s): there are no rows to fit"
        )
    usable = found.moments.n
    if n_rows > max(size, usable):  # draw again, as if the dropped rows had never been there
        firsts, counts = found.blocks.T
        ranks = dict(zip(firsts.tolist(), (np.cumsum(counts) - counts).tolist(), strict=True))
        found = passes.reduce(partial(_scan, seed, size / usable, ranks), cost=0)["scan"]
    sample = found.sample.take(np.argsort(found.keys))
    return DataScan(found.moments, sample, found.least_variance, found.checksum % 2**64)


class _PartialScan(NamedTuple):
    moments: Moments
    checksum: int
    least_variance: float
    sample: Rows
    keys: np.ndarray  # the sampled rows' random keys
    blocks: np.ndarray  # (blocks, 2): each block's first row, and its count of usable rows

    def __add__(self, other: "_PartialScan") -> "_PartialScan":  # type: ignore[override]
        return _PartialScan(
            self.moments + other.moments,
            self.checksum + other.checksum,
            min(self.least_variance, other.least_variance),
            Rows.join([self.sample, other.sample]),
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.blocks, other.blocks]),
        )


def _scan(
    seed: int, share: float, ranks: dict[int, int] | None, blocks: Iterable[Rows]
) -> dict[str, _PartialScan]:
    """Empty if there is no row. `ranks` maps a block's first row to the usable rows before it."""
    found: dict[str, _PartialScan] = {}
    for rows in blocks:
        first, count = int(rows.number[0]), len(rows)
        keys = random_keys(ranks[first] + np.arange(count) if ranks else rows.number, seed)
        drawn = keys < share
        part = _PartialScan(
            Moments.of(rows.x, rows.y, rows.weight),
            checksum([rows]),
            0.0 if rows.variance is None else float(rows.variance.min()),
            rows.take(drawn),
            keys[drawn],
            np.array([[first, count]]),
        )
        found = added(found, {"scan": part})
    return found
