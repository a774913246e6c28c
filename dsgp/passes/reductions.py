"""Small sums over blocks that identify, sample and count rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgp.data.subset import Selection
from dsgp.rows import Rows

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Distinct:
    """Distinct values or rows in sorted order, up to a limit."""

    values: np.ndarray
    most: int | None = None

    def __add__(self, other: "Distinct") -> "Distinct":
        both = np.concatenate([self.values, other.values])
        return Distinct(np.unique(both, axis=0 if both.ndim > 1 else None)[: self.most], self.most)


def random_keys(numbers: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number in [0, 1) for each row number."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return (_mixed(numbers.astype(np.uint64) * _GOLDEN + key) >> np.uint64(11)) * 2.0**-53


def checksum(blocks: Iterable[Rows]) -> int:
    """A hash of the rows. Modulo 2^64, it does not depend on how they are cut into blocks."""
    total = 0
    for block in blocks:
        bits = np.column_stack(list(block.values().values())).view(np.uint64)
        total += int(row_hashes(bits, block.number.astype(np.uint64) * _GOLDEN).sum())
    return total


def row_hashes(bits: np.ndarray, salt: np.ndarray | int = 0) -> np.ndarray:
    """An (n,) uint64 hash of each row of an (n, C) uint64 array."""
    weights = _mixed(np.arange(1, bits.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return _mixed((bits ^ (bits >> np.uint64(32))) @ weights + salt)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing function."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def distinct_values(blocks: Iterable[Rows]) -> Distinct:
    return Distinct(np.unique(np.concatenate([np.empty(0), *(block.x[:, 0] for block in blocks)])))


def count_targets(most: int, blocks: Iterable[Rows]) -> Counter[float]:
    """The weight of the rows with each target. It is abandoned at more than `most` values."""
    found: Counter[float] = Counter()
    for block in blocks:
        if len(found) <= most:
            values, which = np.unique(block.y, return_inverse=True)
            counts = np.bincount(which, block.weight)
            found.update(dict(zip(values[: most + 1].tolist(), counts.tolist(), strict=False)))
    return found


def distinct_rows(n_inputs: int, most: int, blocks: Iterable[Rows]) -> Distinct:
    return sum((Distinct(block.x) for block in blocks), Distinct(np.empty((0, n_inputs)), most))


def count_picked(picks: Sequence[Selection], blocks: Iterable[Rows]) -> list[list[int]]:
    """For each block: its first row, the row after its last, and its count in each selection."""
    return [
        [block.number[0], block.number[-1] + 1, *(pick(block.x).sum() for pick in picks)]
        for block in blocks
    ]


def used_levels(columns: list[int], blocks: Iterable[Rows]) -> dict[int, Distinct]:
    """The codes that occur in each of these text columns, and NaN if it has a blank."""
    found = {column: Distinct(np.empty(0)) for column in columns}
    for block in blocks:
        found = {column: codes + Distinct(block.x[:, column]) for column, codes in found.items()}
    return found


def excusing_some(y: np.ndarray) -> np.ndarray:
    """(n, P) targets with 0 for NaN, in the rows that lack some of them but not all."""
    lacking = np.isnan(y)
    return np.where(lacking & ~lacking.all(axis=1, keepdims=True), 0, y)


def count_gaps(imputed: tuple[int, ...], blocks: Iterable[Rows]) -> dict[str, Any]:
    """For each field, how many values of each column are not finite; and the `rows` with any.

    Those of the `imputed` input columns do not count.
    """
    counts: dict[str, Any] = {"rows": 0}
    for read in blocks:
        block = read if read.weight is None else read.take(read.weight != 0)
        if not len(block):
            continue
        gaps = {name: ~np.isfinite(v.reshape(len(block), -1)) for name, v in block.values().items()}
        gaps["x"][:, imputed] = False
        if "y" in gaps:
            gaps["y"] = ~np.isfinite(excusing_some(block.y.reshape(len(block), -1)))
        counts["rows"] += int(np.hstack(list(gaps.values())).any(axis=1).sum())
        counts |= {name: counts.get(name, 0) + found.sum(axis=0) for name, found in gaps.items()}
    return counts
