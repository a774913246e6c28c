"""The first pass over the data: check every row, take moments, and draw a random sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
    sums = reduce(partial(_survey, seed, size / max(n_rows, 1)), products=0)
    if "moments" not in sums:
        raise ValueError(
            f"all {n_rows} rows have a missing value, so there is nothing to fit"
            if n_rows
            else "found 0 sample(s): there are no rows to fit"
        )
    usable = sums["moments"].n
    if n_rows > size and (usable <= size or usable < n_rows / 2):
        sums = reduce(partial(_survey, seed, size / usable), products=0)
    numbers = np.concatenate(sums["numbers"])
    order = np.argsort(lots(numbers, seed))
    return Survey(
        sums["moments"],
        Rows.join(sums["rows"]).take(order),
        numbers[order],
        sums["least"].value,
        sums["checksum"] % 2**64,
    )


@dataclass(frozen=True)
class _Least:
    value: float

    def __add__(self, other: "_Least") -> "_Least":
        return _Least(min(self.value, other.value))


def _survey(seed: int, share: float, blocks: Iterable[Any]) -> Sums:
    sums: Sums = {}
    for block in blocks:
        drawn = lots(block.row, seed) < share
        terms = {
            "moments": Moments.of(block.x, block.y),
            "checksum": checksum([block]),
            "rows": [block.rows.take(drawn)],
            "numbers": [block.row[drawn]],
            "least": _Least(0.0 if block.variance is None else float(block.variance.min())),
        }
        add_into(sums, terms)
    if sums:
        sums["rows"], sums["numbers"] = [Rows.join(sums["rows"])], [np.concatenate(sums["numbers"])]
    return sums
