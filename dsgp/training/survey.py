"""The first pass over the data: check every row, take moments, and draw a random sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.source import Rows
from dsgp.maths.sums import Sums, add_into
from dsgp.maths.tallies import checksum, lots
from dsgp.maths.trend import Moments
from dsgp.objective.collapsed import Reduce


@dataclass(frozen=True)
class Survey:
    moments: Moments
    #: In random order, so that its first rows, however many, are spread over the whole source.
    sample: Rows
    #: Where each row of the sample is in the source.
    numbers: np.ndarray
    least_variance: float
    checksum: int

    @property
    def complete(self) -> bool:
        return len(self.numbers) == self.moments.n

    def numbered(self, numbers: np.ndarray) -> "Survey":
        """For rows that were surveyed apart from their source, where they have these numbers."""
        return replace(self, numbers=numbers[self.numbers])

    def in_order(self) -> Rows:
        return self.sample.take(np.argsort(self.numbers))


def sample_size(n_inducing: int, n_inputs: int) -> int:
    """The most rows that the driver holds: 1,024 an inducing point, within about 64 MiB."""
    return max(min(1024 * max(n_inducing, 32), 2**23 // (n_inputs + 2)), 4 * n_inducing)


def survey(reduce: Reduce, n_rows: int, size: int, seed: int) -> Survey:
    """Survey a source, with a sample of about `size` of its usable rows, or all if it has fewer."""
    found = reduce(partial(_survey, seed, size / max(n_rows, 1), None), products=0).get("tally")
    if found is None:
        raise ValueError(
            f"all {n_rows} rows have a missing value, so there is nothing to fit"
            if n_rows
            else "found 0 sample(s): there are no rows to fit"
        )
    usable = found.moments.n
    if n_rows > max(size, usable):  # draw again, as if the dropped rows had never been there
        firsts, counts = found.blocks.T
        ranks = dict(zip(firsts.tolist(), (np.cumsum(counts) - counts).tolist(), strict=True))
        found = reduce(partial(_survey, seed, size / usable, ranks), products=0)["tally"]
    order = np.argsort(found.lots)
    sample, numbers = found.rows.take(order), found.numbers[order]
    return Survey(found.moments, sample, numbers, found.least_variance, found.checksum % 2**64)


class _Tally(NamedTuple):
    moments: Moments
    checksum: int
    least_variance: float
    rows: Rows
    numbers: np.ndarray
    lots: np.ndarray
    #: Each block's first row and count of usable rows.
    blocks: np.ndarray

    def __add__(self, other: Any) -> "_Tally":
        return _Tally(
            self.moments + other.moments,
            self.checksum + other.checksum,
            min(self.least_variance, other.least_variance),
            Rows.join([self.rows, other.rows]),
            np.concatenate([self.numbers, other.numbers]),
            np.concatenate([self.lots, other.lots]),
            np.concatenate([self.blocks, other.blocks]),
        )


def _survey(seed: int, share: float, ranks: dict[int, int] | None, blocks: Iterable[Any]) -> Sums:
    """`ranks` gives, for each block's first row, the count of usable rows before it."""
    sums: Sums = {}
    for block in blocks:
        first, count = int(block.row[0]), len(block.row)
        chances = lots(ranks[first] + np.arange(count) if ranks else block.row, seed)
        drawn = chances < share
        tally = _Tally(
            Moments.of(block.x, block.y),
            checksum([block]),
            0.0 if block.variance is None else float(block.variance.min()),
            block.rows.take(drawn),
            block.row[drawn],
            chances[drawn],
            np.array([[first, count]]),
        )
        add_into(sums, {"tally": tally})
    return sums
